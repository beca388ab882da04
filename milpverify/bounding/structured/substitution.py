"""Back-substitution in a structured circuit. It is the bound of `lagrangian`, with DeepPoly's multipliers.

Each lane begins as one row of `costs`: a linear function of the z of one layer, and of the inputs.
"""

import math
from typing import NamedTuple

from milpverify import allowances
from milpverify.activations import Kind
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding import neurons
from milpverify.bounding.ascent import Span
from milpverify.bounding.balls import Balls, minimum
from milpverify.bounding.lagrangian import PROVING_TRIALS
from milpverify.bounding.lanes import LANES, Vector, every, load, spread, store, where
from milpverify.bounding.program import Rows
from milpverify.bounding.structured.links import Links
from milpverify.bounding.structured.product import Scratch, forget, list_touched, push
from milpverify.bounding.workspace import Batch
from milpverify.jit import inner, inplace


class Variables(NamedTuple):
    """What is known of the inputs and neurons. Layer k is layers[k]:layers[k + 1], and layer 0 the input.

    `allowance` is for rounding, per unit of a variable's dual. A variable `is_live` unless its value is zero.
    """

    layers: Ints
    kinds: Ints
    bias: Floats
    low: Floats
    high: Floats
    allowance: Floats
    is_live: Bools
    rounding: float


class Steps(NamedTuple):
    """The region in its frame: each input is shift + unit * d, with low <= d <= high and d in the balls."""

    shift: Floats
    unit: Floats
    low: Floats
    high: Floats
    balls: Balls


@inner
def _begin(scratch: Scratch, costs: Rows, start: int) -> int:
    """Give each lane a row of the costs from `start` on, and return how many there are."""
    count = min(LANES, len(costs.starts) - 1 - start)
    for lane in range(count):
        for k in range(costs.starts[start + lane], costs.starts[start + lane + 1]):
            scratch.coefficients[costs.columns[k], lane] = costs.weights[k]
            scratch.is_touched[costs.columns[k]] = True
    return count


@inner
def _substitute(
    links: Links, known: Variables, scratch: Scratch, layers: Span, column_of: Ints
) -> tuple[Vector, Vector, int]:
    """Replace the neurons of these layers by their rows, but for those below the last that have a column.

    Returns the constant, its allowance, and how many neurons were relaxed. `column_of` may be empty.
    """
    lanes, relaxed = scratch.coefficients, 0
    total = allowance = spread(lanes, 0)
    for layer in range(layers.stop - 1, layers.start - 1, -1):
        count, is_hidden = 0, layer < layers.stop - 1
        for v in scratch.variables[: list_touched(scratch, known.layers[layer], known.layers[layer + 1])]:
            if is_hidden and len(column_of) and column_of[v] >= 0:
                continue
            dual, kind = load(lanes, v), known.kinds[v]
            if is_hidden and kind != Kind.LINEAR and neurons.is_unstable(kind, known.low[v], known.high[v]):
                low, high = spread(lanes, known.low[v]), spread(lanes, known.high[v])
                allowance += 0 * dual  # This carries a NaN into the allowance.
                dual, term = neurons.dual(kind, dual, neurons.first_multiplier(kind, low, high), low, high)
                store(lanes, v, dual)
                total += term
                relaxed += 1
            if every(abs(dual) <= 0):
                forget(scratch, v)
                continue
            total += dual * known.bias[v]
            allowance += abs(dual) * known.allowance[v]
            scratch.variables[count] = v
            count += 1
        push(links, scratch, count, known.is_live)
    return total, allowance, relaxed


@inplace
def bound_costs(
    links: Links,
    known: Variables,
    steps: Steps,
    scratch: Scratch,
    batch: Batch,
    layers: Span,
    costs: Rows,
    bounds: Floats,
    reach: Ints,
) -> None:
    """Write a proved lower bound on each cost, or -inf. Neurons before these layers count as intervals.

    `reach` gets about the number of inputs and unstable neurons that each cost depends on.
    """
    lanes, inputs = scratch.coefficients, known.layers[1]
    for start in range(0, len(bounds), LANES):
        count = _begin(scratch, costs, start)
        total, allowance, relaxed = _substitute(links, known, scratch, layers, known.layers[:0])
        for v in scratch.variables[: list_touched(scratch, inputs, known.layers[layers.start])]:
            a, kind = load(lanes, v), known.kinds[v]
            low, high = spread(lanes, known.low[v]), spread(lanes, known.high[v])
            total += min(a * neurons.value(kind, low), a * neurons.value(kind, high))
            allowance += abs(a) * known.allowance[v]
            forget(scratch, v)
        # The other inputs have no coefficient, and leaving them out of the balls only widens those.
        read = list_touched(scratch, 0, inputs)
        for k in range(read):
            v = scratch.variables[k]
            a = load(lanes, v)
            total += a * steps.shift[v]
            allowance += abs(a) * known.allowance[v]
            store(batch.coefficient, k, a * steps.unit[v])
            store(batch.low, k, steps.low[v])
            store(batch.high, k, steps.high[v])
            forget(scratch, v)
        bound = total + minimum(batch, read, steps.balls, known.rounding, PROVING_TRIALS, 0.0) - allowance
        is_finite = (allowance < allowances.OVERFLOWED) & (abs(bound) < math.inf)
        store(batch.bound, 0, where(is_finite, bound, -math.inf))
        for lane in range(count):
            bounds[start + lane], reach[start + lane] = batch.bound[0, lane], read + relaxed


@inplace
def write_costs(
    links: Links,
    known: Variables,
    scratch: Scratch,
    constants: Floats,
    layers: Span,
    costs: Rows,
    column_of: Ints,
    rows: Rows,
    bias: Floats,
    error: Floats,
) -> int:
    """Write each cost as a row over the variables that have a column, which all unstable ones must.

    Returns how many costs there was room for. That is some, if `rows` can hold LANES full rows. `constants`
    is room for two rows of lanes.
    """
    lanes, entries = scratch.coefficients, 0
    for start in range(0, len(bias), LANES):
        count = _begin(scratch, costs, start)
        total, allowance, _ = _substitute(links, known, scratch, layers, column_of)
        read = scratch.variables[: list_touched(scratch, 0, known.layers[layers.stop - 1])]
        has_room = entries + count * len(read) <= len(rows.columns)
        store(constants, 0, total)
        store(constants, 1, allowance)
        for lane in range(count if has_room else 0):
            bias[start + lane], error[start + lane] = constants[0, lane], constants[1, lane]
            for v in read:
                rows.columns[entries], rows.weights[entries] = column_of[v], lanes[v, lane]
                entries += lanes[v, lane] != 0
            rows.starts[start + lane + 1] = entries
        for v in read:
            forget(scratch, v)
        if not has_room:
            return start
    return len(bias)
