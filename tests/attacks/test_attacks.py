"""The heuristics, the polish and the classic attacks, against brute force and closed forms."""

import csv
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from scipy.optimize import minimize

from milpverify.attacks.classic import ATTACKS, classic_attack
from milpverify.attacks.distance import least_distance
from milpverify.attacks.heuristic import find_cheapest, find_violation
from milpverify.attacks.polish import polish
from milpverify.attacks.space import SearchSpace
from milpverify.attacks.walk import cheapest_on_support
from milpverify.formats.onnx import load_network
from milpverify.network.heads import untargeted
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Region
from milpverify.witness.replay import make_problem
from tests.builders import mlp
from tests.oracles import Oracle
from tests.scenarios import ROUNDING, SEEDS, scenario

# A heuristic may miss, so the tests of its luck do not widen with the others.
FIXED_SEEDS = range(7)
SLOPES = np.array([4.0, -2.0, 1.0, 0.5])


def at_least(level):
    return (Conjunction(-np.ones((1, 1)), np.array([level]), np.zeros(1, bool)),)


def linear_problem(level=5.0, low=-1.0, high=1.0, dtype=np.float32):
    """SLOPES @ x >= level, from the origin."""
    network = load_network(mlp([SLOPES[None]], dtype=dtype))
    return make_problem(network, Region.around(np.zeros(4), low, high), at_least(level))


@pytest.mark.parametrize("name", COSTS)
def test_the_heuristic_nearly_always_reaches_the_minimum(name):
    missed = []
    for seed in FIXED_SEEDS:
        case = scenario(seed)
        witness, least = find_cheapest(case.problem(), COSTS[name], inf), case.least(name)
        assert (witness is None) == (least == inf)
        if witness is not None:
            case.check_witness(witness)
            value = COSTS[name].of(case.region, witness)
            assert least - ROUNDING <= value <= 1.02 * least
            missed += [seed] * bool(value > least * (1 + 2e-5) + ROUNDING)
    assert len(missed) <= 1, missed


@pytest.mark.parametrize("seed", FIXED_SEEDS)
def test_a_violation_is_found_where_there_is_one(seed):
    case = scenario(seed)
    for region, violated in case.balls():
        witness = find_violation(case.problem(region), inf, effort=4)
        assert (witness is not None) == violated, region
        if violated:
            case.check_witness(witness, region)


@pytest.mark.parametrize("name", ["linf", "l1", "l2"])
@pytest.mark.parametrize("seed", SEEDS)
def test_polish_is_no_worse_than_the_optimum_of_the_starting_pattern(seed, name):
    case = scenario(seed)
    region, conjunction = replace(case.region, l0=inf), case.goal[-1]
    for start in np.random.default_rng(seed).uniform(region.low, region.high, (8, len(region.low))):
        piece = min(case.pieces, key=lambda piece: (piece.walls @ np.r_[start, 1]).max())
        least = Oracle([piece], region, [conjunction]).least(COSTS[name])
        witness = polish(case.problem(region), COSTS[name], start, conjunction, inf)
        assert (inf if witness is None else COSTS[name].of(region, witness)) <= least * (1 + 2e-5) + ROUNDING


