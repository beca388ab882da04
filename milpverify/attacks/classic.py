"""FGSM, BIM, PGD and JSMA, as yardsticks. Each searches its own step size, and none is polished.

Their loss is the margin of whichever disjunct of the goal is closest to being met.
"""

from collections.abc import Callable
from math import ceil, log
from typing import TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.descent import within_balls
from milpverify.attacks.linear import cheapest_move, room_against, size, top
from milpverify.attacks.space import SearchSpace, attempt
from milpverify.problem import Problem
from milpverify.regions import Cost

BIM_STEPS, PGD_STEPS = 20, 40
# Step sizes tried at once, and how often the grid then closes in on the best: to about 1e-4 of it.
GRID, ZOOMS = 20, 5
# In a heavy circuit the grid has fewer sizes, down to this many, and closes in more often.
LEAST_GRID = 4

Rule: TypeAlias = Callable[[SearchSpace, Cost, Floats, Floats, Floats], Floats]
"""The next steps, from the steps, the gradients there, and a column of sizes."""


def _signed(space: SearchSpace, cost: Cost, steps: Floats, gradient: Floats, sizes: Floats) -> Floats:
    """x - size * sign(gradient)."""
    return np.asarray(steps - sizes * np.sign(gradient))


def _projected(space: SearchSpace, cost: Cost, steps: Floats, gradient: Floats, radii: Floats) -> Floats:
    """A step downhill, projected on the ball of the cost's norm. A bare count takes L-infinity."""
    stride = radii * (2.5 / PGD_STEPS)
    if cost.norm in (None, "linf"):
        return np.clip(_signed(space, cost, steps, gradient, stride), -radii, radii)
    steps = space.clip(steps - stride * np.nan_to_num(gradient / size("l2", gradient)[:, None]))
    if cost.norm == "l1":
        excess = np.maximum(size("l1", steps) - radii[:, 0], 0)
        steps = steps - np.copysign(cheapest_move("linf", np.ones_like(steps), np.abs(steps), excess), steps)
    return np.asarray(steps * np.fmin(1, radii / size(cost.norm or "linf", steps)[:, None]))


def _salient(space: SearchSpace, cost: Cost, steps: Floats, gradient: Floats, sizes: Floats) -> Floats:
    """Of the inputs that have not moved, the one with the steepest slope moves by the size."""
    saliency = np.abs(gradient) * (steps == 0) * (room_against(gradient, space.low, space.high) > 0)
    chosen = np.arange(steps.shape[1]) == saliency.argmax(axis=1)[:, None]
    return _signed(space, cost, steps, gradient * chosen * (saliency > 0), sizes)


# Each attack's rule and its number of iterations; None for one per input.
ATTACKS: dict[str, tuple[Rule, int | None]] = {
    "fgsm": (_signed, 1),
    "bim": (_signed, BIM_STEPS),
    "pgd": (_projected, PGD_STEPS),
    "jsma": (_salient, None),
}


def classic_attack(name: str, problem: Problem, cost: Cost, deadline: float) -> Floats | None:
    """The cheapest accepted witness that the named attack reaches at any step size."""
    return attempt(problem, deadline, 0, lambda space: _search_sizes(space, cost, *ATTACKS[name]))


def _search_sizes(space: SearchSpace, cost: Cost, rule: Rule, iterations: int | None) -> Floats | None:
    best, region = space.best_witness(cost), space.problem.region
    grid = max(space.afford(GRID, GRID), LEAST_GRID)
    extent, distance = np.maximum(-space.low, space.high).sum(), space.distances.min()
    largest = extent if np.isfinite(extent) else 1e4 * distance
    sizes = np.geomspace(1e-4 * min(distance, largest), largest, 2 * grid)
    for _ in range(ceil(ZOOMS * log(GRID / 2) / log(grid / 2))):
        steps, margins = _iterate(space, cost, rule, iterations or len(space.base), sizes, best.upper)
        costs = np.where(margins <= 0, cost.of(region, space.point(steps)), np.inf)
        order = np.lexsort((np.maximum(margins, 0), costs))
        for row in order:
            if costs[row] < best.upper:
                best.offer(space.accept(steps[row]))
        if space.expired:
            break
        sizes = np.geomspace(sizes[max(order[0] - 1, 0)], sizes[min(order[0] + 1, len(sizes) - 1)], grid)
    return best.witness


def _iterate(
    space: SearchSpace, cost: Cost, rule: Rule, iterations: int, sizes: Floats, cutoff: float
) -> tuple[Floats, Floats]:
    """A step and its margin for each size. A candidate stops when it crosses, stalls or costs too much."""
    region, column = space.problem.region, sizes[:, None].astype(space.dtype)
    batch = space.aim(np.zeros((len(sizes), len(space.base)), space.dtype))
    forced, going = space.base_step != 0, np.arange(len(sizes))
    for _ in range(iterations):
        if space.expired or not going.size:
            break
        before = batch.take(going)
        gradient = space.gradient(space.evaluate(before.steps, before.aims), before.steps)
        steps = space.clip(rule(space, cost, before.steps, gradient, column[going]))
        if region.l0 < len(forced):
            merit = np.where(forced, np.inf, np.abs(steps * gradient))
            steps = steps * top(merit, np.full(len(steps), int(region.l0)))
        after = space.aim(within_balls(space, steps))
        batch.steps[going], batch.aims[going], batch.scores[going] = after
        hopeful = cost.of(region, space.point(after.steps)) <= 2 * cutoff
        going = going[(after.scores > 0) & (after.steps != before.steps).any(axis=1) & hopeful]
    return batch.steps, batch.scores
