"""Bounds on structured circuits hold at sampled points, and are as tight as those on written-out rows."""

from fractions import Fraction
from math import inf

import numpy as np
import pytest

from milpverify.bounding.propagate import back_substitute
from milpverify.bounding.root import Root
from milpverify.bounding.structured import remainder as writing
from milpverify.bounding.structured.enclosure import Enclosure, unit_costs
from milpverify.bounding.structured.lipschitz import safe_radius
from milpverify.bounding.structured.ranges import structured_bounds
from milpverify.bounding.structured.zonotope import Zonotope
from milpverify.formats.onnx import load_network
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower_structured
from milpverify.properties import Conjunction, StackedGoal
from milpverify.regions import Region
from tests.convolutional import random_convolutional, structured

BALLS = {"linf": 0.08, "l2": 0.3, "l1": 0.8, "l0": 2}


def region_and_points(seed, inputs, ball="linf"):
    """A weighted ball within a box, and points on its boundary."""
    random = np.random.default_rng(seed)
    centre, weights = random.normal(size=inputs), random.uniform(0.5, 2, inputs)
    region = Region(centre, centre - 0.5, centre + 0.4, weights).within(ball, BALLS[ball])
    steps = np.sign(random.normal(size=(300, inputs)))
    if ball in ("l0", "l1"):
        steps *= random.random(steps.shape).argsort(axis=1) < 2
    if ball in ("l1", "l2"):
        steps *= BALLS[ball] / np.linalg.norm(steps, int(ball[1]), axis=1, keepdims=True)
    return region, np.clip(centre + steps / weights, region.low, region.high)


@pytest.mark.parametrize("seed", range(27))
def test_bounds_hold_and_match_those_on_rows(seed):
    network = load_network(random_convolutional(seed))
    circuit, outputs = structured(network), slice(-network.outputs, None)
    region, points = region_and_points(seed, network.inputs, list(BALLS)[seed % 4])
    z, widths = circuit.preactivations(points), []
    for method in ("interval", "deeppoly", "crown"):
        low, high = structured_bounds(circuit, region, method, inf)
        assert (low <= z).all() and (z <= high).all()
        widths.append((high - low)[outputs].sum())
    assert widths == sorted(widths, reverse=True)
    # A linear layer between two operators loosens the intervals a little.
    root = Root(network.circuit, np.arange(2), np.zeros(1, bool), region)
    wanted = np.arange(root.view.size) >= root.view.margins.start
    low, high = back_substitute(root.view, root.bounds, root.balls, wanted, 0, inf, threads=seed % 3)
    assert widths[1] == pytest.approx((high - low)[outputs].sum(), rel=0.06)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("is_flat", [True, False])
def test_the_remainder_is_the_circuit_within_its_region(seed, is_flat, monkeypatch):
    monkeypatch.setattr(writing, "BUFFER_ENTRIES", 1)
    circuit = structured(load_network(random_convolutional(3 * seed + 1)))
    region, points = region_and_points(seed, circuit.inputs)
    enclosure = Enclosure(circuit, region, threads=2)
    for layer in range(1, enclosure.last_layer + 1):
        enclosure.narrow(layer)
        assert enclosure.tighten(layer, enclosure.unstable_in(layer), inf)
    variables = np.arange(circuit.inputs + circuit.size)
    costs = unit_costs(variables[-2:], -1.0, len(variables))
    kept = enclosure.needed_by(costs) & (enclosure.unstable if is_flat else enclosure.known.is_live)
    kept[: circuit.inputs] = kept[-circuit.outputs :] = False
    rest, _ = writing.remainder(enclosure, kept, costs, np.ones(2))

    z = circuit.preactivations(points)
    expected = np.hstack([z[:, kept[circuit.inputs :]], 1 - z[:, -2:]])
    assert rest.preactivations(points) == pytest.approx(expected, abs=1e-12)
    assert (rest.error >= 0).all() and rest.error.max() < 1e-7


def test_what_overflows_is_not_bounded():
    circuit = structured(load_network(random_convolutional(1)))
    region = Region.around(np.zeros(circuit.inputs), -1e308, 1e308)
    low, high = structured_bounds(circuit, region, "deeppoly", inf)
    assert (low[-circuit.outputs :] == -inf).all() and (high[-circuit.outputs :] == inf).all()


@np.errstate(all="ignore")
@pytest.mark.parametrize("seed", range(27))
def test_the_forward_pass_holds_every_point_and_beats_intervals(seed):
    circuit = structured(load_network(random_convolutional(seed, layers=3)))
    region, points = region_and_points(seed, circuit.inputs)
    enclosure, z = Enclosure(circuit, region, threads=1 + seed % 2), circuit.preactivations(points)
    first = unit_costs(np.array([circuit.inputs + circuit.size - circuit.outputs]), 1.0, len(enclosure.reach))
    zonotope = Zonotope(enclosure, enclosure.needed_by(first))
    for layer in range(1, enclosure.last_layer + 1):
        enclosure.narrow(layer)
        assert zonotope.narrow(layer, inf)
    low, high = (ends[circuit.inputs :] for ends in (enclosure.known.low, enclosure.known.high))
    assert (low <= z + 1e-15).all() and (z - 1e-15 <= high).all()  # A maximum's z is a rounded sum.
    intervals = structured_bounds(circuit, region, "interval", inf)
    assert (high - low)[-circuit.outputs] <= 0.9 * (intervals.high - intervals.low)[-circuit.outputs] + 1e-9


def deep_chain(depth, width=12):
    """Dense layers that intervals widen by a factor of about 15 each, and the exact output at a point."""
    random, graph = np.random.default_rng(depth), Graph(width)
    centre = random.normal(size=width)
    exact = np.array([Fraction(value) for value in centre])
    for layer in range(depth):
        # Each neuron comes twice, with weights on the two that nearly cancel.
        weights, large = random.normal(size=(2, width // 2, width // 2)) * [[[0.6]], [[4.0]]]
        weights, bias = (
            np.tile(np.hstack([weights + large, -large]), (2, 1)),
            np.tile(random.random(width // 2), 2),
        )
        graph.affine([graph.output], weights, bias)
        exact = np.vectorize(Fraction)(weights) @ exact + np.vectorize(Fraction)(bias)
        if layer < depth - 1:
            graph.relu(graph.output)
            exact = np.maximum(exact, 0)
    return lower_structured(graph, None), Region.around(centre), exact[0]


@pytest.mark.parametrize("depth", [2, 8, 18])
def test_a_safe_radius_is_positive_only_if_the_exact_centre_is_safe(depth):
    circuit, region, exact = deep_chain(depth)

    def radius(level):
        below = Conjunction(np.eye(1, circuit.outputs), np.array([-level]), np.zeros(1, bool))
        return safe_radius(circuit, StackedGoal.of((below,), circuit.outputs), region, inf)

    gap = 1e-12 * abs(float(exact))
    assert radius(float(exact) + gap) == 0 < radius(float(exact) - gap)
    wide = radius(float(exact) - 1)
    steps = wide * np.sign(np.random.default_rng(0).normal(size=(200, circuit.inputs)))
    assert (circuit.forward(region.centre + steps)[:, 0] > float(exact) - 1).all()
    if depth == 18:
        point = Region.box(region.centre, region.centre)
        assert structured_bounds(circuit, point, "interval", inf).low[-circuit.outputs] < float(exact) - 1
