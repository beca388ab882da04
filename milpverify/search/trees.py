"""The account that a disjunct's search keeps, to know when semidefinite bounds are worth trying."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from milpverify import clock, tuning
from milpverify.bounding.branch import Branch
from milpverify.bounding.semidefinite.plan import Plan, make_plan, step_seconds
from milpverify.bounding.vertices import has_vertices


@dataclass
class Trials:
    """How a query's trials have gone: whether the last one `helped`, and the seconds of all that did not."""

    helped: bool = False
    wasted: float = 0.0
    began: float = field(default_factory=lambda: clock.now())

    @property
    def are_affordable(self) -> bool:
        return self.wasted <= tuning.WASTED_SHARE * (clock.now() - self.began)


class Tree:
    """Shared by the nodes under a `top` branch, which have taken `seconds` and closed the share `done` of it.

    Semidefinite bounds do most good at the top. A trial bounds the margin there, and goes on to a round on
    the neurons if that gains enough. If the round helps, the search starts again from there, and the tree
    `is_replaced`: its other nodes are then covered, and are dropped in their turn.
    """

    def __init__(self, top: Branch, history: Trials) -> None:
        self.top, self.history, self.seconds, self.done = top, history, 0.0, 0.0
        self.is_replaced, self.in_trial = False, threading.Lock()
        self._trials, self._was_probed = 0, False
        self._is_expected = history.helped and int(top.unstable.sum()) > tuning.SEMIDEFINITE_UNSTABLE
        self._least_seconds = tuning.FIRST_LOW_RANK_STEPS * step_seconds(top.base.relaxation)
        if not self._is_expected:
            self._least_seconds = max(self._least_seconds, tuning.SEMIDEFINITE_DELAY)

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self.top.base.relaxation)

    @cached_property
    def trial_seconds(self) -> float:
        """What a trial with its round would take."""
        round_seconds = int(self.top.unstable.sum()) * self._plan.target_seconds(tuning.LOW_RANK_STEPS)
        return self._plan.first_seconds + min(round_seconds, tuning.ROUND_SECONDS)

    @property
    def begins_with_trial(self) -> bool:
        """They go first where they have helped another tree, unless facets from vertices may do better."""
        return (
            self._is_expected and not has_vertices(self.top.view, self.top.balls) and self.trial_seconds < inf
        )

    def take_trial(self) -> float | None:
        """None, unless a trial is due. Its round is then wanted if the margin lacks under this share as much.

        A probe comes early, since the margin alone is cheap, and asks for a great gain.
        """
        if self.begins_with_trial and not self._trials:
            self._trials += 1
            return inf
        if self.done >= 1 or self.seconds < self._least_seconds or not self.history.are_affordable:
            return None
        if self.top.unstable.sum() <= tuning.TRIAL_UNSTABLE:
            return None
        if self._is_slow:
            self._trials += 1
            return inf if self._trials > 1 else tuning.SEMIDEFINITE_GAIN
        patience = tuning.PROBE_PATIENCE * self._plan.first_seconds
        if self._trials or self._was_probed or self.seconds < patience:
            return None
        self._was_probed = True
        return tuning.PROBE_GAIN

    def note_trial(self, replaces: bool, helped: bool, seconds: float) -> None:
        """A trial `replaces` the tree without having `helped` if linear bounds did the work in it."""
        self.is_replaced, self.history.helped = replaces, helped
        self.history.wasted += 0 if helped else seconds

    @property
    def _is_slow(self) -> bool:
        """Whether the linear search has taken so long, and has so much left, that a round would pay."""
        if self._is_expected and not self._trials:
            return self.trial_seconds < inf
        patience = tuning.SEMIDEFINITE_PATIENCE * tuning.PATIENCE_GROWTH**self._trials
        done = min(self.done, tuning.TRUSTED_SHARE)
        is_long = self.seconds * (1 - done) > tuning.SEMIDEFINITE_ROUNDS_AHEAD * self.trial_seconds * done
        return is_long and self.seconds > patience * self.trial_seconds
