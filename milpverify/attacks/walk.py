"""The exact optimum in one activation pattern, repeated across the walls that hold it back."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.cell import Cell, Frame, Rows, pattern_at, unit_rows
from milpverify.attacks.linear import cheapest_move, dot, room_against, size
from milpverify.attacks.programs import FEASIBILITY, program_for
from milpverify.problem import Problem
from milpverify.properties import Conjunction
from milpverify.regions import Cost, Norm

# Walls given to a program at first, and at most after each solve. Few walls of a cell ever bind.
FIRST_WALLS, MORE_WALLS = 12, 32
# Crossing walls stops once it gains less than this share, a hundredth of the default gap.
PROGRESS = 1e-6
# Walls beyond which the margin falls faster that are weighed at a time, and how often one is leapt.
RIDGES, LEAPS = 12, 4
# Tangents that may stand in for a ball that is not the objective's.
TANGENTS = 60
# By how much, as a share of the step, a witness may have to overshoot the boundary to replay.
NUDGES = (0.0, 5e-7, 2e-6, 6e-6, 1.5e-5, 4e-5, 1e-4, 1e-3, 1e-2)


class Stop(NamedTuple):
    """A cell's optimum, with the rows of its program, their multipliers, and the walls that hold it back."""

    cell: Cell
    u: Floats
    value: float
    rows: Rows
    pressure: Floats
    binding: Ints


