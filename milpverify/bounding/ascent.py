"""Gradient ascent on the multipliers of the Lagrangian, in float32. No proof rests on this module.

By Danskin's theorem the gradient is how far the Lagrangian's minimiser violates each dualised constraint.
Evaluating the relaxed circuit at the minimising inputs gives every neuron's z there, and then

    d bound / d α  =  max(a, 0) * z
    d bound / d β  =  z - high where β > 0, and z - low where β < 0; likewise for γ
    d bound / d σ  is proportional to  max(-a, 0) * (the upper bound on the value so far - the facet's).
"""

import math
from typing import NamedTuple

from milpverify.activations import Kind
from milpverify.arrays import Floats, Ints
from milpverify.bounding import neurons
from milpverify.bounding.balls import Balls, is_box, minimum
from milpverify.bounding.lagrangian import block_product, clear, substitute
from milpverify.bounding.lanes import LANES, Vector, every, load, spread, store, where
from milpverify.bounding.program import Program
from milpverify.bounding.workspace import BALL_KINDS, Batch, Moments, Workspace
from milpverify.jit import inner

SQUARE_MEMORY = 0.99
"""Adam's usual weight of the past in the mean squared gradient."""


class Rates(NamedTuple):
    """Adam's step size for each kind of multiplier, its momentum, and the share of steps left at the end.

    β's step is in units of the neurons' mean dual. A narrower cell needs larger multipliers, so the steps of
    β and γ also grow with those themselves. A lane's steps get `longer` after an ascent that gained, and
    `shorter` after one that did not.

    A minimiser jumps from end to end as its coefficient changes sign, and the gradient jumps with it. So it
    is made to slide instead, over a range of coefficients that is `smoothing` times the mean input's and
    shrinks with the steps. Under a ball that only slows the ascent, and is not done.
    """

    momentum: float
    decay: float
    alpha: float
    beta: float = 0.0
    gamma: float = 0.0
    share: float = 0.0
    beta_growth: float = 0.0
    gamma_growth: float = 0.0
    longer: float = 1.0
    shorter: float = 1.0
    smoothing: float = 0.0


class Span(NamedTuple):
    """The variables, or the layers, start:stop."""

    start: int
    stop: int


@inner
def _adam(moments: Moments, row: int, gradient: Vector, rate: Vector, momentum: float) -> Vector:
    """Adam's step for one row of multipliers."""
    mean = load(moments.mean, row) * momentum + (1 - momentum) * gradient
    square = load(moments.square, row) * SQUARE_MEMORY + (1 - SQUARE_MEMORY) * gradient * gradient + 1e-24
    store(moments.mean, row, mean)
    store(moments.square, row, square)
    return rate * mean / math.sqrt(square)


@inner
def _step_shares(
    program: Program, work: Workspace, v: int, upper: Vector, weight: Vector, rate: Vector, momentum: float
) -> Vector:
    """Take a step on the σ of a ReLU's facets. Returns the chord's value `upper` with the facets mixed in."""
    batch, facets, rows = work.fast, program.facets, program.facets.rows
    for f in range(facets.spans[v], facets.spans[v + 1]):
        first, last = rows.starts[f], rows.starts[f + 1]
        # drop = upper - (row @ values + bias), in two sums so that they overlap in the processor.
        drop, other = upper - facets.bias[f], 0 * upper
        for k in range(first, last - 1, 2):
            drop -= rows.weights[k] * load(batch.value, rows.columns[k])
            other += rows.weights[k + 1] * load(batch.value, rows.columns[k + 1])
        if (last - first) % 2:
            other += rows.weights[last - 1] * load(batch.value, rows.columns[last - 1])
        drop -= other
        share = load(batch.share, f)
        upper -= share * drop
        store(
            batch.share,
            f,
            min(max(share + _adam(work.share_moments, f, weight * drop, rate, momentum), 0), 1),
        )
    return upper


