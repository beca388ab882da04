"""The two questions, by any method: is there a violation, and which is the cheapest?"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from milpverify import clock, tuning
from milpverify.problem import Outcome, Problem, Settings
from milpverify.reasons import Reason
from milpverify.records import BOUND_METHODS
from milpverify.regions import Cost
from milpverify.search.exact import Search
from milpverify.search.frontier import Undecided
from milpverify.search.incumbent import Incumbent
from milpverify.search.minimal import Minimisation


def decide(problem: Problem, settings: Settings, abandon: Callable[[], bool] = lambda: False) -> Outcome:
    """Find a violation in a bounded region, or prove that there is none.

    The exact search treats `abandon` like its deadline, for a caller that may stop needing the answer.
    """
    if not problem.goal:
        return Outcome(proved=True)
    if settings.method == "milp":
        from milpverify.search.milp import decide_milp

        return decide_milp(problem, settings)
    if settings.method == "sdp":
        settings = replace(settings, attacks=False, bounds="crown", conditioning=True, semidefinite=True)
    elif settings.method in BOUND_METHODS:
        settings = replace(settings, bounds=settings.method)
    incumbent = Incumbent(problem.simplified(), None, settings)
    search = Search(incumbent, lambda: problem.region)
    if settings.method in BOUND_METHODS and search.frontier.items:
        if settings.remaining > 0:
            return incumbent.outcome(False, Reason.TOO_LOOSE, settings.method)
        return incumbent.outcome(reason=Reason.TIMED_OUT)

    def is_hopeless() -> bool:
        """An incomplete method seeks no witness, so one open disjunct ends it."""
        return settings.only_bounds and search.doubt is not None

    done = search.run(
        lambda: incumbent.settled or clock.now() >= settings.deadline or abandon() or is_hopeless()
    )
    if incumbent.settled:
        return incumbent.outcome()
    doubt = search.frontier.undecided if done or is_hopeless() else Undecided(Reason.TIMED_OUT)
    return incumbent.outcome(False, *doubt) if doubt else incumbent.outcome(proved=True)


def minimize(problem: Problem, cost: Cost, settings: Settings) -> Outcome:
    """Find the cheapest violation in a region, or prove that there is none."""
    if not problem.goal:
        return Outcome(proved=True, lower=np.inf)
    if settings.method == "exact":
        return Minimisation(problem.simplified(), cost, settings).run()
    if settings.method == "milp":
        from milpverify.search.milp import minimize_milp

        return minimize_milp(problem, cost, settings)
    incumbent = Incumbent(problem.simplified(), cost, replace(settings, attacks=True))
    if settings.method == "heuristic":
        incumbent.attack(effort=tuning.HEURISTIC_EFFORT)
    else:
        from milpverify.attacks.classic import classic_attack

        incumbent.offer(classic_attack(settings.method, problem, cost, settings.deadline))
    reason = Reason.NO_ATTACK if incumbent.witness is None else Reason.NO_LOWER_BOUND
    return incumbent.outcome(False, reason, settings.method)
