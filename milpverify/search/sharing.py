"""When a search bounds its root by the semidefinite relaxation, for all of its disjuncts at once."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from math import inf

from milpverify import clock, tuning
from milpverify.bounding.root import Root
from milpverify.bounding.semidefinite.ranges import Sweep
from milpverify.search.incumbent import Incumbent


class Sharing:
    """Left to itself, each disjunct would find much the same bounds on the early layers.

    `last_gain` is when the pass last worked to some purpose. `linear_floor` is the margins' lower bounds
    from before it.
    """

    def __init__(self, root: Root, incumbent: Incumbent) -> None:
        self.root, self.incumbent = root, incumbent
        self.began, self.last_gain, self._is_due = clock.now(), -inf, False
        self.linear_floor = root.bounds.low[root.view.margins].copy()

    @cached_property
    def _sweep(self) -> Sweep:
        root = self.root
        margins = root.margins_of(root.margin_bounds() < inf)
        return Sweep(root.view, root.bounds, root.balls, margins, tuning.SHARING_STEPS)

    @property
    def is_possible(self) -> bool:
        """In a sparse ball, a branch gains more by halving its inputs."""
        root = self.root
        return not root.is_shallow and min(root.balls.l0, root.balls.l1) == inf

    @property
    def is_due(self) -> bool:
        """Once it is, it stays so."""
        if not self._is_due and self.incumbent.trials.helped and self._would_pay():
            self._is_due = True
        return self._is_due

    def run(self, stop: Callable[[], bool]) -> bool:
        """Tighten the root. False if that was stopped, and is to go on later."""
        sweep, threads = self._sweep, self.incumbent.settings.threads

        def is_futile() -> bool:
            return sweep.decided_share(tuning.SHARING_WINDOW) < tuning.SHARING_DECIDED

        with suppress(FloatingPointError):
            is_complete = sweep.run(lambda: stop() or is_futile(), threads)
            self.root.bounds, self.last_gain = sweep.result, -inf if is_futile() else clock.now()
            return is_complete or not stop()
        return True

    def _would_pay(self) -> bool:
        with suppress(FloatingPointError):
            seconds = self._sweep.seconds / self.incumbent.settings.threads
            has_waited = clock.now() - self.began > tuning.SHARING_PATIENCE * seconds
            room = tuning.SHARING_ROOM_IN_ATTACK if self.incumbent.cost else tuning.SHARING_ROOM
            return has_waited and seconds < room * self.incumbent.settings.remaining
        return False