@inner
def _smooth_inputs(program: Program, batch: Batch, smoothing: Vector) -> Vector:
    """Slide the inputs' minimisers within their box. Returns the steepness, for the neurons to do the same.

    x = low + width * clip(1/2 - steepness * a * width, 0, 1)
    """
    total = spread(batch.low, 0)
    for v in range(program.inputs):
        total += abs(load(batch.coefficient, v)) * (load(batch.high, v) - load(batch.low, v))
    steepness = program.inputs / (total * smoothing + 1e-20)
    for v in range(program.inputs):
        low, width = load(batch.low, v), load(batch.high, v) - load(batch.low, v)
        place = 0.5 - load(batch.coefficient, v) * width * steepness
        store(batch.value, v, low + width * min(max(place, 0), 1))
    return steepness


@inner
def _step(
    program: Program,
    work: Workspace,
    blocks: Ints,
    rates: Rates,
    pace: Vector,
    mixed: Span,
    steepness: Vector,
) -> None:
    """Evaluate the relaxed circuit at the minimiser, and take one projected step on every multiplier."""
    batch, matrix = work.fast, program.forward
    margins = len(program.bias) - program.outputs
    mean_dual = gammas = zero = spread(batch.low, 0)
    for v in range(program.inputs, margins if rates.beta else 0):
        mean_dual += abs(load(batch.dual, v)) * (1 / (margins - program.inputs))
    for v in range(margins, len(program.bias)):
        gammas += abs(load(batch.multiplier, v))
    alpha_rate, beta_rate = pace * rates.alpha, pace * rates.beta * mean_dual
    gamma_rate = pace * (rates.gamma + rates.gamma_growth * gammas)
    for b in blocks:
        first, last = program.edges[b], program.edges[b + 1]
        if first < program.inputs:
            continue
        start, stop = matrix.spans[b], matrix.spans[b + 1]
        block_product(matrix, start, stop, batch.value, batch.value, first, last - first, False)
        for v in range(first, last):
            z, kind = load(batch.value, v) + program.bias[v], program.kinds[v]
            if mixed.start < mixed.stop and v >= margins:
                store(batch.value, v, z)
                continue
            low, high, multiplier = load(batch.low, v), load(batch.high, v), load(batch.multiplier, v)
            # β > 0 is the multiplier of z <= high, and β < 0 of z >= low. From 0 it goes to the nearer one.
            at_high = (multiplier > 0) | ((multiplier >= 0) & (z + z > low + high))
            gradient = z - where(at_high, high, low)
            least, most = where(at_high, zero, -1e30), where(at_high, 1e30, zero)
            rate = gamma_rate if v >= margins else beta_rate + pace * rates.beta_growth * abs(multiplier)
            if kind != Kind.LINEAR:
                a, unstable = load(batch.coefficient, v), neurons.is_unstable(kind, low, high)
                lower, upper, gap = neurons.lines(kind, z, multiplier, low, high)
                if program.facets.spans[v] < program.facets.spans[v + 1]:
                    weight, upper = where(unstable, max(-a, zero), zero), where(unstable, upper, zero)
                    upper = _step_shares(program, work, v, upper, weight, pace * rates.share, rates.momentum)
                # The minimiser is on the lower line where a > 0 and on the upper one where a < 0.
                relaxed = lower + (upper - lower) * min(max(0.5 - a * gap * steepness, 0), 1)
                gradient = where(unstable, max(a, zero) * z, gradient)
                least, most = where(unstable, zero, least), where(unstable, 1, most)
                rate = where(unstable, alpha_rate, rate)
                z = where(unstable, relaxed, neurons.stable_value(kind, z, high))
            store(batch.value, v, z)
            moved = multiplier + _adam(work.multiplier_moments, v, gradient, rate, rates.momentum)
            store(batch.multiplier, v, min(max(moved, least), most))
    if mixed.stop - mixed.start > 1:
        _step_mix(batch, mixed, pace * rates.gamma)


@inner
def _step_mix(batch: Batch, mixed: Span, rate: Vector) -> None:
    """Move the γ of these margins towards those that are furthest from met, and keep their sum at 1.

    γ  <-  max(γ + rate * (margin - γ @ margins) / scale, 0), divided by its sum
    """
    mean = scale = total = spread(batch.low, 0)
    for v in range(mixed.start, mixed.stop):
        mean += load(batch.multiplier, v) * load(batch.value, v)
    for v in range(mixed.start, mixed.stop):
        # A margin that is far below the mean sets the scale only while it has some weight to lose.
        excess = load(batch.value, v) - mean
        scale = max(abs(excess) * where(excess > 0, 1, min(load(batch.multiplier, v) * 8, 1)), scale)
    for v in range(mixed.start, mixed.stop):
        gamma = max(load(batch.multiplier, v) + rate * (load(batch.value, v) - mean) / (scale + 1e-20), 0)
        store(batch.multiplier, v, gamma)
        total += gamma
    even = 1 / (mixed.stop - mixed.start)
    for v in range(mixed.start, mixed.stop):
        store(batch.multiplier, v, where(total > 0, load(batch.multiplier, v) / total, even))


