"""Our best attacks. `effort` scales the number of restarts, and `seed` chooses them."""

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.landscape import Landscape, attempt
from milpverify.attacks.lowest import lower_margin
from milpverify.attacks.nearest import NearestSearch
from milpverify.attacks.supports import SupportSearch
from milpverify.problem import Problem
from milpverify.regions import COSTS, Cost, Norm

# Turns, or rounds of swaps, for each unit of effort.
TURNS, SWAPS = 2, 8


def find_violation(problem: Problem, deadline: float, effort: int = 1, seed: int = 0) -> Floats | None:
    """Any accepted witness, if one turns up."""
    return attempt(problem, deadline, seed, lambda land: _any(land, effort))


def find_cheapest(
    problem: Problem, cost: Cost, deadline: float, effort: int = 1, seed: int = 0
) -> Floats | None:
    """The cheapest accepted witness found. It is polished, so no point close to it is cheaper."""

    def search(land: Landscape) -> Floats | None:
        if cost.count or cost.norm is None or _is_sparse(land):
            return _fewest(land, cost, effort, SWAPS)
        return _nearest(land, cost, cost.norm, effort)

    return attempt(problem, deadline, seed, search)


def _is_sparse(land: Landscape) -> bool:
    return land.problem.region.l0 < len(land.base)


def _is_bounded(land: Landscape) -> bool:
    return bool(np.isfinite(land.high - land.low).all())


def _any(land: Landscape, effort: int) -> Floats | None:
    if _is_sparse(land):
        return _fewest(land, None, effort, 2)
    if not _is_bounded(land):
        return _nearest(land, COSTS["linf"], "linf", effort)
    for turn in range(effort):
        if not land.expired and (witness := lower_margin(land, turn)) is not None:
            return witness
    return None


def _nearest(land: Landscape, cost: Cost, norm: Norm, effort: int) -> Floats | None:
    search, turns = NearestSearch(land, cost, norm, effort), land.afford(TURNS * effort, effort)
    if norm == "l1":
        # The optimum moves few inputs a long way, which the search over supports is better at.
        search.adopt(_fewest(land, COSTS["count+l1"], effort, SWAPS // 2))
    for turn in range(2 * turns + 1):
        if land.expired or (turn >= turns and search.best.witness is not None):
            break
        search.turn()
    if search.best.witness is None and _is_bounded(land):
        search.adopt(_any(land, effort))
    return search.best.witness


def _fewest(land: Landscape, cost: Cost | None, effort: int, swaps: int) -> Floats | None:
    """Without a cost, the first witness will do."""
    search = SupportSearch(land, cost or COSTS["l0"])
    search.grow(land.rivals(effort))
    for _ in range(effort):
        if land.has_few_inputs or not search.crossed:
            search.sample(land.afford(256, 32))
        for _ in range(swaps):
            if land.expired or (cost is None and search.crossed):
                break
            search.swap()
        witness = search.finish(1 if cost is None else 3)
        if land.expired or (cost is None and witness is not None):
            break
    return search.best.witness
