"""Which columns of a sample table are the inputs, and which one is the label.

Names decide first. A column is never set aside where a label or an id could then take its place.
"""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.tables.grid import INDEX_NAMES, LABEL_NAMES, Grid
from milpverify.formats.tables.names import find_names, input_names, note, numbering, plain, positions
from milpverify.formats.tables.rows import key
from milpverify.network.heads import class_index, class_labels
from milpverify.network.model import Network

_ROW_NAMES = ("", "row", "no", "sample", "file", "filename", "path", "name", "image", "note", "comment")
"""Under these, text or a count of the rows is no input. Other numbers may be one."""

_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,3}(\[\d+\])?")
_QUANTITY = re.compile(r"\W{0,3}\d([\d.,'_\s]*\d)?\s?[^\d.]{0,4}")
"""A number with something round it, such as 12%, $1,400.25 or 5 kg."""


def is_class(network: Network, text: str) -> bool:
    try:
        class_index(network, text)
    except InputError:
        return False
    return True


def choose_columns(grid: Grid, network: Network) -> tuple[list[int], int | None]:
    """The columns of the inputs in the model's order, and that of the label if there is one."""
    _check_widths(grid, network)
    placed = _named_by_model(grid, network)
    named = list(placed.values()) if len(placed) == network.inputs else []
    others = sorted(set(range(grid.values.shape[1])) - set(named))
    ids = [column for column in others if _names_rows(grid, column)]
    others = sorted(set(others) - set(ids))
    spare = len(named) + len(others) > network.inputs
    label = _find_label(grid, others, network, spare)
    others = [column for column in others if column != label]

    if named:
        inputs, ignored = named, others
        for column in ignored if label is None else ():
            if _holds_classes(grid, column, network):
                raise InputError(
                    f"{grid.name}: {grid.title(column)} is no input; head it 'label' or delete it"
                )
    else:
        ignored = [c for c in others if _may_be_remark(grid, c)] if len(others) > network.inputs else []
        inputs = sorted(set(others) - set(ignored))
        if not grid.header:
            inputs, label = _spare_ends(grid, inputs, label, network)
        _check_count(grid, network, inputs, ignored, [label, *ids])
        _check_stand_ins(grid, network, inputs, ignored, label)
        inputs = _in_numbered_order(grid, inputs)
        _check_unmatched(grid, network, inputs, placed)
    if ignored:
        note(f"{grid.name}: not read as an input or the label: {', '.join(map(grid.title, ignored[:10]))}")
    return inputs, label


def label_column(header: Sequence[str], columns: Sequence[int], source: str) -> int | None:
    """The column that is headed as the label. Beside `label`, one headed `class` is like any other."""
    found = [column for column in columns if key(header[column]) in LABEL_NAMES]
    found = [column for column in found if key(header[column]) == "label"] or found
    if len(found) > 1:
        either = f"either {header[found[0]]!r} or {header[found[1]]!r}"
        raise InputError(f"{source}: {either} may be the label; head just one column 'label'")
    return found[0] if found else None


def _check_widths(grid: Grid, network: Network) -> None:
    """Name a row that has numbers beyond the header, or beyond the first row if that one is long enough."""
    width = max((column + 1 for column, name in enumerate(grid.header) if name), default=grid.widths[0])
    if grid.header or width >= network.inputs:
        for row in np.flatnonzero(~np.isnan(grid.values[:, width:]).all(axis=1)):
            fix = "; the header needs a name for each column" if grid.header and row == 0 else ""
            raise InputError(f"{grid.place(int(row))} has {grid.widths[row]} cells, not {width}{fix}")
    if grid.widths[0] < network.inputs <= max(grid.widths):
        raise InputError(f"{grid.place(0)} has {grid.widths[0]} values, not {network.inputs}")


