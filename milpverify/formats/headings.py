"""What the headings of an instance list or a table of claims mean."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from milpverify.errors import InputError
from milpverify.formats.tables.rows import Row, key, number

_REMARK = re.compile(
    r"\w*time|times|timeout|timestamp|seconds|secs?|ms|duration|elapsed|date|memory"
    r"|comments?|notes?|remarks?|description|reason|message|info|log|author|source"
    r"|method|version|dataset|seed|iterations|iters|steps|nodes|branches|host|machine|device|cpu|gpu"
)
_DECISIVE = ("row", "onnx", "vnnlib", "tool")
"""Beside one of these headings, its synonyms say something else: `row` and `id`, or `tool` and `solver`."""


def find_header(table: Sequence[Row], names: Mapping[str, Sequence[str]], least: int) -> int | None:
    """The position of the first row that names `least` fields."""
    for top, row in enumerate(table[:50]):
        keys = set(map(key, row.cells))
        if sum(not keys.isdisjoint(spellings) for spellings in names.values()) >= least:
            return top
    return None


def named_columns(
    path: str | Path, header: Sequence[str], rows: Sequence[Row], names: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    """Where each field is. Two columns that fit one field must hold the same cells."""
    for row in rows:
        if any(number(cell) is not None for cell in row.cells[len(header) :]):
            raise InputError(f"{path}: line {row.line} has more numbers than the header has names")
    keys, columns = list(map(key, header)), {}
    for field, spellings in names.items():
        fitting = (field,) if field in _DECISIVE and field in keys else spellings
        found = [at for at, name in enumerate(keys) if name in fitting]
        for other in found[1:]:
            if cells_of(rows, other) != cells_of(rows, found[0]):
                both = f"{header[found[0]][:40]!r} and {header[other][:40]!r}"
                raise InputError(f"{path}: the columns {both} could each be the {field}; keep one")
        if found:
            columns[field] = found[0]
    return columns


def cells_of(rows: Sequence[Row], column: int) -> list[str]:
    return [row.cells[column] if column < len(row.cells) else "" for row in rows]


def is_remark(heading: str) -> bool:
    """Whether a column tells how an answer came about, and so cannot change what is claimed."""
    return any(map(_REMARK.fullmatch, re.findall(r"[a-z]+", heading.casefold())))


def unit_of(heading: str) -> str:
    """What `key` leaves out: `Time-out (s)` gives `s`."""
    return "".join(re.split(r"[(\[\uff08]", heading.casefold())[1:]).strip(" )]\uff09")
