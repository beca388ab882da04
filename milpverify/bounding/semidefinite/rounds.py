"""Semidefinite conditioning of a branch: bounds on its margin and, given that, on the neurons that matter."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Floats, Ints
from milpverify.bounding.branch import Branch
from milpverify.bounding.methods import Evidence, Tightened
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.semidefinite.lifting import BATCH, Lifting, Solution, Target
from milpverify.bounding.semidefinite.low_rank import Problems
from milpverify.bounding.semidefinite.plan import make_plan
from milpverify.bounding.semidefinite.terms import Ranges
from milpverify.bounding.targets import rank_ends, renewed_progress
from milpverify.threads import in_threads


@dataclass(eq=False)
class Semidefinite:
    """What one branch knows by semidefinite bounds. Arrays have a row for each variable of its base.

    `margin_bound` is kept apart from the branch's own, so that the two methods can be compared. `influence`
    is the pull on each value in that bound, and `progress` the share of its range by which each end has
    lately moved. The branch `is_narrowing` while another round promises more than a split. `position`
    and `values` are each z and h at the margin's optimum, which `is_stale` after a split.
    """

    lifting: Lifting
    influence: Floats
    progress: Floats
    position: Floats
    values: Floats
    margin_bound: float = -inf
    is_narrowing: bool = True
    is_stale: bool = True

    @classmethod
    def of(cls, branch: Branch) -> "Semidefinite":
        view = branch.base.relaxation
        progress = np.full((view.size, 2), tuning.SEMIDEFINITE_PROGRESS)
        lifting = Lifting(view, branch.base.start, make_plan(view))
        return cls(lifting, np.ones(view.size), progress, np.zeros(view.size), np.zeros(view.size))

    def for_child(self) -> "Semidefinite":
        return replace(self, is_narrowing=True, is_stale=True)

    def is_ahead(self, branch: Branch, share: float) -> bool:
        """Whether a large branch's margin lacks less than this share of what it lacks by linear bounds."""
        is_large = branch.unstable.sum() > tuning.SEMIDEFINITE_UNSTABLE
        return bool(is_large and self.margin_bound > share * branch.margin_bound)

    def branching_neuron(self, branch: Branch) -> int:
        """The unstable neuron of the branch's view with the highest  influence * gap^a * excess^b.

        The excess is how far the relaxation's optimum lies above the neuron's true value.
        """
        origin = branch.view.origin
        excess = (self.values[origin] - branch.view.kinds.values(self.position[origin])).clip(1e-9)
        score = (
            self.influence[origin]
            * branch.gaps**tuning.SEMIDEFINITE_GAP_POWER
            * excess**tuning.SEMIDEFINITE_EXCESS_POWER
        )
        return int(np.where(branch.unstable, np.nan_to_num(score), -1).argmax())

    def semidefinite_margin(self, branch: Branch, deadline: float) -> Tightened | Evidence:
        """Bound only the margin."""
        return self._sweep(branch, [], deadline)

    def semidefinite_round(self, branch: Branch, deadline: float) -> Tightened | Evidence:
        """Bound the most promising ends of unstable neurons, from the inputs on, and often the margin."""
        kinds, before, lacking = self.lifting.view.kinds, branch.base_bounds(), -self.margin_bound
        ends, covered = self._choose_ends(before)
        targets = [Target(end // 2, -1 if end % 2 else 1) for end in ends.tolist()]
        influence, found = self.influence, self._sweep(branch, targets, deadline)
        if isinstance(found, Tightened):
            after = branch.base_bounds()
            self.progress = renewed_progress(self.progress, ends, before, after, tuning.SEMIDEFINITE_MEMORY)
            gaps_left = influence @ kinds.gaps(*after) / (influence @ kinds.gaps(*before))
            left = np.fmin(np.divide(-self.margin_bound, lacking), gaps_left)
            self.is_narrowing = bool(left < (1 - tuning.SEMIDEFINITE_STALL) ** covered)
        return found

    def _choose_ends(self, bounds: Bounds) -> tuple[Ints, float]:
        """The ends for a round, and the share of a whole round's promise that they make up."""
        (low, high), lifting = bounds, self.lifting
        weights = self.influence[:, None] * lifting.view.kinds.gap_slopes(low, high)
        promise, order, count = rank_ends(weights, high - low, self.progress, tuning.SEMIDEFINITE_COVER)
        seconds = lifting.plan.target_seconds(tuning.LOW_RANK_STEPS)
        batches = int(min(count, tuning.ROUND_SECONDS / seconds)) // BATCH + 2
        chosen = np.sort(order[promise[order] > 0][: batches * BATCH - 1])  # The margin fills the last batch.
        wanted = tuning.SEMIDEFINITE_COVER * promise.sum()
        return chosen, float(min(promise[chosen].sum() / wanted, 1.0)) if wanted > 0 else 1.0

    def _sweep(self, branch: Branch, neurons: list[Target], deadline: float) -> Tightened | Evidence:
        """Threads take batches in turn and share the bounds, each of which is valid at every moment."""
        lifting, bounds, every = self.lifting, branch.base_bounds(), tuning.MARGIN_EVERY - 1
        targets: list[Target] = []
        for start in range(0, max(len(neurons), 1), every):
            targets += [*neurons[start : start + every], lifting.margin]
        starts, emptied = iter(range(0, len(targets), BATCH)), list[int]()

        @np.errstate(all="ignore")
        def work() -> None:
            problems = lifting.problems(branch.balls)
            for start in starts:
                if (variable := self._bound(problems, bounds, targets[start : start + BATCH])) is not None:
                    emptied.append(variable)
                if emptied or clock.now() > deadline:
                    return

        in_threads(work, branch.threads if neurons else 1)
        if emptied:
            return Evidence("semidefinite", int(lifting.view.origin[emptied[0]]))
        branch.adopt(bounds)
        return Tightened(branch.bounds)

    def _bound(self, problems: Problems, bounds: Bounds, targets: list[Target]) -> int | None:
        """Tighten the bounds in place. Returns a variable whose bounds then cross, if there is one."""
        lifting, ranges = self.lifting, self.lifting.ranges(bounds)
        ranges.low[-1] = max(ranges.low[-1], self.margin_bound)
        for solution in lifting.solve(problems, ranges, targets):
            target, variable = solution.target, solution.target.variable
            least_gain = tuning.LEAST_PROGRESS * (ranges.high[variable] - ranges.low[variable])
            if target == lifting.margin:
                self._take_margin(problems, ranges, solution)
            elif solution.estimate > target.known(*bounds) + least_gain:
                target.tighten(bounds, lifting.prove(solution, ranges, problems.balls))
            if self.margin_bound > 0 or bounds.low[variable] > bounds.high[variable]:
                return variable
        return None

    def _take_margin(self, problems: Problems, ranges: Ranges, solution: Solution) -> None:
        """Prove the margin's bound. If it falls far short of the estimate, the search goes on."""
        lifting = self.lifting
        for retries_left in reversed(range(tuning.MARGIN_RETRIES + 1)):
            self.margin_bound = max(self.margin_bound, lifting.prove(solution, ranges, problems.balls))
            lacking = max(-self.margin_bound, 0)
            if not (
                retries_left and lacking and solution.estimate > -(1 - tuning.MARGIN_SHORTFALL) * lacking
            ):
                break
            [solution] = lifting.solve(problems, ranges, [lifting.margin], tuning.RETRY_STEPS)
        if resumed := lifting.resumed.get(lifting.margin):
            self.influence, self.is_stale = np.linalg.norm(resumed.pull, axis=1), False
            self.position, self.values = solution.position, solution.values
