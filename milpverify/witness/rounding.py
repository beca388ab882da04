"""Rounding a point to the model's type without leaving a region."""

from typing import Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.regions import Region

# A step scaled onto a ball stops this far inside it, so that summing its norm again cannot leave it.
BALL_MARGIN = 2.0**-40


def nearest(x: Floats, dtype: np.dtype[Any]) -> Floats:
    """The closest values of the type, as float64."""
    with np.errstate(over="ignore"):
        return np.asarray(x).astype(dtype).astype(np.float64)


def _directed(x: Floats, toward: Floats | float, dtype: np.dtype[Any]) -> Floats:
    """The first values of the type on the way from x to `toward`, or past it."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = x.astype(dtype)
        up, down = (rounded < x) & (toward > x), (rounded > x) & (toward < x)
        neighbour = np.nextafter(rounded, np.where(up, np.inf, -np.inf).astype(dtype))
    return np.where(up | down, neighbour, rounded).astype(np.float64)


class Rounder:
    """Finds a point of the model's type in the region, next to a given point.

    A coordinate's interval may hold no value of the type, or the coordinate may stay at a centre that the
    type cannot hold. It then gets the nearest value, so the point is the rounding of one in the region.
    """

    def __init__(self, region: Region, dtype: np.dtype[Any]) -> None:
        self.region, self.dtype = region, dtype
        self.low, self.high = _directed(region.low, np.inf, dtype), _directed(region.high, -np.inf, dtype)
        self.between = self.low > self.high

    def __call__(self, candidate: Floats) -> Floats | None:
        region = self.region
        x = np.clip(np.asarray(candidate, np.float64), region.low, region.high)
        if not np.isfinite(x).all():
            return None
        point = np.where(self.between, x, np.clip(nearest(x, self.dtype), self.low, self.high))
        if not region.is_box:
            point = np.where(x == region.centre, x, point)
            if not region.contains(point):
                point = self._inward(x)
                if not region.contains(point):
                    return None
        return nearest(point, self.dtype)

    def _inward(self, x: Floats) -> Floats:
        """Scale the step into the balls, which a solver's answer may just miss, and round to the centre."""
        region = self.region
        start = np.clip(region.centre, region.low, region.high)
        step = np.abs(region.weights * (x - region.centre))
        sizes = (step.sum(), region.l1), (np.linalg.norm(step), region.l2)
        if shares := [radius / size for size, radius in sizes if size > radius]:
            x = start + (x - start) * (min(shares) * (1 - BALL_MARGIN))
        point = np.clip(_directed(x, region.centre, self.dtype), self.low, self.high)
        return np.where(self.between | (x == region.centre), x, point)
