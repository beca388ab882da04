"""The reference method, against closed forms, a second solver and the known cases."""

import csv
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest

from milpverify import clock, tuning
from milpverify.bounding.relaxation import Bounds
from milpverify.encodings import query
from milpverify.formats.onnx import load_network
from milpverify.formats.vnnlib import read_property
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Problem, Settings
from milpverify.properties import Conjunction
from milpverify.reasons import Reason
from milpverify.regions import COSTS, Region
from milpverify.search.milp import decide_milp, minimize_milp
from milpverify.solvers import highs
from milpverify.solvers.model import Solution
from milpverify.witness.replay import make_problem

SETTINGS = Settings(method="milp")
SQUARE = Region.around(np.zeros(2), -1, 1)


def dense(*layers):
    graph = Graph(np.shape(layers[0][0])[1])
    for number, (weights, bias) in enumerate(layers):
        graph.affine([graph.relu(graph.output) if number else 0], np.array(weights, float), bias)
    return lower(graph)


def at_least(level, outputs=(1.0,), strict=False):
    return Conjunction(-np.array([outputs]), np.array([level]), np.array([strict]))


def problem_of(circuit, region, *goal, dtype=np.float32):
    def accept(x):
        x = x.astype(dtype).astype(float)
        return x if region.contains(x) and any(part.met(x, circuit.forward(x)) for part in goal) else None

    return Problem(circuit, region, goal, accept, float(np.finfo(dtype).eps))


def hinges(scale=1.0):
    """y = scale^2 * (3 relu(x0) + 4 relu(x1))."""
    return dense((np.eye(2) * scale, [0, 0]), ([[3 * scale, 4 * scale]], [0]))


def needle(scale=1.0, width=1e-4):
    """A spike of height `scale` on the slab x0 + x1 = 0.25, and 0 elsewhere."""
    steps = np.array([-width, 0, width])
    return dense((np.ones((3, 2)) * scale / width, (steps - 0.25) * scale / width), ([[1, -2, 1]], [0]))


def tangled(seed):
    rng = np.random.default_rng(seed)
    circuit = dense(
        *((rng.normal(size=shape), rng.normal(size=shape[0]) / 3) for shape in [(6, 4), (6, 6), (3, 6)])
    )
    region = Region.around(rng.uniform(-0.5, 0.5, 4).astype(np.float32).astype(float), -2, 2)
    y, y_far = circuit.forward(region.centre), circuit.forward(rng.uniform(-2, 2, (50, 4))).max(axis=0)
    goal = [at_least((y[k] + y_far[k]) / 2 + 1e-3, np.eye(3)[k]) for k in range(3)]
    return problem_of(circuit, replace(region, weights=rng.uniform(0.5, 2, 4)), *goal)


def assert_optimal(outcome, minimum):
    assert outcome.proved, outcome.reason
    assert outcome.lower <= minimum * (1 + 1e-9)
    assert minimum * (1 - 1e-9) <= outcome.upper <= outcome.lower * (1 + 1.001e-4)


@pytest.mark.parametrize("scale", [1e-5, 1.0, 1e6])
@pytest.mark.parametrize(
    ("cost", "minimum"),
    list(zip(COSTS, [0.5, 0.875, 0.7, 1, 1.875, 1.875, 1.765625], strict=True)),
)
def test_every_cost_at_every_scale(cost, minimum, scale):
    problem = problem_of(hinges(scale), SQUARE, at_least(3.5 * scale**2))
    assert_optimal(minimize_milp(problem, COSTS[cost], SETTINGS), minimum)


@pytest.mark.parametrize(
    ("region", "cost", "minimum"),
    [
        (Region.around(np.zeros(2)), "l2", 0.7),
        (replace(SQUARE, weights=np.array([1.0, 4.0])), "l1", 1.5),
        (SQUARE.within("linf", 0.53125), "l2", np.hypot(0.53125, 1.375 / 3)),
        (SQUARE.within("l0", 1), "linf", 0.875),
        (SQUARE.within("l1", 0.9375), "linf", 0.6875),
        (SQUARE.within("l2", 0.8), "l0", 2),
        (replace(SQUARE, low=np.array([0.5, -1])), "count+l1", 3),
        (replace(SQUARE, low=np.array([-1.0, 0.5]), high=np.array([1.0, 0.5])), "l1", 1),
    ],
)
def test_costs_within_regions(region, cost, minimum):
    assert_optimal(minimize_milp(problem_of(hinges(), region, at_least(3.5)), COSTS[cost], SETTINGS), minimum)


