"""Which columns of a sample table are the inputs, and which one is the label.

The rules are those of docs/samples.md, in the same order. Names decide first, and a column is never
ignored where a label or an id could then take its place.
"""

import re
from collections.abc import Sequence
from math import prod
from statistics import median_high

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.tables import names
from milpverify.formats.tables.grid import Grid
from milpverify.formats.tables.names import key, plain
from milpverify.formats.tables.rows import number
from milpverify.formats.text import note
from milpverify.network.heads import class_labels, is_class
from milpverify.network.model import Network

_ROW_NAMES = ("", "row", "no", "sample", "file", "filename", "path", "name", "image", "note", "comment")
"""Under these headings, text or a count of the rows is no input. The empty one stands for `#`."""

_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,3}(\[\d+\])?")
_QUANTITY = re.compile(r"\W{0,3}\d([\d.,'_\s]*\d)?\s?[^\d.]{0,4}")
"""A number with something round it, such as 12%, $1,400.25 or 5 kg."""


def choose_columns(grid: Grid, network: Network) -> tuple[list[int], int | None]:
    """The columns of the inputs in the model's order, and that of the label if there is one."""
    _check_widths(grid)
    placed = _named_by_model(grid, network)
    named = list(placed.values()) if len(placed) == network.inputs else []
    rest = [c for c in sorted(set(range(grid.values.shape[1])) - set(named)) if not _is_id(grid, c)]
    label = _find_label(grid, rest, network, spare=len(named) + len(rest) > network.inputs)
    ignored = rest = [column for column in rest if column != label]
    if named:
        for column in (c for c in ignored if label is None and _holds_classes(grid, c, network)):
            raise InputError(f"{grid.name}: {grid.title(column)} is no input; head it 'label' or delete it")
    else:
        remarks = (c for c in rest if grid.is_text(c) or grid.header and key(grid.header[c]) in _ROW_NAMES)
        ignored = list(remarks) if len(rest) > network.inputs else []
        rest, label = _spare_ends(grid, [c for c in rest if c not in ignored], label, network)
        _check_count(grid, network, rest, ignored)
        _check_stand_ins(grid, network, rest, ignored, label)
        rest = _in_numbered_order(grid, rest)
        _check_model_order(grid, network, rest, placed)
    if ignored:
        note(f"{grid.name}: not read as an input or the label: {', '.join(map(grid.title, ignored[:10]))}")
    return named or rest, label


def label_column(header: Sequence[str], columns: Sequence[int], source: str) -> int | None:
    """The column that is headed as the label. Beside `label`, one headed `class` is like any other."""
    found = [column for column in columns if key(header[column]) in names.LABEL_NAMES]
    found = [column for column in found if key(header[column]) == "label"] or found
    if len(found) > 1:
        either = f"either {header[found[0]]!r} or {header[found[1]]!r}"
        raise InputError(f"{source}: {either} may be the label; head just one column 'label'")
    return found[0] if found else None


def _check_widths(grid: Grid) -> None:
    """Refuse a row with numbers beyond the header or, without one, beyond the end of a typical row."""
    width = max((at + 1 for at, name in enumerate(grid.header) if name), default=median_high(grid.widths))
    for row in np.flatnonzero(~np.isnan(grid.values[:, width:]).all(axis=1)).tolist():
        fix = "; the header needs a name for each column" if grid.header and row == 0 else ""
        raise InputError(f"{grid.place(row)} has {grid.widths[row]} cells, not {width}{fix}")


def _named_by_model(grid: Grid, network: Network) -> dict[int, int]:
    """Map the position of each input to the column that has its name, if the model has several inputs.

    An input `a` of many values has the columns a0, a1 and so on.
    """
    feeds = [feed.name for feed in network.feeds]
    whole, placed, start = names.find_names(feeds, grid.header), {}, 0
    stems = [plain(re.sub(r"\d+\W*$", "", name)) for name in grid.header]
    for index, size in enumerate(map(prod, network.input_shapes) if len(feeds) > 1 else ()):
        parts = [column for column, stem in enumerate(stems) if stem == plain(feeds[index])]
        if size == 1 and index in whole:
            placed[start] = whole[index]
        elif size == len(parts) > 1:
            placed.update(enumerate(_in_numbered_order(grid, parts), start))
        start += size
    return placed


def _is_id(grid: Grid, column: int) -> bool:
    """Whether a column only tells the rows apart, or is unnamed and holds no number."""
    name, text = key(grid.header[column]) if grid.header else None, grid.is_text(column)
    if grid.header and not grid.header[column]:
        return column == 0 or text
    words = [cell for cell in grid.cells(column) if cell and number(cell) is None] if text else []
    if name in (*names.INDEX_NAMES, "id") or (name in _ROW_NAMES and (words or grid.counts_rows(column))):
        return True
    return bool(words) and all(map(_FILE_NAME.fullmatch, words))


def _find_label(grid: Grid, columns: list[int], network: Network, spare: bool) -> int | None:
    """The column that is headed as the label, or else `y`, or else a spare one of class names."""
    if grid.header and (label := label_column(grid.header, columns, grid.name)) is not None:
        return label
    is_coordinate = "x" in map(plain, grid.header) and network.inputs > 1
    for column in (c for c in columns if plain(grid.heading(c)) == "y" and not is_coordinate):
        if _holds_classes(grid, column, network) or (spare and column in (columns[0], columns[-1])):
            return column
    texts = [column for column in columns if spare and grid.is_text(column)]
    found = [c for c in texts if any(is_class(network, word) for word in set(grid.cells(c)))]
    if len(found) > 1:
        either = f"either {grid.title(found[0])} or {grid.title(found[1])}"
        raise InputError(f"{grid.name}: {either} may be the label; head the right one 'label'")
    return found[0] if found else None


