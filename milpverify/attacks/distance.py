"""The point of a polytope that is nearest the origin. HiGHS's QP solver is too fragile for it."""

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Bools, Floats

# A row of length one counts as met within this distance.
SLACK = 1e-9


def least_distance(
    matrix: Floats, limits: Floats, low: Floats, high: Floats, deadline: float
) -> tuple[Floats, Floats] | None:
    """min ||u|| with matrix @ u <= limits in a box: the point and the rows' multipliers y, if any.

    At the optimum u = clip(-y @ matrix). Inputs are pinned where that formula clips them until it
    reproduces itself. Should that fail, the ends that are in the way become rows, which is slower.
    """
    u = np.clip(np.zeros(len(low)), low, high)
    pinned = u != 0
    for _ in range(tuning.PINNING_GUESSES):
        found = _unboxed(matrix[:, ~pinned], limits - matrix[:, pinned] @ u[pinned])
        if found is None or clock.now() >= deadline:
            break
        wanted = -found[1] @ matrix
        wanted[~pinned] = found[0]
        last, u = np.where(pinned, u, wanted), np.clip(wanted, low, high)
        if np.abs(u - last).max(initial=0.0) <= SLACK:
            return u, found[1]
        pinned = u != wanted
    above, below = pinned & (u == high), pinned & (u == low)
    while clock.now() < deadline:
        rows = np.vstack([matrix, _axes(above), -_axes(below)])
        found = _unboxed(rows, np.concatenate([limits, high[above], -low[below]]))
        if found is None:
            break
        over, under = (found[0] > high + SLACK) & ~above, (found[0] < low - SLACK) & ~below
        if not (over | under).any():
            return np.clip(found[0], low, high), found[1][: len(limits)]
        above, below = above | over, below | under
    return None


def _axes(which: Bools) -> Floats:
    return np.asarray(np.flatnonzero(which)[:, None] == np.arange(len(which)), float)


def _unboxed(matrix: Floats, limits: Floats) -> tuple[Floats, Floats] | None:
    """Lawson and Hanson's least-distance program, by non-negative least squares.

    For the y >= 0 that minimises ||y @ matrix||^2 + (1 + y @ limits)^2, the multipliers are
    y / (1 + y @ limits). The rows contradict each other if that minimum is zero.
    """
    from scipy.optimize import nnls

    # The divisor is 1 / (1 + ||u||^2), so it keeps its digits only while u is not large.
    scale = max(1.0, -limits.min())
    stacked = np.vstack([matrix.T, limits / scale])
    wanted = -np.eye(1, len(stacked), len(stacked) - 1)[0]
    try:
        y, residual = nnls(stacked, wanted, maxiter=30 * len(limits) + 30)
    except (RuntimeError, ValueError):
        return None
    if residual < 1e-6:
        return None
    multipliers = y * scale / residual**2
    return -multipliers @ matrix, multipliers
