"""A weight or a range for each input, from a file, an array or pandas. Names go before order."""

from collections.abc import Iterator, Sequence, Sized
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.tables.grid import Grid, frame_grid, is_frame, is_series, text_grid
from milpverify.formats.tables.names import INDEX_NAMES, find_names, key, positions
from milpverify.formats.tables.rows import TextRow, number, read_rows
from milpverify.formats.text import note

Names: TypeAlias = Sequence[str] | None
Fields: TypeAlias = Sequence[tuple[str, ...]]
"""The numbers that each input has, each given by the spellings of its title."""

_WEIGHT = [("weight", "weights", "scale")]
_RANGE = [
    ("low", "lower", "lo", "min", "minimum", "lb", "lowerbound"),
    ("high", "upper", "hi", "max", "maximum", "ub", "upperbound"),
]


def read_vector(source: Any, size: int, names: Names = None, option: str = "--weights") -> Floats:
    """One number per input. `names` are those of the inputs, if they have any."""
    name = fspath(source) if (is_file := isinstance(source, str | PathLike)) else option
    if is_series(source) or is_frame(source):
        return _from_grid(frame_grid(source, name, indexed=True), _WEIGHT, size, names or ())[:, 0]
    if is_file and not is_array_file(name):
        return _from_grid(text_grid(read_rows(name), name, 1, size > 3), _WEIGHT, size, names or ())[:, 0]
    values = as_floats(read_array(name, "weights") if is_file else source, name).ravel()
    if values.size != size and (is_file or values.size != 1):
        raise InputError(f"{name} has {values.size} values, but the network has {size} inputs")
    return values + np.zeros(size)


def read_ranges(source: Any, size: int, names: Names = None) -> tuple[Floats, Floats]:
    """The low and the high ends, from a pair, a DataFrame or a file."""
    name = fspath(source) if (is_file := isinstance(source, str | PathLike)) else "--input-range"
    if is_frame(source):
        low, high = _from_grid(frame_grid(source, name, indexed=True), _RANGE, size, names or ()).T
    elif is_file:
        low, high = _from_grid(_range_file(name, size), _RANGE, size, names or ()).T
    elif isinstance(source, Sized) and len(source) == 2:
        low, high = (read_vector(end, size, names, name) for end in source)  # type: ignore[attr-defined]
    else:
        raise InputError(f"{name} needs a pair (low, high), a DataFrame or a file")
    for index in np.flatnonzero(~((low <= high) & (low < np.inf) & (high > -np.inf))):
        span = f"{low[index]:g}:{high[index]:g}"
        cause = f": the range {span} of input {index}" if is_file else f" {span}"
        raise InputError(f"{name}{cause} is empty: write the lower end first")
    return low.copy(), high.copy()


def _range_file(path: str, size: int) -> Grid:
    if not is_array_file(path):
        return text_grid(_split_spans(read_rows(path)), path, 2, numbered=False)
    values = as_floats(read_array(path, "ranges"), path)
    if values.shape not in ((size, 2), (2, size)):
        raise InputError(f"{path}: expected a low and a high for each of {size} inputs, not {values.shape}")
    return Grid(path, [], values, {})


def _split_spans(rows: Iterator[TextRow]) -> Iterator[TextRow]:
    """`LOW:HIGH` becomes two cells. A row of several such becomes a row of lows over a row of highs."""
    for line, cells, comment in rows:
        parts = [cell.split(":", 1) if None not in map(number, cell.split(":")) else [cell] for cell in cells]
        if sum(len(ends) == 2 for ends in parts) > 1:
            yield TextRow(line, [*(ends[0] for ends in parts), "low"], comment)
            yield TextRow(line, [*(ends[-1] for ends in parts), "high"], comment)
        else:
            yield TextRow(line, [end for ends in parts for end in ends], comment)


