"""The search for the multipliers of a semidefinite bound, by solving its relaxation at low rank.

Every value is a vector of GROUP entries. The first is the ordinary value, and the others are its spread. A
product of two values becomes the inner product of their vectors. An unstable ReLU h = max(z, 0) is written
as h = z/2 + s, with the positive part p = s + z/2 and the negative part n = s - z/2. It obeys

    |s|^2 = |z|^2 / 4        with the multiplier  curvature
    s[0] >= |z[0]| / 2                            κ, of which the share `tilt` acts on z
    h[0] <= the chord at z[0]                     chord
    |p|^2 <= high * p[0]                          positive
    |n|^2 <= -low * n[0]                          negative

An input or a stable neuron lies in the ball that has its range as a diameter. The pull on a value is the
Lagrangian's gradient in it. Forward, each input and each s answers its pull in closed form. Backward, the
pulls are renewed and damped, and the other multipliers rise where their constraints are violated.
"""

import math
from typing import NamedTuple

from milpverify.activations import Kind
from milpverify.arrays import Floats
from milpverify.bounding.balls import TINY, Balls
from milpverify.bounding.lagrangian import block_product
from milpverify.bounding.lanes import GROUP, LANES, Vector, group_first, group_sum, load, store, where
from milpverify.bounding.program import Program
from milpverify.jit import inner, inplace

NARROW = 1e-4
"""A range is treated as at least this wide, so that no step divides by zero. Ranges begin near 1."""

SLOWEST = 0.2
"""However damped a step is, it counts as this share of a whole one."""


class Rates(NamedTuple):
    """The sizes of the steps. `tuning.LOW_RANK_RATES` has their values."""

    first_pull: float  # the share of the way that a pull moves to its new value, in the first step
    last_pull: float  # the same in the last step
    momentum: float
    inflation: float  # Spread is pulled this much too hard, which leaves the Lagrangian strictly convex.
    least_curvature: float  # of a ReLU, relative to the mean pull
    least_input_pull: float  # An input's curvature is at least this share of the inputs' mean pull.
    inertia: float  # of an input, relative to that mean pull
    softness: float  # The kink of |z[0]| is rounded over this share of the spread,
    least_softness: float  # and over at least this share of the range.
    tilt: float  # how fast the tilt's memory follows, which takes that rounding back
    chord: float
    parts: float  # for `positive` and `negative`
    curvature_pace: float  # A multiplier's steps grow with its own neuron's curvature, by this factor.
    largest_excess: float  # A violation counts up to this share of the squared spread.
    stable: float
    gamma: float
    price: float
    decay: float  # The steps on multipliers have shrunk by this share at the end.
    brake: float  # All steps shrink by up to this share while the pulls swing to and fro,
    recovery: float  # and grow again by this one.
    settled: float  # A swing is ignored if the relative square of the change is far below this.
    first_damping: float  # They start at this share.
    caution: float  # how much the multipliers slow down while the pulls still change
    haste: float  # A damped step counts as this many times its share of a whole one.
    noise: (
        float  # A search that resumes gets this share of each pull as new spread, for the rank it has lost.
    )
    averaged: float  # The result is the mean over this last share of the steps.


class Iterate(NamedTuple):
    """What a search may resume from. Each array has a row per variable, and a group of lanes per problem.

    A stable neuron has no pull, and keeps the multiplier of its ball there. A margin keeps γ as its `chord`.
    """

    pull: Floats
    chord: Floats
    positive: Floats
    negative: Floats
    tilt: Floats


class Passes(NamedTuple):
    """What the two passes of one step hand to each other."""

    cost: Floats
    z: Floats
    value: Floats
    dual: Floats
    curvature: Floats
    kappa: Floats
    tilted: Floats  # κ times its tilt
    velocity: Floats  # the last change of the pull


class Means(NamedTuple):
    """The coefficients of each variable's quadratic in z and s, and its z and value. An input is its s."""

    ss: Floats
    zs: Floats
    zz: Floats
    z: Floats
    s: Floats
    position: Floats
    value: Floats


