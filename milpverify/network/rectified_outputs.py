"""Outputs that pass through a last ReLU, as logic in the goal instead of neurons in the circuit.

Relaxing those ReLUs would lose much: a rival's score is mostly far below zero, and its chord far above.
"""

from functools import lru_cache

import numpy as np

from milpverify.activations import Kind, Kinds
from milpverify.network.circuit import Circuit
from milpverify.properties import GOALS_KEPT, Conjunction, Goal


@lru_cache(maxsize=GOALS_KEPT)
def without_last_relu(circuit: Circuit, goal: Goal) -> tuple[Circuit, Goal]:
    """A circuit and a goal that the same inputs meet. They are the given ones, unless both have the form."""
    cases = [_cases(conjunction) for conjunction in goal]
    if not all(cases):
        return circuit, goal
    distinct = {
        (case.outputs.tobytes(), case.offset.tobytes(), case.strict.tobytes()): case
        for some in cases
        for case in some
    }
    return _before_relu(circuit), tuple(distinct.values())


def ends_in_relu(circuit: Circuit) -> bool:
    """Whether the outputs are a copy of the layer before them, and that is one of ReLUs."""
    if len(circuit.starts) < 3 or circuit.starts[-2] - circuit.starts[-3] != circuit.outputs:
        return False
    first, last = circuit.starts[-3], circuit.starts[-2]
    if (circuit.kinds.codes[first:last] != Kind.RELU).any() or circuit.bias[last:].any():
        return False
    rows = circuit.weights[last:]
    is_in_order = np.array_equal(rows.indices, circuit.inputs + np.arange(first, last))
    return is_in_order and bool((np.diff(rows.indptr) == 1).all() and (rows.data == 1).all())


@lru_cache(maxsize=1)
def _before_relu(circuit: Circuit) -> Circuit:
    size = int(circuit.starts[-2])
    kinds = Kinds(np.r_[circuit.kinds.codes[: size - circuit.outputs], np.full(circuit.outputs, Kind.LINEAR)])
    weights = circuit.weights[:size, : circuit.inputs + size]
    return Circuit(
        circuit.inputs, circuit.bias[:size], kinds, circuit.starts[:-1], circuit.rivals[:size], weights
    )


def _cases(conjunction: Conjunction) -> list[Conjunction]:
    """The conjunction as cases on the ReLUs' z, or no cases if it lacks the form.

    Each row may have one positive weight, and all negative weights must be on one output. The row

        a relu(y) + offset <= b relu(z)   is   a y + offset <= b relu(z)   and   offset <= b relu(z),

    of which the second may always hold. Then relu(z) is z in one case, and 0 in the other.
    """
    outputs, offset, strict = conjunction.outputs, conjunction.offset, conjunction.strict
    above, below = outputs.clip(0), outputs.clip(None, 0)
    if conjunction.inputs is not None or below.any(axis=0).sum() > 1 or ((above > 0).sum(axis=1) > 1).any():
        return []
    binds = above.any(axis=1) & ((offset > 0) | (strict & (offset == 0)))
    offset, strict = np.r_[offset, offset[binds]], np.r_[strict, strict[binds]]
    cases = [Conjunction(np.vstack([outputs, below[binds]]), offset, strict)]
    if below.any() and not binds.any():
        cases.append(Conjunction(above, offset, strict))
    return cases
