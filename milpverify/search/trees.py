"""The account that a disjunct's search keeps, to know when semidefinite bounds are worth trying."""

from functools import cached_property
from math import inf

from milpverify import tuning
from milpverify.bounding.branch import Branch
from milpverify.bounding.semidefinite.plan import make_plan, step_seconds


class Tree:
    """Shared by the nodes under a `top` branch, which have taken `seconds` and closed the share `done` of it.

    Semidefinite bounds do most good at the top. If they turn out to help, the search starts again from
    there, and the tree `is_replaced`: its other nodes are then covered, and are dropped in their turn.
    """

    def __init__(self, top: Branch) -> None:
        self.top, self.seconds, self.done = top, 0.0, 0.0
        self.trials, self.is_replaced = 0, False
        self._least_seconds = tuning.FIRST_LOW_RANK_STEPS * step_seconds(top.base.relaxation)

    @cached_property
    def trial_seconds(self) -> float:
        """What a first round of semidefinite bounds would take."""
        plan = make_plan(self.top.base.relaxation)
        targets = int(self.top.unstable.sum())
        return plan.first_seconds + min(targets * plan.target_seconds, tuning.ROUND_SECONDS)

    @property
    def is_worth_trying(self) -> bool:
        """Whether they should come first, where they have helped with another tree of the same query."""
        return bool(self.top.unstable.sum() > tuning.SEMIDEFINITE_UNSTABLE and self.trial_seconds < inf)

    @property
    def is_due(self) -> bool:
        """Whether the linear search has taken so long, and has so much left, that they should have a try."""
        if self.done >= 1 or self.seconds < self._least_seconds:
            return False
        is_long = (
            self.seconds * (1 - self.done) > tuning.SEMIDEFINITE_ROUNDS_AHEAD * self.trial_seconds * self.done
        )
        return (
            is_long
            and self.seconds
            > tuning.SEMIDEFINITE_PATIENCE * tuning.PATIENCE_GROWTH**self.trials * self.trial_seconds
        )
