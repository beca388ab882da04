"""The flat form of a network, on which bounds, encodings and attacks all work."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify.activations import Activation, Kind, Kinds, activation_of
from milpverify.arrays import Bools, Floats, Ints, Sparse
from milpverify.properties import Goal, StackedGoal

# Above this share of non-zeros BLAS beats a sparse product, while the zeros still fit in the cache.
DENSE_SHARE, DENSE_ENTRIES = 0.03, 1 << 20


class Layer(NamedTuple):
    """z[neurons] = matrix @ values[reads] + bias[neurons]. The matrix is dense or sparse.

    A linear layer has no `activation`.
    """

    neurons: slice
    reads: slice
    matrix: Floats | Sparse
    activation: Activation | None

    @property
    def dense(self) -> Floats:
        return self.matrix if isinstance(self.matrix, np.ndarray) else np.asarray(self.matrix.toarray())


@dataclass(frozen=True, eq=False)
class Circuit:
    """Neurons in topological order, over one vector of values: the inputs, then one per neuron.

        z[i] = weights[i] @ values + bias[i]
        values[inputs + i] = the activation of kinds[i] at z[i]

    Layer k is the neurons `starts[k]:starts[k + 1]`, which are of one kind and read only earlier values.
    The last layer is the output, and is linear. The larger of two values a and b is the linear neuron
    b + relu(a - b), and `rivals[i]` then holds the indices of a and b; it is -1 for all other neurons.
    """

    inputs: int
    weights: Sparse
    bias: Floats
    kinds: Kinds
    starts: Ints
    rivals: Ints

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def outputs(self) -> int:
        return self.size - int(self.starts[-2])

    @cached_property
    def floor(self) -> Floats:
        """Each neuron's value is max(z, floor). This is for methods that know only ReLUs."""
        return np.where(self.kinds.rectified, 0.0, -np.inf)

    @cached_property
    def layers(self) -> list[Layer]:
        layers = []
        for start, stop in pairwise(self.starts.tolist()):
            rows = self.weights[start:stop]
            reads = slice(int(rows.indices.min()), int(rows.indices.max()) + 1) if rows.nnz else slice(0, 0)
            matrix = rows[:, reads]
            dense = matrix.nnz >= max(
                DENSE_SHARE * np.prod(matrix.shape), (np.prod(matrix.shape) - DENSE_ENTRIES) / 3
            )
            [kind] = set(self.kinds.codes[start:stop].tolist())
            matrix = matrix.toarray() if dense else matrix
            layers.append(Layer(slice(start, stop), reads, matrix, activation_of(kind)))
        return layers

    @cached_property
    def spectral_norms(self) -> Floats:
        """The most by which each layer's weights lengthen a vector."""
        return np.array([np.linalg.norm(layer.dense, 2) if layer.reads.stop else 0 for layer in self.layers])

    def preactivations(self, points: Floats) -> Floats:
        """Every neuron's z in float64, for one point or for a row per point."""
        values = np.empty((self.inputs + self.size, *points.shape[:-1]))
        values[: self.inputs] = points.T
        z = np.empty((*points.shape[:-1], self.size))
        for neurons, reads, matrix, activation in self.layers:
            own = z[..., neurons] = (matrix @ values[reads]).T + self.bias[neurons]
            values[self.inputs :][neurons] = (activation.value(own) if activation else own).T
        return z

    def forward(self, points: Floats) -> Floats:
        """The outputs in float64, for one point or for a row per point."""
        return self.preactivations(points)[..., self.size - self.outputs :]

    def with_outputs(self, of_outputs: Floats, offset: Floats, of_inputs: Floats | None = None) -> "Circuit":
        """The circuit whose outputs are of_outputs @ y + of_inputs @ x + offset."""
        hidden, count = self.size - self.outputs, len(offset)
        rows = sparse.csr_array(of_outputs) @ self.weights[hidden:]
        if of_inputs is not None:
            direct = sparse.csr_array(of_inputs)
            direct.resize(rows.shape)
            rows = rows + direct
        weights = sparse.vstack([self.weights[:hidden], rows], format="csr")
        weights.resize((hidden + count, self.inputs + hidden + count))
        weights.sort_indices()
        return Circuit(
            self.inputs,
            weights,
            np.r_[self.bias[:hidden], of_outputs @ self.bias[hidden:] + offset],
            Kinds(np.r_[self.kinds.codes[:hidden], np.full(count, Kind.LINEAR)]),
            np.r_[self.starts[:-1], hidden + count],
            np.vstack([self.rivals[:hidden], np.full((count, 2), -1)]),
        )

    def with_inputs(self, basis: Floats | Sparse, origin: Floats) -> "Circuit":
        """The circuit of p that equals this one at x = basis @ p + origin."""
        first, inputs = self.weights[:, : self.inputs], basis.shape[1]
        weights = sparse.hstack(
            [first @ sparse.csr_array(basis), self.weights[:, self.inputs :]], format="csr"
        )
        weights.sort_indices()
        hidden_rivals = (self.rivals >= self.inputs).all(axis=1, keepdims=True)
        rivals = np.where(hidden_rivals, self.rivals + inputs - self.inputs, -1)
        return Circuit(inputs, weights, self.bias + first @ origin, self.kinds, self.starts, rivals)


def margin_circuit(circuit: Circuit, goal: Goal) -> tuple[Circuit, Ints, Bools]:
    """The circuit of the goal's margins, the edges of its conjunctions, and which margins are strict."""
    stacked = StackedGoal.of(goal, circuit.outputs)
    rows = stacked.rows
    return circuit.with_outputs(rows.outputs, rows.offset, rows.inputs), stacked.edges, rows.strict
