"""Semidefinite bounds that are conditioned on nothing, and so serve all disjuncts and the outputs' ranges."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Bools
from milpverify.bounding.balls import Balls
from milpverify.bounding.reduction import reduce
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.semidefinite.plan import make_plan
from milpverify.threads import in_threads

if TYPE_CHECKING:
    from milpverify.bounding.semidefinite.lifting import Lifting


class Sweep:
    """One pass over the unstable neurons after the first layer, from the inputs on, and then over outputs.

    It can be stopped and run again, and its bounds are valid at every moment. Each bound's search takes so
    many `steps`.
    """

    def __init__(self, source: Relaxation, known: Bounds, balls: Balls, outputs: Bools, steps: int) -> None:
        self.known, self.balls, self.steps = known, balls, steps
        self.view = view = reduce(source, known, outputs, rescale=True)
        self.bounds, self.plan = view.carry(known), make_plan(view)
        variables, unstable = np.arange(view.size), view.kinds.unstable(*self.bounds)
        is_later = np.searchsorted(view.program.layers, variables, "right") > 2
        self.neurons = deque(variables[unstable & is_later].tolist())
        self._done: list[int] = []
        self.outputs = deque(variables[view.margins].tolist() if unstable.any() else [])

    @property
    def seconds(self) -> float:
        """What the rest would take on one core."""
        ends = 2 * (len(self.neurons) + len(self.outputs))
        return ends * self.plan.target_seconds(self.steps) if ends else 0.0

    @property
    def result(self) -> Bounds:
        """Bounds on the source's variables."""
        known, origin = self.known.copy(), self.view.origin
        known.low[origin], known.high[origin] = (ends * self.view.scale for ends in self.bounds)
        return known

    def decided_share(self, window: int) -> float:
        """The share of the last so many neurons that turned out stable, or 1 before that many are done."""
        if len(self._done) < window or not self.neurons:
            return 1.0
        return float(1 - self.view.kinds.unstable(*self.bounds)[self._done[-window:]].mean())

    def run(self, stop: Callable[[], bool], threads: int = 1) -> bool:
        """True once the pass is complete."""
        from milpverify.bounding.semidefinite.lifting import BATCH, Target

        lifting = self._lifting

        @np.errstate(all="ignore")
        def work() -> None:
            problems = lifting.problems(self.balls)
            while not stop() and (variables := self._take(BATCH // 2)):
                targets = [Target(variable, sign) for variable in variables for sign in (1, -1)]
                ranges = lifting.ranges(self.bounds)
                for found in lifting.solve(problems, ranges, targets, self.steps):
                    found.target.tighten(self.bounds, lifting.prove(found, ranges, self.balls))
                self._done += variables

        in_threads(work, threads)
        return not (self.neurons or self.outputs)

    @cached_property
    def _lifting(self) -> "Lifting":
        """Its kernels are loaded only for a pass that is run."""
        from milpverify.bounding.semidefinite.lifting import Lifting

        return Lifting(self.view, self.view.carry(self.known), self.plan, resumes=False)

    def _take(self, count: int) -> list[int]:
        taken: list[int] = []
        for queue in (self.neurons, self.outputs):
            with suppress(IndexError):
                while len(taken) < count:
                    taken.append(queue.popleft())
        return taken


def semidefinite_ranges(source: Relaxation, known: Bounds, balls: Balls, deadline: float) -> Bounds:
    """Tighter bounds for all outputs, which get their turn once half of the time is gone."""
    outputs = np.arange(source.size) >= source.margins.start
    sweep = Sweep(source, known, balls, outputs, tuning.FIRST_LOW_RANK_STEPS)
    if not 0 < sweep.seconds < inf:
        return known
    halfway = (clock.now() + deadline) / 2
    sweep.run(lambda: clock.now() > halfway)
    sweep.neurons.clear()
    sweep.run(lambda: clock.now() > deadline)
    return sweep.result
