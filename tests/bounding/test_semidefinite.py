"""Semidefinite bounds against an interior-point solver, sampled and planted points, and bad multipliers."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from milpverify import tuning
from milpverify.bounding.conditioning import conditioning
from milpverify.bounding.methods import Evidence, tighten
from milpverify.bounding.semidefinite import elimination, plan
from milpverify.bounding.semidefinite.lifting import Target
from milpverify.bounding.semidefinite.rounds import Semidefinite
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Settings
from milpverify.properties import Conjunction
from milpverify.reasons import Reason
from milpverify.regions import COSTS, Region
from milpverify.search.branching import Start, TreeNode
from milpverify.search.solve import decide, minimize
from milpverify.search.trees import Tree, Trials
from tests.bounding import test_soundness as sampled
from tests.bounding.shor import shor_minimum
from tests.bounding.test_soundness import INPUTS, bounded_root, by_id, dense, norms, problem_of, violating
from tests.scenarios import ROUNDING, SEEDS, scenario

KINDS = ["dense", "pooled", "residual", "convolutional", "narrow"]
LEAD = Conjunction(np.array([[1.0, -1.0]]), np.zeros(1), np.zeros(1, bool))


def circuit_of(kind, random, scale=1.0):
    """Between them, these have every kind of stage in a proof. `scale` is that of each layer's weights."""
    if kind not in ("convolutional", "narrow"):
        return sampled.circuit_of(kind, random)
    graph, size = Graph(INPUTS), scale
    if kind == "convolutional":
        near = abs(np.arange(4 * INPUTS)[:, None] % INPUTS - np.arange(INPUTS)) <= 1
        weights = random.normal(size=near.shape) * near
        graph.relu(graph.affine([0], weights * scale, 0.2 * size * random.normal(size=len(near))))
    for width in (8, 5) if kind == "convolutional" else (4, 6, 6):
        weights = (
            random.normal(size=(width, graph[graph.output].size)) * 1.4 / graph[graph.output].size ** 0.5
        )
        size *= scale if graph.output else 1
        graph.relu(graph.affine([graph.output], weights * scale, 0.2 * size * random.normal(size=width)))
    graph.affine([graph.output], random.normal(size=(2, width)), np.zeros(2))
    return lower(graph)


def case(kind, norm, seed, scale=1.0):
    random = np.random.default_rng(seed)
    circuit, region = circuit_of(kind, random, scale), sampled.region_of(norm, random)
    return circuit, region, sampled.points_in(region, random)


def first_node(circuit, region, goal):
    root, _ = bounded_root(circuit, region, goal)
    node = TreeNode.first(root, Start(0, root.bounds))
    return root, node._replace(semidefinite=Semidefinite.of(node.branch))


def assert_holds_points(node, z):
    (low, high), scaled = node.branch.base_bounds(), sampled.on_base(node.branch, z)
    assert (low <= scaled + 1e-11).all() and (scaled - 1e-11 <= high).all()
    assert node.semidefinite.margin_bound <= scaled[:, -1].min() + 1e-11


