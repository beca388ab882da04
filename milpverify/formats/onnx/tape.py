"""Symbolic tensors, and the tape that turns operations on them into nodes of the graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from milpverify.arrays import Floats, Ints, Sparse
from milpverify.formats.onnx.limits import (
    MAX_CONVOLVED,
    MAX_NODES,
    Refusal,
    check,
    check_shape,
    check_weights,
)
from milpverify.network.convolution import Convolution, filter_factors
from milpverify.network.graph import Graph

Array: TypeAlias = NDArray[Any]

# Exporters write the largest float32 where they mean infinity.
UNBOUNDED = float(np.finfo(np.float32).max)

# A matrix of more entries than this is stored as a sparse one if under this share of them are not zero.
LARGE_MATRIX, SPARSE_SHARE = 100_000, 0.05


@dataclass(frozen=True, eq=False)
class Variable:
    """The tensor scale * values[ids] + shift, where `values` are those of all nodes, end to end.

    Moving, scaling and shifting entries therefore adds no node. An entry of scale 0 is a constant.
    """

    ids: Ints
    scale: Floats
    shift: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @property
    def size(self) -> int:
        return self.ids.size

    @property
    def positions(self) -> Ints:
        """Each entry's index in the flattened tensor."""
        return np.arange(self.size, dtype=np.int32).reshape(self.shape)

    def moved(self, move: Callable[[Array], Any]) -> "Variable":
        return Variable(*(np.asarray(move(part)) for part in (self.ids, self.scale, self.shift)))

    def reshape(self, *shape: int) -> "Variable":
        return self.moved(lambda part: part.reshape(shape))

    def broadcast(self, shape: tuple[int, ...]) -> "Variable":
        return self if shape == self.shape else self.moved(lambda part: np.broadcast_to(part, shape))

    def scaled(self, factor: Array | float, offset: Array | float = 0.0) -> "Variable":
        """factor * self + offset, for constants."""
        x = self.broadcast(common_shape(self, factor, offset))
        return Variable(x.ids, np.asarray(x.scale * factor), np.asarray(x.shift * factor + offset))

    def same(self, other: "Variable") -> bool:
        pairs = (self.ids, other.ids), (self.scale, other.scale), (self.shift, other.shift)
        return all(np.array_equal(a.ravel(), b.ravel()) for a, b in pairs)


Tensor: TypeAlias = Variable | Array


@dataclass(frozen=True, eq=False)
class Comparison:
    """Whether a > b. Its only use is to choose between branches that meet at a = b, so ties do not matter."""

    a: Tensor
    b: Tensor


def common_shape(*tensors: Tensor | float) -> tuple[int, ...]:
    return check_shape(np.broadcast_shapes(*(getattr(tensor, "shape", ()) for tensor in tensors)))


def lift(tensor: Tensor) -> Variable:
    if isinstance(tensor, Variable):
        return tensor
    return Variable(np.zeros(tensor.shape, int), np.zeros(tensor.shape), tensor.astype(np.float64))


def rearrange(move: Callable[..., Any], *tensors: Tensor) -> Any:
    """Apply a function that only copies entries, or writes zeros, to constants or variables."""
    if not any(isinstance(tensor, Variable) for tensor in tensors):
        return np.asarray(move(*tensors))
    parts = zip(*((x.ids, x.scale, x.shift) for x in map(lift, tensors)), strict=True)
    return Variable(*(np.asarray(move(*part)) for part in parts))


def concatenate(tensors: list[Tensor], axis: int) -> Any:
    check_shape([sum(tensor.size for tensor in tensors)])
    return rearrange(lambda *parts: np.concatenate(parts, axis), *tensors)


def stack(tensors: list[Tensor], axis: int) -> Any:
    """Broadcast the tensors to one shape, and join them along a new axis."""
    check_shape([len(tensors), *common_shape(*tensors)])
    return rearrange(lambda *parts: np.stack(np.broadcast_arrays(*parts), axis), *tensors)


def finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise Refusal("its weights contain NaN or infinity")
    return values


def _compact(weights: Array) -> Floats | Sparse:
    """The transpose in float64."""
    if weights.size <= LARGE_MATRIX or np.count_nonzero(used := weights != 0) > SPARSE_SHARE * weights.size:
        return np.ascontiguousarray(weights.T, np.float64)
    places = np.divmod(np.flatnonzero(used), weights.shape[1])
    return sparse.csr_array((weights[places].astype(np.float64), places[::-1]), weights.shape[::-1])


