"""Close calls: a branch and bound in which every pruning is proved from the LP's duals.

A MILP solver's bound is good to about 1e-7 of the variables' ranges. This is good to the rounding of
float64 but is slower, so it runs only where the solver's margin is too near 0 to be trusted.
"""

import numpy as np

from milpverify.encodings.query import Encoding, Query
from milpverify.problem import TIMED_OUT, Accept, Effort, Outcome
from milpverify.search.milp_witness import nudge, relaxed, solve_refined
from milpverify.solvers.model import proves_infeasible, safe_bound

TOO_CLOSE = "the margin is within rounding of zero: no witness replays, and no proof holds"
# One open cell rules out a proof. After this many, a witness is not worth looking for either.
OPEN_CELLS = 20


def audit(query: Query, accept: Accept, deadline: float) -> Outcome:
    encoding = Encoding(query, negligible=0.0).approximated()
    model = encoding.model
    binaries = np.flatnonzero(model.integer)
    cells, splits, left_open, reason = [(model.low[binaries], model.high[binaries])], 0, 0, ""
    with relaxed(model) as solver:
        while cells and left_open < OPEN_CELLS:
            low, high = model.low[binaries], model.high[binaries] = cells.pop()
            solution = solve_refined(encoding, solver, deadline)
            if solution.status == "timeout":
                return Outcome(reason=TIMED_OUT, effort=Effort(splits=splits))
            if solution.status == "infeasible" and proves_infeasible(model, solution.duals):
                continue
            if (
                solution.status == "optimal"
                and solution.duals is not None
                and safe_bound(model, solution.duals) > 0
            ):
                continue
            if (low == high).all():
                witness = None if solution.x is None else nudge(encoding, solution.x, accept, deadline)
                if witness is not None:
                    return Outcome(witness=witness, effort=Effort(splits=splits))
                left_open, reason = left_open + 1, solution.reason or TOO_CLOSE
            else:
                values = low if solution.x is None else solution.x[binaries]
                split = np.where(low < high, np.abs(values - 0.5), np.inf).argmin()
                for side in (values[split] < 0.5, values[split] >= 0.5):
                    here = np.arange(len(binaries)) == split
                    cells.append((np.where(here, side, low), np.where(here, side, high)))
                splits += 1
    return Outcome(proved=not left_open, reason=reason, effort=Effort(splits=splits))
