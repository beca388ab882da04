"""Which columns of a sample table are the inputs, and which one is the label."""

import re

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.tables.grid import INDEX_NAMES, LABEL_NAMES, Grid
from milpverify.formats.tables.rows import key
from milpverify.network.heads import class_index
from milpverify.network.model import Network

_SPARE_NAMES = ("", "id", "row", "no", "sample", "file", "filename", "name", "path", "image", "source")
"""These may also name inputs, so they are dropped only from a table with too many columns."""


def is_class(network: Network, text: str) -> bool:
    try:
        class_index(network, text)
    except InputError:
        return False
    return True


def choose_columns(grid: Grid, network: Network) -> tuple[list[int], int | None]:
    _check_widths(grid, network)
    inputs, label = _by_name(grid, network) if grid.header else _by_content(grid, network)
    if len(inputs) != network.inputs:
        hint = "; if one is the label, head its column 'label'" if len(inputs) == network.inputs + 1 else ""
        counts = f"{len(inputs)} values, but {network.name} has {network.inputs} inputs"
        raise InputError(f"{grid.place(0)} has {counts}{hint}")
    return _in_named_order(inputs, grid.header) if grid.header else inputs, label


def _check_widths(grid: Grid, network: Network) -> None:
    """Name a row that is longer than the header, or than the first row if that one is long enough."""
    named = max((column + 1 for column, name in enumerate(grid.header) if name), default=0)
    width = max(named, grid.widths[0])
    for row in np.flatnonzero(np.array(grid.widths) > width):
        if width >= network.inputs and not np.isnan(grid.values[row, width:]).all():
            raise InputError(f"{grid.place(int(row))} has {grid.widths[row]} cells, not {width}")
    if grid.widths[0] < network.inputs <= max(grid.widths):
        raise InputError(f"{grid.place(0)} has {grid.widths[0]} values, not {network.inputs}")


def _by_name(grid: Grid, network: Network) -> tuple[list[int], int | None]:
    keys = [key(name) for name in grid.header]
    named = [column for name in LABEL_NAMES for column, each in enumerate(keys) if each == name]
    if len(named) > 1 and keys[named[0]] == keys[named[1]]:
        raise InputError(f"{grid.name}: two columns are headed {grid.header[named[0]]!r}")
    label = named[0] if named else None
    inputs = [
        column
        for column, name in enumerate(keys)
        if column != label and name not in INDEX_NAMES and (column > 0 or grid.header[0])
    ]
    texts = [column for column in inputs if grid.is_text(column)]
    spare = [column for column in inputs if keys[column] in _SPARE_NAMES]
    empty = [c for c in inputs if c not in grid.texts and np.isnan(grid.values[:, c]).all()]
    for unwanted in (texts, spare, empty):
        if len(inputs) > network.inputs:
            inputs = sorted(set(inputs) - set(unwanted))
    if label is None:
        guesses = [
            column for column in texts if column not in inputs and _holds_classes(grid, column, network)
        ]
        if len(inputs) > network.inputs:
            guesses += [column for column in inputs if keys[column] in ("y", "digit", "category")]
        label = guesses[0] if len(guesses) == 1 else None
    return [column for column in inputs if column != label], label


def _by_content(grid: Grid, network: Network) -> tuple[list[int], int | None]:
    """Without a header, a spare column at either end is used only if just one reading fits."""
    columns = list(range(grid.values.shape[1]))
    if len(columns) <= network.inputs:
        return columns, None
    texts = [column for column in columns if grid.is_text(column)]
    inputs = sorted(set(columns) - set(texts))
    words = [c for c in texts if any(is_class(network, word) for word in set(grid.texts[c].values()))]
    label = words[0] if words else None
    spare = len(inputs) - network.inputs
    readings: dict[str, tuple[list[int], int | None]] = {}
    if spare in (1, 2) and len(grid.lines) > 1 and grid.counts_rows(inputs[0]):
        if spare == 1:
            readings["the first column counts the rows"] = (inputs[1:], label)
        else:
            inputs, spare = inputs[1:], 1
    if spare == 1 and label is None:
        for end, column in (("first", inputs[0]), ("last", inputs[-1])):
            if _holds_classes(grid, column, network):
                readings[f"the {end} column is the label"] = ([c for c in inputs if c != column], column)
    if len(readings) > 1:
        raise InputError(
            f"{grid.name}: there is one column more than the {network.inputs} inputs, and either "
            f"{' or '.join(readings)}; add a header row that names it 'label' or 'index'"
        )
    return next(iter(readings.values()), (sorted(set(columns) - set(texts)), label))


def _holds_classes(grid: Grid, column: int, network: Network) -> bool:
    return all(is_class(network, cell) for cell in {grid.cell(row, column) for row in range(len(grid.lines))})


def _in_named_order(inputs: list[int], header: list[str]) -> list[int]:
    """Columns that number themselves, as x0, x1, ... or x0, y0, ..., follow their numbers."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})", key(header[column])) for column in inputs]
    names = [(part[1], int(part[2])) for part in parts if part]
    series: dict[str, list[int]] = {}
    for prefix, index in names:
        series.setdefault(prefix, []).append(index)
    complete = all(
        sorted(each) in ([*range(len(each))], [*range(1, len(each) + 1)]) for each in series.values()
    )
    if len(names) < len(inputs) or not complete or all(each == sorted(each) for each in series.values()):
        return inputs
    if len(series) > 1 and set(series) != {"x", "y"}:
        return inputs
    in_pairs = names[0][1] == names[1][1]
    order = [name[::-1] if in_pairs else name for name in names]
    return [column for _, column in sorted(zip(order, inputs, strict=True))]