@inner
def _begin(given: Floats, multipliers: Floats, moments: Moments, row: int) -> None:
    store(multipliers, row, load(given, row))
    store(moments.best, row, load(given, row))
    store(moments.mean, row, 0)
    store(moments.square, row, 0)


@inner
def _keep_better(better: Vector, multipliers: Floats, best: Floats, start: int, stop: int) -> None:
    for row in range(start, stop):
        store(best, row, where(better, load(multipliers, row), load(best, row)))


@inner
def ascend(
    program: Program, work: Workspace, blocks: Ints, balls: Balls, steps: int, rates: Rates, mixed: Span
) -> None:
    """Replace the exact batch's multipliers by the best that some steps on the float32 program reach.

    If `mixed` is not empty, the cost is zero and the γ of those margins add up to 1. A positive bound then
    shows that no point meets them all, and the ascent ends once every lane has one.
    """
    exact, batch, facets = work.exact, work.fast, len(program.facets.bias)
    for b in blocks:
        for v in range(program.edges[b], program.edges[b + 1]):
            store(batch.low, v, max(load(exact.low, v), -1e15))
            store(batch.high, v, min(load(exact.high, v), 1e15))
            store(batch.cost, v, load(exact.cost, v))
            _begin(exact.multiplier, batch.multiplier, work.multiplier_moments, v)
    for f in range(facets):
        _begin(exact.share, batch.share, work.share_moments, f)
    for ball in range(BALL_KINDS):
        store(batch.ball_weight, ball, load(exact.ball_weight, ball))
    store(batch.step_size, 0, load(exact.step_size, 0))
    step_size = load(batch.step_size, 0)
    best = at_first = spread(batch.low, -math.inf)
    for step in range(steps):
        decay = rates.decay ** (step / steps)
        total, _ = substitute(program, batch, blocks)
        bound = total + minimum(
            batch, program.inputs, balls, program.rounding, 5 if step else 10, 0.5 * decay
        )
        better = bound > best
        best = where(better, bound, best)
        at_first = at_first if step else best
        for b in blocks:
            first, last = max(program.edges[b], program.inputs), program.edges[b + 1]
            _keep_better(better, batch.multiplier, work.multiplier_moments.best, first, last)
        _keep_better(better, batch.share, work.share_moments.best, 0, facets)
        if step == steps - 1 or (mixed.start < mixed.stop and every(best > 1e-5)):
            break
        steepness = spread(batch.low, 1e20)
        if rates.smoothing and is_box(balls):
            steepness = _smooth_inputs(program, batch, step_size * (rates.smoothing * decay))
        # This is the decay times Adam's correction for starting its means at zero.
        pace = decay * math.sqrt(1 - SQUARE_MEMORY ** (step + 1)) / (1 - rates.momentum ** (step + 1))
        _step(program, work, blocks, rates, pace * step_size, mixed, steepness)
        for v in range(len(program.bias) if rates.smoothing else 0):
            known = work.mean_value[v] if step else 0.0
            work.mean_value[v] = known + (batch.value[v, LANES - 1] - known) * (2 / (step + 2))
    clear(program, batch, blocks)
    for b in blocks:
        for v in range(program.edges[b], program.edges[b + 1]):
            store(exact.multiplier, v, load(work.multiplier_moments.best, v))
    for f in range(facets):
        store(exact.share, f, load(work.share_moments.best, f))
    for ball in range(BALL_KINDS):
        store(exact.ball_weight, ball, load(batch.ball_weight, ball))
    store(exact.price, 0, load(batch.price, 0))
    # Steps that found nothing better were too long.
    longer, shorter = min(step_size * rates.longer, 1), max(step_size * rates.shorter, 1e-3)
    store(exact.step_size, 0, where(best > at_first, longer, shorter))
