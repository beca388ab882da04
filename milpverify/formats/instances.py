"""A benchmark's list of instances: a network, a property and a time-out in each row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from milpverify.errors import InputError
from milpverify.formats.tables.records import find_columns, pick, read_records
from milpverify.formats.tables.rows import Row, number

FILE_COLUMNS = {
    "onnx": ("onnx", "onnxpath", "onnxfile", "network", "net", "model"),
    "vnnlib": ("vnnlib", "vnnlibpath", "vnnlibfile", "property", "prop", "spec"),
}
_LISTED = re.compile(r"""\[\s*\(\s*['"][^'"]*['"]\s*,\s*['"]([^'"]+)['"]\s*\)\s*\]""")
"""For VNN-LIB 2.0 the competition lists networks as [('name', 'file.onnx')]."""


@dataclass(frozen=True)
class Instance:
    """`timeout` is None where the list gives none. `names` are the two files as the list spells them."""

    onnx: Path
    vnnlib: Path
    timeout: float | None
    names: tuple[str, str]


def read_instances(path: str | Path) -> list[Instance]:
    """Paths are relative to the list. A listed file that exists only as `.gz` is found there."""
    columns, rows = find_columns(read_records(path), {**FILE_COLUMNS, "timeout": ("timeout", "timelimit")}, 2)
    if not FILE_COLUMNS.keys() <= columns.keys():
        columns, rows = find_file_columns(rows)
        after = max(columns.values(), default=0) + 1
        backwards = columns == {"vnnlib": 1, "onnx": 2} and len(rows[0].cells) == 3
        columns["timeout"] = 0 if backwards else after
    instances: list[Instance] = []
    for row in rows:
        place, fields = f"{path}: line {row.line}", pick(row, columns)
        if not instances and not FILE_COLUMNS.keys() & fields.keys():
            continue  # units under the header
        if not FILE_COLUMNS.keys() <= fields.keys():
            raise InputError(f"{place}: expected an ONNX file, a VNN-LIB file and a time-out")
        timeout = number(fields["timeout"]) if "timeout" in fields else None
        if "timeout" in fields and (timeout is None or not 0 < timeout < inf):
            raise InputError(
                f"{place}: the time-out {fields['timeout']!r} is not a positive number of seconds"
            )
        names = (_LISTED.sub(r"\1", fields["onnx"]), fields["vnnlib"])
        onnx, vnnlib = (_locate(Path(path).parent, name, place) for name in names)
        instances.append(Instance(onnx, vnnlib, timeout, names))
    if not instances:
        raise InputError(f"{path}: no row lists an .onnx file and a .vnnlib file")
    return instances


def find_file_columns(rows: Sequence[Row]) -> tuple[dict[str, int], list[Row]]:
    """Without a header: the columns of the first row that names a file, and the rows from there on."""
    for top, row in enumerate(rows):
        columns = {
            kind: column
            for kind in FILE_COLUMNS
            for column, cell in reversed(list(enumerate(row.cells)))
            if f".{kind}" in cell.lower()
        }
        if len(set(columns.values())) == 1 and len(row.cells) > 1:  # the other file has an unusual name
            first = columns["onnx"] if "onnx" in columns else max(columns["vnnlib"] - 1, 0)
            columns = {"onnx": first, "vnnlib": first + 1}
        if len(set(columns.values())) == 2:
            return columns, list(rows[top:])
    return {}, []


def _locate(folder: Path, name: str, place: str) -> Path:
    name = name.replace("\\", "/")
    for spelling in (name, name + ".gz", name.removesuffix(".gz")):
        try:
            if (folder / spelling).is_file():
                return folder / spelling
        except OSError:
            break
    raise InputError(f"{place}: there is no file {str(folder / name)!r}")