def _from_grid(grid: Grid, fields: Fields, size: int, names: Sequence[str]) -> Floats:
    """A row per input and a column per field, whichever way round the table has them.

    A table is a block of numbers. The header titles its columns, and an index or text titles its rows.
    """
    columns = [column for column in range(grid.values.shape[1]) if not grid.is_text(column)]
    columns = columns[_has_index(grid, columns, fields, size) :]
    values = grid.numbers(columns, infinite=True)
    # A header that leaves numbers unnamed may be shifted by a column, or be a title.
    across = headings if all(headings := [grid.heading(column) for column in columns]) else []
    down = _row_titles(grid, columns, names)
    if values.shape == (len(fields), len(fields)) and not _find_fields(across, fields):
        turned = bool(_find_fields(down, fields) or find_names(names, across))
        if size == 2 and not (across or down) and (values[0] < values[1]).all():
            note(f"{grid.name}: each row is taken for one input's low and high; add titles to choose")
    else:
        turned = len(values) == len(fields) != size
    if turned:
        values, across, down = values.T, down, headings
    values = values[:, _find_fields(across, fields) or slice(None)]
    if values.shape != (size, len(fields)):
        wanted = f"one {' and one '.join(repr(field[0]) for field in fields)} for each of {size} inputs"
        found = f"{len(values)} x {values.shape[1]} numbers"
        raise InputError(f"{grid.name}: expected {wanted}, not {found}; use a header and decimal points")
    return values[_order(down, names, grid.name) or slice(None)]


def _has_index(grid: Grid, columns: list[int], fields: Fields, size: int) -> bool:
    """Whether the first column is an index: it is headed as one, or it is spare beside a row per input."""
    if len(columns) < 2 or columns[0] != 0:
        return False
    if (headed := bool(grid.heading(columns[-1]))) and key(grid.header[0]) in ("", *INDEX_NAMES):
        return True
    # A bare `0,5` over `1,5` may be an index and a number, or one column with decimal commas.
    clear = headed or len(fields) > 1 or (np.floor(grid.values) < grid.values).any()
    numbered = positions(grid.cells(0)) if headed else grid.counts_rows(0)
    titled_elsewhere = headed and min(_find_fields(grid.header, fields), default=0) > 0
    is_spare = len(grid.values) == size and len(columns) > len(fields)
    return is_spare and bool(titled_elsewhere or (clear and numbered))


def _row_titles(grid: Grid, numeric: list[int], names: Sequence[str]) -> list[str]:
    """The column that says what each row is about. Others beside the numbers may hold units or remarks."""
    others = sorted(set(range(grid.values.shape[1])) - set(numeric))
    others.sort(key=lambda column: (column > min(numeric, default=0), not grid.is_text(column)))
    sides = filter(any, map(grid.cells, others))
    return max(sides, key=lambda side: len(find_names(names, side) if names else positions(side)), default=[])


def _find_fields(titles: Sequence[str], fields: Fields) -> list[int]:
    """The position of each field among the titles, if each is there exactly once."""
    found = [[at for at, title in enumerate(titles) if key(title) in spellings] for spellings in fields]
    return [places[0] for places in found] if all(len(places) == 1 for places in found) else []


def _order(titles: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """The row of each input, going by the rows' titles. It is empty where the rows keep their order."""
    if not any(titles) or list(titles) == list(names):
        return []
    found = find_names(names, titles)
    if len(found) == len(titles):
        return [found[index] for index in range(len(titles))]
    if (order := positions(titles)) and (not found or titles[0].isdecimal()):
        return order
    if not names:
        note(f"{source}: its names are taken in their order, as neither the samples nor the model has any")
        return []
    missing = next(name for index, name in enumerate(names) if index not in found)
    stray = titles[min(set(range(len(titles))) - set(found.values()))]
    cause = f"no entry is for the input {missing!r} alone, and {stray!r} is repeated or names no input"
    raise InputError(f"{source}: {cause}; use each input's name once")
