"""Samples and their labels, from a table, a NumPy file or an array, checked against the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.tables.columns import choose_columns, is_class
from milpverify.formats.tables.grid import LABEL_NAMES, read_grid
from milpverify.formats.tables.rows import key, number, read_rows
from milpverify.network.heads import class_index, class_labels
from milpverify.network.model import Label, Network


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
    grid = read_grid(path, network.inputs)
    if grid.values.shape == (network.inputs, 1) and network.inputs > 1:
        return as_samples(grid.numbers([0]).T, network, labels, str(path))
    inputs, column = choose_columns(grid, network)
    points = _cast(grid.numbers(inputs), network, grid.place)
    columns = tuple(grid.header[each] for each in inputs) if grid.header else None
    if labels is None and column is not None:
        cells = [grid.cell(row, column) for row in range(len(points))]
        return Samples(points, _classes(cells, network, grid.place) if any(cells) else None, columns)
    return Samples(points, _labels(labels, network, len(points), str(path)), columns)


def as_samples(
    values: ArrayLike | None,
    network: Network,
    labels: str | Path | ArrayLike | None = None,
    name: str = "samples",
) -> Samples:
    """One sample in any shape, or an array with one along its first axis."""
    array, size = as_floats(values, name), network.inputs
    if not array.size:
        raise InputError(f"{name}: there are no samples in it")
    shape = array.shape if array.size == size else array.shape[1:]
    if prod(shape) != size:
        found = prod(array.shape[1:]) if array.ndim > 1 else array.size
        raise InputError(f"{name}: row 0 has {found} values, but {network.name} has {size} inputs")
    ours, theirs = ([length for length in each if length != 1] for each in (shape, network.input_shapes[0]))
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise InputError(
            f"{name}: a sample has the shape {ours}, but {network.name} takes {theirs}; transpose it"
        )
    points = _cast(array.reshape(-1, size), network, lambda row: f"{name}: row {row}")
    return Samples(points, _labels(labels, network, len(points), name))


def _cast(points: Floats, network: Network, place: Callable[[int], str]) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        cast = points.astype(network.dtype).astype(np.float64)
    bad = ~(np.isfinite(points) & np.isfinite(cast))
    if bad.any():
        row, column = divmod(int(bad.argmax()), points.shape[1])
        value = "NaN" if np.isnan(points[row, column]) else points[row, column]
        raise InputError(f"{place(row)}, input {column}: {value} is not a finite {network.dtype.name}")
    return cast


def _labels(source: Any, network: Network, count: int, name: str) -> tuple[Label, ...] | None:
    if source is None:
        return None
    if isinstance(source, Path) or isinstance(source, str) and not is_class(network, source):
        name = str(source)
        source = (
            read_array(name, "y", *LABEL_NAMES) if is_array_file(name) else _label_cells(name, network, count)
        )
    array, classes = np.asarray(source), class_labels(network)
    if array.shape == (count, len(classes)) and array.dtype.kind in "biuf" and len(classes) > 1:
        if (np.sort(array) != np.eye(len(classes))[-1]).any():
            raise InputError(f"{name}: the labels are neither one per sample nor one-hot rows")
        return tuple(classes[index] for index in array.argmax(axis=1))
    if array.size != count:
        raise InputError(f"{name}: there are {array.size} labels for {count} samples")
    cells = [
        cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in array.ravel().tolist()
    ]
    return _classes(cells, network, lambda row: f"{name}: row {row}")


def _classes(cells: Sequence[Any], network: Network, place: Callable[[int], str]) -> tuple[Label, ...] | None:
    classes = class_labels(network)
    if len(classes) < 2:  # a regressor's targets play no part in any query
        return None
    known: dict[Any, Label] = {}
    for row, cell in enumerate(cells):
        if cell not in known:
            try:
                known[cell] = classes[class_index(network, cell)]
            except InputError as error:
                raise InputError(f"{place(row)}: {'the label is missing' if cell == '' else error}") from None
    return tuple(known[cell] for cell in cells)


def _label_cells(path: str, network: Network, count: int) -> list[str]:
    """A column of labels, beside an index or under a header or not, or one line of them."""
    rows = [row.cells for row in read_rows(path, spaces=False) if not row.comment]
    if len(rows) == 1 and count > 1:
        return rows[0] if len(rows[0]) > 1 else rows[0][0].split()
    named = [
        (top, c)
        for top, row in enumerate(rows[:20])
        for c, cell in enumerate(row)
        if key(cell) in LABEL_NAMES
    ]
    named = [(top, column) for top, column in named if not is_class(network, rows[top][column])]
    if named:
        top, column = named[0]
        return [row[column] if column < len(row) else "" for row in rows[top + 1 :]]
    top = 0
    while len(rows) - top > count:
        last = rows[top][-1]
        if rows[top][0] and (is_class(network, last) or number(last) is not None):
            break
        top += 1
    if any(
        len(row) > 2 or len(row) == 2 and number(row[0]) not in (None, i, i + 1)
        for i, row in enumerate(rows[top:])
    ):
        raise InputError(f"{path}: it has several columns; head the one with the labels 'label'")
    return [row[-1] for row in rows[top:]]
