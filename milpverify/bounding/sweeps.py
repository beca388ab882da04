"""The compiled loops that fill a sheet's lanes with bound problems and collect what they prove."""

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.balls import is_box
from milpverify.bounding.intervals import narrow
from milpverify.bounding.lagrangian import Rates, Span, ascend, certify, clear, select, substitute
from milpverify.bounding.lanes import LANES, load, store, where
from milpverify.bounding.program import RESULT, TAIL, WEIGHT, Program, Sheet, Workspace
from milpverify.jit import inner, inplace

STRICT = 1e-200  # stands for "above zero"; every allowance dwarfs it


@inner
def _default_multipliers(program: Program, sheet: Sheet, first: int, last: int) -> None:
    """DeepPoly's choice: the lower slope, 0 or 1, that leaves the smaller area."""
    for v in range(first, last):
        low, high = load(sheet.low, v), load(sheet.high, v)
        store(sheet.multiplier, v, where((low < 0) & (high > -low), 0 * low + int(program.relu[v]), 0))


@inner
def _add_sensitivity(program: Program, sheet: Sheet) -> None:
    for v in range(program.inputs):
        store(sheet.sensitivity, v, load(sheet.sensitivity, v) + abs(load(sheet.coefficient, v)))


@inner
def _no_goal(program: Program) -> Span:
    """An empty span. A literal one would have the ascent compiled a second time."""
    return program.inputs, program.inputs


@inner
def _solve(
    program: Program,
    fast: Program,
    work: Workspace,
    blocks: int,
    radii: Floats,
    steps: int,
    rates: Rates,
    goal: Span,
) -> None:
    if steps:
        ascend(fast, work, blocks, radii, steps, rates, goal)
    store(work.exact.scratch, RESULT, certify(program, work, blocks, radii))


@inplace
def intervals(program: Program, sheet: Sheet) -> None:
    for layer in range(len(program.layers) - 1):
        narrow(program, sheet, layer)


@inplace
def propagate(
    program: Program,
    fast: Program,
    work: Workspace,
    radii: Floats,
    steps: int,
    rates: Rates,
    layers: Span,
    shared: bool,
    wanted: Bools,
    targets: Ints,
) -> None:
    """Bound the unstable and the wanted neurons of these layers, each layer after those it reads.

    With `shared` all lanes hold one problem and divide its neurons; else each lane has its own.
    """
    sheet = work.exact
    for v in range(program.tail, program.tail + TAIL):
        store(sheet.multiplier, v, 1)
    for v in range(0 if shared else program.inputs):
        store(sheet.sensitivity, v, 0)
    for layer in range(layers[0], layers[1]):
        narrow(program, sheet, layer)
        first, last = program.layers[layer], program.layers[layer + 1]
        # A target is 2 * variable for a lower bound, and one more for an upper bound.
        targets[:] = 2 * first - 1
        _default_multipliers(program, sheet, first, last)
        exact_already = layer == 0 or (layer == 1 and is_box(radii))
        while not exact_already:
            busy = False
            for lane in range(LANES):
                target = (targets[lane - 1 if lane else LANES - 1] if shared else targets[lane]) + 1
                while target < 2 * last:
                    v = target // 2
                    if wanted[v] or (program.relu[v] and sheet.low[v, lane] < 0 < sheet.high[v, lane]):
                        sheet.cost[v, lane] = 1 - 2 * (target % 2)
                        work.marks[program.block_of[v]] = busy = True
                        break
                    target += 1
                targets[lane] = target
            if not busy:
                break
            blocks = select(program, work)
            _solve(program, fast, work, blocks, radii, steps if layer > 1 else 0, rates, _no_goal(program))
            if not shared:
                _add_sensitivity(program, sheet)
            for lane in range(LANES):
                v, bound = targets[lane] // 2, sheet.scratch[RESULT, lane]
                for other in range(0 if shared else lane, LANES if shared else lane + 1):
                    if v < last and targets[lane] % 2:
                        sheet.high[v, other] = min(sheet.high[v, other], -bound)
                    elif v < last:
                        sheet.low[v, other] = max(sheet.low[v, other], bound)
            for position in range(blocks):
                b = work.order[position]
                if steps or program.edges[b] >= first:
                    _default_multipliers(program, sheet, program.edges[b], program.edges[b + 1])


@inplace
def refute(
    program: Program, fast: Program, work: Workspace, radii: Floats, steps: int, rates: Rates, goal: Span
) -> None:
    """In each lane, bound a mix of the goal's margins from below, starting from the sheet's multipliers."""
    sheet = work.exact
    for v in range(goal[0], goal[1]):
        store(sheet.low, v, min(load(sheet.low, v), 0))
        store(sheet.high, v, 0)
    work.marks[: len(program.edges) - 1] = True
    _solve(program, fast, work, select(program, work), radii, steps, rates, goal)


