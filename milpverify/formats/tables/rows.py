"""A table as people save it, cut into rows of text cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from milpverify.errors import InputError
from milpverify.formats.text import read_text

MAX_BYTES = 1 << 30
MAX_CELLS = 200_000_000
"""The most lines times the width of the widest line. This is four times all of MNIST."""
MAX_COLUMNS = 200_000

_FRAMING = re.compile(r'\A"?sep=.*|^```\w*$', re.MULTILINE)  # Excel's hint, and the fence of a pasted table
_QUOTED = re.compile(r'"[^"]*"')
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z][A-Z/0]+[!?]?\b|[,;\t]).*", re.MULTILINE)  # but not #N/A or #DIV/0!
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = {"na", "n/a", "#n/a", "null", "none", "?", "-"}


class TextRow(NamedTuple):
    """`line` counts from 1, as an editor or a spreadsheet does. Empty cells at the end are left off."""

    line: int
    cells: list[str]
    comment: bool = False


def read_rows(path: str | Path, spaces: bool = True) -> Iterator[TextRow]:
    """The rows that are not empty. The separator is a tab, `;`, `|`, a comma or, if allowed, spaces.

    Comments above the table are among them, because NumPy's `savetxt` writes its header as a comment.
    """
    text = _FRAMING.sub("", read_text(path, MAX_BYTES))
    comments = _COMMENT.findall(re.split(r"(?m)^[ \t]*[^#\s]", text, maxsplit=1)[0])
    lines = (_COMMENT.sub("", text) if "#" in text else text).split("\n")
    separator = _separator(lines, spaces)
    lines = [(" ".join(line.split()) if separator == " " else line) + "\n" for line in (*lines, "")]
    _check_size(path, 1 + max(line.count(separator) for line in lines), len(lines))
    for comment in comments:
        yield TextRow(0, _trimmed(comment.lstrip("# \t").split(separator)), comment=True)
    csv.field_size_limit(MAX_BYTES)  # One cell may hold a whole witness.
    for line, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        _check_size(path, len(cells), len(lines))  # Quoted line breaks make a row wider than any line.
        if filled := _trimmed(cells):
            yield TextRow(line, filled)
    if cells:  # The empty line that was added above has become a part of a quoted cell.
        raise InputError(f"{path}: line {line}: a quotation mark is never closed")


def check_decimal_marks(path: str | Path, rows: Iterable[TextRow]) -> Iterator[TextRow]:
    """Pass the rows on, and then refuse them if a comma in a number may stand between thousands.

    Commas are decimal marks if no number has a point, and at least one is unlike `1,500`.
    """
    first: dict[str, tuple[int, str]] = {}
    for row in rows:
        for mark in (mark for mark in ".," if mark not in first and mark in "".join(row.cells)):
            for cell in (cell for cell in row.cells if mark in cell and number(cell) is not None):
                first.setdefault("thousands" if _THOUSANDS.fullmatch(cell) else mark, (row.line, cell))
        yield row
    comma, point = first.get(",") or first.get("thousands"), first.get(".")
    if comma and (point or "," not in first):
        beside = f" beside {point[1]!r} in line {point[0]}" if point else ""
        fix = "write decimal points, and no mark between thousands"
        raise InputError(f"{path}: line {comma[0]}: {comma[1]!r}{beside} is ambiguous; {fix}")


def number(cell: str) -> float | None:
    """The value of a cell, with a decimal point or comma. A mark for a missing value is NaN."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-")) if "_" not in cell else None
    except ValueError:
        return float("nan") if cell.strip().casefold() in _MISSING else None


def cells_of(rows: Iterable[TextRow], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in rows]


def _check_size(path: str | Path, columns: int, lines: int) -> None:
    if columns > MAX_COLUMNS or columns * lines > MAX_CELLS:
        limits = f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        raise InputError(f"{path}: over the limit of {limits} for a table; use .npy or .npz")


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _separator(lines: list[str], spaces: bool) -> str:
    """The separator of the last few lines, which are data whatever stands above them."""
    filled = [line for line in lines if line.strip()]
    tail = [_QUOTED.sub("0", line).strip(" ") for line in filled[-9:]]
    tail = tail[len(tail) // 2 :]
    for separator in "\t;|":
        if 2 * sum(separator in line.rstrip() for line in tail) > len(tail):
            return separator
    # One word over lines such as `0,5` heads a single column, so those commas are decimal marks.
    above = next((line.strip() for line in reversed(filled) if not _COMMA_NUMBER.fullmatch(line.strip())), "")
    if above.strip('"').isidentifier() and above != filled[-1].strip():
        return ";"
    words = tail[-1].split() if tail else []
    commas_separate = any("," in line for line in tail) and not all(map(_COMMA_NUMBER.fullmatch, words))
    return " " if spaces and len(words) > 1 and not commas_separate else ","