def follow(root, node, points, depth):
    """Rounds and splits down to one point's cell, which must hold every point that shares its phases."""
    z = by_id(root, points)
    for _ in range(depth):
        semidefinite = node.semidefinite
        for method in (
            semidefinite.semidefinite_margin,
            conditioning,
            *[semidefinite.semidefinite_round] * 2,
        ):
            with np.errstate(all="ignore"):
                assert tighten(node.branch, [method], inf) is None
            assert_holds_points(node, z)
        if not node.branch.unstable.any():
            break
        children = node.children(semidefinite.branching_neuron(node.branch))
        splits = [child.pending[-1] for child in children]
        inside = [(each.low <= z[:, each.id]) & (z[:, each.id] <= each.high) for each in splits]
        chosen = int(np.argmax([mask[0] for mask in inside]))
        node, z = children[chosen].resumed(), z[inside[chosen]]


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("widths", [(10,), (3, 8), (8, 8), (6, 6, 6)])
@pytest.mark.parametrize("seed", [0, 4])
def test_the_bound_agrees_with_an_interior_point_solver(norm, widths, seed):
    random, graph = np.random.default_rng(seed), Graph(INPUTS)
    for width in widths:
        graph.relu(dense(random, graph, graph.output, width))
    dense(random, graph, graph.output, 2)
    circuit, region = lower(graph), sampled.region_of(norm, random)
    [goal], points = violating(circuit, sampled.points_in(region, random), 0.5)
    root, node = first_node(circuit, region, (goal,))
    assert tighten(node.branch, [node.semidefinite.semidefinite_margin] * 10, inf) is None
    ours = node.semidefinite.margin_bound * node.branch.base.relaxation.scale[-1]
    expected = shor_minimum(root.circuit, region, *(ends[INPUTS:] for ends in root.bounds))
    assert expected - 0.03 * abs(expected) <= ours <= expected + 1e-5


@pytest.mark.parametrize("kind", KINDS)
@norms
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_every_round_keeps_the_sampled_points(kind, norm, seed):
    circuit, region, points = case(kind, norm, seed)
    goal, points = violating(circuit, points, 0.003)
    follow(*first_node(circuit, region, goal), points, depth=3)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_that_share_a_round_keep_them_too(kind):
    circuit, region, points = case(kind, "l2", 0)
    goal, points = violating(circuit, points, 0.003)
    root, node = first_node(circuit, region, goal)
    node.branch.threads = 3
    follow(root, node, points, depth=3)


@pytest.mark.parametrize("kind", ["convolutional", "narrow"])
@pytest.mark.parametrize("scale", [1e-5, 1e-2, 1, 1e3, 1e6])
@pytest.mark.parametrize("cost", ["linf", "l1", "l2"])
def test_every_round_keeps_a_planted_point_at_any_scale(kind, scale, cost):
    """The ball just reaches the nearest violation, so a bound that is too high by a little would lose it."""
    circuit, region, points = case(kind, "linf", 1, scale)
    goal, _ = violating(circuit, np.vstack([points, 2 * region.centre - points]), 0.02)
    goal = (replace(goal[0], outputs=goal[0].outputs / scale**3, offset=goal[0].offset / scale**3),)
    planted = minimize(problem_of(circuit, region, goal), COSTS[cost], Settings(method="heuristic"))
    assert planted.upper > 0
    root, node = first_node(circuit, region.within(cost, planted.upper * (1 + 1e-12)), goal)
    follow(root, node, planted.witness[None], depth=4)


@pytest.mark.parametrize("kind", ["convolutional", "narrow"])
def test_the_bound_does_not_depend_on_the_scale_of_the_weights(kind):
    shares = []
    for scale in (1, 1e-5, 1e6):
        circuit, region, points = case(kind, "l2", 2, scale)
        goal = sampled.lowest_share(circuit, points, 0.5)
        _, node = first_node(circuit, region, goal)
        assert tighten(node.branch, [node.semidefinite.semidefinite_margin], inf) is None
        shares.append(node.semidefinite.margin_bound * node.branch.base.relaxation.scale[-1] / scale**3)
    assert shares == pytest.approx([shares[0]] * 3, rel=0.03)


def test_the_circuits_have_wide_and_narrow_stages():
    wide = {}
    for kind in ("convolutional", "narrow"):
        circuit, region, points = case(kind, "linf", 0)
        _, node = first_node(circuit, region, violating(circuit, points, 0.1)[0])
        wide[kind] = [stage.is_wide for stage in node.semidefinite.lifting.plan.stages]
    assert any(wide["convolutional"][:-1]) and not wide["convolutional"][-1] and wide["narrow"][-1]


