"""A deformation's witness, moved past the boundary by what is left of the gap."""

from dataclasses import replace

import numpy as np

from milpverify.attacks.depth import depths
from milpverify.problem import SEARCH_SHARE, WITHIN_GAP, Outcome, is_closed
from milpverify.search.deformed.costs import Objective
from milpverify.search.deformed.question import DeformedQuestion

# The parameters are moved by these shares of their distance from the identity, all together and one by one.
SHARES = np.geomspace(1e-7, 1, 71)


def cleared(question: DeformedQuestion, objective: Objective, outcome: Outcome, gap: float) -> Outcome:
    """The outcome of a search to half of the gap, with the deepest nearby witness that the rest allows."""
    if outcome.witness is None or outcome.upper == 0:
        return outcome
    region, found, upper = question.region, outcome.witness, outcome.upper
    closed = is_closed(outcome.lower, upper, gap, objective.resolution)
    budget = upper + max((1 - SEARCH_SHARE) * gap * upper, objective.resolution / 2)
    if closed:
        budget = min(budget, outcome.lower + WITHIN_GAP * max(gap * upper, objective.resolution))
        outcome = replace(outcome, proved=True, reason=None)

    start = np.array(list(outcome.parameters.values()))
    step, jitter = start - region.nearest, (found - region.at(start)) * region.jitters
    ways = np.vstack([step, np.diag(step), -np.diag(step)])
    tried = np.clip(np.vstack([start, *(start + SHARES[:, None, None] * ways)]), *region.ends)
    with np.errstate(all="ignore"):
        x, valid = question.place(tried, jitter)
        depth = depths(question.stacked, x, question.circuit.forward(x)).max(axis=1)
    hopeful = np.flatnonzero(valid & (objective.of(tried, x) <= budget) & (depth > depth[0]))
    for k in hopeful[np.argsort(-depth[hopeful])]:
        witness = question.replay(tried[k], jitter)
        if witness is not None and (upper := float(objective.of(tried[k], witness))) <= budget:
            return replace(outcome, witness=witness, upper=upper, parameters=region.named(tried[k]))
    return outcome
