"""The minimum of a linear function over the region, the only place where its shape enters a bound.

Inputs are steps d from the centre. With weights w >= 0 that add up to 1, the balls imply one budget,

    usage(d)  =  w0 ||d||_0 / l0  +  w1 ||d||_1 / l1  +  w2 ||d||_2^2 / l2^2  <=  1.

For every price >= 0, the minimum over the box of  a @ d + price * (usage(d) - 1)  is a lower bound on a @ d.
That minimum separates by input. It is concave in the price, which is searched for by its tangents.
"""

import math
from typing import NamedTuple

from milpverify.bounding.lanes import Vector, every, load, spread, store, where
from milpverify.bounding.workspace import BALL_KINDS, Batch
from milpverify.jit import inner

TINY = 1e-30
"""Positive in float32, and far below any step that matters."""


class Balls(NamedTuple):
    """Limits on the step's norms. Each is positive, and infinite where there is no such ball."""

    l0: float = math.inf
    l1: float = math.inf
    l2_squared: float = math.inf


NO_BALLS = Balls()


@inner
def is_box(balls: Balls) -> bool:
    return min(balls.l0, balls.l1, balls.l2_squared) == math.inf


@inner
def _priced(batch: Batch, inputs: int, count: Vector, l1: Vector, square: Vector, blend: Vector) -> Vector:
    """The minimum of  a @ d + count ||d||_0 + l1 ||d||_1 + square ||d||_2^2,  and its minimiser's norms.

    Without the count, each input's minimiser is a soft threshold, clipped to its range:

        d = (clip(a, -l1, l1) - a) / (2 square)

    With it, the input stays at 0 unless moving gains more than the count costs, or its range excludes 0.
    `value` moves the share `blend` of the way to the minimiser.
    """
    total = changed = length = energy = spread(batch.low, 0)
    reach = 0.5 / (square + TINY)
    for v in range(inputs):
        a, low, high = load(batch.coefficient, v), load(batch.low, v), load(batch.high, v)
        d = min(max((min(max(a, -l1), l1) - a) * reach, low), high)
        term = (a + square * d) * d + l1 * abs(d) + count
        moves = (term < 0) | (low > 0) | (high < 0)
        d = where(moves, d, 0)
        total += where(moves, term, 0)
        changed = where(moves, changed + 1, changed)
        length += abs(d)
        energy += d * d
        store(batch.value, v, where(blend >= 1, d, load(batch.value, v) * (1 - blend) + blend * d))
    return total, changed, length, energy


@inner
def minimum(batch: Batch, inputs: int, balls: Balls, rounding: float, trials: int, rate: float) -> Vector:
    """A lower bound on coefficient @ d, from the box and from up to this many prices.

    With a `rate` above 0, it leaves the minimiser in `value`, and takes a step on the balls' weights.
    """
    best = norm = zero = spread(batch.low, 0)
    for v in range(inputs):
        a = load(batch.coefficient, v)
        d = where(a > 0, load(batch.low, v), load(batch.high, v))
        store(batch.value, v, d)
        best += a * d
        norm += a * a
    if is_box(balls):
        return best
    w0 = max(load(batch.ball_weight, 0), TINY) * int(balls.l0 < math.inf)
    w1 = max(load(batch.ball_weight, 1), TINY) * int(balls.l1 < math.inf)
    w2 = max(load(batch.ball_weight, 2), TINY) * int(balls.l2_squared < math.inf)
    total = w0 + w1 + w2
    w0, w1, w2 = w0 / total, w1 / total, w2 / total
    count, l1, square = w0 / balls.l0, w1 / balls.l1, w2 / balls.l2_squared
    norm = math.sqrt(norm) + TINY
    last = load(batch.price, 0)
    price = norm * where((last > 1e-6) & (last < 1e6), last, 0.5)
    # The tangents at the nearest prices below and above the best one. A slope of 0 means none is known yet.
    below = below_value = below_slope = above = above_value = above_slope = zero
    growth = 1.1
    for _ in range(trials):
        value, changed, length, energy = _priced(
            batch, inputs, price * count, price * l1, price * square, zero
        )
        # The bound's slope in the price is usage - 1.
        slope = w0 * (changed / balls.l0) + w1 * (length / balls.l1) + w2 * (energy / balls.l2_squared) - 1
        value -= price * (1 + rounding * (slope + 2))
        best = max(value, best)
        rising = slope > 0
        below, above = where(rising, price, below), where(rising, above, price)
        below_value, above_value = where(rising, value, below_value), where(rising, above_value, value)
        below_slope, above_slope = where(rising, slope, below_slope), where(rising, above_slope, slope - TINY)
        rise = above_value - below_value + below_slope * below - above_slope * above
        crossing = min(max(rise / (below_slope - above_slope), below), above)
        price = where(below_slope > 0, where(above_slope < 0, crossing, price * growth), price / growth)
        growth = min(growth * growth, 16.0)
        promised = below_value + below_slope * (price - below)
        if every((below_slope > 0) & (above_slope < 0) & (promised - best <= 1e-7 * abs(best))):
            break
    store(batch.price, 0, where(below_slope > 0, price, max(price, norm * 1e-3)) / norm)
    if rate > 0:
        # The minimisers at both prices, blended so as to use the budget exactly.
        below, above = where(below_slope > 0, below, above), where(above_slope < 0, above, below)
        blend = below_slope / (below_slope - above_slope)
        cheap = _priced(batch, inputs, below * count, below * l1, below * square, zero + 1)
        dear = _priced(batch, inputs, above * count, above * l1, above * square, blend)
        for ball in range(BALL_KINDS):
            # A ball that the minimiser overruns gains weight.
            used = cheap[1 + ball] + blend * (dear[1 + ball] - cheap[1 + ball])
            excess = min(max(4 * (used / balls[ball] - 1), -1), 1)
            store(batch.ball_weight, ball, max((w0, w1, w2)[ball], 1e-4) * (1 + rate * excess))
    return best
