"""The best witness of an exact search, with the heuristics that improve it within their share of the time."""

import threading
from math import inf

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Floats
from milpverify.attacks.heuristic import find_cheapest, find_violation
from milpverify.attacks.incumbent import BestWitness
from milpverify.attacks.passes import passes_work
from milpverify.attacks.polish import polish
from milpverify.attacks.space import rivals_at_once
from milpverify.problem import Problem, Settings
from milpverify.properties import Conjunction
from milpverify.regions import Cost
from milpverify.search.trees import Trials


class Incumbent(BestWitness):
    """Shared by all threads of a search. Without a cost, the first witness ends it."""

    def __init__(self, problem: Problem, cost: Cost | None, settings: Settings) -> None:
        super().__init__(problem.price(cost) if cost else None, settings)
        self.problem, self.cost = problem, cost
        self.trials = Trials()  # of semidefinite bounds
        self._closest, self._polish_time = inf, 0.0
        self._attacking = threading.Lock()
        self._began, self._attack_time, self._attacks = clock.now(), 0.0, 0

    def retreat(self) -> bool:
        """Lower the target past a violation that is too slight to replay. False once that has gone far."""
        if self.witness is None or self.cost is None or self.cost.norm is None:
            return False
        return self.give_way(self.problem.rounding_cost(self.cost, self.witness) / 2)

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
        self._closest = closest = min(max(margin, 0), self._closest * tuning.FORGET + 1e-300)
        spent = self._polish_time > tuning.POLISH_SHARE * (began - self._began)
        if spent or not margin <= (closest if self.settings.attacks else 0):
            return False
        better = self.improve(point, conjunction)
        self._polish_time += clock.now() - began
        return better

    def anneal(self) -> None:
        """A first attack is quick and does not anneal. A minimum that turns out hard deserves a second."""
        self.attack(is_urgent=self._attacks == 1 and self.cost is not None)

    def attack_every_disjunct(self) -> None:
        """An attack on a heavy circuit aims at only a few. The next takes twice as many of the others."""
        width = rivals_at_once(passes_work(self.problem.circuit))
        for done in range(self._attacks, tuning.COVERING_ATTACKS if self.cost is None else 0):
            if not self.settled and (2**done - 1) * width < len(self.problem.goal):
                self.attack(is_urgent=True)

    def attack(self, effort: int = 1, is_urgent: bool = False) -> None:
        """Run the heuristics if they are on, and are urgent or within their share of the time."""
        began = clock.now()
        due = is_urgent or self._attack_time * 2 <= tuning.ATTACK_SHARE * (began - self._began)
        if not (self.settings.attacks and due and self._attacking.acquire(blocking=False)):
            return
        try:
            problem, deadline, seed = self.problem, self.settings.deadline, self._attacks
            if self.settings.method == "exact" and passes_work(problem.circuit) > tuning.HEAVY_WORK:
                deadline = began + tuning.HEAVY_ATTACK_SHARE * (deadline - began)
            effort *= 2 ** min(seed, tuning.ATTACK_DOUBLINGS)
            if self.cost is None:
                self.offer(find_violation(problem, deadline, effort, seed))
            else:
                self.offer(find_cheapest(problem, self.cost, deadline, effort, seed))
            self._attacks, self._attack_time = seed + 1, self._attack_time + clock.now() - began
        finally:
            self._attacking.release()
