"""The best witness so far, and the region that is left to search for a better one."""

import threading
from dataclasses import replace
from math import inf

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats
from milpverify.attacks.heuristic import find_cheapest, find_violation
from milpverify.attacks.polish import polish
from milpverify.problem import WITHIN_GAP, Effort, Outcome, Problem, Settings
from milpverify.properties import Conjunction
from milpverify.regions import Cost

ATTACK_SHARE = 0.08  # of the time so far, for further heuristic attacks
POLISH_SHARE = 0.08  # and for polishing the points that cells suggest
FORGET = 1.1  # a point that came close sets the standard for those that follow, less so with each


class Incumbent:
    """Shared by all threads of a search. Without a cost, the first witness ends it."""

    def __init__(self, problem: Problem, cost: Cost | None, settings: Settings) -> None:
        self.problem, self.cost, self.settings = problem, cost, settings
        self.witness: Floats | None = None
        self.lower, self.upper = 0.0, inf
        self.effort = Effort()
        self._ceiling, self._retreat = inf, 0.0
        self._closest, self._polish_time = inf, 0.0
        self._lock, self._attacking = threading.Lock(), threading.Lock()
        self._began, self._attack_time, self._attacks = clock.now(), 0.0, 0

    @property
    def settled(self) -> bool:
        return self.cost is None and self.witness is not None

    @property
    def target(self) -> float:
        """The cost up to which no violation must exist for the witness to be optimal. It never rises."""
        return min(self.upper * max(0.0, 1 - WITHIN_GAP * self.settings.gap), self._ceiling)

    def retreat(self) -> bool:
        """Lower the target past a violation that is too slight to replay. False once that has gone far."""
        with self._lock:
            if self.witness is None or self.cost is None or self.cost.norm is None:
                return False
            self._retreat = max(
                2 * self._retreat, self.problem.grain(self.cost, self.witness) / 2, 1e-12 * self.upper
            )
            if self._retreat > 0.01 * self.upper:
                return False
            self._ceiling = max(0.0, self.target - self._retreat)
            return True

    def offer(self, witness: Floats | None) -> bool:
        """Take an accepted witness if it is the best so far."""
        if witness is None:
            return False
        cost = float(self.cost.of(self.problem.region, witness)) if self.cost else 0.0
        with self._lock:
            if cost >= self.upper:
                return False
            self.witness, self.upper, self._retreat = witness, cost, 0.0
        self.settings.progress(self.outcome())
        return True

    def improve(self, point: Floats, conjunction: Conjunction) -> bool:
        """Polish a relaxation's point, and say whether it gave a better witness."""
        problem = self.problem
        point = np.clip(point, problem.region.low, problem.region.high)
        better = self.offer(problem.accept(point))
        if self.settled:
            return True
        return self.offer(polish(problem, self.cost, point, conjunction, self.settings.deadline)) or better

    def consider(self, point: Floats, conjunction: Conjunction, margin: float) -> bool:
        """`improve`, if the point's margin is among the lowest of late and polishing is within its share."""
        began = clock.now()
        self._closest = closest = min(max(margin, 0), self._closest * FORGET + 1e-300)
        spent = self._polish_time > POLISH_SHARE * (began - self._began)
        if spent or not margin <= (closest if self.settings.attacks else 0):
            return False
        better = self.improve(point, conjunction)
        self._polish_time += clock.now() - began
        return better

    def attack(self, effort: int = 1) -> None:
        """Run the heuristics if they are on, and are within their share of the time."""
        began = clock.now()
        due = self._attack_time * 2 <= ATTACK_SHARE * (began - self._began)
        if not (self.settings.attacks and due and self._attacking.acquire(blocking=False)):
            return
        try:
            problem, deadline, seed = self.problem, self.settings.deadline, self._attacks
            effort *= 2 ** min(seed, 6)
            if self.cost is None:
                self.offer(find_violation(problem, deadline, effort, seed))
            else:
                self.offer(find_cheapest(problem, self.cost, deadline, effort, seed))
            self._attacks, self._attack_time = seed + 1, self._attack_time + clock.now() - began
        finally:
            self._attacking.release()

    def raise_lower(self, lower: float) -> None:
        if lower > self.lower:
            self.lower = min(lower, self.upper)
            self.settings.progress(self.outcome())

    def count(self, effort: Effort) -> None:
        with self._lock:
            self.effort += effort

    def outcome(self, proved: bool = False, reason: str = "") -> Outcome:
        outcome = Outcome(proved, self.witness, reason=reason, effort=self.effort)
        return outcome if self.cost is None else replace(outcome, lower=self.lower, upper=self.upper)