class Walk:
    """Minimises a norm over one conjunction, moving only the inputs in `support`."""

    def __init__(
        self,
        problem: Problem,
        norm: Norm | None,
        start: Floats,
        conjunction: Conjunction,
        support: Bools,
        deadline: float,
    ) -> None:
        self.problem, self.norm, self.conjunction, self.deadline = problem, norm, conjunction, deadline
        region = problem.region
        base = np.clip(region.centre, region.low, region.high)
        free = np.flatnonzero(support & (region.low < region.high))
        self.start, origin = base.copy(), base.copy()
        self.start[free], origin[free] = np.clip(start, region.low, region.high)[free], region.centre[free]
        self._forced = np.abs(region.weights * (origin - region.centre))
        self._scale = (
            float(Cost(False, "linf" if norm == "linf" else "l2").of(region, self.start)) or self._guess()
        )
        self.frame = Frame(origin, free, self._scale / region.weights[free])
        self._low, self._high = self.frame.coordinates(region.low), self.frame.coordinates(region.high)

    def _guess(self) -> float:
        """The size of a step, for a start at the centre: the distance to the linearised boundary."""
        region, circuit = self.problem.region, self.problem.circuit
        frame = Frame(self.start, np.arange(circuit.inputs), 1 / region.weights)
        limits = Cell(circuit, frame, pattern_at(circuit, self.start)).goal(self.conjunction).limits
        widest = (region.weights * (region.high - region.low)).max()
        return float(min(-limits.min(initial=0.0), widest)) or 1.0

    def optimum(self, crossings: int) -> Stop | None:
        stop = self._settle(
            self.frame.coordinates(self.start), pattern_at(self.problem.circuit, self.start), crossings
        )
        for _ in range(min(crossings, LEAPS)):
            if stop is None or self.norm is None or (u := self._over_ridge(self.norm, stop)) is None:
                break
            active = pattern_at(self.problem.circuit, self.frame.point(u))
            beyond = self._settle(u, active, crossings, must_violate=True)
            if beyond is None or beyond.value >= stop.value * (1 - PROGRESS):
                break
            stop = beyond
        return stop

    def _settle(self, near: Floats, active: Bools, crossings: int, must_violate: bool = False) -> Stop | None:
        """A local optimum. If the cell holds no violation, the margin is lowered first."""
        cell = Cell(self.problem.circuit, self.frame, active)
        stop = self._solve(self.norm, cell, near)
        if stop is None and self.norm is not None and not must_violate:
            stop = self._cross(None, self._solve(None, cell, near), crossings)
            if stop is None or stop.value > FEASIBILITY:
                return None
            stop = self._solve(self.norm, stop.cell, stop.u)
        return self._cross(self.norm, stop, crossings)

    def _cross(self, norm: Norm | None, stop: Stop | None, crossings: int) -> Stop | None:
        for _ in range(crossings):
            if stop is None or not stop.binding.size or (norm is None and stop.value < -NUDGES[-3]):
                break
            active = stop.cell.active.copy()
            active[stop.binding] ^= True
            across = self._solve(norm, Cell(self.problem.circuit, self.frame, active), stop.u)
            if across is None or across.value >= stop.value:
                break
            gain, stop = stop.value - across.value, across
            if gain < PROGRESS * (stop.value if norm else 1.0):
                break
        return stop

    def _solve(self, norm: Norm | None, cell: Cell, near: Floats, depth: float = 0.0) -> Stop | None:
        """The cell's optimum among points at least `depth` inside the goal."""
        if time.monotonic() >= self.deadline:
            return None
        goal = cell.goal(self.conjunction)
        rows = goal._replace(limits=goal.limits - depth * goal.matrix.any(axis=1))
        program = program_for(norm, rows, self._low, self._high, self._forced.max() / self._scale)
        # What each row of the program stands for: a wall, or 0 for the rest.
        known: Ints = np.zeros(len(goal.limits), int)
        walls = cell.beyond(near, -1e-6, len(near), known, FIRST_WALLS)
        cuts: list[Rows] = []
        while True:
            for added in [*cuts, cell.walls(walls)] if walls.size else cuts:
                program.add(added)
                rows = rows.join(added)
            known = np.concatenate([known, np.zeros(len(cuts), int), walls])
            found = program.solve(self.deadline)
            if found is None:
                return None
            walls = cell.beyond(found.u, FEASIBILITY, MORE_WALLS, known)
            spent = (known == 0).sum() - len(goal.limits)
            cuts = list(self._tangents(norm, found.u)) if spent < TANGENTS else []
            if not walls.size and not cuts:
                binding = known[(found.pressure > FEASIBILITY) & (known > 0)]
                return Stop(cell, found.u, found.value, rows, found.pressure, binding)

    def _over_ridge(self, norm: Norm, stop: Stop) -> Floats | None:
        """Where the optimum would move if one more wall were crossed, if that promises to be cheaper.

        The rows, summed with their multipliers, make one row with the same optimum. Each ridge bends it.
        """
        count = len(self.conjunction.offset)
        shares = (stop.pressure / stop.rows.lengths)[:count]
        bends = stop.cell.ridges(self.conjunction, shares, stop.u, RIDGES)
        if not len(bends.limits):
            return None
        gradient = stop.pressure @ stop.rows.matrix + bends.matrix
        limits = stop.pressure @ stop.rows.limits + bends.limits
        base = np.clip(0.0, self._low, self._high)
        slope, room = np.abs(gradient), room_against(gradient, self._low - base, self._high - base)
        need = np.maximum(gradient @ base - limits, 0)
        points = base - np.copysign(cheapest_move(norm, slope, room, need), gradient)
        values = np.where(dot(slope, room) >= need, size(norm, points), np.inf)
        return points[values.argmin()] if values.min() < stop.value * (1 - 10 * PROGRESS) else None

    def _tangents(self, norm: Norm | None, u: Floats) -> Iterator[Rows]:
        """Rows that cut u off from the region's balls, if it is outside. They aim slightly inside."""
        region, length = self.problem.region, np.linalg.norm(u)
        l1 = (region.l1 - self._forced.sum()) / self._scale
        l2 = max(region.l2**2 - self._forced @ self._forced, 0.0) ** 0.5 / self._scale
        if norm != "l1" and np.abs(u).sum() > l1:
            yield unit_rows(np.sign(u)[None], np.array([l1 * (1 - PROGRESS)]))
        if norm not in ("l2", "l2sq") and length > l2:
            yield unit_rows(u[None], np.array([length * l2 * (1 - PROGRESS)]))

    def witness(self, stop: Stop) -> Floats | None:
        """The first point that replays, of ones ever further past the boundary."""
        region = self.problem.region
        for u in self._nudged(stop):
            # A solver's zero may be a rounding error, which a count would take for a change.
            x = self.frame.point(np.where(np.abs(u) > 2 * FEASIBILITY, u, 0.0))
            witness = self.problem.accept(np.clip(x, region.low, region.high))
            if witness is not None:
                return witness
        return None

    def _nudged(self, stop: Stop) -> Iterator[Floats]:
        if self.norm is None:
            if stop.value <= NUDGES[1]:
                yield stop.u
            return
        goal = stop.cell.goal(self.conjunction)
        # A longer step is the cheap way in, where it works. Otherwise the cell is solved again.
        for nudge in NUDGES[:4]:
            yield stop.u * (1 + nudge)
        deep = self._solve(None, stop.cell, stop.u)
        if deep is None or deep.value >= 0:
            return
        reach = float(np.abs(goal.matrix @ stop.u).max()) or 1.0
        for nudge in NUDGES[1:]:
            inside = self._solve(self.norm, stop.cell, stop.u, nudge * reach)
            if inside is None:
                break
            yield inside.u
        yield deep.u


def cheapest_on_support(
    problem: Problem,
    norm: Norm | None,
    start: Floats,
    conjunction: Conjunction,
    support: Bools | Ints,
    deadline: float,
    crossings: int = 20,
) -> Floats | None:
    """A witness that moves only the inputs in `support` (a mask or indices), or None if none is found.

    It has the least norm in the activation pattern of `start`, or in a better one up to `crossings`
    cells away. Without a norm it has the lowest largest margin instead. Inputs that the region's box
    keeps away from the centre move as little as they must.
    """
    mask = np.zeros(len(start), bool)
    mask[support] = True
    with np.errstate(all="ignore"):
        walk = Walk(problem, norm, start, conjunction, mask, deadline)
        if not walk.frame.free.size or not len(conjunction.offset):
            return problem.accept(np.clip(problem.region.centre, problem.region.low, problem.region.high))
        stop = walk.optimum(crossings)
        return None if stop is None else walk.witness(stop)
