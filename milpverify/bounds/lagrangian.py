"""The Lagrangian bound, and gradient ascent on its multipliers.

Give each neuron's row, z = weights @ values + bias, any dual. With a = weights.T @ dual,

    cost @ z  >=  dual @ bias  +  min over the region of a @ x
                  +  sum over neurons of  min over low <= z <= high of  a * value(z) - (dual - cost) * z.

A ReLU's minimum is at low, at high or at 0. Back-substitution is the choice dual = slope * a: the
chord's slope where a < 0, and any slope in [0, 1] where a > 0. A neuron that is linear on its
interval adds a multiplier for one of its bounds. That one rule enforces splits and, since the
outputs are margins with high = 0, conditions the bound on the violation.
"""

import math
from typing import NamedTuple

from milpverify.arrays import Floats, Ints
from milpverify.bounds.balls import minimum
from milpverify.bounds.lanes import Vector, every, load, spread, store, where
from milpverify.bounds.program import BALLS, PRICE, TAIL, Matrix, Program, Sheet, Workspace
from milpverify.jit import inner

Span = tuple[int, int]

HUGE = 1e250  # an allowance above this may come from sums that overflowed


class Rates(NamedTuple):
    """Adam's step sizes for each kind of multiplier, and the share of them that is left at the end.

    A bound's step is in units of the neurons' mean dual. A narrower cell needs larger multipliers, so
    steps also grow with the multiplier itself. Each lane's steps get `longer` after an ascent that
    gained and `shorter` after one that did not.
    """

    slope: float
    bound: float
    margin: float
    momentum: float
    decay: float
    margin_growth: float = 0.0
    own_growth: float = 0.0
    longer: float = 1.0
    shorter: float = 1.0


@inner
def select(program: Program, work: Workspace) -> int:
    """List in `order`, ascending, the marked blocks, all that they depend on and the inputs."""
    marks, matrix, count = work.marks, program.forward, 0
    for b in range(len(program.edges) - 2, -1, -1):
        if marks[b]:
            for k in range(matrix.spans[b], matrix.spans[b + 1]):
                marks[program.block_of[matrix.columns[k]]] = True
    for b in range(len(program.edges) - 1):
        if marks[b] or program.edges[b] < program.inputs:
            work.order[count] = b
            count += 1
        marks[b] = False
    return count


@inner
def _product(
    matrix: Matrix, start: int, stop: int, source: Floats, target: Floats, at: int, rows: int
) -> None:
    r0 = r1 = r2 = r3 = spread(source, 0)
    for k in range(start, stop):
        x = load(source, matrix.columns[k])
        r0 += matrix.weights[k, 0] * x
        r1 += matrix.weights[k, 1] * x
        r2 += matrix.weights[k, 2] * x
        r3 += matrix.weights[k, 3] * x
    store(target, at, r0)
    if rows > 1:
        store(target, at + 1, r1)
    if rows > 2:
        store(target, at + 2, r2)
    if rows > 3:
        store(target, at + 3, r3)


@inner
def substitute(program: Program, sheet: Sheet, order: Ints, blocks: int) -> tuple[Vector, Vector]:
    """Fill in `coefficient` and `dual`. Returns the neurons' part of the bound, and its allowance."""
    matrix, top = program.backward, program.edges[order[blocks - 1] + 1]
    total = allowance = zero = spread(sheet.low, 0)
    for position in range(blocks - 1, -1, -1):
        b = order[position]
        first, last = program.edges[b], program.edges[b + 1]
        start, stop = matrix.spans[b], matrix.spans[b + 1]
        while stop > start and matrix.columns[stop - 1] >= top:
            stop -= 1
        _product(matrix, start, stop, sheet.dual, sheet.coefficient, first, last - first)
        for v in range(first, last):
            a, cost = load(sheet.coefficient, v), load(sheet.cost, v)
            if v < program.inputs:
                store(sheet.coefficient, v, a + cost)
                allowance += abs(cost) * load(sheet.slack, v) + 0 * a  # NaN must not be lost
                continue
            low, high, multiplier = load(sheet.low, v), load(sheet.high, v), load(sheet.multiplier, v)
            if program.relu[v]:
                unstable = (low < 0) & (high > 0)
                on = where(high > 0, a, zero)
                slope = where(a > 0, multiplier, high / (high - low))
                dual = where(unstable, slope * a, on + multiplier)
                term = min((where(unstable, zero, on) - dual) * low, (on - dual) * high)
                term = where(unstable, min(zero, term), term)
            else:
                dual = a + multiplier
                term = min((a - dual) * low, (a - dual) * high)
            store(sheet.dual, v, dual + cost)
            total += term + (dual + cost) * program.bias[v]
            allowance += (abs(dual) + abs(cost)) * load(sheet.slack, v) + 0 * a
    return total, allowance


