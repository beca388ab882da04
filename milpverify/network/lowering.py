"""From the DAG to the circuit: affine chains are multiplied out and each max becomes a tournament."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify.activations import Kind, Kinds
from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import Circuit
from milpverify.network.graph import Affine, Graph, Max, Relu

# A product of fewer entries than this costs later passes less than one more layer would.
SMALL_PRODUCT = 500_000


class _Expression(NamedTuple):
    """weights @ values[columns] + bias, or values[columns] itself where `weights` is None.

    `merged` says that several branches of the graph meet in it.
    """

    weights: Floats | Sparse | None
    columns: Ints
    bias: Floats
    merged: bool = False


def _read(values: Ints) -> _Expression:
    return _Expression(None, values, np.zeros(len(values)))


def _pairs(first: Ints, second: Ints, sign: float) -> _Expression:
    """values[first] + sign * values[second]."""
    size = len(first)
    entries = np.tile([1.0, sign], size), np.arange(2 * size), np.arange(0, 2 * size + 1, 2)
    weights = sparse.csr_array(entries, shape=(size, 2 * size))
    return _Expression(weights, np.column_stack([first, second]).ravel(), np.zeros(size))


def _entries(z: _Expression) -> tuple[Floats, Ints, Ints]:
    """The weights row after row, the index of the value that each multiplies, and the length of each row."""
    size = len(z.bias)
    if z.weights is None:
        return np.ones(size), z.columns, np.ones(size, int)
    if isinstance(z.weights, np.ndarray):
        return z.weights.ravel(), np.tile(z.columns, size), np.full(size, len(z.columns))
    return z.weights.data, z.columns[z.weights.indices], np.diff(z.weights.indptr)


def _fills_in(outer: Floats | Sparse, inner: Floats | Sparse) -> bool:
    """Whether the product may have many more entries than its two factors."""
    entries = outer.shape[0] * inner.shape[1]
    if not isinstance(outer, np.ndarray):
        entries = min(entries, outer.size * inner.size / inner.shape[0])
    return bool(entries > max(SMALL_PRODUCT, 2 * (outer.size + inner.size)))


def _by_receptive_field(z: _Expression) -> Ints:
    """An order of the rows in which those that read the same values are neighbours.

    The kernels take rows in blocks, and pay for every value that any row of a block reads.
    """
    _, values, lengths = _entries(z)
    starts, values = np.cumsum(lengths) - lengths, np.append(values, values[-1:])
    return np.lexsort((np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)))


class _Builder:
    def __init__(self, inputs: int, grouped: bool) -> None:
        self.inputs = self.count = inputs
        self.grouped = grouped
        self.layers: list[tuple[_Expression, Kind, Ints]] = []
        self.known = {0: _read(np.arange(inputs, dtype=np.int32))}

    def append(self, z: _Expression, kind: Kind, rivals: Ints | None = None) -> Ints:
        """Add these rows as a layer, and return the indices of their values."""
        size = len(z.bias)
        self.layers.append((z, kind, np.full((size, 2), -1) if rivals is None else rivals))
        self.count += size
        return np.arange(self.count - size, self.count, dtype=np.int32)

    def layer(self, z: _Expression, kind: Kind, rivals: Ints | None = None) -> Ints:
        """The same for a hidden layer, whose neurons may stand in any order."""
        if not (self.grouped and isinstance(z.weights, sparse.csr_array) and z.weights.nnz):
            return self.append(z, kind, rivals)
        order = _by_receptive_field(z)
        z = z._replace(weights=z.weights[order], bias=z.bias[order])
        return self.append(z, kind, None if rivals is None else rivals[order])[np.argsort(order)]

    def values_of(self, node: int) -> Ints:
        """Indices of values that equal a node's, adding a linear layer unless it only reorders values."""
        z = self.known[node]
        weights, values, lengths = _entries(z)
        if (lengths != 1).any() or (weights != 1).any() or z.bias.any():
            values = self.layer(z, Kind.LINEAR)
        self.known[node] = _read(values)
        return values

    def times(self, weights: Floats | Sparse, node: int) -> _Expression:
        inner = self.known[node].weights
        if inner is not None and _fills_in(weights, inner):
            self.values_of(node)
        z = self.known[node]
        if z.weights is None:
            return _Expression(weights, z.columns, np.zeros(weights.shape[0]))
        return _Expression(weights @ z.weights, z.columns, weights @ z.bias, z.merged)

    def affine(self, operation: Affine, sources: tuple[int, ...]) -> _Expression:
        if len(sources) == 1:
            z = self.times(operation.weights, sources[0])
            return z._replace(bias=z.bias + operation.bias)
        ends = np.cumsum([0, *(len(self.known[source].bias) for source in sources)])
        parts = [self.times(operation.weights[:, ends[k] : ends[k + 1]], s) for k, s in enumerate(sources)]
        weights = sparse.hstack([sparse.csr_array(z.weights) for z in parts], format="csr")
        bias = sum((z.bias for z in parts), operation.bias)
        return _Expression(weights, np.concatenate([z.columns for z in parts]), bias, merged=True)

    def tournament(self, players: Ints) -> Ints:
        """The largest value of each row of indices, by rounds of max(a, b) = b + relu(a - b)."""
        while players.shape[1] > 1:
            players = np.pad(players, ((0, 0), (0, players.shape[1] % 2)), constant_values=-1)
            left, right = players[:, 0::2], players[:, 1::2]
            players = np.maximum(left, right)
            match = (left >= 0) & (right >= 0) & (left != right)
            if match.any():
                a, b = left[match], right[match]
                lead = self.layer(_pairs(a, b, -1), Kind.RELU)
                players[match] = self.layer(_pairs(b, lead, 1), Kind.LINEAR, np.column_stack([a, b]))
        return players[:, 0]

    def circuit(self) -> Circuit:
        expressions, kinds, rivals = zip(*self.layers, strict=True)
        sizes = [len(z.bias) for z in expressions]
        data, columns, lengths = map(np.concatenate, zip(*map(_entries, expressions), strict=True))
        rows = np.r_[0, np.cumsum(lengths)].astype(np.int32)
        weights = sparse.csr_array((data, columns, rows), shape=(sum(sizes), self.count))
        weights.sum_duplicates()
        weights.eliminate_zeros()
        bias = np.concatenate([z.bias for z in expressions])
        starts = np.cumsum([0, *sizes])
        return Circuit(self.inputs, weights, bias, Kinds(np.repeat(kinds, sizes)), starts, np.vstack(rivals))