def _named_by_model(grid: Grid, network: Network) -> dict[int, int]:
    """The column of each input that the header names as the model does, if the model has several.

    An input `a` of many values has the columns a0, a1 and so on.
    """
    if len(network.feeds) < 2 or not grid.header:
        return {}
    whole = find_names([feed.name for feed in network.feeds], grid.header)
    stems = [plain(re.sub(r"\d+\W*$", "", name)) for name in grid.header]
    placed, start = {}, 0
    for index, (feed, shape) in enumerate(zip(network.feeds, network.input_shapes, strict=True)):
        parts = [column for column, stem in enumerate(stems) if stem == plain(feed.name)]
        if prod(shape) == 1 and index in whole:
            placed[start] = whole[index]
        elif prod(shape) == len(parts) > 1:
            placed.update(enumerate(_in_numbered_order(grid, parts), start))
        start += prod(shape)
    return placed


def _check_unmatched(grid: Grid, network: Network, inputs: list[int], placed: dict[int, int]) -> None:
    """Where the header lacks some of the model's names, its order serves only if no name says otherwise."""
    names = input_names(network)
    foreign = names and grid.header and not positions([grid.header[column] for column in inputs])
    if foreign or any(inputs[position] != column for position, column in placed.items()):
        wanted = [name for at, name in enumerate(names or ()) if at not in placed]
        listed = ", ".join(map(repr, (wanted or [feed.name for feed in network.feeds])[:10]))
        raise InputError(
            f"{grid.name}: the header does not match the inputs of {network.name}; "
            f"name a column for each of {listed}, or name all x0, x1, ... in the model's order"
        )


def _names_rows(grid: Grid, column: int) -> bool:
    """Whether a column is certainly no input: an index, an id, the rows' names, or unnamed and empty."""
    if grid.is_text(column) and all(map(_FILE_NAME.fullmatch, grid.texts[column].values())):
        return True
    if not grid.header:
        return False
    name = grid.header[column]
    if not name:
        return column == 0 or bool(np.isnan(grid.values[:, column]).all())
    counts = len(grid.values) > 1 and grid.counts_rows(column)
    return key(name) in (*INDEX_NAMES, "id") or (key(name) in _ROW_NAMES and (grid.is_text(column) or counts))


def _may_be_remark(grid: Grid, column: int) -> bool:
    no_number = column not in grid.texts and np.isnan(grid.values[:, column]).all()
    return bool(no_number or grid.is_text(column) or (grid.header and key(grid.header[column]) in _ROW_NAMES))


def _find_label(grid: Grid, columns: list[int], network: Network, spare: bool) -> int | None:
    """The column that is headed as the label, or else `y`, or else a spare one of class names."""
    if grid.header:
        if (label := label_column(grid.header, columns, grid.name)) is not None:
            return label
        names = [plain(name) for name in grid.header]
        words = ("digit",) if "x" in names and network.inputs > 1 else ("y", "digit")
        for column in (column for column in columns if names[column] in words):
            if _holds_classes(grid, column, network) or (spare and column in (columns[0], columns[-1])):
                return column
    texts = [column for column in columns if spare and grid.is_text(column)]
    found = [c for c in texts if any(is_class(network, word) for word in set(grid.texts[c].values()))]
    if len(found) > 1:
        either = f"either {grid.title(found[0])} or {grid.title(found[1])}"
        raise InputError(f"{grid.name}: {either} may be the label; head the right one 'label'")
    return found[0] if found else None


def _spare_ends(
    grid: Grid, inputs: list[int], label: int | None, network: Network
) -> tuple[list[int], int | None]:
    """Without a header, a spare column at either end is used only if just one reading fits."""
    spare = len(inputs) - network.inputs
    if spare not in (1, 2):
        return inputs, label
    readings: dict[str, tuple[list[int], int | None]] = {}
    if len(grid.values) > 1 and grid.counts_rows(inputs[0]):
        if spare == 1:
            readings["the first column counts the rows"] = (inputs[1:], label)
        else:
            inputs, spare = inputs[1:], 1
    if spare == 1 and label is None:
        for end, column in (("first", inputs[0]), ("last", inputs[-1])):
            if _holds_classes(grid, column, network):
                readings[f"the {end} column is the label"] = ([c for c in inputs if c != column], column)
    doubts = list(readings)
    rises = len(grid.values) > 1 and (np.diff(grid.values[:, inputs[0]]) > 0).all()
    if doubts == ["the last column is the label"] and rises and _is_id_like(grid, inputs[0]):
        doubts.append("the first is an id")
    if len(doubts) > 1:
        raise InputError(
            f"{grid.name}: there is one column more than the {network.inputs} inputs, and either "
            f"{' or '.join(doubts)}; add a header row that names it 'label' or 'index'"
        )
    return next(iter(readings.values()), (inputs, label))


