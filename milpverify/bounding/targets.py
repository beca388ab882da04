"""Choosing the ends of neurons' ranges that a round of conditioning bounds, by linear or semidefinite means.

Moving one end of a neuron's range by a unit gains the margin

    weight = influence * (how fast the neuron's gap shrinks with that end),

and the end promises that weight times the distance that it has lately moved in a round. Arrays have a row for
each neuron and a column for each end, so end 2 n is the low end of neuron n, and 2 n + 1 its high end.
"""

from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats, Ints
from milpverify.bounding.relaxation import Bounds


class Ranking(NamedTuple):
    """The ends in `order` of falling promise. The first `enough` make up the share that was wanted."""

    promise: Floats
    order: Ints
    enough: int


def rank_ends(weights: Floats, widths: Floats, progress: Floats, share: float) -> Ranking:
    """`progress` is the share of its range by which each end has lately moved."""
    promise = np.fmax(weights * widths[:, None] * (progress + tuning.LEAST_PROGRESS), 0).ravel()
    order = np.argsort(-promise)
    return Ranking(promise, order, int(np.searchsorted(promise[order].cumsum(), share * promise.sum())) + 1)


def renewed_progress(progress: Floats, ends: Ints, before: Bounds, after: Bounds, memory: float) -> Floats:
    """Blend in how far a round has moved these ends. The old progress keeps the weight `memory`."""
    neurons, sides = np.divmod(ends, 2)
    moved = abs(np.subtract(after, before))[sides, neurons] / (before.high - before.low)[neurons]
    progress = progress.copy()
    progress[neurons, sides] = memory * progress[neurons, sides] + (1 - memory) * np.fmax(moved, 0)
    return progress
