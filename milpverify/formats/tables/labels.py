"""Labels that come apart from their samples, and the classes that labels mean."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.tables.arrays import is_array_file, read_array
from milpverify.formats.tables.columns import label_column
from milpverify.formats.tables.grid import is_frame, is_series
from milpverify.formats.tables.names import LABEL_NAMES
from milpverify.formats.tables.rows import cells_of, number, read_rows
from milpverify.network.heads import class_index, class_labels, is_class
from milpverify.network.model import Label, Network

Labels: TypeAlias = tuple[Label, ...] | None


def read_labels(source: Any, network: Network, count: int, name: str, *ids: list[str]) -> Labels:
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
    if array.size != count or array.squeeze().ndim > 1:
        found = array.size if array.size != count else " x ".join(map(str, array.shape))
        raise InputError(f"{name}: there are {found} labels for {count} samples")
    cells = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.ravel().tolist()]
    return to_classes(cells, network, lambda row: f"{name}: row {row}")


def to_classes(cells: Sequence[Any], network: Network, place: Callable[[int], str]) -> Labels:
    """The model's own spelling of each label. A regressor's targets play no part in any query."""
    classes, known = class_labels(network), {}
    for cell in dict.fromkeys(cells if len(classes) > 1 else ()):
        try:
            known[cell] = classes[class_index(network, cell)]
        except InputError as error:
            cause = str(error) if cell != "" else "the label is missing"
            if cell and number(str(cell)) is None and not any(isinstance(each, str) for each in classes):
                cause += "; write its output's index, as `milpverify contours --classes A,B,...` does"
            raise InputError(f"{place(cells.index(cell))}: {cause}") from None
    return tuple(known[cell] for cell in cells) if len(classes) > 1 else None


def _check_order(ours: Iterable[list[str]], theirs: Sequence[list[str]], name: str) -> None:
    """Labels are taken in order, so their ids must not be those of the samples in another one."""
    for samples, labels in product(ours, theirs):
        if samples != labels and len(set(samples)) == len(samples) and sorted(samples) == sorted(labels):
            row = next(row for row, each in enumerate(samples) if each != labels[row])
            cause = f"label {row} is for {labels[row]!r}, but sample {row} is {samples[row]!r}"
            raise InputError(f"{name}: {cause}; put the labels in the order of the samples")


def _label_file(path: str, network: Network, count: int) -> list[list[str]]:
    """The labels, and then the other columns. One line of labels, or one column, needs no header."""
    rows = [row for row in read_rows(path, spaces=False) if not row.comment]
    if len(rows) == 1 and count > 1:
        return [rows[0].cells if len(rows[0].cells) > 1 else rows[0].cells[0].split()]
    for top, (_, header, _) in enumerate(rows[:20]):
        headings = [at for at, cell in enumerate(header) if not is_class(network, cell)]
        if (label := label_column(header, headings, path)) is not None:
            return [cells_of(rows[top + 1 :], at) for at in (label, *set(range(len(header))) - {label})]
    while len(rows) > count and not (rows[0].cells[0] and _may_be_label(rows[0].cells[-1], network)):
        rows.pop(0)  # Above the labels there may be words, or the ",0" of pandas.
    *others, labels = (cells_of(rows, at) for at in range(max((len(row.cells) for row in rows), default=1)))
    for ids in others:
        counts = list(map(number, ids)) in ([*range(len(rows))], [*range(1, len(rows) + 1)])
        if len(others) > 1 or not counts and any(_may_be_label(cell, network) for cell in ids):
            raise InputError(f"{path}: it has several columns; head the one with the labels 'label'")
    return [labels, *others]


def _may_be_label(cell: str, network: Network) -> bool:
    return number(cell) is not None or is_class(network, cell)