class Overall(NamedTuple):
    """What belongs to a whole problem. `prices` has a row per ball, and the others have one row."""

    ordinary: Floats  # 1 in the first lane of each group, and 0 in the others
    scale: Floats  # the mean over the unstable neurons of |pull| * width
    input_scale: Floats  # the mean size of the pulls on the inputs
    damping: Floats
    prices: Floats


class Problems(NamedTuple):
    """In each group of lanes, the minimum of cost @ z over the violating points within the same bounds."""

    program: Program
    low: Floats
    high: Floats
    balls: Balls
    iterate: Iterate
    passes: Passes
    means: Means
    overall: Overall


@inner
def _square(vector: Vector) -> Vector:
    return group_sum(vector * vector)


@inner
def _clip(vector: Vector, limit: float) -> Vector:
    return min(max(vector, -limit), limit)


@inner
def _blend(array: Floats, row: int, vector: Vector, share: float) -> None:
    store(array, row, vector if share >= 1 else load(array, row) * (1 - share) + share * vector)


@inner
def _is_unstable(problems: Problems, v: int) -> bool:
    return bool(problems.program.kinds[v] == Kind.RELU and problems.low[v] < 0 < problems.high[v])


@inner
def _between(along: Vector, across: Vector, square: Vector, least: Vector, low: float, high: float) -> Vector:
    """The multiplier of (x - low)(x - high) <= 0, for the pull (along, sqrt(across)) and square * x^2."""
    at_centre = along + square * (low + high)
    return max(math.sqrt(at_centre * at_centre + across) / (high - low) - square, least)


@inner
def _move_inputs(problems: Problems, rates: Rates, pace: Vector, share: float) -> None:
    """Answer the pulls on the inputs, and take a step on the prices of the balls.

    An input minimises  pull * x + ss x^2 + s x,  where that parabola meets the input's price in the balls at
    two or three of low, 0 and high, and lies below it at the other. Without an L0 or L1 ball, it meets it at
    the ends. A further term  inertia * |x - its last value|^2  keeps an input with no pull from flapping.
    """
    passes, means, prices, balls = problems.passes, problems.means, problems.overall.prices, problems.balls
    ordinary, inputs = load(problems.overall.ordinary, 0), problems.program.inputs
    count, l1, l2 = load(prices, 0) / balls.l0, load(prices, 1) / balls.l1, load(prices, 2) / balls.l2_squared
    least = max(load(problems.overall.input_scale, 0) * rates.least_input_pull + 1e-15 - l2, 0)
    inertia = load(problems.overall.input_scale, 0) * rates.inertia
    square = l2 + inertia
    changed = length = energy = pulled = 0 * ordinary
    for v in range(inputs):
        low, high, pull = problems.low[v] - NARROW, problems.high[v] + NARROW, load(problems.iterate.pull, v)
        pulled += abs(pull)
        pull -= 2 * inertia * load(passes.value, v)
        along, across = group_first(pull), _square(pull * (1 - ordinary))
        if min(balls.l0, balls.l1) < math.inf and problems.low[v] <= 0 <= problems.high[v]:
            up, down = count / high + l1, count / low - l1  # the price's slopes from 0 to the ends
            chord, through_all = (up * high - down * low) / (high - low), (up - down) / (high - low)
            wide = _between(along + chord, across, square, least, low, high)
            rising = _between(along + up, across, square, least, 0, high)
            falling = _between(along + down, across, square, least, low, 0)
            own = where(wide >= through_all, wide, min(min(rising, falling), through_all))
            one_sided = where(rising < falling, up - own * high, down - own * low)
            linear = where(wide >= through_all, chord - own * (low + high), one_sided)
            x = (pull + linear * ordinary) / (-2 * (own + square))
            # The mixture of low, 0 and high that has this mean and this second moment.
            mean, second = group_first(x), _square(x)
            at_high = max(max((second - low * mean) / (high - low), mean), 0) / high
            at_low = max(max((second - high * mean) / (high - low), -mean), 0) / -low
            changed, length = changed + at_high + at_low, length + at_high * high - at_low * low
        else:
            slope = l1 if problems.low[v] > 0 else -l1
            own = _between(along + slope, across, square, least, low, high)
            linear = slope - own * (low + high)
            x = (pull + linear * ordinary) / (-2 * (own + square))
            changed, length = changed + 1, length + abs(x)
        energy += x * x
        store(passes.value, v, x)
        if share > 0:
            _blend(means.ss, v, own + l2, share)
            _blend(means.s, v, linear, share)
            _blend(means.position, v, x, share)
    store(problems.overall.input_scale, 0, group_sum(pulled) / inputs)
    usage = group_first(changed), group_first(length), group_sum(energy)
    for ball in range(len(usage)):
        excess = _clip(usage[ball] / balls[ball] - 1, 1) * int(balls[ball] < math.inf)
        if share > 0:
            _blend(prices, len(usage) + ball, load(prices, ball) / balls[ball], share)
        store(prices, ball, load(prices, ball) * (1 + pace * rates.price * excess))


