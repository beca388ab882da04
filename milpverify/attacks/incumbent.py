"""What a search knows so far. Every search and every heuristic keeps its best witness here."""

import threading
from dataclasses import replace
from math import inf

from milpverify.arrays import Floats
from milpverify.problem import WITHIN_GAP, Effort, Outcome, Price, Settings, is_closed
from milpverify.reasons import Reason


class BestWitness:
    """The cheapest witness so far, which costs `upper`, and a proved `lower` bound on every violation's cost.

    Without a `price` the first witness settles the search. `resolution` is a difference in cost that the
    model's type is known to hide. Threads may share one, and `settings.progress` hears of each gain.
    """

    def __init__(self, price: Price | None, settings: Settings, resolution: float = 0.0) -> None:
        self.price, self.settings, self.resolution = price, settings, resolution
        self.witness: Floats | None = None
        self.parameters: dict[str, float] = {}
        self.lower, self.upper, self.effort = 0.0, inf, Effort()
        self._ceiling, self._retreat = inf, 0.0
        self._lock = threading.RLock()

    @property
    def settled(self) -> bool:
        return self.price is None and self.witness is not None

    @property
    def closed(self) -> bool:
        return is_closed(self.lower, self.upper, self.settings.gap, self.resolution)

    @property
    def target(self) -> float:
        """The cost up to which no violation must exist for the witness to be optimal. It never rises.

        target = upper - WITHIN_GAP * max(gap * upper, resolution),   or less after `give_way`
        """
        relative = self.upper * max(0.0, 1 - WITHIN_GAP * self.settings.gap)
        return min(self._ceiling, relative, self.upper - WITHIN_GAP * self.resolution)

    def give_way(self, least: float) -> bool:
        """Lower the target by at least so much, and by twice as much each time. False past 1% of the cost."""
        with self._lock:
            self._retreat = max(2 * self._retreat, least, 1e-12 * self.upper)
            if self._retreat > 0.01 * self.upper:
                return False
            self._ceiling = max(0.0, self.target - self._retreat)
            return True

    def offer(self, witness: Floats | None, parameters: dict[str, float] | None = None) -> bool:
        """Take a witness that has been replayed, if it is the best so far."""
        if witness is None:
            return False
        cost = self.price(witness, parameters or {}) if self.price else 0.0
        with self._lock:
            if not cost < self.upper:
                return False
            self.witness, self.parameters, self.upper, self._retreat = witness, parameters or {}, cost, 0.0
            self.settings.progress(self.outcome())
        return True

    def raise_lower(self, lower: float) -> None:
        with self._lock:
            if lower > self.lower:
                self.lower = min(lower, self.upper)
                self.settings.progress(self.outcome())

    def count(self, effort: Effort) -> None:
        with self._lock:
            self.effort += effort

    def outcome(self, proved: bool = False, reason: Reason | None = None, detail: str = "") -> Outcome:
        """The reason counts only if nothing is proved."""
        known = Outcome(proved, self.witness, effort=self.effort, parameters=self.parameters)
        known = known if proved else replace(known, reason=reason, detail=detail)
        return known if self.price is None else replace(known, lower=self.lower, upper=self.upper)