def solved(kind, norm, seed=0):
    circuit, region, points = case(kind, norm, seed)
    goal, points = violating(circuit, points, 0.05)
    root, node = first_node(circuit, region, goal)
    lifting, base = node.semidefinite.lifting, node.branch.base.relaxation
    ranges = lifting.ranges(node.branch.base_bounds())
    [solution] = lifting.solve(lifting.problems(root.balls), ranges, [lifting.margin])
    return lifting, ranges, root.balls, solution, by_id(root, points)[:, base.origin] / base.scale


@pytest.mark.parametrize("kind", KINDS)
@norms
def test_any_multipliers_give_a_valid_bound(kind, norm):
    lifting, ranges, balls, solution, z = solved(kind, norm)
    random, proved = np.random.default_rng(0), 0
    for noise in np.geomspace(1e-3, 1, 30):
        means = solution.means * np.exp(random.normal(0, noise, solution.means.shape))
        means[1:] += random.normal(0, 0.1 * noise * abs(means).mean(), means[1:].shape)
        target = Target(int(random.integers(INPUTS, len(ranges.low))), int(random.choice([1, -1])))
        target = target if random.random() < 0.5 else lifting.margin
        prices = solution.prices * np.exp(random.normal(0, noise, 3))
        bound = lifting.prove(solution._replace(target=target, means=means, prices=prices), ranges, balls)
        assert bound <= (target.sign * z[:, target.variable]).min()
        proved += bound > -inf
    assert proved >= 10


@pytest.mark.parametrize("kind", ["convolutional", "narrow"])
@pytest.mark.parametrize("fault", ["concave", "negative square", "negative price", np.nan, np.inf])
def test_multipliers_that_are_not_convex_or_not_numbers_prove_nothing(kind, fault):
    lifting, ranges, balls, solution, _ = solved(kind, "l2")
    assert lifting.prove(solution, ranges, balls) > -inf
    neuron = np.flatnonzero(ranges.unstable)[0]
    if fault == "concave":
        solution.means[2, neuron] = -1e6
    elif fault == "negative square":
        solution.means[0, neuron] *= -1
    elif fault == "negative price":
        solution.prices[2] *= -1
    else:
        solution.means[3, neuron] = fault
    with np.errstate(all="ignore"):
        assert lifting.prove(solution, ranges, balls) == -inf


@pytest.mark.parametrize("kind", ["convolutional", "narrow"])
def test_a_failed_factorisation_proves_nothing(kind, monkeypatch):
    """Whichever factorisation fails, and all after it, even if what it leaves behind looks like a factor."""
    lifting, ranges, balls, solution, _ = solved(kind, "linf")
    factorise, calls = elimination.lapack.dpotrf, []

    def failing(*arguments, **options):
        calls.append(None)
        return factorise(*arguments, **options)[0], int(len(calls) > succeed)

    monkeypatch.setattr(elimination.lapack, "dpotrf", failing)
    for succeed in range(len(lifting.plan.stages) - 1):  # noqa: B007
        calls.clear()
        assert lifting.prove(solution, ranges, balls) == -inf


def wide_query(share):
    """Many inputs, so that nearly every ReLU is unstable at this share of the least attack's radius."""
    random, graph = np.random.default_rng(3), Graph(60)
    for _ in range(2):
        graph.relu(dense(random, graph, graph.output, 24))
    dense(random, graph, graph.output, 2)
    circuit, region = lower(graph), Region.around(np.zeros(60), -3, 3)
    goal = (replace(LEAD, offset=1 - LEAD.outputs @ circuit.forward(region.centre)),)
    attack = minimize(problem_of(circuit, region, goal), COSTS["l2"], Settings(method="heuristic"))
    return circuit, region.within("l2", share * attack.upper), goal


def test_it_empties_a_branch_that_linear_bounds_cannot():
    _, node = first_node(*wide_query(0.8))
    assert tighten(node.branch, [conditioning] * 3, inf) is None
    evidence = tighten(node.branch, [node.semidefinite.semidefinite_margin], inf)
    assert isinstance(evidence, Evidence) and evidence.method == "semidefinite"


