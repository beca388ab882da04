"""The Lagrangian bound, and gradient ascent on its multipliers.

Give each neuron's row, z = weights @ values + bias, any dual. With a = weights.T @ dual,

    cost @ z  >=  dual @ bias  +  min over the region of a @ x
                  +  sum over neurons of  min over low <= z <= high of  a * value(z) - (dual - cost) * z.

A ReLU's minimum is at low, at high or at 0. Back-substitution is the choice dual = slope * a: the
chord's slope where a < 0, and any slope in [0, 1] where a > 0. A neuron that is linear on its
interval adds a multiplier for one of its bounds. That one rule enforces splits and, since the
outputs are margins with high = 0, conditions the bound on the violation.

Where a < 0, a ReLU's facets each take a share of it from the chord. Unlike a multiplier of its own, a
share stays about right when a changes.
"""

import math
from typing import NamedTuple

from milpverify.arrays import Floats, Ints
from milpverify.bounding.balls import is_box, minimum
from milpverify.bounding.lanes import LANES, Vector, every, load, spread, store, where
from milpverify.bounding.program import BALLS, PRICE, TAIL, Matrix, Program, Sheet, Workspace
from milpverify.jit import inner

Span = tuple[int, int]

HUGE = 1e250  # an allowance above this may come from sums that overflowed


class Rates(NamedTuple):
    """Adam's step sizes for each kind of multiplier, and the share of them that is left at the end.

    A bound's step is in units of the neurons' mean dual. A narrower cell needs larger multipliers, so
    steps also grow with the multiplier itself. Each lane's steps get `longer` after an ascent that
    gained and `shorter` after one that did not.

    A minimiser jumps from end to end as its coefficient changes sign, and the gradient with it. So it is
    made to slide instead, over a range of coefficients that is `blur` times the mean input's and shrinks
    with the steps. Under a ball that only slows the ascent, and is not done.
    """

    slope: float
    bound: float
    margin: float
    momentum: float
    decay: float
    share: float = 0.0
    margin_growth: float = 0.0
    own_growth: float = 0.0
    longer: float = 1.0
    shorter: float = 1.0
    blur: float = 0.0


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
    matrix: Matrix, start: int, stop: int, source: Floats, target: Floats, at: int, rows: int, add: bool
) -> None:
    r0 = r1 = r2 = r3 = spread(source, 0)
    if add:  # the rows past a short block's end are read and dropped
        r0, r1, r2, r3 = load(target, at), load(target, at + 1), load(target, at + 2), load(target, at + 3)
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
def _share_out(program: Program, sheet: Sheet, v: int, pull: Vector) -> tuple[Vector, Vector]:
    """Let a ReLU's facets take their shares of a pull >= 0. Returns what they took, and its constant."""
    facets, rows = program.facets, program.facets.rows
    taken = constant = spread(sheet.low, 0)
    for f in range(facets.spans[v + 1] - 1, facets.spans[v] - 1, -1):
        dual = max(load(sheet.multiplier, len(program.bias) + f) * (pull - taken), 0)
        taken += dual
        constant -= dual * facets.bias[f]
        for k in range(rows.starts[f], rows.starts[f + 1]):
            column = rows.columns[k]
            store(sheet.coefficient, column, load(sheet.coefficient, column) - dual * rows.weights[k])
    return taken, constant


