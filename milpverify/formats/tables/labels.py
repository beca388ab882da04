"""Labels that come apart from their samples, and the classes that labels mean."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.tables.arrays import is_array_file, read_array
from milpverify.formats.tables.columns import is_class, label_column
from milpverify.formats.tables.grid import LABEL_NAMES, is_frame, is_series
from milpverify.formats.tables.rows import key, number, read_rows
from milpverify.network.heads import class_index, class_labels
from milpverify.network.model import Label, Network


def read_labels(
    source: Any, network: Network, count: int, name: str, ids: Sequence[list[str]] = ()
) -> tuple[Label, ...] | None:
    """A label for each of `count` samples. `ids` are the columns that tell those samples apart."""
    if source is None:
        return None
    own_ids = [list(map(str, source.index))] if is_series(source) or is_frame(source) else []
    if isinstance(source, Path) or isinstance(source, str) and not is_class(network, source):
        name = str(source)
        if is_array_file(name):
            source = read_array(name, "y", *LABEL_NAMES)
        else:
            source, *own_ids = _label_file(name, network, count)
    _check_order(ids, own_ids, name)

    array, classes = np.asarray(source), class_labels(network)
    if array.shape == (count, len(classes)) and array.dtype.kind in "biuf" and len(classes) > 1:
        if (np.sort(array) != np.eye(len(classes))[-1]).any():
            raise InputError(f"{name}: the labels are neither one per sample nor one-hot rows")
        titled = is_frame(source) and all(is_class(network, title) for title in source.columns)
        array = np.array(source.columns if titled else classes, object)[array.argmax(axis=1)]
    if array.size != count:
        raise InputError(f"{name}: there are {array.size} labels for {count} samples")
    if array.squeeze().ndim > 1:
        raise InputError(
            f"{name}: the labels have the shape {array.shape}; give one for each of {count} rows"
        )
    cells = [
        cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in array.ravel().tolist()
    ]
    return to_classes(cells, network, lambda row: f"{name}: row {row}")


def to_classes(
    cells: Sequence[Any], network: Network, place: Callable[[int], str]
) -> tuple[Label, ...] | None:
    classes = class_labels(network)
    if len(classes) < 2:  # A regressor's targets play no part in any query.
        return None
    known: dict[Any, Label] = {}
    for row, cell in enumerate(cells):
        if cell not in known:
            try:
                known[cell] = classes[class_index(network, cell)]
            except InputError as error:
                cause = str(error) if cell != "" else "the label is missing"
                if cell and number(str(cell)) is None and not any(isinstance(each, str) for each in classes):
                    cause += (
                        "; write each label as the index of its output, as `milpverify contours` does "
                        "with --classes FIRST,SECOND,... in the order of the model's outputs"
                    )
                raise InputError(f"{place(row)}: {cause}") from None
    return tuple(known[cell] for cell in cells)


def _check_order(ours: Iterable[list[str]], theirs: Sequence[list[str]], name: str) -> None:
    """Labels are taken in order, so their ids must not be those of the samples in another one."""
    for samples in ours:
        for labels in theirs:
            if samples != labels and len(set(samples)) == len(samples) and sorted(samples) == sorted(labels):
                row = next(row for row, each in enumerate(samples) if each != labels[row])
                raise InputError(
                    f"{name}: label {row} is for {labels[row]!r}, but sample {row} is {samples[row]!r}; "
                    "put the labels in the order of the samples"
                )


def _label_file(path: str, network: Network, count: int) -> list[list[str]]:
    """The labels, and then the other columns. One line of labels, or one column, needs no header."""
    rows = [row.cells for row in read_rows(path, spaces=False) if not row.comment]
    if len(rows) == 1 and count > 1:
        return [rows[0] if len(rows[0]) > 1 else rows[0][0].split()]
    for top, header in enumerate(rows[:20]):
        named = [
            at for at, cell in enumerate(header) if key(cell) in LABEL_NAMES and not is_class(network, cell)
        ]
        if (column := label_column(header, named, path)) is not None:
            columns = _columns(rows[top + 1 :], len(header))
            return [columns.pop(column), *columns]
    while len(rows) > count:  # Above the labels there may be words, or the ",0" of pandas.
        if rows[0][0] and (is_class(network, rows[0][-1]) or number(rows[0][-1]) is not None):
            break
        rows.pop(0)
    *others, labels = _columns(rows, max(map(len, rows), default=1))
    if others:
        counts = [number(cell) for cell in others[0]] in ([*range(len(rows))], [*range(1, len(rows) + 1)])
        words = not any(number(cell) is not None or is_class(network, cell) for cell in others[0])
        if len(others) > 1 or not (counts or words):
            raise InputError(f"{path}: it has several columns; head the one with the labels 'label'")
    return [labels, *others]


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[row[column] if column < len(row) else "" for row in rows] for column in range(width)]
