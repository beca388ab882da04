"""A branch: the points of the region, with some phases fixed, that meet one conjunction."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.balls import Balls
from milpverify.bounding.methods import Cell
from milpverify.bounding.reduction import reduce
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.vertices import has_vertices
from milpverify.bounding.warm_start import MARGIN, WarmStart

FALLING = 1 << 40
"""The id of an input's falling half is that of the input less this, so that a branch's ids stay in order."""


class Base(NamedTuple):
    """What views are made from: the neurons that were unstable at the `start`, and the conjunction's margins.

    `bounds` are as of the last view, which had `open_size` unstable neurons and free inputs. Every view keeps
    the `pinned` neurons: the margins, and those whose sign is a condition that the others do not imply.
    """

    relaxation: Relaxation
    start: Bounds
    bounds: Bounds
    pinned: Bools
    open_size: float = inf


class Optimum(NamedTuple):
    """What the last round of conditioning found for each variable of the view."""

    coefficients: Floats  # in the margin's bound
    values: Floats  # at the minimiser of the margin's bound
    mean_values: Floats  # over the minimisers of all targets in the margin's batch
    influence: Floats  # what a unit of the neuron's gap costs the margin, also by way of other bounds


@dataclass(eq=False)
class Branch(Cell):
    """A cell of one conjunction, whose margins have the upper bound 0.

    `allowance` is for the rounding of each row, as of the last interval arithmetic. `flat` is the view with
    its stable neurons substituted, once facets have needed it. A method may use this many `threads`.
    """

    base: Base
    warm: WarmStart
    optimum: Optimum | None = None
    allowance: Floats | None = None
    flat: Relaxation | None = None
    threads: int = 1

    @classmethod
    def of(cls, root: Relaxation, bounds: Bounds, margins: Bools, balls: Balls) -> "Branch":
        """The points within bounds on the root's variables at which all of these margins are met."""
        relaxation = reduce(root, bounds, margins, rescale=True)
        bounds, pinned = relaxation.carry(bounds), margins[relaxation.origin]
        bounds.high[pinned] = np.minimum(bounds.high[pinned], 0)
        view, base = (
            replace(relaxation, origin=np.arange(relaxation.size)),
            Base(relaxation, bounds, bounds, pinned),
        )
        return cls(view, bounds.copy(), balls, None, base, WarmStart.first(view, bounds))

    @property
    def ids(self) -> Ints:
        """For each variable of the view, its index among the values of the root's circuit."""
        return self.base.relaxation.origin[self.view.origin]

    @property
    def input_ids(self) -> Ints:
        """For each input of the view, the root's input that it is, or is a half of."""
        return self.ids[: self.view.inputs] % FALLING

    @property
    def margin_bound(self) -> float:
        """The lower bound of the margin that the branch steers by. Above 0, the branch is empty."""
        return float(self.bounds.low[MARGIN])

    @property
    def box(self) -> Bounds:
        """The bounds on the inputs. Writing to them changes the branch's own."""
        return Bounds(self.bounds.low[: self.view.inputs], self.bounds.high[: self.view.inputs])

    @property
    def moves_both_ways(self) -> Bools:
        return (self.box.low < 0) & (self.box.high > 0)

    @property
    def gains_by_halving(self) -> bool:
        """Whether facets from the ball's vertices wait only for `halve_inputs`."""
        return has_vertices(self.view, self.balls) and bool(self.moves_both_ways.any())

    @property
    def gaps(self) -> Floats:
        return self.view.kinds.gaps(*self.bounds)

    def base_bounds(self) -> Bounds:
        bounds = self.base.bounds.copy()
        bounds.low[self.view.origin], bounds.high[self.view.origin] = self.bounds
        return bounds

    def adopt(self, bounds: Bounds) -> None:
        """Take tighter bounds on all of the base's variables, and enforce the signs that they decide."""
        was_unstable, origin = self.unstable, self.view.origin
        self.base, self.bounds = (
            self.base._replace(bounds=bounds),
            Bounds(bounds.low[origin], bounds.high[origin]),
        )
        self.forget_slopes(was_unstable)
        self.restore_signs()

    def forget_slopes(self, was_unstable: Bools) -> None:
        """The multiplier of a neuron that has become stable was an α, and starts again as a β."""
        self.warm.multipliers.neurons[:, np.flatnonzero(was_unstable & ~self.unstable) - self.view.inputs] = 0

    def copy(self) -> "Branch":
        return replace(self, bounds=self.bounds.copy(), warm=self.warm.copy())

    def restricted(self, ids: Ints, bounds: Bounds) -> "Branch":
        """A branch with arrays of its own, in which these variables have these bounds, unscaled."""
        child = self.copy()
        variables, inputs = np.searchsorted(self.ids, ids), self.view.inputs
        origins, pinned = self.view.origin[variables], self.base.pinned.copy()
        scale = self.base.relaxation.scale[origins]
        child.bounds.low[variables], child.bounds.high[variables] = bounds.low / scale, bounds.high / scale
        # A split neuron's sign is enforced from now on. Its multiplier was an α, and starts again as a β.
        is_neuron = variables >= inputs
        pinned[origins[is_neuron]] = True
        child.warm.multipliers.neurons[:, variables[is_neuron] - inputs] = 0
        child.base = self.base._replace(pinned=pinned)
        return child

    def halve_inputs(self) -> None:
        """Write each input that may move both ways as the sum of a falling and a rising half.

        Every point is still in the balls, with one half at 0.
        """
        both_ways = np.flatnonzero(self.moves_both_ways)
        base, count = self.base, len(both_ways)
        relaxation, source = (
            base.relaxation.with_halves(self.view.origin[both_ways]),
            self.view.origin[both_ways],
        )
        relaxation.origin[:count] -= FALLING
        order = np.r_[source, : base.relaxation.size]
        start, bounds = (Bounds(low[order], high[order]) for low, high in (base.start, self.base_bounds()))
        for each in (start, bounds):
            each.high[:count] = each.low[count + source] = 0
        self.base = Base(relaxation, start, bounds, base.pinned[order], base.open_size)
        old = replace(self.view, origin=self.view.origin + count)
        # A facet that read a whole input would now read only its rising half.
        self.view, self.warm = old, self.warm.without_facets()._replace(progress=self.warm.progress[order])
        self._rebuild()

    def shrink(self) -> None:
        """Drop what has been decided from the view, if that is much."""
        free_inputs = np.count_nonzero(self.box.high - self.box.low)
        open_size = self.unstable.sum() + free_inputs / tuning.INPUTS_PER_NEURON
        if open_size < tuning.REBUILD_SHARE * self.base.open_size:
            self.base = self.base._replace(bounds=self.base_bounds(), open_size=open_size)
            if self.optimum:
                self._rebuild()

    def restore_signs(self) -> bool:
        """Bring back each neuron that conditioning has decided, and say whether that changed the view.

        Such a sign holds at every violating point, but a linear program needs the neuron's row to use it.
        """
        bounds, kinds = self.base_bounds(), self.base.relaxation.kinds
        pinned = self.base.pinned | (kinds.unstable(*self.base.start) & ~kinds.unstable(*bounds))
        self.base = self.base._replace(bounds=bounds, pinned=pinned)
        if changed := bool(pinned.sum() > pinned[self.view.origin].sum()):
            self._rebuild()
        return changed

    def _rebuild(self) -> None:
        old, view = self.view, reduce(self.base.relaxation, self.base.bounds, self.base.pinned)
        was, now = np.full((2, self.base.relaxation.size), -1)
        was[old.origin], now[view.origin] = np.arange(old.size), np.arange(view.size)
        source, place = was[view.origin], now[old.origin]
        if self.optimum:
            self.optimum = Optimum(*(np.where(source >= 0, known[source], 0) for known in self.optimum))
        self.warm = self.warm.moved(old, self.bounds, view.inputs, source, place)
        self.view, self.bounds, self.allowance, self.flat = view, view.carry(self.base.bounds), None, None
