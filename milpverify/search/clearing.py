"""Witnesses that clear the boundary. A search ends on it, where another runtime may round the other way."""

from dataclasses import replace
from math import inf

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats
from milpverify.attacks.classic import ATTACKS
from milpverify.attacks.deepening import Deepening
from milpverify.attacks.depth import deeper, is_tie, noise
from milpverify.problem import (
    SEARCH_SHARE,
    WITHIN_GAP,
    WITNESS_ROUNDINGS,
    Outcome,
    Problem,
    Settings,
    is_closed,
)
from milpverify.regions import Cost
from milpverify.search.solve import decide, minimize

# The noise is how far another runtime may move a score. A witness that is no deeper than that is a tie.
# A witness that costs nothing to move is left alone once it is this many times as deep as the noise.
COMFORTABLE = 100
# A search past a tie looks for points that are this many times as deep as the noise.
PAST_TIE = 2
# Seconds that linear programs may take past the deadline, and the least that a search past a tie is given.
OVERTIME, TIE_SECONDS = 0.1, 1.0


def decide_clearly(problem: Problem, settings: Settings) -> Outcome:
    """`decide`, with a witness that is no tie if one is found in the region."""
    began, outcome = clock.now(), decide(problem, settings)
    if outcome.witness is None:
        return outcome
    return replace(outcome, witness=_past_tie(deepened(problem, outcome.witness, settings), settings, began))


def minimize_clearly(problem: Problem, cost: Cost, settings: Settings) -> Outcome:
    """`minimize` to half of the gap, with the other half spent on the witness's margin."""
    began, gap = clock.now(), settings.gap
    outcome = minimize(problem, cost, replace(settings, gap=SEARCH_SHARE * gap))
    witness, upper = outcome.witness, outcome.upper
    if witness is None or upper == 0:
        return outcome
    closed = outcome.proved or problem.closed(cost, gap, outcome)
    paid = float(Cost(cost.count, None).of(problem.region, witness))
    budget = upper / (1 - (1 - SEARCH_SHARE) * gap) if upper > paid else upper
    if closed:
        budget = max(upper, min(budget, outcome.lower / (1 - WITHIN_GAP * gap)))
    deepening = _deepen(Deepening(problem, cost, witness, budget), settings)
    witness = deepening.witness
    if deepening.is_tie:
        if not (closed and is_closed(outcome.lower, upper, gap, 0)):
            # The bracket is wider than the gap in any case, so a few more roundings give up nothing.
            rounding = WITHIN_GAP * WITNESS_ROUNDINGS * problem.rounding_cost(cost, witness)
            budget = max(budget, (outcome.lower if closed else upper) + rounding)
            deepening = _deepen(Deepening(problem, cost, witness, budget), settings)
            witness = deepening.witness
        # A witness that gained all that the budget promised was not held back, so no search would do better.
        if not (deepening.is_done and deepening.wanted > 0):
            witness = _past_tie(deepening, settings, began)
    upper = float(cost.of(problem.region, witness))
    cleared = replace(outcome, witness=witness, upper=upper)
    if not closed:
        return cleared
    return replace(cleared if problem.closed(cost, gap, cleared) else outcome, proved=True, reason=None)


def deepened(problem: Problem, witness: Floats, settings: Settings) -> Deepening:
    """The witness, moved further into its goal within the region. A sample that is a clear one stays."""
    deepening = Deepening(problem, None, witness, inf)
    is_clear_sample = np.array_equal(witness, problem.region.centre) and not deepening.is_tie
    return deepening if is_clear_sample else _deepen(deepening, settings)


def _deepen(deepening: Deepening, settings: Settings) -> Deepening:
    if deepening.wanted == inf:
        deepening.wanted = COMFORTABLE * deepening.noise
    if not deepening.is_done:
        deepening.lengthen()
    if not deepening.is_done and settings.method not in ATTACKS:  # A classic attack is never polished.
        deepening.solve(max(settings.deadline, clock.now() + OVERTIME))
    return deepening


def _past_tie(deepening: Deepening, settings: Settings, began: float) -> Floats:
    """Search all that the budget allows for a witness that is no tie, for as long again as the search took.

    A tie may lie on a plateau, or on inputs that can go no further, while a clear violation lies elsewhere.
    """
    problem, cost, witness, budget = deepening.problem, deepening.cost, deepening.witness, deepening.budget
    if settings.method not in ("exact", "milp") or not deepening.is_tie:
        return witness
    circuit, region, now = problem.circuit, problem.region, clock.now()
    # Where every score is 0 there is no noise to go by, and the sample's own scores set the scale.
    scale = max(
        deepening.noise, noise(circuit, problem.epsilon, region.centre, circuit.forward(region.centre))
    )
    if cost:
        changes = int(np.count_nonzero(witness - region.centre)) if cost.count else None
        region = cost.ball(region, budget - problem.rounding_cost(cost, witness), changes)

    def accept(candidate: Floats) -> Floats | None:
        found = problem.accept(candidate)
        if found is None or (cost and cost.of(region, found) > budget):
            return None
        return None if is_tie(circuit, problem.stacked, problem.epsilon, found) else found

    goal = tuple(deeper(conjunction, PAST_TIE * scale) for conjunction in problem.goal)
    deadline = min(settings.deadline, now + max(now - began, TIE_SECONDS))
    clear = replace(problem, region=region, goal=goal, accept=accept)
    found = decide(clear, Settings(deadline=deadline, threads=settings.threads)).witness
    return witness if found is None else found
