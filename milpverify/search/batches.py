"""Boxes by the batch, as a search that splits inputs or parameters bounds and halves them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from milpverify.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class BoxBatch:
    """A row per box, with the conjunctions of the goal that are still `wanted` because it may meet them.

    A subclass adds further arrays with a row per box, which the halves of a box inherit.
    """

    low: Floats
    high: Floats
    wanted: Bools

    def __len__(self) -> int:
        return len(self.low)

    def take(self, which: Bools | Ints | slice) -> Self:
        return type(self)(*(column[which] for column in vars(self).values()))

    def tiles(self, size: int) -> list[Self]:
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

    def join(self, *others: Self) -> Self:
        columns = zip(*(vars(batch).values() for batch in (self, *others)), strict=True)
        return type(self)(*map(np.concatenate, columns))

    def halved(self, axes: Ints) -> Self:
        """The lower and then the upper half of each box, which is cut across its axis."""
        boxes = np.arange(len(self))
        halves, middle = self.take(boxes.repeat(2)), self.low[boxes, axes] / 2 + self.high[boxes, axes] / 2
        halves.high[2 * boxes, axes] = halves.low[2 * boxes + 1, axes] = middle
        return halves
