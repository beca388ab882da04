"""Interval arithmetic on arrays. Callers allow for rounding once, at the end."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from milpverify.arrays import Floats


@dataclass(frozen=True, eq=False)
class Interval:
    low: Floats
    high: Floats

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.low[index], self.high[index])

    def __add__(self, other: "Interval | Floats | float") -> "Interval":
        if isinstance(other, Interval):
            return Interval(self.low + other.low, self.high + other.high)
        return Interval(self.low + other, self.high + other)

    def __mul__(self, other: "Interval | Floats | float") -> "Interval":
        ends = (other.low, other.high) if isinstance(other, Interval) else (other,)
        products = np.array([mine * end for mine in (self.low, self.high) for end in ends])
        return Interval(products.min(axis=0), products.max(axis=0))

    def __matmul__(self, matrix: Floats) -> "Interval":
        middle, radius = self.middle @ matrix, self.width / 2 @ np.abs(matrix)
        return Interval(middle - radius, middle + radius)

    @property
    def middle(self) -> Floats:
        return self.low / 2 + self.high / 2

    @property
    def width(self) -> Floats:
        return self.high - self.low

    def total(self) -> "Interval":
        """The sum over the last axis, which stays with length 1."""
        return Interval(self.low.sum(axis=-1, keepdims=True), self.high.sum(axis=-1, keepdims=True))

    def widened(self, share: float) -> "Interval":
        """Wider at both ends by a share of its magnitude."""
        slack = share * np.maximum(np.abs(self.low), np.abs(self.high))
        return Interval(self.low - slack, self.high + slack)

    def cosine(self) -> "Interval":
        """The range of the cosine, for ends in degrees."""
        ends = np.cos(np.radians([self.low, self.high]))
        peak, trough = (np.floor((self.high - at) / 360) >= (self.low - at) / 360 for at in (0, 180))
        return Interval(np.where(trough, -1, ends.min(axis=0)), np.where(peak, 1, ends.max(axis=0)))
