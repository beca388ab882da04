"""A benchmark's list of instances: a network, a property and a time-out in each row."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import NamedTuple

from milpverify.errors import InputError
from milpverify.formats.competition import listed_network, verdict_of
from milpverify.formats.headings import Spellings, find_header, named_columns, pick, read_records, unit_of
from milpverify.formats.tables.names import key
from milpverify.formats.tables.rows import TextRow, cells_of, number

FILE_COLUMNS = {
    "onnx": ("onnx", "onnxpath", "onnxfile", "network", "net", "model"),
    "vnnlib": ("vnnlib", "vnnlibpath", "vnnlibfile", "property", "prop", "spec"),
}
_SECONDS = ("", "s", "sec", "secs", "seconds")
_TIMEOUT = {"time-out": [name + unit for name in ("timeout", "timelimit") for unit in _SECONDS]}


@dataclass(frozen=True)
class Instance:
    """`timeout` is None where the list gives none. `names` are the two files as the list spells them."""

    onnx: Path
    vnnlib: Path
    timeout: float | None
    names: tuple[str, str]


class Listing(NamedTuple):
    """A table with an ONNX file and a VNN-LIB file in each row. `header` is empty if there is none."""

    header: list[str]
    columns: dict[str, int]
    rows: list[TextRow]


def read_instances(path: str | Path) -> list[Instance]:
    """Paths are relative to the list. A listed file that exists only as `.gz` is found there."""
    listing = read_listing(Path(path), _TIMEOUT)
    columns = listing.columns | _timeout_column(path, listing)
    instances = []
    for row in listing.rows:
        place, fields = f"{path}: line {row.line}", pick(row, columns)
        text = fields.get("time-out")
        timeout = None if text is None else number(text)
        if text is not None and (timeout is None or not 0 < timeout < inf):
            raise InputError(f"{place}: the time-out {text!r} is not a positive number of seconds")
        names = (listed_network(fields["onnx"], place)[1], fields["vnnlib"])
        onnx, vnnlib = (_locate(Path(path).parent, name, place) for name in names)
        instances.append(Instance(onnx, vnnlib, timeout, names))
    return instances


def read_listing(path: Path, names: Spellings) -> Listing:
    """The columns of the files, by heading or else by extension, and those that `names` lists."""
    header, rows = _split(read_records(path), {**FILE_COLUMNS, **names})
    columns = named_columns(path, header, rows, {**FILE_COLUMNS, **names}) if header else {}
    if not FILE_COLUMNS.keys() <= columns.keys():
        columns |= next(filter(None, map(_file_columns, rows)), {})
    if not rows or not FILE_COLUMNS.keys() <= columns.keys():
        raise InputError(f"{path}: no row lists an .onnx file and a .vnnlib file")
    first = pick(rows[0], columns)
    if header and len(rows) > 1 and not FILE_COLUMNS.keys() & first.keys() and not _has_value(rows[0]):
        units = dict(enumerate(rows.pop(0).cells))
        header = [f"{name} ({units[at]})" if units.get(at) else name for at, name in enumerate(header)]
    for row in rows:
        if not FILE_COLUMNS.keys() <= pick(row, columns).keys():
            raise InputError(f"{path}: line {row.line}: expected an ONNX file and a VNN-LIB file")
        if not header and any(len(_files(row, kind)) > 1 for kind in FILE_COLUMNS):
            raise InputError(f"{path}: line {row.line}: expected only one network and one property")
    return Listing(header, columns, rows)


def _split(table: Sequence[TextRow], names: Spellings) -> tuple[list[str], list[TextRow]]:
    """The header and the rows of data. Only titles are passed over: a faulty first row counts as data."""
    start = next((at for at, row in enumerate(table) if _file_columns(row) and not row.comment), len(table))
    top = find_header(table[:start], names, 2)
    if top is None and start < len(table):
        width = len(table[start].cells)
        while start and len(table[start - 1].cells) >= width and not table[start - 1].comment:
            if not _has_value(table[start - 1]):
                top = start - 1
                break
            start -= 1
    rows = table[start if top is None else top + 1 :]
    return [] if top is None else table[top].cells, [row for row in rows if not row.comment]


def _has_value(row: TextRow) -> bool:
    """Whether a row holds a number or a verdict. The headings 0, 1, 2 that pandas writes are neither."""
    filled = [cell for cell in row.cells if any(map(str.isalnum, cell))]
    if filled == [str(at) for at in range(len(filled))]:
        return False
    return any(number(cell) is not None or verdict_of(cell) in ("sat", "unsat") for cell in filled)


def _files(row: TextRow, kind: str) -> list[int]:
    return [at for at, cell in enumerate(row.cells) if re.search(rf"(?i)\.{kind}(\.gz)?\W*$", cell)]


def _file_columns(row: TextRow) -> dict[str, int]:
    columns = {kind: found[0] for kind in FILE_COLUMNS if (found := _files(row, kind))}
    if len(columns) == 1 and len(row.cells) > 1:  # the other file has an unusual name
        first = columns["onnx"] if "onnx" in columns else max(columns["vnnlib"] - 1, 0)
        return {"onnx": first, "vnnlib": first + 1}
    return columns if len(columns) == 2 else {}


def _timeout_column(path: str | Path, listing: Listing) -> dict[str, int]:
    """The column of time-outs, unless a heading has already given it.

    Without a header it is the only number after the files. Any other number that may be one is refused.
    """
    header, columns, rows = listing
    if "time-out" in columns:
        if key(unit_of(heading := header[columns["time-out"]])) not in _SECONDS:
            raise InputError(f"{path}: the column {heading[:40]!r} must be in seconds")
        return {}
    after = max(columns.values()) + 1
    width = max(len(row.cells) for row in rows)
    if not header and columns == {"vnnlib": 1, "onnx": 2} and width == 3:
        return {"time-out": 0}
    numeric = [at for at in range(width) if any(number(cell) is not None for cell in cells_of(rows, at))]
    if any(map(str.isalpha, "".join(header))):
        rivals = [at for at in numeric if at == after or re.search("time|limit|sec", key(header[at]))]
    else:
        rivals = [at for at in numeric if at > after or at < after == width]
        if not rivals:
            return {"time-out": after}
    if rivals:
        fix = "head the columns onnx, vnnlib and timeout, or remove it"
        raise InputError(f"{path}: column {rivals[0] + 1} may or may not be the time-out; {fix}")
    return {}


def _locate(folder: Path, name: str, place: str) -> Path:
    name = name.replace("\\", "/")
    for spelling in (name, name + ".gz", name.removesuffix(".gz")):
        if os.path.isfile(folder / spelling):
            return folder / spelling
    raise InputError(f"{place}: there is no file {str(folder / name)!r}")
