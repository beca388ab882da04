"""A table of numbers, told apart from the titles and the header above it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.names import note
from milpverify.formats.tables.rows import DecimalMarks, Row, key, number, read_rows

LABEL_NAMES = ("label", "labels", "truelabel", "class", "target", "groundtruth")
INDEX_NAMES = ("index", "unnamed0", "unnamed01")
_NUMERAL = re.compile(r"\W*\d[\d\W]*")
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class Grid:
    """`values` is NaN where a cell is empty or is no number; `texts[column][row]` holds the latter.

    `header` is empty if there is none, and otherwise has a name for each column. A DataFrame has no `lines`.
    """

    name: str
    header: list[str]
    values: Floats
    texts: dict[int, dict[int, str]]
    lines: list[int]
    widths: list[int]

    def place(self, row: int) -> str:
        return f"{self.name}: row {row}" + (f" (line {self.lines[row]})" if self.lines else "")

    def title(self, column: int) -> str:
        named = self.header and self.header[column]
        return f"column {self.header[column]!r}" if named else f"column {column + 1}"

    def cell(self, row: int, column: int) -> str:
        value = float(self.values[row, column])
        spelled = "" if value != value else repr(value).removesuffix(".0")
        return self.texts.get(column, {}).get(row, spelled)

    def cells(self, column: int) -> list[str]:
        return [self.cell(row, column) for row in range(len(self.values))]

    def is_text(self, column: int) -> bool:
        """Whether a column holds words and no number."""
        words = self.texts.get(column, {}).values()
        return bool(np.isnan(self.values[:, column]).all()) and any(number(word) is None for word in words)

    def counts_rows(self, column: int) -> bool:
        values = self.values[:, column]
        return values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    def numbers(self, columns: Sequence[int], infinite: bool = False) -> Floats:
        values = self.values[:, columns]
        bad = np.isnan(values) if infinite else ~np.isfinite(values)
        if bad.any():
            row, place = divmod(int(bad.argmax()), len(columns))
            column = columns[place]
            if column >= self.widths[row]:
                counts = f"{sum(c < self.widths[row] for c in columns)} values, not {len(columns)}"
                raise InputError(f"{self.place(row)} has {counts}")
            cell = self.cell(row, column)[:40]
            cause = f"{cell!r} is not a finite number" if cell else "the cell is empty"
            cause += "; write it without a unit or marks between thousands" if _NUMERAL.match(cell) else ""
            raise InputError(f"{self.place(row)}, {self.title(column)}: {cause}")
        return values


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def is_series(data: object) -> bool:
    return hasattr(data, "to_frame") and hasattr(data, "iloc")


def frame_grid(data: Any, name: str, indexed: bool = False) -> Grid:
    """A DataFrame, or a Series as one column. With `indexed`, its index is an unnamed first column."""
    frame = data.to_frame("value") if is_series(data) else data
    header = [""] * indexed + [str(title).strip() for title in frame.columns]
    columns = [frame.index] * indexed + [column for _, column in frame.items()]
    values = np.full((len(frame), len(columns)), np.nan)
    if not values.size:
        raise InputError(f"{name}: there are no numbers in it")
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    for at, column in enumerate(columns):
        if column.dtype.kind in "biuf":
            values[:, at] = column.to_numpy(float, na_value=np.nan)
            continue
        for row, item in enumerate(column.tolist()):
            cell = str(item).strip()
            # In a DataFrame's text, nothing shows whether a comma marks decimals or thousands.
            value = None if "," in cell else _value(cell)
            if value is not None and value == value:
                values[row, at] = value
            elif cell:
                texts[at][row] = cell
    return Grid(name, header, values, dict(texts), [], [len(columns)] * len(frame))


def read_grid(path: str | Path, size: int, counted: bool = True) -> Grid:
    """Read a table that should have `size` numbers in a row, beside any labels or index.

    With `counted`, a first row that is just 0, 1, 2, ... may be a header.
    """
    header, rows = _find_header(read_rows(path), size, str(path), counted)
    parsed, lines = [], []
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    marks = DecimalMarks(path)
    for index, row in enumerate(rows):
        parsed.append(_parse(row, index, texts))
        marks.note(row.line, row.cells)
        lines.append(row.line)
    marks.check()
    widths = [len(row) for row in parsed]
    values = np.full((len(parsed), max(*widths, len(header))), np.nan)
    for target, found in zip(values, parsed, strict=True):
        target[: len(found)] = found
    header = header + [""] * (values.shape[1] - len(header)) if header else []
    return Grid(str(path), header, values, dict(texts), lines, widths)


def _value(cell: str) -> float | None:
    value = number(cell)
    return _TRUTH.get(cell.casefold()) if value is None else value


def _parse(row: Row, index: int, texts: dict[int, dict[int, str]]) -> Floats:
    """One row's values. The cells that are no number go to `texts`."""
    joined = " ".join(row.cells)
    if "_" not in joined and "n" not in joined.lower():
        with suppress(ValueError):
            return np.array(
                [cell.replace(",", ".") for cell in row.cells] if "," in joined else row.cells, float
            )
    found = list(map(_value, row.cells))
    for column, (cell, value) in enumerate(zip(row.cells, found, strict=True)):
        if cell and (value is None or value != value):
            texts[column][index] = cell
    return np.array(found, float)


