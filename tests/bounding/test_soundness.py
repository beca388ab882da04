"""Every kind of bound and cut must hold at sampled points, on networks too large to enumerate."""

import weakref
from dataclasses import replace
from math import inf

import numpy as np
import pytest
from scipy.optimize import linprog

from milpverify.bounding import cells
from milpverify.bounding.conditioning import condition
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.energy import energy_cuts
from milpverify.bounding.facets import Neurons, tightest_facets
from milpverify.bounding.forward import forward_bounds, is_deep
from milpverify.bounding.program import product
from milpverify.bounding.propagate import METHODS, intervals, neuron_bounds, unbounded
from milpverify.bounding.relaxation import Frame, relax
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Problem, Settings
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Region
from milpverify.search.boxes import BoxBounder
from milpverify.search.branching import Start, first_node
from milpverify.search.exact import Search
from milpverify.search.incumbent import Incumbent
from milpverify.search.root import Root
from milpverify.search.solve import decide, minimize
from tests.scenarios import SEEDS

INPUTS = 12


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
    for method in METHODS:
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
    bounds = intervals(root, unbounded(root, np.full(5, -1.0), np.ones(5)))
    flat = root.reduced(*bounds, np.arange(root.size) == root.size - 1, flatten=True)
    program, (low, high), place = flat.program, flat.carry(*bounds), random.random(flat.size)
    gaps = flat.unstable(low, high) * 1.0
    low = np.where(program.relu, low.clip(0), low)
    neurons = Neurons(flat.rows, program.bias, program.error, low, high - low, gaps, program.rounding)
    rows, offset = tightest_facets(neurons, np.flatnonzero(program.relu)[-1:], place)

    corners = np.array(np.meshgrid(*[[-1.0, 1.0]] * 5)).reshape(5, -1)
    values, point = (weights @ corners + bias[:, None]).max(axis=0).clip(0), 2 * place[:5] - 1
    assert (rows.weights @ corners[rows.columns] + offset >= values).all()
    envelope = -linprog(-values, A_eq=np.vstack([corners, np.ones(32)]), b_eq=np.r_[point, 1]).fun
    reached = rows.weights @ point[rows.columns] + offset[0]
    assert reached == pytest.approx(envelope, abs=1e-7 if window == 1 else 0.1 * values.max())


@kinds
@norms
@seeds
def test_cells_never_lose_a_violating_point(kind, norm, seed, monkeypatch):
    """Follow one violating point down the tree, with all the others that share its phases."""
    monkeypatch.setattr(cells, "STACK_BYTES", (cells.STACK_BYTES, 2e4, 0)[seed // 3 % 3])
    circuit, region, points = case(kind, norm, seed)
    goal = lowest_share(circuit, points, 0.003)
    points = points[goal[0].margins(points, circuit.forward(points))[:, 0] <= 1e-14]
    root = Root(circuit, goal, region)
    if not root.tighten_deep(inf):
        root.tighten("crown", inf)
    cell = first_node(root, Start(0, root.bounds)).cell
    steps = (points - root.frame.shift) / root.frame.unit
    z = np.hstack([steps, root.margins.preactivations(points)])[:, cell.base.origin] / cell.base.scale
    while True:
        assert condition(cell, root.frame.radii(region))
        if add_facets(cell):
            assert condition(cell, root.frame.radii(region))
        low, high = cell.full_bounds()
        values = np.where(cell.base.program.relu, z.clip(0), z)[:, cell.view.origin]
        for point in values[:5]:
            assert (point[cell.owners] <= product(cell.facets.rows, point) + cell.facets.bias + 1e-12).all()
        assert (low <= z + 1e-12).all() and (z - 1e-12 <= high).all()
        if not cell.unstable.any():
            break
        neuron = cell.branching_neuron()
        phases = z[:, cell.view.origin[neuron]] > 0
        cell, z = cell.children(neuron)[int(phases[0])].resume(), z[phases == phases[0]]


def test_deep_waiting_cells_share_their_anchors_arrays(monkeypatch):
    monkeypatch.setattr(cells, "STACK_BYTES", 0)
    circuit, region, points = case("dense", "linf", 0)
    root = Root(circuit, lowest_share(circuit, points, 0.5), region)
    root.tighten("deeppoly", inf)
    cell, waiting = first_node(root, Start(0, root.bounds)).cell, []
    for _ in range(5):
        other, cell = cell.children(int(cell.unstable.argmax()))
        waiting.append(other)
        cell.resume()
    assert all(other.low is waiting[1].low and other.saved is waiting[1].saved for other in waiting[2:])
    last = waiting[-1].resume()
    assert (last.unstable == cell.unstable).all() and np.count_nonzero(last.low != cell.low) == 1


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
        return point if region.contains(point) and goal[0].met(point, circuit.forward(point)) else None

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
