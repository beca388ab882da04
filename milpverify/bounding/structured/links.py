"""A structured circuit as one sparse matrix of small dense ones, many of which are the same."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats, Ints
from milpverify.network.convolution import Convolution, Matrix
from milpverify.network.structured import StructuredCircuit


class Sites(NamedTuple):
    """Site s is the variables[starts[s]:starts[s + 1]], such as the channels at one position. -1 is none."""

    starts: Ints
    variables: Ints


class Links(NamedTuple):
    """A link says that a site of `rows` reads a site of `columns`, through a matrix of the `weights`.

    Row site s has the links link_starts[s]:link_starts[s + 1]. Link k goes from `link_rows[k]` to
    `link_columns[k]`, and its matrix begins at `link_weights[k]`. A place is an index of `rows.variables`.
    Those of variable v are places[place_starts[v]:place_starts[v + 1]], and `site_of` gives each one's site.
    """

    rows: Sites
    columns: Sites
    place_starts: Ints
    places: Ints
    site_of: Ints
    link_starts: Ints
    link_rows: Ints
    link_columns: Ints
    link_weights: Ints
    weights: Floats


class _Part(NamedTuple):
    """The same for one matrix, whose sites are the rows of two tables."""

    rows: Ints
    columns: Ints
    link_rows: Ints
    link_columns: Ints
    link_weights: Ints
    weights: Floats


def _part(matrix: Matrix) -> _Part:
    if isinstance(matrix, Convolution):
        groups, taps, channels, filters = matrix.filters.shape
        is_used = np.broadcast_to(matrix.taps[:, None] >= 0, (len(matrix.taps), groups, taps))
        position, group, tap = np.nonzero(is_used)
        return _Part(
            matrix.writes.reshape(-1, filters),
            matrix.reads.reshape(-1, channels),
            position * groups + group,
            matrix.taps[position, tap] * groups + group,
            (group * taps + tap) * (filters * channels),
            matrix.filters.swapaxes(2, 3).ravel(),
        )
    rows, columns = (np.arange(length, dtype=np.int32) for length in matrix.shape)
    if isinstance(matrix, np.ndarray):
        only = np.zeros(1, int)
        return _Part(rows[None], columns[None], only, only, only, matrix.ravel())
    matrix = matrix.tocsr()
    owners, entries = rows.repeat(np.diff(matrix.indptr)), np.arange(matrix.nnz, dtype=np.int32)
    return _Part(rows[:, None], columns[:, None], owners, matrix.indices, entries, matrix.data)


def _parts(circuit: StructuredCircuit, forward: bool) -> Iterator[_Part]:
    """Each block of each layer, with variables, sites and weights numbered throughout the circuit."""
    row_sites = column_sites = weights = 0
    for layer, matrix in zip(circuit.layers, circuit.matrices, strict=True):
        for block in matrix.blocks:
            firsts = (
                circuit.inputs + layer.neurons.start + block.rows.start,
                layer.reads.start + block.columns.start,
            )
            part = _part(block.matrix.T if forward else block.matrix)
            first_row, first_column = firsts[::-1] if forward else firsts
            yield _Part(
                np.where(part.rows < 0, -1, part.rows + first_row),
                np.where(part.columns < 0, -1, part.columns + first_column),
                (part.link_rows + row_sites).astype(np.int32),
                (part.link_columns + column_sites).astype(np.int32),
                (part.link_weights + weights).astype(np.int32),
                part.weights,
            )
            row_sites, column_sites = row_sites + len(part.rows), column_sites + len(part.columns)
            weights += len(part.weights)


def _sites(tables: tuple[Ints, ...]) -> Sites:
    counts, widths = np.array([table.shape for table in tables]).T
    variables = np.concatenate([table.ravel() for table in tables], dtype=np.int32)
    return Sites(_starts(widths.repeat(counts)), variables)


def _starts(lengths: Ints) -> Ints:
    return np.append(0, np.cumsum(lengths)).astype(np.int32)


def make_links(circuit: StructuredCircuit, forward: bool = False) -> Links:
    """They lead from each neuron to what it reads or, going `forward`, from each value to what reads it."""
    row_tables, column_tables, *lists = zip(*_parts(circuit, forward), strict=True)
    rows, (link_rows, link_columns, link_weights, weights) = _sites(row_tables), map(np.concatenate, lists)
    sites, is_used = len(rows.starts) - 1, rows.variables >= 0
    places = np.argsort(rows.variables, kind="stable")[np.count_nonzero(~is_used) :]
    return Links(
        rows,
        _sites(column_tables),
        _starts(np.bincount(rows.variables[is_used], minlength=circuit.inputs + circuit.size)),
        places.astype(np.int32),
        np.arange(sites, dtype=np.int32).repeat(np.diff(rows.starts)),
        _starts(np.bincount(link_rows, minlength=sites)),
        link_rows,
        link_columns,
        link_weights,
        weights,
    )
