"""Files with a number or a range for each input."""

from pathlib import Path

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.arrays import as_floats, is_array_file, read_array
from milpverify.formats.tables.grid import INDEX_NAMES, Grid, read_grid
from milpverify.formats.tables.rows import key, number, read_rows

LOW_NAMES = ("low", "lower", "lo", "min", "minimum", "lb", "lowerbound")
HIGH_NAMES = ("high", "upper", "hi", "max", "maximum", "ub", "upperbound")


def read_vector(path: str | Path, size: int) -> Floats:
    """One finite number per input, in a column or in a row."""
    if is_array_file(path):
        values = as_floats(read_array(path, "weights"), str(path))
    else:
        grid = read_grid(path, 1, counted=size > 3)
        named = _named(grid, ("weight", "weights", "scale"))
        columns = named if named and all(grid.header[1:]) else _measures(grid, 1, size)
        if len(columns) == 2 and len(grid.lines) == size:
            raise InputError(
                f"{path}: expected one column of numbers; head it 'weight', and write decimal points"
            )
        values = grid.numbers(columns)
        if min(values.shape) > 1:
            raise InputError(f"{path}: expected one row or one column of {size} numbers, not {values.shape}")
    if values.size != size:
        raise InputError(f"{path}: it has {values.size} numbers, but the network has {size} inputs")
    for index in np.flatnonzero(~np.isfinite(values)):
        raise InputError(f"{path}: the number for input {index} is not finite")
    return values.ravel()


def read_ranges(path: str | Path, size: int) -> tuple[Floats, Floats]:
    """Low and high ends: a row (or `LOW:HIGH`) per input, or a row of lows over a row of highs."""
    values = as_floats(read_array(path, "ranges"), str(path)) if is_array_file(path) else _pairs(path, size)
    if values.shape not in ((size, 2), (2, size)):
        found = " x ".join(map(str, values.shape))
        raise InputError(f"{path}: expected a low and a high for each of {size} inputs, not {found} numbers")
    low, high = values.T if values.shape == (size, 2) else values
    for index in np.flatnonzero(~((low <= high) & (low < np.inf) & (high > -np.inf))):
        raise InputError(f"{path}: the range {low[index]:g}:{high[index]:g} of input {index} is empty")
    return low.copy(), high.copy()


def _pairs(path: str | Path, size: int) -> Floats:
    spans = [[number(end) for end in cell.split(":")] for row in read_rows(path) for cell in row.cells]
    spans = [span for span in spans if len(span) == 2 and None not in span]
    if len(spans) == size:
        return np.array(spans, float)
    grid = read_grid(path, 2, counted=False)
    low, high = _named(grid, LOW_NAMES), _named(grid, HIGH_NAMES)
    if low and high:
        return grid.numbers(low + high, infinite=True)
    values = grid.numbers(_measures(grid, 2, size), infinite=True)
    titles = [key(grid.cell(row, 0)) for row in range(min(len(values), 2))]
    if len(values) == 2 and (set(titles) & {*LOW_NAMES, *HIGH_NAMES}):
        return values.T if titles[0] in LOW_NAMES else values[::-1].T
    return values


def _named(grid: Grid, names: tuple[str, ...]) -> list[int]:
    return [column for column, name in enumerate(grid.header) if key(name) in names][:1]


def _measures(grid: Grid, wanted: int, size: int) -> list[int]:
    """The columns that are left without the names of the inputs and without an index."""
    columns = [column for column in range(grid.values.shape[1]) if not grid.is_text(column)]
    if grid.header and columns[:1] == [0] and key(grid.header[0]) in ("", *INDEX_NAMES):
        return columns[1:]
    # Bare "0,5" over "1,5" may be an index and a number, or a column with decimal commas.
    clear = (
        len(grid.header) > 1 and all(grid.header) or (np.floor(grid.values) < grid.values).any() or wanted > 1
    )
    if len(columns) == wanted + 1 and len(grid.lines) == size and grid.counts_rows(columns[0]) and clear:
        return columns[1:]
    return columns
