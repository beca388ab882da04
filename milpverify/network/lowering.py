"""From the DAG to the circuit: affine chains are multiplied out and each max becomes a tournament."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify.activations import Kind, Kinds
from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import Circuit, Layer
from milpverify.network.convolution import Convolution, filter_factors
from milpverify.network.graph import Affine, Graph, Max, Relu
from milpverify.network.structured import Block, BlockSum, StructuredCircuit

# A product of fewer entries than this costs later passes less than one more layer would.
SMALL_PRODUCT = 500_000


class _Expression(NamedTuple):
    """weights @ values[columns] + bias, or values[columns] itself where `weights` is None.

    `merged` says that several branches of the graph meet in it. Any `convolutions` of the values are added.
    """

    weights: Floats | Sparse | None
    columns: Ints
    bias: Floats
    merged: bool = False
    convolutions: tuple[Convolution, ...] = ()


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


def _by_position(convolution: Convolution) -> Ints:
    """An order of the rows in which each position's filters are neighbours, and unwritten rows come last."""
    places = np.full(convolution.shape[0] + 1, convolution.writes.size)
    places[convolution.writes.ravel()] = np.arange(convolution.writes.size)
    return np.argsort(places[:-1], kind="stable")


def _folded(outer: Floats | Sparse, convolution: Convolution) -> Convolution | None:
    """outer @ convolution, if that only moves rows, drops them, and scales all rows of a filter alike."""
    if isinstance(outer, np.ndarray):
        return None
    lengths, width = np.diff(outer.indptr), outer.shape[1]
    if lengths.max() > 1 or np.bincount(outer.indices, minlength=1).max() > 1:
        return None
    rows, scale = np.full(width, -1), np.zeros(width)
    rows[outer.indices], scale[outer.indices] = np.flatnonzero(lengths), outer.data
    moved = convolution.writing(rows, outer.shape[0])
    factors = filter_factors(scale[convolution.writes], moved.writes >= 0)
    if factors is None:
        return None
    return moved if (factors == 1).all() else replace(moved, filters=moved.filters * factors[:, None, None])


class _Builder:
    """One that is `structured` leaves convolutions as they are."""

    def __init__(self, inputs: int, grouped: bool, structured: bool) -> None:
        self.inputs = self.count = inputs
        self.grouped, self.structured = grouped, structured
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
        if z.convolutions:
            order = _by_position(z.convolutions[0])
        elif self.grouped and isinstance(z.weights, sparse.csr_array) and z.weights.nnz:
            order = _by_receptive_field(z)
        else:
            return self.append(z, kind, rivals)
        assert z.weights is not None
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        convolutions = tuple(each.writing(places, len(order)) for each in z.convolutions)
        z = z._replace(weights=z.weights[order], bias=z.bias[order], convolutions=convolutions)
        return self.append(z, kind, None if rivals is None else rivals[order])[places]

    def values_of(self, node: int) -> Ints:
        """Indices of values that equal a node's, adding a linear layer unless it only reorders values."""
        z = self.known[node]
        weights, values, lengths = _entries(z)
        if z.convolutions or (lengths != 1).any() or (weights != 1).any() or z.bias.any():
            values = self.layer(z, Kind.LINEAR)
        self.known[node] = _read(values)
        return values

    def times(self, weights: Floats | Sparse, node: int) -> _Expression:
        z = self.known[node]
        folded = tuple(filter(None, (_folded(weights, each) for each in z.convolutions)))
        if len(folded) < len(z.convolutions) or (z.weights is not None and _fills_in(weights, z.weights)):
            self.values_of(node)
        z = self.known[node]
        if z.weights is None:
            return _Expression(weights, z.columns, np.zeros(weights.shape[0]))
        return _Expression(weights @ z.weights, z.columns, weights @ z.bias, z.merged, folded)

    def affine(self, operation: Affine, sources: tuple[int, ...]) -> _Expression:
        if self.structured and isinstance(operation.weights, Convolution):
            values = np.concatenate([self.values_of(source) for source in sources])
            nothing, convolution = sparse.csr_array((len(operation.bias), 0)), operation.weights
            return _Expression(
                nothing, values[:0], operation.bias, False, (convolution.reading(values, self.count),)
            )
        matrix = operation.written
        if len(sources) == 1:
            z = self.times(matrix, sources[0])
            return z._replace(bias=z.bias + operation.bias)
        ends = np.cumsum([0, *(len(self.known[source].bias) for source in sources)])
        parts = [self.times(matrix[:, ends[k] : ends[k + 1]], source) for k, source in enumerate(sources)]
        weights = sparse.hstack([sparse.csr_array(z.weights) for z in parts], format="csr")
        bias = sum((z.bias for z in parts), operation.bias)
        convolutions = tuple(each for z in parts for each in z.convolutions)
        return _Expression(weights, np.concatenate([z.columns for z in parts]), bias, True, convolutions)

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
        """All but the convolutions that were left as they are."""
        expressions, kinds, rivals = zip(*self.layers, strict=True)
        sizes = [len(z.bias) for z in expressions]
        data, columns, lengths = map(np.concatenate, zip(*map(_entries, expressions), strict=True))
        rows = np.r_[0, np.cumsum(lengths)].astype(np.int32)
        weights = sparse.csr_array((data, columns, rows), shape=(sum(sizes), self.count))
        weights.sum_duplicates()
        weights.eliminate_zeros()
        bias = np.concatenate([z.bias for z in expressions])
        starts = np.cumsum([0, *sizes])
        return Circuit(self.inputs, bias, Kinds(np.repeat(kinds, sizes)), starts, np.vstack(rivals), weights)


