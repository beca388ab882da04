"""The kernels that Python calls. Each fills a batch's lanes with bound problems, and collects the results."""

from typing import NamedTuple

from milpverify import allowances
from milpverify.activations import Kind
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding import neurons
from milpverify.bounding.ascent import Rates, Span, ascend
from milpverify.bounding.balls import Balls, is_box
from milpverify.bounding.intervals import narrow
from milpverify.bounding.lagrangian import clear, prove, select, substitute
from milpverify.bounding.lanes import LANES, load, store
from milpverify.bounding.program import Program, Rows
from milpverify.bounding.workspace import Batch, Workspace
from milpverify.jit import inner, inplace


class Ascent(NamedTuple):
    """How multipliers are searched for: the program in float32, and so many steps at these rates."""

    program: Program
    steps: int
    rates: Rates


class Multipliers(NamedTuple):
    """What a lane starts from, in float32, with a row for each bound. See `Batch` for the fields."""

    neurons: Floats  # α, β and γ: a column for each variable after the inputs
    shares: Floats
    ball_weights: Floats
    step_size: Floats  # one column


class Targets(NamedTuple):
    """The bounds to tighten: one end of each of these variables, and its weight in the neurons' influence."""

    variables: Ints
    is_upper: Bools
    weights: Floats  # a row of LANES for each batch, filled up with zeros


@inner
def _is_unstable(kind: int, low: float, high: float) -> bool:
    return bool(kind != Kind.LINEAR and neurons.is_unstable(kind, low, high))


@inner
def _reset_multipliers(program: Program, batch: Batch, first: int, last: int) -> None:
    """DeepPoly's multipliers."""
    for v in range(first, last):
        if program.kinds[v] == Kind.LINEAR:
            store(batch.multiplier, v, 0)
        else:
            low, high = load(batch.low, v), load(batch.high, v)
            store(batch.multiplier, v, neurons.first_multiplier(program.kinds[v], low, high))


@inner
def _solve(
    program: Program, work: Workspace, blocks: Ints, balls: Balls, ascent: Ascent, steps: int, mixed: Span
) -> None:
    if steps:
        ascend(ascent.program, work, blocks, balls, steps, ascent.rates, mixed)
    prove(program, work.exact, blocks, balls)


@inplace
def intervals(program: Program, low: Floats, high: Floats, allowance: Floats) -> None:
    """Interval arithmetic on one box, in flat arrays."""
    for layer in range(len(program.layers) - 1):
        narrow(program, low, high, allowance, layer)


@inplace
def propagate(
    program: Program,
    work: Workspace,
    balls: Balls,
    ascent: Ascent,
    layers: Span,
    part: Span,
    wanted: Bools,
    ends: Ints,
    sensitivity: Floats,
) -> None:
    """Bound the unstable and the wanted neurons of these layers by back-substitution, a layer at a time.

    Only those in a `part` of the variables are bounded so, and the others by intervals.

    Either all lanes hold one box and divide its neurons, or each lane has a box of its own. The second is
    meant if `sensitivity` has a row per input; each bound then adds the sizes of its slopes to that. `ends`
    is room for the end that each lane is at: 2 * variable for a lower bound, and one more for an upper.
    """
    batch, one_box = work.exact, len(sensitivity) == 0
    batch.ball_weight[:] = 1
    batch.step_size[:] = 1
    for layer in range(layers.start, layers.stop):
        narrow(program, batch.low, batch.high, batch.allowance, layer)
        first, last = program.layers[layer], program.layers[layer + 1]
        _reset_multipliers(program, batch, first, last)
        ends[:], last = 2 * max(first, part.start) - 1, min(last, part.stop)
        intervals_are_exact = layer == 0 or (layer == 1 and is_box(balls))
        while not intervals_are_exact and _next_ends(program, work, last, wanted, ends, one_box):
            blocks = work.order[: select(program, work.marks, work.order)]
            # The first layer has no α below it to optimise.
            _solve(program, work, blocks, balls, ascent, ascent.steps if layer > 1 else 0, Span(first, first))
            for v in range(len(sensitivity)):
                store(sensitivity, v, load(sensitivity, v) + abs(load(batch.coefficient, v)))
            for lane in range(LANES):
                v, bound = ends[lane] // 2, batch.bound[0, lane]
                for other in range(0 if one_box else lane, LANES if one_box else lane + 1):
                    if v < last and ends[lane] % 2:
                        batch.high[v, other] = min(batch.high[v, other], -bound)
                    elif v < last:
                        batch.low[v, other] = max(batch.low[v, other], bound)
            for b in blocks:
                if ascent.steps or program.edges[b] >= first:
                    _reset_multipliers(program, batch, program.edges[b], program.edges[b + 1])


@inner
def _next_ends(
    program: Program, work: Workspace, last: int, wanted: Bools, ends: Ints, one_box: bool
) -> bool:
    """Give each lane the next end to bound before variable `last`, as its cost. False if none is left."""
    batch, busy = work.exact, False
    for lane in range(LANES):
        end = (ends[lane - 1 if lane else LANES - 1] if one_box else ends[lane]) + 1
        while end < 2 * last:
            v = end // 2
            if wanted[v] or _is_unstable(program.kinds[v], batch.low[v, lane], batch.high[v, lane]):
                batch.cost[v, lane] = -1 if end % 2 else 1
                work.marks[program.block_of[v]] = busy = True
                break
            end += 1
        ends[lane] = end
    return busy


