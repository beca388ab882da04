"""The reference method: interval and DeepPoly bounds, one big-M model, a solver, and nothing else.

No solver's word for "infeasible" is taken as a proof. Every model here is known to have a solution,
so a proof is always a bound on an optimum, and "infeasible" is numerical trouble.
"""

from dataclasses import replace
from math import ceil, inf

import numpy as np

from milpverify.arrays import Floats
from milpverify.encodings.query import Encoding, Query, bound_query, costing_at_most, is_empty
from milpverify.encodings.steps import nearest
from milpverify.problem import TIMED_OUT, Effort, Outcome, Problem, Settings
from milpverify.regions import Cost, Region
from milpverify.search.milp_audit import audit
from milpverify.search.milp_witness import nudge
from milpverify.solvers.choice import find_solver
from milpverify.solvers.model import Solution

# A solver's margin is believed beyond this, which is 100 times its tolerances on the scaled model.
CLEAR_MARGIN = 1e-5
# The share by which a solver's bound on a cost is lowered, for those same tolerances.
BOUND_ERROR = 1e-6
# The radius grows by this factor. The last model is that much too wide, which loosens its big-Ms.
GROWTH = 1.5
# An incumbent this much cheaper than the last one is worth new bounds and a new model.
RESTART = 0.8
# The share of the time that is kept for making a witness of the solver's last incumbent.
RESERVE = 0.03

NO_BOUNDS = "the neurons have no finite bounds over this region"
NO_REPLAY = "no point as cheap as the solver's optimum replays in the model's type"


def decide_milp(problem: Problem, settings: Settings) -> Outcome:
    """Prove that nothing in the region meets the goal, or find a witness."""
    find_solver(settings.solver)
    query = _bound(problem, problem.region, settings)
    if query is None or not query.disjuncts:
        return Outcome(proved=True, effort=Effort(query.unstable if query else 0))
    if not query.is_finite:
        return Outcome(reason=NO_BOUNDS if settings.remaining > 0 else TIMED_OUT)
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
            return Outcome(reason=TIMED_OUT, effort=effort)
        if len(encoding.model.row_low) == rows:
            outcome = audit(query, problem.accept, settings.deadline)
            return replace(outcome, effort=effort + outcome.effort)


def minimize_milp(problem: Problem, cost: Cost, settings: Settings) -> Outcome:
    """The cheapest witness: a ball grows until it holds one, and the cost is then minimised in it."""
    find_solver(settings.solver)
    region = problem.region
    if _dismissed(problem, region, settings):
        return Outcome(proved=True, lower=inf)
    known = Outcome(lower=float(_measure(cost).of(region, nearest(region))))
    known = _improved(known, problem, cost, problem.accept(nearest(region)))
    if known.witness is None:
        known = _grow(problem, cost, settings, known)
    if known.witness is None:
        return known
    settings.progress(known)
    return _descend(problem, cost, settings, known)


def _bound(problem: Problem, region: Region, settings: Settings) -> Query | None:
    """None where there is nothing to bound."""
    if not problem.goal or is_empty(region):
        return None
    method = "interval" if settings.bounds == "interval" else "deeppoly"
    return bound_query(problem.circuit, region, problem.goal, method, settings.deadline)


def _dismissed(problem: Problem, region: Region, settings: Settings) -> bool:
    query = _bound(problem, region, settings)
    return query is None or not query.disjuncts


def _solve(encoding: Encoding, settings: Settings, **stops: float) -> Solution:
    deadline = settings.deadline - min(RESERVE * max(settings.remaining, 0.0), 1.0)
    solution = find_solver(settings.solver)(encoding.model, deadline, threads=settings.threads, **stops)
    if solution.status in ("optimal", "stopped", "timeout") and solution.bound < inf:
        return solution
    return Solution(
        "failed", reason=solution.reason or f"the solver called a solvable model {solution.status}"
    )


def _improved(known: Outcome, problem: Problem, cost: Cost, witness: Floats | None) -> Outcome:
    upper = inf if witness is None else float(cost.of(problem.region, witness))
    return replace(known, witness=witness, upper=upper) if upper < known.upper else known


def _measure(cost: Cost) -> Cost:
    """What the growing ball limits. Until the descent, `lower` is a bound on this alone."""
    return Cost(True, None) if cost.count else cost


