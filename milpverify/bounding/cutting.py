"""Chooses a cell's facets: those that cut off its relaxation's optimum come, and idle ones go."""

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.cells import Cell
from milpverify.bounding.facets import MOST_SOURCES, Neurons, tightest_facets
from milpverify.bounding.program import Rows, product

MOST_FACETS = 3  # for one neuron
# A facet knows only the box of its sources, so it costs more than it gains where z spans much more on that
# box than its bounds allow: LOOSE times as much, and more for a row that is short beside SHORT.
LOOSE, SHORT = 1.2, 60
WORTHWHILE = 0.025  # the share of the margin's gap that new facets must promise to close
FIRST_SHARE, LATER_SHARE = 0.65, 0.3  # what a new facet takes from a bare chord, and from older facets
IDLE_SHARE = 0.1  # a facet that takes less goes, and none comes that promises less of the mean gain
# The optimum is near a corner, where many facets tie. Other targets' optima break ties, and then the slopes.
MIXING, TIE = 0.2, 0.15


def add_facets(cell: Cell) -> bool:
    """Cut off the relaxation's last optimum. False, with no change, if little is to gain."""
    neurons, rows, bias = _candidates(cell)
    pull, optimum, _ = cell.optimum
    gain = -pull[neurons] * (optimum[neurons] - product(rows, optimum) - bias).clip(0)
    if not max(0, WORTHWHILE * -cell.low[-1]) < gain.sum() < np.inf:
        return False
    old, owners, kept = cell.facets, cell.owners, _busy(cell)
    joined = Rows(
        np.append(old.rows.starts, old.rows.starts[-1] + rows.starts[1:]),
        np.append(old.rows.columns, rows.columns),
        np.append(old.rows.weights, rows.weights),
    )
    first = np.where(np.isin(neurons, owners[kept]), LATER_SHARE, FIRST_SHARE).astype(np.float32)
    shares = np.hstack([cell.shares, np.tile(first, (len(cell.saved), 1))])
    owners = np.where(np.append(kept, gain > IDLE_SHARE * gain.mean()), np.append(owners, neurons), -1)
    cell.set_facets(cell.saved[:, : cell.neurons], owners, joined, np.append(old.bias, bias), shares)
    return True


def _candidates(cell: Cell) -> tuple[Ints, Rows, Floats]:
    """The neurons that are worth a facet, and the row and bias of each one's tightest."""
    view, (pull, optimum, typical) = cell.view, cell.optimum
    if cell.flat is None:
        cell.flat = view.reduced(cell.low, cell.high, cell.pinned[view.origin], flatten=True)
    program, rows, origin = cell.flat.program, cell.flat.rows, cell.flat.origin
    floor = np.where(view.program.relu, 0, -np.inf)
    low = np.maximum(cell.low, floor)
    width = np.maximum(cell.high, floor) - low

    count, span = np.diff(rows.starts), product(rows._replace(weights=abs(rows.weights)), width[origin])
    narrow = span <= (LOOSE + SHORT / count.clip(1)) * (cell.high - cell.low)[origin]
    chosen = np.flatnonzero(
        (cell.unstable & (pull < 0))[origin] & narrow & (count > 1) & (count <= MOST_SOURCES)
    )

    place = ((optimum + MIXING * (typical - optimum) - low) / (width + 1e-300)).clip(0, 1)
    place += TIE * (0.5 - 0.5 * np.tanh(pull / (abs(pull[: view.program.inputs]).mean() + 1e-30)) - place)
    rounding = 8 * view.program.rounding  # a facet's terms are summed with its neuron's and other facets'
    neurons = Neurons(
        rows, program.bias, program.error, low[origin], width[origin], cell.gaps[origin], rounding
    )
    rows, bias = tightest_facets(neurons, chosen, place[origin])
    return origin[chosen], rows._replace(columns=origin[rows.columns]), bias


def _busy(cell: Cell) -> Bools:
    """The facets that the margin's bound or the mean target's uses most, leaving room for one more each."""
    owners, shares = cell.owners, np.array([cell.shares[-1], cell.shares.mean(axis=0)])
    taken = shares.copy()
    for later in range(1, MOST_FACETS):
        taken[:, :-later] *= 1 - shares[:, later:] * (owners[:-later] == owners[later:])
    most, rank = taken.max(axis=0), np.empty(len(owners), int)
    rank[np.lexsort((-most, owners))] = np.arange(len(owners)) - cell.facets.spans[owners]
    busy: Bools = (most > IDLE_SHARE) & (rank < MOST_FACETS - 1) & cell.unstable[owners]
    return busy
