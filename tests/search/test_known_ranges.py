"""Bounds that the caller of `output_ranges` has proved already."""

from math import inf

import numpy as np
import pytest

from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Settings
from milpverify.properties import Case, Conjunction
from milpverify.reasons import Reason
from milpverify.search.ranges import OutputRange, output_ranges

WHOLE = [Case(-np.ones(1), np.ones(1), (Conjunction(np.zeros((0, 1)), np.zeros(0), np.zeros(0, bool)),))]


def hinge():
    graph = Graph(1)
    graph.relu(0)
    return lower(graph)


def test_known_bounds_are_the_start_of_the_search():
    found = output_ranges(hinge(), WHOLE, Settings(deadline=0), (np.array([-3.0]), np.array([7.0])))
    assert found == [OutputRange(-3, 7, Reason.TIMED_OUT)]


@pytest.mark.parametrize("reach", [7.0, inf])
def test_loose_known_bounds_give_the_exact_range(reach):
    [found] = output_ranges(hinge(), WHOLE, Settings(), (np.array([-reach]), np.array([reach])))
    assert found.optimal and (found.low, found.high) == pytest.approx((0, 1), rel=1.1e-4, abs=1e-6)