def _grow(problem: Problem, cost: Cost, settings: Settings, known: Outcome) -> Outcome:
    """Decide ever larger balls, until one holds a witness or covers the region."""
    region, measure = problem.region, _measure(cost)
    farthest = np.where(region.high - region.centre > region.centre - region.low, region.high, region.low)
    widest = float(measure.of(region, farthest))
    widest = min(widest, region.l0) if cost.count else widest
    # Past this radius the sample itself is lost in the rounding of the step.
    horizon = (1 + float(measure.of(region, region.centre * 0))) / problem.epsilon

    def ball(radius: float) -> Region:
        return (
            region
            if radius >= widest
            else region.within("l0" if cost.count and radius else cost.norm or "linf", radius)
        )

    radius, reason, undecided = 0.0 if cost.count else min(1.0, widest), "", 0
    while (
        radius > problem.epsilon**4
        and settings.remaining > 0
        and not _dismissed(problem, ball(radius), settings)
    ):
        radius /= 4
    # One undecided ball may just touch the goal, and the next will cut into it.
    while undecided < 3 or (not known.lower and radius < min(1.0, widest)):
        outcome = decide_milp(replace(problem, region=ball(radius)), settings)
        known = _improved(
            replace(known, effort=known.effort + outcome.effort), problem, cost, outcome.witness
        )
        if outcome.proved and radius >= widest:
            return replace(known, proved=True, lower=inf)
        if outcome.proved:
            known = replace(known, lower=max(known.lower, radius + cost.count))
            settings.progress(known)
        reason, undecided = outcome.reason, 0 if outcome.proved else undecided + 1
        if outcome.witness is not None or radius >= widest or reason == TIMED_OUT:
            break
        if settings.remaining <= 0:
            return replace(known, reason=TIMED_OUT)
        if widest == inf and radius > horizon:
            reason = reason or f"no attack costs {radius:.3g} or less"
            break
        radius = max(ceil(radius * GROWTH), 1) if cost.count else radius * (GROWTH if outcome.proved else 4)
    if widest == inf and reason not in (None, "", TIMED_OUT):
        reason += "; an input range would let the search end"
    return replace(known, reason=reason)


def _descend(problem: Problem, cost: Cost, settings: Settings, known: Outcome) -> Outcome:
    """Minimise the cost over the ball that the witness bounds."""
    fewest, budget, eager, depths = known.lower, inf, True, [1e-3, 1e-6]
    while not problem.closed(cost, settings.gap, known):
        if known.upper <= RESTART * budget:
            budget = known.upper
            query = _bound(problem, costing_at_most(problem.region, cost, budget, fewest), settings)
            if query is None or not query.disjuncts:
                return replace(known, reason=NO_REPLAY)
            if not query.is_finite:
                return replace(known, reason=NO_BOUNDS if settings.remaining > 0 else TIMED_OUT)
            encoding = Encoding(query, cost).approximated()
            known = replace(
                known, effort=known.effort + Effort(query.unstable, int(encoding.model.integer.sum()))
            )
        model, before, rows = encoding.model, known.upper, len(encoding.model.row_low)
        target, cutoff = RESTART * budget if eager else -inf, known.upper * (1 - settings.gap / 2)
        solution = _solve(encoding, settings, gap=settings.gap / 4, target=target, cutoff=cutoff)
        if solution.x is not None:
            witness = nudge(encoding, solution.x, problem.accept, settings.deadline)
            known = _improved(known, problem, cost, witness)
            encoding.refine(solution.x)
        if model.high[encoding.margin] == 0:
            lower = solution.bound - BOUND_ERROR * budget
            if lower > known.upper * (1 + settings.gap):
                return replace(known, reason="the solver's bound contradicts a witness")
            if lower > known.lower:
                known = replace(known, lower=min(lower if cost.norm else float(ceil(lower)), known.upper))
        settings.progress(known)
        if problem.closed(cost, settings.gap, known):
            break
        if solution.status == "timeout":
            return replace(known, reason=TIMED_OUT)
        if solution.status == "failed":
            return replace(known, reason=solution.reason if model.high[encoding.margin] == 0 else NO_REPLAY)
        if known.upper - known.lower <= 4 * BOUND_ERROR * budget:
            return replace(known, reason="the gap that was asked for is finer than the solver's tolerances")
        if known.upper < before or len(model.row_low) > rows:
            continue
        if eager and solution.status == "stopped":
            eager = False
        elif depths:
            # The optimum's pattern only touches the goal. Look in all patterns for a point well inside.
            model.high[encoding.margin] = -depths.pop()
        else:
            return replace(known, reason=NO_REPLAY)
    return replace(known, proved=True, lower=min(known.lower, known.upper), reason="")