def _spare_ends(
    grid: Grid, inputs: list[int], label: int | None, network: Network
) -> tuple[list[int], int | None]:
    """Without a header, take an index off the front and a label off either end, if just one reading fits."""
    if not grid.header and len(inputs) == network.inputs + 2 and grid.counts_rows(inputs[0]):
        inputs = inputs[1:]
    if grid.header or len(inputs) != network.inputs + 1:
        return inputs, label
    first, last = inputs[0], inputs[-1]
    labels = [column for column in (first, last) if label is None and _holds_classes(grid, column, network)]
    rises = len(grid.values) > 1 and _may_be_id(grid, first) and (np.diff(grid.values[:, first]) > 0).all()
    readings = [f"{grid.title(column)} is the label" for column in labels]
    readings += ["the first is an id"] * bool(grid.counts_rows(first) or (rises and last in labels))
    if len(readings) > 1:
        fix = "add a header row that names it 'label' or 'index'"
        raise InputError(f"{grid.name}: one column is no input, and either {' or '.join(readings)}; {fix}")
    if labels:
        return [column for column in inputs if column != labels[0]], labels[0]
    return inputs[len(readings) :], label


def _check_count(grid: Grid, network: Network, inputs: list[int], ignored: list[int]) -> None:
    counts = f"{grid.place(0)} has {len(inputs)} values, but {network.name} has {network.inputs} inputs"
    if len(inputs) > network.inputs:
        ends = f"{grid.title(inputs[0])} or {grid.title(inputs[-1])}"
        raise InputError(f"{counts}; if {ends} or another is no input, head it 'label' or 'id', or delete it")
    if len(inputs) < network.inputs:
        grid.numbers(ignored)  # One of them has to be an input, so its cells are at fault.
        aside = [grid.title(c) for c in sorted(set(range(len(grid.header))) - set(inputs)) if grid.header[c]]
        raise InputError(counts + f"; if {' or '.join(aside[:3])} is an input, rename it" * bool(aside))


def _check_stand_ins(
    grid: Grid, network: Network, inputs: list[int], ignored: list[int], label: int | None
) -> None:
    """Refuse a table where a column that was set aside may be an input, with a label or id in its place."""
    numbered = names.numbering([grid.heading(column) for column in inputs])
    if numbered and not any(grid.header[column][-1:].isdigit() for column in ignored):
        return
    for column in filter(grid.is_text, ignored):
        cells = set(grid.cells(column))
        if any(map(_QUANTITY.fullmatch, cells)) or all(number(cell) is not None for cell in cells):
            grid.numbers([column])  # It was meant to hold numbers, so this names the cell to correct.
    ends, rivals = (inputs[0], inputs[-1]), []
    if ignored:
        doubted, fix = ignored[0], "write the first as numbers, or else delete it"
        rivals = [column for column in ends if _may_be_id(grid, column)]
        if label is None:  # A regressor's target may be any number.
            rivals += [c for c in inputs if not class_labels(network) or _holds_classes(grid, c, network)]
    elif grid.header and label and ends[0] < label < ends[1] and "label" not in key(grid.header[label]):
        doubted, fix = label, "head the label 'label'"
        rivals = [column for column in ends if _holds_classes(grid, column, network)]
    if rivals:
        doubt = f"{grid.title(doubted)} may be an input, and {grid.title(rivals[-1])} a label or an id"
        raise InputError(f"{grid.name}: {doubt}; {fix}")


def _may_be_id(grid: Grid, column: int) -> bool:
    values = grid.values[:, column]
    return bool((values == np.abs(np.floor(values))).all()) and len(np.unique(values)) == len(values)


def _holds_classes(grid: Grid, column: int, network: Network) -> bool:
    return all(is_class(network, cell) for cell in set(grid.cells(column)))


def _in_numbered_order(grid: Grid, inputs: list[int]) -> list[int]:
    """Columns x0, x1, ... and x0, y0, ... follow their numbers. Other numbers may mean something else."""
    headings = [grid.heading(column) for column in inputs]
    series = names.numbering(headings)
    xs, ys = series.get("x", []), series.get("y", [])
    is_contour = 2 * len(xs) == 2 * len(ys) == len(inputs)
    if all(places == sorted(places) for places in series.values()) or (len(series) > 1 and not is_contour):
        return inputs
    if "" not in series and (order := names.positions(headings)):
        return [inputs[place] for place in order]
    if is_contour and len({place < len(xs) for place in xs}) == 1:
        return [inputs[place] for place in xs + ys]
    if is_contour and len({place % 2 for place in xs}) == 1:
        return [inputs[place] for pair in zip(xs, ys, strict=True) for place in pair]
    raise InputError(
        f"{grid.name}: the columns {', '.join(map(repr, headings[:3]))}, ... are not in the order of their "
        "numbers, and either order may be meant; name them x0, x1, ... as the model takes them"
    )


def _check_model_order(grid: Grid, network: Network, inputs: list[int], placed: dict[int, int]) -> None:
    """Where the header lacks some of the model's names, its order serves only if no name says otherwise."""
    wanted = [name for at, name in enumerate(names.input_names(network) or ()) if at not in placed]
    foreign = wanted and grid.header and not names.positions([grid.header[column] for column in inputs])
    if foreign or any(inputs[position] != column for position, column in placed.items()):
        listed = ", ".join(map(repr, (wanted or [feed.name for feed in network.feeds])[:10]))
        fix = f"name a column for each of {listed}, or name all x0, x1, ... in the model's order"
        raise InputError(f"{grid.name}: the header does not match the inputs of {network.name}; {fix}")