def _check_count(
    grid: Grid, network: Network, inputs: list[int], ignored: list[int], aside: list[int | None]
) -> None:
    if len(inputs) == network.inputs:
        return
    if len(inputs) > network.inputs:
        ends = f"{grid.title(inputs[0])} or {grid.title(inputs[-1])}"
        fix = f"; if {ends} or another is no input, head it 'label' or 'id', or delete it"
    else:
        grid.numbers(ignored)  # One of them has to be an input, so its cells are at fault.
        named = [
            grid.title(c) for c in (*ignored, *aside) if c is not None and grid.header and grid.header[c]
        ]
        fix = f"; if {' or '.join(named[:3])} is an input, give it another name" if named else ""
    counts = f"{len(inputs)} values, but {network.name} has {network.inputs} inputs"
    raise InputError(f"{grid.place(0)} has {counts}{fix}")


def _check_stand_ins(
    grid: Grid, network: Network, inputs: list[int], ignored: list[int], label: int | None
) -> None:
    """Refuse a table where a column that was set aside may be an input, with another in its place."""
    numbered = grid.header and numbering([grid.header[column] for column in inputs])
    if numbered and not any(grid.header[column][-1:].isdigit() for column in ignored):
        return
    for column in ignored:
        if any(map(_QUANTITY.fullmatch, grid.texts.get(column, {}).values())):
            grid.numbers([column])
    if ignored:
        doubted = ignored[0]
        rivals = [column for column in (inputs[0], inputs[-1]) if _is_id_like(grid, column)]
        if label is None and class_labels(network):
            rivals += [column for column in reversed(inputs) if _holds_classes(grid, column, network)][:1]
        elif label is None:
            rivals.append(inputs[-1])  # Any number may be a regressor's target.
    elif grid.header and label is not None and inputs[0] < label < inputs[-1]:
        doubted = label
        rivals = [c for c in (inputs[-1], inputs[0]) if _holds_classes(grid, c, network)]
        rivals = [] if "label" in key(grid.header[label]) else rivals
    else:
        return
    if rivals:
        fix = (
            "head the label 'label'" if doubted == label else "write the first as numbers, or else delete it"
        )
        raise InputError(
            f"{grid.name}: {grid.title(doubted)} may be an input, and {grid.title(rivals[-1])} "
            f"a label or an id; {fix}"
        )


def _is_id_like(grid: Grid, column: int) -> bool:
    values = grid.values[:, column]
    return bool((values == np.abs(np.floor(values))).all()) and len(np.unique(values)) == len(values)


def _holds_classes(grid: Grid, column: int, network: Network) -> bool:
    return all(is_class(network, cell) for cell in set(grid.cells(column)))


def _in_numbered_order(grid: Grid, inputs: list[int]) -> list[int]:
    """Columns x0, x1, ... and x0, y0, ... follow their numbers. Other numbers may mean something else."""
    names = [grid.header[column] for column in inputs] if grid.header else []
    series = numbering(names)
    if all(places == sorted(places) for places in series.values()):
        return inputs
    if "" not in series and (order := positions(names)):
        return [inputs[place] for place in order]
    if set(series) == {"x", "y"} and len(series["x"]) == len(series["y"]):
        xs, ys, half = series["x"], series["y"], len(inputs) // 2
        if len({place < half for place in xs}) == 1:
            return [inputs[place] for place in xs + ys]
        if len({place % 2 for place in xs}) == 1:
            return [inputs[place] for pair in zip(xs, ys, strict=True) for place in pair]
    elif len(series) > 1:
        return inputs
    raise InputError(
        f"{grid.name}: the columns {', '.join(map(repr, names[:3]))}, ... are not in the order of their "
        "numbers, and either order may be meant; name them x0, x1, ... as the model takes them"
    )
