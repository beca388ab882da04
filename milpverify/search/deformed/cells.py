"""Boxes of parameters that a search has yet to decide."""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.contours.intervals import Interval


class Cells(NamedTuple):
    """Open cells [cell, parameter], the conjunctions still possible in each, and a bound on its cost."""

    low: Floats
    high: Floats
    wanted: Bools
    cost: Floats

    @property
    def box(self) -> Interval:
        return Interval(self.low, self.high)

    def take(self, which: Bools | Ints | slice) -> "Cells":
        return Cells(self.low[which], self.high[which], self.wanted[which], self.cost[which])

    def join(self, other: "Cells") -> "Cells":
        return Cells(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def halved(self, scores: Floats) -> tuple["Cells", Floats]:
        """Both halves of each cell along its parameter of highest score, and their scores."""
        cut = np.eye(scores.shape[1], dtype=bool)[scores.argmax(axis=1)]
        halves, middle = self.take(np.repeat(np.arange(len(cut)), 2)), self.box.middle[cut]
        halves.high[0::2][cut] = halves.low[1::2][cut] = middle
        return halves, np.repeat(np.where(cut, scores / 2, scores), 2, axis=0)
