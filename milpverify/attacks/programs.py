"""The convex programs within a pattern. Each takes rows as they turn out to be needed."""

from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats, Ints
from milpverify.attacks.distance import least_distance
from milpverify.attacks.pattern import Halfspaces
from milpverify.regions import Norm
from milpverify.solvers.highs import Solver
from milpverify.solvers.model import Model, Term

# Steps are of size one, so HiGHS's own 1e-7 would be felt in a margin of a few float32 roundings.
FEASIBILITY = 1e-9
# No program goes deeper into the goal than this many steps, which keeps it bounded.
DEEPEST = 1.0


class Minimiser(NamedTuple):
    """`duals` is each added row's multiplier: positive where the row holds the objective back."""

    u: Floats
    value: float
    duals: Floats


class ConvexProgram(Protocol):
    def add(self, rows: Halfspaces) -> None: ...

    def solve(self, deadline: float) -> Minimiser | None: ...


class _Linear:
    def __init__(self) -> None:
        self.model = Model()
        self._solver = Solver(
            self.model,
            primal_feasibility_tolerance=FEASIBILITY,
            simplex_scale_strategy=0,
            simplex_iteration_limit=tuning.POLISH_PIVOTS,
        )
        self._added: Ints = np.empty(0, int)

    def _add(self, terms: list[Term], limits: float | Floats) -> None:
        self._added = np.concatenate([self._added, self.model.add_rows(terms, high=limits)])

    def _solve(self, deadline: float) -> tuple[Floats, Floats] | None:
        solution = self._solver.solve(deadline)
        if solution.status != "optimal" or solution.x is None or solution.duals is None:
            return None
        return solution.x, -solution.duals[self._added]


class LeastMargin(_Linear):
    """min t with every margin <= t."""

    def __init__(self, goal: Halfspaces, low: Floats, high: Floats) -> None:
        super().__init__()
        self._u = self.model.add_variables(len(low), low, high)
        t = self.model.add_variables(1, -DEEPEST, inf, 1.0)
        self._add([(self._u, goal.matrix), (t, -1.0)], goal.limits)

    def add(self, rows: Halfspaces) -> None:
        self._add([(self._u, rows.matrix)], rows.limits)

    def solve(self, deadline: float) -> Minimiser | None:
        found = self._solve(deadline)
        return found and Minimiser(found[0][:-1], found[0][-1], found[1])


class LeastL1(_Linear):
    """min sum(p + q) with u = p - q."""

    def __init__(self, goal: Halfspaces, low: Floats, high: Floats) -> None:
        super().__init__()
        ends = np.maximum(np.concatenate([low, -high]), 0), np.maximum(np.concatenate([high, -low]), 0)
        self._parts = self.model.add_variables(2 * len(low), *ends, 1.0)
        self.add(goal)

    def add(self, rows: Halfspaces) -> None:
        self._add([(self._parts, np.hstack([rows.matrix, -rows.matrix]))], rows.limits)

    def solve(self, deadline: float) -> Minimiser | None:
        found = self._solve(deadline)
        return found and Minimiser(np.subtract(*np.split(found[0], 2)), found[0].sum(), found[1])


class LeastLinf(_Linear):
    """max s with u = v / s and |v| <= 1, which needs no rows for the distance.

    An end of the box becomes a row, v <= high * s, only once it is in the way. The norm is at least `least`.
    """

    def __init__(self, goal: Halfspaces, low: Floats, high: Floats, least: float) -> None:
        super().__init__()
        self._v = self.model.add_variables(len(low), np.where(low >= 0, 0, -1), np.where(high <= 0, 0, 1))
        self._s = self.model.add_variables(1, 0.0, 1 / max(least, FEASIBILITY), -1.0)
        self._ends = {1.0: np.where(high == 0, inf, high), -1.0: np.where(low == 0, inf, -low)}
        self._confine(np.ones(len(low)), -np.ones(len(low)))
        self.add(goal)

    def _confine(self, highest: Floats, lowest: Floats) -> bool:
        before = len(self.model.row_low)
        for side, u in ((1.0, highest), (-1.0, lowest)):
            ends = self._ends[side]
            passed = np.flatnonzero(side * u > ends)
            if passed.size:
                self.model.add_rows([(self._v[passed], side), (self._s, -ends[passed])], high=0.0)
                ends[passed] = inf
        return len(self.model.row_low) > before

    def add(self, rows: Halfspaces) -> None:
        self._add([(np.append(self._v, self._s), np.column_stack([rows.matrix, -rows.limits]))], 0.0)

    def solve(self, deadline: float) -> Minimiser | None:
        while (found := self._solve(deadline)) and found[0][-1] > FEASIBILITY:
            u = found[0][:-1] / found[0][-1]
            if not self._confine(u, u):
                return Minimiser(u, 1 / found[0][-1], found[1])
        return None


class LeastL2:
    """min ||u||."""

    def __init__(self, goal: Halfspaces, low: Floats, high: Floats) -> None:
        self._rows, self._low, self._high = goal, low, high

    def add(self, rows: Halfspaces) -> None:
        self._rows = self._rows.join(rows)

    def solve(self, deadline: float) -> Minimiser | None:
        found = least_distance(self._rows.matrix, self._rows.limits, self._low, self._high, deadline)
        return found and Minimiser(found[0], float(np.linalg.norm(found[0])), found[1])


def program_for(
    norm: Norm | None, goal: Halfspaces, low: Floats, high: Floats, least: float
) -> ConvexProgram:
    if norm is None:
        return LeastMargin(goal, low, high)
    if norm == "linf":
        return LeastLinf(goal, low, high, least)
    return LeastL1(goal, low, high) if norm == "l1" else LeastL2(goal, low, high)
