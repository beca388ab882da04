"""Convolutions as operators, which take only the room of their filters and of their tensors."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from milpverify.arrays import Bools, Floats, Ints, Sparse

# A product copies the values under each window, this many at a time, so that they stay in the cache.
WINDOW_ENTRIES = 1 << 17
# It takes at least this many windows at a time, so that BLAS gains by packing the filters.
LEAST_WINDOWS = 256


class _Phase(NamedTuple):
    """Positions that use only some of the taps, with their table of those and the filters as matrices."""

    positions: Ints
    taps: Ints
    filters: Floats


@dataclass(frozen=True, eq=False)
class Convolution:
    """A matrix of this `shape`. For each position p, group g and filter f,

        y[writes[p, g, f]]  +=  the sum over taps t and channels c of
                                filters[g, t, c, f] * x[reads[taps[p, t], g, c]].

    An index of -1 stands for nothing. The tables say all about strides, dilations, padding and layout, in any
    number of dimensions. No tap lies on one place from two positions, so the transpose has this form too.
    """

    filters: Floats
    taps: Ints
    reads: Ints
    writes: Ints
    shape: tuple[int, int]

    def __getstate__(self) -> dict[str, Any]:
        """A worker rebuilds the rest faster than it would receive it."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def nonzeros(self) -> int:
        """How many entries `written_out` has."""
        is_read = np.vstack([self.reads >= 0, np.zeros_like(self.reads[:1], bool)])
        uses = np.array([is_read[places].sum(axis=0) for places in self.taps.T])
        return int((uses.swapaxes(0, 1) * np.count_nonzero(self.filters, axis=3)).sum())

    @cached_property
    def size(self) -> int:
        """The multiply-adds of a product."""
        return int(np.count_nonzero(self.taps >= 0) * self.filters[:, 0].size)

    @cached_property
    def T(self) -> "Convolution":
        positions, taps = np.nonzero(self.taps >= 0)
        back = np.full((len(self.reads), self.taps.shape[1]), -1, np.int32)
        back[self.taps[positions, taps], taps] = positions
        return Convolution(self.filters.swapaxes(2, 3), back, self.writes, self.reads, self.shape[::-1])

    def __abs__(self) -> "Convolution":
        """At least the size of each entry, and more only where padding repeats a value within one window."""
        return replace(self, filters=abs(self.filters))

    def __matmul__(self, x: Floats) -> Floats:
        """The product with a vector, or with a column for each point."""
        columns = x.reshape(len(x), -1)
        (places, groups, channels), count = self.reads.shape, columns.shape[1]
        dtype = np.result_type(x, self.filters)
        if not count:
            return np.zeros((self.shape[0], 0), dtype)
        read = columns.take(self.reads, axis=0)
        read[self.reads < 0] = 0
        image = np.zeros((groups, count, places + 1, channels), dtype)
        image[:, :, :-1] = read.transpose(1, 3, 0, 2)
        y = np.zeros((*self.writes.shape, count), dtype)
        for positions, taps, filters in self._phases:
            step = max(WINDOW_ENTRIES // filters[..., 0].size, LEAST_WINDOWS) // count + 1
            for start in range(0, len(positions), step):
                windows = image.take(taps[start : start + step], axis=2)
                sums = windows.reshape(groups, -1, filters.shape[1]) @ filters
                sums = sums.reshape(groups, count, -1, filters.shape[2])
                y[positions[start : start + step]] = sums.transpose(2, 0, 3, 1)
        return np.asarray(self._scatter @ y.reshape(-1, count)).reshape(-1, *x.shape[1:])

    def reading(self, columns: Ints, width: int) -> "Convolution":
        """The same on a vector of this width, in which each old column has the given index."""
        reads = np.where(self.reads < 0, -1, columns[self.reads]).astype(np.int32)
        return replace(self, reads=reads, shape=(self.shape[0], width))

    def writing(self, rows: Ints, height: int) -> "Convolution":
        """The same with each old row at the given index, or dropped where that is -1."""
        writes = np.where(self.writes < 0, -1, rows[self.writes]).astype(np.int32)
        return replace(self, writes=writes, shape=(height, self.shape[1]))

    def written_out(self) -> Sparse:
        """The same matrix, entry by entry."""
        places = np.vstack([self.reads, np.full_like(self.reads[:1], -1)])
        windows = places[self.taps].swapaxes(1, 2).reshape(*self.writes.shape[:2], 1, -1)
        filters = np.moveaxis(self.filters, 3, 1).reshape(*self.writes.shape[1:], -1)
        used = (windows >= 0) & (filters != 0)
        data, columns = (np.broadcast_to(part, used.shape)[used] for part in (filters, windows))
        starts = np.r_[0, np.cumsum(used.sum(axis=-1))].astype(np.int32)
        return self._scatter @ sparse.csr_array((data, columns, starts), (self.writes.size, self.shape[1]))

    @cached_property
    def _scatter(self) -> Sparse:
        return _placing(self.writes.ravel(), self.shape[0], self.filters.dtype)

    @cached_property
    def _phases(self) -> list[_Phase]:
        """A transposed stride sorts the taps into sets, and each position uses those of one set alone."""
        used = self.taps >= 0
        left, phases = used.any(axis=0), []
        while left.any():
            taps = np.arange(used.shape[1]) == left.argmax()
            while (joined := used[positions := used[:, taps].any(axis=1)].any(axis=0)).sum() > taps.sum():
                taps = joined
            filters = self.filters[:, taps].reshape(len(self.filters), -1, self.filters.shape[3])
            phases.append(_Phase(np.flatnonzero(positions), self.taps[positions][:, taps], filters))
            left &= ~taps
        return phases


def _placing(rows: Ints, height: int, dtype: DTypeLike) -> Sparse:
    """The matrix that adds each entry of a vector to its row, and drops it where that is -1."""
    columns = np.flatnonzero(rows >= 0).astype(np.int32)
    return sparse.csr_array((np.ones(len(columns), dtype), (rows[columns], columns)), (height, len(rows)))


Matrix: TypeAlias = Floats | Sparse | Convolution


def filter_factors(scale: Floats, is_used: Bools) -> Floats | None:
    """The one factor that each channel has wherever it is used, or None if that varies with the position."""
    factors: Floats = np.take_along_axis(scale * is_used, is_used.argmax(axis=0)[None], axis=0)[0]
    return factors if ((scale == factors) | ~is_used).all() else None
