"""One row of results as one line of CSV, TSV or JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from milpverify.records import Record

FORMAT = "milpverify/1"

RUN_COLUMNS = ("task", "time_limit", "workers", "command", "query", "hashes", "network", "versions", "format")
"""They follow a result's own fields. `format` comes last, so a row that has it was written whole."""

_DIGITS_COLUMN = "text_fields"
"""Names the cells that hold a class name such as "7", which is written as it is but is no number."""

_DIGITS = re.compile(r"0|[1-9][0-9]{0,14}")
_NOT_TEXT = re.compile(
    r"""\s* ( [-=+@'"\[{].* | [0-9.]+(e[-+]?[0-9]+)? | inf(inity)? | true | false
            | null | none | nan | n/?a | \#n/?a.* | <na> | ) \s*""",
    re.IGNORECASE | re.VERBOSE,
)
"""What a spreadsheet, pandas or `_value` would take for a formula, a number or a missing value."""

csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # a witness is one cell


class Overfull(ValueError):
    """A line holds more than a row, so it was not merely cut short and must not be dropped."""


@dataclass(frozen=True)
class JsonLines:
    """One object a line, with no header."""

    def header(self) -> bytes:
        return b""

    def fitted(self, names: Iterable[str]) -> "JsonLines":
        return self

    def cells(self, row: Record) -> Record:
        return row

    def line(self, cells: Record) -> bytes:
        # `format` leads here, so that even a first line that was cut shows whose file this is.
        return _compact({"format": cells["format"]} | cells).encode() + b"\n"

    def read(self, line: bytes) -> Record:
        text = line.decode("utf-8-sig").strip()
        row, end = json.JSONDecoder().raw_decode(text)
        if end < len(text):
            raise Overfull("more follows its JSON object")
        if not isinstance(row, dict):
            raise ValueError("it is not a JSON object")
        return row


@dataclass(frozen=True)
class Delimited:
    """A header, then cells. Lists and dictionaries are JSON, and absent values are empty."""

    separator: str
    columns: tuple[str, ...] = ()

    def header(self) -> bytes:
        return self._join(self.columns)

    def fitted(self, names: Iterable[str]) -> "Delimited":
        """The same layout, with a column for each of the names."""
        own = [name for name in dict.fromkeys((*self.columns, *names)) if name not in RUN_COLUMNS]
        return replace(self, columns=(*own, *RUN_COLUMNS))

    def cells(self, row: Record) -> Record:
        digits = [name for name, value in row.items() if isinstance(value, str) and _DIGITS.fullmatch(value)]
        cells = {name: value if name in digits else _cell(value) for name, value in row.items()}
        return cells | {_DIGITS_COLUMN: " ".join(digits)} if digits else cells

    def line(self, cells: Record) -> bytes:
        return self._join([cells.get(name, "") for name in self.columns])

    def read(self, line: bytes) -> Record:
        texts = self.split(line)
        if len(texts) != len(self.columns):
            kind = Overfull if len(texts) > len(self.columns) else ValueError
            raise kind(f"it has {len(texts)} cells under {len(self.columns)} headings")
        cells = dict(zip(self.columns, texts, strict=True))
        digits = cells.pop(_DIGITS_COLUMN, "").split()
        return {name: text if name in digits else _value(text) for name, text in cells.items()}

    def split(self, line: bytes) -> list[str]:
        try:
            return next(csv.reader([line.decode("utf-8-sig")], delimiter=self.separator, strict=True))
        except csv.Error as error:
            raise ValueError(str(error)) from None

    def _join(self, texts: Sequence[str]) -> bytes:
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator, lineterminator="\n").writerow(texts)
        return line.getvalue().encode()


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str) or not value.isprintable():
        return _compact(value)
    # A leading apostrophe is how spreadsheets mark text. They and pandas leave the status `none` alone.
    return f"'{value}" if value != "none" and _NOT_TEXT.fullmatch(value) else value


def _value(text: str) -> Any:
    if text.startswith("'"):
        return text[1:]
    if not text or not _NOT_TEXT.fullmatch(text):
        return text or None
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except json.JSONDecodeError:
        return text
