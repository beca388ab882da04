"""The compiled walk along a curve of inputs, from one switching ReLU to the next.

Each input is a polynomial c0 + c1 u + c2 u^2 on 0 <= u <= 1, and so is each neuron between two switches.
When neuron j switches, its value changes by its own polynomial z_j, and every later neuron by a multiple
of z_j. So a switch costs one scalar forward pass from j, through the neurons that are on.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from milpverify.allowances import HYSTERESIS, UNIT_ROUNDOFF
from milpverify.arrays import Bools, Floats, Ints
from milpverify.jit import kernel
from milpverify.network.circuit import Circuit

# The time of a switch that does not come, which is beyond the end of every walk.
NEVER = 2.0


class PiecewiseOutputs(NamedTuple):
    """On knots[p] <= u <= knots[p + 1] the outputs are within `error` of the polynomials outputs[p]."""

    knots: Floats
    outputs: Floats
    error: Floats


def walk(
    circuit: Circuit, inputs: Floats, unit: Floats, error: float, stop: float, switches: int
) -> PiecewiseOutputs:
    """The outputs up to u = stop, or as far as so many switches reach.

    Inputs [3, input] and outputs [piece, 3, output] are multiplied by the positive polynomial `unit`,
    which commutes with ReLU. `error` bounds that of the inputs.
    """
    starts, targets, weights, relu, fan_in = _columns(circuit)
    seeds = np.concatenate([inputs, np.outer(unit, circuit.bias)], axis=1)
    knots, outputs = np.zeros(switches + 2), np.empty((switches + 1, 3, circuit.outputs))
    errors = np.zeros(len(relu))
    errors[: circuit.inputs] = error
    count = _walk(starts, targets, weights, relu, fan_in, seeds, stop, knots, outputs, errors)
    return PiecewiseOutputs(knots[: count + 1], outputs[:count], errors[-circuit.outputs :])


@lru_cache(maxsize=4)
def _columns(circuit: Circuit) -> tuple[Ints, Ints, Floats, Bools, int]:
    """For each value, the values that read it and with what weights."""
    columns = circuit.weights.tocsc()
    columns.sort_indices()
    relu = np.r_[np.zeros(circuit.inputs, bool), circuit.kinds.rectified]
    targets = (columns.indices + circuit.inputs).astype(np.uint32)
    fan_in = int(np.diff(circuit.weights.indptr).max())
    return columns.indptr.astype(np.uint64), targets, columns.data, relu, fan_in


@kernel
def _walk(
    starts: Ints,
    targets: Ints,
    weights: Floats,
    relu: Bools,
    fan_in: int,
    seeds: Floats,
    stop: float,
    knots: Floats,
    outputs: Floats,
    errors: Floats,
) -> int:
    """Fill in the knots, the outputs and the errors, and return the number of pieces.

    For value k, z[:, k] is its polynomial, sign[k] is 1 if it passes that on and -1 if it gives zero, and
    due[k] is the u of its next switch. A pass adds push[k] * (d0 + d1 u + d2 u^2) to it.
    """
    size, first_output = len(relu), len(relu) - outputs.shape[2]
    z, push, due = np.zeros((3, size)), np.zeros(size), np.zeros(size)
    sign = np.zeros(size)
    # The sum of the sizes of all that was ever added to a neuron, which bounds its rounding.
    travel = np.zeros(size)
    for k in range(size):
        sign[k], due[k] = (-1.0 if relu[k] else 1.0), NEVER
    now, count, passes, switched = 0.0, 0, 0, -1
    while passes < len(outputs) + 2:
        # The first three passes build the three coefficients, and the first of them sets the phases.
        if passes < 3:
            d0, d1, d2 = 1.0 * (passes == 0), 1.0 * (passes == 1), 1.0 * (passes == 2)
            for k in range(size):
                push[k] = seeds[passes, k]
        else:
            sign[switched] = -sign[switched]
            turn = sign[switched]
            d0, d1, d2 = turn * z[0, switched], turn * z[1, switched], turn * z[2, switched]
            push[switched] = 1.0
        bulk = abs(d0) + abs(d1) + abs(d2)
        for k in range(max(switched, 0), size):
            share = push[k]
            if share == 0.0:
                continue
            push[k] = 0.0
            travel[k] += abs(share) * bulk
            if k != switched:
                z[0, k] += share * d0
                z[1, k] += share * d1
                z[2, k] += share * d2
            if passes == 0 and share > 0.0:
                sign[k] = 1.0
            begin, end = starts[k], starts[k + 1]
            if (sign[k] > 0.0 or k == switched) and end > begin:
                if targets[end - np.uint64(1)] - targets[begin] < end - begin:
                    # Consecutive readers, as in a dense layer: this loop vectorises.
                    for i in range(end - begin):
                        push[targets[begin] + i] += share * weights[begin + i]
                else:
                    for i in range(begin, end):
                        push[targets[i]] += share * weights[i]
            if relu[k]:
                # The phase holds while a + b h + c h^2 >= 0, at h past now.
                c = sign[k] * z[2, k]
                b = sign[k] * z[1, k] + 2.0 * c * now
                a = sign[k] * (z[0, k] + now * (z[1, k] + now * z[2, k])) + HYSTERESIS * travel[k]
                due[k] = NEVER
                if a < 0.0:
                    due[k] = now
                elif a + min(b, 0.0) * (stop - now) + min(c, 0.0) * (stop - now) ** 2 < 0.0:
                    a, b, c = a / travel[k], b / travel[k], c / travel[k]
                    if b * b >= 4.0 * a * c:
                        root = np.sqrt(b * b - 4.0 * a * c)
                        due[k] = now + (2.0 * a / (root - b) if b < 0.0 else (b + root) / (-2.0 * c))
        passes += 1
        if passes < 3:
            continue
        until = stop
        for k in range(size):
            if due[k] < until:
                until, switched = due[k], k
        if until > now or until == stop:
            for power in range(3):
                for k in range(first_output, size):
                    outputs[count, power, k - first_output] = z[power, k]
            count += 1
            knots[count] = now = until
        if until == stop:
            break
    # Each sum is off by a roundoff per term and four per pass, a late switch by twice the hysteresis,
    # and ReLU passes on no more error than it gets.
    rounding = UNIT_ROUNDOFF * (fan_in + 4 * passes + 16)
    for k in range(size):
        errors[k] += rounding * (abs(seeds[0, k]) + abs(seeds[1, k]) + abs(seeds[2, k]))
        carried = errors[k] + (rounding + 2.0 * HYSTERESIS) * travel[k]
        for i in range(starts[k], starts[k + 1]):
            errors[targets[i]] += abs(weights[i]) * carried
    return count
