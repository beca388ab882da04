"""Tables of text whose columns are known by name: instance lists and other tools' claims."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from milpverify.formats.tables.rows import DecimalMarks, Row, key, read_rows


def read_records(path: str | Path) -> list[Row]:
    """All rows but rules, fences and rows of dashes."""
    rows = [row for row in read_rows(path) if any(map(str.isalnum, "".join(row.cells)))]
    marks = DecimalMarks(path)
    for row in rows:
        marks.note(row.line, row.cells)
    marks.check()
    return rows


def find_columns(
    rows: Sequence[Row], names: Mapping[str, Sequence[str]], least: int
) -> tuple[dict[str, int], list[Row]]:
    """Where each field is, and the rows below the header: the first row that names `least` fields.

    `names` lists each field's spellings, best first. Without a header no field is found.
    """
    for top, row in enumerate(rows[:50]):
        keys = [key(cell) for cell in row.cells]
        columns = {
            field: keys.index(name)
            for field, spellings in names.items()
            for name in spellings[::-1]
            if name in keys
        }
        if len(columns) >= least:
            return columns, [each for each in rows[top + 1 :] if not each.comment]
    return {}, [row for row in rows if not row.comment]


def pick(row: Row, columns: Mapping[str, int]) -> dict[str, str]:
    """The cells of a row that are not empty, by field."""
    return {field: row.cells[at] for field, at in columns.items() if at < len(row.cells) and row.cells[at]}
