"""Facets of a ReLU's convex hull over the box of its sources (Anderson et al., 2020).

The triangle knows only the range of z. It is loose at the very corners where a relaxation's optimum
lies, and conditioning cannot narrow it for a neuron with few sources, as in a convolution.

A ReLU is the largest of two linear pieces. If it adds up other ReLUs, as max pooling does, it is the
largest of more. Any slopes g then give a bound,

    value  <=  g @ sources  +  the most that any piece exceeds g @ sources by, over the box,

and the rest of this module only looks for slopes that make it low at a given point.
"""

import math
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats, Ints
from milpverify.bounding.program import Rows
from milpverify.jit import inner, inplace

MOST_PIECES = 5
"""Enough for a 2 x 2 window and zero."""

MOST_SOURCES = 1024


class Neurons(NamedTuple):
    """z = rows @ values + bias, to within `error`. Values lie in low + [0, width], and `gaps` is how far
    an unstable ReLU's chord is above it. `rounding` bounds the relative error of any sum that uses a facet.
    """

    rows: Rows
    bias: Floats
    error: Floats
    low: Floats
    width: Floats
    gaps: Floats
    rounding: float


class Pieces(NamedTuple):
    """Piece k is offset[k] + the sum over j of rise[k, j] * u_j, as source j crosses its range for u_j in
    [0, 1]. `slot` is the reverse of `sources`, or -1. The point is at u = `place`, and `slopes` are the
    facet's in u. The rest is scratch memory.
    """

    sources: Ints
    slot: Ints
    rise: Floats
    offset: Floats
    weight: Floats
    excess: Floats
    place: Floats
    slopes: Floats
    trial: Floats
    before: Floats


@inner
def _add_row(
    neurons: Neurons, pieces: Pieces, k: int, v: int, factor: float, count: int
) -> tuple[int, float]:
    """Add a multiple of z[v] to piece k. Returns the number of sources, and an allowance for rounding."""
    rows, size = neurons.rows, abs(neurons.bias[v])
    pieces.offset[k] += factor * neurons.bias[v]
    for entry in range(rows.starts[v], rows.starts[v + 1]):
        source, weight = rows.columns[entry], rows.weights[entry]
        if pieces.slot[source] < 0:
            pieces.slot[source], pieces.sources[count] = count, source
            for other in range(MOST_PIECES):
                pieces.rise[other, count] = 0
            count += 1
        pieces.rise[k, pieces.slot[source]] += factor * weight * neurons.width[source]
        pieces.offset[k] += factor * weight * neurons.low[source]
        size += abs(weight) * (abs(neurons.low[source]) + neurons.width[source])
    return count, factor * (neurons.error[v] + neurons.rounding * size)


@inner
def _split(neurons: Neurons, pieces: Pieces, v: int) -> tuple[int, int, float]:
    """Write a ReLU as pieces. Returns their number, their sources', and an allowance for rounding."""
    rise, starts, gaps = pieces.rise, neurons.rows.starts, neurons.gaps
    many = count = piece = 0
    neuron, factor, allowance = v, 1.0, 0.0
    pieces.offset[0] = 0
    while neuron >= 0:
        many += 1
        pieces.offset[many] = pieces.offset[piece]
        for j in range(count):
            rise[many, j] = rise[piece, j]
        count, more = _add_row(neurons, pieces, many, neuron, factor, count)
        allowance += more
        # The latest source goes first, since its own row may cancel earlier ones.
        neuron = -1
        for j in range(count if many + 1 < MOST_PIECES else 0):
            source = pieces.sources[j]
            if gaps[source] > 0 and count + starts[source + 1] - starts[source] <= MOST_SOURCES:
                for k in range(1, many + 1):
                    weight = rise[k, j] / neurons.width[source]
                    if source > neuron and weight * gaps[source] > tuning.NESTED_GAP * gaps[v]:
                        neuron, piece, factor = source, k, weight
        if neuron >= 0:  # an unstable ReLU's range starts at 0, so it has added nothing to the offset
            rise[piece, pieces.slot[neuron]] = 0
    return many + 1, count, allowance


@inner
def _most_excess(pieces: Pieces, many: int, count: int, slopes: Floats) -> float:
    """The most that any piece exceeds slopes @ u by, or NaN. This is all that a facet's validity rests on.

    excess[k]  =  offset[k] + the sum over j of  max(rise[k, j] - slopes[j], 0)
    """
    most, check = -math.inf, 0.0
    for k in range(many):
        total = pieces.offset[k]
        for j in range(count):
            rest = pieces.rise[k, j] - slopes[j]
            total += (rest + abs(rest)) / 2
        pieces.excess[k], most, check = total, max(most, total), check + 0 * total
    return most + check