@inner
def _answer(problems: Problems, rates: Rates, v: int, z: Vector) -> Vector:
    """The value of an unstable ReLU: s = -(pull - κ) / (2 curvature), on the sphere |s| = |z| / 2."""
    iterate, passes, low, high = problems.iterate, problems.passes, problems.low[v], problems.high[v]
    ordinary, width = load(problems.overall.ordinary, 0), high - low + NARROW
    positive, negative = load(iterate.positive, v), load(iterate.negative, v)
    pull = load(iterate.pull, v) + (positive - negative) * z
    pull += (load(iterate.chord, v) - positive * high + negative * low) * ordinary
    along, across = group_first(pull), _square(pull * (1 - ordinary))
    mean, variance = group_first(z), _square(z * (1 - ordinary)) + (NARROW * width) ** 2
    per_spread = 1 / math.sqrt(variance)
    # Either s points against the pull, or s[0] is held at |z[0]| / 2 and only the spread is free.
    free = math.sqrt((along * along + across) / (mean * mean + variance))
    held = math.sqrt(across) * per_spread
    curvature = where(-along > abs(mean) * held, free, held)
    curvature = max(curvature, load(problems.overall.scale, 0) * (rates.least_curvature / width**2) + 1e-15)
    kappa = max(along + curvature * abs(mean), 0)
    tilt = _clip(
        load(iterate.tilt, v)
        + mean * min(per_spread * (1 / rates.softness), 1 / (rates.least_softness * width)),
        1,
    )
    _blend(iterate.tilt, v, tilt, rates.tilt)
    store(passes.curvature, v, curvature)
    store(passes.kappa, v, kappa)
    store(passes.tilted, v, kappa * tilt)
    return (z + (kappa * ordinary - pull) / curvature) * 0.5


@inner
def _forward(problems: Problems, rates: Rates) -> None:
    program, passes, ordinary = problems.program, problems.passes, load(problems.overall.ordinary, 0)
    matrix = program.forward
    for b in range(program.block_of[program.inputs], len(program.edges) - 1):
        first, last = program.edges[b], program.edges[b + 1]
        block_product(
            matrix, matrix.spans[b], matrix.spans[b + 1], passes.value, passes.z, first, last - first, False
        )
        for v in range(first, last):
            z = load(passes.z, v) + program.bias[v] * ordinary
            store(passes.z, v, z)
            if _is_unstable(problems, v):
                z = _answer(problems, rates, v, z)
            store(passes.value, v, z * int(program.kinds[v] == Kind.LINEAR or problems.high[v] > 0))


@inner
def _raise(array: Floats, v: int, step: Vector) -> Vector:
    multiplier = max(load(array, v) + step, 0)
    store(array, v, multiplier)
    return multiplier


