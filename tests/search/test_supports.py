"""Searches in L0 and L1 balls that split the inputs in stretches, or halve them for facets from vertices."""

from itertools import combinations

import numpy as np
import pytest

from milpverify import tuning
from milpverify.bounding import vertices
from milpverify.problem import Settings
from milpverify.regions import COSTS
from milpverify.search import exact
from milpverify.search.solve import minimize
from milpverify.search.supports import Supports
from tests.bounding.test_soundness import case, lowest_share, problem_of
from tests.scenarios import ROUNDING, SEEDS, scenario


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


@pytest.fixture
def always_halving(monkeypatch):
    monkeypatch.setattr(tuning, "VERTICES_AT_ALL", 0)
    monkeypatch.setattr(tuning, "VERTICES_FIRST", 0)
    monkeypatch.setattr(tuning, "FACET_GAIN", 0)
    monkeypatch.setattr(tuning, "FEW_SUPPORTS", 0)


@pytest.mark.parametrize("cost", ["l0", "l1", "count+l1"])
@pytest.mark.parametrize("seed", SEEDS)
def test_halved_inputs_give_the_enumerated_minimum(seed, cost, always_halving):
    query = scenario(seed)
    least, outcome = query.least(cost), minimize(query.problem(), COSTS[cost], Settings(attacks=False))
    assert outcome.proved and outcome.lower <= least + ROUNDING
    assert outcome.upper == pytest.approx(least, rel=2e-4, abs=ROUNDING)


@pytest.mark.parametrize("kind", ["dense", "pooled"])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_halved_inputs_give_the_minimum_of_the_search_without_them(seed, kind, always_halving, monkeypatch):
    circuit, region, points = case(kind, "l1", seed)
    problem = problem_of(circuit, region, lowest_share(circuit, points, 0.002))
    outcome = minimize(problem, COSTS["l1"], Settings(attacks=False))
    monkeypatch.setattr(vertices, "MOST_ENTRIES", 0)
    expected = minimize(problem, COSTS["l1"], Settings(semidefinite=False))
    assert expected.proved and outcome.proved and outcome.upper == pytest.approx(expected.upper, rel=2e-4)
