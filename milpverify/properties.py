"""What counts as a violation: a disjunction of conjunctions of linear conditions."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from milpverify.arrays import Bools, Floats, Ints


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

    @classmethod
    def of(cls, goal: Goal, outputs: int) -> Self:
        edges = np.cumsum([0, *(max(len(conjunction.offset), 1) for conjunction in goal)])
        width = next((part.inputs.shape[1] for part in goal if part.inputs is not None), None)
        rows = Conjunction(
            np.zeros((edges[-1], outputs)),
            np.full(edges[-1], -1.0),
            np.zeros(edges[-1], bool),
            None if width is None else np.zeros((edges[-1], width)),
        )
        for part, start in zip(goal, edges, strict=False):
            own = slice(start, start + len(part.offset))
            rows.outputs[own], rows.offset[own], rows.strict[own] = part.outputs, part.offset, part.strict
            if rows.inputs is not None and part.inputs is not None:
                rows.inputs[own] = part.inputs
        return cls(rows, edges)

    def largest(self, by_row: NDArray[Any]) -> NDArray[Any]:
        """For each conjunction, the largest of its rows' values along the last axis. For flags, any."""
        return np.maximum.reduceat(by_row, self.edges[:-1], axis=-1)

    def met(self, x: Floats, y: Floats) -> bool:
        return not self.largest(~self.rows.holds(x, y)).all()
