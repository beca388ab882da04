"""The coordinates in which the kernels see a region."""

from dataclasses import dataclass
from math import inf

import numpy as np

from milpverify.arrays import Floats
from milpverify.bounding.balls import Balls
from milpverify.regions import Region


@dataclass(frozen=True, eq=False)
class Frame:
    """x = shift + unit * d. In d the balls are unweighted and round 0, and the region spans about 1."""

    shift: Floats
    unit: Floats
    size: float

    @classmethod
    def of(cls, region: Region) -> "Frame":
        shift = region.centre
        extent = (np.maximum(region.high - shift, shift - region.low) * region.weights).max(initial=0)
        size = float(np.ldexp(1.0, np.frexp(extent)[1]))
        return cls(shift, size / region.weights, size)

    def box(self, region: Region) -> tuple[Floats, Floats]:
        return (region.low - self.shift) / self.unit, (region.high - self.shift) / self.unit

    def balls(self, region: Region) -> Balls:
        """A limit of zero is raised a little, so that it can be divided by."""
        count = np.floor(region.l0) if region.l0 < len(self.shift) else inf
        return Balls(*np.maximum([count, region.l1 / self.size, (region.l2 / self.size) ** 2], 1e-9).tolist())

    def point(self, step: Floats) -> Floats:
        return self.shift + self.unit * step
