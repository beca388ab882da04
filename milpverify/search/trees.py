"""The account that a disjunct's search keeps, to know when semidefinite bounds are worth trying."""

from functools import cached_property
from math import inf

from milpverify import tuning
from milpverify.bounding.branch import Branch
from milpverify.bounding.semidefinite.plan import make_plan, step_seconds
from milpverify.bounding.vertices import has_vertices


class Tree:
    """Shared by the nodes under a `top` branch, which have taken `seconds` and closed the share `done` of it.

    Semidefinite bounds do most good at the top. If they turn out to help, the search starts again from
    there, and the tree `is_replaced`: its other nodes are then covered, and are dropped in their turn.
    """

    def __init__(self, top: Branch, helped_before: bool) -> None:
        self.top, self.seconds, self.done = top, 0.0, 0.0
        self.trials, self.is_replaced = 0, False
        self._is_expected = helped_before and int(top.unstable.sum()) > tuning.SEMIDEFINITE_UNSTABLE
        self._least_seconds = tuning.FIRST_LOW_RANK_STEPS * step_seconds(top.base.relaxation)

    @cached_property
    def trial_seconds(self) -> float:
        """What a first round of semidefinite bounds would take."""
        plan = make_plan(self.top.base.relaxation)
        targets = int(self.top.unstable.sum())
        return plan.first_seconds + min(targets * plan.target_seconds, tuning.ROUND_SECONDS)

    @property
    def begins_with_trial(self) -> bool:
        """They go first where they have helped another tree, unless facets from vertices may do better."""
        return (
            self._is_expected and not has_vertices(self.top.view, self.top.balls) and self.trial_seconds < inf
        )

    @property
    def is_thorough(self) -> bool:
        """Whether the next trial bounds the neurons too, even if it gains little on the margin alone."""
        return self.trials > 0 or self.begins_with_trial

    @property
    def is_due(self) -> bool:
        """Whether the linear search has taken so long, and has so much left, that they should have a try."""
        if self.done >= 1 or self.seconds < self._least_seconds:
            return False
        patience = tuning.SEMIDEFINITE_PATIENCE * tuning.PATIENCE_GROWTH**self.trials
        if self._is_expected and not self.trials:
            return self.trial_seconds < inf
        is_long = (
            self.seconds * (1 - self.done) > tuning.SEMIDEFINITE_ROUNDS_AHEAD * self.trial_seconds * self.done
        )
        return is_long and self.seconds > patience * self.trial_seconds
