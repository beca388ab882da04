"""A weight or a range for each input, from a file, an array or pandas. Names go before order."""

from collections.abc import Sequence, Sized
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.tables.grid import INDEX_NAMES, Grid, frame_grid, is_frame, is_series, read_grid
from milpverify.formats.tables.names import find_names, note, positions
from milpverify.formats.tables.rows import key, number, read_rows

LOW_NAMES = ("low", "lower", "lo", "min", "minimum", "lb", "lowerbound")
HIGH_NAMES = ("high", "upper", "hi", "max", "maximum", "ub", "upperbound")
WEIGHT_NAMES = ("weight", "weights", "scale")

Names: TypeAlias = Sequence[str] | None
Fields: TypeAlias = Sequence[tuple[str, ...]]
"""What there is for each input, as the spellings of each number's title."""


def read_vector(source: Any, size: int, names: Names = None, option: str = "--weights") -> Floats:
    """One number per input. `names` are those of the inputs, if they have any."""
    if is_series(source) or is_frame(source):
        return _from_grid(frame_grid(source, option, indexed=True), [WEIGHT_NAMES], size, names)[:, 0]
    if not isinstance(source, str | PathLike):
        values = _numbers(source, option)
        if values.size not in (1, size):
            raise InputError(f"{option} has {values.size} values, but the network has {size} inputs")
        return values + np.zeros(size)
    path = fspath(source)
    if not is_array_file(path):
        return _from_grid(read_grid(path, 1, counted=size > 3), [WEIGHT_NAMES], size, names)[:, 0]
    values = as_floats(read_array(path, "weights"), path).ravel()
    if values.size != size:
        raise InputError(f"{path}: it has {values.size} numbers, but the network has {size} inputs")
    return values


def read_ranges(source: Any, size: int, names: Names = None) -> tuple[Floats, Floats]:
    """The low and the high ends, from a pair, a DataFrame or a file."""
    name = fspath(source) if isinstance(source, str | PathLike) else "--input-range"
    if is_frame(source):
        low, high = _from_grid(frame_grid(source, name, indexed=True), [LOW_NAMES, HIGH_NAMES], size, names).T
    elif isinstance(source, str | PathLike):
        low, high = _range_file(name, size, names).T
    elif isinstance(source, Sized) and len(source) == 2:
        low, high = (read_vector(end, size, names, name) for end in source)  # type: ignore[attr-defined]
    else:
        raise InputError(f"{name} needs a pair (low, high), a DataFrame or a file")
    for index in np.flatnonzero(~((low <= high) & (low < np.inf) & (high > -np.inf))):
        span = f"{low[index]:g}:{high[index]:g}"
        if isinstance(source, str | PathLike):
            raise InputError(f"{name}: the range {span} of input {index} is empty")
        raise InputError(f"{name} {span} is empty: write the lower end first")
    return low.copy(), high.copy()


def _numbers(values: Any, option: str) -> Floats:
    try:
        return np.array(values, np.float64).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{option} needs numbers") from None


def _range_file(path: str, size: int, names: Names) -> Floats:
    if is_array_file(path):
        values = as_floats(read_array(path, "ranges"), path)
        if values.shape not in ((size, 2), (2, size)):
            raise InputError(
                f"{path}: expected a low and a high for each of {size} inputs, not {values.shape}"
            )
        _note_if_square(values, path)
        return values if values.shape == (size, 2) else values.T

    rows = [row.cells for row in read_rows(path) if not row.comment]
    places = [(row, at) for row, cells in enumerate(rows) for at, cell in enumerate(cells) if _span(cell)]
    if len(places) != size:
        return _from_grid(read_grid(path, 2, counted=False), [LOW_NAMES, HIGH_NAMES], size, names)
    top = places[0][0]
    if top == places[-1][0] and size > 1:  # One row of spans may have the names above it.
        titles = rows[top - 1][-size:] if top and len(rows[top - 1]) >= size else []
    else:
        titles = [cell for row, at in places for cell in (rows[row][:at][-1:] or rows[row][at + 1 :][:1])]
    return _arranged(np.array([_span(rows[row][at]) for row, at in places]), titles, names, path)


def _span(cell: str) -> list[float | None]:
    """The two ends of `LOW:HIGH`. Any other cell has none."""
    ends = [number(end) for end in cell.split(":")]
    return ends if len(ends) == 2 and None not in ends else []


