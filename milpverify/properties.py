"""What counts as a violation: a disjunction of conjunctions of linear conditions."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from milpverify.arrays import Bools, Floats, Ints

GOALS_KEPT = 16
"""The rows of a data set share one goal for each class, so what is made of the latest goals is kept."""


@dataclass(frozen=True, eq=False)
class Conjunction:
    """All of the margins `outputs @ y + inputs @ x + offset` are <= 0, or < 0 where `strict`.

    `inputs` is None where no row mentions x. Without rows the conjunction is true. On outputs that end in
    a head, `clearance` is how far below zero each row must be once it is restated on the scores.
    """

    outputs: Floats
    offset: Floats
    strict: Bools
    inputs: Floats | None = None
    clearance: Floats | float = 0.0

    def margins(self, x: Floats, y: Floats) -> Floats:
        """One margin per condition, for one point or for a row per point."""
        margins: Floats = y @ self.outputs.T + self.offset
        return margins if self.inputs is None else margins + x @ self.inputs.T

    def holds(self, x: Floats, y: Floats) -> Bools:
        """Whether each condition holds."""
        margins = self.margins(x, y)
        return np.where(self.strict, margins < 0, margins <= 0)

    def met(self, x: Floats, y: Floats) -> bool:
        return bool(self.holds(x, y).all())

    def input_rows(self, inputs: int) -> Floats:
        """The coefficients of x, written out even where they are all zero."""
        return np.zeros((len(self.offset), inputs)) if self.inputs is None else self.inputs

    @staticmethod
    def all_of(*parts: "Conjunction") -> "Conjunction":
        """The conditions of one or more conjunctions, in order."""
        width = max((part.inputs.shape[1] for part in parts if part.inputs is not None), default=0)
        return Conjunction(
            np.concatenate([part.outputs for part in parts]),
            np.concatenate([part.offset for part in parts]),
            np.concatenate([part.strict for part in parts]),
            np.concatenate([part.input_rows(width) for part in parts]) if width else None,
            np.concatenate([part.clearance + np.zeros(len(part.offset)) for part in parts]),
        )


Goal: TypeAlias = tuple[Conjunction, ...]
"""Met where any of its conjunctions is."""


@dataclass(frozen=True, eq=False)
class Case:
    """One box of inputs and the goal within it. A property is violated if any of its cases is."""

    low: Floats
    high: Floats
    goal: Goal


@dataclass(frozen=True, eq=False)
class StackedGoal:
    """A goal's conditions as the `rows` of one table. Conjunction k has the rows edges[k]:edges[k + 1].

    A conjunction without conditions gets the margin -1, so that each has a row.
    """

    rows: Conjunction
    edges: Ints

    @staticmethod
    @lru_cache(maxsize=GOALS_KEPT)
    def of(goal: Goal, outputs: int) -> "StackedGoal":
        always = Conjunction(np.zeros((1, outputs)), np.array([-1.0]), np.zeros(1, bool))
        empty = Conjunction(np.zeros((0, outputs)), np.zeros(0), np.zeros(0, bool))
        parts = [part if len(part.offset) else always for part in goal]
        edges = np.cumsum([0, *(len(part.offset) for part in parts)])
        return StackedGoal(Conjunction.all_of(empty, *parts), edges)

    def largest(self, by_row: NDArray[Any]) -> NDArray[Any]:
        """For each conjunction, the largest of its rows' values along the last axis. For flags, any."""
        one_row_each = self.edges[-1] == len(self.edges) - 1
        return by_row if one_row_each else np.maximum.reduceat(by_row, self.edges[:-1], axis=-1)

    def possible(self, margins: Floats) -> Bools:
        """The conjunctions of which no row has a positive margin."""
        return ~self.largest(margins > 0)

    def met(self, x: Floats, y: Floats) -> bool:
        return not self.largest(~self.rows.holds(x, y)).all()
