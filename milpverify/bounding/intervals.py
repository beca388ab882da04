"""Interval arithmetic over a layer, which also sets each variable's allowance for rounding."""

import math

from milpverify.bounding import neurons
from milpverify.bounding.lanes import load, spread, store, where
from milpverify.bounding.program import Program
from milpverify.bounding.workspace import Batch
from milpverify.jit import inner


@inner
def narrow(program: Program, batch: Batch, layer: int) -> None:
    """Intersect a layer's bounds with what the bounds of earlier layers imply.

        low  >=  bias + the sum over sources of  min(weight * value(low), weight * value(high))

    and likewise for high. Each end gives way by an allowance for its own terms only, so that an exact zero
    stays exact.
    """
    matrix, kinds, zero = program.forward, program.kinds, spread(batch.low, 0)
    for v in range(program.layers[layer], program.layers[layer + 1]):
        if layer == 0:
            extent = max(abs(load(batch.low, v)), abs(load(batch.high, v)))
            store(batch.allowance, v, extent * program.rounding)
            continue
        b, bias = program.block_of[v], program.bias[v]
        low = high = zero + bias
        low_size = high_size = zero + abs(bias)
        for k in range(matrix.spans[b], matrix.spans[b + 1]):
            weight, source = matrix.weights[k, v - program.edges[b]], matrix.columns[k]
            if weight == 0:
                continue
            one = weight * neurons.value(kinds[source], load(batch.low, source))
            other = weight * neurons.value(kinds[source], load(batch.high, source))
            least, most = min(one, other), max(one, other)
            low += least
            high += most
            low_size += abs(least)
            high_size += abs(most)
        store(batch.allowance, v, (low_size + high_size) * program.rounding + program.error[v])
        low -= low_size * program.rounding + program.error[v]
        high += high_size * program.rounding + program.error[v]
        if program.rivals[v, 0] >= 0:
            # This neuron is max(a, b), which lies between the larger low and the larger high.
            least = most = zero - math.inf
            for source in (program.rivals[v, 0], program.rivals[v, 1]):
                least = max(least, neurons.value(kinds[source], load(batch.low, source)))
                most = max(most, neurons.value(kinds[source], load(batch.high, source)))
            low, high = max(low, least), min(high, most)
        # Written so, a NaN leaves the old bound in place.
        store(batch.low, v, where(low > load(batch.low, v), low, load(batch.low, v)))
        store(batch.high, v, where(high < load(batch.high, v), high, load(batch.high, v)))
