"""Exact output ranges, against the vertices of a function of one input."""

import numpy as np
import pytest

from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Settings
from milpverify.properties import Case, Conjunction
from milpverify.search.ranges import OutputRange, output_ranges

ANYWHERE = (Conjunction(np.zeros((0, 1)), np.zeros(0), np.zeros(0, bool)),)
WHOLE = [Case(-np.ones(1), np.ones(1), ANYWHERE)]


@pytest.mark.parametrize("seed", range(4))
def test_a_range_is_within_the_gap_however_loose_the_relaxation(seed):
    """Twin ReLUs of huge, opposite weights cancel in the network but not in its bounds."""
    random, graph = np.random.default_rng(seed), Graph(1)
    kinks, weights = random.uniform(-1, 1, 6), random.normal(size=6)
    graph.relu(graph.affine([0], np.ones((8, 1)), -np.r_[kinks, 0.1, 0.1]))
    graph.affine([graph.output], np.r_[weights, 1e6, -1e6][None], np.ones(1))
    values = np.maximum(np.r_[kinks, -1, 1][:, None] - kinks, 0) @ weights + 1
    [found] = output_ranges(lower(graph), WHOLE, Settings())
    assert found.optimal and found.low <= values.min() and values.max() <= found.high
    assert (found.low, found.high) == pytest.approx((values.min(), values.max()), rel=1.1e-4, abs=1e-6)


def test_an_output_that_is_always_zero_has_that_range():
    graph = Graph(1)
    graph.relu(graph.affine([0], np.ones((1, 1)), np.full(1, -2.0)))
    assert output_ranges(lower(graph), WHOLE, Settings()) == [OutputRange(0, 0)]