def lower(graph: Graph, grouped: bool = True) -> Circuit:
    """The circuit that computes the graph's output.

    Hidden neurons are `grouped` by their receptive fields, or else keep the order that the model gives them.
    """
    nodes = dict(graph.live())
    readers = Counter(source for node in nodes.values() for source in node.sources)
    # max(relu(a), relu(b)) = relu(max(a, b)), which has fewer ReLUs and a far tighter relaxation.
    pooled = {node.sources[0] for node in nodes.values() if isinstance(node.operation, Max)}
    delayed = {i for i in pooled if isinstance(nodes[i].operation, Relu) and readers[i] == 1}
    build = _Builder(graph[0].size, grouped)
    for index, node in nodes.items():
        operation = node.operation
        if isinstance(operation, Affine):
            build.known[index] = build.affine(operation, node.sources)
            if build.known[index].merged and readers[index] > 1:
                # A residual stream gets neurons of its own, or its rows would grow with every block.
                build.values_of(index)
        elif index in delayed:
            build.known[index] = build.known[node.sources[0]]
        elif isinstance(operation, Relu):
            build.known[index] = _read(build.layer(build.known[node.sources[0]], Kind.RELU))
        elif isinstance(operation, Max):
            values = build.values_of(node.sources[0])
            players = np.where(operation.windows < 0, -1, values[operation.windows])
            build.known[index] = _read(build.tournament(players))
            if node.sources[0] in delayed:
                build.known[index] = _read(build.layer(build.known[index], Kind.RELU))
    build.append(build.known[graph.output], Kind.LINEAR)
    return build.circuit()
