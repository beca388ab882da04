"""A model's rows and costs as a solver should see them: of size one, and with no tiny entries."""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats
from milpverify.solvers.model import Entries, Model

# HiGHS drops entries up to this size without a word, and other solvers do much the same.
TINY_ENTRY = 1e-9


class Scaled(NamedTuple):
    """Row i is the model's times `row_scale[i]`, and the costs are its costs times `cost_scale`.

    If `relaxes`, every point that is feasible in the model is feasible here, so bounds carry over.
    """

    entries: Entries
    row_low: Floats
    row_high: Floats
    row_scale: Floats
    cost_scale: float
    relaxes: bool


def unit_scale(size: Floats) -> Floats:
    """The power of two that brings each size into [1, 2). Multiplying by it does not round."""
    scale: Floats = np.ldexp(1.0, np.clip(1 - np.frexp(size)[1], -1000, 1000))
    return scale


def scaled(model: Model) -> Scaled:
    """A tiny entry leaves its row, whose ends widen by all that the entry could have added."""
    rows, columns, values = model.entries
    count = len(model.row_low)
    largest = np.zeros(count)
    np.maximum.at(largest, rows, np.abs(values))
    scale = unit_scale(largest)
    values, low, high = values * scale[rows], model.row_low * scale, model.row_high * scale
    tiny, relaxes = np.abs(values) <= TINY_ENTRY, True
    if tiny.any():
        ends = values[tiny] * np.stack([model.low[columns[tiny]], model.high[columns[tiny]]])
        relaxes = bool(np.isfinite(ends).all())
        ends[~np.isfinite(ends)] = 0.0
        low -= np.bincount(rows[tiny], ends.max(axis=0), count)
        high -= np.bincount(rows[tiny], ends.min(axis=0), count)
        rows, columns, values = rows[~tiny], columns[~tiny], values[~tiny]
    cost_scale = float(unit_scale(np.abs(model.cost).max(initial=0.0)))
    return Scaled(Entries(rows, columns, values), low, high, scale, cost_scale, relaxes)
