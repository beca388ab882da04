"""Facets from the vertices of an L0 or L1 ball, by Jensen's inequality.

Let each input move only one way. A point x of the ball then has weights λ_i = x_i / reach_i >= 0 that add
up to at most 1. It is a mixture of the centre and the vertices  reach_i e_i,  so any convex f >= h gives

    h  <=  f(x)  <=  f(0) + the sum of  (f(reach_i e_i) - f(0)) x_i / reach_i.

Such an f is carried forward at all vertices at once, with a concave function below each value. A chord must
allow for the steepest few inputs at once, while this facet charges only those that really move.
"""

from itertools import pairwise
from math import comb, inf

import numpy as np
from scipy import sparse

from milpverify import allowances, tuning
from milpverify.arrays import Bools, Floats
from milpverify.bounding.balls import Balls
from milpverify.bounding.program import Rows
from milpverify.bounding.relaxation import Bounds, Relaxation
from milpverify.network.circuit import DENSE_SHARE

MOST_ENTRIES = 8_000_000
"""The most neurons times inputs. Two arrays of that size take 130 MB."""


def has_vertices(view: Relaxation, balls: Balls) -> bool:
    """Whether these facets are worth having.

    An L2 ball cuts the vertices off, which leaves them loose. With few supports, those are tried one by one.
    """
    if balls.l0 < inf and comb(view.inputs, int(balls.l0)) <= tuning.FEW_SUPPORTS:
        return False
    is_sparse = min(balls.l0, balls.l1) < inf == balls.l2_squared
    return is_sparse and view.inputs * (view.size - view.inputs) <= MOST_ENTRIES


def vertex_reach(box: Bounds, balls: Balls) -> Floats:
    """How far each vertex lies, in whichever ball has the nearer ones. No input may have both signs."""
    ends = np.where(box.high > 0, box.high, box.low)
    by_count, by_length = abs(ends) * min(balls.l0, len(ends)), np.full(len(ends), balls.l1)
    reach = by_count if by_count.sum() <= by_length.sum() else by_length
    return np.where(reach > 0, np.copysign(reach * (1 + allowances.QUOTIENT_ROUNDING), ends), 1.0)


def vertex_facets(
    view: Relaxation, bounds: Bounds, balls: Balls, slopes: Floats, wanted: Bools
) -> tuple[Rows, Floats]:
    """The rows and biases of the wanted ReLUs. `slopes`, from 0 to 1, give the lines below unstable ReLUs."""
    inputs, program, box = view.inputs, view.program, Bounds(*(ends[: view.inputs] for ends in bounds))
    reach, weights = vertex_reach(box, balls), view.matrix(bounds.high)
    unstable, zero = view.kinds.rectified & view.kinds.unstable(*bounds), view.kinds.zero(bounds.high)
    # Each value lies within its spread of its middle. A column per vertex, and the centre last.
    middles, spreads = np.zeros((2, view.size - inputs, inputs + 1))
    sizes, errors = np.zeros((2, view.size))
    sizes[:inputs], last_wanted = abs(reach), np.flatnonzero(wanted).max(initial=0)
    for start, stop in pairwise(program.layers[1:].tolist()):
        if start > last_wanted:
            break
        layer, own = slice(start, stop), slice(start - inputs, stop - inputs)
        rows = weights[own]
        upper = np.c_[rows[:, :inputs].toarray() * reach, np.zeros(stop - start)] + program.bias[layer, None]
        lower, hidden = upper.copy(), rows[:, inputs:start]
        if hidden.nnz:
            hidden = hidden.toarray() if hidden.nnz > DENSE_SHARE * np.prod(hidden.shape) else hidden
            middle, spread = hidden @ middles[: start - inputs], abs(hidden) @ spreads[: start - inputs]
            upper, lower = upper + middle + spread, lower + middle - spread
        sizes[layer] = abs(rows) @ sizes + abs(program.bias[layer])
        errors[layer] = abs(rows) @ errors + program.error[layer] + program.rounding * sizes[layer]
        upper[unstable[layer]], upper[zero[layer]] = upper[unstable[layer]].clip(0), 0
        lower *= np.where(unstable[layer], slopes[layer].clip(0, 1), ~zero[layer])[:, None]
        middles[own], spreads[own] = (upper + lower) / 2, (upper - lower) / 2
    values = middles[wanted[inputs:]] + spreads[wanted[inputs:]]
    matrix = sparse.csr_array((values[:, :-1] - values[:, -1:]) / reach)
    in_use = abs(matrix) @ np.maximum(-box.low, box.high) + 3 * sizes[wanted] + bounds.high[wanted]
    bias = values[:, -1] + errors[wanted] + allowances.FACET_FACTOR * program.rounding * in_use
    return Rows(matrix.indptr.astype(int), matrix.indices.astype(int), matrix.data), bias
