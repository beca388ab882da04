"""Every kind of bound and cut must hold at sampled points, on networks too large to enumerate."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from scipy.optimize import linprog

from milpverify.bounding.boxes import BoxBounder
from milpverify.bounding.branch import FALLING
from milpverify.bounding.conditioning import beta_crown, conditioning
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.energy import energy_cuts
from milpverify.bounding.facets import Neurons, tightest_facets
from milpverify.bounding.forward import forward_bounds, is_deep
from milpverify.bounding.frame import Frame
from milpverify.bounding.methods import Evidence, tighten
from milpverify.bounding.program import Rows, product
from milpverify.bounding.propagate import neuron_bounds
from milpverify.bounding.reduction import reduce
from milpverify.bounding.relaxation import relax
from milpverify.bounding.root import Root, alpha_crown, deeppoly, forward_pass, intervals
from milpverify.bounding.vertices import vertex_facets
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Problem, Settings
from milpverify.properties import Conjunction
from milpverify.records import INCOMPLETE_METHODS
from milpverify.regions import COSTS, Region
from milpverify.search import branching
from milpverify.search.branching import Start, TreeNode, branching_neuron, step_branch
from milpverify.search.exact import Search
from milpverify.search.frontier import Closed, Split
from milpverify.search.incumbent import Incumbent
from milpverify.search.leaves import linear_program
from milpverify.search.schedule import root_methods
from milpverify.search.solve import decide, minimize
from tests.scenarios import SEEDS

INPUTS = 12
QUIET = Settings(attacks=False)


def dense(random, graph, source, width, gain=1.4):
    size = graph[source].size
    weights = random.normal(size=(width, size)) * gain / size**0.5
    return graph.affine([source], weights, 0.2 * random.normal(size=width))


def circuit_of(kind, random):
    graph = Graph(INPUTS)
    if kind == "dense":
        for _ in range(3):
            graph.relu(dense(random, graph, graph.output, 14))
    elif kind == "pooled":
        near = abs(np.arange(3 * INPUTS)[:, None] % INPUTS - np.arange(INPUTS)) <= 1
        graph.relu(
            graph.affine([0], random.normal(size=near.shape) * near, 0.2 * random.normal(size=len(near)))
        )
        graph.max(graph.output, np.arange(3 * INPUTS).reshape(-1, 3))
        graph.relu(dense(random, graph, graph.output, 8))
    elif kind == "orthogonal":
        offset = np.zeros(INPUTS)
        for _ in range(30):
            turn, after = (
                np.linalg.qr(random.normal(size=(INPUTS, INPUTS)))[0],
                random.uniform(0.3, 1, INPUTS),
            )
            graph.relu(graph.affine([graph.output], turn * random.uniform(0.99, 1.01), after - turn @ offset))
            offset = after
    else:
        for _ in range(8):
            stream = graph.output
            branch = dense(random, graph, graph.relu(dense(random, graph, stream, 6)), INPUTS, 0.4)
            graph.affine([stream, branch], np.hstack([np.eye(INPUTS)] * 2), np.zeros(INPUTS))
    dense(random, graph, graph.output, 2)
    return lower(graph)


def region_of(norm, random):
    region = Region.around(random.uniform(-0.2, 0.2, INPUTS), -0.6, 0.7)
    region = replace(region, weights=random.uniform(0.7, 1.4, INPUTS))
    if norm == "l0+l1":
        return region.within("l0", 3).within("l1", 0.9)
    return region.within(norm, {"linf": 0.25, "l1": 1.2, "l2": 0.6, "l0": 3}[norm])


def points_in(region, random, count=3000):
    """Mostly on the region's boundary, where bounds are reached."""
    share = np.clip(random.uniform(-4, 5, (count, INPUTS)), 0, 1)
    steps = region.low + share * (region.high - region.low) - region.centre
    if not region.is_box:
        most = random.integers(1, min(region.l0, INPUTS) + 1, (count, 1))
        steps *= random.random(steps.shape).argsort(axis=1) < most
    for order, radius in ((1, region.l1), (2, region.l2)):
        steps *= np.minimum(1, radius / np.linalg.norm(steps * region.weights, order, axis=1, keepdims=True))
    return region.centre + steps * (1 - 1e-12)


