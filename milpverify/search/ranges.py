"""The range of each output over a set of inputs."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Floats
from milpverify.attacks.polish import polish
from milpverify.bounding.propagate import neuron_bounds
from milpverify.bounding.relaxation import Bounds
from milpverify.network.circuit import Layered
from milpverify.network.structured import StructuredCircuit
from milpverify.problem import Outcome, Problem, Settings
from milpverify.properties import Case, Conjunction
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search.solve import decide

# For an end near zero a relative gap means nothing, so the tolerance is at least this share of the output's
# size. That size is the largest that the output has at so many random points of each box.
FLOOR, SAMPLES = 2.0**-23, 32


class OutputRange(NamedTuple):
    """Proved bounds. Without a `reason`, each is within the gap of a value that the output takes."""

    low: float
    high: float
    reason: Reason | None = None
    detail: str = ""

    @property
    def optimal(self) -> bool:
        return self.reason is None


def relaxed_bounds(circuit: Layered, case: Case, method: str, deadline: float) -> Bounds:
    """Bounds on every neuron over a case's box, the outputs last."""
    region = Region.box(case.low, case.high)
    if not isinstance(circuit, StructuredCircuit):
        return neuron_bounds(circuit.written, region, method, deadline)
    from milpverify.bounding.structured.ranges import structured_bounds

    return structured_bounds(circuit, region, method, deadline)


class _End:
    """The minimum of sign * output, with  min(bounds) <= minimum <= reached.

    There is a bound for each case. `ends` holds the two ends of the function's range in each, to begin with.
    """

    def __init__(self, circuit: Layered, cases: list[Case], output: int, sign: int, ends: Floats) -> None:
        self.circuit, self.cases, self.output, self.sign = circuit, cases, output, sign
        self.bounds: list[float] = ends.min(axis=0).tolist()
        self.beyond = float(2 * abs(ends).max() + 1)  # Every value is below this, so it finds a first one.
        self.reached = inf

    def close(self, settings: Settings, size: float) -> Outcome:
        """Ask for lower and lower values until there is none. A question that drags on is made easier."""
        caution = 0.0
        while True:
            tolerance = max(settings.gap * abs(self.reached), FLOOR * size) if self.reached < inf else 0
            index = int(np.argmin(self.bounds))
            if self.bounds[index] == inf or self.reached - self.bounds[index] <= tolerance:
                return Outcome(proved=True)
            if settings.remaining <= 0 or self.beyond == inf:
                return Outcome(reason=Reason.TIMED_OUT if self.beyond < inf else Reason.OVERFLOW)
            step = max(0.9 * tolerance, caution * (self.reached - self.bounds[index]))
            level = self.reached - step if self.reached < inf else self.beyond
            deadline = settings.deadline - (0 if caution else 0.2 * min(settings.remaining, 1e9))
            outcome = self._ask(index, level, settings, deadline)
            if outcome.witness is not None:
                if self.reached < inf and not caution:
                    self._probe(index, settings)
            elif outcome.reason is Reason.TIMED_OUT:
                caution = 0.5
            elif not outcome.proved:
                return replace(outcome, reason=outcome.reason or Reason.NO_PROOF)

    def _probe(self, index: int, settings: Settings) -> None:
        """Halve the gap by quick searches, so that witnesses do not creep down in tiny steps."""
        floor = self.bounds[index]
        for _ in range(tuning.RANGE_PROBES):
            level = (floor + self.reached) / 2
            deadline = min(settings.deadline, clock.now() + tuning.RANGE_PROBE_SECONDS)
            if self._ask(index, level, settings, deadline).witness is None:
                floor = level

    def _ask(self, index: int, level: float, settings: Settings, deadline: float) -> Outcome:
        """Search one case for a value below the level, and tighten `reached` or its bound by the answer."""
        case, direction = self.cases[index], self.sign * np.eye(1, self.circuit.outputs, self.output)
        below = Conjunction(direction, np.array([-level]), np.ones(1, bool))
        goal = tuple(Conjunction.all_of(conditions, below) for conditions in case.goal)
        problem = Problem.unreplayed(self.circuit, Region.box(case.low, case.high), goal, epsilon=2.0**-40)
        outcome = decide(problem, replace(settings, deadline=deadline))
        if outcome.witness is not None:
            for x in (outcome.witness, polish(problem, None, outcome.witness, goal[0], settings.deadline)):
                if x is not None:
                    self.reached = min(self.reached, self.sign * float(self.circuit.forward(x)[self.output]))
        elif outcome.proved:
            self.bounds[index] = level if self.reached < inf else inf
        return outcome


def output_ranges(
    circuit: Layered, cases: Iterable[Case], settings: Settings, known: tuple[Floats, Floats] | None = None
) -> list[OutputRange]:
    """The ranges over the union of the cases, whose goals hold only conditions on the inputs.

    `known` is a proved low and high of the outputs, with a row per case, or a vector if there is one case.
    It saves a pass of `crown`, unless it is infinite or covers several cases at once.
    """
    cases, outputs = list(cases), circuit.outputs
    boxes = np.reshape(known or (), (2, -1, outputs))
    if boxes.shape[1] != len(cases) or not np.isfinite(boxes).all():
        found = [relaxed_bounds(circuit, case, "crown", settings.deadline) for case in cases]
        boxes = np.stack([(each.low[-outputs:], each.high[-outputs:]) for each in found], axis=1)
    shares = np.random.default_rng(0).random((SAMPLES, circuit.inputs))
    sampled = [circuit.forward(case.low + shares * (case.high - case.low)) for case in cases]
    sizes = np.abs(sampled).max(axis=(0, 1)).tolist()
    # The key (k, 1) is the minimum of output k, and (k, -1) is that of its negative.
    ends = {
        (k, sign): _End(circuit, cases, k, sign, sign * boxes[..., k])
        for k in range(outputs)
        for sign in (1, -1)
    }
    outcomes = dict.fromkeys(ends, Outcome(reason=Reason.TIMED_OUT))
    for _ in range(2):  # Each end gets an equal share of the time, and then of what the quick ones left.
        waiting = [key for key, outcome in outcomes.items() if outcome.reason is Reason.TIMED_OUT]
        for turn, (k, sign) in enumerate(waiting):
            deadline = clock.now() + settings.remaining / (len(waiting) - turn)
            outcomes[k, sign] = ends[k, sign].close(replace(settings, deadline=deadline), sizes[k])
    worst = [outcomes[k, -1] if outcomes[k, 1].proved else outcomes[k, 1] for k in range(outputs)]
    return [
        OutputRange(min(ends[k, 1].bounds), -min(ends[k, -1].bounds), outcome.reason, outcome.detail)
        for k, outcome in enumerate(worst)
    ]
