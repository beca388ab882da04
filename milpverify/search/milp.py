"""The reference method: interval and DeepPoly bounds, one big-M model, a solver, and nothing else.

No solver's word for "infeasible" is taken as a proof. Every model here is known to have a solution,
so a proof is always a bound on an optimum, and "infeasible" is numerical trouble.
"""

from dataclasses import replace
from math import ceil, inf

import numpy as np

from milpverify import tuning
from milpverify.allowances import BOUND_ERROR, CLEAR_MARGIN
from milpverify.attacks.incumbent import BestWitness
from milpverify.encodings.query import BoundedQuery, Encoding, bound_query, costing_at_most, is_empty
from milpverify.problem import Effort, Outcome, Problem, Settings
from milpverify.reasons import Reason
from milpverify.regions import Cost, Region
from milpverify.search.growth import Radii, grow
from milpverify.search.milp_audit import audit
from milpverify.search.milp_witness import nudge
from milpverify.solvers.choice import find_solver
from milpverify.solvers.model import Solution


def decide_milp(problem: Problem, settings: Settings) -> Outcome:
    """Prove that nothing in the region meets the goal, or find a witness."""
    find_solver(settings.solver)
    query = _bound(problem, problem.region, settings)
    if query is None or not query.disjuncts:
        return Outcome(proved=True, effort=Effort(query.unstable if query else 0))
    if not query.is_finite:
        return Outcome(reason=Reason.OVERFLOW if settings.remaining > 0 else Reason.TIMED_OUT)
    encoding = Encoding(query).approximated()
    effort = Effort(query.unstable, int(encoding.model.integer.sum()))
    while True:
        solution = _solve(encoding, settings, target=-CLEAR_MARGIN, cutoff=CLEAR_MARGIN)
        if solution.bound > CLEAR_MARGIN:
            return Outcome(proved=True, effort=effort)
        rows = len(encoding.model.row_low)
        if solution.x is not None and solution.objective <= CLEAR_MARGIN:
            witness = nudge(encoding, solution.x, problem.accept, settings.deadline)
            if witness is not None:
                return Outcome(witness=witness, effort=effort)
            encoding.refine(solution.x)
        if solution.status == "timeout":
            return Outcome(reason=Reason.TIMED_OUT, effort=effort)
        if len(encoding.model.row_low) == rows:
            outcome = audit(query, problem.accept, settings.deadline)
            return replace(outcome, effort=effort + outcome.effort)


def minimize_milp(problem: Problem, cost: Cost, settings: Settings) -> Outcome:
    """The cheapest witness: a ball grows until it holds one, and the cost is then minimised in it."""
    find_solver(settings.solver)
    region = problem.region
    if _dismissed(problem, region, settings):
        return Outcome(proved=True, lower=inf)
    best = BestWitness(problem.price(cost), settings)
    best.offer(problem.accept(region.nearest))
    best.raise_lower(float(_measure(cost).of(region, region.nearest)))
    if best.witness is None and (grown := _grow(problem, cost, best)).witness is None:
        return grown
    return _descend(problem, cost, best)


def _bound(problem: Problem, region: Region, settings: Settings) -> BoundedQuery | None:
    """None where there is nothing to bound."""
    if not problem.goal or is_empty(region):
        return None
    method = "interval" if settings.bounds == "interval" else "deeppoly"
    return bound_query(problem.circuit.written, region, problem.goal, method, settings.deadline)


def _dismissed(problem: Problem, region: Region, settings: Settings) -> bool:
    query = _bound(problem, region, settings)
    return query is None or not query.disjuncts


def _solve(encoding: Encoding, settings: Settings, **stops: float) -> Solution:
    deadline = settings.deadline - min(tuning.MILP_RESERVE * max(settings.remaining, 0.0), 1.0)
    solution = find_solver(settings.solver)(encoding.model, deadline, threads=settings.threads, **stops)
    if solution.status in ("optimal", "stopped", "timeout") and solution.bound < inf:
        return solution
    return Solution("failed", detail=solution.detail or f"it called a solvable model {solution.status}")


def _measure(cost: Cost) -> Cost:
    """What the growing ball limits. Until the descent, `lower` is a bound on this alone."""
    return Cost(True, None) if cost.count else cost