def case(kind, norm, seed):
    random = np.random.default_rng(seed)
    circuit, region = circuit_of(kind, random), region_of(norm, random)
    return circuit, region, points_in(region, random)


def lowest_share(circuit, points, share):
    """A goal that about this share of the points meet."""
    level = np.quantile(circuit.forward(points) @ [1, -1], share)
    return (Conjunction(np.array([[1.0, -1.0]]), np.array([-level]), np.zeros(1, bool)),)


kinds = pytest.mark.parametrize("kind", ["dense", "pooled", "orthogonal", "residual"])
norms = pytest.mark.parametrize("norm", ["linf", "l1", "l2", "l0", "l0+l1"])
seeds = pytest.mark.parametrize("seed", SEEDS[::3])


@kinds
@norms
@seeds
def test_each_method_contains_the_points_and_improves_on_the_last(kind, norm, seed):
    circuit, region, points = case(kind, norm, seed)
    z, widths = circuit.preactivations(points), []
    for method in INCOMPLETE_METHODS:
        low, high = neuron_bounds(circuit, region, method)
        assert (low <= z).all() and (z <= high).all()
        widths.append((high - low)[-2:].sum())
    assert widths[0] > widths[1] >= widths[2]


@pytest.mark.parametrize("kind", ["orthogonal", "residual"])
@norms
@seeds
def test_the_forward_pass_contains_the_points(kind, norm, seed):
    circuit, region, points = case(kind, norm, seed)
    assert is_deep(circuit)
    low, high = (side[INPUTS:] for side in forward_bounds(circuit, Frame.of(region), region))
    z = circuit.preactivations(points)
    assert (low <= z).all() and (z <= high).all()
    assert (high - low)[-2:].sum() < np.diff(neuron_bounds(circuit, region, "interval"), axis=0)[0, -2:].sum()


@norms
@seeds
def test_energy_cuts_hold_and_touch_their_corner(norm, seed):
    circuit, region, points = case("orthogonal", norm, seed)
    corner = np.where(np.arange(INPUTS) % 2, region.low, region.high)
    bounds = forward_bounds(circuit, Frame.of(region), region)
    cuts = energy_cuts(circuit, region, bounds, np.array([corner, region.centre]))
    points = np.vstack([points, corner]) if region.is_box else points
    values = np.hstack([points, np.maximum(circuit.preactivations(points), circuit.floor)[:, :-2]])
    sides = values @ cuts.rows.T + cuts.bias
    assert (cuts.least <= sides).all() and (sides <= 0).all()
    assert not region.is_box or sides[-1, 0] > -1e-6


@pytest.mark.parametrize("window", [1, 2, 4])
@pytest.mark.parametrize("seed", range(20))
def test_a_facet_of_a_pooled_relu_holds_and_is_near_its_concave_envelope(window, seed):
    random, graph = np.random.default_rng(seed), Graph(5)
    weights, bias = random.normal(size=(window, 5)), 0.3 * random.normal(size=window)
    graph.relu(graph.affine([0], weights, bias))
    graph.max(graph.output, np.arange(window)[None])
    root = relax(lower(graph))
    bounds = root.intervals(root.unbounded(np.full(5, -1.0), np.ones(5)))
    flat = reduce(root, bounds, np.arange(root.size) >= root.margins.start, flatten=True)
    program, (low, high), place = flat.program, flat.carry(bounds), random.random(flat.size)
    gaps, low = flat.kinds.unstable(low, high) * 1.0, flat.kinds.values(low)
    neurons = Neurons(flat.rows, program.bias, program.error, low, high - low, gaps, program.rounding)
    rows, offset = tightest_facets(neurons, np.flatnonzero(flat.kinds.rectified)[-1:], place)

    corners = np.array(np.meshgrid(*[[-1.0, 1.0]] * 5)).reshape(5, -1)
    values, point = (weights @ corners + bias[:, None]).max(axis=0).clip(0), 2 * place[:5] - 1
    assert (rows.weights @ corners[rows.columns] + offset >= values).all()
    envelope = -linprog(-values, A_eq=np.vstack([corners, np.ones(32)]), b_eq=np.r_[point, 1]).fun
    reached = rows.weights @ point[rows.columns] + offset[0]
    assert reached == pytest.approx(envelope, abs=1e-7 if window == 1 else 0.1 * values.max())


