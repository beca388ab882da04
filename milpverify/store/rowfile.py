"""A file of rows, one for each task, that survives being cut off at any byte."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from milpverify.errors import InputError
from milpverify.records import Record
from milpverify.store.rows import FORMAT, RUN_COLUMNS, Delimited, JsonLines, Overfull
from milpverify.streams import write_all

SYNC_SECONDS = 1.0
"""Rows reach the operating system at once. Waiting for the disk is slow, so it is done only this often."""

MAX_HEADER_BYTES = 1 << 16
"""No header of ours is nearly this long. The limit spares reading a large foreign file without line ends."""

_LAYOUTS: dict[str, Delimited | JsonLines] = {
    ".csv": Delimited(","),
    ".tsv": Delimited("\t"),
    ".jsonl": JsonLines(),
    ".ndjson": JsonLines(),
}
_FAMILY = FORMAT.partition("/")[0] + "/"
_NUMBERS = ("seconds", "lower", "upper", "time_limit")


class RowFile:
    """Only the place of each row is kept in memory. Call `scan` to the end before anything else."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _LAYOUTS:
            raise InputError(f"{path}: results are kept in .csv, .tsv or .jsonl files")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        self.name, self.path = str(path), path.resolve()
        self.layout = _LAYOUTS[path.suffix.lower()]
        self.offsets: dict[int, int] = {}
        self._clean = True  # whether the file ends just after a whole row
        self._synced = time.monotonic()

    def beside(self, ending: str) -> Path:
        """The name of a hidden file that serves this one."""
        return self.path.with_name(f".{self.path.name}.{ending}")

    def scan(self) -> Iterator[Record]:
        """Yield the rows. Only the last line may be damaged: that is what a crash leaves."""
        if not self.path.exists() or not self.path.stat().st_size:
            return
        with self.path.open("rb") as file:
            self._read_header(file)
            offset, fault = file.tell(), ""
            for number, line in enumerate(file, start=2 if offset else 1):
                start, offset = offset, offset + len(line)
                self._clean = False
                if not line.strip(b" ,;\t\r\n\0"):
                    continue
                if fault:
                    raise InputError(fault)
                try:
                    row = self._whole(line)
                except (ValueError, RecursionError) as error:
                    fault = f"{self.name}: line {number} is damaged: {error}"
                    if isinstance(error, Overfull) or b"\r" in line.rstrip():
                        raise InputError(fault) from None
                    continue
                self._check(row, number)
                self.offsets[row["task"]] = start
                self._clean = line.endswith(b"\n")
                yield row

    def get(self, task: int) -> Record:
        with self.path.open("rb") as file:
            return self.layout.read(self._line(file, task))

    def append(self, row: Record) -> None:
        cells = self.layout.cells(row)
        if not (self.offsets and self._clean and self.layout.fitted(cells) == self.layout):
            self.rewrite([row["task"]], lambda _: row)
            return
        with self.path.open("ab", buffering=0) as file:
            offset = file.tell()
            try:
                write_all(file, self.layout.line(cells))
            except BaseException:
                self._clean = False
                with suppress(OSError):
                    file.truncate(offset)
                raise
            self.offsets[row["task"]] = offset
            if time.monotonic() - self._synced > SYNC_SECONDS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def is_tidy(self) -> bool:
        """Whether the rows are whole and in the order of their tasks."""
        offsets = [self.offsets[task] for task in sorted(self.offsets)]
        return self._clean and offsets == sorted(offsets)

    def rewrite(self, newer: Collection[int], row_of: Callable[[int], Record]) -> None:
        """Sort the file in one atomic step, and add or replace the rows of the `newer` tasks."""
        layout = self.layout
        for row in map(row_of, newer):
            layout = layout.fitted(layout.cells(row))
        draft, offsets = self.beside("draft"), {}
        try:
            self.path.touch()
            with self.path.open("rb") as old, draft.open("wb") as new:
                new.write(layout.header())
                for task in sorted({*self.offsets, *newer}):
                    offsets[task] = new.tell()
                    if task in newer:
                        new.write(layout.line(layout.cells(row_of(task))))
                    elif layout == self.layout:
                        new.write(self._line(old, task))
                    else:
                        new.write(layout.line(layout.cells(self.layout.read(self._line(old, task)))))
                new.flush()
                os.fsync(new.fileno())
            shutil.copymode(self.path, draft)
            draft.replace(self.path)
            self.layout, self.offsets, self._clean = layout, offsets, True
        finally:
            draft.unlink(missing_ok=True)

    def _line(self, file: IO[bytes], task: int) -> bytes:
        file.seek(self.offsets[task])
        return file.readline().rstrip(b"\r\n") + b"\n"

    def _read_header(self, file: IO[bytes]) -> None:
        line = file.readline(MAX_HEADER_BYTES)
        if isinstance(self.layout, JsonLines):
            file.seek(0)
            if b'"format":"' + _FAMILY.encode() in line.replace(b" ", b"").replace(b"\\", b""):
                return
        else:
            for separator in ",\t;":
                with suppress(ValueError):
                    columns = tuple(Delimited(separator).split(line))
                    if set(RUN_COLUMNS) <= set(columns):
                        self.layout = Delimited(separator, columns)
                        return
        raise InputError(f"{self.name}: not a results file of milpverify, to judge by its first line")

    def _whole(self, line: bytes) -> Record:
        row = self.layout.read(line)
        version = row.get("format")
        if not (isinstance(version, str) and version.startswith(_FAMILY) and version != _FAMILY):
            raise ValueError("it does not name its format")
        return row

    def _check(self, row: Record, number: int) -> None:
        if row["format"] != FORMAT:
            raise InputError(f"{self.name}: written in format {row['format']!r} by a newer milpverify")
        kinds: dict[str, tuple[type, ...]] = {"task": (int,), "command": (str,), "status": (str,)}
        kinds |= dict.fromkeys(("query", "hashes", "network"), (dict,))
        kinds |= dict.fromkeys(_NUMBERS, (int, float, type(None)))
        for name, kind in kinds.items():
            if not isinstance(row.get(name), kind):
                raise InputError(f"{self.name}: line {number}: {name} cannot be {row.get(name)!r:.40}")
