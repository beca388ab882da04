"""From any point to a nearby witness that is locally optimal."""

from dataclasses import replace

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.space import SearchSpace, attempt, ball_of
from milpverify.attacks.supports import SupportSearch
from milpverify.attacks.walk import cheapest_on_support
from milpverify.problem import Problem
from milpverify.properties import Conjunction
from milpverify.regions import COSTS, Cost


def polish(
    problem: Problem, cost: Cost | None, start: Floats, conjunction: Conjunction, deadline: float
) -> Floats | None:
    """An accepted witness that meets `conjunction`, from a start that need not, or None.

    Under a norm it is the exact optimum of the start's activation pattern, or of a better pattern
    across its walls. Under a count the support is the best of those tried, and the values on it are
    exact. Without a cost it is any witness: the margin is lowered, or the norm of the region's ball.
    """
    region = problem.region
    if not np.isfinite(start).all():
        return None
    if region.l0 < len(start) or (cost is not None and cost.count):
        alone = replace(problem, goal=(conjunction,))
        return attempt(alone, deadline, 0, lambda space: _sparse(space, cost or COSTS["l0"], start))
    ball = ball_of(region)
    norm = cost.norm if cost else ball and ball[0]
    witness = cheapest_on_support(problem, norm, start, conjunction, np.ones(len(start), bool), deadline)
    return problem.accept(np.clip(start, region.low, region.high)) if witness is None else witness


def _sparse(space: SearchSpace, cost: Cost, start: Floats) -> Floats | None:
    search = SupportSearch(space, cost)
    search.trim(start)
    search.swap()
    return search.finish(1)