def bounded_root(circuit, region, goal):
    root, incumbent = (
        Root.of(circuit, goal, region),
        Incumbent(problem_of(circuit, region, goal), None, QUIET),
    )
    tighten(root, root_methods(root, incumbent, will_halve=False), inf)
    return root, incumbent


def by_id(root, points):
    """Each point's z for every id, in the root's units."""
    return np.hstack([(points - root.frame.shift) / root.frame.unit, root.circuit.preactivations(points)])


def on_base(branch, z):
    """The same for the variables of a branch's base, in its units. An input may have become two halves."""
    base, ids = branch.base.relaxation, branch.base.relaxation.origin
    scaled = z[:, ids % FALLING] / base.scale
    scaled[:, ids < 0] = scaled[:, ids < 0].clip(None, 0)
    scaled[:, np.isin(ids, ids[ids < 0] % FALLING)] = z[:, ids[ids < 0] % FALLING].clip(0)
    return scaled


def violating(circuit, points, share):
    goal = lowest_share(circuit, points, share)
    return goal, points[goal[0].margins(points, circuit.forward(points))[:, 0] <= 1e-14]


@kinds
@norms
@seeds
def test_branches_never_lose_a_violating_point(kind, norm, seed, monkeypatch):
    """Follow one violating point down the tree, with all the others that share its phases."""
    monkeypatch.setattr(branching, "STACK_BYTES", (branching.STACK_BYTES, 2e4, 0)[seed // 3 % 3])
    circuit, region, points = case(kind, norm, seed)
    goal, points = violating(circuit, points, 0.003)
    root, _ = bounded_root(circuit, region, goal)
    node, z = TreeNode.first(root, Start(0, root.bounds)), by_id(root, points)
    while True:
        branch = node.branch
        assert tighten(branch, [conditioning], inf) is None
        if not node.depth and norm in ("l1", "l0", "l0+l1"):
            branch.halve_inputs()
            assert tighten(branch, [conditioning], inf) is None
        if add_facets(branch):
            assert tighten(branch, [conditioning], inf) is None
        base = branch.base.relaxation
        scaled, (low, high), facets = on_base(branch, z), branch.base_bounds(), branch.warm.facets
        for point in base.kinds.values(scaled)[:5, branch.view.origin]:
            assert (point[facets.owners] <= product(facets.rows, point) + facets.bias + 1e-12).all()
        assert (low <= scaled + 1e-12).all() and (scaled - 1e-12 <= high).all()
        if not branch.unstable.any():
            break
        children = node.children(branching_neuron(branch, branch.optimum))
        decisions = [child.pending[-1] for child in children]
        inside = [
            (each.low - 1e-12 <= z[:, each.id]) & (z[:, each.id] <= each.high + 1e-12) for each in decisions
        ]
        assert np.any(inside, axis=0).all()
        chosen = int(np.argmax([mask[0] for mask in inside]))
        node, z = children[chosen].resumed(), z[inside[chosen]]


@kinds
@pytest.mark.parametrize("norm", ["l1", "l0", "l0+l1"])
@seeds
def test_facets_from_vertices_lie_above_every_relu_whatever_the_slopes(kind, norm, seed):
    circuit, region, points = case(kind, norm, seed)
    goal, points = violating(circuit, points, 0.9)
    root, _ = bounded_root(circuit, region, goal)
    branch = TreeNode.first(root, Start(0, root.bounds)).branch
    branch.halve_inputs()
    view, wanted = branch.view, branch.unstable
    values = view.kinds.values(on_base(branch, by_id(root, points))[:, view.origin])
    slopes = np.random.default_rng(seed).uniform(-0.5, 1.5, view.size)
    rows, bias = vertex_facets(view, branch.bounds, branch.balls, slopes, wanted)
    room = np.array([product(rows, point) + bias - point[wanted] for point in values])
    assert wanted.any() and room.min() >= 0
    assert room.min(axis=0).min() < 0.01


@pytest.mark.parametrize("method", [intervals, deeppoly, alpha_crown, forward_pass])
@norms
def test_a_method_at_the_root_only_tightens_and_keeps_every_point(method, norm):
    circuit, region, points = case("residual", norm, 0)
    root = Root.of(circuit, lowest_share(circuit, points, 0.1), region)
    tighten(root, [intervals], inf)
    (low, high), z = method(root, inf).bounds, by_id(root, points)
    assert (root.bounds.low <= low).all() and (high <= root.bounds.high).all()
    assert (low <= z + 1e-12).all() and (z - 1e-12 <= high).all()


@pytest.mark.parametrize("method", [beta_crown, conditioning, linear_program])
@pytest.mark.parametrize("norm", ["linf", "l1", "l0"])
def test_a_method_on_a_branch_gives_evidence_only_if_it_is_empty(method, norm):
    circuit, region, points = case("dense", norm, 0)
    goal = lowest_share(circuit, points, 0.01)
    root, _ = bounded_root(circuit, region, goal)
    branch = TreeNode.first(root, Start(0, root.bounds)).branch
    assert tighten(branch, [method], inf) is None and len(branch.point) == branch.view.inputs

    # This margin cannot be met, but intervals do not show it.
    proved = root.margin_bounds()[0]
    root = Root.of(circuit, (replace(goal[0], offset=goal[0].offset - 1.5 * proved),), region)
    tighten(root, [intervals], inf)
    hidden = np.arange(root.view.size) < root.view.margins.start
    tight, _ = bounded_root(circuit, region, goal)
    root.bounds.low[hidden], root.bounds.high[hidden] = tight.bounds.low[hidden], tight.bounds.high[hidden]
    assert not root.is_empty
    evidence = tighten(TreeNode.first(root, Start(0, root.bounds)).branch, [method], inf)
    assert isinstance(evidence, Evidence) and evidence.method == method.__name__
    assert evidence.duals is not None or 0 <= evidence.neuron < root.view.size


def test_steps_close_or_split_until_nothing_is_left():
    circuit, region, points = case("dense", "linf", 0)
    goal = lowest_share(circuit, points, 0.04)
    least = minimize(problem_of(circuit, region, goal), COSTS["linf"], Settings()).lower
    region = region.within("linf", least)
    root, incumbent = bounded_root(circuit, region, goal)
    incumbent.settings = replace(QUIET, conditioning=False)
    nodes, steps = [TreeNode.first(root, Start(0, root.bounds))], []
    while nodes:
        steps.append(step := step_branch(root, incumbent, region, nodes.pop().resumed()))
        nodes += step.cells if isinstance(step, Split) else []
    closed = [step for step in steps if isinstance(step, Closed)]
    assert len(steps) == 2 * len(closed) - 1 > 1 and incumbent.witness is None


def test_deep_waiting_nodes_share_their_anchor(monkeypatch):
    monkeypatch.setattr(branching, "STACK_BYTES", 0)
    circuit, region, points = case("dense", "linf", 0)
    root, _ = bounded_root(circuit, region, lowest_share(circuit, points, 0.5))
    node, waiting = TreeNode.first(root, Start(0, root.bounds)), []
    for _ in range(5):
        other, node = node.children(int(node.branch.unstable.argmax()))
        waiting.append(other)
        node = node.resumed()
    assert all(other.branch is waiting[1].branch for other in waiting[2:])
    last, branch = waiting[-1].resumed().branch, node.branch
    assert (last.unstable == branch.unstable).all()
    assert np.count_nonzero(last.bounds.low != branch.bounds.low) == 1


@seeds
def test_boxes_keep_their_violating_points(seed):
    circuit, region, points = case("dense", "linf", seed)
    goal, random = lowest_share(circuit, points, 0.2), np.random.default_rng(seed)
    lows = points[:40] - 0.05
    found = BoxBounder(circuit, goal).bound(lows, lows + 0.1)
    for low, margin, rest_low, rest_high in zip(lows, found.margin[:, 0], *found.rest, strict=True):
        inside = low + 0.1 * random.random((500, INPUTS)).round(1)
        margins = goal[0].margins(inside, circuit.forward(inside))[:, 0]
        assert margin <= margins.min()
        violating = inside[margins <= 0]
        assert (rest_low[:INPUTS] <= violating).all() and (violating <= rest_high[:INPUTS]).all()
    assert (found.margin > 0).any() and (found.margin < 0).any()


def problem_of(circuit, region, goal):
    def accept(point):
        is_met = any(conjunction.met(point, circuit.forward(point)) for conjunction in goal)
        return point if region.contains(point) and is_met else None

    return Problem(circuit, region, goal, accept)


@kinds
@pytest.mark.parametrize("cost", ["linf", "l1", "l2", "l0", "count+l1"])
@pytest.mark.parametrize("seed", SEEDS[::7])
def test_the_search_alone_finds_the_minimum_of_the_heuristics_and_of_milp(kind, cost, seed):
    """Without attacks, a cell that is wrongly pruned shows as a dearer optimum."""
    circuit, region, points = case(kind, "linf", seed)
    problem = problem_of(circuit, region, lowest_share(circuit, points, 0.04))
    ways = [Settings(), Settings(attacks=False, threads=2)]
    ways += [Settings(method="milp")] * (kind == "residual" and cost in ("linf", "l0"))
    outcomes = [minimize(problem, COSTS[cost], settings) for settings in ways]
    assert all(outcome.proved for outcome in outcomes)
    assert max(outcome.lower for outcome in outcomes) <= min(outcome.upper for outcome in outcomes)


def test_a_witness_that_another_thread_finds_first_costs_no_optimality(monkeypatch):
    improve = Incumbent.improve
    monkeypatch.setattr(Incumbent, "improve", lambda *arguments: improve(*arguments) and False)
    monkeypatch.setattr(Incumbent, "consider", lambda *arguments: False)
    monkeypatch.setattr(Incumbent, "retreat", lambda self: pytest.fail("the target gave way"))
    circuit, region, points = case("dense", "linf", 0)
    problem = problem_of(circuit, region, lowest_share(circuit, points, 0.04))
    outcome = minimize(problem, COSTS["linf"], Settings(attacks=False))
    assert outcome.proved and outcome.upper - outcome.lower <= 1e-4 * outcome.upper


def test_an_abandoned_search_is_freed_without_the_garbage_collector():
    circuit, region, points = case("dense", "linf", 0)
    problem = problem_of(circuit, region, lowest_share(circuit, points, 0.04))
    search = Search(Incumbent(problem, None, Settings(attacks=False)), lambda: region)
    assert search.frontier.items
    alive = weakref.ref(search)
    del search
    assert alive() is None


def test_progress_reports_only_true_bounds():
    circuit, region, points = case("dense", "linf", 0)
    problem, heard = problem_of(circuit, region, lowest_share(circuit, points, 0.001)), []
    best = minimize(problem, COSTS["linf"], Settings(progress=heard.append))
    assert all(outcome.lower <= best.upper and best.lower <= outcome.upper for outcome in heard)
    assert heard[0].witness is not None and heard[-1].lower == best.lower


def test_a_margin_that_is_exactly_zero_at_least_meets_no_strict_goal():
    graph = Graph(1)
    graph.affine([0], np.ones((1, 1)), np.zeros(1))
    goal = (Conjunction(np.ones((1, 1)), np.zeros(1), np.ones(1, bool)),)
    assert decide(problem_of(lower(graph), Region.box(np.zeros(1), np.ones(1)), goal), Settings()).proved


def test_a_workspace_that_grows_keeps_the_allowances():
    """Each row is declared to be wrong by a lot, so no bound may get tighter."""
    circuit, region, points = case("dense", "linf", 0)
    root, _ = bounded_root(circuit, region, lowest_share(circuit, points, 0.003))

    def after_facets(facets):
        branch = TreeNode.first(root, Start(0, root.bounds)).branch
        tighten(branch, [beta_crown], inf)
        branch.view.program.error[branch.view.inputs :] = 1e3
        # These facets say nothing, but there are more of them than the workspace has room for.
        owners, nothing = np.full(facets, branch.unstable.argmax()), np.zeros(facets + 1, int)
        rows, shares = Rows(nothing, nothing[:0], np.zeros(0)), np.zeros((1, facets), np.float32)
        branch.warm = branch.warm.with_facets(branch.view.size, owners, rows, np.full(facets, 1e3), shares)
        before = branch.bounds.copy()
        tighten(branch, [conditioning], inf)
        return np.array_equal(before, branch.bounds)

    with ThreadPoolExecutor(1) as fresh_thread:
        assert fresh_thread.submit(after_facets, 500).result()
