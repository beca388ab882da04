"""The cheapest attack: find a good one, then prove that the ball just inside it holds no violation."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf

import numpy as np

from milpverify import clock, tuning
from milpverify.attacks.heuristic import looks_robust
from milpverify.bounding.root import out_of_reach
from milpverify.network.structured import StructuredCircuit
from milpverify.problem import Outcome, Problem, Settings
from milpverify.reasons import Reason
from milpverify.regions import Cost
from milpverify.search.climb import LARGEST_RADIUS, next_attempt
from milpverify.search.exact import Search
from milpverify.search.frontier import Undecided
from milpverify.search.growth import Radii, grow
from milpverify.search.incumbent import Incumbent


class Minimisation:
    """Under a count, `changes` is the number of inputs that a ball lets change. Otherwise it is None."""

    def __init__(self, problem: Problem, cost: Cost, settings: Settings) -> None:
        self.problem, self.cost, self.settings = problem, cost, settings
        self.incumbent = Incumbent(problem, cost, settings)
        self.began, self.doubt = clock.now(), Undecided(Reason.TIMED_OUT)
        self.lower_seconds = 0.0  # what the proof of the lower bound took

    def run(self) -> Outcome:
        incumbent = self.incumbent
        incumbent.offer(self.problem.accept(self.problem.region.nearest))
        if incumbent.upper > 0 and not looks_robust(self.problem):
            incumbent.attack()
        finished = incumbent.upper == 0 or (self._by_count() if self.cost.count else self._by_norm(None))
        if not finished:
            return incumbent.outcome(False, *self.doubt)
        if incumbent.witness is None:
            incumbent.lower = inf
            return incumbent.outcome(proved=True)
        incumbent.raise_lower(incumbent.target if self.cost.norm else incumbent.upper)
        closed = self.problem.closed(self.cost, self.settings.gap, incumbent.outcome())
        return incumbent.outcome(closed, Reason.NO_REPLAY)

    def _by_count(self) -> bool:
        """A point that changes k inputs costs at least k, so each k below the target is one question."""
        region, incumbent = self.problem.region, self.incumbent
        most = min(region.l0, int(((region.low < region.centre) | (region.high > region.centre)).sum()))
        if incumbent.witness is None and self._unreachable():
            return True
        for changes in count():
            if changes > most or changes >= (incumbent.target if self.cost.norm else incumbent.upper):
                break
            if not self._by_norm(changes):
                return False
            incumbent.raise_lower(min(changes + 1, incumbent.target if self.cost.norm else inf))
        return True

    def _unreachable(self) -> bool:
        """Whether the whole region is soon shown to hold no violation, which saves trying every count."""
        incumbent, until = self.incumbent, clock.now() + self.settings.remaining / 2
        search = Search(incumbent, lambda: self.problem.region)
        return search.run(lambda: incumbent.witness is not None or clock.now() > until) and not search.doubt

    def _by_norm(self, changes: int | None) -> bool:
        """Empty the ball of the incumbent's target, starting again whenever that has shrunk a lot."""
        incumbent, region = self.incumbent, self.problem.region
        if incumbent.witness is None and not region.is_bounded:
            if not self._grow(changes):
                return False
            if incumbent.witness is None:
                return True
        paid = changes or 0
        if incumbent.witness is not None and changes is None:
            self._climb_first()
        while self.settings.remaining > 0:
            if incumbent.upper <= paid:
                return True
            began_at = incumbent.target - paid

            def stale(began_at: float = began_at) -> bool:
                if self.cost.norm is None:
                    return incumbent.upper <= paid
                return incumbent.target - paid < tuning.RESTART_SHARE * began_at

            search = Search(
                incumbent, lambda: self.cost.ball(region, incumbent.target, changes), follows=True
            )
            if self._finish(search, stale, changes) and not (search.doubt and stale()):
                if search.frontier.undecided:
                    self.doubt = search.frontier.undecided
                    seconds = min(self.settings.remaining, tuning.FIRST_LOWER_SECONDS)
                    self._raise_lower(changes, clock.now() + seconds)
                return not search.doubt
        return False

    def _climb_first(self) -> None:
        """In a structured circuit the full ball's root can take all of the time, so smaller ones go first."""
        circuit, incumbent = self.problem.circuit, self.incumbent
        if not isinstance(circuit, StructuredCircuit):
            return
        from milpverify.search.structured import find_scale

        failed = find_scale(circuit, incumbent, partial(self.cost.ball, self.problem.region, changes=None))
        if incumbent.lower < tuning.HOPELESS_SHARE * incumbent.upper:
            incumbent.attack(is_urgent=True)
        else:
            self._raise_lower(None, self.settings.deadline, tuning.NEAR_SHARE, tuning.SCALE_RATIO**2 * failed)

    def _finish(self, search: Search, stale: Callable[[], bool], changes: int | None) -> bool:
        """Run a search, and spare some time for the lower bound if it drags on."""
        deadline, limit = self.settings.deadline, self.settings.deadline - self.began

        def run_until(moment: float) -> bool:
            return search.run(lambda: stale() or clock.now() >= moment)

        if self.incumbent.lower <= (changes or 0):
            pause = min(tuning.FIRST_LOWER_SECONDS, limit / 4)
            if run_until(self.began + pause) or stale():
                return not search.frontier.items
            self._raise_lower(changes, clock.now() + pause / 10)
            self.incumbent.anneal()
        total = left = search.left
        untouched = search.untouched
        # Under a count the lower bound comes from a larger ball, which may never get near the minimum.
        for turn, share in enumerate(tuning.SEARCH_CHECKS if changes is None else ()):
            resumed = clock.now()
            if run_until(self.began + share * limit) or stale():
                return not search.frontier.items
            # The hardest disjunct may be yet to come, so closing others counts only at a pace that finishes.
            needed = tuning.LEAST_PACE * search.left if search.untouched < untouched else 0
            is_judged = turn and search.sharing.last_gain < resumed
            if is_judged and left - search.left < max(needed, tuning.LEAST_HEADWAY):
                self._raise_lower(changes, deadline, tuning.NEAR_SHARE)
            left, untouched = search.left, search.untouched
        if run_until(self.began + (1 - tuning.LAST_LOWER_SHARE) * limit) or stale():
            return not search.frontier.items
        if search.left > total / 3:
            self._raise_lower(changes, deadline)
        return run_until(deadline)

    def _proves(self, changes: int | None, cost: Callable[[], float], until: float = inf) -> bool:
        """Whether it is shown by then that nothing up to a cost violates. The cost may fall meanwhile."""
        incumbent, region = self.incumbent, self.problem.region
        search = Search(incumbent, lambda: self.cost.ball(region, cost(), changes), until=until)
        until = min(until, self.settings.deadline)
        done = search.run(lambda: incumbent.upper <= cost() or bool(search.doubt) or clock.now() >= until)
        return done and not search.doubt and incumbent.upper > cost()

    def _ceiling(self, changes: int | None) -> float:
        """The largest radius that is in question."""
        region = self.problem.region
        return min(self.incumbent.target, float(self.cost.of(region, region.farthest))) - (changes or 0)

    def _raise_lower(
        self, changes: int | None, until: float, enough: float = 1.0, ceiling: float = inf
    ) -> None:
        """Prove larger and larger balls, until one is the share `enough` of the largest in question."""
        if self.cost.norm is None:
            return
        incumbent, paid = self.incumbent, changes or 0
        while (now := clock.now()) < (until if incumbent.lower > paid else self.settings.deadline):
            proved = max(incumbent.lower - paid, 0)
            attempt = next_attempt(proved, min(ceiling, self._ceiling(changes)), self.lower_seconds, until)
            if attempt is None or proved > enough * self._ceiling(changes):
                return
            # Every count from this one up is covered by the ball that leaves the count free.
            if self._proves(None, attempt.radius, attempt.until):
                self.lower_seconds = clock.now() - now
                incumbent.raise_lower(min(paid + attempt.radius(), incumbent.target))
            else:
                ceiling = attempt.top + (attempt.top - proved) / 3  # With more time it may yet be passed.

    def _grow(self, changes: int | None) -> bool:
        """Search ever larger balls of an unbounded region. True with a witness, or if none can exist."""
        incumbent, region = self.incumbent, self.problem.region
        if out_of_reach(self.problem):
            return True

        def search(radius: float) -> Outcome:
            proved = self._proves(changes, lambda: (changes or 0) + radius)
            if proved and changes is None:
                incumbent.raise_lower(radius)
            return Outcome(proved, reason=Reason.UNBOUNDED)

        first = tuning.FIRST_RADIUS * (float(np.abs(region.centre * region.weights).max()) or 1.0)
        radii = Radii(first, LARGEST_RADIUS / tuning.GROWTH, lambda radius, _: radius * tuning.GROWTH)
        if grow(incumbent, search, radii).reason is Reason.UNBOUNDED and incumbent.witness is None:
            self.doubt = Undecided(Reason.UNBOUNDED)
        return incumbent.witness is not None