def _grow(problem: Problem, cost: Cost, best: BestWitness) -> Outcome:
    """Decide ever larger balls, until one holds a witness or covers the region."""
    region, measure, settings = problem.region, _measure(cost), best.settings
    widest = min(float(measure.of(region, region.farthest)), region.l0 if cost.count else inf)
    # Past this radius the sample itself is lost in the rounding of the step.
    horizon = (1 + float(measure.of(region, region.centre * 0))) / problem.epsilon

    def ball(radius: float) -> Region:
        norm = cost.norm or "linf"
        return region if radius >= widest else region.within("l0" if cost.count and radius else norm, radius)

    def search(radius: float) -> Outcome:
        outcome = decide_milp(replace(problem, region=ball(radius)), settings)
        best.count(outcome.effort)
        best.offer(outcome.witness)
        if outcome.proved:
            best.raise_lower(inf if radius >= widest else radius + cost.count)
        endless = widest == inf and outcome.reason not in (Reason.TIMED_OUT, Reason.SOLVER_FAILED)
        return replace(outcome, reason=Reason.UNBOUNDED) if endless else outcome

    def widen(radius: float, proved: bool) -> float:
        if cost.count:
            return max(ceil(radius * tuning.MILP_GROWTH), 1)
        return radius * (tuning.MILP_GROWTH if proved else tuning.GROWTH)

    # The first ball is the largest that bounds alone dismiss.
    first, smallest = 0.0 if cost.count else min(1.0, widest), problem.epsilon**4
    while first > smallest and settings.remaining > 0 and not _dismissed(problem, ball(first), settings):
        first /= tuning.GROWTH
    last = horizon if widest == inf else widest
    return grow(best, search, Radii(first, last, widen, usual=min(1.0, widest)))


def _descend(problem: Problem, cost: Cost, best: BestWitness) -> Outcome:
    """Minimise the cost over the ball that the witness bounds, in a new model whenever that shrinks a lot.

    While it is `eager`, the solver stops at the first point that is cheap enough for a new model.
    """
    settings, fewest, budget, eager, depths = best.settings, best.lower, inf, True, [1e-3, 1e-6]
    while not problem.closed(cost, settings.gap, best.outcome()):
        if best.upper <= tuning.MILP_RESTART_SHARE * budget:
            budget = best.upper
            query = _bound(problem, costing_at_most(problem.region, cost, budget, fewest), settings)
            if query is None or not query.disjuncts:
                return best.outcome(reason=Reason.NO_REPLAY)
            if not query.is_finite:
                return best.outcome(reason=Reason.OVERFLOW if settings.remaining > 0 else Reason.TIMED_OUT)
            encoding = Encoding(query, cost).approximated()
            best.count(Effort(query.unstable, int(encoding.model.integer.sum())))
        model, before, rows = encoding.model, best.upper, len(encoding.model.row_low)
        target = tuning.MILP_RESTART_SHARE * budget if eager else -inf
        cutoff = best.upper * (1 - settings.gap / 2)
        solution = _solve(encoding, settings, gap=settings.gap / 4, target=target, cutoff=cutoff)
        if solution.x is not None:
            best.offer(nudge(encoding, solution.x, problem.accept, settings.deadline))
            encoding.refine(solution.x)
        # A model that asks for a margin below zero leaves out violations, so it proves nothing.
        if whole_goal := model.high[encoding.margin] == 0:
            lower = solution.bound - BOUND_ERROR * budget
            if lower > best.upper * (1 + settings.gap):
                return best.outcome(reason=Reason.CONTRADICTED)
            best.raise_lower(lower if cost.norm else float(np.ceil(lower)))
        if problem.closed(cost, settings.gap, best.outcome()):
            break
        if solution.status == "timeout":
            return best.outcome(reason=Reason.TIMED_OUT)
        if solution.status == "failed":
            reason = Reason.SOLVER_FAILED if whole_goal else Reason.NO_REPLAY
            return best.outcome(False, reason, solution.detail)
        if best.upper - best.lower <= 4 * BOUND_ERROR * budget:
            return best.outcome(reason=Reason.GAP_TOO_FINE)
        if best.upper < before or len(model.row_low) > rows:
            continue
        if eager and solution.status == "stopped":
            eager = False
        elif depths:
            # The optimum's pattern only touches the goal. Look in all patterns for a point well inside.
            model.high[encoding.margin] = -depths.pop()
        else:
            return best.outcome(reason=Reason.NO_REPLAY)
    return replace(best.outcome(proved=True), lower=min(best.lower, best.upper))
