"""What counts as a violation: a disjunction of conjunctions of linear conditions."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.network.circuit import Circuit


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

    def met(self, x: Floats, y: Floats) -> bool:
        margins = self.margins(x, y)
        return bool(np.where(self.strict, margins < 0, margins <= 0).all())


Goal: TypeAlias = tuple[Conjunction, ...]
"""Met where any of its conjunctions is."""


@dataclass(frozen=True, eq=False)
class Case:
    """One box of inputs and the goal within it. A property is violated if any of its cases is."""

    low: Floats
    high: Floats
    goal: Goal


def margin_circuit(circuit: Circuit, goal: Goal) -> tuple[Circuit, Ints, Bools]:
    """The circuit whose outputs are all of the goal's margins, where each conjunction's begin and end,
    and which are strict. A conjunction without conditions gets the margin -1.
    """
    edges = np.cumsum([0, *(max(len(conjunction.offset), 1) for conjunction in goal)])
    outputs, offset = np.zeros((edges[-1], circuit.outputs)), np.full(edges[-1], -1.0)
    strict = np.zeros(edges[-1], bool)
    inputs = np.zeros((edges[-1], circuit.inputs)) if any(c.inputs is not None for c in goal) else None
    for conjunction, start in zip(goal, edges, strict=False):
        rows = slice(start, start + len(conjunction.offset))
        outputs[rows], offset[rows], strict[rows] = (
            conjunction.outputs,
            conjunction.offset,
            conjunction.strict,
        )
        if inputs is not None and conjunction.inputs is not None:
            inputs[rows] = conjunction.inputs
    return circuit.with_outputs(outputs, offset, inputs), edges, strict
