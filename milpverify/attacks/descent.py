"""Batched first-order searches: for the nearest point of the boundary, and for the lowest margin."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats
from milpverify.attacks.linear import best_move, cheapest_move, dot, room_against, size
from milpverify.attacks.space import Candidates, SearchSpace
from milpverify.regions import Norm

# A step keeps to this share of a ball's radius, which leaves room for rounding to float32.
INSIDE = 1 - 1e-6
# This is above every cost. A candidate that has not reached its boundary scores
# FAR * (1 + the share of its margin that is left).
FAR = 1e100


def approach(
    space: SearchSpace, norm: Norm, batch: Candidates, rates: Floats, supports: Bools | None = None
) -> Candidates:
    """Move each candidate, by each rate in turn, towards the cheapest point past its linearised boundary.

    Returns the best step of each candidate, scored by an estimate of what crossing the boundary there
    costs, or by FAR and up where it came nowhere near. A candidate moves only the inputs in its support.
    """
    steps, aims = batch.steps.copy(), batch.aims
    best, scores = steps.copy(), np.full(len(aims), np.inf)
    at: Any = ...
    low, high = space.low, space.high
    if supports is not None:
        columns = np.argsort(~supports, axis=1, kind="stable")[:, : max(1, supports.sum(axis=1).max())]
        at = (np.arange(len(aims))[:, None], columns)
        low, high = np.where(supports[at], low[columns], 0), np.where(supports[at], high[columns], 0)
    shifted, distances = space.base_step.any(), space.distances[aims]
    for rate in rates.tolist():
        if space.expired:
            break
        evaluation = space.evaluate(steps, aims)
        gradient, moved, margin = space.gradient(evaluation, steps)[at], steps[at], evaluation.worst
        slope, room, gained = np.abs(gradient), room_against(gradient, low, high), -dot(gradient, moved)
        # To first order the margin at the base is margin + gained, and the step times 1 + excess is on the
        # boundary:  excess = margin / gained.  The quadratic term of the cost distrusts a long extrapolation.
        excess = np.where(margin > 0, margin / np.maximum(gained, 0), np.fmax(margin / np.abs(gained), -0.1))
        near = (margin <= 0) | ((excess < 0.25) & (margin + gained <= dot(slope, room)))
        cost = size(norm, steps + space.base_step if shifted else moved) * (1 + excess + 5 * excess**2)
        estimate = np.where(near, cost, FAR * (1 + margin / distances))
        better = estimate < scores
        best[better], scores[better] = steps[better], estimate[better]
        # step += rate * (the cheapest step past the linearised boundary - step)
        move = cheapest_move(norm, slope, room, np.maximum(margin + gained, 0) * tuning.OVERSHOOT)
        steps[at] = moved - rate * (np.copysign(move, gradient) + moved)
    return Candidates(best, aims, scores)


def _radius_left(space: SearchSpace, norm: Norm, radius: float | Floats) -> Floats:
    """What remains of a radius at the base; under L2, for steps at right angles to the way there."""
    spent = 0.0 if norm == "linf" else size(norm, space.base_step[None])[0]
    power = 1 if norm in ("linf", "l1") else 2
    return np.asarray(np.maximum(radius**power - spent**power, 0) ** (1 / power), space.dtype)


Corner: TypeAlias = Callable[[Floats], Floats]
"""From gradients to the steps of a convex set that go furthest against them."""


def corner_of(space: SearchSpace, norm: Norm, radius: float | Floats) -> Corner:
    """For the region's box within a ball round its centre. Each candidate may have a radius of its own."""
    left = _radius_left(space, norm, radius)

    def corner(gradient: Floats) -> Floats:
        room = room_against(gradient, space.low, space.high)
        move = best_move(norm, np.abs(gradient), room, np.broadcast_to(left, len(room)))
        return np.copysign(move, -gradient)

    return corner


