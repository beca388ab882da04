"""Interval arithmetic over a layer, which also sets each neuron's rounding allowance."""

import math

from milpverify.bounding.lanes import load, spread, store, where
from milpverify.bounding.program import Program, Sheet
from milpverify.jit import inner


@inner
def narrow(program: Program, sheet: Sheet, layer: int) -> None:
    """Intersect a layer's bounds with what the bounds of earlier layers imply.

    Each end gives way by an allowance for its own terms only, so that an exact zero stays exact.
    """
    matrix, zero = program.forward, spread(sheet.low, 0)
    for v in range(program.layers[layer], program.layers[layer + 1]):
        if layer == 0:
            extent = max(abs(load(sheet.low, v)), abs(load(sheet.high, v)))
            store(sheet.slack, v, extent * program.rounding)
            continue
        b, bias = program.block_of[v], program.bias[v]
        low = high = zero + bias
        low_size = high_size = zero + abs(bias)
        for k in range(matrix.spans[b], matrix.spans[b + 1]):
            weight, source = matrix.weights[k, v - program.edges[b]], matrix.columns[k]
            if weight == 0:
                continue
            floor = 0.0 if program.relu[source] else -math.inf
            one, other = (
                weight * max(floor, load(sheet.low, source)),
                weight * max(floor, load(sheet.high, source)),
            )
            least, most = min(one, other), max(one, other)
            low += least
            high += most
            low_size += abs(least)
            high_size += abs(most)
        store(sheet.slack, v, (low_size + high_size) * program.rounding + program.error[v])
        low -= low_size * program.rounding + program.error[v]
        high += high_size * program.rounding + program.error[v]
        if program.rivals[v, 0] >= 0:
            least = most = zero - math.inf
            for source in (program.rivals[v, 0], program.rivals[v, 1]):
                floor = 0.0 if program.relu[source] else -math.inf
                least = max(least, max(floor, load(sheet.low, source)))
                most = max(most, max(floor, load(sheet.high, source)))
            low, high = max(low, least), min(high, most)
        store(sheet.low, v, where(low > load(sheet.low, v), low, load(sheet.low, v)))
        store(sheet.high, v, where(high < load(sheet.high, v), high, load(sheet.high, v)))
