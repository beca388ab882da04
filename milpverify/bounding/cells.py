"""A cell: the points of a region, with some phases fixed, that meet one conjunction."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.balls import TINY
from milpverify.bounding.program import TAIL, Facets, Rows, product
from milpverify.bounding.propagate import Bounds
from milpverify.bounding.relaxation import Relaxation

FIRST_PROGRESS = 0.05  # the share of its range by which a bound is expected to move at first
STACK_BYTES = 100e6  # that waiting cells may keep of their multipliers and facets, and as much of the rest
BYTES_EACH = 80  # what that rest takes for each variable
SHRINK = 0.75  # the view is rebuilt when this share of its open variables is left


class Optimum(NamedTuple):
    """The margin's last bound, over the view: its coefficients, its minimiser, and all targets' mean one."""

    coefficients: Floats
    values: Floats
    typical: Floats


class Split(NamedTuple):
    """New bounds on a variable of the base."""

    variable: int
    low: float
    high: float


@dataclass(eq=False)
class Cell:
    """Bounds that hold at every violating point of the cell, and the multipliers that proved them.

    `base` has the neurons that were unstable at the `start`, then the conjunction's margins. `outer` is
    its bounds as of the last rebuild, `pinned` marks the neurons that every view must keep, and `progress`
    is how far each of their ends has moved of late.

    `view` is what remains of the base, within `low` and `high` and below the `facets`. `flat` is the view
    without its linear neurons, once facets have needed it. A target is 2 * variable for a lower bound and
    one more for an upper bound; the last is the last margin's lower bound. Each has a row of multipliers
    in `saved`. `influence` is what a unit of slack in each chord costs that margin.

    Deep in a large search, `anchor` is an ancestor from which the splits in `path` lead here.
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
    facets: Facets
    flat: Relaxation | None = None
    influence: Floats = field(default_factory=lambda: np.empty(0))
    optimum: Optimum = Optimum(*np.empty((3, 0)))
    depth: int = 0
    open_at_rebuild: float = np.inf
    anchor: "Cell | None" = None
    path: tuple[Split, ...] = ()
    pending: tuple[Split, ...] = ()

    @classmethod
    def root(cls, base: Relaxation, bounds: Bounds) -> "Cell":
        (low, high), size = bounds, base.size
        margins = np.arange(size) >= size - base.program.outputs
        high[margins] = np.minimum(high[margins], 0)
        slopes = (base.unstable(low, high) & (high > -low))[base.program.inputs :]
        saved = np.r_[slopes, np.ones(TAIL)][None].astype(np.float32)
        view, progress = replace(base, origin=np.arange(size)), np.full((size, 2), FIRST_PROGRESS)
        targets = np.array([2 * size - 2])
        return cls(
            base,
            bounds,
            bounds,
            margins,
            progress,
            view,
            low.copy(),
            high.copy(),
            targets,
            saved,
            Facets.none(size),
        )

    @property
    def neurons(self) -> int:
        """How many columns of `saved` come before the facets'. The last margin's is the last of them."""
        return self.view.size - self.view.program.inputs

    @property
    def shares(self) -> Floats:
        """The facets' columns of `saved`."""
        return self.saved[:, self.neurons : -TAIL]

    @property
    def owners(self) -> Ints:
        """The ReLU of each facet."""
        return np.repeat(np.arange(self.view.size), np.diff(self.facets.spans))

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
        """The neuron whose chord costs most, the more so if the relaxation's optimum strays from its ReLU.

        Its width counts too, as a split narrows those that follow.
        """
        view, values, gaps = self.view, self.optimum.values, self.gaps
        excess = values - np.maximum(product(view.rows, values) + view.program.bias, 0)
        strayed = excess.clip(0) / (gaps + 1e-300) + 0.06
        score = (self.influence + 1e-9) * (self.high - self.low) ** 0.7 * gaps**0.3 * strayed**0.5
        return int(np.where(self.unstable, np.nan_to_num(score), -1).argmax())

    def children(self, variable: int) -> list["Cell"]:
        """A ReLU's two phases, or an input that stays, falls and rises. Each must `resume` before use.

        All but the last will wait. The deeper they lie, the less they keep meanwhile: first the multipliers
        and facets go, and then everything but the splits since the anchor.
        """
        inputs, low, high = self.view.program.inputs, self.low[variable], self.high[variable]
        parts = [(low, 0.0), (0.0, high)] if variable >= inputs else [(0.0, 0.0), (low, -TINY), (TINY, high)]
        splits = [Split(int(self.view.origin[variable]), *part) for part in parts]
        anchor = self.anchor or (self if BYTES_EACH * self.view.size * self.depth > STACK_BYTES else None)
        children = []
        for split in splits:
            path = (*self.path, split) if anchor else ()
            source, pending = (anchor, path) if anchor and split is not splits[-1] else (self, (split,))
            children.append(replace(source, depth=self.depth + 1, anchor=anchor, path=path, pending=pending))
        if (
            not anchor
            and (self.saved.nbytes + 2 * self.facets.rows.weights.nbytes) * self.depth > STACK_BYTES
        ):
            for waiting in children[:-1]:
                waiting.targets, waiting.facets = waiting.targets[-1:], Facets.none(self.view.size)
                waiting.saved = np.hstack([waiting.saved[-1:, : self.neurons], waiting.saved[-1:, -TAIL:]])
        return children

    def resume(self) -> "Cell":
        """Make the pending splits, on arrays of the cell's own."""
        if self.pending:
            inputs, self.pinned = self.view.program.inputs, self.pinned.copy()
            self.low, self.high, self.saved = self.low.copy(), self.high.copy(), self.saved.copy()
            for origin, start, stop in self.pending:
                [variable] = np.flatnonzero(self.view.origin == origin)
                self.low[variable], self.high[variable] = start, stop
                if variable >= inputs:
                    self.pinned[origin], self.saved[:, variable - inputs] = True, 0
            self.pending = ()
        return self

    def shrink(self) -> None:
        """Drop what has been decided from the view, if that is much."""
        inputs = self.view.program.inputs
        still_open = self.unstable.sum() + np.count_nonzero(self.high[:inputs] - self.low[:inputs]) / 8
        if still_open < SHRINK * self.open_at_rebuild:
            self.outer, self.open_at_rebuild = self.full_bounds(), still_open
            if len(self.influence):
                self._rebuild()

    def complete(self) -> None:
        """Bring back the sign of every neuron that conditioning has decided."""
        self.outer = self.full_bounds()
        self.pinned = self.pinned | (self.base.unstable(*self.start) & ~self.base.unstable(*self.outer))
        if self.pinned.sum() > self.pinned[self.view.origin].sum():
            self.anchor, self.path = None, ()  # the new view may have neurons that the anchor's lacks
            self._rebuild()

    def set_facets(self, multipliers: Floats, owners: Ints, rows: Rows, bias: Floats, shares: Floats) -> None:
        """Replace the facets by these, but for those whose owner is -1, and the neurons' multipliers too."""
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        counts = np.diff(rows.starts)[order]
        starts = np.append(0, counts.cumsum())
        entries = np.repeat(rows.starts[order] - starts[:-1], counts) + np.arange(starts[-1])
        spans = np.searchsorted(owners[order], np.arange(self.view.size + 1))
        self.facets = Facets(spans, Rows(starts, rows.columns[entries], rows.weights[entries]), bias[order])
        self.saved = np.ascontiguousarray(np.hstack([multipliers, shares[:, order], self.saved[:, -TAIL:]]))

    def _rebuild(self) -> None:
        """Make a new view. Multipliers carry over, and so do the facets that read no substituted neuron."""
        old, view = self.view, self.base.reduced(*self.outer, self.pinned)
        was, now = np.full((2, self.base.size), -1)
        was[old.origin], now[view.origin] = np.arange(old.size), np.arange(view.size)
        source, place = was[view.origin], now[old.origin]
        self.influence, *optimum = (
            np.where(source >= 0, known[source], 0) for known in (self.influence, *self.optimum)
        )
        self.optimum = Optimum(*optimum)
        moved = place[self.targets // 2]
        self.targets, self.saved = (2 * moved + self.targets % 2)[moved >= 0], self.saved[moved >= 0]
        columns, shares = source[view.program.inputs :] - old.program.inputs, self.shares

        _, rows, bias = self.facets
        zero = (self.high <= 0) & (old.program.relu | (self.low >= 0))
        lost = np.append(0, ((place < 0) & ~zero)[rows.columns].cumsum())[rows.starts]
        owners = np.where((np.diff(lost) == 0) & self.unstable[self.owners], place[self.owners], -1)
        rows = Rows(rows.starts, place[rows.columns].clip(0), rows.weights * ~zero[rows.columns])
        self.view, self.flat, (self.low, self.high) = view, None, view.carry(*self.outer)
        self.set_facets(self.saved[:, columns.clip(0)] * (columns >= 0), owners, rows, bias, shares)
