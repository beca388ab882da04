"""Facets of a ReLU's convex hull over the box of its sources (Anderson et al., 2020).

The triangle knows only the range of z. It is loose at the very corners where a relaxation's optimum
lies, and conditioning cannot narrow it for a neuron with few sources, as in a convolution. Write
z = least + sum of t_j, with each t_j = w_j * (v_j - start_j) in [0, span_j]. For any set I of sources,
and h outside it,

    relu(z)  <=  sum of t_j over I  +  relu(rest + t_h),     rest = least + sum of span_j outside I and h,

and the last term is below its chord in t_h. The best I is the sources with the smallest t_j / span_j.
"""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounds.relaxation import Relaxation

MOST_SOURCES = 320  # beyond this a facet costs more than it gains


class Facets(NamedTuple):
    """Row i bounds neuron i's value by weights[i] @ values[columns[i]] + bias[i]."""

    columns: Ints
    weights: Floats
    bias: Floats


def is_local(relaxation: Relaxation) -> Bools:
    count = np.diff(relaxation.rows.starts)
    return (count > 1) & (count <= MOST_SOURCES)


def tightest_facets(
    relaxation: Relaxation, low: Floats, high: Floats, neurons: Ints, point: Floats
) -> Facets:
    """For each of these local neurons, the facet that is lowest at a point of all the values."""
    program, rows = relaxation.program, relaxation.rows
    first, count = rows.starts[neurons, None], np.diff(rows.starts)[neurons, None]
    places = np.arange(count.max())
    entries = first + np.minimum(places, count - 1)
    columns, weights = rows.columns[entries], rows.weights[entries] * (places < count)
    floor = np.where(program.relu, 0, -np.inf)
    low, high = np.maximum(low, floor)[columns], np.maximum(high, floor)[columns]
    start, span = np.where(weights > 0, low, high), abs(weights) * (high - low)
    order = np.argsort(weights * (point[columns] - start) / (span + 1e-300), axis=1)
    columns, weights, start, span = (np.take_along_axis(a, order, 1) for a in (columns, weights, start, span))

    size = (abs(weights) * abs(start) + span).sum(axis=1) + abs(program.bias[neurons])
    allowance = program.error[neurons] + program.rounding * size
    top = program.bias[neurons] + allowance + (weights * start + span).sum(axis=1)
    rest = top[:, None] - span.cumsum(axis=1)
    pivot = np.arange(len(neurons)), np.minimum((rest > 0).sum(axis=1), len(places) - 1)
    left, right = np.maximum(rest[pivot], 0), np.maximum(rest[pivot] + span[pivot], 0)
    share = (places < pivot[1][:, None]).astype(float)
    share[pivot] = np.minimum((right - left) / (span[pivot] + 1e-300), 1)
    return Facets(columns, weights * share, left + allowance - (weights * share * start).sum(axis=1))
