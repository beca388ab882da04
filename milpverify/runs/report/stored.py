"""What a report keeps of a stored run."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from milpverify.api.options import BALLS, DEFORMATIONS, SETTINGS
from milpverify.arrays import Floats
from milpverify.contours.deformations import Deformation
from milpverify.errors import InputError
from milpverify.records import STAGES, UNDECIDED, Record
from milpverify.results import plain
from milpverify.runs.summary import Summary, distance_range
from milpverify.store.files import PER_INPUT, digest, read_rows

PICTURES = 24
"""Attacks drawn for each run: a screen or two, and a page that stays small."""

LISTED = 100
"""Undecided rows that are listed for each run."""

_HASH = re.compile("[0-9a-f]{64}")
_USUAL_RANGES = ((0.0, 1.0), (-inf, inf), (-1.0, 1.0), (0.0, 255.0))


@dataclass
class StoredRun:
    """What the report needs of a run, gathered a row at a time.

    `first` is a whole row, for what all rows share. `solved` holds each decided task's answer and time.
    `intervals` has every interval of a sweep, also those that the run did not reach. `solves` are the
    rows of `scaling`, and `inputs` is the number of inputs of each of its networks.
    """

    name: str
    first: Record
    summary: Summary = field(init=False)
    solved: dict[int, tuple[str, float]] = field(default_factory=dict)
    distances: list[tuple[float, float]] = field(default_factory=list)
    minima: list[float] = field(default_factory=list)
    intervals: dict[tuple[float, ...], Counter[str]] = field(default_factory=dict)
    attacks: list[Record] = field(default_factory=list)
    undecided: list[Record] = field(default_factory=list)
    solves: list[Record] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)
    input_range: list[Any] | None = None

    def __post_init__(self) -> None:
        if "sweep" in self.query:
            deformation = Deformation(**{name: self.query.get(name) for name in DEFORMATIONS})
            parts = deformation.sweep(float(self.query["sweep"]))
            self.intervals = {interval: Counter() for interval, _ in parts}
        self.summary = Summary(len(self.intervals))

    def add(self, row: Record) -> None:
        status = row["status"]
        self.summary.add(row)
        if status in UNDECIDED:
            if len(self.undecided) < LISTED:
                self.undecided.append(row | {"witness": None, "sample": None})
        elif status != "misclassified":
            self.solved[row["task"]] = status, row.get("seconds") or 0.0
        if self.cost:
            self.distances.append(distance_range(row))
            if status == "optimal":
                self.minima.append(self.distances[-1][1])
        if row.get("interval"):
            start, stop = map(float, row["interval"])
            self.intervals.setdefault((start, stop), Counter())[status] += 1
        if row["command"] == "scaling":
            self._add_solve(row)
        if len(self.attacks) < PICTURES and row.get("witness") and row.get("sample"):
            pair: Floats = np.array([row["sample"], row["witness"]], np.float64).reshape(2, -1)
            self.attacks.append(row | {"sample": pair[0], "witness": pair[1]})

    @property
    def query(self) -> Record:
        return {name: value for name, value in self.first["query"].items() if value not in (None, [], {})}

    @property
    def readable_query(self) -> Record:
        """The query without hashes, which serve only to tell runs apart."""
        query = {name: _unhashed(value) for name, value in self.query.items()}
        if "inputs" in query:
            query["inputs"] = "a selection"
        if self.first["command"] == "scaling":
            query["input_range"] = self.input_range or self._usual_range() or "not stored"
        if query.get("input_range") == [None, None]:
            query["input_range"] = "unbounded"
        if query.get("input_range") == [PER_INPUT, PER_INPUT]:
            query["input_range"] = PER_INPUT
        return query

    @property
    def cost(self) -> str | None:
        return self.first["query"].get("minimize") if self.first["command"] == "attack" else None

    @property
    def ball(self) -> tuple[str, float] | None:
        """The norm and radius that were certified, if the region is one ball."""
        balls = [(name, self.query[name]) for name in BALLS + DEFORMATIONS if name in self.query]
        fits = self.first["command"] == "certify" and len(balls) == 1 and balls[0][0] in BALLS
        return balls[0] if fits else None

    @property
    def question(self) -> tuple[str, Record, Record]:
        """Equal for runs that differ only in how they searched."""
        asked = {name: value for name, value in self.query.items() if name not in SETTINGS}
        return self.first["command"], self.first["hashes"], asked

    def _add_solve(self, row: Record) -> None:
        if row["stage"] not in STAGES:
            raise ValueError(f"there is no stage {row['stage']!r:.40}")
        name = str(row["onnx"])
        self.input_range = self.input_range or row["network"].get("input_range")
        # A witness shows the number of inputs. Without one, assume its default, which is the width.
        self.inputs[name] = len(row.get("witness") or ()) or self.inputs.get(name) or int(row["width"])
        if row["status"] != "misclassified":
            solve: Record = {size: int(row[size]) for size in ("depth", "width", "relus")}
            solve["unstable"] = None if row["unstable"] is None else int(row["unstable"])
            told = {"onnx": name, "seconds": float(row["seconds"]), "timed_out": bool(row["timed_out"])}
            self.solves.append(solve | told | {"stage": row["stage"], "status": row["status"]})

    def _usual_range(self) -> list[Any] | None:
        """A `scaling` run may hold only a hash of its input range, which identifies the usual ones."""
        for ends in _USUAL_RANGES:
            arrays = (np.full(size, end) for size in self.inputs.values() for end in ends)
            if digest(*arrays) == self.query.get("input_range"):
                return list(plain(ends))
        return None


def _unhashed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unhashed, value))
    return PER_INPUT if isinstance(value, str) and _HASH.fullmatch(value) else value


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Runs are called by their file's name or, where two share it, by the path as given."""
    names = Counter(path.name for path in paths)
    return [_read(path, path.name if names[path.name] == 1 else str(path)) for path in paths]


def _read(path: Path, name: str) -> StoredRun:
    run = None
    for row in read_rows(path):
        try:
            run = run or StoredRun(name, row)
            run.add(row)
        except (InputError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the row of task {row['task']} is damaged: {error}") from None
    if run is None:
        raise InputError(f"{path}: holds no results")
    return run
