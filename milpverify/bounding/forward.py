"""One pass forward through a deep, narrow circuit, at a cost that is linear in its depth.

The values that later layers still read are held as an affine function of the inputs plus an error.
The error is an ellipsoid, which a layer maps exactly, where a box would swell with every rotation.
In a chain they also lie in a sphere round the centre's values: a ReLU never moves two points apart,
and a layer does so by at most its spectral norm, which deep networks keep near 1.
"""

from math import inf

import numpy as np

from milpverify import allowances, tuning
from milpverify.arrays import Floats, Ints
from milpverify.bounding.balls import Balls
from milpverify.bounding.frame import Frame
from milpverify.bounding.relaxation import Bounds
from milpverify.network.circuit import Circuit
from milpverify.regions import Region


def _first_needed(circuit: Circuit) -> Ints:
    """For each layer, the first value that it or a later layer reads."""
    ends = circuit.inputs + circuit.starts
    reads = [layer.reads.start if layer.reads.stop else ends[k] for k, layer in enumerate(circuit.layers)]
    return np.minimum.accumulate(np.append(reads, ends[-2])[::-1])[::-1]


def is_deep(circuit: Circuit) -> bool:
    if len(circuit.starts) <= tuning.DEEP_LAYERS:
        return False
    in_use = circuit.inputs + circuit.starts[1:] - _first_needed(circuit)[1:]
    return bool(in_use.max() <= tuning.NARROW_WIDTH and circuit.inputs <= 4 * tuning.NARROW_WIDTH)


def _least(rows: Floats, low: Floats, high: Floats, balls: Balls) -> Floats:
    """A lower bound on rows @ d, from the box and from each ball on its own."""
    terms = np.minimum(rows * low, rows * high)
    least: Floats = terms.sum(axis=1)
    if balls.l0 < inf:
        least = np.maximum(least, np.sort(terms.clip(max=0))[:, : int(balls.l0)].sum(axis=1))
    for order, radius in ((inf, balls.l1), (2, np.sqrt(balls.l2_squared))):
        if radius < inf:
            least = np.maximum(least, -radius * np.linalg.norm(rows, order, axis=1))
    return least


def _widened(shape: Floats, errors: Floats) -> Floats:
    """An ellipsoid round the sum of an ellipsoid and the box +-errors, by the Cauchy-Schwarz inequality."""
    old, new = np.sqrt(abs(shape.trace())) + 1e-150, errors.sum() + 1e-150
    widened: Floats = shape * (1 + new / old) + np.diag(errors * (old + new))
    return widened


def forward_bounds(circuit: Circuit, frame: Frame, region: Region) -> Bounds:
    """Bounds on the inputs, in the frame, and on every neuron. Overflow gives infinite bounds.

    The values in use are enclosed in two ways, where `size` bounds the terms of the first:

        values = slopes @ d + offset + e,   with (t @ e)^2 <= t @ shape @ t for every t
        ||values - centre|| <= radius
    """
    (low, high), balls, inputs = frame.box(region), frame.balls(region), circuit.inputs
    rounding = allowances.FORWARD_FACTOR * allowances.bound_rounding(inputs + tuning.NARROW_WIDTH)
    lows, highs, needed, extent = [low], [high], _first_needed(circuit), np.maximum(-low, high)
    slopes, offset = np.diag(frame.unit), frame.shift
    shape: Floats = np.zeros((inputs, inputs))
    size, first = abs(frame.shift) + frame.unit * extent, 0
    centre, radius = frame.point((low + high) / 2), np.linalg.norm(frame.unit * (high - low)) / 2
    ball = min(balls.l1, np.sqrt(balls.l2_squared)) * frame.unit.max()
    centre, radius = (frame.shift, ball) if ball < radius else (centre, radius)
    with np.errstate(all="ignore"):
        for k, layer in enumerate(circuit.layers):
            # One affine step gives the older values that are still read, and then the layer's z.
            kept, bias, reads = (
                len(offset) - (needed[k + 1] - first),
                circuit.bias[layer.neurons],
                layer.reads,
            )
            step = np.eye(kept + len(bias), len(offset), len(offset) - kept)
            if reads.stop:
                step[kept:, reads.start - first : reads.stop - first] = layer.dense
            bias, first = np.append(np.zeros(kept), bias), needed[k + 1]
            errors = rounding * (abs(step) @ size + abs(bias))
            swelling = rounding * len(bias) * (abs(step) @ np.sqrt(abs(shape.diagonal()))) ** 2
            slopes, offset = step @ slopes, step @ offset + bias
            shape = step @ shape @ step.T + np.diag(swelling)
            reach = np.sqrt(abs(shape.diagonal())) + 2 * errors
            least = _least(np.vstack([slopes, -slopes]), low, high, balls)
            below, above = offset + least[: len(bias)] - reach, offset - least[len(bias) :] + reach

            # On the sphere, a row moves by at most its length times the radius.
            lengths = np.linalg.norm(step, axis=1)
            drift = rounding * (abs(step) @ abs(centre) + abs(bias) + lengths * radius)
            centre = step @ centre + bias
            below = np.nan_to_num(np.fmax(below, centre - lengths * radius - drift), nan=-inf, neginf=-inf)
            above = np.nan_to_num(np.fmin(above, centre + lengths * radius + drift), nan=inf, posinf=inf)
            gain = np.linalg.norm(step, 2) if kept else layer.spectral_norm
            radius = radius * gain * (1 + rounding) + drift.sum()
            lows.append(below[kept:])
            highs.append(above[kept:])

            # value = slope * z + half +- half, between two parallel lines.
            slope, half = np.ones(len(bias)), np.zeros(len(bias))
            if layer.activation:
                centre[kept:] = layer.activation.value(centre[kept:])
                slope[kept:], height = layer.activation.parallel_lines(below[kept:], above[kept:])
                half[kept:] = height / 2
            errors = slope * errors + half + rounding * np.where(half != 0, above - below, 0)
            slopes, offset = slope[:, None] * slopes, slope * offset + half
            shape = _widened(shape * np.outer(slope, slope), errors)
            size = abs(slopes) @ extent + abs(offset) + np.sqrt(abs(shape.diagonal()))
    return Bounds(np.concatenate(lows), np.concatenate(highs))
