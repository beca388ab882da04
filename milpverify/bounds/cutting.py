"""Adds facets to a cell, as linear neurons that must stay at or below 0."""

import numpy as np

from milpverify.bounds.cells import Cell
from milpverify.bounds.facets import is_local, tightest_facets
from milpverify.bounds.program import TAIL, Rows

WORTHWHILE = 0.1  # the share of the margin's gap that new facets must promise to close
FIRST_SHARE = 0.7  # of a neuron's chord that a new facet takes over
IDLE_SHARE = 0.1  # a facet that has taken over less is dropped, and one that promises less is not added
# The optimum is a corner, where many facets tie. Other targets' optima break ties, and then the slopes.
MIXING, TIE = 0.2, 0.1


def add_facets(cell: Cell) -> bool:
    """Cut off the relaxation's last optimum. False, with no change, if little is to gain."""
    base, bounds, pinned = cell.base, cell.full_bounds(), cell.pinned.copy()
    pull, optimum, typical = map(cell.on_base, cell.optimum)
    multipliers = cell.on_base(np.r_[np.zeros(cell.view.program.inputs), cell.saved[-1, :-TAIL]])
    # A cut's first entry is its own neuron. That neuron's weight in the margin is shared with its chord.
    first = base.rows.starts[cell.cuts]
    owners, units = base.rows.columns[first], base.rows.weights[first]
    chord, taken = np.maximum(-pull, 0), multipliers[cell.cuts].clip(0) * units
    weight = chord + np.bincount(owners, taken, base.size)

    pinned[cell.cuts] = False
    flat = base.reduced(*bounds, pinned, flatten=True)
    low, high = flat.carry(*bounds)
    local = np.flatnonzero(flat.unstable(low, high) & is_local(flat) & (weight[flat.origin] > 0))
    if not len(local):
        return False
    lean = np.tanh(pull / (abs(pull[: base.program.inputs]).mean() + 1e-30)) * (bounds.high - bounds.low)
    point = optimum + MIXING * (typical - optimum) - TIE * lean
    facets = tightest_facets(flat, low, high, local, point[flat.origin])
    neurons, columns = flat.origin[local], flat.origin[facets.columns]
    excess = optimum[neurons] - (facets.weights * optimum[columns]).sum(axis=1) - facets.bias
    gain = weight[neurons] * excess.clip(0)
    if not WORTHWHILE * -cell.low[-1] < gain.sum() < np.inf:
        return False

    new = gain > IDLE_SHARE * gain.mean()
    neurons = neurons[new]
    # Each row is y - facet, scaled so that all need much the same multiplier.
    scale = weight[neurons] / weight[neurons].mean()
    weights = np.column_stack([np.ones(len(neurons)), -facets.weights[new]]) * scale[:, None]
    entries, used = np.column_stack([neurons, columns[new]]).astype(int), weights != 0
    rows = Rows(np.r_[0, used.sum(axis=1).cumsum()], entries[used], weights[used])
    idle = cell.cuts[(taken < IDLE_SHARE * weight[owners]) | ~base.unstable(*bounds)[owners]]
    cell.extend(idle, rows, -facets.bias[new] * scale, FIRST_SHARE * chord[neurons] / scale)
    return True
