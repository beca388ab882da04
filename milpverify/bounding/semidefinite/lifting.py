"""A branch's base made ready for semidefinite bounds: a search for multipliers, and then a proof."""

from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats
from milpverify.bounding.balls import Balls
from milpverify.bounding.lanes import GROUP, LANES, aligned
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.semidefinite import low_rank
from milpverify.bounding.semidefinite.elimination import Prover
from milpverify.bounding.semidefinite.plan import Plan
from milpverify.bounding.semidefinite.terms import Ranges, make_terms
from milpverify.bounding.workspace import BALL_KINDS

BATCH = LANES // GROUP
"""The targets that one search takes."""

RESUMED_BYTES = 100e6
"""What a lifting may keep of where its searches ended."""


class Target(NamedTuple):
    """A lower bound on sign * z[variable]."""

    variable: int
    sign: int

    def known(self, low: Floats, high: Floats) -> float:
        return float(low[self.variable] if self.sign > 0 else -high[self.variable])

    def tighten(self, bounds: Bounds, proved: float) -> None:
        ends = bounds.low if self.sign > 0 else bounds.high
        ends[self.variable] = self.sign * max(self.known(*bounds), proved)


class Resumed(NamedTuple):
    """Where a target's search ended, for a cost of this size and with these neurons unstable."""

    pull: Floats
    multipliers: Floats  # chord, positive and negative
    tilt: Floats
    overall: Floats  # the scale and the prices
    cost: float
    unstable: Bools

    def times(self, factor: float, cost: float) -> "Resumed":
        pull, multipliers, overall = (
            part * np.float32(factor) for part in (self.pull, self.multipliers, self.overall)
        )
        return Resumed(pull, multipliers, self.tilt, overall, cost, self.unstable)


class Solution(NamedTuple):
    """What a search found. `position` and `values` are each z and h at the optimum, and prove nothing."""

    target: Target
    cost: float
    means: Floats
    prices: Floats
    position: Floats
    values: Floats

    @property
    def estimate(self) -> float:
        return self.target.sign * float(self.position[self.target.variable])


