"""A circuit packed for the kernels."""

from typing import NamedTuple

import numpy as np

from milpverify import allowances
from milpverify.arrays import Floats, Ints
from milpverify.jit import kernel

BLOCK = 4
"""Rows are stored in blocks of this many, so that a product loads each value once for all of them."""


class Matrix(NamedTuple):
    """Rows in blocks: block b adds weights[k, r] * value[columns[k]] to its row r, for k in its span."""

    spans: Ints
    columns: Ints
    weights: Floats


class Rows(NamedTuple):
    """A matrix in compressed sparse rows."""

    starts: Ints
    columns: Ints
    weights: Floats

    def joined(self, other: "Rows") -> "Rows":
        starts = np.append(self.starts, self.starts[-1] + other.starts[1:])
        return Rows(starts, np.append(self.columns, other.columns), np.append(self.weights, other.weights))


@kernel
def product(rows: Rows, values: Floats) -> Floats:
    sums = np.zeros(len(rows.starts) - 1)
    for row in range(len(sums)):
        for k in range(rows.starts[row], rows.starts[row + 1]):
            sums[row] += rows.weights[k] * values[rows.columns[k]]
    return sums


class Facets(NamedTuple):
    """Upper bounds on ReLUs: value[v] <= rows[f] @ values + bias[f], for f in spans[v]:spans[v + 1].

    A row reads only earlier layers than v's. Its bias has room for the rounding of any sum that uses it.
    """

    spans: Ints
    rows: Rows
    bias: Floats

    @classmethod
    def none(cls, size: int) -> "Facets":
        empty = Rows(np.zeros(1, int), np.empty(0, int), np.empty(0))
        return cls(np.zeros(size + 1, int), empty, np.empty(0))

    @property
    def owners(self) -> Ints:
        """The ReLU that each facet bounds."""
        return np.repeat(np.arange(len(self.spans) - 1), np.diff(self.spans))

    def in_float32(self) -> "Facets":
        with np.errstate(over="ignore"):
            return self._replace(rows=self.rows._replace(weights=self.rows.weights.astype(np.float32)))


class Program(NamedTuple):
    """Arrays have an entry per variable. The variables are the inputs, the hidden neurons and the outputs.

    Layer k is the variables layers[k]:layers[k + 1], and layer 0 is the input. Block b is the variables
    edges[b]:edges[b + 1], all of one layer, and `block_of` is the reverse. `forward` is the weights, and
    `backward` their transpose. A neuron's true z is within `error` of what its row gives, and `rounding`
    bounds the relative error of any sum in a kernel. `kinds` and `rivals` are as in a `Circuit`.
    """

    inputs: int
    outputs: int
    rounding: float
    edges: Ints
    block_of: Ints
    layers: Ints
    kinds: Ints
    rivals: Ints
    bias: Floats
    error: Floats
    forward: Matrix
    backward: Matrix
    facets: Facets

    def in_float32(self) -> "Program":
        """The program in which multipliers are searched for. Nothing that it gives is taken as proved."""
        with np.errstate(over="ignore"):
            forward = self.forward._replace(weights=self.forward.weights.astype(np.float32))
            backward = self.backward._replace(weights=self.backward.weights.astype(np.float32))
        return self._replace(forward=forward, backward=backward, facets=self.facets.in_float32())


@kernel
def _pack(rows: Rows, edges: Ints, block_of: Ints) -> tuple[Matrix, Matrix]:
    """The rows in blocks, and their transpose in blocks with ascending columns."""
    size, blocks = edges[-1], len(edges) - 1
    spans, back_spans = np.zeros(blocks + 1, np.int64), np.zeros(blocks + 2, np.int64)
    columns, weights = np.zeros(0, np.int32), np.zeros((0, BLOCK))
    back_columns, back_weights = columns, weights
    # One pass counts the entries and a second fills them. `place` is one past a column's latest entry.
    for filling in range(2):
        place, last_row = np.zeros(size, np.int64), np.zeros(blocks, np.int64)
        for b in range(blocks):
            count = spans[b]
            for v in range(edges[b], edges[b + 1]):
                for k in range(rows.starts[v], rows.starts[v + 1]):
                    column = rows.columns[k]
                    source = block_of[column]
                    if place[column] <= spans[b]:
                        count += 1
                        place[column] = count
                    if last_row[source] != v:
                        last_row[source] = v
                        back_spans[source + 2 - filling] += 1
                    if filling:
                        entry, back_entry = place[column] - 1, back_spans[source + 1] - 1
                        columns[entry], back_columns[back_entry] = column, v
                        weights[entry, v - edges[b]] += rows.weights[k]
                        back_weights[back_entry, column - edges[source]] += rows.weights[k]
            spans[b + 1] = count
        if not filling:
            for b in range(blocks):
                back_spans[b + 2] += back_spans[b + 1]
            columns, weights = np.zeros(spans[-1], np.int32), np.zeros((spans[-1], BLOCK))
            back_columns, back_weights = np.zeros(back_spans[-1], np.int32), np.zeros((back_spans[-1], BLOCK))
    return Matrix(spans, columns, weights), Matrix(back_spans, back_columns, back_weights)


def pack(rows: Rows, layers: Ints, kinds: Ints, rivals: Ints, bias: Floats, error: Floats) -> Program:
    size = len(bias)
    opens_block = (np.arange(size) - np.repeat(layers[:-1], np.diff(layers))) % BLOCK == 0
    edges, block_of = np.append(np.flatnonzero(opens_block), size), np.cumsum(opens_block) - 1
    sizes = int(layers[1]), size - int(layers[-2]), allowances.bound_rounding(size)
    matrices = *_pack(rows, edges, block_of), Facets.none(size)
    return Program(*sizes, edges, block_of, layers, kinds, rivals, bias, error, *matrices)