@inner
def _unstable_dual(
    problems: Problems, rates: Rates, v: int, pull: Vector, pace: Vector, share: float
) -> Vector:
    """A step on an unstable ReLU's multipliers, and the Lagrangian's gradient in its z."""
    iterate, passes, means = problems.iterate, problems.passes, problems.means
    low, high, ordinary = problems.low[v], problems.high[v], load(problems.overall.ordinary, 0)
    z, curvature, width = load(passes.z, v), load(passes.curvature, v), high - low
    s = load(passes.value, v) - 0.5 * z
    mean, s_mean, second, product = group_first(z), group_first(s), _square(z), group_sum(z * s)
    rise = high / width - 0.5
    # A multiplier moves its constraint by about variance / curvature, so a step is the reverse of that.
    pace *= load(problems.overall.scale, 0) * (1 / (width + NARROW) ** 2) + rates.curvature_pace * curvature
    per_variance, most = 1 / (abs(second - mean * mean) + 0.002 * (width + NARROW) ** 2), rates.largest_excess
    excess = (s_mean - rise * mean) * width + high * low
    chord = _raise(iterate.chord, v, pace * (rates.chord * width) * _clip(excess * per_variance, most))
    excess = 0.5 * second + product - high * (s_mean + 0.5 * mean)
    positive = _raise(iterate.positive, v, pace * rates.parts * _clip(excess * per_variance, most))
    excess = 0.5 * second - product + low * (s_mean - 0.5 * mean)
    negative = _raise(iterate.negative, v, pace * rates.parts * _clip(excess * per_variance, most))
    zz, zs = 0.5 * (positive + negative) - 0.25 * curvature, positive - negative
    linear = 0.5 * (load(passes.tilted, v) - positive * high - negative * low) - chord * rise
    if share > 0:
        _blend(means.ss, v, curvature, share)
        _blend(means.zs, v, zs, share)
        _blend(means.zz, v, zz, share)
        _blend(means.z, v, linear, share)
        _blend(means.s, v, chord - positive * high + negative * low - load(passes.kappa, v), share)
    return 0.5 * pull + 2 * zz * z + zs * s + linear * ordinary


@inner
def _stable_dual(
    problems: Problems, rates: Rates, v: int, pull: Vector, pace: Vector, share: float
) -> Vector:
    """The same for a stable neuron, whose ball has a vector as its multiplier, with a proximal step.

    A step on a scalar times |z|^2 would stiffen the problem as it grows, until the pulls diverge.
    """
    low, high, ordinary = problems.low[v], problems.high[v], load(problems.overall.ordinary, 0)
    z, width, before = load(problems.passes.z, v), high - low + NARROW, load(problems.iterate.pull, v)
    spread = math.sqrt(_square(z * (1 - ordinary))) + 0.13 * width
    step = pace * load(problems.overall.scale, 0) * (rates.stable / width) / spread
    force = before + step * (z - (low + high) / 2 * ordinary)
    size = math.sqrt(_square(force)) + TINY
    kept = max(size - step * (width / 2), 0)
    force *= kept / size
    store(problems.iterate.pull, v, force)
    if share > 0:
        _blend(problems.means.zz, v, kept * (1 / width), share)
        _blend(problems.means.z, v, kept * (-(low + high) / width), share)
    return pull * int(problems.program.kinds[v] == Kind.LINEAR or high > 0) + 1.5 * force - 0.5 * before


@inner
def _margin_dual(problems: Problems, rates: Rates, v: int, pace: Vector, share: float) -> Vector:
    """γ grows by a factor while the margin is above its upper bound, and shrinks while it is below."""
    low, high = problems.low[v], problems.high[v]
    excess = (group_first(load(problems.passes.z, v)) - high) * (1 / (high - low + TINY))
    growth = 1 + pace * rates.gamma * _clip(excess, 1)
    gamma = load(problems.iterate.chord, v) * growth
    store(problems.iterate.chord, v, gamma)
    if share > 0:
        _blend(problems.means.z, v, gamma, share)
    return gamma * growth * load(problems.overall.ordinary, 0)


