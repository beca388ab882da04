"""Where a network stops changing along a ray, in rational arithmetic.

No allowance for rounding can tell a margin of slope zero from one that turns negative very far out.
"""

from fractions import Fraction
from typing import TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.network.circuit import Circuit
from milpverify.problem import Settings
from milpverify.properties import StackedGoal

Line: TypeAlias = tuple[Fraction, Fraction]
"""The slope and the intercept. Far along the ray, lines compare as these tuples do."""

FLAT: Line = (Fraction(0), Fraction(0))
# Beyond this no float32 input can be written down.
UNREACHABLE = Fraction(2**127)


def last_change(
    circuit: Circuit, goal: StackedGoal, origin: Floats, way: Floats, settings: Settings
) -> tuple[float, bool]:
    """A t beyond which no condition changes along origin + t * way, and whether the goal is met there."""
    values = list(zip(map(Fraction, way.tolist()), map(Fraction, origin.tolist()), strict=True))
    rows, weights, roots = goal.rows, circuit.weights, [Fraction(0)]

    def combine(lines: list[Line], factors: Floats, constant: float) -> Line:
        ratios = [factor.as_integer_ratio() for factor in factors.tolist()]
        slope = _dot(ratios, [line[0] for line in lines])
        intercept = _dot(ratios, [line[1] for line in lines]) + Fraction(constant)
        if slope:
            roots.append(-intercept / slope)
        return slope, intercept

    for neuron, (relu, bias) in enumerate(zip(circuit.kinds.rectified, circuit.bias.tolist(), strict=True)):
        if settings.remaining <= 0:
            raise TimeoutError
        row = slice(*weights.indptr[neuron : neuron + 2])
        z = combine([values[k] for k in weights.indices[row]], weights.data[row], bias)
        values.append(max(z, FLAT) if relu else z)
    read = values[-circuit.outputs :] + ([] if rows.inputs is None else values[: circuit.inputs])
    table = rows.outputs if rows.inputs is None else np.hstack([rows.outputs, rows.inputs])
    margins = [combine(read, row, offset) for row, offset in zip(table, rows.offset.tolist(), strict=True)]
    met = goal.possible(np.array([margin > FLAT for margin in margins], float)).any()
    return float(min(max(roots), UNREACHABLE)), max(roots) > UNREACHABLE or bool(met)


def _dot(ratios: list[tuple[int, int]], values: list[Fraction]) -> Fraction:
    """All denominators are powers of two, so the largest is a common one and no gcd is needed on the way."""
    terms = [(n * v.numerator, d * v.denominator) for (n, d), v in zip(ratios, values, strict=True) if v]
    common = max((d for _, d in terms), default=1)
    return Fraction(sum(n * (common // d) for n, d in terms), common)
