"""The flat form of a network, on which bounds, encodings and attacks all work."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from milpverify.activations import Activation, Kind, Kinds, activation_of
from milpverify.arrays import Bools, Floats, Ints, Sparse
from milpverify.properties import GOALS_KEPT, Goal, StackedGoal

MAX_WEIGHTS = 2**26
"""The most weights that are ever written out."""

# Above this share of non-zeros BLAS beats a sparse product, while the zeros still fit in the cache.
DENSE_SHARE, DENSE_ENTRIES = 0.03, 1 << 20
# Up to this many weights, making a circuit takes as long as bounding it, and keeping one costs little.
FEW_WEIGHTS = 200_000


@dataclass(frozen=True, eq=False)
class Layer:
    """z[neurons] = matrix @ values[reads] + bias[neurons]. A linear layer has no `activation`.

    The matrix is dense or sparse, or in a structured circuit a sum of blocks.
    """

    neurons: slice
    reads: slice
    matrix: Floats | Sparse
    activation: Activation | None

    @property
    def dense(self) -> Floats:
        return self.matrix if isinstance(self.matrix, np.ndarray) else np.asarray(self.matrix.toarray())

    @cached_property
    def spectral_norm(self) -> float:
        """The most by which the matrix lengthens a vector."""
        return float(np.linalg.norm(self.dense, 2)) if self.reads.stop else 0.0


@dataclass(frozen=True, eq=False)
class Layered(ABC):
    """Neurons in topological order, over one vector of values: the inputs, then one per neuron.

        z[i] = (the row of neuron i) @ values + bias[i]
        values[inputs + i] = the activation of kinds[i] at z[i]

    Layer k is the neurons `starts[k]:starts[k + 1]`, which are of one kind and read only earlier values.
    The last layer is the output, and is linear. The larger of two values a and b is the linear neuron
    b + relu(a - b), and `rivals[i]` then holds the indices of a and b; it is -1 for all other neurons.
    """

    inputs: int
    bias: Floats
    kinds: Kinds
    starts: Ints
    rivals: Ints

    @property
    @abstractmethod
    def layers(self) -> list[Layer]: ...

    @property
    @abstractmethod
    def connections(self) -> int:
        """The multiply-adds of a pass."""

    @property
    @abstractmethod
    def written(self) -> "Circuit":
        """The same function with every row written out. Its neurons may be numbered otherwise."""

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

    def preactivations(self, points: Floats) -> Floats:
        """Every neuron's z in float64, for one point or for a row per point."""
        values = np.empty((self.inputs + self.size, *points.shape[:-1]))
        values[: self.inputs] = points.T
        z = np.empty((*points.shape[:-1], self.size))
        for layer in self.layers:
            own = z[..., layer.neurons] = (layer.matrix @ values[layer.reads]).T + self.bias[layer.neurons]
            values[self.inputs :][layer.neurons] = (
                layer.activation.value(own) if layer.activation else own
            ).T
        return z

    def forward(self, points: Floats) -> Floats:
        """The outputs in float64, for one point or for a row per point."""
        return self.preactivations(points)[..., self.size - self.outputs :]


@dataclass(frozen=True, eq=False)
class Circuit(Layered):
    """All rows are written out, as `weights`.

    One that stands for a larger circuit within some region has an `error`: each true z is that near its row.
    """

    weights: Sparse
    error: Floats | None = None
    _known_layers: list[Layer] = field(default_factory=list, init=False, repr=False)

    @property
    def connections(self) -> int:
        return int(self.weights.nnz)

    @property
    def written(self) -> "Circuit":
        return self

    @cached_property
    def layers(self) -> list[Layer]:
        rest = pairwise(self.starts[len(self._known_layers) :].tolist())
        return [*self._known_layers, *(self._layer(start, stop) for start, stop in rest)]

    def _layer(self, start: int, stop: int) -> Layer:
        rows = self.weights[start:stop]
        reads = slice(int(rows.indices.min()), int(rows.indices.max()) + 1) if rows.nnz else slice(0, 0)
        matrix = rows[:, reads]
        entries = matrix.shape[0] * matrix.shape[1]
        is_dense = matrix.nnz >= max(DENSE_SHARE * entries, (entries - DENSE_ENTRIES) / 3)
        [kind] = set(self.kinds.codes[start:stop].tolist())
        return Layer(slice(start, stop), reads, matrix.toarray() if is_dense else matrix, activation_of(kind))

    def with_outputs(self, of_outputs: Floats, offset: Floats, of_inputs: Floats | None = None) -> "Circuit":
        """The circuit whose outputs are of_outputs @ y + of_inputs @ x + offset."""
        hidden, count, error = self.size - self.outputs, len(offset), self.error
        rows = sparse.csr_array(of_outputs) @ self.weights[hidden:]
        if of_inputs is not None:
            direct = sparse.csr_array(of_inputs)
            direct.resize(rows.shape)
            rows = rows + direct
        rows.sort_indices()
        old, kept = self.weights, self.weights.indptr[hidden]
        entries = np.append(old.data[:kept], rows.data), np.append(old.indices[:kept], rows.indices)
        shape = hidden + count, self.inputs + hidden + count
        weights = sparse.csr_array((*entries, np.append(old.indptr[:hidden], kept + rows.indptr)), shape)
        circuit = Circuit(
            self.inputs,
            np.r_[self.bias[:hidden], of_outputs @ self.bias[hidden:] + offset],
            Kinds(np.r_[self.kinds.codes[:hidden], np.full(count, Kind.LINEAR)]),
            np.r_[self.starts[:-1], hidden + count],
            np.vstack([self.rivals[:hidden], np.full((count, 2), -1)]),
            weights,
            None if error is None else np.r_[error[:hidden], abs(of_outputs) @ error[hidden:]],
        )
        # The hidden layers are the same, and dear to cut out of the weights again.
        circuit._known_layers.extend(vars(self).get("layers", [])[:-1])
        return circuit

    def with_inputs(self, basis: Floats | Sparse, origin: Floats) -> "Circuit":
        """The circuit of p that equals this one at x = basis @ p + origin."""
        first, inputs = self.weights[:, : self.inputs], basis.shape[1]
        weights = sparse.hstack(
            [first @ sparse.csr_array(basis), self.weights[:, self.inputs :]], format="csr"
        )
        weights.sort_indices()
        hidden_rivals = (self.rivals >= self.inputs).all(axis=1, keepdims=True)
        rivals = np.where(hidden_rivals, self.rivals + inputs - self.inputs, -1)
        return Circuit(
            inputs, self.bias + first @ origin, self.kinds, self.starts, rivals, weights, self.error
        )


def margin_circuit(circuit: Circuit, goal: Goal) -> tuple[Circuit, Ints, Bools]:
    """The circuit of the goal's margins, the edges of its conjunctions, and which margins are strict."""
    make = _margin_circuit if circuit.weights.nnz <= FEW_WEIGHTS else _margin_circuit.__wrapped__
    return make(circuit, goal)


@lru_cache(maxsize=GOALS_KEPT)
def _margin_circuit(circuit: Circuit, goal: Goal) -> tuple[Circuit, Ints, Bools]:
    stacked = StackedGoal.of(goal, circuit.outputs)
    rows = stacked.rows
    return circuit.with_outputs(rows.outputs, rows.offset, rows.inputs), stacked.edges, rows.strict