class Lifting:
    """It serves all bounds within `start`.

    The branches of one base share it, so a target `resumes` from the branch that bounded it last.
    """

    def __init__(self, view: Relaxation, start: Bounds, plan: Plan, resumes: bool = True) -> None:
        self.view, self.plan, self.prover = view, plan, Prover(view, start, plan)
        self.margin = Target(self.view.size - 1, 1)
        self.noise = np.random.default_rng(0).standard_normal((self.view.size, GROUP), np.float32)
        self.noise[:, 0] = 0
        self.resumes = resumes
        self.resumed: dict[Target, Resumed] = {}

    def problems(self, balls: Balls) -> low_rank.Problems:
        """Memory for one thread's searches."""
        size = self.view.size
        iterate = low_rank.Iterate(*aligned(len(low_rank.Iterate._fields), size, np.float32))
        passes = low_rank.Passes(*aligned(len(low_rank.Passes._fields), size, np.float32))
        means = low_rank.Means(*aligned(len(low_rank.Means._fields), size, np.float32))
        overall = low_rank.Overall(*aligned(len(low_rank.Overall._fields), 2 * BALL_KINDS, np.float32))
        overall.ordinary[0] = np.arange(LANES) % GROUP == 0
        low, high = np.zeros((2, size), np.float32)
        return low_rank.Problems(self.view.fast, low, high, balls, iterate, passes, means, overall)

    def ranges(self, bounds: Bounds) -> Ranges:
        kinds = self.view.kinds
        return Ranges(*bounds.copy(), kinds.rectified & kinds.unstable(*bounds), kinds.zero(bounds.high))

    def solve(
        self, problems: low_rank.Problems, ranges: Ranges, targets: list[Target], steps: int | None = None
    ) -> list[Solution]:
        """Search for the multipliers of up to BATCH targets."""
        steps = steps or (
            tuning.LOW_RANK_STEPS if self.margin in self.resumed else tuning.FIRST_LOW_RANK_STEPS
        )
        rates = low_rank.Rates(**tuning.LOW_RANK_RATES)
        starts = [self._start(target, ranges) for target in targets]
        problems.low[:], problems.high[:] = ranges.low, ranges.high
        for plane in (problems.passes.cost, problems.passes.velocity, problems.passes.value):
            plane[:] = 0
        problems.overall.input_scale[:] = 0
        for group in range(BATCH):
            index = min(group, len(targets) - 1)  # The last target fills the rest of the batch.
            self._load(problems, group * GROUP, targets[index], starts[index], ranges.unstable, rates.noise)
        low_rank.search(problems, rates, steps)
        solutions = []
        for lane, target, start in zip(range(0, LANES, GROUP), targets, starts, strict=False):
            *coefficients, position, values = (plane[:, lane].astype(float) for plane in problems.means)
            prices = problems.overall.prices[BALL_KINDS:, lane].astype(float)
            solutions.append(Solution(target, start.cost, np.array(coefficients), prices, position, values))
            if self.resumes:
                self._keep(target, problems, lane, start.cost, ranges.unstable)
        return solutions

    def prove(self, solution: Solution, ranges: Ranges, balls: Balls) -> float:
        """A lower bound on the target at every violating point within the ranges, or -inf."""
        means, prices, inputs, prover = solution.means, solution.prices, self.view.inputs, self.prover
        is_convex = (means[0, :inputs] > 0).all() and (means[0, ranges.unstable] > 0).all()
        if not (is_convex and np.isfinite(means).all() and (prices >= 0).all() and (prices < inf).all()):
            return -inf
        terms = make_terms(means, prices, ranges, balls, inputs, prover.errors, prover.rounding)
        variable, sign = solution.target
        # The cost is a power of two, so the division is exact.
        return prover.lower_bound(terms, variable, sign * solution.cost) / solution.cost

    def _start(self, target: Target, ranges: Ranges) -> Resumed:
        """A new target starts as itself plus γ times the margin's Lagrangian, and the margin at random."""
        if known := self.resumed.get(target):
            return known
        size, width = self.view.size, ranges.high - ranges.low
        cost = float(np.ldexp(1.0, -np.frexp(width[target.variable])[1].clip(-40, 40)))
        if margin := self.resumed.get(self.margin):
            gamma = tuning.LOW_RANK_GAMMA / width[-1]
            start = margin.times(gamma / margin.cost, cost)
            start.multipliers[0, -1] = gamma
            return start
        pull = 1e-4 * self.noise
        pull[self.view.inputs :] *= ranges.unstable[self.view.inputs :, None]
        multipliers, margins = np.zeros((3, size), np.float32), self.view.margins
        multipliers[0, margins] = tuning.LOW_RANK_GAMMA / width[margins]
        multipliers[0, -1] = 0 if target == self.margin else multipliers[0, -1]
        overall = np.full(1 + BALL_KINDS, 0.1, np.float32)
        return Resumed(pull, multipliers, np.zeros(size, np.float32), overall, cost, ranges.unstable)

    def _load(
        self,
        problems: low_rank.Problems,
        lane: int,
        target: Target,
        start: Resumed,
        unstable: Bools,
        noise: float,
    ) -> None:
        """Put a target into the group of lanes from this one on."""
        iterate, lanes = problems.iterate, slice(lane, lane + GROUP)
        iterate.pull[:, lanes] = start.pull + noise * abs(start.pull[:, :1]) * self.noise
        iterate.pull[start.unstable != unstable, lanes] = 0  # Its meaning has changed.
        for plane, known in zip(iterate[1:], (*start.multipliers, start.tilt), strict=True):
            plane[:, lanes] = known[:, None]
        problems.overall.scale[0, lanes] = start.overall[0]
        problems.overall.prices[:BALL_KINDS, lanes] = start.overall[1:, None]
        problems.passes.cost[target.variable, lanes] = target.sign * start.cost

    def _keep(
        self, target: Target, problems: low_rank.Problems, lane: int, cost: float, unstable: Bools
    ) -> None:
        """A search that diverged is forgotten, and so is any new target once the memory is full."""
        iterate, overall = problems.iterate, problems.overall
        pull = iterate.pull[:, lane : lane + GROUP].copy()
        scalars = np.array([plane[:, lane] for plane in iterate[1:]])
        shared = np.append(overall.scale[0, lane], overall.prices[:BALL_KINDS, lane])
        has_room = len(self.resumed) * (pull.nbytes + scalars.nbytes) < RESUMED_BYTES
        if not np.isfinite(shared).all():
            self.resumed.pop(target, None)
        elif has_room or target == self.margin or target in self.resumed:
            self.resumed[target] = Resumed(pull, scalars[:-1], scalars[-1], shared, cost, unstable)
