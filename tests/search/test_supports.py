"""Splitting the inputs in stretches must cover every choice of changes, and agree with the other search."""

from itertools import combinations

import numpy as np
import pytest

from milpverify import tuning
from milpverify.problem import Settings
from milpverify.regions import COSTS
from milpverify.search import exact
from milpverify.search.solve import minimize
from milpverify.search.supports import Supports
from tests.bounding.test_soundness import case, lowest_share, problem_of
from tests.scenarios import SEEDS


@pytest.mark.parametrize(("inputs", "changes"), [(2, 1), (7, 1), (7, 2), (10, 3)])
def test_the_last_cells_free_each_set_of_inputs_and_no_more(inputs, changes):
    ends, starts = np.ones((1, inputs + 2)), np.zeros((1, changes), int)
    cells, freed = Supports(-ends, ends, np.ones((1, 1), bool), starts, starts + inputs), set()
    while len(cells := cells.split()):
        is_last = (cells.stops - cells.starts).max(axis=1) == 1
        assert (cells.low == -cells.high).all() and (cells.high[:, inputs:] == 1).all()
        freed |= {tuple(np.flatnonzero(high[:inputs])) for high in cells.high[is_last]}
        if not len(cells := cells.take(~is_last)):
            break
    assert {free for free in freed if len(free) >= changes} == set(combinations(range(inputs), changes))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fewest_changes_are_those_of_the_search_on_neurons(seed, monkeypatch):
    circuit, region, points = case("pooled", "l0", seed)
    problem, tiles = problem_of(circuit, region, lowest_share(circuit, points, 0.002)), []
    monkeypatch.setattr(tuning, "LOCAL_SHARE", 0)
    expected = minimize(problem, COSTS["l0"], Settings())
    monkeypatch.setattr(tuning, "LOCAL_SHARE", 1)
    split = exact.split_supports
    monkeypatch.setattr(exact, "split_supports", lambda *arguments: tiles.append(None) or split(*arguments))
    outcome = minimize(problem, COSTS["l0"], Settings(attacks=False))
    assert tiles and expected.proved and outcome.proved and outcome.upper == expected.upper
