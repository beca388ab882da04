"""Results as plain records, and the vocabulary that the store, the plots and the report read them by.

This module loads no NumPy, so that `--help` can list the stages quickly.
"""

from collections.abc import Iterable
from math import inf
from statistics import median
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]
"""A result as plain JSON values. An infinite or absent number is None."""

UNDECIDED = ("unknown", "bounded", "timeout", "undecided")
"""The statuses that leave a question open."""

BOUND_METHODS = ("interval", "deeppoly", "crown")
"""The linear bounds of a whole region, from the cheapest to the tightest."""

INCOMPLETE_METHODS = (*BOUND_METHODS, "sdp")
"""The methods that only bound. They neither split nor seek a witness."""

STAGES: dict[str, dict[str, Any]] = {
    "milp": {"method": "milp"},
    "interval": {"bounds": "interval", "conditioning": False, "splitting": False},
    "deeppoly": {"bounds": "deeppoly", "conditioning": False, "splitting": False},
    "crown": {"conditioning": False, "splitting": False},
    "conditioning": {"semidefinite": False, "splitting": False},
    "semidefinite": {"splitting": False},
    "splitting": {},
}
"""The stages that `scaling` times, each with the settings that select it.

From `interval` on, a stage is the search up to and including that step, and HiGHS solves what is left.
"""


def summarise(records: Iterable[Record]) -> list[Record]:
    """A row for each network and stage of a `scaling` run. An unsolved sample counts as infinitely slow."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if record["status"] != "misclassified":
            groups.setdefault((record["onnx"], record["stage"]), []).append(record)
    rows = []
    for group in groups.values():
        times = [inf if record["status"] in UNDECIDED else record["seconds"] for record in group]
        counts = [record["unstable"] for record in group if record["unstable"] is not None]
        rows.append(
            {name: group[0][name] for name in ("onnx", "depth", "width", "relus", "stage")}
            | {"samples": len(group), "solved": sum(time < inf for time in times)}
            | {"timeouts": sum(record["timed_out"] for record in group)}
            | {"unstable": median(counts) if counts else None}
            | {"median": median(times), "worst": max(times)}
        )
    return rows
