"""Chooses a branch's facets: those that cut off its relaxation's optimum come, and idle ones go."""

import numpy as np

from milpverify import allowances, tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.branch import Branch, Optimum
from milpverify.bounding.facets import MOST_SOURCES, Neurons, tightest_facets
from milpverify.bounding.program import Rows, product
from milpverify.bounding.reduction import reduce
from milpverify.bounding.vertices import has_vertices, vertex_facets
from milpverify.bounding.warm_start import MARGIN

MOST_FACETS = 3
"""For one neuron. `allowances.FACET_FACTOR` counts on this."""


def add_facets(branch: Branch) -> bool:
    """Cut off the last optimum of conditioning. False, with no change, if little is to gain."""
    if (optimum := branch.optimum) is None:
        return False
    neurons, rows, bias = _candidates(branch, optimum)
    if has_vertices(branch.view, branch.balls) and not branch.moves_both_ways.any():
        more_neurons, more_rows, more_bias = _vertex_candidates(branch, optimum)
        neurons, rows, bias = (
            np.append(neurons, more_neurons),
            rows.joined(more_rows),
            np.append(bias, more_bias),
        )
    # A facet promises the neuron's coefficient times the amount by which the optimum violates it.
    gain = -optimum.coefficients[neurons] * (
        optimum.values[neurons] - product(rows, optimum.values) - bias
    ).clip(0)
    order = np.lexsort((-gain, neurons))
    gain[order[1:][np.diff(neurons[order]) == 0]] = 0  # A neuron gets only its best.
    if not max(0, tuning.FACET_GAIN * -branch.margin_bound) < gain.sum() < np.inf:
        return False
    old, owners, kept = branch.warm.facets, branch.warm.facets.owners, _busy(branch)
    joined = old.rows.joined(rows)
    first = np.where(np.isin(neurons, owners[kept]), tuning.LATER_SHARE, tuning.FIRST_SHARE).astype(
        np.float32
    )
    shares = np.hstack([branch.warm.multipliers.shares, np.tile(first, (len(branch.warm.targets), 1))])
    kept = np.append(kept, gain > tuning.IDLE_SHARE * gain.mean())
    owners = np.where(kept, np.append(owners, neurons), -1)
    branch.warm = branch.warm.with_facets(branch.view.size, owners, joined, np.append(old.bias, bias), shares)
    return True


def _candidates(branch: Branch, optimum: Optimum) -> tuple[Ints, Rows, Floats]:
    """The ReLUs that are worth a facet, and the row and bias of each one's tightest."""
    view, bounds, coefficients = branch.view, branch.bounds, optimum.coefficients
    if branch.flat is None:
        branch.flat = reduce(view, bounds, branch.base.pinned[view.origin], flatten=True)
    program, rows, origin = branch.flat.program, branch.flat.rows, branch.flat.origin
    low = view.kinds.values(bounds.low)
    width = view.kinds.values(bounds.high) - low

    count, span = np.diff(rows.starts), product(rows._replace(weights=abs(rows.weights)), width[origin])
    allowed = (tuning.FACET_SPAN + tuning.FACET_SHORT_ROW / count.clip(1)) * (bounds.high - bounds.low)[
        origin
    ]
    uses_chord = view.kinds.rectified & branch.unstable & (coefficients < 0)
    chosen = np.flatnonzero(uses_chord[origin] & (span <= allowed) & (count > 1) & (count <= MOST_SOURCES))

    point = optimum.values + tuning.FACET_MIXING * (optimum.mean_values - optimum.values)
    place = ((point - low) / (width + 1e-300)).clip(0, 1)
    downhill = 0.5 - 0.5 * np.tanh(coefficients / (abs(coefficients[: view.inputs]).mean() + 1e-30))
    place += tuning.FACET_TILT * (downhill - place)
    rounding = allowances.FACET_FACTOR * view.program.rounding
    neurons = Neurons(
        rows, program.bias, program.error, low[origin], width[origin], branch.gaps[origin], rounding
    )
    rows, bias = tightest_facets(neurons, chosen, place[origin])
    return origin[chosen], rows._replace(columns=origin[rows.columns]), bias


def _vertex_candidates(branch: Branch, optimum: Optimum) -> tuple[Ints, Rows, Floats]:
    """The same from the ball's vertices. The lines below the ReLUs lean to their phases at the optimum."""
    view, (low, high) = branch.view, branch.bounds
    wanted = view.kinds.rectified & branch.unstable & (optimum.coefficients < 0)
    z = product(view.rows, optimum.values) + view.program.bias
    slopes = np.nan_to_num(0.5 + tuning.VERTEX_LEAN * z / (high - low))
    return np.flatnonzero(wanted), *vertex_facets(view, branch.bounds, branch.balls, slopes, wanted)


def _busy(branch: Branch) -> Bools:
    """The facets that the margin's bound or the mean target's uses most, leaving room for one more each."""
    facets, by_target = branch.warm.facets, branch.warm.multipliers.shares
    owners, shares = facets.owners, np.array([by_target[MARGIN], by_target.mean(axis=0)])
    # A facet takes its share of what the later facets of its neuron leave.
    taken = shares.copy()
    for later in range(1, MOST_FACETS):
        taken[:, :-later] *= 1 - shares[:, later:] * (owners[:-later] == owners[later:])
    most, rank = taken.max(axis=0), np.empty(len(owners), int)
    rank[np.lexsort((-most, owners))] = np.arange(len(owners)) - facets.spans[owners]
    busy: Bools = (most > tuning.IDLE_SHARE) & (rank < MOST_FACETS - 1) & branch.unstable[owners]
    return busy
