"""The minimum of a linear function over the region, the only place where its shape enters a bound.

Inputs are steps d from the centre. The balls are mixed into one budget,

    usage(d) = count * ||d||_0 + l1 * ||d||_1 + square * ||d||_2^2 <= 1,

and for every price >= 0 the minimum of a.d + price * (usage(d) - 1) over the box is a lower bound.
That minimum separates by input. It is concave in the price, which is searched for by its tangents.
"""

import math

from milpverify.arrays import Floats
from milpverify.bounding.lanes import Vector, every, load, spread, store, where
from milpverify.bounding.program import BALLS, PRICE, Program, Sheet
from milpverify.jit import inner

TINY = 1e-30  # positive in float32, and far below any step that matters


@inner
def is_box(radii: Floats) -> bool:
    """Whether no ball limits the inputs."""
    return bool(min(radii[0], radii[1], radii[2]) == math.inf)


@inner
def _priced(sheet: Sheet, inputs: int, count: Vector, l1: Vector, square: Vector, share: Vector) -> Vector:
    """The minimum at these prices, and the three norms of its minimiser, which is blended into `value`."""
    total = changed = length = energy = spread(sheet.low, 0)
    reach = 0.5 / (square + TINY)
    for v in range(inputs):
        a, low, high = load(sheet.coefficient, v), load(sheet.low, v), load(sheet.high, v)
        d = min(max((min(max(a, -l1), l1) - a) * reach, low), high)
        gain = (a + square * d) * d + l1 * abs(d) + count
        moves = (gain < 0) | (low > 0) | (high < 0)
        d = where(moves, d, 0)
        total += where(moves, gain, 0)
        changed = where(moves, changed + 1, changed)
        length += abs(d)
        energy += d * d
        store(sheet.value, v, where(share >= 1, d, load(sheet.value, v) * (1 - share) + share * d))
    return total, changed, length, energy


@inner
def minimum(program: Program, sheet: Sheet, radii: Floats, trials: int, rate: float) -> Vector:
    """A lower bound on coefficient @ d. Leaves the minimiser in `value` and adapts the mix at `rate`.

    `radii` holds the L0, L1 and squared L2 limits, which are positive and may be infinite.
    """
    inputs, mix = program.inputs, program.tail
    zero = spread(sheet.low, 0)
    best = size = zero
    for v in range(inputs):
        a = load(sheet.coefficient, v)
        d = where(a > 0, load(sheet.low, v), load(sheet.high, v))
        store(sheet.value, v, d)
        best += a * d
        size += a * a
    if is_box(radii):
        return best
    w0 = max(load(sheet.multiplier, mix), TINY) * int(radii[0] < math.inf)
    w1 = max(load(sheet.multiplier, mix + 1), TINY) * int(radii[1] < math.inf)
    w2 = max(load(sheet.multiplier, mix + 2), TINY) * int(radii[2] < math.inf)
    total = w0 + w1 + w2
    w0, w1, w2 = w0 / total, w1 / total, w2 / total
    count, l1, square = w0 / radii[0], w1 / radii[1], w2 / radii[2]
    size = math.sqrt(size) + TINY
    ratio = load(sheet.scratch, PRICE)
    price = size * where((ratio > 1e-6) & (ratio < 1e6), ratio, 0.5)
    # The tangents on either side of the best price: (price, value, slope). A slope of 0 is none yet.
    p0 = v0 = s0 = p1 = v1 = s1 = zero
    growth = 1.1
    for _ in range(trials):
        value, changed, length, energy = _priced(
            sheet, inputs, price * count, price * l1, price * square, zero
        )
        u0, u1, u2 = changed / radii[0], length / radii[1], energy / radii[2]
        slope = w0 * u0 + w1 * u1 + w2 * u2 - 1
        value -= price * (1 + program.rounding * (slope + 2))
        best = max(value, best)
        rising = slope > 0
        p0, v0, s0 = where(rising, price, p0), where(rising, value, v0), where(rising, slope, s0)
        p1, v1, s1 = where(rising, p1, price), where(rising, v1, value), where(rising, s1, slope - TINY)
        crossing = min(max((v1 - v0 + s0 * p0 - s1 * p1) / (s0 - s1), p0), p1)
        price = where(s0 > 0, where(s1 < 0, crossing, price * growth), price / growth)
        growth = min(growth * growth, 16.0)
        if every((s0 > 0) & (s1 < 0) & (v0 + s0 * (price - p0) - best <= 1e-7 * abs(best))):
            break
    store(sheet.scratch, PRICE, where(s0 > 0, price, max(price, size * 1e-3)) / size)
    if rate > 0:
        # The minimisers on both sides, blended so as to use the budget exactly.
        p0, p1 = where(s0 > 0, p0, p1), where(s1 < 0, p1, p0)
        share = s0 / (s0 - s1)
        _, c0, d0, e0 = _priced(sheet, inputs, p0 * count, p0 * l1, p0 * square, zero + 1)
        _, c1, d1, e1 = _priced(sheet, inputs, p1 * count, p1 * l1, p1 * square, share)
        used = (c0 + share * (c1 - c0), d0 + share * (d1 - d0), e0 + share * (e1 - e0))
        for ball in range(BALLS):
            excess = min(max(4 * (used[ball] / radii[ball] - 1), -1), 1)
            store(sheet.multiplier, mix + ball, max((w0, w1, w2)[ball], 1e-4) * (1 + rate * excess))
    return best
