"""Our best attacks. `effort` scales the number of restarts, and `seed` chooses them."""

from math import inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.descent import corner_of, descend
from milpverify.attacks.lowest import lower_margin
from milpverify.attacks.nearest import NearestSearch
from milpverify.attacks.passes import passes_work
from milpverify.attacks.space import SearchSpace, attempt, ball_of
from milpverify.attacks.supports import SupportSearch
from milpverify.problem import Problem
from milpverify.regions import COSTS, Cost, Norm


def find_violation(problem: Problem, deadline: float, effort: int = 1, seed: int = 0) -> Floats | None:
    """Any accepted witness, if one turns up."""
    return attempt(problem, deadline, seed, lambda space: _any(space, effort))


def find_cheapest(
    problem: Problem, cost: Cost, deadline: float, effort: int = 1, seed: int = 0
) -> Floats | None:
    """The cheapest accepted witness found. It is polished, so no point close to it is cheaper."""

    def search(space: SearchSpace) -> Floats | None:
        if cost.count or cost.norm is None or _is_sparse(space):
            return _fewest(space, cost, effort, tuning.SWAPS)
        return _nearest(space, cost, cost.norm, effort)

    return attempt(problem, deadline, seed, search)


def looks_robust(problem: Problem) -> bool:
    """Whether the circuit is large, and one step to the far side of the region leaves much of every margin.

    Bounds will then mostly settle the region far sooner than an attack would give up.
    """
    region = problem.region
    if not (region.is_bounded and passes_work(problem.circuit) > tuning.CHEAP_WORK):
        return False
    with np.errstate(all="ignore"):
        space = SearchSpace(problem, inf)
        corner = corner_of(space, *(ball_of(region) or ("linf", inf)))
        *_, moved = descend(space, space.rivals(1), corner, np.ones(1))
    return bool((moved.scores > tuning.ROBUST_SHARE * space.distances[moved.aims]).all())


def _is_sparse(space: SearchSpace) -> bool:
    return space.problem.region.l0 < len(space.base)


def _any(space: SearchSpace, effort: int) -> Floats | None:
    if _is_sparse(space):
        return _fewest(space, None, effort, 2)
    if not space.problem.region.is_bounded:
        return _nearest(space, COSTS["linf"], "linf", effort)
    # The effort doubles from one attack to the next, so in a heavy circuit each goes on where the last ended.
    first = effort - 1 if space.is_heavy else 0
    for turn in range(first, first + effort):
        if not space.expired and (witness := lower_margin(space, turn)) is not None:
            return witness
    return None


def _nearest(space: SearchSpace, cost: Cost, norm: Norm, effort: int) -> Floats | None:
    search, turns = NearestSearch(space, cost, norm, effort), space.afford(tuning.TURNS * effort, effort)
    if norm == "l1":
        # The optimum moves few inputs a long way, which the search over supports is better at.
        search.adopt(_fewest(space, COSTS["count+l1"], effort, tuning.SWAPS // 2))
    for turn in range(2 * turns + 1):
        if space.expired or (turn >= turns and search.best.witness is not None):
            break
        search.turn()
    if search.best.witness is None and space.problem.region.is_bounded:
        search.adopt(_any(space, effort))
    return search.best.witness


def _fewest(space: SearchSpace, cost: Cost | None, effort: int, swaps: int) -> Floats | None:
    """Without a cost, the first witness will do."""
    search = SupportSearch(space, cost or COSTS["l0"])
    search.grow(space.rivals(effort))
    for _ in range(effort):
        if space.has_few_inputs or not search.crossed:
            search.sample(space.afford(tuning.RANDOM_STEPS, 32))
        for _ in range(swaps):
            if space.expired or (cost is None and search.crossed):
                break
            search.swap()
        witness = search.finish(1 if cost is None else 3)
        if space.expired or (cost is None and witness is not None):
            break
    return search.best.witness
