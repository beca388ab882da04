"""The big-M encoding of a circuit, a layer at a time.

Every variable is a share of its neuron's range, so it lies in [0, 1] or [-1, 1] whatever the size of
the weights. A max needs nothing of its own: the circuit holds it as b + relu(a - b).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milpverify.allowances import sum_rounding
from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import Circuit
from milpverify.solvers.model import Model


class AffineRows(NamedTuple):
    """matrix @ variables + offset, to within `rounding`. `size` is each row's largest coefficient."""

    variables: Ints
    matrix: Sparse
    offset: Floats
    rounding: Floats
    size: Floats

    def slack(self, negligible: float) -> Floats:
        """How far to widen each row: by its rounding, unless that is a `negligible` share of its size."""
        return np.where(self.rounding > negligible * self.size, self.rounding, 0.0)


class Values:
    """values[owner[k]] = offset + the sum of scale[k] * variables[k]. One with no variable is constant."""

    def __init__(self, offset: Floats) -> None:
        self.offset = offset
        self.variables: Ints = np.empty(0, int)
        self.owner: Ints = np.empty(0, int)
        self.scale: Floats = np.empty(0)

    def add(self, owner: Ints, variables: Ints, scale: Floats) -> None:
        self.owner = np.concatenate([self.owner, owner])
        self.variables = np.concatenate([self.variables, variables])
        self.scale = np.concatenate([self.scale, scale])

    def through(self, weights: Sparse, bias: Floats) -> AffineRows:
        """weights @ values + bias, in terms of the variables."""
        matrix = weights[:, self.owner]
        matrix.data = matrix.data * self.scale[matrix.indices]
        size = np.zeros(len(bias))
        np.maximum.at(size, np.arange(len(bias)).repeat(np.diff(matrix.indptr)), np.abs(matrix.data))
        summed = abs(weights) @ np.abs(self.offset) + np.abs(bias) + abs(matrix).sum(axis=1)
        rounding = sum_rounding(np.diff(weights.indptr)) * summed
        return AffineRows(self.variables, matrix, weights @ self.offset + bias, rounding, size)


def encode_circuit(
    model: Model, circuit: Circuit, inputs: Values, low: Floats, high: Floats, negligible: float
) -> AffineRows:
    """Encode the hidden layers, given bounds on every pre-activation, and return the outputs.

    Each neuron that is not always zero gets the row  weights @ values + bias = z.  If it is unstable, its
    activation's `exact_rows` give z and the value y. Otherwise

        y = z = middle + half * value,   -1 <= value <= 1
    """
    values = Values(np.concatenate([inputs.offset, np.zeros(circuit.size)]))
    values.add(inputs.owner, inputs.variables, inputs.scale)
    *hidden, (first_output, _) = pairwise(circuit.starts.tolist())
    linear = ~circuit.kinds.zero(high) & ~circuit.kinds.unstable(low, high)
    for number, (start, stop) in enumerate(hidden, 1):
        name, layer = f"layer{number}", slice(start, stop)
        unstable = circuit.kinds[layer].unstable_groups(low[layer], high[layer])
        for activation, labels in (*unstable, (None, np.flatnonzero(linear[layer]))):
            if not labels.size:
                continue
            neurons, owner = start + labels, circuit.inputs + start + labels
            row = values.through(circuit.weights[neurons], circuit.bias[neurons])
            if activation:
                (y, scale), z = activation.exact_rows(model, low[neurons], high[neurons], name, labels)
            else:
                values.offset[owner], scale = middle_and_half(low[neurons], high[neurons])
                y = model.add_variables(len(labels), -1.0, 1.0, name=f"{name}_value", labels=labels)
                z = [(y, scale)]
            values.add(owner, y, scale)
            terms = [(row.variables, row.matrix), *((variables, -factor) for variables, factor in z)]
            level, slack = values.offset[owner] - row.offset, row.slack(negligible)
            model.add_rows(terms, level - slack, level + slack, name=f"{name}_z", labels=labels)
    return values.through(circuit.weights[first_output:], circuit.bias[first_output:])


def middle_and_half(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """middle +- half covers the range although the middle is rounded."""
    middle = low / 2 + high / 2
    return middle, np.maximum(high - middle, middle - low)
