"""One pass forward through a deep, narrow circuit, at a cost that is linear in its depth.

The values that later layers still read are held as an affine function of the inputs plus an error.
The error is an ellipsoid, which a layer maps exactly, where a box would swell with every rotation.
In a chain they also lie in a sphere round the centre's values: a ReLU never moves two points apart,
and a layer does so by at most its spectral norm, which deep networks keep near 1.
"""

from math import inf

import numpy as np

from milpverify.arrays import Floats, Ints
from milpverify.bounding.propagate import Bounds
from milpverify.bounding.relaxation import Frame
from milpverify.network.circuit import Circuit
from milpverify.regions import Region

DEEP = 12  # layers, from which back-substitution is slow and tends to explode
NARROW = 256  # values in use at once, up to which their ellipsoid is cheap


def _first_needed(circuit: Circuit) -> Ints:
    """For each layer, the first value that it or a later layer reads."""
    ends = circuit.inputs + circuit.starts
    reads = [layer.reads.start if layer.reads.stop else ends[k] for k, layer in enumerate(circuit.layers)]
    return np.minimum.accumulate(np.append(reads, ends[-2])[::-1])[::-1]


def is_deep(circuit: Circuit) -> bool:
    if len(circuit.starts) <= DEEP:
        return False
    in_use = circuit.inputs + circuit.starts[1:] - _first_needed(circuit)[1:]
    return bool(in_use.max() <= NARROW and circuit.inputs <= 4 * NARROW)


def _least(rows: Floats, low: Floats, high: Floats, radii: Floats) -> Floats:
    """A lower bound on rows @ d, from the box and from each ball on its own."""
    terms = np.minimum(rows * low, rows * high)
    least: Floats = terms.sum(axis=1)
    if radii[0] < inf:
        least = np.maximum(least, np.sort(terms.clip(max=0))[:, : int(radii[0])].sum(axis=1))
    for order, radius in ((inf, radii[1]), (2, np.sqrt(radii[2]))):
        if radius < inf:
            least = np.maximum(least, -radius * np.linalg.norm(rows, order, axis=1))
    return least


def _widened(shape: Floats, errors: Floats) -> Floats:
    """An ellipsoid round the sum of an ellipsoid and the box +-errors, by the Cauchy-Schwarz inequality."""
    old, new = np.sqrt(abs(shape.trace())) + 1e-150, errors.sum() + 1e-150
    widened: Floats = shape * (1 + new / old) + np.diag(errors * (old + new))
    return widened


def forward_bounds(circuit: Circuit, frame: Frame, region: Region) -> Bounds:
    """Bounds on the inputs, in the frame, and on every neuron. Overflow gives infinite bounds."""
    (low, high), radii, inputs = frame.box(region), frame.radii(region), circuit.inputs
    extent, rounding = np.maximum(-low, high), (inputs + NARROW + 16) * 2.0**-49
    lows, highs, needed = [low], [high], _first_needed(circuit)
    # values = slopes @ d + offset + an e with (t @ e)^2 <= t @ shape @ t for all t; `size` bounds the terms.
    slopes, offset = np.diag(frame.unit), frame.shift
    shape: Floats = np.zeros((inputs, inputs))
    size, first = abs(frame.shift) + frame.unit * extent, 0
    centre, radius = frame.point((low + high) / 2), np.linalg.norm(frame.unit * (high - low)) / 2
    ball = min(radii[1], np.sqrt(radii[2])) * frame.unit.max()
    centre, radius = (frame.shift, ball) if ball < radius else (centre, radius)
    with np.errstate(all="ignore"):
        for k, layer in enumerate(circuit.layers):
            neurons, reads = layer.neurons, layer.reads
            kept, bias = len(offset) - (needed[k + 1] - first), circuit.bias[neurons]
            step = np.eye(kept + len(bias), len(offset), len(offset) - kept)
            if reads.stop:
                step[kept:, reads.start - first : reads.stop - first] = layer.dense
            bias, first = np.append(np.zeros(kept), bias), needed[k + 1]
            floor = np.append(np.full(kept, -inf), circuit.floor[neurons])
            errors = rounding * (abs(step) @ size + abs(bias))
            blur = rounding * len(bias) * (abs(step) @ np.sqrt(abs(shape.diagonal()))) ** 2
            slopes, offset, shape = step @ slopes, step @ offset + bias, step @ shape @ step.T + np.diag(blur)
            reach = np.sqrt(abs(shape.diagonal())) + 2 * errors
            least = _least(np.vstack([slopes, -slopes]), low, high, radii)
            below, above = offset + least[: len(bias)] - reach, offset - least[len(bias) :] + reach

            lengths = np.linalg.norm(step, axis=1)
            drift = rounding * (abs(step) @ abs(centre) + abs(bias) + lengths * radius)
            centre = step @ centre + bias
            below = np.nan_to_num(np.fmax(below, centre - lengths * radius - drift), nan=-inf, neginf=-inf)
            above = np.nan_to_num(np.fmin(above, centre + lengths * radius + drift), nan=inf, posinf=inf)
            centre = np.maximum(centre, floor)
            radius = radius * np.linalg.norm(step, 2) * (1 + rounding) + drift.sum()
            lows.append(below[kept:])
            highs.append(above[kept:])

            # relu(z) lies between the chord and its parallel through the origin.
            unstable = (floor == 0) & (below < 0) & (above > 0)
            slope = np.where(unstable, above / (above - below), above > floor)
            half = np.where(unstable, -below * slope / 2, 0)
            errors = slope * errors + half + rounding * np.where(unstable, above - below, 0)
            slopes, offset = slope[:, None] * slopes, slope * offset + half
            shape = _widened(shape * np.outer(slope, slope), errors)
            size = abs(slopes) @ extent + abs(offset) + np.sqrt(abs(shape.diagonal()))
    return Bounds(np.concatenate(lows), np.concatenate(highs))