@inplace
def refute(program: Program, work: Workspace, balls: Balls, ascent: Ascent, margins: Span) -> None:
    """In each lane, bound γ @ margins from below, starting from the multipliers that the batch holds.

    With a margin's upper bound at 0, its γ adds  γ * (margin - 0)  to a Lagrangian whose cost is zero.
    """
    batch = work.exact
    for v in range(margins.start, margins.stop):
        store(batch.low, v, min(load(batch.low, v), 0))
        store(batch.high, v, 0)
    work.marks[: len(program.edges) - 1] = True
    _solve(
        program,
        work,
        work.order[: select(program, work.marks, work.order)],
        balls,
        ascent,
        ascent.steps,
        margins,
    )


@inner
def _to_lanes(saved: Floats, start: int, count: int, lanes: Floats, first_row: int) -> None:
    """Put `count` rows from `start` on into the lanes. The last of them fills any lanes that are left."""
    for column in range(saved.shape[1]):
        for lane in range(LANES):
            lanes[first_row + column, lane] = saved[start + min(lane, count - 1), column]


@inner
def _from_lanes(saved: Floats, start: int, count: int, lanes: Floats, first_row: int) -> None:
    for column in range(saved.shape[1]):
        for lane in range(count):
            saved[start + lane, column] = lanes[first_row + column, lane]


@inplace
def condition(
    program: Program,
    work: Workspace,
    balls: Balls,
    ascent: Ascent,
    last_steps: int,
    low: Floats,
    high: Floats,
    targets: Targets,
    saved: Multipliers,
    influence: Floats,
) -> bool:
    """Tighten the targets in `low` and `high`, over the points that meet every margin. False if none do.

    The batch must hold those bounds in every lane. Each target resumes from its row of `saved`, and leaves
    its new multipliers there. The last batch takes at least `last_steps`. Each lane of `influence` gains
    weight * max(-a, 0), which is what a unit of each neuron's gap costs the targets.

    A ReLU's lower bound matters only below 0, so its lane assumes z <= 0. If that gives a positive bound,
    all it shows is z > 0. The same goes for an upper bound.
    """
    batch, total = work.exact, len(targets.variables)
    work.marks[: len(program.edges) - 1] = True
    blocks = work.order[: select(program, work.marks, work.order)]
    for start in range(0, total, LANES):
        count = min(LANES, total - start)
        _to_lanes(saved.neurons, start, count, batch.multiplier, program.inputs)
        _to_lanes(saved.shares, start, count, batch.share, 0)
        _to_lanes(saved.ball_weights, start, count, batch.ball_weight, 0)
        _to_lanes(saved.step_size, start, count, batch.step_size, 0)
        for lane in range(LANES):
            target = start + min(lane, count - 1)
            v, is_upper = targets.variables[target], targets.is_upper[target]
            batch.cost[v, lane] = -1 if is_upper else 1
            if program.kinds[v] == Kind.RELU and low[v] < 0 < high[v]:
                (batch.low if is_upper else batch.high)[v, lane] = 0
        steps = max(ascent.steps, last_steps) if start + LANES >= total else ascent.steps
        _solve(program, work, blocks, balls, ascent, steps, Span(start, start))
        _from_lanes(saved.neurons, start, count, batch.multiplier, program.inputs)
        _from_lanes(saved.shares, start, count, batch.share, 0)
        _from_lanes(saved.ball_weights, start, count, batch.ball_weight, 0)
        _from_lanes(saved.step_size, start, count, batch.step_size, 0)
        weights = load(targets.weights, start // LANES)
        for v in range(program.inputs, len(program.bias)):
            store(influence, v, load(influence, v) - min(load(batch.coefficient, v), 0) * weights)
        for lane in range(count):
            v, is_upper = targets.variables[start + lane], targets.is_upper[start + lane]
            bound, was_unstable = batch.bound[0, lane], _is_unstable(program.kinds[v], low[v], high[v])
            if program.kinds[v] == Kind.RELU and (batch.low if is_upper else batch.high)[v, lane] == 0:
                bound = min(bound, allowances.ABOVE_ZERO)
            if is_upper:
                high[v] = min(high[v], -bound)
            else:
                low[v] = max(low[v], bound)
            if low[v] > high[v]:
                return False
            if was_unstable and not _is_unstable(program.kinds[v], low[v], high[v]):
                saved.neurons[:, v - program.inputs] = 0  # Its α must not be taken for a β.
        for v in targets.variables[start : start + count]:
            store(batch.low, v, low[v])
            store(batch.high, v, high[v])
    return True


@inplace
def absorb(
    program: Program, work: Workspace, kept: Ints, column_of: Ints, rows: Rows, bias: Floats, error: Floats
) -> bool:
    """Write each kept neuron's z as a row over the variables that have a `column_of`. False if out of room.

    This is back-substitution through stable ReLUs alone. The caller marks every neuron as a ReLU, and gives
    it bounds that turn it on if it is to be substituted, and off if the substitution is to stop there.
    """
    batch, count = work.exact, 0
    for start in range(0, len(kept), LANES):
        lanes = min(LANES, len(kept) - start)
        for lane in range(lanes):
            batch.cost[kept[start + lane], lane] = 1
            work.marks[program.block_of[kept[start + lane]]] = True
        blocks = work.order[: select(program, work.marks, work.order)]
        constant, allowance = substitute(program, batch, blocks)
        clear(program, batch, blocks)
        store(batch.bound, 0, constant)
        for lane in range(lanes):
            bias[start + lane] = batch.bound[0, lane]
        store(batch.bound, 0, allowance)
        for lane in range(lanes):
            error[start + lane] = batch.bound[0, lane]
            for b in blocks:
                for v in range(program.edges[b], program.edges[b + 1]):
                    if column_of[v] >= 0 and batch.coefficient[v, lane] != 0:
                        if count == len(rows.columns):
                            return False
                        rows.columns[count], rows.weights[count] = column_of[v], batch.coefficient[v, lane]
                        count += 1
            rows.starts[start + lane + 1] = count
    return True