def _from_grid(grid: Grid, fields: Fields, size: int, names: Names) -> Floats:
    """A row per input and a column per field, whichever way round the table has them."""
    if _has_row_per_field(grid, fields, size, names):
        indexed = grid.is_text(0) or bool(grid.header) and key(grid.header[0]) in ("", *INDEX_NAMES)
        columns = list(range(indexed, grid.values.shape[1]))
        rows = _titled(grid.cells(0), fields, grid) or slice(None)
        values = grid.numbers(columns, infinite=True)[rows].T
        titles = grid.header[indexed:]
    else:
        columns = _value_columns(grid, fields)
        values = grid.numbers(columns, infinite=True)
        titles = _row_names(grid, columns, names)
        if not titles and not grid.header:
            _note_if_square(values, grid.name)
    if values.shape != (size, len(fields)):
        wanted = "one number" if len(fields) == 1 else "a low and a high"
        found = " x ".join(map(str, values.shape))
        heads = " and ".join(repr(spellings[0]) for spellings in fields)
        fix = f"; write decimal points, and a header with {heads}" if len(values) == size else ""
        raise InputError(
            f"{grid.name}: expected {wanted} for each of {size} inputs, not {found} numbers{fix}"
        )
    return _arranged(values, titles, names, grid.name)


def _has_row_per_field(grid: Grid, fields: Fields, size: int, names: Names) -> bool:
    """The number of rows shows it. A square table has a row per input unless its titles say otherwise."""
    if len(grid.values) != len(fields) or size != len(fields):
        return len(grid.values) == len(fields)
    if _titled(grid.header, fields, grid):
        return False
    return bool(_titled(grid.cells(0), fields, grid) or find_names(names or (), grid.header))


def _titled(titles: Sequence[str], fields: Fields, grid: Grid) -> list[int]:
    """Where each field is, if all of them are among the titles."""
    found = [[at for at, title in enumerate(titles) if key(title) in spellings] for spellings in fields]
    for first, second, *_ in (places for places in found if len(places) > 1 and all(found)):
        if titles is grid.header:
            raise InputError(
                f"{grid.name}: either {titles[first]!r} or {titles[second]!r} may be meant; keep one"
            )
    return [places[0] for places in found] if all(found) else []


def _value_columns(grid: Grid, fields: Fields) -> list[int]:
    """The columns with the fields' titles, or else all but those of names and an index."""
    # A header that leaves numbers unnamed, other than an index, may be shifted by a column.
    headed = len(grid.header) > 1 and all(
        name or grid.is_text(at) for at, name in enumerate(grid.header) if at
    )
    if headed and (titled := _titled(grid.header, fields, grid)):
        return titled
    columns = [column for column in range(grid.values.shape[1]) if not grid.is_text(column)]
    if len(columns) != len(fields) + 1 or columns[0] != 0:
        return columns
    # A bare "0,5" over "1,5" may be an index and a number, or one column with decimal commas.
    clear = headed or len(fields) > 1 or bool((np.floor(grid.values) < grid.values).any())
    named_index = headed and key(grid.header[0]) in ("", *INDEX_NAMES)
    return columns[1:] if named_index or 0 in grid.texts or (clear and grid.counts_rows(0)) else columns


def _row_names(grid: Grid, values: list[int], names: Names) -> list[str]:
    """The column that says which input a row is about. Others may hold units or remarks."""
    others = [c for c in range(grid.values.shape[1]) if c not in values and (c == 0 or grid.is_text(c))]
    others.sort(key=lambda column: (column > min(values, default=0), not grid.is_text(column)))
    columns = [grid.cells(column) for column in others]
    if names:
        return max(columns, key=lambda cells: len(find_names(names, cells)), default=[])
    return max(columns, key=lambda cells: positions(cells) is not None, default=[])


def _arranged(values: Floats, titles: Sequence[str], names: Names, source: str) -> Floats:
    """The rows in the order of the inputs. `titles` name the rows, and are empty if nothing does."""
    if not titles or list(titles) == list(names or ()):
        return values
    found = find_names(names or (), titles)
    if len(found) == len(values) == len(titles):
        return values[[found[index] for index in range(len(values))]]
    order = positions(titles)
    if order and len(order) == len(values) and (not found or titles[0].isdecimal()):
        return values[order]
    if not names:
        note(f"{source}: its names are taken in their order, as neither the samples nor the model has any")
        return values
    missing = next(name for index, name in enumerate(names) if index not in found)
    strays = [title for at, title in enumerate(titles) if at not in set(found.values())]
    stray = f", and {strays[0]!r} is repeated or names no input" if strays else ""
    raise InputError(
        f"{source}: no entry is for the input {missing!r} alone{stray}; use each input's name once"
    )


def _note_if_square(values: Floats, source: str) -> None:
    if values.shape == (2, 2) and (values[0] < values[1]).all() and values[0, 1] != values[1, 0]:
        note(
            f"{source}: each row is taken for one input's low and high; title them 'low' and 'high' to choose"
        )