class Tape:
    """Adds nodes to a graph under the name and kind in `label`.

    With a `batch` above 1, the tensors hold one item of a model that was exported for that many.
    A tape that `notes_rounding` gives each operator's result a node, and lists those nodes in `rounded`.
    """

    def __init__(self, inputs: int, batch: int = 1, notes_rounding: bool = False) -> None:
        self.notes_rounding = notes_rounding
        self.rounded: set[int] = set()
        self.graph, self.batch = Graph(inputs), batch
        self.label = "", ""
        self.precision = np.finfo(np.float64)
        self._starts = np.zeros(MAX_NODES + 2, int)  # The id of each node's first value.
        self.connections = self.convolved = 0
        self.input = self._register(0)

    def computes_in(self, dtype: Any) -> None:
        """Note a floating-point type of the model. `precision` is the coarsest so far."""
        self.precision = max(self.precision, np.finfo(dtype), key=lambda info: float(info.eps))

    def round(self, x: Variable) -> Variable:
        """Note that the model rounds this tensor to its type."""
        if not self.notes_rounding or not x.size:
            return x
        sources, selection = self._selection(x.reshape(-1))
        node = self.graph.affine(sources, selection, finite(x.shift).ravel(), *self.label)
        self.rounded.add(node)
        return self._register(node).reshape(*x.shape)

    def affine(self, matrix: Floats | Sparse, x: Variable, bias: Array | float = 0.0) -> Variable:
        """matrix @ x + bias, on flat tensors."""
        x = x.reshape(-1)
        self.connections += matrix.size
        check_weights(self.connections)
        finite(matrix if isinstance(matrix, np.ndarray) else matrix.data)
        offset = matrix @ finite(x.shift) if x.shift.any() else np.zeros(matrix.shape[0])
        if (node := self._whole_node(x)) is None:
            sources, selection = self._selection(x)
            if selection.shape[1] > 2 * x.size:
                matrix = sparse.csr_array(matrix)
            matrix = matrix @ selection
        else:
            sources = [node]
        return self._register(self.graph.affine(sources, matrix, finite(offset + bias), *self.label))

    def dense(self, x: Variable, weights: Array, bias: Array | float = 0.0) -> Variable:
        """x @ weights + bias, for a constant matrix."""
        inputs, outputs = weights.shape
        if x.shape[-1] != inputs:
            raise Refusal(f"it multiplies shapes {x.shape} and {weights.shape}")
        shape = common_shape(np.broadcast_to(0, (*x.shape[:-1], outputs)), bias)
        check_weights(x.size, outputs)
        matrix = _compact(weights)
        if x.size > inputs:
            matrix = sparse.kron(sparse.eye_array(x.size // inputs), sparse.csr_array(matrix), "csr")
        return self.affine(matrix, x, np.broadcast_to(bias, shape).ravel()).reshape(*shape)

    def convolve(self, x: Variable, taps: Ints, filters: Array) -> Variable:
        """From x as [items, groups, channels, places] to [items, groups, filters, positions].

        `taps` and `filters` are as in a `Convolution` of one item.
        """
        items, groups, channels, places = x.shape
        shape = check_shape([items, groups, filters.shape[-1], len(taps)])
        check_weights(items, taps.size)
        firsts = np.arange(0, items * places, places, dtype=np.int32)[:, None, None]
        taps = np.where(taps < 0, -1, taps + firsts).reshape(-1, taps.shape[-1])
        rows = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        reads, writes = (
            np.moveaxis(part, 3, 1).reshape(-1, *part.shape[1:3]) for part in (x.positions, rows)
        )
        convolution = Convolution(
            finite(filters).astype(np.float64), taps, reads, writes, (rows.size, x.size)
        )
        x = x.reshape(-1)
        if self.notes_rounding:
            check_weights(convolution.size)
            return self.affine(convolution.written_out(), x).reshape(*shape)
        self.convolved += convolution.size
        check(self.convolved, MAX_CONVOLVED, "multiply-adds in convolutions")
        if (factors := filter_factors(finite(x.scale)[reads], x.scale[reads] != 0)) is None:
            x, factors = self._register(self.node(x)), np.ones((groups, channels))
        offset = convolution @ finite(x.shift) if x.shift.any() else np.zeros(rows.size)
        sources, selection = self._selection(x)
        columns = np.full(x.size, -1)
        columns[x.scale != 0] = selection.indices
        convolution = replace(convolution, filters=finite(convolution.filters * factors[:, None, :, None]))
        convolution = convolution.reading(columns, selection.shape[1])
        node = self.graph.affine(sources, convolution, finite(offset), *self.label)
        return self._register(node).reshape(*shape)

    def weighted(self, x: Variable, windows: Ints, weights: Array | float = 1.0) -> Variable:
        """The sum of weights * x.flat[windows] over the last axis. An index of -1 adds nothing."""
        shape = np.broadcast_shapes(windows.shape, np.shape(weights))
        check_shape(shape[:-1])
        check_weights(*shape)
        used = np.broadcast_to(windows >= 0, shape) & (np.asarray(weights) != 0)
        data = np.broadcast_to(weights, shape)[used].astype(np.float64)
        rows = np.r_[0, np.cumsum(used.sum(axis=-1))].astype(np.int32)
        entries = data, np.broadcast_to(windows, shape)[used].astype(np.int32, copy=False), rows
        return self.affine(sparse.csr_array(entries, shape=(len(rows) - 1, x.size)), x).reshape(*shape[:-1])

    def add(self, a: Tensor, b: Tensor) -> Variable:
        if not isinstance(b, Variable):
            return lift(a).scaled(1.0, b)
        if not isinstance(a, Variable):
            return b.scaled(1.0, a)
        shape = common_shape(a, b)
        a, b = a.broadcast(shape), b.broadcast(shape)
        if ((a.ids == b.ids) | (a.scale == 0) | (b.scale == 0)).all():
            return Variable(np.where(a.scale == 0, b.ids, a.ids), a.scale + b.scale, a.shift + b.shift)
        terms = stack([a, b], -1)
        return self.weighted(terms, terms.positions)

    def relu(self, x: Variable) -> Variable:
        return self._register(self.graph.relu(self.node(x), *self.label)).reshape(*x.shape)

    def largest(self, x: Variable, windows: Ints) -> Variable:
        """The largest of x.flat[windows] over the last axis. An index of -1 never wins."""
        x = x.reshape(-1)
        if (padding := (x.scale == 0) & (x.shift <= -UNBOUNDED)).any():
            windows = np.where(padding[windows], -1, windows)
            x = Variable(x.ids, x.scale, np.where(padding, 0.0, x.shift))
        if not (windows >= 0).any(axis=-1).all():
            raise Refusal("it takes the largest of no values")
        self.connections += windows.size
        check_weights(self.connections)
        node = self.graph.max(self.node(x), windows.reshape(-1, windows.shape[-1]), *self.label)
        return self._register(node).reshape(*windows.shape[:-1])

    def node(self, x: Variable) -> int:
        """A node whose values are the entries of x."""
        x = x.reshape(-1)
        if not x.shift.any() and (node := self._whole_node(x)) is not None:
            return node
        sources, selection = self._selection(x)
        self._register(self.graph.affine(sources, selection, finite(x.shift), *self.label))
        return self.graph.output

    def _register(self, node: int) -> Variable:
        check(node, MAX_NODES, "operators")
        size, start = self.graph[node].size, self._starts[node]
        if not size:
            raise Refusal("it gives an empty tensor")
        self._starts[node + 1] = start + size
        return Variable(np.arange(start, start + size), np.ones(size), np.zeros(size))

    def _owners(self, ids: Ints) -> Ints:
        return np.searchsorted(self._starts[: len(self.graph.nodes)], ids, "right") - 1

    def _whole_node(self, x: Variable) -> int | None:
        """The node whose values are x but for its shift, if there is one."""
        node = int(self._owners(x.ids[:1])[0])
        whole = np.array_equal(x.ids, np.arange(self._starts[node], self._starts[node + 1]))
        return node if whole and (x.scale == 1).all() else None

    def _selection(self, x: Variable) -> tuple[list[int], Sparse]:
        """The nodes that x reads, and the matrix that takes their joined values to x but for its shift."""
        used = finite(x.scale) != 0
        ids = x.ids[used]
        starts = self._starts
        nodes, owner = np.unique(self._owners(ids), return_inverse=True)
        nodes = nodes if len(nodes) else np.zeros(1, int)
        joined = np.r_[0, np.cumsum(starts[nodes + 1] - starts[nodes])]
        columns = (ids + (joined[:-1] - starts[nodes])[owner]).astype(np.int32)
        entries = x.scale[used], columns, np.r_[0, np.cumsum(used)].astype(np.int32)
        return nodes.tolist(), sparse.csr_array(entries, shape=(x.size, joined[-1]))
