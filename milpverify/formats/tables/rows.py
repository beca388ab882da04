"""A table as people save it, cut into rows of text cells. pandas does the cutting."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from milpverify.errors import InputError
from milpverify.formats.text import read_text

MAX_BYTES = 1 << 30
MAX_CELLS = 200_000_000
"""Lines times the widest line: four times all of MNIST."""
MAX_COLUMNS = 200_000

_CHUNK_CELLS = 1_000_000
_QUOTED = re.compile(r'"[^"]*"')
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z][A-Z/0]+[!?]?\b|[,;\t]).*", re.MULTILINE)  # but not #N/A or #DIV/0!
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = {"na", "n/a", "#n/a", "null", "none", "?", "-"}


class Row(NamedTuple):
    """`line` counts from 1, as an editor or a spreadsheet does. Empty cells at the end are left off."""

    line: int
    cells: list[str]
    comment: bool = False


def read_rows(path: str | Path, spaces: bool = True) -> Iterator[Row]:
    """The rows that are not empty. The separator is a tab, `;`, `|`, a comma or, if allowed, spaces.

    Comments before the first row come first, as they may hold the header.
    """
    import pandas as pd

    text = re.sub(r'\A"?sep=.*', "", read_text(path, MAX_BYTES))
    comments = _COMMENT.findall(re.split(r"(?m)^[ \t]*[^#\s]", text, maxsplit=1)[0])
    text = _COMMENT.sub("", text) if "#" in text else text
    lines = text.split("\n")
    separator = _separator(lines, spaces)
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
        text = "\n".join(lines)
    for comment in comments:
        yield Row(0, _trimmed(comment.lstrip("# \t").split(separator)), comment=True)
    records = lines + _QUOTED.sub("", text).split("\n") if '"' in text else lines
    width = 1 + max(line.count(separator) for line in records)
    if width > MAX_COLUMNS or width * len(lines) > MAX_CELLS:
        limits = f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells"
        raise InputError(f"{path}: over the limit of {limits} for a table; use .npy or .npz")
    source = io.BytesIO(f"{separator * (width - 1)}\n{text}".encode())  # a line 0 tells pandas the width
    del text, lines, records
    try:
        with pd.read_csv(
            source, sep=separator, header=None, names=range(width), dtype=object, na_filter=False,
            skip_blank_lines=False, skipinitialspace=separator != " ", chunksize=_CHUNK_CELLS // width,
        ) as chunks:  # fmt: skip
            for chunk in chunks:
                for line, cells in zip(chunk.index, chunk.to_numpy().tolist(), strict=True):
                    if cells := _trimmed(cells):
                        yield Row(line, cells)
    except pd.errors.ParserError as error:
        cause = "a quotation mark is never closed" if "EOF inside" in str(error) else str(error).strip()
        raise InputError(f"{path}: cannot be read as a table: {cause}") from None


def number(cell: str) -> float | None:
    """The value of a cell, with a decimal point or comma. A mark for a missing value is NaN."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-")) if "_" not in cell else None
    except ValueError:
        return float("nan") if cell.strip().casefold() in _MISSING else None


class DecimalMarks:
    """A comma in a number is a decimal mark only if the file shows that it parts no thousands."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        self.first: dict[str, tuple[int, str]] = {}

    def note(self, line: int, cells: Sequence[str]) -> None:
        joined = "".join(cells)
        for mark in ".,":
            if mark not in self.first and mark in joined:
                for cell in cells:
                    if mark in cell and number(cell) is not None:
                        self.first.setdefault("?" if _THOUSANDS.fullmatch(cell) else mark, (line, cell))

    def check(self) -> None:
        comma, point = self.first.get(",") or self.first.get("?"), self.first.get(".")
        if comma and (point or "," not in self.first):
            beside = f" beside {point[1]!r} in line {point[0]}" if point else ""
            raise InputError(
                f"{self.path}: line {comma[0]}: {comma[1]!r}{beside} is ambiguous; "
                "write decimal points, and no mark between thousands"
            )


def key(name: str) -> str:
    """A column's name without its case, spaces, punctuation and unit: `Time-out (s)` is `timeout`."""
    return re.sub(r"[(\[\uff08].*|[\W_]", "", name.casefold())


def _trimmed(cells: list[str]) -> list[str]:
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _one_column(lines: list[str]) -> bool:
    """Whether there is one word over single numbers, whose commas must then be decimal marks."""
    filled = enumerate(line.strip() for line in reversed(lines) if line.strip())
    count, above = next((each for each in filled if not _COMMA_NUMBER.fullmatch(each[1])), (0, ""))
    return count > 0 and above.strip('"').isidentifier()


def _separator(lines: list[str], spaces: bool) -> str:
    """Judged on the last lines, which are data whatever stands above them."""
    tail = [_QUOTED.sub("0", line).strip(" ") for line in [line for line in lines if line.strip()][-9:]]
    tail = tail[len(tail) // 2 :]
    for separator in "\t;|":
        if 2 * sum(separator in line.rstrip() for line in tail) > len(tail):
            return separator
    if _one_column(lines):
        return ";"
    words = tail[-1].split() if tail else []
    decimal_commas = len(words) > 1 and all(map(_COMMA_NUMBER.fullmatch, words))
    commas = any("," in line for line in tail)
    return " " if spaces and len(words) > 1 and (decimal_commas or not commas) else ","
