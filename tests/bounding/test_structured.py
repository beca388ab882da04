"""Bounds on structured circuits hold at sampled points, and are as tight as those on written-out rows."""

from math import inf

import numpy as np
import pytest

from milpverify.bounding.propagate import back_substitute
from milpverify.bounding.root import Root
from milpverify.bounding.structured import remainder as writing
from milpverify.bounding.structured.enclosure import Enclosure, unit_costs
from milpverify.bounding.structured.ranges import structured_bounds
from milpverify.formats.onnx import load_network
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
