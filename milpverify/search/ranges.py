"""The range of each output over a set of inputs."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats
from milpverify.attacks.polish import polish
from milpverify.bounding.propagate import Bounds, neuron_bounds
from milpverify.network.circuit import Circuit
from milpverify.problem import TIMED_OUT, Problem, Settings
from milpverify.properties import Case, Conjunction
from milpverify.regions import Region
from milpverify.search.solve import decide

FLOOR = (
    2.0**-23
)  # of an output's size: the tolerance for an end near zero, where a relative gap means nothing
SAMPLES = 32  # points of each box from which that size is taken


class OutputRange(NamedTuple):
    """Proved bounds. If `optimal`, each is within the gap of a value that the output takes."""

    low: float
    high: float
    optimal: bool
    reason: str


class _End:
    """The minimum of one linear function of the outputs: `proved` <= minimum <= `reached`."""

    def __init__(self, circuit: Circuit, cases: list[Case], direction: Floats, boxes: list[Bounds]) -> None:
        self.circuit, self.cases, self.direction = circuit, cases, direction
        ends = np.array(
            [
                np.array(box)[:, -circuit.outputs :][:, direction != 0] @ direction[direction != 0]
                for box in boxes
            ]
        )
        self.bounds: list[float] = ends.min(axis=1).tolist()
        self.beyond = float(2 * abs(ends).max() + 1)  # above every value, to find a first one
        self.reached, self.reason = inf, ""

    @property
    def proved(self) -> float:
        return min(self.bounds)

    def close(self, settings: Settings, size: float) -> None:
        """Ask for lower and lower values until there is none. A question that drags on is made easier."""
        self.reason, caution = "", 0.0
        while True:
            tolerance = max(settings.gap * abs(self.reached), FLOOR * size) if self.reached < inf else 0
            index = int(np.argmin(self.bounds))
            if self.bounds[index] == inf or self.reached - self.bounds[index] <= tolerance:
                return
            if settings.remaining <= 0 or self.beyond == inf:
                self.reason = TIMED_OUT if self.beyond < inf else "the bounds overflow"
                return
            step = max(0.9 * tolerance, caution * (self.reached - self.bounds[index]))
            level = self.reached - step if self.reached < inf else self.beyond
            deadline = settings.deadline - (0 if caution else 0.2 * min(settings.remaining, 1e9))
            problem = self._problem(self.cases[index], level)
            outcome = decide(problem, replace(settings, deadline=deadline))
            if outcome.witness is not None:
                self._descend(problem, outcome.witness, settings.deadline)
                if self.reached < inf and not caution:
                    self._probe(index, settings)
            elif outcome.proved:
                self.bounds[index] = level if self.reached < inf else inf
            elif outcome.reason == TIMED_OUT:
                caution = 0.5
            else:
                self.reason = outcome.reason
                return

    def _probe(self, index: int, settings: Settings) -> None:
        """Halve the gap by quick searches, so that witnesses do not creep down in tiny steps."""
        floor = self.bounds[index]
        for _ in range(3):
            level = (floor + self.reached) / 2
            problem = self._problem(self.cases[index], level)
            outcome = decide(problem, replace(settings, deadline=min(settings.deadline, clock.now() + 0.02)))
            if outcome.witness is not None:
                self._descend(problem, outcome.witness, settings.deadline)
                continue
            floor = level
            if outcome.proved:
                self.bounds[index] = level

    def _descend(self, problem: Problem, point: Floats, deadline: float) -> None:
        for conjunction in problem.goal[:1]:
            better = polish(problem, None, point, conjunction, deadline)
            for x in (point, point if better is None else better):
                self.reached = min(self.reached, float(self.circuit.forward(x) @ self.direction))

    def _problem(self, case: Case, level: float) -> Problem:
        goal = tuple(
            Conjunction(
                np.vstack([c.outputs, self.direction]),
                np.append(c.offset, -level),
                np.append(c.strict, True),
                None if c.inputs is None else np.vstack([c.inputs, np.zeros(self.circuit.inputs)]),
            )
            for c in case.goal
        )
        region = Region.box(case.low, case.high)

        def accept(point: Floats) -> Floats | None:
            x = np.clip(point, case.low, case.high)
            y = self.circuit.forward(x)
            return x if any(conjunction.met(x, y) for conjunction in goal) else None

        return Problem(self.circuit, region, goal, accept, epsilon=2.0**-40)


def output_ranges(circuit: Circuit, cases: Iterable[Case], settings: Settings) -> list[OutputRange]:
    """The ranges over the union of the cases, whose goals hold only conditions on the inputs."""
    cases, outputs = list(cases), circuit.outputs
    boxes = [neuron_bounds(circuit, Region.box(c.low, c.high), "crown", settings.deadline) for c in cases]
    ends = [_End(circuit, cases, sign * row, boxes) for row in np.eye(outputs) for sign in (1, -1)]
    pairs = list(zip(ends[::2], ends[1::2], strict=True))
    shares = np.random.default_rng(0).random((SAMPLES, circuit.inputs))
    sizes = np.max(
        [abs(circuit.forward(c.low + shares * (c.high - c.low))).max(axis=0) for c in cases], axis=0
    )
    waiting = list(zip(ends, sizes.repeat(2).tolist(), strict=True))
    for _ in range(2):  # an equal share of the time for each, and then what the quick ones left
        for turn, (end, size) in enumerate(waiting):
            deadline = clock.now() + settings.remaining / (len(waiting) - turn)
            end.close(replace(settings, deadline=deadline), size)
        waiting = [(end, size) for end, size in waiting if end.reason == TIMED_OUT]
    return [
        OutputRange(low.proved, -high.proved, not (low.reason or high.reason), low.reason or high.reason)
        for low, high in pairs
    ]
