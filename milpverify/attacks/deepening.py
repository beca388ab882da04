"""Moving a witness further into its goal, so that it is still one when others replay it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.depth import deeper, depths, noise
from milpverify.attacks.walk import cheapest_on_support
from milpverify.problem import Problem
from milpverify.regions import Cost

# A longer step is good enough if it gains this share of what it would if the margin fell evenly on the way.
ENOUGH = 0.5
# Secant steps towards the budget. A cost is nearly linear over so short a way, so few are needed.
SECANTS = 4
# Rounding to the model's type may carry a point past the budget. It then goes these shares of the way.
SHARES = (1.0, 0.9, 0.7, 0.4)


class Deepening:
    """`witness` is the deepest so far within the budget. Without a cost, the region is the only limit."""

    def __init__(self, problem: Problem, cost: Cost | None, witness: Floats, budget: float) -> None:
        self.problem, self.cost, self.budget, self.witness = problem, cost, budget, witness
        self.start, self._scores = witness, problem.circuit.forward(witness)
        each = depths(problem.stacked, witness, self._scores)
        self.conjunction, self.depth = problem.goal[int(each.argmax())], float(each.max())
        self.wanted = inf
        if cost and cost.norm:
            # The depth that the spare budget buys, if the margin falls evenly from the centre to the witness.
            size = float(Cost(False, cost.norm).of(problem.region, witness))
            spare = (budget - self._cost(witness)) / (2 if cost.norm == "l2sq" else 1)
            centre = problem.region.centre
            at_centre = depths(problem.stacked, centre, problem.circuit.forward(centre))
            rise = self.depth - float(at_centre[each.argmax()])
            self.wanted = rise * spare / size if size and rise < inf else 0.0

    @cached_property
    def noise(self) -> float:
        """How far another runtime may move a score of the witness."""
        return noise(self.problem.circuit, self.problem.epsilon, self.witness, self._scores)

    @property
    def is_tie(self) -> bool:
        return self.depth <= self.noise

    @property
    def is_done(self) -> bool:
        return self.depth >= ENOUGH * self.wanted

    def lengthen(self) -> None:
        """Go on in the direction of the step, which costs next to nothing."""
        region = self.problem.region
        further = np.clip(2 * self.start - region.centre, region.low, region.high)
        self._go_towards(np.where(self.start == region.centre, self.start, further))

    def solve(self, deadline: float) -> None:
        """Go towards the optimum of a linear program: the cheapest point that is deeper, or the deepest."""
        problem, cost = self.problem, self.cost
        support = self.start != problem.region.centre
        if not (cost and cost.count) and problem.region.l0 >= len(support):
            support[:] = True
        for norm, depth in ((cost.norm if cost else None, 2 * self.wanted), (None, 0.0)):
            if self.is_done or depth == inf:
                continue
            goal = deeper(self.conjunction, depth)
            anywhere = replace(problem, goal=(goal,), accept=lambda point: point)
            point = cheapest_on_support(anywhere, norm, self.start, goal, support, deadline, crossings=2)
            if point is not None:
                self._go_towards(point)

    def _go_towards(self, point: Floats) -> None:
        for candidate in self._affordable(point - self.start):
            witness = self.problem.accept(candidate)
            if witness is not None and self._cost(witness) <= self.budget:
                scores = self.problem.circuit.forward(witness)
                if (depth := float(depths(self.problem.stacked, witness, scores).max())) > self.depth:
                    self.witness, self._scores, self.depth = witness, scores, depth
                    vars(self).pop("noise", None)
                return

    def _affordable(self, way: Floats) -> Iterator[Floats]:
        """The furthest point on the way that is within the budget, and then nearer ones."""
        share, spent, far = 0.0, self._cost(self.start), self._cost(self.start + way)
        if far <= self.budget:
            share = 1.0
        elif self.budget > spent:
            # Costs are convex, so a secant never overshoots. A second one, to a nearer end, is far closer.
            reach = 1.0
            for _ in range(SECANTS):
                share = reach * (self.budget - spent) / (far - spent)
                if (nearer := self._cost(self.start + 2 * share * way)) <= self.budget or 2 * share >= reach:
                    break
                reach, far = 2 * share, nearer
        return (self.start + part * share * way for part in SHARES if share > 0)

    def _cost(self, x: Floats) -> float:
        return float(self.cost.of(self.problem.region, x)) if self.cost else 0.0
