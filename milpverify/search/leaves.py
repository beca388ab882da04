"""HiGHS on a cell's linear program. Its duals are checked, so that no verdict rests on its tolerances."""

from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.distance import least_distance
from milpverify.bounding.relaxation import Relaxation
from milpverify.encodings.relaxation import WIDEN, encode_cell
from milpverify.solvers.model import proves_infeasible, safe_bound

CUTS = 30  # tangents to an L2 ball; more than one is needed only where it meets another ball
DEPTHS = 0.5 ** np.arange(1, 12, 2)  # shares of the deepest margin at which a step inside that ball is sought


class Relaxed(NamedTuple):
    """Whether the cell is proved empty; otherwise the relaxation's best inputs, if the solver found them."""

    empty: bool
    step: Floats | None = None


def solve_relaxation(view: Relaxation, low: Floats, high: Floats, radii: Floats, deadline: float) -> Relaxed:
    from milpverify.solvers.highs import Solver

    model, inputs = encode_cell(view, low, high, radii), view.program.inputs
    solver = Solver(model, primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
    step = nearest = _nearest(view, low, high, radii[1], 0.0, deadline) if radii[2] < inf else None
    for _ in range(CUTS):
        if step is not None and step.any():
            normal = step / np.linalg.norm(step)
            model.add_rows([(np.arange(inputs), normal[None])], high=np.sqrt(radii[2]) * WIDEN**inputs)
        solution = solver.solve(deadline)
        if solution.status == "infeasible" and proves_infeasible(model, solution.duals):
            return Relaxed(True)
        if solution.status != "optimal" or solution.x is None or solution.duals is None:
            return Relaxed(False, step)
        if safe_bound(model, solution.duals) > 0:
            return Relaxed(True)
        step = solution.x[:inputs]
        if step @ step <= radii[2]:
            break
        if nearest is not None and nearest @ nearest <= radii[2] and np.count_nonzero(nearest) <= radii[0]:
            # The nearest step only touches the goal. The tangent's optimum says how much deeper one can be.
            depths = -solution.objective * DEPTHS
            deeper = (_nearest(view, low, high, radii[1], depth, deadline) for depth in depths)
            return Relaxed(False, next((d for d in deeper if d is not None and d @ d <= radii[2]), nearest))
    return Relaxed(False, step)


def solve_exactly(view: Relaxation, low: Floats, high: Floats, radii: Floats, deadline: float) -> Relaxed:
    """The cell as a MILP. As in the `milp` method, only a clearly positive margin is believed."""
    from milpverify.search.milp import CLEAR_MARGIN
    from milpverify.solvers.highs import solve

    model = encode_cell(view, low, high, radii, binaries=True)
    solution = solve(model, deadline, target=-CLEAR_MARGIN, cutoff=CLEAR_MARGIN)
    empty = solution.status in ("optimal", "stopped") and solution.bound > CLEAR_MARGIN
    return Relaxed(empty, None if solution.x is None else solution.x[: view.program.inputs])


def _nearest(
    view: Relaxation, low: Floats, high: Floats, l1: float, depth: float, deadline: float
) -> Floats | None:
    """The shortest step whose margins are at most -depth, in a cell with no unstable ReLU.

    An L2 ball that misses the cell is cut there.
    """
    program, inputs = view.program, view.program.inputs
    matrix = view.matrix(high)
    affine = np.eye(view.size, inputs + 1)
    affine[inputs:, inputs] = program.bias[inputs:]
    for first, last in zip(program.layers[1:-1], program.layers[2:], strict=True):
        affine[first:last] += matrix[first - inputs : last - inputs] @ affine
    affine[-program.outputs :, inputs] += depth
    walls = np.flatnonzero(program.relu | (np.arange(view.size) >= view.size - program.outputs))
    rows = affine[walls] * np.where(program.relu[walls] & (high[walls] > 0), -1, 1)[:, None]
    rows /= np.linalg.norm(rows[:, :inputs], axis=1, keepdims=True) + 1e-100
    matrix, limits, low, high = rows[:, :inputs], -rows[:, inputs].clip(-1e6), low[:inputs], high[:inputs]
    if l1 == inf:
        found = least_distance(matrix, limits, low, high, deadline)
        return None if found is None else found[0]
    # With step = rise - fall the L1 ball is one row, and the shortest solution never has both positive.
    length = np.sqrt(2 * inputs)
    matrix = np.vstack([np.hstack([matrix, -matrix]), np.full(2 * inputs, 1 / length)])
    ends = np.r_[low, -high].clip(0), np.r_[high, -low].clip(0)
    found = least_distance(matrix, np.append(limits, l1 / length), *ends, deadline)
    return None if found is None else found[0][:inputs] - found[0][inputs:]
