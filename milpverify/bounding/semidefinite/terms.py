"""The terms of a semidefinite bound's Lagrangian: a quadratic for each variable, and its ceiling.

    term(z, h) = square * own^2 + z_square * z^2 + z_linear * z,   own = h - slope * z - centre

Here h is the variable's value. A stable neuron has own = 0, and an input has only the first part. Any
coefficients are valid, as each ceiling is the term's exact maximum over the true (z, h). So at every
violating point

    cost @ z  >=  cost @ z + sum of the terms - sum of the ceilings.
"""

import math
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.bounding.balls import Balls
from milpverify.jit import inner, kernel


class Terms(NamedTuple):
    """Arrays have an entry per variable. `own_reach` bounds |own|, and the ceilings allow for rounding."""

    square: Floats
    slope: Floats
    centre: Floats
    z_square: Floats
    z_linear: Floats
    ceiling: Floats
    own_reach: Floats


class Ranges(NamedTuple):
    """The bounds on each z, and what they make of its neuron. A `zero` one is stable, with the value 0."""

    low: Floats
    high: Floats
    unstable: Bools
    zero: Bools


class RowErrors(NamedTuple):
    """Each row's products add up to at most `reach` in size. Their sum is within `slack` of the true z."""

    reach: Floats
    slack: Floats


@inner
def _highest(square: float, linear: float, low: float, high: float) -> float:
    """The maximum of  square * x^2 + linear * x  over low <= x <= high."""
    x = min(max(-linear / (2 * square), low), high) if square < 0 else low
    return max((square * low + linear) * low, (square * high + linear) * high, (square * x + linear) * x)


@inner
def _input_ceiling(square: float, centre: float, low: float, high: float, prices: Floats) -> float:
    """The maximum of the term less the input's price in the balls, count * [x != 0] + l1 |x| + l2 x^2."""
    count, l1, l2 = prices[0], prices[1], prices[2]
    most = 0.0 if low <= 0 <= high else -math.inf
    if low < 0:
        most = max(most, _highest(square - l2, l1 - 2 * square * centre, low, min(high, 0.0)) - count)
    if high > 0:
        most = max(most, _highest(square - l2, -l1 - 2 * square * centre, max(low, 0.0), high) - count)
    return most + square * centre * centre


@kernel
def make_terms(
    means: Floats, prices: Floats, ranges: Ranges, balls: Balls, inputs: int, rows: RowErrors, rounding: float
) -> Terms:
    """From the finite coefficients of  ss s^2 + zs z s + zz z^2 + z z + s s,  where s = h - z/2 and ss > 0.

    `means` has a row for each of those five. The prices are >= 0, and the first input's ceiling takes their
    constant, as  sum of the inputs' prices <= prices @ the balls' limits.
    """
    made = np.zeros((7, len(ranges.low)))
    terms = Terms(made[0], made[1], made[2], made[3], made[4], made[5], made[6])
    for v in range(len(ranges.low)):
        ss, zs, zz, z, s = means[0, v], means[1, v], means[2, v], means[3, v], means[4, v]
        low, high, reach = ranges.low[v], ranges.high[v], max(-ranges.low[v], ranges.high[v])
        square = centre = slope = own_reach = size = 0.0
        if v < inputs:
            square, centre, zz, z = ss, -s / (2 * ss), 0.0, 0.0
            ceiling, own_reach = _input_ceiling(square, centre, low, high, prices), reach + abs(centre)
            size = prices[0] + (prices[1] + prices[2] * reach) * reach
        elif ranges.unstable[v]:
            square, slope, centre = ss, 0.5 - zs / (2 * ss), -s / (2 * ss)
            zz, z = zz - zs * zs / (4 * ss), z + zs * centre
            off = _highest(square * slope**2 + zz, z + 2 * square * slope * centre, low, 0.0)
            on = _highest(square * (1 - slope) ** 2 + zz, z - 2 * square * (1 - slope) * centre, 0.0, high)
            ceiling, own_reach = max(off, on) + square * centre**2, reach * (1 + abs(slope)) + abs(centre)
        else:
            slope, ceiling = 1.0 - ranges.zero[v], _highest(zz, z, low, high)
        # Rounding touches a term as its ceiling is taken, and again as it joins the sum by way of its row.
        size += square * own_reach**2 + (abs(zz) * reach + abs(z)) * reach
        ceiling += rounding * size + rows.slack[v] * (2 * abs(zz) * rows.reach[v] + abs(z))
        terms.square[v], terms.slope[v], terms.centre[v], terms.own_reach[v] = (
            square,
            slope,
            centre,
            own_reach,
        )
        terms.z_square[v], terms.z_linear[v], terms.ceiling[v] = zz, z, ceiling
    for ball in range(len(prices)):
        if prices[ball] > 0:
            terms.ceiling[0] += prices[ball] * balls[ball] * (1 + rounding)
    return terms