def descend(space: SearchSpace, batch: Candidates, corner: Corner, rates: Floats) -> Iterator[Candidates]:
    """Frank-Wolfe on the margin. Yields each iterate, scored by its margin.

    step += rate * (corner(gradient) - step)
    """
    steps, aims = batch.steps, batch.aims
    for rate in [*rates.tolist(), None]:
        if space.expired:
            return
        evaluation = space.evaluate(steps, aims)
        yield Candidates(steps, aims, evaluation.worst)
        if rate is not None:
            steps = steps + rate * (corner(space.gradient(evaluation, steps)) - steps)


def explore(space: SearchSpace, batch: Candidates, corner: Corner) -> Candidates:
    """A few long steps down leaky gradients. They reach basins that random starts almost never do."""
    steps, leak = batch.steps, space.leaky_slopes(len(batch.aims))
    for rate in tuning.EXPLORING_RATES:
        if not space.expired:
            gradient = space.gradient(space.evaluate(steps, batch.aims), steps, leak=leak)
            steps = steps + rate * (corner(gradient) - steps)
    return batch._replace(steps=np.nan_to_num(steps, posinf=0, neginf=0))


def anneal(space: SearchSpace, norm: Norm, batch: Candidates, radius: float) -> Candidates:
    """Frank-Wolfe down the gradients of ReLUs whose kinks are rounded, at first widely and then ever less.

    slope = (1 + z / sqrt(z^2 + width^2)) / 2,   width = temperature * how far the batch has moved that z

    A candidate then feels the units that it is about to switch, and does not stop at the first ridge. Each
    has a ball of its own, which grows while its margin is positive and shrinks while it is negative.
    """
    steps, aims = batch.steps, batch.aims
    at_base, z = (np.zeros((space.passes.size, count), space.dtype) for count in (1, len(aims)))
    space.evaluate(0 * steps[:1], aims[:1], at_base)
    radii = np.full(len(aims), radius)
    heat = np.exp(space.random.normal(0, tuning.TEMPERATURE_SPREAD, len(aims))).astype(space.dtype)
    for temperature, rate in zip(tuning.TEMPERATURES.tolist(), tuning.ANNEALING_RATES.tolist(), strict=True):
        if space.expired:
            break
        evaluation = space.evaluate(steps, aims, z)
        moved = np.square(z - at_base).mean(axis=1, keepdims=True) + np.finfo(space.dtype).tiny
        slopes = 0.5 + 0.5 * z / np.sqrt(z * z + moved * (temperature * heat) ** 2)
        lacking = np.clip(tuning.RADIUS_GAIN * evaluation.worst / space.distances[aims], -1, 1)
        growth = np.exp(tuning.RADIUS_RATE * rate**2 * np.nan_to_num(lacking))
        radii, steps = radii * growth, space.clip(steps * growth[:, None].astype(space.dtype))
        corner = corner_of(space, norm, radii)
        steps = steps + rate * (corner(space.gradient(evaluation, steps, slopes=slopes)) - steps)
    return batch._replace(steps=np.nan_to_num(steps, posinf=0, neginf=0))


def retreat(space: SearchSpace, batch: Candidates, halvings: int) -> Candidates:
    """Shorten steps that cross the boundary until they only just do."""
    near, far = np.zeros(len(batch.aims), space.dtype), np.ones(len(batch.aims), space.dtype)
    for _ in range(halvings):
        if space.expired:
            break
        middle = (near + far) / 2
        crossed = space.evaluate(batch.steps * middle[:, None], batch.aims).worst <= 0
        near, far = np.where(crossed, near, middle), np.where(crossed, middle, far)
    return batch._replace(steps=batch.steps * far[:, None])


def within_balls(space: SearchSpace, steps: Floats) -> Floats:
    """Shorten the steps that leave the region's L1 or L2 ball."""
    region = space.problem.region
    balls: dict[Norm, float] = {"l1": region.l1, "l2": region.l2}
    for norm, radius in balls.items():
        if radius < np.inf:
            left = _radius_left(space, norm, radius * INSIDE)
            steps = steps * np.fmin(1, left / size(norm, steps))[:, None]
    return steps
