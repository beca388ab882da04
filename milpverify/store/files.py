"""The file behind `--out`: which run it belongs to, which rows need no new try, and its lock."""

import hashlib
import json
import math
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from milpverify.errors import InputError
from milpverify.reasons import Reason
from milpverify.records import UNDECIDED, Record
from milpverify.results import plain
from milpverify.store.rowfile import RowFile
from milpverify.store.rows import FORMAT, RUN_COLUMNS

PER_INPUT = "per input"
"""Stands for a setting that has a value for each input, of which a run keeps only a hash."""

_RETRIED = "retried.jsonl"
"""Rows that replace others wait in this file until the run ends, so that the results never hold a row
twice and are not rewritten for each one."""


@dataclass(frozen=True)
class Run:
    """`command`, `query` and the hashes in `inputs` identify a run. The rest serves its report."""

    command: str
    query: Mapping[str, Any]
    inputs: Mapping[str, str]
    name: str = ""
    shape: tuple[int, ...] = ()
    layout: str | None = None
    input_range: tuple[float | str, float | str] | None = None


def digest(*parts: object) -> str:
    """The SHA-256 of bytes, a file or an array. Of several parts, the SHA-256 of theirs."""
    if len(parts) != 1:
        return digest(" ".join(map(digest, parts)))
    (part,) = parts
    if isinstance(part, Path):
        with part.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
        hashed = hashlib.sha256(f"{part.dtype.str}{part.shape}".encode())
        hashed.update(np.ascontiguousarray(part).data)
        return hashed.hexdigest()
    return hashlib.sha256(part if isinstance(part, bytes) else json.dumps(plain(part)).encode()).hexdigest()


class Store:
    """A stored run, to read results from and add them to. It holds the file's lock while it is entered."""

    def __init__(self, path: str | Path, run: Run) -> None:
        self.path = Path(path)
        RowFile(self.path)  # refuses a wrong name before any work is done
        network: Record = {"name": run.name, "shape": run.shape, "layout": run.layout}
        network |= {"input_range": run.input_range} if run.input_range else {}
        described = {"command": run.command, "query": dict(run.query), "hashes": dict(run.inputs)}
        self._run: Record = json.loads(json.dumps(plain(described | {"network": network})))
        self._tried: dict[int, float] = {}  # of each undecided task, the time that it was given

    def __enter__(self) -> "Store":
        self._file = RowFile(self.path)
        self._retried = RowFile(self._file.beside(_RETRIED))
        with self._writing(), ExitStack() as stack:
            stack.enter_context(self._locked())
            self._scan(self._file)
            if self._file.offsets:
                self.path.open("ab").close()  # a file that cannot be written is refused before any work
                self._scan(self._retried)
            self._merge()
            self._release = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._release, self._writing():
            if kind is None or kind is GeneratorExit:
                self._merge()
                if not self._file.is_tidy():
                    with suppress(OSError):  # every row is stored, even if there is no room to sort them
                        self._file.rewrite((), self._file.get)
            else:
                # An exception may have come between a write and its bookkeeping, so trust only the files.
                with suppress(OSError):
                    self._recover()

    def find(self, task: int, timeout: float) -> Record | None:
        """The task's stored record, unless there is none or it deserves another try."""
        if task not in self._file.offsets or timeout > self._tried.get(task, math.inf):
            return None
        with self._writing():
            row = (self._retried if task in self._retried.offsets else self._file).get(task)
        return {name: value for name, value in row.items() if name not in RUN_COLUMNS}

    def add(self, task: int, record: Record, timeout: float, workers: int) -> None:
        row = record | {"task": int(task), "time_limit": plain(timeout), "workers": workers}
        row |= self._run | {"versions": versions(), "format": FORMAT}
        with self._writing():
            if task not in self._file.offsets:
                self._file.append(row)
            elif _was_lost(row):
                return  # the bounds of the earlier try are worth more
            else:
                self._retried.append(row)
        self._note(row)

    def _note(self, row: Record) -> None:
        self._tried.pop(row["task"], None)
        if row["status"] in UNDECIDED:
            limit = math.inf if row.get("time_limit") is None else row["time_limit"]
            self._tried[row["task"]] = -math.inf if _was_lost(row) else limit

    def _scan(self, file: RowFile) -> None:
        for row in file.scan():
            if difference := _difference(row, self._run):
                raise InputError(f"{self.path}: holds another run ({difference}); choose another --out")
            self._note(row)

    def _merge(self) -> None:
        if self._retried.offsets:
            self._file.rewrite(self._retried.offsets, self._retried.get)
        self._retried.path.unlink(missing_ok=True)
        self._retried = RowFile(self._retried.path)

    def _recover(self) -> None:
        if self._retried.path.exists():
            self._file, self._retried = RowFile(self.path), RowFile(self._retried.path)
            self._scan(self._file)
            self._scan(self._retried)
            self._merge()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system drops this lock when its holder dies, so a crash leaves none to clear by hand."""
        from filelock import FileLock, Timeout

        if not self._file.path.parent.is_dir():
            raise InputError(f"{self.path}: there is no folder {self.path.parent}")
        lock = FileLock(self._file.beside("lock"), thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another run is writing this file") from None
        try:
            yield
        finally:
            with suppress(OSError):
                self._file.beside("lock").unlink()
            lock.release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kept = "; the same command resumes from the rows stored so far" if self._file.offsets else ""
            raise InputError(f"{self.path}: cannot store results: {error.strerror or error}{kept}") from None


def read_rows(path: str | Path) -> Iterator[Record]:
    """Yield the rows of a stored run, each task's once. The run may still be going, or have been killed."""
    file = RowFile(Path(path))
    try:
        file.path.stat()
        retried = {row["task"]: row for row in RowFile(file.beside(_RETRIED)).scan()}
        first, seen = None, set()
        for stored in file.scan():
            row = retried.get(stored["task"], stored)
            first = first or stored
            if difference := _difference(row, first):
                raise InputError(f"{path}: mixes the rows of several runs ({difference})")
            if row["task"] not in seen:
                seen.add(row["task"])
                yield row
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _difference(stored: Record, wanted: Record) -> str:
    if stored["command"] != wanted["command"]:
        return f"of {stored['command']!r}, not {wanted['command']!r}"
    for name in stored["hashes"] | wanted["hashes"]:
        if stored["hashes"].get(name) != wanted["hashes"].get(name):
            return f"different {name}"
    for name in stored["query"] | wanted["query"]:
        old, new = stored["query"].get(name), wanted["query"].get(name)
        if old != new:
            return f"different query: {name} was {old!r:.60}, not {new!r:.60}"
    return ""


def _was_lost(row: Record) -> bool:
    return row["status"] in UNDECIDED and Reason.WORKER_LOST.explains(row.get("reason"))


@cache
def versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for package in ("milpverify", "numpy", "numba", "onnxruntime", "highspy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
