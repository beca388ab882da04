"""The exact optimum in one activation pattern, repeated across the walls that hold it back.

Within a pattern the circuit is affine, so the optimum is that of a convex program. A wall is where one ReLU
switches. A ridge is a wall beyond which the margin falls faster, though it rises on the way there.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.descent import approach
from milpverify.attacks.linear import cheapest_move, dot, room_against, size
from milpverify.attacks.pattern import Halfspaces, Pattern, Subspace, phases_at, unit_rows
from milpverify.attacks.programs import FEASIBILITY, program_for
from milpverify.attacks.space import Candidates, SearchSpace
from milpverify.problem import Problem
from milpverify.properties import Conjunction
from milpverify.regions import Cost, Norm

# Crossing walls stops once it gains less than this share, a hundredth of the default gap.
PROGRESS = 1e-6
# By how much, as a share of the step, a witness may have to overshoot the boundary to replay.
NUDGES = (0.0, 5e-7, 2e-6, 6e-6, 1.5e-5, 4e-5, 1e-4, 1e-3, 1e-2)


class LocalOptimum(NamedTuple):
    """A pattern's optimum, with the rows of its program, their duals, and the walls that hold it back.

    It is `final` once crossing those walls is known to gain nothing.
    """

    pattern: Pattern
    u: Floats
    value: float
    duals: Floats
    rows: Halfspaces
    binding: Ints
    final: bool


def _better(stop: LocalOptimum | None, other: LocalOptimum | None) -> LocalOptimum | None:
    """The other one, if it makes real progress."""
    if stop is None or other is None:
        return stop or other
    return other if other.value < stop.value - PROGRESS * abs(stop.value) else stop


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
        base = region.nearest
        free = np.flatnonzero(support & (region.low < region.high))
        self.start, origin = base.copy(), base.copy()
        self.start[free], origin[free] = np.clip(start, region.low, region.high)[free], region.centre[free]
        self._forced = np.abs(region.weights * (origin - region.centre))
        self._scale = self._step_size()
        self.subspace = Subspace(origin, free, self._scale / region.weights[free])
        self._low, self._high = self.subspace.coordinates(region.low), self.subspace.coordinates(region.high)
        radii: dict[Norm, float] = {
            "l2": max(region.l2**2 - self._forced @ self._forced, 0.0) ** 0.5,
            "l1": region.l1 - self._forced.sum(),
        }
        self._balls = {ball: radius / self._scale for ball, radius in radii.items() if radius < np.inf}

    def _step_size(self) -> float:
        """The start's own, or for a start at the centre the distance to the linearised boundary."""
        region, circuit = self.problem.region, self.problem.circuit
        own = float(Cost(False, "linf" if self.norm == "linf" else "l2").of(region, self.start))
        if own > 1e-6 * np.abs(region.weights * region.centre).max(initial=1.0):
            return own
        subspace = Subspace(self.start, np.arange(circuit.inputs), 1 / region.weights)
        limits = Pattern(circuit, subspace, phases_at(circuit, self.start)).goal(self.conjunction).limits
        widest = (region.weights * (region.high - region.low)).max()
        return max(own, float(min(-limits.min(initial=0.0), widest))) or 1.0

    def optimum(self, crossings: int) -> LocalOptimum | None:
        """The optimum of the start's pattern, then of better ones across its walls and over its ridges."""
        norm, u = self.norm, self.subspace.coordinates(self.start)
        if norm is None:
            return self._walk_from(None, u, crossings)
        stop = self._walk_from(norm, u, min(crossings, tuning.FIRST_CROSSINGS))
        if crossings and (stop is None or not stop.final):
            stop = self._cross(norm, _better(stop, self._settle(norm, self._shortcut(norm, stop))), crossings)
        for _ in range(min(crossings, tuning.LEAPS)):
            # Ridges are judged by duals, which a point that was drawn into a ball does not have.
            has_duals = not set(self._balls) - {norm[:2]}
            if stop is None or not has_duals or (beyond := self._over_ridge(norm, stop)) is None:
                break
            arrived = self._walk_from(norm, beyond, tuning.FIRST_CROSSINGS)
            if _better(stop, arrived) is stop:
                break
            stop = self._cross(norm, arrived, crossings)
        return stop

    def _walk_from(self, norm: Norm | None, u: Floats, crossings: int) -> LocalOptimum | None:
        return self._cross(norm, self._solve(norm, self._pattern_of(u), u), crossings)

    def _pattern_of(self, u: Floats) -> Pattern:
        circuit = self.problem.circuit
        return Pattern(circuit, self.subspace, phases_at(circuit, self.subspace.point(u)))

    def _shortcut(self, norm: Norm, stop: LocalOptimum | None) -> Floats:
        """First-order steps, which cross many walls for the price of one program."""
        space = SearchSpace(replace(self.problem, goal=(self.conjunction,)), self.deadline)
        step = space.step(self.start if stop is None else self.subspace.point(stop.u))
        support = np.isin(np.arange(len(step)), self.subspace.free)
        alone = Candidates(step[None], np.zeros(1, int), np.zeros(1))
        batch = approach(space, norm, alone, tuning.SHORTCUT_RATES, support[None])
        return self.subspace.coordinates(space.point(batch.steps[0]))

    def _settle(self, norm: Norm, u: Floats) -> LocalOptimum | None:
        """The optimum of u's pattern or, if that holds no violation, of one where the margin is lower."""
        pattern = self._pattern_of(u)
        if stop := self._solve(norm, pattern, u):
            return stop
        stop = self._cross(None, self._solve(None, pattern, u), tuning.FIRST_CROSSINGS)
        return self._solve(norm, stop.pattern, stop.u) if stop and stop.value <= FEASIBILITY else None

    def _cross(self, norm: Norm | None, stop: LocalOptimum | None, crossings: int) -> LocalOptimum | None:
        """Flip the ReLUs that hold the optimum back, for as long as that pays."""
        for _ in range(crossings):
            if stop is None or stop.final:
                break
            active = stop.pattern.active.copy()
            active[stop.binding] ^= True
            flipped = Pattern(self.problem.circuit, self.subspace, active)
            across = _better(stop, self._solve(norm, flipped, stop.u))
            stop = stop._replace(final=True) if across is stop else across
        return stop

    def _solve(
        self, norm: Norm | None, pattern: Pattern, near: Floats, depth: float = 0.0, cap: float | None = None
    ) -> LocalOptimum | None:
        """The pattern's optimum at `depth` inside the goal. A `cap` on each input replaces the balls."""
        if clock.now() >= self.deadline:
            return None
        goal = pattern.goal(self.conjunction)
        rows = goal._replace(limits=goal.limits - depth * goal.matrix.any(axis=1))
        low, high = np.maximum(self._low, -(cap or np.inf)), np.minimum(self._high, cap or np.inf)
        program = program_for(norm, rows, low, high, self._forced.max() / self._scale)
        # What each row of the program stands for: a wall, or 0 for the rest.
        known: Ints = np.zeros(len(goal.limits), int)
        walls = pattern.beyond(near, -1e-6, len(near), known, tuning.FIRST_WALLS)
        cuts: list[Halfspaces] = []
        while True:
            for added in [*cuts, pattern.walls(walls)] if walls.size else cuts:
                program.add(added)
                rows = rows.join(added)
            known = np.concatenate([known, np.zeros(len(cuts), int), walls])
            found = program.solve(self.deadline)
            if found is None:
                return None
            walls = pattern.beyond(found.u, FEASIBILITY, tuning.MORE_WALLS, known)
            cuts = self._tangents(norm, found.u) if cap is None else []
            spent = (known == 0).sum() - len(goal.limits) >= tuning.TANGENT_WORK / len(near)
            if not walls.size and (spent or not cuts):
                binding = known[(found.duals > FEASIBILITY) & (known > 0)]
                stop = LocalOptimum(pattern, *found, rows, binding, final=not binding.size)
                return self._drawn_in(norm, stop, depth) if cuts else stop
            cuts = [] if spent else cuts

    def _over_ridge(self, norm: Norm, stop: LocalOptimum) -> Floats | None:
        """Where the optimum would move if one more wall were crossed, if that promises to be cheaper.

        The rows, summed with their duals, make one row with the same optimum. Each ridge bends it.
        """
        count = len(self.conjunction.offset)
        shares = (stop.duals / stop.rows.lengths)[:count]
        bends = stop.pattern.ridges(self.conjunction, shares, stop.u, tuning.RIDGES)
        if not len(bends.limits):
            return None
        gradient = stop.duals @ stop.rows.matrix + bends.matrix
        limits = stop.duals @ stop.rows.limits + bends.limits
        base = np.clip(0.0, self._low, self._high)
        slope, room = np.abs(gradient), room_against(gradient, self._low - base, self._high - base)
        need = np.maximum(gradient @ base - limits, 0)
        points = base - np.copysign(cheapest_move(norm, slope, room, need), gradient)
        values = np.where(dot(slope, room) >= need, size(norm, points), np.inf)
        return points[values.argmin()] if values.min() < stop.value * (1 - 10 * PROGRESS) else None

    def _tangents(self, norm: Norm | None, u: Floats) -> list[Halfspaces]:
        """Rows that cut u off from the balls that it is outside. They aim slightly inside."""
        return [
            unit_rows(normal[None], np.array([radius * (1 - PROGRESS)]))
            for ball, radius in self._balls.items()
            for normal in [np.sign(u) if ball == "l1" else u / np.linalg.norm(u)]
            if not (norm and norm.startswith(ball)) and normal @ u > radius
        ]

    def _drawn_in(self, norm: Norm | None, stop: LocalOptimum, depth: float) -> LocalOptimum | None:
        """A good point inside the balls, where tangents have not reached them.

        The ball's own norm is minimised with a cap on each input, which is bisected. Under L-infinity
        that converges to the optimum. The rest of the way to the stop is along a straight line.
        """
        ball: Norm = "l2" if "l2" in self._balls and norm not in ("l2", "l2sq") else "l1"
        inner = self._solve(ball, stop.pattern, stop.u, depth, np.inf)
        if norm is None or inner is None or inner.value > self._balls[ball]:
            return None
        low, high = np.abs(stop.u).max(), np.abs(inner.u).max()
        while high > 1.02 * low > 0:
            cap = (low * high) ** 0.5
            capped = self._solve(ball, stop.pattern, inner.u, depth, cap)
            if capped and capped.value <= self._balls[ball]:
                inner, high = capped, cap
            else:
                low = cap
        way = inner.u + np.linspace(1, 0, 257)[:, None] * (stop.u - inner.u)
        way = way[np.all([size(ball, way) <= radius for ball, radius in self._balls.items()], axis=0)]
        return inner._replace(u=way[0], value=float(size(norm, way[:1])[0])) if len(way) else None

    def witness(self, stop: LocalOptimum) -> Floats | None:
        """The first point that replays, of ones ever further past the boundary."""
        region = self.problem.region
        for u in self._nudged(stop):
            # A solver's zero may be a rounding error, which a count would take for a change.
            x = self.subspace.point(np.where(np.abs(u) > 2 * FEASIBILITY, u, 0.0))
            witness = self.problem.accept(np.clip(x, region.low, region.high))
            if witness is not None:
                return witness
        return None

    def _nudged(self, stop: LocalOptimum) -> Iterator[Floats]:
        if self.norm is None:
            if stop.value <= NUDGES[1]:
                yield stop.u
            return
        goal = stop.pattern.goal(self.conjunction)
        # A longer step is the cheap way in, where it works. Otherwise the pattern is solved again.
        for nudge in NUDGES[:4]:
            yield stop.u * (1 + nudge)
        deep = self._solve(None, stop.pattern, stop.u)
        if deep is None or deep.value >= 0:
            return
        reach = float(np.abs(goal.matrix @ stop.u).max()) or 1.0
        for nudge in NUDGES[1:]:
            inside = self._solve(self.norm, stop.pattern, stop.u, nudge * reach)
            if inside is None:
                break
            yield inside.u
        yield deep.u


def polished(space: SearchSpace, norm: Norm | None, step: Floats, aim: int, support: Bools) -> Floats | None:
    """The witness that a candidate gives once it is polished, or else as it is."""
    start, conjunction = space.point(step), space.problem.goal[aim]
    witness = cheapest_on_support(space.problem, norm, start, conjunction, support, space.deadline)
    return space.accept(step) if witness is None else witness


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
    patterns away. Without a norm it has the lowest largest margin instead. Inputs that the region's box
    keeps away from the centre move as little as they must.
    """
    if problem.circuit.connections > tuning.POLISHED_WORK:
        return None
    mask = np.zeros(len(start), bool)
    mask[support] = True
    with np.errstate(all="ignore"):
        walk = Walk(problem, norm, start, conjunction, mask, deadline)
        if not walk.subspace.free.size or not len(conjunction.offset):
            return problem.accept(problem.region.nearest)
        stop = walk.optimum(crossings)
        return None if stop is None else walk.witness(stop)
