"""Work that is kept as it finishes, and done in rounds so that a run cut short is still balanced."""

import json
import platform
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from math import inf
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from milpverify.reasons import Reason
from milpverify.records import Record
from milpverify.results import plain
from milpverify.store.files import Run, Store, digest, versions
from milpverify.studies.scaling import timed_record
from milpverify.workers.pool import available_cores


class Unit(NamedTuple):
    """`columns` are added to each row that `compute` gives. With `identity` they say which work this is."""

    columns: Record
    identity: object
    compute: Callable[[], list[Record]]


class Journal:
    """The files of one experiment: raw/NAME.jsonl to resume from, NAME.csv and the settings in NAME.json."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.raw = folder / "raw" / f"{name}.jsonl"
        self.raw.parent.mkdir(parents=True, exist_ok=True)

    def run(self, rounds: Sequence[Sequence[Unit]], jobs: int = 1, deadline: float = inf) -> pd.DataFrame:
        """The rows of all rounds up to the first that the deadline cuts. The first round is never cut."""
        store = Store(self.raw, Run("experiment", {}, {}))
        lock, ended, rows = threading.Lock(), threading.Event(), []

        def do(entry: tuple[int, Unit]) -> list[Record] | None:
            number, unit = entry
            key = int(digest([unit.columns, unit.identity])[:13], 16)
            with lock:
                stored = store.find(key, inf)
            if stored is None:
                if number and time.monotonic() > deadline:
                    return None
                stored = {"status": "done", "rows": plain(unit.compute())}
                if ended.is_set():
                    return None  # Ctrl-C took its worker away
                if lost := [
                    row["reason"] for row in stored["rows"] if Reason.WORKER_LOST.explains(row.get("reason"))
                ]:
                    print(f"{self.name}: {unit.columns}: {lost[0]}; a rerun tries again", file=sys.stderr)
                else:
                    with lock:
                        store.add(key, stored, inf, jobs)
            return [unit.columns | row for row in stored["rows"]]

        with store, ThreadPool(jobs) as threads, ExitStack() as stack:
            stack.callback(ended.set)
            entries = [(number, unit) for number, units in enumerate(rounds) for unit in units]
            # In this thread Ctrl-C reaches the unit itself, which then stops the programs that it started.
            results = threads.imap(do, entries) if jobs > 1 else map(do, entries)
            for number, units in enumerate(rounds, 1):
                parts = list(islice(results, len(units)))
                if None in parts:
                    print(f"{self.name}: out of time; the same command goes on from here", file=sys.stderr)
                    list(results)  # the units that have begun are worth keeping
                    break
                rows += [row for part in parts for row in part]
                if len(rounds) > 1:
                    print(f"{self.name}: round {number} of {len(rounds)} is done", file=sys.stderr)
        return pd.DataFrame(rows)

    def save(self, table: pd.DataFrame, settings: Record) -> None:
        table.to_csv(self.path(".csv"), index=False, float_format="%.8g")
        machine = {"cpu": _processor(), "cores": available_cores(), "system": platform.system()}
        described = plain(settings) | {"machine": machine, "versions": versions()}
        self.path(".json").write_text(json.dumps(described, indent=1) + "\n", encoding="utf-8")

    def path(self, ending: str) -> Path:
        return self.folder / f"{self.name}{ending}"


def brief(result) -> Record:
    """What tables keep of an attack."""
    names = "status lower upper changed tpc ppi seconds unstable splits timed_out reason"
    record = timed_record(result)
    return {name: record[name] for name in names.split()}


def _processor() -> str:
    with suppress(OSError, StopIteration), open("/proc/cpuinfo", encoding="utf-8") as file:
        return next(line.partition(":")[2].strip() for line in file if line.startswith("model name"))
    return platform.processor() or platform.machine()
