"""Batched forward and backward passes over a circuit. Arrays hold a column per point."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from milpverify.activations import Activation
from milpverify.arrays import Bools, Floats, Sparse
from milpverify.network.circuit import Layered


class _Layer(NamedTuple):
    writes: slice
    reads: slice
    matrix: Floats | Sparse
    transposed: Floats | Sparse
    bias: Floats
    activation: Activation | None


def passes_work(circuit: Layered) -> int:
    """The multiply-adds of one pass, where a neuron's own work counts as a few."""
    return int(circuit.connections + 8 * circuit.size)


class Passes:
    """A circuit's layers in one floating-point type. Everything is indexed like the circuit's values.

    The heuristics know only ReLUs: they read a neuron's phase and slope from `values > floor`.
    """

    def __init__(self, circuit: Layered, dtype: type[np.floating]) -> None:
        self.dtype, self.inputs, self.size = dtype, circuit.inputs, circuit.inputs + circuit.size
        self.outputs = slice(self.size - circuit.outputs, self.size)
        self.floor = np.concatenate([np.full(self.inputs, -np.inf), circuit.floor]).astype(dtype)[:, None]
        self.work = passes_work(circuit)
        self._layers = []
        for layer in circuit.layers:
            writes = slice(self.inputs + layer.neurons.start, self.inputs + layer.neurons.stop)
            matrix, bias = (
                layer.matrix.astype(dtype, copy=False),
                circuit.bias[layer.neurons, None].astype(dtype),
            )
            self._layers.append(_Layer(writes, layer.reads, matrix, matrix.T, bias, layer.activation))

    def values(self, points: Floats, preactivations: Floats | None = None) -> Floats:
        """Each neuron's z is written to `preactivations` too, if that is given."""
        values = np.empty((self.size, points.shape[1]), self.dtype)
        values[: self.inputs] = points
        for writes, reads, matrix, _, bias, activation in self._layers:
            z = matrix @ values[reads]
            z += bias
            if preactivations is not None:
                preactivations[writes] = z
            values[writes] = activation.value(z) if activation else z
        return values

    def frozen(self, points: Floats, active: Bools) -> Floats:
        """Every pre-activation, if the neurons marked `active` pass their input on and the others give 0."""
        values, z = np.empty((2, self.size, points.shape[1]), self.dtype)
        values[: self.inputs] = z[: self.inputs] = points
        for writes, reads, matrix, _, bias, _ in self._layers:
            np.add(matrix @ values[reads], bias, out=z[writes])
            np.multiply(z[writes], active[writes], out=values[writes])
        return np.asarray(z)

    def backward(self, adjoint: Floats, active: Bools | Floats) -> Floats:
        """Turn weights on the values into gradients in the values, in place. Returns the inputs' part."""
        for writes, reads, _, transposed, _, activation in reversed(self._layers):
            flow = adjoint[writes] * active[writes] if activation else adjoint[writes]
            adjoint[reads] += transposed @ flow
        return adjoint[: self.inputs]


_PREPARED: WeakKeyDictionary[Layered, dict[type[np.floating], Passes]] = WeakKeyDictionary()


def passes_of(circuit: Layered, dtype: type[np.floating]) -> Passes:
    """Prepared once for as long as the circuit lives."""
    prepared = _PREPARED.setdefault(circuit, {})
    if dtype not in prepared:
        prepared[dtype] = Passes(circuit, dtype)
    return prepared[dtype]
