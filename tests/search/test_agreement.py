"""The exact search, the plain MILP and brute force give the same answers on random small DAGs."""

import time
from math import inf

import numpy as np
import pytest

from milpverify.bounding.propagate import neuron_bounds
from milpverify.formats.onnx import load_network
from milpverify.network.heads import targeted
from milpverify.problem import Settings
from milpverify.regions import COSTS, Region
from milpverify.search.solve import decide, minimize
from milpverify.witness.replay import make_problem, run
from tests.builders import mlp
from tests.scenarios import ROUNDING, SEEDS, scenario

WAYS = {"exact": ("exact", True), "unaided": ("exact", False), "milp": ("milp", True)}


def settings(way):
    method, attacks = WAYS[way]
    return Settings(method=method, attacks=attacks, deadline=time.monotonic() + 120)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_oracles_pieces_reproduce_onnxruntime(seed):
    case = scenario(seed)
    points = np.random.default_rng(seed).uniform(case.region.low, case.region.high, (40, case.network.inputs))
    outputs = np.array([run(case.network, x) for x in points])
    for point, expected in zip(np.c_[points, np.ones(len(points))], outputs, strict=True):
        piece = min(case.pieces, key=lambda piece: (piece.walls @ point).max())
        assert (piece.walls @ point).max() <= 1e-7
        assert piece.outputs @ point == pytest.approx(expected, abs=1e-5 * np.abs(outputs).max())


@pytest.mark.parametrize("method", ["interval", "deeppoly", "crown"])
@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_contain_sampled_points(seed, method):
    case, random = scenario(seed), np.random.default_rng(seed)
    circuit, whole = case.network.circuit, case.region
    for region in (
        whole,
        whole.within("linf", 0.4),
        whole.within("l1", 1),
        whole.within("l2", 0.7),
        whole.within("l0", 1),
    ):
        points = random.uniform(region.low, region.high, (600, circuit.inputs))
        points = np.choose(random.choice(4, points.shape), [points, region.low, region.high, region.centre])
        points = points[[region.contains(x) for x in points]]
        assert len(points)
        z, bounds = circuit.preactivations(points), neuron_bounds(circuit, region, method)
        slack = 1e-13 * np.abs(z).max()
        assert (bounds.low <= z.min(axis=0) + slack).all()
        assert (bounds.high >= z.max(axis=0) - slack).all()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", SEEDS)
def test_decisions_agree_with_enumeration(seed, way):
    case = scenario(seed)
    for region, violated in [(case.region, case.least("linf") < inf), *case.balls()]:
        outcome = decide(case.problem(region), settings(way))
        assert (outcome.proved and outcome.witness is None) == (not violated), (outcome, region)
        assert (outcome.witness is not None) == violated, (outcome, region)
        if violated:
            case.check_witness(outcome.witness, region)


@pytest.mark.parametrize("method", ["interval", "deeppoly", "crown"])
@pytest.mark.parametrize("seed", SEEDS)
def test_incomplete_methods_never_prove_what_is_false(seed, method):
    case = scenario(seed)
    for region, violated in case.balls():
        outcome = decide(case.problem(region), Settings(method=method))
        assert not (violated and outcome.proved and outcome.witness is None), region


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", COSTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_minima_agree_with_enumeration(seed, name, way):
    case = scenario(seed)
    outcome, least = minimize(case.problem(), COSTS[name], settings(way)), case.least(name)
    assert outcome.proved, (outcome, least)
    if least == inf:
        assert outcome.witness is None
        return
    case.check_witness(outcome.witness)
    assert outcome.upper == pytest.approx(COSTS[name].of(case.region, outcome.witness), rel=1e-12)
    assert outcome.lower <= least * (1 + 1e-7) <= outcome.upper * (1 + 2e-7)
    assert outcome.upper - outcome.lower <= 1e-4 * outcome.upper + ROUNDING


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", COSTS)
def test_an_unreachable_target_is_proved_so(name, way):
    # Class 2 scores 0.9 |x0| - 0.05, always below the larger of x0 and -x0. No single rival shows it.
    network = load_network(
        mlp([[[1, 0], [-1, 0], [1, 1]], [[1, -1, 0], [-1, 1, 0], [0.9, 0.9, 0]]], [[0, 0, 0], [0, 0, -0.05]])
    )
    problem = make_problem(network, Region.around(np.array([0.5, 0.25]), -1, 1), targeted(network, 2))
    outcome = minimize(problem, COSTS[name], settings(way))
    assert outcome.proved
    assert outcome.witness is None
