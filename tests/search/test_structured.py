"""A search in a structured circuit gives the answers of one in written-out rows."""

from dataclasses import replace

import numpy as np
import pytest

from milpverify import tuning
from milpverify.formats.onnx import load_network
from milpverify.problem import Settings
from milpverify.properties import Conjunction
from milpverify.reasons import Reason
from milpverify.regions import COSTS, Region
from milpverify.search import exact
from milpverify.search.solve import decide, minimize
from milpverify.witness.replay import make_problem
from tests.convolutional import random_convolutional, structured


def problems(seed):
    """Lowering some score by half of what random points do, in both forms of the circuit."""
    network, random = load_network(random_convolutional(seed, side=3)), np.random.default_rng(seed)
    centre = random.normal(size=network.inputs).astype(np.float32).astype(float)
    at_centre = network.circuit.forward(centre)
    reached = network.circuit.forward(centre + random.uniform(-1, 1, (50, network.inputs))).min(axis=0)
    levels = at_centre + 0.5 * np.minimum(reached - at_centre, -1e-3)
    goal = tuple(Conjunction(row[None], -row[None] @ levels, np.zeros(1, bool)) for row in np.eye(3))
    problem = make_problem(network, Region.around(centre, centre - 1, centre + 1), goal)
    return problem, replace(problem, circuit=structured(network))


@pytest.mark.parametrize("seed", [seed for seed in range(27) if seed % 3 < 2])
def test_minima_agree(seed, monkeypatch):
    monkeypatch.setattr(tuning, "FORWARD_INPUTS", 100 * (seed < 3 or seed > 12))
    written, problem = problems(seed)
    cost = COSTS[("linf", "l2", "l1", "l0")[seed // 3 % 4]]
    expected = minimize(written, cost, Settings())
    monkeypatch.setattr(tuning, "FILLED_TILE_WORK", 0)
    monkeypatch.setattr(tuning, "SHARED_ROOT_WORK", 0)
    monkeypatch.setattr(tuning, "HEAVY_WORK", 1e9 if seed % 4 else 100)
    outcome = minimize(problem, cost, Settings(attacks=seed % 2 == 0, threads=1 + seed % 3))
    assert outcome.proved and expected.proved and outcome.lower <= expected.upper
    assert outcome.upper == pytest.approx(expected.upper, rel=3e-4)


@pytest.mark.parametrize("method", ["exact", "milp", "interval", "deeppoly", "crown", "sdp"])
def test_no_method_proves_a_ball_with_a_witness(method):
    written, problem = problems(1)
    minimum = minimize(written, COSTS["linf"], Settings()).upper
    inside, outside = (
        decide(replace(problem, region=problem.region.within("linf", share * minimum)), Settings(method))
        for share in (1e-4, 1.01)
    )
    assert inside.proved and not outside.proved
    assert (outside.witness is not None) == (method in ("exact", "milp")) or method == "sdp"


@pytest.mark.parametrize("limit", ["REMAINDER_WEIGHTS", "SUBSTITUTED_NEURONS"])
def test_what_is_too_large_stays_open(limit, monkeypatch):
    written, problem = problems(1)
    minimum = minimize(written, COSTS["linf"], Settings()).upper
    monkeypatch.setattr(tuning, limit, -1)
    beyond = replace(problem, region=problem.region.within("linf", 1.01 * minimum))
    outcome = decide(beyond, Settings(attacks=False))
    assert not outcome.proved and outcome.reason is Reason.TOO_LARGE
    bracket = minimize(problem, COSTS["linf"], Settings())
    assert 0 < bracket.lower < minimum <= bracket.upper * (1 + 1e-4)


@pytest.mark.parametrize("seed", [1, 3, 7, 12])
def test_halving_wide_boxes_leaves_the_minimum(seed, monkeypatch):
    written, problem = problems(seed)
    expected, halved, halves = minimize(written, COSTS["linf"], Settings()), [], exact.halves
    monkeypatch.setattr(tuning, "HALVED_INPUTS", 0)
    monkeypatch.setattr(tuning, "WIDE_UNSTABLE", 0)
    monkeypatch.setattr(exact, "halves", lambda root: halved.append(root) or halves(root))
    outcome = minimize(problem, COSTS["linf"], Settings(attacks=False, threads=2))
    assert halved and outcome.proved and outcome.upper == pytest.approx(expected.upper, rel=3e-4)
