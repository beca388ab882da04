"""The circuit that remains of a structured one within a region, with only its undecided part written out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify import allowances, tuning
from milpverify.activations import Kind, Kinds
from milpverify.arrays import Bools, Floats, Ints, Sparse
from milpverify.bounding.ascent import Span
from milpverify.bounding.lanes import LANES
from milpverify.bounding.program import Rows
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.structured.enclosure import Enclosure, cost_rows, unit_costs
from milpverify.bounding.structured.substitution import write_costs
from milpverify.network.circuit import Circuit

# Rows are written into arrays of at least this many entries, and then copied out.
BUFFER_ENTRIES = 1 << 20


class Choice(NamedTuple):
    """The hidden neurons to keep, and about how many weights their rows will have."""

    kept: Bools
    weights: float


class _Written(NamedTuple):
    weights: Sparse
    bias: Floats
    error: Floats


def choose(enclosure: Enclosure, needed: Bools) -> Choice:
    """The unstable neurons alone, whose rows then grow long, or else all that are not zero."""
    prepared, live = enclosure.prepared, needed & enclosure.known.is_live
    weights = 0.0
    for layer, matrix in zip(prepared.layers[:-1], enclosure.circuit.matrices, strict=False):
        # Of each row that is kept, the entries in the columns that are kept remain.
        rows, columns = live[prepared.inputs :][layer.neurons], live[layer.reads][matrix.columns_read]
        weights += matrix.size * rows.mean() * columns.sum() / max(len(columns), 1)
    live[: prepared.inputs] = live[enclosure.variables(enclosure.last_layer)] = False
    unstable = live & enclosure.unstable
    flat, whole = Choice(unstable, float(enclosure.reach[unstable].sum())), Choice(live, weights)
    return min(flat, whole, key=lambda choice: choice.weights + tuning.NEURON_COST * choice.kept.sum())


def remainder(enclosure: Enclosure, kept: Bools, costs: Sparse, offset: Floats) -> tuple[Circuit, Bounds]:
    """A circuit of the inputs, the kept neurons and  costs @ variables + offset,  and its hidden bounds."""
    prepared, known, inputs = enclosure.prepared, enclosure.known, enclosure.prepared.inputs
    neurons, count = np.flatnonzero(kept), len(offset)
    column_of = np.full(prepared.size + 1, -1)  # The last entry serves the index -1.
    column_of[:inputs], column_of[neurons] = np.arange(inputs), inputs + np.arange(len(neurons))
    width, edges = inputs + len(neurons) + count, np.searchsorted(neurons, known.layers[1:])
    parts: list[_Written] = []
    for layer in range(1, enclosure.last_layer):
        own = unit_costs(neurons[edges[layer - 1] : edges[layer]], 1.0, prepared.size)
        parts += _write(enclosure, own, layer, column_of, width)
    parts += _write(enclosure, costs, enclosure.last_layer, column_of, width)
    matrices, biases, errors = zip(*parts, strict=True)
    bias, error = np.concatenate(biases), np.concatenate(errors)
    error[-count:] += allowances.END_ROUNDING * (abs(bias[-count:]) + abs(offset))
    bias[-count:] += offset
    rivals = column_of[enclosure.circuit.rivals[neurons - inputs]]
    rivals[(rivals < 0).any(axis=1)] = -1
    circuit = Circuit(
        inputs,
        bias,
        Kinds(np.r_[known.kinds[neurons], np.full(count, Kind.LINEAR)]),
        np.append(np.unique(edges), len(bias)),
        np.vstack([rivals, np.full((count, 2), -1)]),
        sparse.vstack(matrices, format="csr"),
        error,
    )
    return circuit, Bounds(known.low[neurons], known.high[neurons])


def _write(
    enclosure: Enclosure, costs: Sparse, layer: int, column_of: Ints, width: int
) -> Iterator[_Written]:
    """The costs as rows, in as many parts as the buffer makes of them."""
    count, room, start = costs.shape[0], max(BUFFER_ENTRIES, LANES * width), 0
    rows = Rows(np.zeros(count + 1, np.int32), np.empty(room, np.int32), np.empty(room))
    while start < count:
        bias, error = np.empty((2, count - start))
        with enclosure.prepared.memory() as (scratch, _):
            problem = (
                scratch,
                np.empty((2, LANES)),
                Span(1, layer + 1),
                cost_rows(costs, start, count),
                column_of,
            )
            done = write_costs(enclosure.prepared.links, enclosure.known, *problem, rows, bias, error)
        entries = (
            rows.weights[: rows.starts[done]],
            rows.columns[: rows.starts[done]],
            rows.starts[: done + 1],
        )
        yield _Written(sparse.csr_array(entries, (done, width), copy=True), bias[:done], error[:done])
        start += done