@inner
def _backward(
    problems: Problems, rates: Rates, rate: Vector, pace: Vector, stable_pace: Vector, share: float
) -> tuple[Vector, Vector]:
    """Renew the pulls. Returns the cosine of their change with the last one, and its relative square."""
    program, passes, pulls = problems.program, problems.passes, problems.iterate.pull
    matrix, ordinary, margins = (
        program.backward,
        load(problems.overall.ordinary, 0),
        len(problems.low) - program.outputs,
    )
    inflation, unstable = 1 + rates.inflation * (1 - ordinary), 0
    agreement = change_size = last_size = pull_size = scale = 0 * ordinary
    for b in range(len(program.edges) - 2, -1, -1):
        first, last = program.edges[b], program.edges[b + 1]
        block_product(
            matrix, matrix.spans[b], matrix.spans[b + 1], passes.dual, passes.dual, first, last - first, False
        )
        for v in range(first, last):
            fresh, width = load(passes.dual, v), problems.high[v] - problems.low[v]
            if v < program.inputs or _is_unstable(problems, v):
                pull, velocity = load(pulls, v), load(passes.velocity, v)
                change = fresh * inflation - pull
                agreement += width * width * change * velocity
                change_size += width * width * change * change
                last_size += width * width * velocity * velocity
                pull_size += width * width * pull * pull
                velocity = rates.momentum * velocity + rate * change
                store(passes.velocity, v, velocity)
                store(pulls, v, pull + velocity)
                if v < program.inputs:
                    continue
                scale, unstable = scale + math.sqrt(_square(pull + velocity)) * width, unstable + 1
                dual = _unstable_dual(problems, rates, v, fresh, pace, share)
            elif v < margins:
                dual = _stable_dual(problems, rates, v, fresh, stable_pace, share)
            else:
                dual = _margin_dual(problems, rates, v, pace, share)
            store(passes.dual, v, dual + load(passes.cost, v) * ordinary)
            if share > 0:
                _blend(problems.means.position, v, load(passes.z, v), share)
                _blend(problems.means.value, v, load(passes.value, v), share)
    store(problems.overall.scale, 0, scale / max(unstable, 1))
    change_size = group_sum(change_size)
    cosine = group_sum(agreement) / (math.sqrt(change_size) * math.sqrt(group_sum(last_size)) + TINY)
    return cosine, change_size / (group_sum(pull_size) + TINY)


@inplace
def search(problems: Problems, rates: Rates, steps: int) -> int:
    """Go on from `iterate` for so many steps, or for more if they are damped. Returns the number taken.

    The last rows of `prices` get the mean price of a unit of each ball.
    """
    dampings, late, taken, averaged = problems.overall.damping, 0.0, 0, 0
    damping = 0 * load(problems.overall.ordinary, 0) + rates.first_damping
    calm = 0.3 * damping
    while late < 1:
        store(dampings, 0, damping)
        advance = 0.0
        for lane in range(0, LANES, GROUP):
            advance += min(dampings[0, lane] * rates.haste, 1) * (GROUP / LANES)
        late += (advance if advance > SLOWEST else SLOWEST) / steps
        taken, averaged = taken + 1, averaged + int(late > 1 - rates.averaged)
        share = 1 / averaged if averaged else 0.0
        rate = damping * (rates.first_pull + (rates.last_pull - rates.first_pull) * late)
        pace = calm * (1 - rates.decay * min(late, 1))
        _move_inputs(problems, rates, pace, share)
        _forward(problems, rates)
        cosine, change = _backward(problems, rates, rate, pace, calm, share)
        swing = min(cosine, 0) * change / (change + rates.settled)
        damping = min(max(damping * (1 + rates.recovery + rates.brake * swing), 0.02), 1)
        # Multipliers wait while the pulls are far from settled, since the violations then mean little.
        calm = damping / (1 + rates.caution * change)
    return taken
