"""Bounds on many boxes of a circuit with few inputs, one box per lane."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding import sweeps
from milpverify.bounding.lagrangian import Rates
from milpverify.bounding.lanes import LANES
from milpverify.bounding.program import RESULT, workspace
from milpverify.bounding.propagate import NO_BALLS, SLOPE_RATES, Bounds, near_corner, unbounded
from milpverify.bounding.relaxation import Relaxation, relax
from milpverify.network.circuit import Circuit, margin_circuit
from milpverify.properties import Goal

MARGIN_STEPS = 6
MARGIN_RATES = Rates(slope=0.4, bound=0.0, margin=0.3, momentum=0.5, decay=0.3)
PULL = 0.3  # the margin's say in which input is halved, beside the unstable neurons'


class BoxBounds(NamedTuple):
    """For each box, a bound per disjunct that rules it out if positive; how much splitting each input
    promises; a corner that may violate; and the part of the box, with its neurons, that may still do so.
    """

    margin: Floats
    influence: Floats
    point: Floats
    rest: Bounds


def bound_tile(relaxation: Relaxation, edges: Ints, bounds: Bounds, wanted: Bools) -> BoxBounds:
    """Bound up to LANES boxes, each a row of `bounds`. `edges` divides the outputs into conjunctions."""
    program, size, inputs, count = relaxation.program, relaxation.size, relaxation.program.inputs, len(wanted)
    lanes = np.arange(LANES).clip(max=count - 1)
    work, sheet = workspace(program), relaxation.sheet(bounds.low[lanes], bounds.high[lanes])
    layers, nothing, targets = (0, len(program.layers) - 1), np.zeros(size, bool), np.empty(LANES, int)
    sweeps.propagate(
        program, relaxation.fast, work, NO_BALLS, 0, SLOPE_RATES, layers, False, nothing, targets
    )
    low, high = sheet.low[:size, :count].T.copy(), sheet.high[:size, :count].T.copy()
    width, margins = high[:, :inputs] - low[:, :inputs], size - program.outputs
    smear = sheet.sensitivity[:inputs, :count].T * width
    margin, pull = np.full(wanted.shape, inf), np.zeros((count, inputs))
    point, worst = low[:, :inputs].copy(), np.full(count, inf)
    hull = Bounds(np.full((count, inputs), inf), np.full((count, inputs), -inf))
    for index, (first, last) in enumerate(pairwise((margins + edges).tolist())):
        if not wanted[:, index].any():
            continue
        sheet.multiplier[margins:size], sheet.multiplier[first:last] = 0, 1 / (last - first)
        steps = MARGIN_STEPS * (1 if last - first == 1 else 2)
        sweeps.refute(program, relaxation.fast, work, NO_BALLS, steps, MARGIN_RATES, (first, last))
        bound, slope = sheet.scratch[RESULT, :count], sheet.coefficient[:inputs, :count].T
        margin[:, index] = np.where(wanted[:, index], np.fmax(bound, low[:, first:last].max(axis=1)), inf)
        still = ~(margin[:, index, None] > 0)
        start, stop = near_corner(low[:, :inputs], high[:, :inputs], slope, bound[:, None])
        np.minimum(hull.low, start, out=hull.low, where=still)
        np.maximum(hull.high, stop, out=hull.high, where=still)
        np.add(pull, np.abs(slope) * width, out=pull, where=still)
        np.copyto(point, sheet.value[:inputs, :count].T, where=(margin[:, index] < worst)[:, None])
        worst = np.fmin(worst, margin[:, index])
    low[:, :inputs], high[:, :inputs] = hull
    left = np.nan_to_num((hull.high - hull.low).clip(0) / width)
    return BoxBounds(
        margin, np.nan_to_num(left * (_shares(smear) + PULL * _shares(pull))), point, Bounds(low, high)
    )


def _shares(scores: Floats) -> Floats:
    shares: Floats = scores / (scores.sum(axis=1, keepdims=True) + 1e-300)
    return shares


class BoxBounder:
    """DeepPoly and optimised slopes for any number of boxes."""

    def __init__(self, circuit: Circuit, goal: Goal) -> None:
        margins, self._edges, _ = margin_circuit(circuit, goal)
        self._relaxation = relax(margins)

    def bound(self, lows: Floats, highs: Floats, wanted: Bools | None = None) -> BoxBounds:
        """A disjunct that is not `wanted` in a box gets the bound inf there."""
        wanted = np.ones((len(lows), len(self._edges) - 1), bool) if wanted is None else wanted
        margin, influence, point, rest = zip(*self._tiles(lows, highs, wanted), strict=True)
        bounds = Bounds(*(np.vstack(side) for side in zip(*rest, strict=True)))
        return BoxBounds(np.vstack(margin), np.vstack(influence), np.vstack(point), bounds)

    def _tiles(self, lows: Floats, highs: Floats, wanted: Bools) -> Iterator[BoxBounds]:
        for start in range(0, len(lows), LANES):
            tile = slice(start, start + LANES)
            with np.errstate(all="ignore"):
                bounds = unbounded(self._relaxation, lows[tile], highs[tile])
                yield bound_tile(self._relaxation, self._edges, bounds, wanted[tile])
