"""Semidefinite bounds on the root, which all disjuncts share."""

from itertools import count
from math import inf

import numpy as np
import pytest

from milpverify import tuning
from milpverify.bounding.semidefinite.ranges import Sweep
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower
from milpverify.problem import Settings
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Region
from milpverify.search.exact import Search
from milpverify.search.incumbent import Incumbent
from milpverify.search.sharing import Sharing
from milpverify.search.solve import minimize
from tests.bounding.test_semidefinite import eager  # noqa: F401
from tests.bounding.test_soundness import bounded_root, by_id, dense, problem_of

INPUTS, CLASSES = 14, 5


def classifier(seed):
    """A circuit with three hidden layers, and the goal that any class beats the one at the origin."""
    random, graph = np.random.default_rng(seed), Graph(INPUTS)
    for _ in range(3):
        graph.relu(dense(random, graph, graph.output, 9))
    dense(random, graph, graph.output, CLASSES)
    circuit, rows = lower(graph), np.eye(CLASSES)
    scores = circuit.forward(np.zeros(INPUTS))
    label = scores.argmax()
    leads = np.delete(rows[label] - rows, label, axis=0)
    # Every rival starts as far behind, so that none is dismissed at once.
    return circuit, tuple(
        Conjunction(row[None], 0.7 - row[None] @ scores, np.zeros(1, bool)) for row in leads
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pass_that_is_stopped_and_resumed_holds_every_point(threads):
    circuit, goal = classifier(0)
    region, random = Region.around(np.zeros(INPUTS), -1, 1), np.random.default_rng(1)
    root, _ = bounded_root(circuit, region, goal)
    z = by_id(root, np.sign(random.normal(size=(4000, INPUTS))))
    margins = root.margins_of(np.ones(len(goal), bool))
    sweep, calls, stops = Sweep(root.view, root.bounds, root.balls, margins, 50), count(1), 0
    while not sweep.run(lambda: next(calls) % 4 == 0, threads):
        stops += 1
    low, high = sweep.result
    assert stops and (low <= z + 1e-11).all() and (z - 1e-11 <= high).all()
    assert (low[root.view.margins] > root.bounds.low[root.view.margins]).all()


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("cost", "threads"), [("linf", 1), ("linf", 2), ("l2", 1)])
@pytest.mark.parametrize("seed", range(3))
def test_sharing_in_the_middle_of_a_search_leaves_the_minimum(seed, cost, threads, monkeypatch):
    circuit, goal = classifier(seed)
    problem = problem_of(circuit, Region.around(np.zeros(INPUTS), -3, 3), goal)
    expected = minimize(problem, COSTS[cost], Settings(semidefinite=False))
    asked, passes, run = count(), [], Sharing.run
    monkeypatch.setattr(tuning, "SOLO_SECONDS", 0)
    monkeypatch.setattr(Sharing, "is_due", property(lambda self: next(asked) >= seed))
    monkeypatch.setattr(Sharing, "run", lambda *arguments: passes.append(None) or run(*arguments))
    outcome = minimize(problem, COSTS[cost], Settings(threads=threads))
    assert passes and outcome.proved and outcome.lower <= expected.upper < inf
    assert outcome.upper == pytest.approx(expected.upper, rel=2e-4)


def test_disjuncts_get_the_neurons_bounds_but_keep_their_linear_margins(monkeypatch):
    circuit, goal = classifier(0)
    problem = problem_of(circuit, Region.around(np.zeros(INPUTS), -1, 1), goal)
    search = Search(Incumbent(problem, None, Settings(attacks=False)), lambda: problem.region)
    root, margins = search.root, search.root.view.margins
    linear = root.bounds.copy()
    monkeypatch.setattr(Sharing, "is_due", True)
    search.run(lambda: not search._may_share)
    assert search.frontier.items and (root.bounds.low[margins] > linear.low[margins]).any()
    for cell in search.frontier.items:
        assert (cell.bounds.low[margins] == linear.low[margins]).all()
        assert (cell.bounds.high < linear.high).any()
