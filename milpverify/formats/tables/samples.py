"""Samples and their labels, from a table, a NumPy file or an array, checked against the network."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.tables.columns import choose_columns
from milpverify.formats.tables.grid import Grid, frame_grid, is_frame, is_series, text_grid
from milpverify.formats.tables.labels import read_labels, to_classes
from milpverify.formats.tables.names import LABEL_NAMES, key
from milpverify.formats.tables.rows import read_rows
from milpverify.formats.text import note
from milpverify.network.heads import is_class
from milpverify.network.model import Label, Network

SMALLEST_SQUARE = 8
"""A square array with the size of a flat input is one image, if its side is at least this long."""

_SUMMARIES = ("total", "totals", "sum", "mean", "average")


@dataclass(frozen=True, eq=False)
class Samples:
    """A flat row per sample, in float64 but rounded to the model's type.

    `labels` are spelled as in `class_labels`. `columns` names the inputs, where a header did.
    """

    points: Floats
    labels: tuple[Label, ...] | None = None
    columns: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.points)


def read_samples(path: str | Path, network: Network, labels: str | Path | ArrayLike | None = None) -> Samples:
    """`labels`, a file or a sequence, takes the place of any labels that come with the samples."""
    if is_array_file(path):
        own = read_array(path, "y", *LABEL_NAMES, required=False) if labels is None else labels
        return as_samples(read_array(path, "X"), network, own, str(path))
    grid = text_grid(read_rows(path), str(path), network.inputs)
    if key(word := grid.cells(0)[-1]) in _SUMMARIES and not is_class(network, word):
        raise InputError(f"{grid.place(len(grid.values) - 1)} is a summary of the rows above it; delete it")
    if grid.values.shape == (network.inputs, 1) and network.inputs > 1:
        return as_samples(grid.numbers([0]).T, network, labels, str(path))
    return _from_grid(grid, network, labels)


def as_samples(values: Any, network: Network, labels: Any = None, name: str = "samples") -> Samples:
    """One sample, an array with one along its first axis, or a DataFrame, which is read as a table is."""
    if is_series(values) and network.inputs > 1:
        return _from_grid(frame_grid(values.to_frame().T, name), network, labels)
    if is_frame(values):
        return _from_grid(frame_grid(values, name), network, labels, list(map(str, values.index)))
    array, size = as_floats(values, name), network.inputs
    if not array.size:
        raise InputError(f"{name}: there are no samples in it")
    _check_shape(array.shape, network, name)
    points = _cast(array.reshape(-1, size), network, lambda row: f"{name}: row {row}")
    return Samples(points, read_labels(labels, network, len(points), name))


def _from_grid(grid: Grid, network: Network, labels: Any, *ids: list[str]) -> Samples:
    inputs, column = choose_columns(grid, network)
    points = _cast(grid.numbers(inputs), network, grid.place)
    names = tuple(map(grid.heading, inputs))
    # The 0, 1, 2, ... that pandas gives to unnamed columns are no names.
    columns = names if grid.header and names != tuple(map(str, range(len(names)))) else None
    if labels is None and column is not None:
        cells, title = grid.cells(column), grid.title(column)
        if any(cells):
            found = to_classes(cells, network, lambda row: f"{grid.place(row)}, {title}")
            return Samples(points, found, columns)
        note(f"{grid.name}: {title} is empty, so the predictions serve as labels")
    others = map(grid.cells, set(range(grid.values.shape[1])) - {*inputs, column})
    return Samples(points, read_labels(labels, network, len(points), grid.name, *ids, *others), columns)


def _check_shape(given: tuple[int, ...], network: Network, name: str) -> None:
    """A sample's axes may be joined or split to give the model's, but never rearranged."""
    size = network.inputs
    shape = given if prod(given) == size else given[1:]
    model = network.input_shapes[0] if len(network.input_shapes) == 1 else (size,)
    ours, theirs = ([length for length in each if length != 1] for each in (shape, model))
    # Short rows that happen to add up to one flat sample are more likely those of another data set.
    short_rows = len(shape) == len(ours) == len(given) == 2 and len(theirs) == 1
    if prod(shape) != size or (short_rows and not shape[0] == shape[1] >= SMALLEST_SQUARE):
        found = prod(given[1:]) if len(given) > 1 else prod(given)
        fix = "; flatten the array if it is one sample" if prod(shape) == size else ""
        raise InputError(f"{name}: row 0 has {found} values, but {network.name} has {size} inputs{fix}")
    # Joining axes only removes some of the running products of their lengths, and splitting only adds some.
    our_cuts, their_cuts = (set(accumulate(each, mul)) for each in (ours, theirs))
    if not (our_cuts <= their_cuts or their_cuts <= our_cuts):
        cause = f"a sample has the shape {ours}, but {network.name} takes {theirs}"
        raise InputError(f"{name}: {cause}; transpose or reshape it")


def _cast(points: Floats, network: Network, place: Callable[[int], str]) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        cast = points.astype(network.dtype).astype(np.float64)
    if (bad := ~np.isfinite(cast)).any():
        row, column = divmod(int(bad.argmax()), points.shape[1])
        value = "NaN" if np.isnan(points[row, column]) else points[row, column]
        raise InputError(f"{place(row)}, input {column}: {value} is not a finite {network.dtype.name}")
    return cast
