"""A radius within which a goal cannot be met, for circuits so deep that all other bounds explode.

Intervals widen by a factor of 1e20 in a ResNet-18, so even the rounding of one float64 pass swamps them.
Here the centre is evaluated almost exactly, as sums of slices whose products do not round. Then each value
is within

    error + gain * radius

of its value at the centre, and both of those grow by |weights|. The radius is tiny, but it is positive.
"""

from functools import partial
from math import ceil, inf, log2

import numpy as np

from milpverify import allowances, clock
from milpverify.arrays import Bools, Floats
from milpverify.jit import kernel
from milpverify.network.structured import BlockSum, StructuredCircuit
from milpverify.properties import StackedGoal
from milpverify.regions import Region

MANTISSA = 53

SLICE_BITS, MOST_SLICES = 17, 8
"""About how many bits a slice has. So many slices cover a gain of 1e27."""

SPARE_BITS = 45
"""The precision beyond the gain, which covers the size of the values and the number of terms."""

CLEARLY_OFF = 1e-3
"""A ReLU counts as off if its z is below zero by this share of its layer's mean size."""

SMALLEST_SCALE = 2.0**-300
"""Slices are cut on at least this scale, so that none of their products underflows."""


def _top(size: float) -> float:
    """A power of two above the size. One that is not finite turns every slice into NaN."""
    return float(np.ldexp(1.0, np.frexp(max(size, SMALLEST_SCALE))[1])) if size < inf else inf


@kernel
def _sliced(terms: Floats, top: float, bits: int, count: int) -> Floats:
    """Cut each term into slices, and add up each row's terms slice by slice, which is exact.

    A term's slice k is a multiple of top / 2^(bits (k + 1)), and at most 2^bits such units. Less than a unit
    is left over.
    """
    units, sums = top / 2.0 ** (bits * np.arange(1, count + 1)), np.zeros((len(terms), count))
    for row in range(len(terms)):
        for rest in terms[row]:
            for k in range(count if rest else 0):
                part = np.rint(rest / units[k]) * units[k]
                sums[row, k] += part
                rest -= part
    return sums


def _slice(weights: Floats, top: float, bits: int, k: int) -> Floats:
    column = np.ascontiguousarray(weights).reshape(-1, 1)
    return _sliced(column, top, bits, k + 1)[:, k].reshape(weights.shape).copy()


def _product(matrix: BlockSum, terms: Floats, count: int) -> tuple[Floats, float]:
    """The product with the sum of the columns of `terms`, as so many columns, and a bound on its error.

    Column d is the sum of the products of the slices i and j with i + j = d, which is exact in any order.
    """
    most = terms.shape[1] * max(matrix.longest_row, 1)
    bits = (MANTISSA - ceil(log2(most * count))) // 2
    top, weights_top = _top(max(terms.max(initial=0), -terms.min(initial=0))), _top(matrix.largest_entry)
    values, sums = _sliced(terms, top, bits, count), np.zeros((matrix.shape[0], count))
    for i in range(count):
        part = matrix.with_entries(partial(_slice, top=weights_top, bits=bits, k=i))
        if part.largest_entry:
            sums[:, i:] += part @ np.ascontiguousarray(values[:, : count - i])
    # Each of the count + 1 products that are left out, for each term and weight, is below two last units.
    return sums, 2.0 * most * (count + 1) * top * weights_top / 2 ** (bits * count)


def _gains(circuit: StructuredCircuit, region: Region) -> tuple[Floats, Bools]:
    """How far each input and each z can move for a unit of radius, if the marked ReLUs stay off."""
    inputs, z = circuit.inputs, circuit.preactivations(region.centre)
    gain, is_off = np.zeros(inputs + circuit.size), np.zeros(inputs + circuit.size, bool)
    gain[:inputs] = ((region.low < region.high) | (region.low != region.centre)) / region.weights
    for layer, matrix in zip(circuit.layers, circuit.matrices, strict=True):
        own, is_rectified = z[layer.neurons], circuit.kinds.rectified[layer.neurons]
        is_off[inputs:][layer.neurons] = is_rectified & (own < -CLEARLY_OFF * abs(own).mean())
        moved = abs(matrix) @ np.where(is_off[layer.reads], 0, gain[layer.reads])
        gain[inputs:][layer.neurons] = moved * (1 + allowances.sum_rounding(matrix.longest_row))
    return gain, is_off


@np.errstate(all="ignore")
def safe_radius(circuit: StructuredCircuit, goal: StackedGoal, region: Region, deadline: float) -> float:
    """No point meets the goal whose weighted step from the centre is at most this in every input."""
    inputs, (gain, is_off), radius = circuit.inputs, _gains(circuit, region), inf
    terms, error = np.zeros((len(gain), MOST_SLICES + 1)), np.zeros(len(gain))
    terms[:inputs, 0], largest = region.centre, gain.max()
    for layer, matrix in zip(circuit.layers, circuit.matrices, strict=True):
        if clock.now() > deadline:
            return 0.0
        own = slice(inputs + layer.neurons.start, inputs + layer.neurons.stop)
        # An error here grows by about the gain that is still to come.
        bits = np.log2(np.fmax(largest / gain[own].mean(), 1)) + SPARE_BITS
        count = int(min(bits // SLICE_BITS + 1, MOST_SLICES)) if bits < inf else MOST_SLICES
        terms[own, 1 : count + 1], left_out = _product(matrix, terms[layer.reads], count)
        terms[own, 0], rounding = circuit.bias[layer.neurons], allowances.sum_rounding(matrix.longest_row)
        error[own] = (abs(matrix) @ error[layer.reads] + left_out) * (1 + rounding)
        z, doubt = terms[own].sum(axis=1), allowances.sum_rounding(count) * abs(terms[own]).sum(axis=1)
        room = _room(-z, error[own] + doubt, gain[own])
        radius = min(radius, float(room[is_off[own]].min(initial=inf)))
        if layer.activation:
            # A sign that the float64 sum gets wrong is that of a z within the doubt of zero.
            terms[own] *= (z > 0)[:, None]
            error[own] = np.where(is_off[own], 0, error[own] + 2 * doubt * (abs(z) <= doubt))
    rows, rounding = goal.rows, allowances.sum_rounding(inputs + circuit.outputs)
    wrong = abs(rows.outputs) @ (error[own] + doubt + rounding * abs(z)) + rounding * abs(rows.offset)
    rise = abs(rows.outputs) @ gain[own]
    if rows.inputs is not None:
        wrong += rounding * abs(rows.inputs) @ abs(region.centre)
        rise += abs(rows.inputs) @ gain[:inputs]
    return float(goal.largest(_room(rows.margins(region.centre, z), wrong, rise)).min(initial=radius))


def _room(value: Floats, error: Floats, gain: Floats) -> Floats:
    """A radius at which  value - error - gain * radius  is positive, with half to spare for rounding."""
    return np.where((value > 2 * error) & (gain >= 0), value / 4 / gain, 0.0)
