"""A circuit packed for the kernels, and the scratch memory that they work in."""

import threading
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.lanes import aligned
from milpverify.jit import kernel

BLOCK = 4
BALLS = 3  # L0, L1 and squared L2, in that order
TAIL = BALLS + 1  # the last rows of multipliers: the balls' weights, and the lane's own step size
# Rows of a sheet's `scratch`: each lane's bound, the price of its balls, and its weight in a sum.
RESULT, PRICE, WEIGHT = range(3)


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
        return cls(
            np.zeros(size + 1, int), Rows(np.zeros(1, int), np.empty(0, int), np.empty(0)), np.empty(0)
        )


class Program(NamedTuple):
    """Everything is indexed by variable: the inputs, then the neurons.

    Block b is the variables edges[b]:edges[b + 1], all of one layer, and `block_of` is the reverse.
    Layer k is the variables layers[k]:layers[k + 1]; layer 0 is the input. A neuron's true z is within
    `error` of what its row gives. `rounding` bounds the relative error of any sum in a kernel.
    Multipliers have a row for each variable, then for each facet, and then from `tail` on TAIL more.
    """

    inputs: int
    outputs: int
    rounding: float
    edges: Ints
    block_of: Ints
    layers: Ints
    relu: Bools
    rivals: Ints
    bias: Floats
    error: Floats
    forward: Matrix
    backward: Matrix
    facets: Facets
    tail: int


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


def pack(rows: Rows, layers: Ints, relu: Bools, rivals: Ints, bias: Floats, error: Floats) -> Program:
    size = len(bias)
    opens_block = (np.arange(size) - np.repeat(layers[:-1], np.diff(layers))) % BLOCK == 0
    edges, block_of = np.append(np.flatnonzero(opens_block), size), np.cumsum(opens_block) - 1
    # A bound is sums of at most `size` terms, nested twice, and each term is a few operations.
    rounding = (size + 16) * 2.0**-50
    inputs, outputs = int(layers[1]), size - int(layers[-2])
    matrices = (*_pack(rows, edges, block_of), Facets.none(size), size)
    return Program(inputs, outputs, rounding, edges, block_of, layers, relu, rivals, bias, error, *matrices)


def with_facets(program: Program, facets: Facets) -> Program:
    """The program with these facets in place of its own, in its precision."""
    rows = facets.rows._replace(weights=facets.rows.weights.astype(program.forward.weights.dtype, copy=False))
    return program._replace(facets=facets._replace(rows=rows), tail=len(program.bias) + len(facets.bias))


def single(program: Program) -> Program:
    """The program in float32, in which multipliers are searched for."""
    with np.errstate(over="ignore"):
        forward, backward = (
            matrix._replace(weights=matrix.weights.astype(np.float32))
            for matrix in (program.forward, program.backward)
        )
        return with_facets(program._replace(forward=forward, backward=backward), program.facets)


class Sheet(NamedTuple):
    """One bound problem per lane, as (variables, LANES) arrays.

    Minimise cost @ z where low <= z <= high; an input is its own z. `slack` is the rounding allowance
    per unit of a neuron's dual. `multiplier` is a ReLU's lower slope while it is unstable, and
    otherwise the multiplier of one of its bounds. A facet's is its share of what is left to the chord.
    `coefficient` and `dual` are the Lagrangian's factors of each value and each z, and `value` is
    its minimiser. `cost` and `dual` are zero between uses. `sensitivity` sums how strongly the unstable
    neurons depend on each input.
    """

    low: Floats
    high: Floats
    slack: Floats
    cost: Floats
    multiplier: Floats
    coefficient: Floats
    dual: Floats
    value: Floats
    sensitivity: Floats
    scratch: Floats


class Moments(NamedTuple):
    """The optimiser's state, and the best multipliers so far."""

    mean: Floats
    square: Floats
    best: Floats


class Workspace(NamedTuple):
    """`mean_value` is the last lane's minimiser, averaged over an ascent: nearly the relaxation's optimum."""

    exact: Sheet
    fast: Sheet
    moments: Moments
    marks: Bools
    order: Ints
    mean_value: Floats


_local = threading.local()


def workspace(program: Program) -> Workspace:
    """This thread's scratch memory, grown to fit the program."""
    known: Workspace | None = getattr(_local, "workspace", None)
    size = program.tail + TAIL
    if known is None or len(known.marks) < size:
        # Facets come and go, so they get room to spare. An odd size keeps planes off each other's cache sets.
        size = (size + 2 * len(program.facets.bias)) | 1
        exact = Sheet(*aligned(len(Sheet._fields), size, np.float64))
        fast = Sheet(*aligned(len(Sheet._fields), size, np.float32))
        moments = Moments(*aligned(len(Moments._fields), size, np.float32))
        known = Workspace(exact, fast, moments, np.zeros(size, bool), np.zeros(size, int), np.zeros(size))
        _local.workspace = known
    return known
