"""From the DAG to the circuit: affine chains are multiplied out and each max becomes a tournament."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import Circuit
from milpverify.network.graph import Affine, Graph, Max, Relu


class _Expression(NamedTuple):
    """weights @ values + bias."""

    weights: Sparse
    bias: Floats


class _Builder:
    def __init__(self, inputs: int, width: int) -> None:
        self.inputs, self.width, self.count = inputs, width, inputs
        self.layers: list[tuple[_Expression, bool, Ints]] = []

    def read(self, values: Ints) -> _Expression:
        size = len(values)
        rows = sparse.csr_array((np.ones(size), values, np.arange(size + 1)), shape=(size, self.width))
        return _Expression(rows, np.zeros(size))

    def layer(self, z: _Expression, relu: bool, rivals: Ints | None = None) -> Ints:
        """Append a layer, and return the indices of its values."""
        size = len(z.bias)
        self.layers.append((z, relu, np.full((size, 2), -1) if rivals is None else rivals))
        self.count += size
        return np.arange(self.count - size, self.count)

    def values_of(self, z: _Expression) -> Ints:
        """Indices of values that equal z, adding a linear layer unless z only reorders values."""
        if (np.diff(z.weights.indptr) == 1).all() and (z.weights.data == 1).all() and not z.bias.any():
            return np.asarray(z.weights.indices)
        return self.layer(z, relu=False)

    def tournament(self, players: Ints) -> Ints:
        """The largest value of each row of indices, by rounds of max(a, b) = b + relu(a - b)."""
        while players.shape[1] > 1:
            players = np.pad(players, ((0, 0), (0, players.shape[1] % 2)), constant_values=-1)
            left, right = players[:, 0::2], players[:, 1::2]
            players = np.maximum(left, right)
            match = (left >= 0) & (right >= 0) & (left != right)
            if match.any():
                a, b = self.read(left[match]), self.read(right[match])
                lead = self.read(self.layer(_Expression(a.weights - b.weights, a.bias), relu=True))
                rivals = np.column_stack([left[match], right[match]])
                players[match] = self.layer(_Expression(b.weights + lead.weights, b.bias), False, rivals)
        return players[:, 0]

    def circuit(self) -> Circuit:
        expressions, relu, rivals = zip(*self.layers, strict=True)
        sizes = [len(z.bias) for z in expressions]
        weights = sparse.vstack([z.weights for z in expressions], format="csr")
        weights.resize((sum(sizes), self.count))
        weights.eliminate_zeros()
        weights.sort_indices()
        bias = np.concatenate([z.bias for z in expressions])
        starts = np.cumsum([0, *sizes])
        return Circuit(self.inputs, weights, bias, np.repeat(relu, sizes), starts, np.vstack(rivals))


def lower(graph: Graph) -> Circuit:
    """The circuit that computes the graph's output."""
    nodes = dict(graph.live())
    windows = sum(node.operation.windows.size for node in nodes.values() if isinstance(node.operation, Max))
    build = _Builder(graph[0].size, 3 * sum(node.size for node in nodes.values()) + 2 * windows)
    readers: dict[int, int] = dict.fromkeys(nodes, 0)
    for node in nodes.values():
        for source in node.sources:
            readers[source] += 1
    known = {0: build.read(np.arange(build.inputs))}
    for index, node in nodes.items():
        operation, sources = node.operation, [known[source] for source in node.sources]
        if isinstance(operation, Affine):
            joined = sparse.vstack([z.weights for z in sources], "csr") if sources[1:] else sources[0].weights
            bias = operation.weights @ np.concatenate([z.bias for z in sources]) + operation.bias
            known[index] = _Expression(operation.weights @ joined, bias)
            if len(sources) > 1 and readers[index] > 1:
                # A residual stream gets neurons of its own, or its rows would grow with every block.
                known[index] = build.read(build.values_of(known[index]))
        elif isinstance(operation, Relu):
            known[index] = build.read(build.layer(sources[0], relu=True))
        elif isinstance(operation, Max):
            players = np.where(operation.windows < 0, -1, build.values_of(sources[0])[operation.windows])
            known[index] = build.read(build.tournament(players))
    build.layer(known[graph.output], relu=False)
    return build.circuit()
