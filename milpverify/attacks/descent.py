"""Batched first-order searches: for the nearest point of the boundary, and for the lowest margin."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.attacks.landscape import Landscape, Lanes
from milpverify.attacks.linear import best_move, cheapest_move, dot, room_against, size
from milpverify.regions import Norm

# A lane aims this much beyond the linearised boundary, so that some of its points really cross.
OVERSHOOT = 1.002
# A step keeps to this share of a ball's radius, which leaves room for rounding to float32.
INSIDE = 1 - 1e-6
# Above every cost. A lane that has not reached its boundary scores FAR * (1 + the share of its margin left).
FAR = 1e100


def approach(
    land: Landscape, norm: Norm, lanes: Lanes, rates: Floats, supports: Bools | None = None
) -> Lanes:
    """Move each lane, by each rate in turn, towards the cheapest point past its linearised boundary.

    Returns the best step of each lane, scored by an estimate of what crossing the boundary there
    costs, or by FAR and up where it came nowhere near. A lane moves only the inputs in its support.
    """
    steps, aims = lanes.steps.copy(), lanes.aims
    best, scores = steps.copy(), np.full(len(aims), np.inf)
    at: Any = ...
    low, high = land.low, land.high
    if supports is not None:
        columns = np.argsort(~supports, axis=1, kind="stable")[:, : max(1, supports.sum(axis=1).max())]
        at = (np.arange(len(aims))[:, None], columns)
        low, high = np.where(supports[at], low[columns], 0), np.where(supports[at], high[columns], 0)
    shifted, distances = land.head_start.any(), land.distances[aims]
    for rate in rates.tolist():
        if land.expired:
            break
        reading = land.read(steps, aims)
        gradient, moved, margin = land.gradient(reading, steps)[at], steps[at], reading.worst
        slope, room, gained = np.abs(gradient), room_against(gradient, low, high), -dot(gradient, moved)
        # Scaling the step by 1 + excess reaches the boundary, to first order.
        excess = np.where(margin > 0, margin / np.maximum(gained, 0), np.fmax(margin / np.abs(gained), -0.1))
        near = (margin <= 0) | ((excess < 0.25) & (margin + gained <= dot(slope, room)))
        cost = size(norm, steps + land.head_start if shifted else moved) * (1 + excess + 5 * excess**2)
        estimate = np.where(near, cost, FAR * (1 + margin / distances))
        better = estimate < scores
        best[better], scores[better] = steps[better], estimate[better]
        move = cheapest_move(norm, slope, room, np.maximum(margin + gained, 0) * OVERSHOOT)
        steps[at] = moved - rate * (np.copysign(move, gradient) + moved)
    return Lanes(best, aims, scores)


def _radius_left(land: Landscape, norm: Norm, radius: float | Floats) -> Floats:
    """What remains of a radius at the base; under L2, for steps at right angles to the way there."""
    spent = 0.0 if norm == "linf" else size(norm, land.head_start[None])[0]
    power = 1 if norm in ("linf", "l1") else 2
    return np.asarray(np.maximum(radius**power - spent**power, 0) ** (1 / power), land.dtype)


Corner: TypeAlias = Callable[[Floats], Floats]
"""From gradients to the steps of a convex set that go furthest against them."""


def corner_of(land: Landscape, norm: Norm, radius: float | Floats) -> Corner:
    """For the region's box within a ball round its centre. Each lane may have a radius of its own."""
    left = _radius_left(land, norm, radius)

    def corner(gradient: Floats) -> Floats:
        room = room_against(gradient, land.low, land.high)
        return np.copysign(
            best_move(norm, np.abs(gradient), room, np.broadcast_to(left, len(room))), -gradient
        )

    return corner


def descend(land: Landscape, lanes: Lanes, corner: Corner, rates: Floats) -> Iterator[Lanes]:
    """Frank-Wolfe on the margin. Yields each iterate, scored by its margin."""
    steps, aims = lanes.steps, lanes.aims
    for rate in [*rates.tolist(), None]:
        if land.expired:
            return
        reading = land.read(steps, aims)
        yield Lanes(steps, aims, reading.worst)
        if rate is not None:
            steps = steps + rate * (corner(land.gradient(reading, steps)) - steps)


def wander(land: Landscape, lanes: Lanes, corner: Corner) -> Lanes:
    """A few long steps down hazy gradients. They reach basins that random starts almost never do."""
    steps, haze = lanes.steps, land.haze(len(lanes.aims))
    for rate in (1.0, 0.6, 0.5):
        if not land.expired:
            steps = steps + rate * (corner(land.gradient(land.read(steps, lanes.aims), steps, haze)) - steps)
    return lanes._replace(steps=np.nan_to_num(steps, posinf=0, neginf=0))


def retreat(land: Landscape, lanes: Lanes, halvings: int) -> Lanes:
    """Shorten steps that cross the boundary until they only just do."""
    near, far = np.zeros(len(lanes.aims), land.dtype), np.ones(len(lanes.aims), land.dtype)
    for _ in range(halvings):
        if land.expired:
            break
        middle = (near + far) / 2
        crossed = land.read(lanes.steps * middle[:, None], lanes.aims).worst <= 0
        near, far = np.where(crossed, near, middle), np.where(crossed, middle, far)
    return lanes._replace(steps=lanes.steps * far[:, None])


def within_balls(land: Landscape, steps: Floats) -> Floats:
    """Shorten the steps that leave the region's L1 or L2 ball."""
    region = land.problem.region
    balls: dict[Norm, float] = {"l1": region.l1, "l2": region.l2}
    for norm, radius in balls.items():
        if radius < np.inf:
            left = _radius_left(land, norm, radius * INSIDE)
            steps = steps * np.fmin(1, left / size(norm, steps))[:, None]
    return steps