@inner
def clear(program: Program, sheet: Sheet, order: Ints, blocks: int) -> None:
    for position in range(blocks):
        for v in range(program.edges[order[position]], program.edges[order[position] + 1]):
            store(sheet.dual, v, 0)
            store(sheet.cost, v, 0)


@inner
def certify(program: Program, work: Workspace, blocks: int, radii: Floats) -> Vector:
    """The proved bound of the exact sheet, or -inf. Clears the cost."""
    total, allowance = substitute(program, work.exact, work.order, blocks)
    bound = total + minimum(program, work.exact, radii, 16, 0.0) - allowance
    clear(program, work.exact, work.order, blocks)
    return where((allowance < HUGE) & (abs(bound) < math.inf), bound, -math.inf)


@inner
def _step(program: Program, work: Workspace, blocks: int, rates: Rates, pace: float, goal: Span) -> None:
    """Evaluate the relaxed circuit at the minimiser, which gives the gradient, and take an Adam step."""
    sheet, moments, matrix = work.fast, work.moments, program.forward
    margins = len(program.bias) - program.outputs
    zero = spread(sheet.low, 0)
    pull = typical = zero
    for v in range(program.inputs, margins if rates.bound else 0):
        typical += abs(load(sheet.dual, v)) * (1 / (margins - program.inputs))
    for v in range(margins, len(program.bias)):
        pull += abs(load(sheet.multiplier, v))
    pace = pace * load(sheet.multiplier, len(program.bias) + BALLS)
    slope_rate = pace * rates.slope
    bound_rate = pace * rates.bound * typical
    margin_rate = pace * (rates.margin + rates.margin_growth * pull)
    for position in range(blocks):
        b = work.order[position]
        first, last = program.edges[b], program.edges[b + 1]
        if first < program.inputs:
            continue
        _product(matrix, matrix.spans[b], matrix.spans[b + 1], sheet.value, sheet.value, first, last - first)
        for v in range(first, last):
            z = load(sheet.value, v) + program.bias[v]
            if goal[0] < goal[1] and v >= margins:
                store(sheet.value, v, z)
                continue
            low, high, multiplier = load(sheet.low, v), load(sheet.high, v), load(sheet.multiplier, v)
            upper = (multiplier > 0) | ((multiplier >= 0) & (z + z > low + high))
            gradient = z - where(upper, high, low)
            floor, ceiling = where(upper, zero, -1e30), where(upper, 1e30, zero)
            rate = margin_rate if v >= margins else bound_rate + pace * rates.own_growth * abs(multiplier)
            if program.relu[v]:
                a, unstable = load(sheet.coefficient, v), (low < 0) & (high > 0)
                relaxed = where(a > 0, multiplier * z, high * (z - low) / (high - low))
                gradient = where(unstable, max(a, zero) * z, gradient)
                floor, ceiling = where(unstable, zero, floor), where(unstable, 1, ceiling)
                rate = where(unstable, slope_rate, rate)
                z = where(unstable, relaxed, where(high > 0, z, zero))
            store(sheet.value, v, z)
            mean = load(moments.mean, v) * rates.momentum + (1 - rates.momentum) * gradient
            square = load(moments.square, v) * 0.99 + 0.01 * gradient * gradient + 1e-24
            store(moments.mean, v, mean)
            store(moments.square, v, square)
            store(sheet.multiplier, v, min(max(multiplier + rate * mean / math.sqrt(square), floor), ceiling))
    if goal[1] - goal[0] > 1:
        _rebalance(sheet, goal[0], goal[1], pace * rates.margin)


