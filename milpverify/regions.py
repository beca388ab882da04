"""Sets of inputs round a sample, and the costs of moving away from it."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal, Self, TypeAlias

import numpy as np

from milpverify.arrays import Floats

Norm: TypeAlias = Literal["linf", "l1", "l2", "l2sq"]


@dataclass(frozen=True, eq=False)
class Region:
    """The x in the box [low, high] whose step d = x - centre lies within every ball.

        ||weights * d||_1 <= l1,   ||weights * d||_2 <= l2,   at most l0 entries of d are non-zero

    An L-infinity ball is part of the box. The box need not contain the centre, and its ends may be
    infinite. Weights are positive.
    """

    centre: Floats
    low: Floats
    high: Floats
    weights: Floats
    l1: float = inf
    l2: float = inf
    l0: float = inf

    @classmethod
    def box(cls, low: Floats, high: Floats) -> Self:
        return cls(low / 2 + high / 2, low, high, np.ones(len(low)))

    @classmethod
    def around(cls, centre: Floats, low: float | Floats = -inf, high: float | Floats = inf) -> Self:
        zeros = np.zeros(len(centre))
        return cls(centre + zeros, low + zeros, high + zeros, zeros + 1)

    @property
    def is_box(self) -> bool:
        return self.l1 == self.l2 == inf and self.l0 >= len(self.centre)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    @property
    def nearest(self) -> Floats:
        """The point of the box that is closest to the centre in every norm at once."""
        return np.clip(self.centre, self.low, self.high)

    @property
    def farthest(self) -> Floats:
        """The corner of the box that is furthest from the centre in every norm at once."""
        return np.where(self.high - self.centre > self.centre - self.low, self.high, self.low)

    def within(self, norm: Norm | Literal["l0"], radius: float) -> Self:
        """The part of this region in a ball. The box shrinks to the ball's extent."""
        if norm == "l0":
            return replace(self, l0=min(self.l0, radius))
        radius = radius**0.5 if norm == "l2sq" else radius
        reach = radius / self.weights
        return replace(
            self,
            low=np.maximum(self.low, self.centre - reach),
            high=np.minimum(self.high, self.centre + reach),
            l1=min(self.l1, radius) if norm == "l1" else self.l1,
            l2=min(self.l2, radius) if norm in ("l2", "l2sq") else self.l2,
        )

    def contains(self, x: Floats) -> bool:
        step = self.weights * (x - self.centre)
        in_box = ((self.low <= x) & (x <= self.high)).all()
        in_balls = np.abs(step).sum() <= self.l1 and np.linalg.norm(step) <= self.l2
        return bool(in_box and in_balls and np.count_nonzero(step) <= self.l0)


@dataclass(frozen=True)
class Cost:
    """The number of changed inputs if `count`, plus a norm of the weighted step if there is one."""

    count: bool
    norm: Norm | None

    def of(self, region: Region, x: Floats) -> Floats:
        """The cost of one point, or of a row per point."""
        step = np.abs(region.weights * (x - region.centre))
        total: Floats = np.count_nonzero(step, axis=-1) * float(self.count)
        if self.norm is None:
            return total
        order = {"linf": inf, "l1": 1, "l2": 2, "l2sq": 2}[self.norm]
        size: Floats = np.linalg.norm(step, order, axis=-1)
        return total + (size**2 if self.norm == "l2sq" else size)

    def ball(self, region: Region, budget: float, changes: float | None) -> Region:
        """The points within the budget, if so many changed inputs are allowed and paid for in advance."""
        region = region if changes is None else region.within("l0", changes)
        return region.within(self.norm, max(0, budget - (changes or 0))) if self.norm else region


COSTS = {
    "linf": Cost(False, "linf"),
    "l1": Cost(False, "l1"),
    "l2": Cost(False, "l2"),
    "l0": Cost(True, None),
    "count+l1": Cost(True, "l1"),
    "count+l2": Cost(True, "l2"),
    "count+l2sq": Cost(True, "l2sq"),
}