@pytest.mark.parametrize("level", [1e-9, 1e5])
def test_the_radius_finds_the_scale_of_an_unbounded_region(level):
    problem = problem_of(hinges(), Region.around(np.zeros(2)), at_least(level))
    assert_optimal(minimize_milp(problem, COSTS["linf"], SETTINGS), level / 7)


@pytest.mark.parametrize("cost", ["l1", "l2"])
def test_a_finer_gap_is_met_or_said_to_be_too_fine(cost):
    problem = problem_of(hinges(), SQUARE, at_least(3.5), dtype=np.float64)
    fine, too_fine = (
        minimize_milp(problem, COSTS[cost], replace(SETTINGS, gap=gap)) for gap in (1e-5, 1e-12)
    )
    assert fine.proved and fine.upper - fine.lower <= 1e-5 * fine.upper
    assert not too_fine.proved and too_fine.reason is Reason.GAP_TOO_FINE


@pytest.mark.parametrize(
    ("norm", "radius", "peak"), [("l1", 1, 4), ("l2", 1, 5), ("l0", 1, 4), ("linf", 0.5, 3.5)]
)
def test_balls_are_exact(norm, radius, peak):
    region = SQUARE.within(norm, radius)
    assert decide_milp(problem_of(hinges(), region, at_least(peak * 1.0001)), SETTINGS).proved
    assert decide_milp(problem_of(hinges(), region, at_least(peak * 0.9999)), SETTINGS).witness is not None


@pytest.mark.parametrize("scale", [1e-5, 1e6])
@pytest.mark.parametrize("width", [1e-2, 1e-4, 1e-7])
def test_a_needle_below_the_solvers_tolerance(scale, width):
    found, missed = (
        decide_milp(
            problem_of(needle(scale, width), SQUARE, at_least(level * scale), dtype=np.float64), SETTINGS
        )
        for level in (0.95, 1.05)
    )
    assert found.witness is not None and not found.proved
    assert missed.proved


def test_a_tie_violates_unless_the_condition_is_strict():
    circuit = dense(([[1, 0.3], [-0.7, 1]], [0.1, 0.2]), ([[-1, -1]], [0]))
    assert decide_milp(problem_of(circuit, SQUARE, at_least(0, strict=True)), SETTINGS).proved
    assert decide_milp(problem_of(circuit, SQUARE, at_least(0)), SETTINGS).witness is not None
    assert_optimal(
        minimize_milp(problem_of(circuit, SQUARE, at_least(0)), COSTS["l2"], SETTINGS), np.hypot(4, 27) / 121
    )


def test_a_witness_that_never_replays_is_no_answer():
    problem = replace(problem_of(hinges(), SQUARE, at_least(3.5)), accept=lambda x: None)
    for outcome in (decide_milp(problem, SETTINGS), minimize_milp(problem, COSTS["linf"], SETTINGS)):
        assert not outcome.proved and outcome.witness is None
        assert outcome.reason is Reason.NO_REPLAY and outcome.lower <= 0.5


@pytest.mark.parametrize("cost", COSTS)
def test_none_needs_a_proof(cost):
    outcome = minimize_milp(problem_of(needle(width=0.5), SQUARE, at_least(1.1)), COSTS[cost], SETTINGS)
    assert (outcome.proved, outcome.witness, outcome.lower) == (True, None, inf)


def test_none_over_all_of_space():
    space = Region.around(np.zeros(2))
    assert minimize_milp(problem_of(hinges(), space, at_least(1, [-1.0])), COSTS["l1"], SETTINGS).proved
    outcome = minimize_milp(problem_of(needle(width=0.5), space, at_least(1.1)), COSTS["linf"], SETTINGS)
    assert not outcome.proved and outcome.lower > 1e3
    assert outcome.reason is Reason.UNBOUNDED


def test_degenerate_queries():
    true = Conjunction(np.zeros((0, 1)), np.zeros(0), np.zeros(0, bool))
    point, empty = SQUARE.within("linf", 0), replace(SQUARE, low=np.full(2, 0.9)).within("l1", 1)
    assert decide_milp(problem_of(hinges(), SQUARE), SETTINGS).proved
    assert decide_milp(problem_of(hinges(), empty, true), SETTINGS).proved
    for region in (SQUARE, point):
        for goal in ([true], [at_least(0.0)], [at_least(6.0), true]):
            assert decide_milp(problem_of(hinges(), region, *goal), SETTINGS).witness is not None
            assert_optimal(minimize_milp(problem_of(hinges(), region, *goal), COSTS["count+l2"], SETTINGS), 0)


