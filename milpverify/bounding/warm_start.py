"""The multipliers and facets that pass from round to round, and from a branch to its children."""

from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.program import Facets, Rows
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.sweeps import Multipliers
from milpverify.bounding.workspace import BALL_KINDS

MARGIN = -1
"""A branch steers by the lower bound of its last margin. That margin is the last variable of its view, and
that bound is the last of its targets."""


class WarmStart(NamedTuple):
    """Each target is one end of a variable's range, and has a row of `multipliers`.

    `targets` ascend, and are 2 * variable for a lower end and one more for an upper end. `progress` is how
    far each end of the base's variables has moved of late, as a share of its range. Nothing here needs to be
    right for a proof but the facets. The arrays of multipliers change in place, and the others never do.
    """

    targets: Ints
    multipliers: Multipliers
    facets: Facets
    fast_facets: Facets
    progress: Floats

    @classmethod
    def first(cls, view: Relaxation, bounds: Bounds) -> "WarmStart":
        """The margin alone, with DeepPoly's α."""
        alpha = view.kinds.unstable(*bounds) & (bounds.high > -bounds.low)
        rows = alpha[view.inputs :], np.ones(0), np.ones(BALL_KINDS), np.ones(1)
        multipliers = Multipliers(*(np.array([row], np.float32) for row in rows))
        facets, progress = Facets.none(view.size), np.full((view.size, 2), tuning.FIRST_PROGRESS)
        return cls(np.array([2 * view.size - 2]), multipliers, facets, facets.in_float32(), progress)

    @property
    def nbytes(self) -> int:
        arrays = *self.multipliers, self.facets.rows.weights, self.facets.rows.columns
        return sum(array.nbytes for array in arrays)

    def for_targets(self, targets: Ints, rows: Ints | Bools) -> "WarmStart":
        """Other targets, which start from copies of these rows."""
        return self._replace(
            targets=targets, multipliers=Multipliers(*(own[rows] for own in self.multipliers))
        )

    def copy(self) -> "WarmStart":
        return self._replace(multipliers=Multipliers(*(own.copy() for own in self.multipliers)))

    def margin_only(self) -> "WarmStart":
        """The least that is worth keeping: one row of multipliers, and no facets."""
        return self.for_targets(self.targets[MARGIN:], np.array([MARGIN])).without_facets()

    def without_facets(self) -> "WarmStart":
        spans, rows, bias = self.facets
        return self.with_facets(len(spans) - 1, np.full(len(bias), -1), rows, bias, self.multipliers.shares)

    def with_facets(self, size: int, owners: Ints, rows: Rows, bias: Floats, shares: Floats) -> "WarmStart":
        """These facets of a view of `size` variables in place of the old, but for those whose owner is -1."""
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        counts = np.diff(rows.starts)[order]
        starts = np.append(0, counts.cumsum())
        entries = np.repeat(rows.starts[order] - starts[:-1], counts) + np.arange(starts[-1])
        spans = np.searchsorted(owners[order], np.arange(size + 1))
        facets = Facets(spans, Rows(starts, rows.columns[entries], rows.weights[entries]), bias[order])
        multipliers = self.multipliers._replace(shares=shares.take(order, axis=1))
        return self._replace(multipliers=multipliers, facets=facets, fast_facets=facets.in_float32())

    def moved(self, old: Relaxation, bounds: Bounds, inputs: int, source: Ints, place: Ints) -> "WarmStart":
        """For a new view with so many `inputs`, whose variable i is variable `source[i]` of the old view.

        `place` is the reverse, and -1 stands for none. `bounds` are on the old view. A facet survives if
        every value that it reads is still there, or is zero.
        """
        variables, sides = np.divmod(self.targets, 2)
        kept = place[variables] >= 0
        moved = self.for_targets((2 * place[variables] + sides)[kept], kept)
        columns = source[inputs:] - old.inputs
        neurons = moved.multipliers.neurons.take(columns.clip(0), axis=1) * (columns >= 0)
        moved = moved._replace(multipliers=moved.multipliers._replace(neurons=neurons))

        (_, rows, bias), owners = self.facets, self.facets.owners
        zero = old.kinds.zero(bounds.high) | ((bounds.low >= 0) & (bounds.high <= 0))
        lost = np.append(0, ((place < 0) & ~zero)[rows.columns].cumsum())[rows.starts]
        survives = (np.diff(lost) == 0) & old.kinds.unstable(*bounds)[owners]
        rows = Rows(rows.starts, place[rows.columns].clip(0), rows.weights * ~zero[rows.columns])
        owners = np.where(survives, place[owners], -1)
        return moved.with_facets(len(source), owners, rows, bias, moved.multipliers.shares)
