"""A last ReLU, taken into the goal, must leave the same inputs violating."""

from itertools import product

import numpy as np
import pytest

from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Problem
from milpverify.properties import Conjunction
from milpverify.regions import Region

POINTS = np.array(list(product([-2, -1, -0.5, 0, 0.5, 1, 2], repeat=3)))


def problem_of(rows, offset, strict, rectified=True):
    graph = Graph(3)
    graph.affine([0], np.eye(3), np.zeros(3))
    if rectified:
        graph.relu(graph.output)
    goal = (Conjunction(np.array(rows, float), np.full(len(rows), offset), np.full(len(rows), strict)),)
    return Problem.unreplayed(lower(graph), Region.around(np.zeros(3), -2, 2), goal, 1e-7)


def violating(problem):
    return [problem.accept(x) is not None for x in POINTS]


@pytest.mark.parametrize(
    "rows", [[[1, -1, 0]], [[2, -1, 0], [0, -1, 1]], [[1, 0, 0]], [[0, -1, 0]], [[0, -2, 0], [1, 0, 0]]]
)
@pytest.mark.parametrize("offset", [-1.0, 0.0, 0.5])
@pytest.mark.parametrize("strict", [False, True])
def test_the_same_points_violate_ties_included(rows, offset, strict):
    problem = problem_of(rows, offset, strict)
    simple = problem.simplified()
    assert not simple.circuit.kinds.nonlinear.any()
    met = [any(part.met(x, simple.circuit.forward(x)) for part in simple.goal) for x in POINTS]
    assert met == violating(problem)


@pytest.mark.parametrize(
    ("rows", "rectified"), [([[1, 1, -1]], True), ([[1, -1, -1]], True), ([[1, -1, 0]], False)]
)
def test_other_goals_and_circuits_stay_as_they_are(rows, rectified):
    problem = problem_of(rows, 0.0, False, rectified)
    assert (problem.simplified().circuit, problem.simplified().goal) == (problem.circuit, problem.goal)
