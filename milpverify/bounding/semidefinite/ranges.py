"""Semidefinite bounds that are conditioned on nothing, for the ranges of a circuit's outputs."""

from math import inf

import numpy as np

from milpverify import clock
from milpverify.bounding.balls import Balls
from milpverify.bounding.reduction import reduce
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.bounding.semidefinite.lifting import BATCH, Lifting, Target
from milpverify.bounding.semidefinite.plan import make_plan


def semidefinite_ranges(source: Relaxation, known: Bounds, balls: Balls, deadline: float) -> Bounds:
    """Tighten the unstable neurons after the first layer, from the inputs on, and then the outputs.

    The outputs get their turn once half of the time is gone.
    """
    view = reduce(source, known, np.arange(source.size) >= source.margins.start, rescale=True)
    bounds, plan, halfway = view.carry(known), make_plan(view), (clock.now() + deadline) / 2
    if plan.proof_seconds == inf or not view.kinds.unstable(*bounds).any():
        return known
    lifting, variables = Lifting(view, bounds, plan), np.arange(view.size)
    problems = lifting.problems(balls)
    hidden = variables[view.kinds.unstable(*bounds) & (variables >= view.program.layers[2])]
    for chosen, until in ((hidden, halfway), (variables[view.margins], deadline)):
        targets = [Target(variable, sign) for variable in chosen.tolist() for sign in (1, -1)]
        for start in range(0, len(targets), BATCH):
            if clock.now() > until:
                break
            lifting.resumed.clear()  # Without a margin to condition on, each target starts afresh.
            ranges = lifting.ranges(bounds)
            for solution in lifting.solve(problems, ranges, targets[start : start + BATCH]):
                solution.target.tighten(bounds, lifting.prove(solution, ranges, balls))
    known = known.copy()
    known.low[view.origin], known.high[view.origin] = bounds.low * view.scale, bounds.high * view.scale
    return known
