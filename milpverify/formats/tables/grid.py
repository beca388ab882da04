"""A table of numbers, told apart from the titles and the header above it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.tables.names import INDEX_NAMES, LABEL_NAMES, key, plain
from milpverify.formats.tables.rows import TextRow, check_decimal_marks, number
from milpverify.formats.text import note

_NUMERAL = re.compile(r"\W*\d[\d\W]*")
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class Grid:
    """`values` is NaN where a cell holds no number, and `texts[row, column]` is then what it does hold.

    `header` is empty if there is none, and otherwise has an entry for each column. `lines` gives each
    row's line if the table is a file, and `widths` its number of cells.
    """

    name: str
    header: list[str]
    values: Floats
    texts: dict[tuple[int, int], str]
    lines: Sequence[int] = ()
    widths: Sequence[int] = ()

    def place(self, row: int) -> str:
        return f"{self.name}: row {row}" + (f" (line {self.lines[row]})" if self.lines else "")

    def heading(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def title(self, column: int) -> str:
        return f"column {self.heading(column) or column + 1!r}"

    def cells(self, column: int) -> list[str]:
        spelled = (repr(x).removesuffix(".0") if x == x else "" for x in self.values[:, column].tolist())
        return [cell or self.texts.get((row, column), "") for row, cell in enumerate(spelled)]

    def is_text(self, column: int) -> bool:
        """Whether a column holds no number at all. An empty column counts as text."""
        return bool(np.isnan(self.values[:, column]).all())

    def counts_rows(self, column: int) -> bool:
        values = self.values[:, column]
        return len(values) > 1 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    def numbers(self, columns: Sequence[int], infinite: bool = False) -> Floats:
        """The values of these columns. The first cell that is no number is refused."""
        values = self.values[:, columns]
        if (bad := np.isnan(values) if infinite else ~np.isfinite(values)).any():
            row, at = divmod(int(bad.argmax()), len(columns))
            cell = self.cells(columns[at])[row][:40]
            cause = f"{cell!r} is not a finite number" if cell else "the cell is empty"
            cause += "; write it without a unit or marks between thousands" if _NUMERAL.match(cell) else ""
            raise InputError(f"{self.place(row)}, {self.title(columns[at])}: {cause}")
        return values


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def is_series(data: object) -> bool:
    return hasattr(data, "to_frame") and hasattr(data, "iloc")


def frame_grid(data: Any, name: str, indexed: bool = False) -> Grid:
    """A DataFrame, or a Series as one column. With `indexed`, its index is an unnamed first column."""
    frame = data.to_frame("value") if is_series(data) else data
    if not frame.size:
        raise InputError(f"{name}: there are no numbers in it")
    header = [""] * indexed + [str(title).strip() for title in frame.columns]
    values, texts = np.full((len(frame), len(header)), np.nan), {}
    for at, column in enumerate([frame.index] * indexed + [column for _, column in frame.items()]):
        if column.dtype.kind in "biuf":
            values[:, at] = column.to_numpy(float, na_value=np.nan)
            continue
        for row, item in enumerate(column.tolist()):
            texts[row, at] = cell = str(item).strip()
            # In a DataFrame's text, nothing shows whether a comma marks decimals or thousands.
            values[row, at] = None if "," in cell else _value(cell)
    return Grid(name, header, values, texts, widths=[len(header)] * len(frame))


def text_grid(rows: Iterator[TextRow], name: str, size: int, numbered: bool = True) -> Grid:
    """A file's table, which should have `size` numbers in a row beside any labels or index.

    With `numbered`, a first row that is just 0, 1, 2, ... may be a header.
    """
    header, rows = _find_header(rows, name, size, numbered)
    parsed, lines, texts = [], [], {}
    for row, (line, cells, _) in enumerate(check_decimal_marks(name, rows)):
        parsed.append(_values(cells))
        lines.append(line)
        texts.update({(row, at): cells[at] for at in np.flatnonzero(np.isnan(parsed[-1])).tolist()})
    widths = list(map(len, parsed))
    values = np.full((len(parsed), max(*widths, len(header))), np.nan)
    for target, found in zip(values, parsed, strict=True):
        target[: len(found)] = found
    header += [""] * (values.shape[1] - len(header)) if header else []
    return Grid(name, header, values, texts, lines, widths)


def _value(cell: str) -> float | None:
    return _TRUTH.get(cell.casefold()) if (value := number(cell)) is None else value


def _values(cells: list[str]) -> Floats:
    """One row's values, with NaN for text. NumPy converts a row of plain numbers much faster."""
    if "_" not in (joined := "".join(cells)):
        with suppress(ValueError):
            return np.array([cell.replace(",", ".") for cell in cells] if "," in joined else cells, float)
    return np.array(list(map(_value, cells)), float)