def _find_header(rows: Iterator[Row], size: int, name: str, counted: bool) -> tuple[list[str], Iterator[Row]]:
    """The header is the fullest row above the data, if it is wide enough to name the columns."""
    above: list[Row] = []
    for first in rows:
        if not first.comment and _is_data(first.cells, size):
            break
        above.append(first)
    else:
        raise InputError(f"{name}: there is no row of numbers in it")
    width = len(first.cells)
    least = max(min(size, 2), width / 2)
    names = [row for row in above if (len(row.cells) == width if row.comment else len(row.cells) >= least)]
    second = next(rows, None)
    data = [first] if second is None else [first, second]
    if not names and second and _numbers_the_columns(first, second, name, counted):
        return first.cells, chain([second], rows)
    if not names:
        return [], chain(data, rows)
    header = max(names, key=lambda row: (not row.comment, len(row.cells), len(set(row.cells) - {""})))
    if len(header.cells) == 1:  # A single word under a title.
        header = names[-1]
    for row in above[above.index(header) + 1 :]:
        if any(_value(cell) is not None for cell in row.cells if cell != "-") and not row.comment:
            raise InputError(
                f"{name}: line {row.line} is under the header, but is no row of numbers; correct it"
            )
        if any(map(str.isalnum, "".join(row.cells))) and not row.comment:
            note(f"{name}: line {row.line} has no number, and is taken for a part of the header")
    return header.cells, chain(data, rows)


def _is_data(cells: list[str], size: int) -> bool:
    """A faulty first row must count as data, so that it is reported and not skipped as a title."""
    filled = [cell for cell in cells if cell]
    numbers = sum(
        _value(cell) is not None or bool(_NUMERAL.fullmatch(cell)) for cell in filled if cell != "-"
    )
    if numbers == 1 and len(filled) < size and _value(filled[0]) is None:
        return False
    return numbers >= min(size, len(filled) / 2) and numbers > 0


def _numbers_the_columns(first: Row, second: Row, name: str, counted: bool) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on, which may also be a row of data."""
    cells = [cell for cell in first.cells if cell and key(cell) not in (*LABEL_NAMES, *INDEX_NAMES, "y")]
    if cells != [str(index) for index in range(len(cells))]:
        # Columns may be headed by other numbers, such as wavelengths, which only a title beside them shows.
        titles = {"label", "id", "file", "name", *INDEX_NAMES} & set(map(key, first.cells))
        return bool(titles) and counted and len(cells) > 2
    if len(cells) < len(first.cells):
        return True
    if len(cells) == 1 or not counted:
        return False
    if len(cells) < (8 if all(cell.lstrip("-").isdigit() for cell in second.cells) else 4):
        raise InputError(
            f"{name}: line {first.line} ({', '.join(cells)}) may be a header or data; "
            "give the columns names, or write 0.0 for 0 if it is data"
        )
    return True
