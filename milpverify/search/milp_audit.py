"""Close calls: a branch and bound in which every pruning is proved from the LP's duals.

A MILP solver's bound is good to about 1e-7 of the variables' ranges. This is good to the rounding of
float64 but is slower, so it runs only where the solver's margin is too near 0 to be trusted.
"""

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.attacks.incumbent import BestWitness
from milpverify.bounding.methods import Evidence
from milpverify.encodings.query import BoundedQuery, Encoding
from milpverify.problem import Accept, Effort, Outcome, Settings
from milpverify.reasons import Reason
from milpverify.search.frontier import Closed, Frontier, Split, Step, Undecided
from milpverify.search.milp_witness import nudge, relaxed, solve_refined
from milpverify.solvers.model import proves_infeasible, safe_bound


def audit(query: BoundedQuery, accept: Accept, deadline: float) -> Outcome:
    """A cell is the lower and the upper bounds of the model's binaries, as the two rows of an array."""
    encoding, best = Encoding(query, negligible=0.0).approximated(), BestWitness(None, Settings())
    model, binaries = encoding.model, np.flatnonzero(encoding.model.integer)
    frontier = Frontier([np.stack([model.low[binaries], model.high[binaries]])])

    def step(cell: Floats) -> Step[Floats]:
        low, high = model.low[binaries], model.high[binaries] = cell
        solution = solve_refined(encoding, solver, deadline)
        if solution.status == "timeout":
            return Undecided(Reason.TIMED_OUT)
        status, duals = solution.status, solution.duals
        is_positive = status == "optimal" and duals is not None and safe_bound(model, duals) > 0
        if is_positive or (status == "infeasible" and proves_infeasible(model, duals)):
            return Closed(Evidence("highs", duals=duals))
        if (low == high).all():
            best.offer(None if solution.x is None else nudge(encoding, solution.x, accept, deadline))
            return Undecided(Reason.SOLVER_FAILED if solution.detail else Reason.NO_REPLAY, solution.detail)
        # The most fractional binary is fixed, and the side that it leans to is searched first.
        values = low if solution.x is None else solution.x[binaries]
        split = np.where(low < high, np.abs(values - 0.5), np.inf).argmin()
        best.count(Effort(splits=1))
        here, leans = np.arange(len(binaries)) == split, values[split] >= 0.5
        return Split([np.where(here, side, cell) for side in (not leans, leans)])

    def stop() -> bool:
        timed_out = frontier.undecided == Undecided(Reason.TIMED_OUT)
        return best.settled or timed_out or frontier.given_up >= tuning.AUDIT_OPEN_CELLS

    with relaxed(model) as solver:
        done = frontier.run(step, 1, stop)
    if best.settled or frontier.undecided is None:
        return best.outcome(proved=done and not best.settled)
    return best.outcome(False, *frontier.undecided)
