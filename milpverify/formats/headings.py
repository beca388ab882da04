"""Tables of text whose columns are known by their headings: lists of instances, and other tools' claims."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from milpverify.errors import InputError
from milpverify.formats.tables.names import key
from milpverify.formats.tables.rows import TextRow, cells_of, check_decimal_marks, number, read_rows

Spellings: TypeAlias = Mapping[str, Sequence[str]]
"""For each field of a table, the headings that mean it."""

_REMARK = re.compile(
    r"\w*time|times|timeout|timestamp|seconds|secs?|ms|duration|elapsed|date|memory"
    r"|comments?|notes?|remarks?|description|reason|message|info|log|author|source"
    r"|method|version|dataset|seed|iterations|iters|steps|nodes|branches|host|machine|device|cpu|gpu"
)
_DECISIVE = ("row", "onnx", "vnnlib", "tool")
"""Beside one of these headings, its synonyms say something else: `row` and `id`, or `tool` and `solver`."""


def read_records(path: str | Path) -> list[TextRow]:
    """The rows that hold a letter or a digit, which leaves out rules and rows of dashes."""
    rows = check_decimal_marks(path, read_rows(path))
    return [row for row in rows if any(map(str.isalnum, "".join(row.cells)))]


def pick(row: TextRow, columns: Mapping[str, int]) -> dict[str, str]:
    """The cells of a row that are not empty, by field."""
    return {field: row.cells[at] for field, at in columns.items() if at < len(row.cells) and row.cells[at]}


def find_header(table: Sequence[TextRow], names: Spellings, least: int) -> int | None:
    """The position of the first row that names `least` fields."""
    for top, row in enumerate(table[:50]):
        if sum(not set(spellings).isdisjoint(map(key, row.cells)) for spellings in names.values()) >= least:
            return top
    return None


def named_columns(path: Path, header: list[str], rows: list[TextRow], names: Spellings) -> dict[str, int]:
    """Where each field is. Two columns that fit one field must hold the same cells."""
    for row in rows:
        if any(number(cell) is not None for cell in row.cells[len(header) :]):
            raise InputError(f"{path}: line {row.line} has more numbers than the header has names")
    keys, columns = list(map(key, header)), dict[str, int]()
    for field, spellings in names.items():
        fitting = (field,) if field in _DECISIVE and field in keys else spellings
        for at in (at for at, name in enumerate(keys) if name in fitting):
            if cells_of(rows, at) != cells_of(rows, columns.setdefault(field, at)):
                both = f"{header[columns[field]][:40]!r} and {header[at][:40]!r}"
                raise InputError(f"{path}: the columns {both} could each be the {field}; keep one")
    return columns


def is_remark(heading: str) -> bool:
    """Whether a column tells how an answer came about, and so cannot change what is claimed."""
    return any(map(_REMARK.fullmatch, re.findall(r"[a-z]+", heading.casefold())))


def unit_of(heading: str) -> str:
    """What `key` leaves out: `Time-out (s)` gives `s`."""
    return "".join(re.split(r"[(\[\uff08]", heading.casefold())[1:]).strip(" )]\uff09")
