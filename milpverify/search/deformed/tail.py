"""Where a network stops changing along a ray, in rational arithmetic.

No allowance for rounding can tell a margin of slope zero from one that turns negative very far out.
"""

from fractions import Fraction
from typing import TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.network.circuit import Circuit
from milpverify.problem import Settings
from milpverify.search.deformed.question import Rows

Line: TypeAlias = tuple[Fraction, Fraction]
"""The slope and the intercept. Far along the ray, lines compare as these tuples do."""

FLAT: Line = (Fraction(0), Fraction(0))
# Beyond this no float32 input can be written down.
UNREACHABLE = 2**127


def last_change(
    circuit: Circuit, rows: Rows, origin: Floats, way: Floats, settings: Settings
) -> tuple[float, bool]:
    """A t beyond which no condition changes along origin + t * way, and whether the goal is met there."""
    values = [
        (Fraction(slope), Fraction(start)) for slope, start in zip(way.tolist(), origin.tolist(), strict=True)
    ]
    weights, roots = circuit.weights, [Fraction(0)]

    def combine(lines: list[Line], factors: Floats, constant: float) -> Line:
        terms = [
            (Fraction(w), line) for w, line in zip(factors.tolist(), lines, strict=True) if w and line != FLAT
        ]
        slope = sum((w * line[0] for w, line in terms), Fraction(0))
        intercept = sum((w * line[1] for w, line in terms), Fraction(constant))
        if slope:
            roots.append(-intercept / slope)
        return slope, intercept

    for neuron, (relu, bias) in enumerate(zip(circuit.relu, circuit.bias.tolist(), strict=True)):
        if settings.remaining <= 0:
            raise TimeoutError
        row = slice(*weights.indptr[neuron : neuron + 2])
        z = combine([values[k] for k in weights.indices[row]], weights.data[row], bias)
        values.append(max(z, FLAT) if relu else z)
    read = values[-circuit.outputs :] + ([] if rows.inputs is None else values[: circuit.inputs])
    table = rows.outputs if rows.inputs is None else np.hstack([rows.outputs, rows.inputs])
    above = [
        combine(read, row, offset) > FLAT for row, offset in zip(table, rows.offset.tolist(), strict=True)
    ]
    distance = max(roots)
    return float(min(distance, UNREACHABLE)), distance > UNREACHABLE or bool(
        rows.possible(np.array(above, float)).any()
    )
