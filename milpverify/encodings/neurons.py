"""The big-M encoding of a circuit, a layer at a time.

Every variable is a share of its neuron's range, so it lies in [0, 1] or [-1, 1] whatever the size of
the weights. A max needs nothing of its own: the circuit holds it as b + relu(a - b).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import Circuit
from milpverify.solvers.model import Model, Term


class Affine(NamedTuple):
    """matrix @ variables + offset, to within `rounding`. `size` is each row's largest coefficient."""

    variables: Ints
    matrix: Sparse
    offset: Floats
    rounding: Floats
    size: Floats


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

    def through(self, weights: Sparse, bias: Floats) -> Affine:
        """weights @ values + bias, in terms of the variables."""
        matrix = weights[:, self.owner]
        matrix.data = matrix.data * self.scale[matrix.indices]
        size = np.zeros(len(bias))
        np.maximum.at(size, np.arange(len(bias)).repeat(np.diff(matrix.indptr)), np.abs(matrix.data))
        summed = abs(weights) @ np.abs(self.offset) + np.abs(bias) + abs(matrix).sum(axis=1)
        rounding = (np.diff(weights.indptr) + 4) * np.finfo(float).eps * summed
        return Affine(self.variables, matrix, weights @ self.offset + bias, rounding, size)


def encode_circuit(
    model: Model, circuit: Circuit, inputs: Values, low: Floats, high: Floats, negligible: float
) -> Affine:
    """Encode the hidden layers, given bounds on every pre-activation, and return the outputs.

    A row is widened by its own rounding, unless that is a `negligible` share of its coefficients.
    """
    values = Values(np.concatenate([inputs.offset, np.zeros(circuit.size)]))
    values.add(inputs.owner, inputs.variables, inputs.scale)
    *hidden, (first_output, _) = pairwise(circuit.starts.tolist())
    for number, (start, stop) in enumerate(hidden, 1):
        neurons = np.arange(start, stop)
        alive = neurons[~circuit.kinds.rectified[neurons] | (high[neurons] > 0)]
        switches = circuit.kinds.rectified[alive] & (low[alive] < 0)
        for encode, chosen in ((_encode_relu, alive[switches]), (_encode_linear, alive[~switches])):
            if chosen.size:
                z = values.through(circuit.weights[chosen], circuit.bias[chosen])
                group = _Group(
                    f"layer{number}", chosen - start, circuit.inputs + chosen, low[chosen], high[chosen]
                )
                terms, level = encode(model, values, group)
                slack = np.where(z.rounding > negligible * z.size, z.rounding, 0.0)
                ends = (level - z.offset - slack, level - z.offset + slack)
                model.add_rows(
                    [(z.variables, z.matrix), *terms], *ends, name=f"{group.name}_z", labels=group.labels
                )
    return values.through(circuit.weights[first_output:], circuit.bias[first_output:])


class _Group(NamedTuple):
    """Neurons of one layer: their places in it, their places among the values, and their bounds."""

    name: str
    labels: Ints
    owner: Ints
    low: Floats
    high: Floats


def _encode_relu(model: Model, values: Values, group: _Group) -> tuple[list[Term], Floats]:
    """y = max(z, 0), for low < 0 < high. The big-Ms are the bounds themselves.

    y = high * pos,   z = high * pos + low * neg,   0 <= pos <= on,   0 <= neg <= 1 - on,   on in {0, 1}
    """
    name, labels, owner, low, high = group
    pos = model.add_variables(len(labels), 0.0, 1.0, name=f"{name}_pos", labels=labels)
    neg = model.add_variables(len(labels), 0.0, 1.0, name=f"{name}_neg", labels=labels)
    on = model.add_binaries(len(labels), f"{name}_on", labels)
    model.add_rows([(pos, 1.0), (on, -1.0)], high=0.0, name=f"{name}_if_off", labels=labels)
    model.add_rows([(neg, 1.0), (on, 1.0)], high=1.0, name=f"{name}_if_on", labels=labels)
    values.add(owner, pos, high)
    return [(pos, -high), (neg, -low)], np.zeros(len(labels))


def _encode_linear(model: Model, values: Values, group: _Group) -> tuple[list[Term], Floats]:
    """y = z, for a linear neuron or a ReLU that is always on.

    y = z = middle + half * value,   -1 <= value <= 1
    """
    name, labels, owner, low, high = group
    values.offset[owner], half = middle_and_half(low, high)
    value = model.add_variables(len(labels), -1.0, 1.0, name=f"{name}_value", labels=labels)
    values.add(owner, value, half)
    return [(value, -half)], values.offset[owner]


def middle_and_half(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """middle +- half covers the range although the middle is rounded."""
    middle = low / 2 + high / 2
    return middle, np.maximum(high - middle, middle - low)