@inner
def _two_pieces(pieces: Pieces, count: int) -> None:
    """The best slopes for max(z, 0).

    `top` is the largest z over the box. Sources get the slope that they have in z, starting with those that
    the point has raised least, until their rises add up to `top`. Bisection finds the level where that ends.
    """
    rise, raised, top = pieces.rise, pieces.trial, pieces.offset[1]
    for j in range(count):
        raised[j], pieces.slopes[j] = pieces.place[j] if rise[1, j] > 0 else 1 - pieces.place[j], 0
        top += max(rise[1, j], 0.0)
    level, step = 0.0, 1.0
    for _ in range(tuning.FACET_BISECTIONS):
        total, step = 0.0, step / 2
        for j in range(count):
            total += abs(rise[1, j]) * (raised[j] < level + step)
        level += step * (total <= top)
    for limit in (level, level + step):
        for j in range(count):
            if raised[j] < limit and pieces.slopes[j] == 0:
                pieces.slopes[j] = math.copysign(min(max(top, 0.0), abs(rise[1, j])), rise[1, j])
                top -= abs(pieces.slopes[j])


@inner
def _more_pieces(pieces: Pieces, many: int, count: int) -> None:
    """Nearly the best slopes, by ascent on the dual, in which the point is a mix of one corner per piece.

    Given each piece's weight in the mix, a source is high in the pieces that it raises most, until that
    makes up its `place`. The last of those pieces gives its slope.
    """
    rise, weight, trial, before, scale = pieces.rise, pieces.weight, pieces.trial, pieces.before, 1e-300
    for k in range(many):
        weight[k] = 1 / many
        for j in range(count):
            scale += abs(rise[k, j]) / (many - 1)
    for step in range(tuning.FACET_STEPS):
        for k in range(many):
            for j in range(count):
                before[j] = 0
            for other in range(many):
                for j in range(count):
                    before[j] += weight[other] * (rise[other, j] > rise[k, j])
            for j in range(count):
                slope = rise[k, j] if before[j] <= pieces.place[j] else math.inf
                trial[j] = min(trial[j], slope) if k else slope
        for j in range(count):
            known = pieces.slopes[j] if step else 0.0
            pieces.slopes[j] = known + (trial[j] - known) * (2 / (step + 2))
        most, total = _most_excess(pieces, many, count, trial), 0.0
        for k in range(many):
            weight[k] *= math.exp((pieces.excess[k] - most) / scale * tuning.FACET_RATE / (step + 1) ** 0.6)
            total += weight[k]
        for k in range(many):
            weight[k] /= total


@inplace
def _fill(neurons: Neurons, pieces: Pieces, owners: Ints, place: Floats, rows: Rows, bias: Floats) -> None:
    entries = 0
    for index in range(len(owners)):
        many, count, allowance = _split(neurons, pieces, owners[index])
        for j in range(count):
            pieces.place[j], pieces.slot[pieces.sources[j]] = place[pieces.sources[j]], -1
        if entries + count <= len(rows.columns):
            if many == 2:
                _two_pieces(pieces, count)
            else:
                _more_pieces(pieces, many, count)
            bias[index] = _most_excess(pieces, many, count, pieces.slopes) + allowance
            for j in range(count):
                if pieces.slopes[j] != 0:
                    rows.columns[entries] = source = pieces.sources[j]
                    rows.weights[entries] = pieces.slopes[j] / neurons.width[source]
                    bias[index] -= rows.weights[entries] * neurons.low[source]
                    entries += 1
        rows.starts[index + 1] = entries


def tightest_facets(neurons: Neurons, owners: Ints, place: Floats) -> tuple[Rows, Floats]:
    """For each owner, the row and bias of a facet that is low at the values low + place * width.

    An owner has at most MOST_SOURCES sources. Where sums overflow or room runs out, a bias is not finite.
    """
    room, slots = MOST_PIECES * len(neurons.rows.columns), np.full(len(place), -1)
    by_piece, by_source = np.empty((3, MOST_PIECES)), np.empty((4, MOST_SOURCES))
    pieces = Pieces(
        np.empty(MOST_SOURCES, int), slots, np.empty((MOST_PIECES, MOST_SOURCES)), *by_piece, *by_source
    )
    rows = Rows(np.zeros(len(owners) + 1, int), np.empty(room, int), np.empty(room))
    bias = np.full(len(owners), np.inf)
    _fill(neurons, pieces, owners, place.clip(0, 1 - 1e-9), rows, bias)
    return Rows(rows.starts, rows.columns[: rows.starts[-1]], rows.weights[: rows.starts[-1]]), bias