def _find_header(
    rows: Iterator[TextRow], name: str, size: int, numbered: bool
) -> tuple[list[str], Iterator[TextRow]]:
    """The header and the rows of data. The header is the fullest row above them, if it is wide enough."""
    above: list[TextRow] = []
    for first in rows:
        if not first.comment and _is_data(first.cells, size):
            break
        above.append(first)
    else:
        raise InputError(f"{name}: there is no row of numbers in it")
    width, data = len(first.cells), [first, *islice(rows, 1)]
    least = max(min(size, 2), width / 2)
    wide = [row for row in above if (len(row.cells) == width if row.comment else len(row.cells) >= least)]
    if not wide:
        headed = len(data) == 2 and _is_header_of_numbers(first, data[1], name, numbered)
        return first.cells if headed else [], chain(data[headed:], rows)
    header = max(wide, key=lambda row: (not row.comment, len(row.cells), len(set(row.cells) - {""})))
    header = wide[-1] if len(header.cells) == 1 else header  # A single heading stands under any title.
    for line, cells, _ in (row for row in above[above.index(header) + 1 :] if not row.comment):
        if any(_value(cell) is not None for cell in cells if cell != "-"):
            raise InputError(f"{name}: line {line} is under the header, but is no row of numbers; correct it")
        if any(map(plain, cells)):
            note(f"{name}: line {line} has no number, and is taken for a part of the header")
    return header.cells, chain(data, rows)


def _is_data(cells: list[str], size: int) -> bool:
    """Whether half of the cells, or `size` of them, look like numbers.

    A faulty first row must count as data, so that it is reported and not skipped as a title.
    """
    filled = [cell for cell in cells if cell]
    numbers = sum(1 for c in filled if c != "-" and (_value(c) is not None or _NUMERAL.fullmatch(c)))
    is_title = numbers == 1 and len(filled) < size and _value(filled[0]) is None  # such as `Run,3`
    return numbers >= min(size, len(filled) / 2) and numbers > 0 and not is_title


def _is_header_of_numbers(first: TextRow, second: TextRow, name: str, numbered: bool) -> bool:
    """Whether the first row of numbers heads the columns, as wavelengths do, or the 0, 1, 2 of pandas."""
    cells = [cell for cell in first.cells if cell and key(cell) not in (*LABEL_NAMES, *INDEX_NAMES, "y")]
    if cells != [str(index) for index in range(len(cells))]:
        titled = not {"label", "id", "file", "name", *INDEX_NAMES}.isdisjoint(map(key, first.cells))
        return titled and numbered and len(cells) > 2
    if len(cells) < len(first.cells) or len(cells) == 1 or not numbered:
        return len(cells) < len(first.cells)
    # A long count is no sample. Among whole numbers, a short one is more likely to be.
    if len(cells) < (8 if all(cell.lstrip("-").isdigit() for cell in second.cells) else 4):
        fix = "give the columns names, or write 0.0 for 0 if it is data"
        raise InputError(f"{name}: line {first.line} ({', '.join(cells)}) may be a header or data; {fix}")
    return True