@inplace
def condition(
    program: Program,
    fast: Program,
    work: Workspace,
    radii: Floats,
    steps: int,
    rates: Rates,
    last_steps: int,
    low: Floats,
    high: Floats,
    targets: Ints,
    saved: Floats,
    weight: Floats,
    influence: Floats,
) -> bool:
    """Tighten the targets' bounds over the points that meet every margin. False if there are none.

    The sheet holds `low` and `high` in every lane. Each target resumes from its row of `saved`,
    and those that share the lanes with the last take at least `last_steps`.
    A lower bound of a ReLU matters only below 0, so its lane may assume that phase, and likewise an
    upper bound.
    `influence` gains, for each neuron, the targets' weighted coefficients on its upper side.
    """
    sheet, size = work.exact, len(program.bias)
    work.marks[: len(program.edges) - 1] = True
    blocks = select(program, work)
    for start in range(0, len(targets), LANES):
        count = min(LANES, len(targets) - start)
        for column in range(saved.shape[1]):
            for lane in range(LANES):
                sheet.multiplier[program.inputs + column, lane] = saved[start + min(lane, count - 1), column]
        for lane in range(LANES):
            row = start + min(lane, count - 1)
            v, upper = targets[row] // 2, targets[row] % 2
            sheet.cost[v, lane] = 1 - 2 * upper
            sheet.scratch[WEIGHT, lane] = weight[row] if lane < count else 0
            if program.relu[v] and low[v] < 0 < high[v]:
                (sheet.low if upper else sheet.high)[v, lane] = 0
        if start + LANES >= len(targets):
            steps = max(steps, last_steps)
        _solve(program, fast, work, blocks, radii, steps, rates, _no_goal(program))
        for v in range(program.inputs, size):
            store(
                influence,
                v,
                load(influence, v) - min(load(sheet.coefficient, v), 0) * load(sheet.scratch, WEIGHT),
            )
        for column in range(saved.shape[1]):
            for lane in range(count):
                saved[start + lane, column] = sheet.multiplier[program.inputs + column, lane]
        for lane in range(count):
            v, upper = targets[start + lane] // 2, targets[start + lane] % 2
            bound, was_unstable = sheet.scratch[RESULT, lane], low[v] < 0 < high[v]
            if program.relu[v] and (sheet.low[v, lane] == 0 if upper else sheet.high[v, lane] == 0):
                bound = min(bound, STRICT)
            if upper:
                high[v] = min(high[v], -bound)
            else:
                low[v] = max(low[v], bound)
            if low[v] > high[v]:
                return False
            if program.relu[v] and was_unstable and not low[v] < 0 < high[v]:
                saved[:, v - program.inputs] = 0  # a slope means nothing to a decided neuron
        for lane in range(count):
            v = targets[start + lane] // 2
            store(sheet.low, v, low[v])
            store(sheet.high, v, high[v])
    return True


@inplace
def absorb(
    program: Program,
    work: Workspace,
    kept: Ints,
    column_of: Ints,
    starts: Ints,
    columns: Ints,
    weights: Floats,
    bias: Floats,
    error: Floats,
) -> bool:
    """Write each kept neuron's z in terms of the variables that have a `column_of`. False if out of room.

    Every neuron of the program is marked as a ReLU, and the sheet has it on if it is to be substituted.
    """
    sheet, count = work.exact, 0
    for start in range(0, len(kept), LANES):
        lanes = min(LANES, len(kept) - start)
        for lane in range(lanes):
            sheet.cost[kept[start + lane], lane] = 1
            work.marks[program.block_of[kept[start + lane]]] = True
        blocks = select(program, work)
        total, allowance = substitute(program, sheet, work.order, blocks)
        store(sheet.scratch, RESULT, total)
        store(sheet.scratch, WEIGHT, allowance)
        clear(program, sheet, work.order, blocks)
        for lane in range(lanes):
            for position in range(blocks):
                for v in range(program.edges[work.order[position]], program.edges[work.order[position] + 1]):
                    if column_of[v] >= 0 and sheet.coefficient[v, lane] != 0:
                        if count == len(columns):
                            return False
                        columns[count], weights[count] = column_of[v], sheet.coefficient[v, lane]
                        count += 1
            starts[start + lane + 1] = count
            bias[start + lane], error[start + lane] = sheet.scratch[RESULT, lane], sheet.scratch[WEIGHT, lane]
    return True
