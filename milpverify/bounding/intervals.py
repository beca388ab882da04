"""Interval arithmetic over a layer, which also sets each variable's allowance for rounding."""

import math

from milpverify.arrays import Floats
from milpverify.bounding import neurons
from milpverify.bounding.lanes import load, spread, store, where
from milpverify.bounding.program import Program
from milpverify.jit import inner


@inner
def narrow(program: Program, lows: Floats, highs: Floats, allowances: Floats, layer: int) -> None:
    """Intersect a layer's bounds with what the bounds of earlier layers imply.

        low  >=  bias + the sum over sources of  min(weight * value(low), weight * value(high))

    and likewise for high. Each end gives way by an allowance for its own terms only, so that an exact zero
    stays exact.
    """
    matrix, kinds, zero = program.forward, program.kinds, spread(lows, 0)
    for v in range(program.layers[layer], program.layers[layer + 1]):
        if layer == 0:
            extent = max(abs(load(lows, v)), abs(load(highs, v)))
            store(allowances, v, extent * program.rounding)
            continue
        b, bias = program.block_of[v], program.bias[v]
        low = high = zero + bias
        low_size = high_size = zero + abs(bias)
        for k in range(matrix.spans[b], matrix.spans[b + 1]):
            weight, source = matrix.weights[k, v - program.edges[b]], matrix.columns[k]
            if weight == 0:
                continue
            one = weight * neurons.value(kinds[source], load(lows, source))
            other = weight * neurons.value(kinds[source], load(highs, source))
            least, most = min(one, other), max(one, other)
            low += least
            high += most
            low_size += abs(least)
            high_size += abs(most)
        store(allowances, v, (low_size + high_size) * program.rounding + program.error[v])
        low -= low_size * program.rounding + program.error[v]
        high += high_size * program.rounding + program.error[v]
        if program.rivals[v, 0] >= 0:
            # This neuron is max(a, b), which lies between the larger low and the larger high.
            least = most = zero - math.inf
            for source in (program.rivals[v, 0], program.rivals[v, 1]):
                least = max(least, neurons.value(kinds[source], load(lows, source)))
                most = max(most, neurons.value(kinds[source], load(highs, source)))
            low, high = max(low, least), min(high, most)
        # Written so, a NaN leaves the old bound in place.
        store(lows, v, where(low > load(lows, v), low, load(lows, v)))
        store(highs, v, where(high < load(highs, v), high, load(highs, v)))