def test_the_method_proves_more_than_crown_and_never_gives_a_witness():
    inside, outside = (problem_of(*wide_query(share)) for share in (0.9, 1.05))
    assert decide(inside, Settings(method="crown")).reason is Reason.TOO_LOOSE
    assert decide(inside, Settings(method="sdp")).proved
    outcome = decide(outside, Settings(method="sdp"))
    assert (outcome.proved, outcome.witness, outcome.message) == (
        False,
        None,
        Reason.TOO_LOOSE.message("sdp"),
    )


def test_a_circuit_too_large_for_a_proof_is_left_to_linear_bounds(monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_MATRIX", 10)
    assert decide(problem_of(*wide_query(0.9)), Settings(method="sdp")).reason is Reason.TOO_LOOSE


@pytest.fixture
def eager(monkeypatch):
    """Every tree turns to semidefinite bounds after its first step, and keeps to them."""
    for name in ("PATIENCE", "ROUNDS_AHEAD", "UNSTABLE", "DELAY"):
        monkeypatch.setattr(tuning, f"SEMIDEFINITE_{name}", 0)
    monkeypatch.setattr(tuning, "TRIAL_UNSTABLE", 0)
    monkeypatch.setattr(tuning, "WASTED_SHARE", 1)
    monkeypatch.setattr(tuning, "MULTIPLY_ADDS_A_SECOND", inf)
    monkeypatch.setattr(tuning, "HALVED_INPUTS", 0)
    monkeypatch.setattr(Semidefinite, "is_ahead", lambda self, branch, share: True)


@pytest.mark.parametrize("splitting", [True, False])
@pytest.mark.parametrize("cost", ["linf", "l1", "l2", "l0", "count+l1"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_search_with_them_finds_the_enumerated_minimum(seed, cost, splitting, eager):
    query = scenario(seed)
    least, outcome = (
        query.least(cost),
        minimize(query.problem(), COSTS[cost], Settings(attacks=False, splitting=splitting)),
    )
    assert outcome.proved and outcome.lower <= least + ROUNDING
    assert outcome.upper == pytest.approx(least, rel=2e-4, abs=ROUNDING)


def test_a_probe_comes_once_and_trials_come_ever_later(monkeypatch):
    monkeypatch.setattr(tuning, "TRIAL_UNSTABLE", 0)
    circuit, region, points = case("dense", "linf", 0)
    _, node = first_node(circuit, region, violating(circuit, points, 0.003)[0])
    tree = Tree(node.branch, Trials())
    tree.trial_seconds, tree.done, gains = 10.0, 0.99, []
    for seconds in (0.0, 1.0, 2.0, 21.0, 22.0, 49.0):
        tree.seconds = seconds
        gains.append(tree.take_trial())
    assert gains == [None, tuning.PROBE_GAIN, None, tuning.SEMIDEFINITE_GAIN, None, inf]
    tree.seconds = 1e4
    tree.note_trial(replaces=False, helped=False, seconds=1e3)
    assert tree.take_trial() is None
    tree.history.wasted = 0
    assert tree.take_trial() == inf


@pytest.mark.parametrize("threads", [1, 2])
def test_a_tree_that_starts_again_gives_the_same_minimum(threads, eager, monkeypatch):
    monkeypatch.setattr(tuning, "SOLO_SECONDS", 0)
    circuit, region, points = case("dense", "linf", 0)
    problem, rounds = problem_of(circuit, region, sampled.lowest_share(circuit, points, 0.002)), []
    expected = minimize(problem, COSTS["l2"], Settings(semidefinite=False))
    sweep = Semidefinite._sweep
    monkeypatch.setattr(Semidefinite, "_sweep", lambda *arguments: rounds.append(None) or sweep(*arguments))
    outcome = minimize(problem, COSTS["l2"], Settings(threads=threads, attacks=False))
    assert rounds and outcome.proved and outcome.upper == pytest.approx(expected.upper, rel=2e-4)
