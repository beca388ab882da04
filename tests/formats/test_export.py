"""Exported files, read back by other programs."""

import numpy as np
import pytest

from milpverify.errors import InputError
from milpverify.formats.export import export_problem
from milpverify.formats.onnx import load_network
from milpverify.formats.vnnlib import read_property
from milpverify.network.heads import predicted_class, untargeted
from milpverify.problem import Settings
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Region
from milpverify.search.milp import decide_milp, minimize_milp
from milpverify.witness.replay import make_problem, run
from tests.builders import mlp
from tests.model_files import highs_reads, scip_reads

SAMPLE = np.array([0.25, -0.5, 0.125])
RANGE = Region.around(SAMPLE, -2, 2)
NEVER = (Conjunction(np.zeros((1, 3)), np.ones(1), np.zeros(1, bool)),)


@pytest.fixture(scope="module")
def network():
    rng = np.random.default_rng(3)
    weights = [rng.normal(size=shape) for shape in [(5, 3), (5, 5), (3, 5)]]
    return load_network(mlp(weights, [rng.normal(size=len(matrix)) / 3 for matrix in weights]))


def export(path, network, region, cost=None, goal=None):
    goal = goal or untargeted(network, predicted_class(network, run(network, SAMPLE)))
    problem = make_problem(network, region, goal)
    export_problem(path, network, problem, goal, COSTS.get(cost))
    return problem


@pytest.mark.parametrize("suffix", [".lp", ".MPS"])
@pytest.mark.parametrize("cost", COSTS)
def test_an_attack_file_has_the_optimum_of_milp(tmp_path, network, cost, suffix):
    path = tmp_path / f"attack{suffix}"
    problem = export(path, network, RANGE if COSTS[cost].count else Region.around(SAMPLE), cost)
    path = path.rename(path.with_suffix(suffix.lower()))
    minimum = minimize_milp(problem, COSTS[cost], Settings()).upper
    optimum, values = scip_reads(path)
    assert optimum == pytest.approx(minimum, rel=2e-4)
    x = np.array([values[f"X_{index}"] for index in range(3)])
    assert min(part.margins(x, problem.circuit.forward(x)).max() for part in problem.goal) < 1e-4
    if "l2" not in cost:
        assert highs_reads(path) == pytest.approx(minimum, rel=2e-4)


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
def test_the_sign_of_a_certify_file_is_the_verdict(tmp_path, network, norm, suffix):
    path = tmp_path / f"certify{suffix}"
    minimum = minimize_milp(export(path, network, RANGE), COSTS[norm], Settings()).upper
    for share in (0.01, 0.98, 1.02):
        problem = export(path, network, RANGE.within(norm, minimum * share))
        assert (scip_reads(path)[0] > 0) == decide_milp(problem, Settings()).proved == (share < 1)


def test_an_impossible_attack_is_an_infeasible_file(tmp_path, network):
    export(tmp_path / "none.lp", network, RANGE, "l1", NEVER)
    assert scip_reads(tmp_path / "none.lp") is None


def test_vnnlib_holds_the_box_and_the_goal(tmp_path, network):
    problem = export(tmp_path / "box.vnnlib", network, RANGE.within("linf", 0.1))
    (case,) = read_property(tmp_path / "box.vnnlib", network).cases()
    assert (case.low, case.high) == (pytest.approx(SAMPLE - 0.1), pytest.approx(SAMPLE + 0.1))
    for y in np.random.default_rng(0).normal(size=(30, 3)):
        assert any(part.met(SAMPLE, y) for part in case.goal) == any(
            part.met(SAMPLE, y) for part in problem.goal
        )


@pytest.mark.parametrize(
    ("name", "region", "cost", "goal", "cause"),
    [
        ("q.txt", RANGE, None, None, "must end in .lp, .mps or .vnnlib"),
        ("q.vnnlib", RANGE, "linf", None, "no objective"),
        ("q.vnnlib", RANGE.within("l2", 1), None, None, "cannot state"),
        ("q.vnnlib", Region.around(SAMPLE), None, None, "unbounded"),
        ("q.lp", Region.around(SAMPLE), "l2", NEVER, "no attack was found"),
        ("q.lp", Region.around(SAMPLE, 1, 2).within("linf", 0.1), None, None, "empty"),
        ("missing/q.lp", RANGE, None, None, "No such file"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, network, name, region, cost, goal, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        export(tmp_path / name, network, region, cost, goal)
    assert not list(tmp_path.iterdir())
