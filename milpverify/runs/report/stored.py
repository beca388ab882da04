"""What a report keeps of a stored run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from milpverify.api.choices import BALLS, RANGED_DEFORMATIONS
from milpverify.api.options import describe_settings
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.problem import Settings
from milpverify.results import Record
from milpverify.runs.store import UNDECIDED, read_rows
from milpverify.runs.summary import Summary, distance_range

PICTURES = 24
"""Attacks drawn for each run: a screen or two, and a page that stays small."""

LISTED = 100
"""Undecided rows that are listed for each run."""

_SEARCH_OPTIONS = tuple(describe_settings(Settings()))
_REGIONS = (*BALLS, *RANGED_DEFORMATIONS, "bend")


@dataclass
class StoredRun:
    """`first` is a whole row, for what all rows share. `solved` holds each decided task's answer and time."""

    name: str
    first: Record
    summary: Summary = field(default_factory=Summary)
    solved: dict[int, tuple[str, float]] = field(default_factory=dict)
    distances: list[tuple[float, float]] = field(default_factory=list)
    minima: list[float] = field(default_factory=list)
    intervals: dict[tuple[float, ...], Counter[str]] = field(default_factory=dict)
    attacks: list[Record] = field(default_factory=list)
    undecided: list[Record] = field(default_factory=list)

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
        if len(self.attacks) < PICTURES and row.get("witness") and row.get("sample"):
            pair: Floats = np.array([row["sample"], row["witness"]], np.float64).reshape(2, -1)
            self.attacks.append(row | {"sample": pair[0], "witness": pair[1]})

    @property
    def query(self) -> Record:
        return {name: value for name, value in self.first["query"].items() if value not in (None, [], {})}

    @property
    def cost(self) -> str | None:
        return self.first["query"].get("minimize") if self.first["command"] == "attack" else None

    @property
    def ball(self) -> tuple[str, float] | None:
        """The norm and radius that were certified, if the region is one ball."""
        balls = [(name, self.query[name]) for name in _REGIONS if name in self.query]
        fits = self.first["command"] == "certify" and len(balls) == 1 and balls[0][0] in BALLS
        return balls[0] if fits else None

    @property
    def question(self) -> tuple[str, Record, Record]:
        """Equal for runs that differ only in how they searched."""
        asked = {name: value for name, value in self.query.items() if name not in _SEARCH_OPTIONS}
        return self.first["command"], self.first["hashes"], asked


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Runs are called by their file's name or, where two share it, by the path as given."""
    names = Counter(path.name for path in paths)
    return [_read(path, path.name if names[path.name] == 1 else str(path)) for path in paths]


def _read(path: Path, name: str) -> StoredRun:
    run = None
    for row in read_rows(path):
        run = run or StoredRun(name, row)
        try:
            run.add(row)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the row of task {row['task']} is damaged: {error}") from None
    if run is None:
        raise InputError(f"{path}: holds no results")
    return run