@inner
def _rebalance(sheet: Sheet, first: int, last: int, rate: float) -> None:
    """Move weight to the margins that are furthest from met, keeping the weights' sum at 1."""
    average = scale = total = spread(sheet.low, 0)
    for v in range(first, last):
        average += load(sheet.multiplier, v) * load(sheet.value, v)
    for v in range(first, last):
        excess = load(sheet.value, v) - average
        scale = max(abs(excess) * where(excess > 0, 1, min(load(sheet.multiplier, v) * 8, 1)), scale)
    for v in range(first, last):
        weight = max(load(sheet.multiplier, v) + rate * (load(sheet.value, v) - average) / (scale + 1e-20), 0)
        store(sheet.multiplier, v, weight)
        total += weight
    for v in range(first, last):
        store(sheet.multiplier, v, where(total > 0, load(sheet.multiplier, v) / total, 1 / (last - first)))


@inner
def ascend(
    fast: Program, work: Workspace, blocks: int, radii: Floats, steps: int, rates: Rates, goal: Span
) -> Vector:
    """Improve the exact sheet's multipliers in float32, and return the unproved bound that they reach.

    Given a `goal`, the cost is zero and those margins' multipliers sum to 1, so that a positive bound
    shows that no point meets them all.
    """
    exact, sheet, moments, size = work.exact, work.fast, work.moments, len(fast.bias)
    for position in range(blocks):
        for v in range(fast.edges[work.order[position]], fast.edges[work.order[position] + 1]):
            store(sheet.low, v, max(load(exact.low, v), -1e15))
            store(sheet.high, v, min(load(exact.high, v), 1e15))
            store(sheet.cost, v, load(exact.cost, v))
            store(sheet.multiplier, v, load(exact.multiplier, v))
            store(moments.best, v, load(exact.multiplier, v))
            store(moments.mean, v, 0)
            store(moments.square, v, 0)
    for v in range(size, size + TAIL):
        store(sheet.multiplier, v, load(exact.multiplier, v))
    best = start = spread(sheet.low, -math.inf)
    for step in range(steps):
        decay = rates.decay ** (step / steps)
        total, _ = substitute(fast, sheet, work.order, blocks)
        bound = total + minimum(fast, sheet, radii, 5 if step else 10, 0.5 * decay)
        better = bound > best
        best = where(better, bound, best)
        start = start if step else best
        for position in range(blocks):
            first, last = fast.edges[work.order[position]], fast.edges[work.order[position] + 1]
            for v in range(max(first, fast.inputs), last):
                store(moments.best, v, where(better, load(sheet.multiplier, v), load(moments.best, v)))
        if goal[0] < goal[1] and every(best > 1e-5):
            break
        pace = decay * math.sqrt(1 - 0.99 ** (step + 1)) / (1 - rates.momentum ** (step + 1))
        _step(fast, work, blocks, rates, pace, goal)
    clear(fast, sheet, work.order, blocks)
    for position in range(blocks):
        for v in range(fast.edges[work.order[position]], fast.edges[work.order[position] + 1]):
            store(exact.multiplier, v, load(moments.best, v))
    for v in range(size, size + TAIL):
        store(exact.multiplier, v, load(sheet.multiplier, v))
    # Steps that found nothing better were too long.
    stride = load(sheet.multiplier, size + BALLS)
    store(
        exact.multiplier,
        size + BALLS,
        where(best > start, min(stride * rates.longer, 1), max(stride * rates.shorter, 1e-3)),
    )
    store(exact.scratch, PRICE, load(sheet.scratch, PRICE))
    return best
