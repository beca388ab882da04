"""From a solver's solution, which lies on the boundary and seldom replays, to a witness."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from milpverify.arrays import Floats
from milpverify.encodings.query import Encoding
from milpverify.problem import Accept
from milpverify.solvers.highs import Solver
from milpverify.solvers.model import Model, Solution

# Margins to try, from about the rounding of float32 to all that the model allows.
DEPTHS = 4.0 ** np.arange(-14, 1)
# Each round of tangents quarters the error, so this many mean that the LP has stalled.
ROUNDS = 25


@contextmanager
def relaxed(model: Model) -> Iterator[Solver]:
    """Treat the model as an LP. Its bounds, costs and integers come back afterwards; new rows stay."""
    saved = model.low.copy(), model.high.copy(), model.cost.copy(), model.integer
    model.integer = np.zeros(len(model.low), bool)
    try:
        yield Solver(model, primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
    finally:
        model.low, model.high, model.cost, model.integer = saved


def solve_refined(encoding: Encoding, solver: Solver, deadline: float) -> Solution:
    """Solve an LP, adding tangents until its quadratic rows hold."""
    solution = solver.solve(deadline)
    for _ in range(ROUNDS):
        if solution.x is None or not encoding.refine(solution.x):
            break
        solution = solver.solve(deadline)
    return solution


def nudge(encoding: Encoding, solution: Floats, accept: Accept, deadline: float) -> Floats | None:
    """The best point of the solution's activation pattern that replays, if one is found.

    The model keeps the new tangents that bind at the pattern's optimum. The rest would only slow it.
    """
    model, binaries, old_rows = encoding.model, encoding.model.integer, len(encoding.model.row_low)
    with relaxed(model) as solver:
        model.low[binaries] = model.high[binaries] = solution[binaries].round()
        best = solve_refined(encoding, solver, deadline)
        deeper = () if best.x is None else _ever_deeper(encoding, solver, best.x, deadline)
        witnesses = (accept(encoding.step.point(candidate)) for candidate in chain(deeper, [solution]))
        witness = next((witness for witness in witnesses if witness is not None), None)
    kept = np.arange(len(model.row_low)) < old_rows
    if best.duals is not None:
        kept[np.flatnonzero(best.duals)] = True
    model.keep_rows(kept)
    return witness


def _ever_deeper(encoding: Encoding, solver: Solver, best: Floats, deadline: float) -> Iterator[Floats]:
    """The pattern's optimum, and then points further inside the goal."""
    model, margin = encoding.model, encoding.margin
    yield best
    for depth in DEPTHS[-best[margin] < DEPTHS]:
        model.high[margin] = -depth
        deeper = solve_refined(encoding, solver, deadline).x
        if deeper is None:
            break
        yield deeper
    # A margin that cannot go below 0 is still met exactly away from the pattern's walls. With no
    # objective and no crossover, the interior-point method ends as far from them as it can.
    model.high[margin], model.cost[:] = 0.0, 0.0
    inner = Solver(model, solver="ipm", run_crossover="off", presolve="off").solve(deadline).x
    if inner is not None:
        yield from (best + share * (inner - best) for share in DEPTHS)
