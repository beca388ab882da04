"""Our best attacks. `effort` scales the number of restarts, and `seed` chooses them."""

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.descent import FAR, approach, corner_of, descend, retreat, within_balls
from milpverify.attacks.incumbent import Incumbent, ball_of
from milpverify.attacks.landscape import Landscape, Lanes, attempt
from milpverify.attacks.linear import size
from milpverify.attacks.polish import polish
from milpverify.attacks.supports import SupportSearch
from milpverify.problem import Problem
from milpverify.regions import COSTS, Cost, Norm

# Up to this many inputs, random points cover enough of the region to be worth trying from the start.
FEW_INPUTS = 32
# Disjuncts that get a first look, and lanes that then explore the promising ones.
RIVALS, LANES = 16, 24
# A descent that leaves less than this share of the margin is worth the linear programs of a polish.
NEAR_MISS = 0.01


def find_violation(problem: Problem, deadline: float, effort: int = 1, seed: int = 0) -> Floats | None:
    """Any accepted witness, if one turns up."""
    return attempt(problem, deadline, seed, lambda land: _any(land, effort))


def find_cheapest(
    problem: Problem, cost: Cost, deadline: float, effort: int = 1, seed: int = 0
) -> Floats | None:
    """The cheapest accepted witness found. It is polished, so no nearby point is cheaper."""

    def search(land: Landscape) -> Floats | None:
        if cost.count or cost.norm is None or _is_sparse(land):
            return _fewest(land, cost, effort)
        return _nearest(land, cost, cost.norm, effort)

    return attempt(problem, deadline, seed, search)


def _is_sparse(land: Landscape) -> bool:
    return land.problem.region.l0 < len(land.base)


def _has_few_inputs(land: Landscape) -> bool:
    return bool(land.movable.sum() <= FEW_INPUTS)


def _sampled(land: Landscape, norm: Norm, count: int, keep: int) -> Lanes:
    """Of random steps, the shortest that cross the boundary and then those that come closest."""
    lanes = land.aim(land.scatter(count))
    lanes = lanes.take(
        np.lexsort((lanes.scores, np.where(lanes.scores <= 0, size(norm, lanes.steps), np.inf)))[:keep]
    )
    return retreat(land, lanes, 5) if lanes.scores[0] <= 0 else lanes


def _nearest(land: Landscape, cost: Cost, norm: Norm, effort: int) -> Floats | None:
    best, count = Incumbent(land, cost), land.afford(LANES, 8)
    pool = approach(
        land, norm, land.at_base(land.afford(RIVALS, 9) * effort), np.array([1, 0.6, 0.5, 0.4, 0.3])
    )
    for turn in range(effort + 2):
        if land.expired or (turn >= effort and best.witness is not None):
            break
        starts = _restarts(land, norm, pool, count, 1 + turn % 4)
        if _has_few_inputs(land) or pool.scores.min() >= FAR or turn >= effort:
            starts = starts.join(_sampled(land, norm, land.afford(256, 32), count))
        explored = approach(land, norm, starts, np.geomspace(0.6, 0.2, 12)).join(pool.best(1))
        refined = approach(land, norm, explored.best(count // 3), np.geomspace(0.25, 0.02, 24)).best()
        if refined.scores[0] < best.value * 1.003:
            best.polish(norm, refined.steps[0], int(refined.aims[0]), land.movable)
        if best.witness is None:
            for lane in np.flatnonzero(land.read(starts.steps, starts.aims).worst <= 0)[:2]:
                best.polish(norm, starts.steps[lane], int(starts.aims[lane]), land.movable)
        pool = refined.join(explored).join(pool).best()
        pool = pool.take(np.sort(np.unique(pool.aims, return_index=True)[1]))
    if best.witness is None and _is_bounded(land) and (witness := _any(land, effort)) is not None:
        best.offer(witness)
        step = land.step(witness)
        best.polish(norm, step, int(land.aim(step[None]).aims[0]), land.movable)
    return best.witness


def _restarts(land: Landscape, norm: Norm, pool: Lanes, count: int, boldness: int) -> Lanes:
    """Random steps round the best lane of each promising disjunct."""
    pool = pool.best()
    odds = np.exp((1 - pool.scores / (pool.scores[0] + 1e-300)) / (0.06 * boldness))
    shares = np.nan_to_num(odds).cumsum() + 1e-300
    lanes = pool.take(np.searchsorted(shares, (np.arange(count) + 0.5) / count * shares[-1]))
    noise = land.noise(count)
    spread = size("l2", lanes.steps) / size("l2", noise) * land.random.uniform(0, 3 * boldness, count)
    steps = lanes.steps * land.random.uniform(0, 1, (count, 1)) + noise * spread[:, None]
    return lanes._replace(steps=land.clip(steps.astype(land.dtype)))


def _fewest(land: Landscape, cost: Cost, effort: int, any_will_do: bool = False) -> Floats | None:
    search = SupportSearch(land, cost)
    search.grow(land.at_base(land.afford(RIVALS, 9)))
    for _ in range(effort):
        if _has_few_inputs(land) or not search.crossed:
            search.sample(land.afford(256, 32))
        for _ in range(1 if any_will_do else 6):
            if land.expired or (any_will_do and search.crossed):
                break
            search.swap()
        if search.finish(2) is not None and any_will_do or land.expired:
            break
    return search.best.witness


def _is_bounded(land: Landscape) -> bool:
    return bool(np.isfinite(land.high - land.low).all())


def _any(land: Landscape, effort: int) -> Floats | None:
    if _is_sparse(land):
        return _fewest(land, COSTS["l0"], effort, any_will_do=True)
    if not _is_bounded(land):
        return _nearest(land, COSTS["linf"], "linf", effort)
    for turn in range(effort):
        if land.expired:
            break
        witness = _lowest(land, turn)
        if witness is not None:
            return witness
    return None


def _lowest(land: Landscape, turn: int) -> Floats | None:
    """One batch of descents on the margin, from the base on the first turn and from random steps."""
    ball, count = ball_of(land.problem.region), land.afford(12, 4)
    norm, radius = ball or ("linf", np.inf)
    corner = corner_of(land, norm, radius)
    lanes = land.aim(
        within_balls(land, land.scatter(land.afford(384, 32) if _has_few_inputs(land) else count))
    )
    if _has_few_inputs(land):
        lanes = lanes.best(count)
    if not (turn % 2 and _has_few_inputs(land)):
        rivals = land.at_base(count * (1 + turn // 2))
        aims = land.random.choice(rivals.aims[: 2 + turn], count)
        lanes = lanes if _has_few_inputs(land) and turn == 0 else lanes._replace(aims=aims)
        lanes = rivals.take(slice(-count, None)).join(lanes) if turn % 2 == 0 else lanes
    for rates in (np.geomspace(0.8, 0.15, 8), np.geomspace(0.2, 0.02, 14)):
        for lanes in descend(land, lanes, corner, rates):  # noqa: B020
            if lanes.scores.min() <= 0:
                witness = land.accept(within_balls(land, lanes.best(1).steps)[0])
                if witness is not None:
                    return witness
        lanes = lanes.best(count // 2)
    aim = int(lanes.aims[0])
    if not lanes.scores[0] < NEAR_MISS * (1 + turn) * land.distances[aim]:
        return None
    return polish(land.problem, None, land.point(lanes.steps[0]), land.problem.goal[aim], land.deadline)