CLOSED_FORMS = {
    "linf": 5 / 7.5,
    "l1": 1.5,
    "l2": 5 / 21.25**0.5,
    "l0": 2,
    "count+l1": 3.5,
    "count+l2": 2 + 1.25**0.5,
    "count+l2sq": 3.25,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", COSTS)
def test_closed_forms_from_a_start_that_does_not_violate(name, dtype):
    problem, cost = linear_problem(dtype=dtype), COSTS[name]
    for witness in (
        find_cheapest(problem, cost, inf),
        polish(problem, cost, np.zeros(4), problem.goal[0], inf),
    ):
        assert cost.of(problem.region, witness) == pytest.approx(CLOSED_FORMS[name], rel=1e-5)


@pytest.mark.parametrize("name", COSTS)
def test_an_unbounded_region_and_a_distant_boundary(name):
    problem = linear_problem(4e4, -inf, inf)
    expected = {"linf": 4e4 / 7.5, "l1": 1e4, "l2": 4e4 / 21.25**0.5, "l0": 1, "count+l1": 1 + 1e4}
    expected |= {"count+l2": 4 + expected["l2"], "count+l2sq": 4 + expected["l2"] ** 2}
    witness = find_cheapest(problem, COSTS[name], inf)
    assert COSTS[name].of(problem.region, witness) == pytest.approx(expected[name], rel=1e-5)
    assert find_violation(problem, inf) is not None


def test_linf_within_an_l2_ball():
    # The ball cuts off the unconstrained optimum, whose length is 4 / 3.
    problem = linear_problem()
    region = problem.region.within("l2", 1.15)
    problem = make_problem(load_network(mlp([SLOPES[None]])), region, problem.goal)
    witness = find_cheapest(problem, COSTS["linf"], inf)
    reference = minimize(
        lambda v: v[4],
        np.full(5, 0.5),
        constraints={
            "type": "ineq",
            "fun": lambda v: np.r_[v[4] - v[:4], np.abs(SLOPES) @ v[:4] - 5, region.l2**2 - v[:4] @ v[:4]],
        },
        tol=1e-12,
    )
    assert region.contains(witness)
    assert np.abs(witness).max() == pytest.approx(reference.fun, rel=1e-4)


@pytest.mark.parametrize("name", ["linf", "l1", "l2"])
def test_a_start_a_rounding_error_from_the_centre(name):
    problem = linear_problem()
    witness = polish(problem, COSTS[name], np.full(4, 1e-14), problem.goal[0], inf)
    assert COSTS[name].of(problem.region, witness) == pytest.approx(CLOSED_FORMS[name], rel=1e-5)


def test_polish_leaps_a_wall_that_does_not_bind():
    # y = x0 + 5 relu(x1 - 0.1). Moving x0 alone costs 1, but past x1 = 0.1 the output rises faster.
    network = load_network(mlp([np.eye(2), [[1.0, 5.0]]], [[2.0, -0.1], [-2.0]]))
    problem = make_problem(network, Region.around(np.zeros(2)), at_least(1.0))
    witness = polish(problem, COSTS["l2"], np.array([1.0, 0.0]), problem.goal[0], inf)
    assert np.linalg.norm(witness) == pytest.approx(1.5 / 26**0.5, rel=1e-5)


def test_only_the_support_moves():
    problem = linear_problem(2.5)
    witness = cheapest_on_support(problem, "l2", np.ones(4), problem.goal[0], np.array([1, 2]), inf)
    assert witness == pytest.approx([0, -1, 0.5, 0], abs=1e-5)
    assert witness[0] == witness[3] == 0
    assert cheapest_on_support(problem, "l2", np.ones(4), problem.goal[0], np.array([2, 3]), inf) is None


@pytest.mark.parametrize("name", COSTS)
def test_a_dead_gradient_is_no_obstacle(name):
    # The output is 0 until the first input passes 0.8, and the goal needs 0.85.
    network = load_network(mlp([np.eye(1, 40), [[1.0]]], [[-0.8], [0.0]]))
    problem = make_problem(network, Region.around(np.zeros(40), -1, 1), at_least(0.05))
    expected = {"l0": 1, "count+l2sq": 1 + 0.85**2}.get(name, 0.85 + COSTS[name].count)
    assert COSTS[name].of(problem.region, find_cheapest(problem, COSTS[name], inf)) == pytest.approx(
        expected, rel=1e-5
    )
    assert find_violation(problem, inf) is not None


def test_the_centre_is_the_answer_if_it_violates():
    problem = linear_problem(-1.0)
    for cost in COSTS.values():
        assert not find_cheapest(problem, cost, inf).any()
        assert not polish(problem, cost, np.full(4, 0.5), problem.goal[0], inf).any()


def test_a_single_violating_corner_is_found():
    problem = linear_problem(7.5)
    assert find_violation(problem, inf).tolist() == [1, -1, 1, 1]
    assert find_cheapest(problem, COSTS["l2"], inf).tolist() == [1, -1, 1, 1]


def test_nothing_is_tried_after_the_deadline():
    problem = replace(linear_problem(), accept=lambda x: pytest.fail("a candidate was replayed"))
    assert find_violation(problem, -inf) is None
    assert find_cheapest(problem, COSTS["l1"], -inf) is None
    assert classic_attack("pgd", problem, COSTS["l1"], -inf) is None


@pytest.mark.parametrize("seed", range(10))
def test_least_distance_meets_the_optimality_conditions(seed):
    random = np.random.default_rng(seed)
    matrix, inside = random.normal(size=(8, 30)) / 30**0.5, random.normal(size=30)
    limits, low, high = matrix @ inside, inside - random.random(30) * 2, inside + random.random(30) * 2
    u, multipliers = least_distance(matrix, limits, low, high, inf)
    assert (matrix @ u <= limits + 1e-8).all()
    assert (multipliers >= 0).all()
    assert multipliers @ (matrix @ u - limits) == pytest.approx(0, abs=1e-7)
    assert u == pytest.approx(np.clip(-multipliers @ matrix, low, high), abs=1e-7)


@pytest.mark.parametrize(
    ("attack", "name", "expected"),
    [
        ("fgsm", "linf", 5 / 7.5),
        ("bim", "linf", 5 / 7.5),
        ("pgd", "linf", 5 / 7.5),
        ("pgd", "l2", CLOSED_FORMS["l2"]),
        ("jsma", "l0", 2),
        ("fgsm", "l0", 4),
    ],
)
def test_classic_attacks_find_their_best_step_size(attack, name, expected):
    problem = linear_problem()
    witness = classic_attack(attack, problem, COSTS[name], inf)
    assert COSTS[name].of(problem.region, witness) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("attack", ATTACKS)
def test_classic_attacks_give_witnesses_under_every_cost_and_ball(attack):
    problem = linear_problem(4.5)
    network = load_network(mlp([SLOPES[None]]))
    for region in (problem.region, problem.region.within("l0", 2), problem.region.within("l2", 1.5)):
        for cost in COSTS.values():
            witness = classic_attack(attack, make_problem(network, region, problem.goal), cost, inf)
            assert region.contains(witness)
            assert SLOPES @ witness >= 4.5


def test_the_heuristic_matches_the_reference_minima(shared):
    rows = list(csv.DictReader((shared / "reference/minima.csv").read_text().splitlines()))
    networks = {name: load_network(shared / "nets" / name) for name in {row["onnx"] for row in rows}}
    samples = {kind: dict(np.load(shared / f"contours/{kind}_test.npz")) for kind in ("mnist", "mpeg7")}
    excess = []
    for row in rows:
        network, data, index = networks[row["onnx"]], samples[row["onnx"].split("_")[0]], int(row["row"])
        ends = map(float, row["input_range"].split(":")) if row["input_range"] else ()
        region = Region.around(data["X"][index].astype(np.float32).astype(float), *ends)
        problem, cost = (
            make_problem(network, region, untargeted(network, int(data["y"][index]))),
            COSTS[row["cost"]],
        )
        excess.append(cost.of(region, find_cheapest(problem, cost, inf)) / float(row["minimum"]) - 1)
    assert min(excess) > -2e-4
    assert np.mean(np.array(excess) < 2e-5) > 0.9


def test_a_leak_changes_only_the_slopes_of_inactive_relus():
    """y = relu(x0 + 1) + relu(2 x1 - 1), where only the first is active at the origin."""
    layers = [np.diag([1.0, 2.0]), np.ones((1, 2))]
    network = load_network(mlp(layers, [np.array([1.0, -1.0]), np.zeros(1)]))
    space = SearchSpace(make_problem(network, Region.around(np.zeros(2), -1, 1), at_least(3)), inf)
    steps, aims, _ = space.rivals(1)
    for leak in (0.0, 0.25):
        gradient = space.gradient(space.evaluate(steps, aims), steps, leak=np.full((1, 1), leak))
        assert gradient[0] == pytest.approx([-1, -2 * leak])
