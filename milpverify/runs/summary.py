"""The few lines that close a run."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import median
from typing import Any

SAME_FIGURE = 2e-4
"""A range that the default --gap leaves is shown as one number."""


def distance_range(record: Mapping[str, Any]) -> tuple[float, float]:
    """Between what an attack's minimal cost lies: 0 if it is misclassified, infinite if there is none."""
    if record["status"] == "misclassified":
        return 0.0, 0.0
    if record["status"] == "none":
        return math.inf, math.inf
    return record.get("lower") or 0.0, math.inf if record.get("upper") is None else record["upper"]


def certified_range(counts: Counter[str]) -> tuple[float, float]:
    """The shares of samples that are proved robust, and that may be."""
    return counts["holds"] / counts.total(), (counts["holds"] + counts["unknown"]) / counts.total()


class Summary:
    """Totals over records. Where rows are undecided, a figure is the range that is proved to contain it.

    The median distance is over the correctly classified samples. In a sweep over this many `intervals`,
    a sample is certified only if it holds on each.
    """

    def __init__(self, intervals: int = 1) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0
        self._lowers, self._uppers = array("d"), array("d")
        self._intervals = intervals
        self._unswept: Counter[str] = Counter()
        self._swept: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._labelled = False
        self._began = time.monotonic()

    def add(self, record: Mapping[str, Any]) -> None:
        self.counts[record["status"]] += 1
        self.seconds += record.get("seconds") or 0.0
        # The rows of `scaling` are about several networks, which have no accuracy or distance in common.
        if "label" not in record or "stage" in record:
            return
        self._labelled |= record["label"] is not None
        counts = self._swept[record["row"]] if record.get("interval") else self._unswept
        counts[record["status"]] += 1
        if record["status"] not in ("holds", "violated", "misclassified") and "lower" in record:
            lower, upper = distance_range(record)
            self._lowers.append(lower)
            self._uppers.append(upper)

    def samples(self) -> Counter[str]:
        """How many samples have each status, over the whole range of a sweep."""
        return self._unswept + Counter(map(self._over_the_range, self._swept.values()))

    def _over_the_range(self, counts: Counter[str]) -> str:
        for status in ("misclassified", "violated"):
            if counts[status]:
                return status
        return "holds" if counts["holds"] >= max(self._intervals, counts.total()) else "unknown"

    def figures(self) -> dict[str, str]:
        """Each figure that applies to these records, by name."""
        total, samples = self.counts.total(), self.samples()
        listed = ", ".join(f"{count} {status}" for status, count in self.counts.most_common())
        figures = {"results": f"{total} ({listed})" if total else "0"}
        if self._labelled:
            figures["accuracy"] = f"{1 - samples['misclassified'] / samples.total():.1%}"
        if self._lowers:
            figures["median distance"] = _between(median(self._lowers), median(self._uppers), ".4g")
        elif samples:
            figures["certified accuracy"] = _between(*certified_range(samples), ".1%")
        return figures | {"solving time": f"{self.seconds:.2f} s"}

    def lines(self) -> list[str]:
        figures = self.figures()
        figures["solving time"] += f" ({time.monotonic() - self._began:.2f} s elapsed)"
        return [f"{name}: {text}" for name, text in figures.items()]


def _between(low: float, high: float, style: str) -> str:
    if math.isinf(low):
        return "infinite (half or more have no attack)"
    if math.isinf(high):
        return f"at least {low:{style}}"
    ends = [high] if math.isclose(low, high, rel_tol=SAME_FIGURE) else [low, high]
    return " to ".join(dict.fromkeys(format(end, style) for end in ends))
