"""A cell: the points of a region, with some phases fixed, that meet one conjunction."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounds.balls import TINY
from milpverify.bounds.program import TAIL, Rows
from milpverify.bounds.propagate import Bounds, intervals
from milpverify.bounds.relaxation import Relaxation

FIRST_PROGRESS = 0.05  # the share of its range by which a bound is expected to move at first
STACK_BYTES = 100e6  # of multipliers that waiting cells may keep; deeper ones start afresh
SHRINK = 0.75  # the view is rebuilt when this share of its open variables is left
LAST_MARGIN = -TAIL - 1  # the column of `saved` that holds the last margin's multiplier


class Optimum(NamedTuple):
    """The margin's last bound, over the view: its coefficients, its minimiser, and all targets' mean one."""

    coefficients: Floats
    values: Floats
    typical: Floats


@dataclass(eq=False)
class Cell:
    """Bounds that hold at every violating point of the cell, and the multipliers that proved them.

    `base` has the neurons that were unstable at the `start`, then the `cuts`, then the conjunction's
    margins. `outer` is its bounds as of the last rebuild, `pinned` marks the neurons that every view
    must keep, and `progress` is how far each of their ends has moved of late.

    `view` is what remains of the base, within `low` and `high`. A target is 2 * variable for a lower
    bound and one more for an upper bound; the last is the last margin's lower bound. Each has a row of
    multipliers in `saved`. `influence` is what a unit of slack in each chord costs that margin.
    """

    base: Relaxation
    start: Bounds
    outer: Bounds
    pinned: Bools
    progress: Floats
    view: Relaxation
    low: Floats
    high: Floats
    targets: Ints
    saved: Floats
    influence: Floats = field(default_factory=lambda: np.empty(0))
    optimum: Optimum = Optimum(*np.empty((3, 0)))
    cuts: Ints = field(default_factory=lambda: np.empty(0, int))
    depth: int = 0
    open_at_rebuild: float = np.inf

    @classmethod
    def root(cls, base: Relaxation, bounds: Bounds) -> "Cell":
        (low, high), size = bounds, base.size
        margins = np.arange(size) >= size - base.program.outputs
        high[margins] = np.minimum(high[margins], 0)
        slopes = (base.unstable(low, high) & (high > -low))[base.program.inputs :]
        saved = np.r_[slopes, np.ones(TAIL)][None].astype(np.float32)
        view, progress = replace(base, origin=np.arange(size)), np.full((size, 2), FIRST_PROGRESS)
        targets = np.array([2 * size - 2])
        return cls(base, bounds, bounds, margins, progress, view, low.copy(), high.copy(), targets, saved)

    @property
    def unstable(self) -> Bools:
        return self.view.unstable(self.low, self.high)

    @property
    def gaps(self) -> Floats:
        """How far each unstable ReLU's chord is above it at 0."""
        unstable = self.unstable
        return np.where(unstable, -self.low * self.high, 0) / np.where(unstable, self.high - self.low, 1)

    @property
    def unpaid(self) -> Bools:
        """The view's inputs that may change or not."""
        low, high = self.low[: self.view.program.inputs], self.high[: self.view.program.inputs]
        return (low <= 0) & (high >= 0) & (low < high)

    @property
    def paid(self) -> int:
        """How many inputs must change."""
        return int(((self.low > 0) | (self.high < 0))[: self.view.program.inputs].sum())

    def full_bounds(self) -> Bounds:
        low, high = self.outer.low.copy(), self.outer.high.copy()
        low[self.view.origin], high[self.view.origin] = self.low, self.high
        return Bounds(low, high)

    def on_base(self, values: Floats) -> Floats:
        """Values of the view's first variables, spread over the base's with zeros between."""
        spread = np.zeros(self.base.size)
        spread[self.view.origin[: len(values)]] = values
        return spread

    def clip(self, low: Floats, high: Floats) -> None:
        """Intersect with a box of the base's inputs."""
        inputs = self.view.origin[: self.view.program.inputs]
        self.low[: len(inputs)] = np.maximum(self.low[: len(inputs)], low[inputs])
        self.high[: len(inputs)] = np.minimum(self.high[: len(inputs)], high[inputs])

    def branching_neuron(self) -> int:
        """The neuron whose chord costs most. Its width counts too, as a split narrows those that follow."""
        score = (self.influence + 1e-9) * (self.high - self.low) ** 0.7 * self.gaps**0.3
        return int(np.where(self.unstable, np.nan_to_num(score), -1).argmax())

    def children(self, variable: int) -> list["Cell"]:
        """A ReLU's two phases, or an input that stays, falls and rises."""
        inputs, low, high = self.view.program.inputs, self.low[variable], self.high[variable]
        parts = [(low, 0.0), (0.0, high)] if variable >= inputs else [(0.0, 0.0), (low, -TINY), (TINY, high)]
        pinned = self.pinned.copy()
        pinned[self.view.origin[variable]] = variable >= inputs
        children = []
        for start, stop in parts:
            child = replace(self, low=self.low.copy(), high=self.high.copy(), saved=self.saved.copy())
            child.low[variable], child.high[variable], child.pinned = start, stop, pinned
            child.depth += 1
            if variable >= inputs:
                child.saved[:, variable - inputs] = 0
            children.append(child)
        if self.saved.nbytes * self.depth > STACK_BYTES:
            for waiting in children[:-1]:
                waiting.targets, waiting.saved = waiting.targets[-1:], waiting.saved[-1:].copy()
        return children

    def shrink(self) -> None:
        """Drop what has been decided from the view, if that is much."""
        inputs = self.view.program.inputs
        still_open = self.unstable.sum() + np.count_nonzero(self.high[:inputs] - self.low[:inputs]) / 8
        if still_open < SHRINK * self.open_at_rebuild:
            self.outer, self.open_at_rebuild = self.full_bounds(), still_open
            if len(self.influence):
                self._rebuild(self.view.origin)

    def complete(self) -> None:
        """Bring back the sign of every neuron that conditioning has decided."""
        self.outer = self.full_bounds()
        self.pinned = self.pinned | (self.base.unstable(*self.start) & ~self.base.unstable(*self.outer))
        if self.pinned.sum() > self.pinned[self.view.origin].sum():
            self._rebuild(self.view.origin)

    def extend(self, dropped: Ints, rows: Rows, bias: Floats, multipliers: Floats) -> None:
        """Drop some cuts, and add rows that are at most 0, with their first multipliers in the margin."""
        bounds, count = self.full_bounds(), len(self.cuts) - len(dropped) + len(bias)
        base = self.base = self.base.edited(dropped, rows, bias)
        new, margins = base.origin < 0, base.size - base.program.outputs

        def moved(known: Any, filler: float) -> Any:
            result = known[base.origin]
            result[new] = filler
            return result

        self.start = Bounds(moved(self.start.low, -np.inf), moved(self.start.high, 0))
        self.outer = intervals(base, Bounds(moved(bounds.low, -np.inf), moved(bounds.high, 0)))
        self.pinned, self.progress = moved(self.pinned, True), moved(self.progress, 0)
        self.cuts = np.arange(margins - count, margins)
        places = np.full(len(bounds.low), -1)
        places[base.origin[~new]] = np.flatnonzero(~new)
        self._rebuild(places[self.view.origin])
        columns = np.flatnonzero(new[self.view.origin]) - self.view.program.inputs
        self.saved[:, columns] = np.outer(np.append(abs(self.saved[:-1, LAST_MARGIN]), 1), multipliers)

    def _rebuild(self, origin: Ints) -> None:
        """Make a new view and carry the multipliers over. The old one's variables are at `origin`, or -1."""
        old, view = self.view, self.base.reduced(*self.outer, self.pinned)
        self.view, (self.low, self.high) = view, view.carry(*self.outer)
        was, now = np.full((2, self.base.size + 1), -1)
        was[origin], now[view.origin] = np.arange(old.size), np.arange(view.size)
        source = was[view.origin]
        self.influence = np.where(source >= 0, self.influence[source], 0)
        columns = np.append(source[view.program.inputs :], old.size + np.arange(TAIL)) - old.program.inputs
        moved = now[origin[self.targets // 2]]
        self.saved = np.ascontiguousarray(self.saved[moved >= 0][:, columns.clip(0)] * (columns >= 0))
        self.targets = (2 * moved + self.targets % 2)[moved >= 0]