def lower(graph: Graph, grouped: bool = True) -> Circuit:
    """The circuit that computes the graph's output.

    Hidden neurons are `grouped` by their receptive fields, or else keep the order that the model gives them.
    """
    return _build(graph, _Builder(graph[0].size, grouped, structured=False)).circuit()


def lower_structured(graph: Graph, write_out: Callable[[], Circuit]) -> StructuredCircuit:
    """The same, with the convolutions left as they are."""
    build = _build(graph, _Builder(graph[0].size, grouped=False, structured=True))
    rest = build.circuit()
    layers = [
        _with_convolutions(layer, z.convolutions)
        for layer, (z, _, _) in zip(rest.layers, build.layers, strict=True)
    ]
    return StructuredCircuit(rest.inputs, rest.bias, rest.kinds, rest.starts, rest.rivals, layers, write_out)


def _with_convolutions(layer: Layer, convolutions: tuple[Convolution, ...]) -> Layer:
    parts = [(layer.reads, layer.matrix)] if layer.reads.stop else []
    for each in convolutions:
        if len(read := each.reads[each.reads >= 0]):
            start, stop = int(read.min()), int(read.max()) + 1
            parts.append((slice(start, stop), each.reading(np.arange(stop) - start, stop - start)))
    start, stop = (
        (min(reads.start for reads, _ in parts), max(reads.stop for reads, _ in parts)) if parts else (0, 0)
    )
    height = layer.neurons.stop - layer.neurons.start
    blocks = (
        Block(slice(0, height), slice(reads.start - start, reads.stop - start), matrix)
        for reads, matrix in parts
    )
    return replace(layer, reads=slice(start, stop), matrix=BlockSum(tuple(blocks), (height, stop - start)))


def _build(graph: Graph, build: _Builder) -> _Builder:
    nodes = dict(graph.live())
    readers = Counter(source for node in nodes.values() for source in node.sources)
    # max(relu(a), relu(b)) = relu(max(a, b)), which has fewer ReLUs and a far tighter relaxation.
    pooled = {node.sources[0] for node in nodes.values() if isinstance(node.operation, Max)}
    delayed = {i for i in pooled if isinstance(nodes[i].operation, Relu) and readers[i] == 1}
    for index, node in nodes.items():
        operation = node.operation
        if isinstance(operation, Affine):
            z = build.known[index] = build.affine(operation, node.sources)
            if (z.merged or z.convolutions) and readers[index] > 1:
                # A residual stream gets neurons of its own, or its rows would grow with every block. So does
                # a convolution, or each reader would compute it again.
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
    return build
