"""Tables of text whose columns are known by name: instance lists and other tools' claims."""

from collections.abc import Mapping
from pathlib import Path

from milpverify.formats.tables.rows import DecimalMarks, Row, read_rows


def read_records(path: str | Path) -> list[Row]:
    """All rows but rules, fences and rows of dashes."""
    rows = [row for row in read_rows(path) if any(map(str.isalnum, "".join(row.cells)))]
    marks = DecimalMarks(path)
    for row in rows:
        marks.note(row.line, row.cells)
    marks.check()
    return rows


def pick(row: Row, columns: Mapping[str, int]) -> dict[str, str]:
    """The cells of a row that are not empty, by field."""
    return {field: row.cells[at] for field, at in columns.items() if at < len(row.cells) and row.cells[at]}
