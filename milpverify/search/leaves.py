"""HiGHS as a bounding method. A linear program's duals are checked, so no proof rests on its tolerances."""

from math import inf

import numpy as np

from milpverify.allowances import CLEAR_MARGIN, ROW_ROUNDING
from milpverify.arrays import Floats
from milpverify.attacks.distance import least_distance
from milpverify.bounding.methods import Cell, Evidence, Tightened
from milpverify.encodings.relaxation import encode_cell
from milpverify.solvers.model import proves_infeasible, safe_bound

MOST_TANGENTS = 30
"""To an L2 ball. More than one is needed only where it meets an L0 ball."""

DEPTHS = 0.5 ** np.arange(1, 12, 2)
"""Shares of the lowest margin at which a step inside an L2 ball is sought."""


def linear_program(cell: Cell, deadline: float) -> Tightened | Evidence:
    """Minimise the largest margin over the cell's triangles. An L2 ball is replaced by tangents."""
    from milpverify.solvers.highs import Solver

    model, inputs, square = encode_cell(cell), cell.view.inputs, cell.balls.l2_squared
    solver = Solver(model, primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
    step = nearest = _nearest(cell, 0.0, deadline) if square < inf else None
    for _ in range(MOST_TANGENTS):
        if step is not None and step.any():
            # normal @ d <= radius, where the normal's length of 1 is a sum over the inputs, and rounds.
            normal, radius = step / np.linalg.norm(step), np.sqrt(square) * (1 + ROW_ROUNDING) ** inputs
            model.add_rows([(np.arange(inputs), normal[None])], high=radius)
        solution = solver.solve(deadline)
        if solution.status == "infeasible" and proves_infeasible(model, solution.duals):
            return Evidence("linear_program", duals=solution.duals)
        if solution.status != "optimal" or solution.x is None or solution.duals is None:
            break
        if safe_bound(model, solution.duals) > 0:
            return Evidence("linear_program", duals=solution.duals)
        step = solution.x[:inputs]
        if step @ step <= square:
            break
        if nearest is not None and nearest @ nearest <= square and np.count_nonzero(nearest) <= cell.balls.l0:
            # The nearest step only touches the goal. The tangent's optimum says how much deeper one can be.
            deeper = (_nearest(cell, depth, deadline) for depth in -solution.objective * DEPTHS)
            step = next((d for d in deeper if d is not None and d @ d <= square), nearest)
            break
    return Tightened(cell.bounds, step)


def integer_program(cell: Cell, deadline: float) -> Tightened | Evidence:
    """The cell with a binary for each unstable ReLU. As in `milp`, only a clearly positive margin counts."""
    from milpverify.solvers.highs import solve

    solution = solve(encode_cell(cell, binaries=True), deadline, target=-CLEAR_MARGIN, cutoff=CLEAR_MARGIN)
    if solution.status in ("optimal", "stopped") and solution.bound > CLEAR_MARGIN:
        return Evidence("integer_program")
    return Tightened(cell.bounds, None if solution.x is None else solution.x[: cell.view.inputs])


def _nearest(cell: Cell, depth: float, deadline: float) -> Floats | None:
    """The shortest step whose margins are at most -depth, in a cell with no unstable ReLU.

    If the L2 ball misses the cell, its tangent in this direction separates the two.
    """
    view, (low, high) = cell.view, cell.bounds
    program, inputs, matrix = view.program, view.inputs, view.matrix(high)
    # Each variable's z as a row on (step, 1).
    affine = np.eye(view.size, inputs + 1)
    affine[inputs:, inputs] = program.bias[inputs:]
    for first, last in zip(program.layers[1:-1], program.layers[2:], strict=True):
        affine[first:last] += matrix[first - inputs : last - inputs] @ affine
    affine[view.margins, inputs] += depth
    # The margins and the ReLUs that are off stay below 0, and those that are on stay above it.
    signs = np.where(high > 0, -1, 1) * view.kinds.rectified
    signs[view.margins] = 1
    rows = (affine * signs[:, None])[signs != 0]
    rows /= np.linalg.norm(rows[:, :inputs], axis=1, keepdims=True) + 1e-100
    matrix, limits, low, high = rows[:, :inputs], -rows[:, inputs].clip(-1e6), low[:inputs], high[:inputs]
    if cell.balls.l1 == inf:
        found = least_distance(matrix, limits, low, high, deadline)
        return None if found is None else found[0]
    # With step = rise - fall the L1 ball is one row, and the shortest solution never has both positive.
    length = np.sqrt(2 * inputs)
    matrix = np.vstack([np.hstack([matrix, -matrix]), np.full(2 * inputs, 1 / length)])
    ends = np.r_[low, -high].clip(0), np.r_[high, -low].clip(0)
    found = least_distance(matrix, np.append(limits, cell.balls.l1 / length), *ends, deadline)
    return None if found is None else found[0][:inputs] - found[0][inputs:]