@pytest.mark.parametrize(("seed", "cost"), list(enumerate(COSTS)))
def test_scip_agrees_with_highs(seed, cost):
    ours, theirs = (
        minimize_milp(tangled(seed), COSTS[cost], replace(SETTINGS, solver=solver))
        for solver in ("highs", "scip")
    )
    assert ours.proved and theirs.proved and ours.witness is not None
    assert ours.upper == pytest.approx(theirs.upper, rel=2e-4)


def test_progress_hears_bounds_that_only_improve():
    heard = []
    final = minimize_milp(tangled(0), COSTS["l2"], replace(SETTINGS, progress=heard.append))
    lowers, uppers = [each.lower for each in heard], [each.upper for each in heard]
    assert lowers == sorted(lowers) and uppers == sorted(uppers, reverse=True)
    assert lowers[0] > 0 and uppers[-1] == final.upper and not any(each.proved for each in heard)


FAULTS = {
    "failed": Solution("failed", detail="broken"),
    "infeasible": Solution("infeasible", bound=inf),
    "unbounded": Solution("unbounded"),
    "timeout": Solution("timeout"),
    "nan": Solution("optimal", objective=nan, bound=nan),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("healthy_calls", [0, 2, 4, 7])
def test_no_fault_becomes_a_proof(monkeypatch, fault, healthy_calls):
    problem, minimum = problem_of(needle(width=0.1), SQUARE, at_least(0.9)), 0.12
    calls, solve = [], highs.Solver.solve

    def faulty(*given, **options):
        calls.append(None)
        return solve(*given, **options) if len(calls) <= healthy_calls else FAULTS[fault]

    monkeypatch.setattr(highs.Solver, "solve", faulty)
    outcome = minimize_milp(problem, COSTS["linf"], SETTINGS)
    assert outcome.lower <= minimum <= outcome.upper * (1 + 1e-9)
    if outcome.proved:
        assert_optimal(outcome, minimum)
    else:
        assert outcome.reason
    calls.extend([None] * healthy_calls)
    outcome = decide_milp(problem, SETTINGS)
    assert not outcome.proved and outcome.reason


@pytest.mark.parametrize("value", [nan, inf])
def test_bounds_that_are_not_numbers_prove_nothing(monkeypatch, value):
    monkeypatch.setattr(
        query, "neuron_bounds", lambda circuit, *_: Bounds(*np.full((2, circuit.size), value))
    )
    problem = problem_of(hinges(), SQUARE, at_least(3.5))
    for outcome in (decide_milp(problem, SETTINGS), minimize_milp(problem, COSTS["l1"], SETTINGS)):
        assert (outcome.proved, outcome.lower, outcome.reason) == (False, 0, Reason.OVERFLOW)


def test_a_time_out_keeps_the_radius_that_was_proved(monkeypatch):
    problem = problem_of(hinges(), SQUARE, at_least(3.0))
    assert decide_milp(problem, replace(SETTINGS, deadline=clock.now())).reason is Reason.TIMED_OUT
    monkeypatch.setattr(highs.Solver, "solve", lambda *_, **__: Solution("timeout"))
    outcome = minimize_milp(problem, COSTS["linf"], SETTINGS)
    assert (outcome.proved, outcome.reason) == (False, Reason.TIMED_OUT)
    assert 3 / 7 / tuning.MILP_GROWTH <= outcome.lower <= 3 / 7


def test_the_known_cases(cases):
    with open(cases / "expected.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["expected"] != "error"]
    verdicts = {}
    for row in rows:
        network = load_network(cases / row["onnx"])
        boxes = read_property(cases / row["vnnlib"], network).cases()
        outcomes = [
            decide_milp(make_problem(network, Region.box(c.low, c.high), c.goal), SETTINGS) for c in boxes
        ]
        found, proved = (
            any(each.witness is not None for each in outcomes),
            all(each.proved for each in outcomes),
        )
        verdicts[row["vnnlib"]] = "sat" if found else "unsat" if proved else "unknown"
    assert verdicts == {row["vnnlib"]: row["expected"] for row in rows}