@inner
def substitute(program: Program, sheet: Sheet, order: Ints, blocks: int) -> tuple[Vector, Vector]:
    """Fill in `coefficient` and `dual`. Returns the neurons' part of the bound, and its allowance."""
    matrix, top = program.backward, program.edges[order[blocks - 1] + 1]
    total = allowance = zero = spread(sheet.low, 0)
    faceted = len(program.facets.bias) > 0
    for v in range(top if faceted else 0):
        store(sheet.coefficient, v, 0)
    for position in range(blocks - 1, -1, -1):
        b = order[position]
        first, last = program.edges[b], program.edges[b + 1]
        start, stop = matrix.spans[b], matrix.spans[b + 1]
        while stop > start and matrix.columns[stop - 1] >= top:
            stop -= 1
        _product(matrix, start, stop, sheet.dual, sheet.coefficient, first, last - first, faceted)
        for v in range(first, last):
            a, cost = load(sheet.coefficient, v), load(sheet.cost, v)
            if v < program.inputs:
                store(sheet.coefficient, v, a + cost)
                allowance += abs(cost) * load(sheet.slack, v) + 0 * a  # NaN must not be lost
                continue
            low, high, multiplier = load(sheet.low, v), load(sheet.high, v), load(sheet.multiplier, v)
            if program.relu[v]:
                unstable = (low < 0) & (high > 0)
                if program.facets.spans[v] < program.facets.spans[v + 1]:
                    taken, constant = _share_out(program, sheet, v, where(unstable, max(-a, zero), zero))
                    a += taken
                    total += constant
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
def _adam(work: Workspace, row: int, gradient: Vector, rate: Vector, momentum: float) -> Vector:
    """Where a step takes a multiplier."""
    moments = work.moments
    mean = load(moments.mean, row) * momentum + (1 - momentum) * gradient
    square = load(moments.square, row) * 0.99 + 0.01 * gradient * gradient + 1e-24
    store(moments.mean, row, mean)
    store(moments.square, row, square)
    return load(work.fast.multiplier, row) + rate * mean / math.sqrt(square)


@inner
def _step_shares(
    program: Program, work: Workspace, v: int, ceiling: Vector, pull: Vector, rate: Vector, momentum: float
) -> Vector:
    """Mix a ReLU's facets into the chord's value, and move each share towards the lower side."""
    sheet, facets, rows = work.fast, program.facets, program.facets.rows
    for f in range(facets.spans[v], facets.spans[v + 1]):
        row, first, last = len(program.bias) + f, rows.starts[f], rows.starts[f + 1]
        drop, other = ceiling - facets.bias[f], 0 * ceiling  # two sums keep the multipliers busy
        for k in range(first, last - 1, 2):
            drop -= rows.weights[k] * load(sheet.value, rows.columns[k])
            other += rows.weights[k + 1] * load(sheet.value, rows.columns[k + 1])
        if (last - first) % 2:
            other += rows.weights[last - 1] * load(sheet.value, rows.columns[last - 1])
        drop -= other
        ceiling -= load(sheet.multiplier, row) * drop
        store(sheet.multiplier, row, min(max(_adam(work, row, pull * drop, rate, momentum), 0), 1))
    return ceiling


@inner
def _soften(program: Program, sheet: Sheet, blur: Vector) -> Vector:
    """Slide the inputs' minimisers within their box. Returns the rate, for the neurons' to do the same."""
    total = spread(sheet.low, 0)
    for v in range(program.inputs):
        total += abs(load(sheet.coefficient, v)) * (load(sheet.high, v) - load(sheet.low, v))
    steepness = program.inputs / (total * blur + 1e-20)
    for v in range(program.inputs):
        low, width = load(sheet.low, v), load(sheet.high, v) - load(sheet.low, v)
        place = 0.5 - load(sheet.coefficient, v) * width * steepness
        store(sheet.value, v, low + width * min(max(place, 0), 1))
    return steepness


