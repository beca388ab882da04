"""A cell: the points of a region, with some phases fixed, that meet one conjunction."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounds import sweeps
from milpverify.bounds.balls import TINY
from milpverify.bounds.lagrangian import Rates
from milpverify.bounds.lanes import LANES
from milpverify.bounds.program import BALLS, workspace
from milpverify.bounds.propagate import Bounds
from milpverify.bounds.relaxation import Relaxation

RATES = Rates(0.15, 0.05, 0.15, 0.45, 0.6, margin_growth=0.2, bound_growth=0.02, own_growth=0.15)
WARM_STEPS, COLD_STEPS = 6, 12
ROUNDS = 6
STALL = 0.05  # a round that closes less than this share of the gap is the last
COVER = 0.95  # of the gain that is expected from all bounds, what a round's targets must promise
# A bound is expected to move by this share of its range at first, and by this much however idle it has been.
FIRST_PROGRESS, LEAST_PROGRESS = 0.05, 0.001
MEMORY = 0.7  # how much of that expectation outlasts a round
MOST_TARGETS = 16 * LANES
FIRST_MARGIN_WEIGHT = 0.2  # of the margin in a new target's Lagrangian, where all ranges are near 1
FEEDBACK = 15  # times the margin's own gap, at most, is blamed on other neurons' bounds; the sum may diverge
STACK_BYTES = 100e6  # of multipliers that waiting cells may keep; deeper ones start afresh
SHRINK = 0.75  # the program is rebuilt when this share of its open variables is left


@dataclass(eq=False)
class Cell:
    """Bounds that hold at every violating point of the cell, and the multipliers that proved them.

    `base` has every neuron that was unstable at the `start`, and the conjunction's margins as outputs.
    `view` is what remains of it; `low` and `high` are the view's, and `outer` has the base's bounds as
    of the last rebuild. Row i of `saved` belongs to `targets[i]`, and the last margin's comes last.
    `split` marks the neurons whose sign every view must keep.
    `influence` is what a unit of slack in each neuron's chord costs the margin, and `progress` how far
    each end of each of the base's neurons has moved of late.
    """

    base: Relaxation
    start: Bounds
    outer: Bounds
    split: Bools
    view: Relaxation
    low: Floats
    high: Floats
    targets: Ints
    saved: Floats
    influence: Floats
    open_at_rebuild: int
    progress: Floats
    depth: int = 0
    point: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def root(cls, base: Relaxation, bounds: Bounds) -> "Cell":
        program, (low, high) = base.program, bounds
        high[-program.outputs :] = np.minimum(high[-program.outputs :], 0)
        slopes = np.r_[(base.unstable(low, high) & (high > -low))[program.inputs :], np.ones(BALLS)]
        view = Relaxation(program, base.rows, np.arange(base.size), base.scale)
        targets, saved = np.array([2 * base.size - 2]), slopes[None].astype(np.float32)
        split = np.zeros(base.size, bool)
        return cls(
            base,
            bounds,
            bounds,
            split,
            view,
            low.copy(),
            high.copy(),
            targets,
            saved,
            np.empty(0),
            base.size,
            np.full((base.size, 2), FIRST_PROGRESS),
        )

    @property
    def unstable(self) -> Bools:
        return self.view.unstable(self.low, self.high)

    def full_bounds(self) -> Bounds:
        low, high = self.outer.low.copy(), self.outer.high.copy()
        low[self.view.origin], high[self.view.origin] = self.low, self.high
        return Bounds(low, high)

    def inputs_of(self, step: Floats, view: Relaxation) -> Floats:
        """A point of a view of the base, as a point of the base."""
        point = np.zeros(self.base.program.inputs)
        point[view.origin[: len(step)]] = step
        return point

    def clip(self, low: Floats, high: Floats) -> None:
        """Intersect with a box of the base's inputs."""
        inputs = self.view.origin[: self.view.program.inputs]
        self.low[: len(inputs)] = np.maximum(self.low[: len(inputs)], low[inputs])
        self.high[: len(inputs)] = np.minimum(self.high[: len(inputs)], high[inputs])

    def children(self, variable: int) -> list["Cell"]:
        """A ReLU's two phases, or an input that falls, stays and rises."""
        inputs, low, high = self.view.program.inputs, self.low[variable], self.high[variable]
        parts = [(low, 0.0), (0.0, high)] if variable >= inputs else [(0.0, 0.0), (low, -TINY), (TINY, high)]
        parts = [(start, stop) for start, stop in parts if start <= stop]
        children = []
        for start, stop in parts:
            child = replace(self, low=self.low.copy(), high=self.high.copy(), saved=self.saved.copy())
            child.low[variable], child.high[variable] = start, stop
            child.depth += 1
            if variable >= inputs:
                child.saved[:, variable - inputs] = 0
                child.split = self.split.copy()
                child.split[self.view.origin[variable]] = True
            children.append(child)
        if self.saved.nbytes * self.depth > STACK_BYTES:
            for waiting in children[:-1]:
                waiting.targets, waiting.saved = waiting.targets[-1:], waiting.saved[-1:].copy()
        return children

    def complete(self) -> bool:
        """Bring back the sign of every neuron that conditioning has decided. False if none was missing."""
        missing = self.base.unstable(*self.start) & ~self.base.unstable(*self.full_bounds())
        self.split = self.split | missing
        missing[self.view.origin] = False
        if missing.any():
            self._rebuild()
        return bool(missing.any())

    def branching_neuron(self) -> int:
        score = (self.influence + 1e-9) * (self.high - self.low) ** 0.7 * self._gaps() ** 0.3
        return int(np.where(self.unstable, np.nan_to_num(score), -1).argmax())

    def tighten(self, radii: Floats, rounds: int, deadline: float = np.inf) -> bool:
        """Condition the bounds on the violation until they stall. False if the cell is empty.

        Without rounds only the margin is bounded.
        """
        if (self.low > self.high).any():
            return False
        if self._open() < SHRINK * self.open_at_rebuild and len(self.influence):
            self._rebuild()
        sheet = self.view.sheet(self.low, self.high)
        sweeps.intervals(self.view.program, sheet)
        self.low, self.high = sheet.low[: self.view.size, 0].copy(), sheet.high[: self.view.size, 0].copy()
        if (self.low > self.high).any():
            return False
        if not (rounds and len(self.influence)) and not self._sweep(radii, COLD_STEPS, np.ones(1)):
            return False
        for _ in range(rounds):
            influence, before = self.influence, self._gaps()
            weights, steps = self._aim()
            ends = np.array([self.low, self.high])
            if not self._sweep(radii, steps, weights):
                return False
            self._note_progress(ends)
            if (
                not influence @ self._gaps() < (1 - STALL) * (influence @ before)
                or time.monotonic() > deadline
            ):
                break
        return True

    def _note_progress(self, before: Floats) -> None:
        neuron, end = np.divmod(self.targets[:-1], 2)
        moved = abs(np.array([self.low, self.high]) - before)[end, neuron] / (before[1] - before[0])[neuron]
        place, self.progress = (self.view.origin[neuron], end), self.progress.copy()
        self.progress[place] = MEMORY * self.progress[place] + (1 - MEMORY) * np.nan_to_num(moved)

    def _open(self) -> int:
        inputs = self.view.program.inputs
        return int(self.unstable.sum() + np.count_nonzero(self.high[:inputs] - self.low[:inputs]) // 8)

    def _gaps(self) -> Floats:
        """How far each unstable ReLU's chord is above it at 0."""
        unstable = self.unstable
        return np.where(unstable, -self.low * self.high, 0) / np.where(unstable, self.high - self.low, 1)

    def _sweep(self, radii: Floats, steps: int, weights: Floats) -> bool:
        view, program = self.view, self.view.program
        sheet, influence = view.sheet(self.low, self.high), np.zeros((view.size, LANES))
        self.saved[-1, -BALLS - 1] = 0
        arguments = (self.low, self.high, self.targets, self.saved, weights, influence)
        feasible = sweeps.condition(program, view.fast, workspace(program), radii, steps, RATES, *arguments)
        self.influence = influence.sum(axis=1)
        self.point = self.inputs_of(sheet.value[: program.inputs, LANES - 1], view)
        return feasible

    def _aim(self) -> tuple[Floats, int]:
        """Choose the round's targets. Returns how much each matters to the margin, and the steps due."""
        program, unstable = self.view.program, self.unstable
        inputs, neurons = program.inputs, np.flatnonzero(unstable)
        low, high = self.low[neurons], self.high[neurons]
        width = np.repeat(high - low, 2)
        # The gap is -low * high / (high - low), and these are its derivatives.
        weights = (self.influence[neurons] * np.array([high, low]) ** 2).T.ravel() / width**2
        priority = weights * width * (self.progress[self.view.origin[neurons]].ravel() + LEAST_PROGRESS)
        order = np.argsort(-priority)
        covered = np.cumsum(priority[order])
        count = np.searchsorted(covered, COVER * covered[-1]) + 2 if len(order) else 1
        chosen = np.sort(order[: min(-(-count // LANES) * LANES, MOST_TARGETS) - 1])
        total = weights[chosen] @ width[chosen]
        weights = weights[chosen] * (min(1, -FEEDBACK * self.low[-1] / total) if total > 0 else 0)
        targets = 2 * neurons[chosen // 2] + chosen % 2
        targets = np.append(targets, 2 * self.view.size - 2)
        place = np.searchsorted(self.targets, targets)
        new = self.targets[place] != targets
        self.saved, self.targets = self.saved[np.where(new, -1, place)], targets
        if new.any():
            self.saved[new, :-BALLS] *= np.where(unstable[inputs:], 1, FIRST_MARGIN_WEIGHT)
            self.saved[new, -BALLS - 1] = FIRST_MARGIN_WEIGHT
            self.saved[new, targets[new] // 2 - inputs] = 0
        return np.append(weights, 1.0), COLD_STEPS if 2 * new.sum() > len(new) else WARM_STEPS

    def _rebuild(self) -> None:
        """Drop what has been decided, and carry the multipliers over."""
        old, base = self.view, self.base
        self.outer, self.open_at_rebuild = self.full_bounds(), self._open()
        pinned = self.split.copy()
        pinned[-base.program.outputs :] = True
        view = self.view = base.reduced(*self.outer, pinned)
        self.low, self.high = self.outer.low[view.origin], self.outer.high[view.origin]
        was, now = np.full(base.size, -1), np.full(base.size, -1)
        was[old.origin], now[view.origin] = np.arange(old.size), np.arange(view.size)
        source = was[view.origin]
        self.influence = np.where(source >= 0, self.influence[source], 0)
        columns = np.append(source[view.program.inputs :], old.size + np.arange(BALLS)) - old.program.inputs
        moved = now[old.origin[self.targets // 2]]
        self.saved = np.ascontiguousarray(self.saved[moved >= 0][:, columns.clip(0)] * (columns >= 0))
        self.targets = (2 * moved + self.targets % 2)[moved >= 0]