@inner
def _step(
    program: Program, work: Workspace, blocks: int, rates: Rates, pace: float, goal: Span, steepness: Vector
) -> None:
    """Evaluate the relaxed circuit at the minimiser, which gives the gradient, and take an Adam step."""
    sheet, matrix = work.fast, program.forward
    margins = len(program.bias) - program.outputs
    zero = spread(sheet.low, 0)
    pull = typical = zero
    for v in range(program.inputs, margins if rates.bound else 0):
        typical += abs(load(sheet.dual, v)) * (1 / (margins - program.inputs))
    for v in range(margins, len(program.bias)):
        pull += abs(load(sheet.multiplier, v))
    pace = pace * load(sheet.multiplier, program.tail + BALLS)
    slope_rate = pace * rates.slope
    bound_rate = pace * rates.bound * typical
    margin_rate = pace * (rates.margin + rates.margin_growth * pull)
    for position in range(blocks):
        b = work.order[position]
        first, last = program.edges[b], program.edges[b + 1]
        if first < program.inputs:
            continue
        _product(
            matrix, matrix.spans[b], matrix.spans[b + 1], sheet.value, sheet.value, first, last - first, False
        )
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
                slope = high / (high - low)
                above, below = slope * (z - low), multiplier * z
                if program.facets.spans[v] < program.facets.spans[v + 1]:
                    weight = where(unstable, max(-a, zero), zero)
                    above = where(unstable, above, zero)
                    above = _step_shares(program, work, v, above, weight, pace * rates.share, rates.momentum)
                relaxed = below + (above - below) * min(max(0.5 + a * slope * low * steepness, 0), 1)
                gradient = where(unstable, max(a, zero) * z, gradient)
                floor, ceiling = where(unstable, zero, floor), where(unstable, 1, ceiling)
                rate = where(unstable, slope_rate, rate)
                z = where(unstable, relaxed, where(high > 0, z, zero))
            store(sheet.value, v, z)
            store(
                sheet.multiplier, v, min(max(_adam(work, v, gradient, rate, rates.momentum), floor), ceiling)
            )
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
def _start(work: Workspace, row: int) -> None:
    store(work.fast.multiplier, row, load(work.exact.multiplier, row))
    store(work.moments.best, row, load(work.exact.multiplier, row))
    store(work.moments.mean, row, 0)
    store(work.moments.square, row, 0)


@inner
def ascend(
    fast: Program, work: Workspace, blocks: int, radii: Floats, steps: int, rates: Rates, goal: Span
) -> Vector:
    """Improve the exact sheet's multipliers in float32, and return the unproved bound that they reach.

    Given a `goal`, the cost is zero and those margins' multipliers sum to 1, so that a positive bound
    shows that no point meets them all.
    """
    exact, sheet, moments, tail = work.exact, work.fast, work.moments, fast.tail
    for position in range(blocks):
        for v in range(fast.edges[work.order[position]], fast.edges[work.order[position] + 1]):
            store(sheet.low, v, max(load(exact.low, v), -1e15))
            store(sheet.high, v, min(load(exact.high, v), 1e15))
            store(sheet.cost, v, load(exact.cost, v))
            _start(work, v)
    for v in range(len(fast.bias), tail + TAIL):
        _start(work, v)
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
        for v in range(len(fast.bias), tail):
            store(moments.best, v, where(better, load(sheet.multiplier, v), load(moments.best, v)))
        if step == steps - 1 or (goal[0] < goal[1] and every(best > 1e-5)):
            break
        pace = decay * math.sqrt(1 - 0.99 ** (step + 1)) / (1 - rates.momentum ** (step + 1))
        steepness = spread(sheet.low, 1e20)
        if rates.blur and is_box(radii):
            blur = load(sheet.multiplier, tail + BALLS) * (rates.blur * decay)
            steepness = _soften(fast, sheet, blur)
        _step(fast, work, blocks, rates, pace, goal, steepness)
        for v in range(len(fast.bias) if rates.blur else 0):
            known = work.mean_value[v] if step else 0.0
            work.mean_value[v] = known + (sheet.value[v, LANES - 1] - known) * (2 / (step + 2))
    clear(fast, sheet, work.order, blocks)
    for position in range(blocks):
        for v in range(fast.edges[work.order[position]], fast.edges[work.order[position] + 1]):
            store(exact.multiplier, v, load(moments.best, v))
    for v in range(len(fast.bias), tail + TAIL):
        store(exact.multiplier, v, load(moments.best if v < tail else sheet.multiplier, v))
    # Steps that found nothing better were too long.
    stride = load(sheet.multiplier, tail + BALLS)
    store(
        exact.multiplier,
        tail + BALLS,
        where(best > start, min(stride * rates.longer, 1), max(stride * rates.shorter, 1e-3)),
    )
    store(exact.scratch, PRICE, load(sheet.scratch, PRICE))
    return best
