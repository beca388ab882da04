"""Bounds on many boxes of a circuit with few inputs, one box per lane."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding import sweeps
from milpverify.bounding.ascent import Rates, Span
from milpverify.bounding.balls import NO_BALLS, Balls
from milpverify.bounding.lanes import LANES, aligned
from milpverify.bounding.propagate import near_corner
from milpverify.bounding.relaxation import Bounds, Relaxation, relax
from milpverify.bounding.workspace import workspace
from milpverify.network.circuit import Circuit, margin_circuit
from milpverify.properties import Goal


class BoxBounds(NamedTuple):
    """Each field has a row per box."""

    margin: Floats  # a bound for each disjunct, which rules it out if it is positive
    influence: Floats  # how much halving each input promises
    point: Floats  # a corner that may violate
    rest: Bounds  # the part of the box that may still violate, with bounds on its neurons


def bound_tile(
    view: Relaxation, edges: Ints, bounds: Bounds, wanted: Bools, balls: Balls = NO_BALLS
) -> BoxBounds:
    """Bound up to LANES boxes, each a row of `bounds`. `edges` divides the outputs into conjunctions.

    The neurons get DeepPoly's bounds, and each wanted disjunct a short ascent on α and γ.
    """
    program, size, inputs, count = view.program, view.size, view.inputs, len(wanted)
    lanes = np.arange(LANES).clip(max=count - 1)
    work, batch = workspace(size), view.batch(Bounds(bounds.low[lanes], bounds.high[lanes]))
    ascent, layers = sweeps.Ascent(view.fast, 0, Rates(**tuning.BOX_RATES)), Span(0, len(program.layers) - 1)
    sensitivity, ends = aligned(1, inputs, np.float64)[0], np.empty(LANES, int)
    sweeps.propagate(
        program, work, balls, ascent, layers, Span(0, size), np.zeros(size, bool), ends, sensitivity
    )
    low, high = batch.low[:size, :count].T.copy(), batch.high[:size, :count].T.copy()
    width = high[:, :inputs] - low[:, :inputs]
    # How far each input can move the unstable neurons, and the open margins.
    on_neurons, on_margins = sensitivity[:, :count].T * width, np.zeros((count, inputs))
    margin, point, lowest = np.full(wanted.shape, inf), low[:, :inputs].copy(), np.full(count, inf)
    hull = Bounds(np.full((count, inputs), inf), np.full((count, inputs), -inf))
    for index, (first, last) in enumerate(pairwise((view.margins.start + edges).tolist())):
        if not wanted[:, index].any():
            continue
        batch.multiplier[view.margins], batch.multiplier[first:last] = 0, 1 / (last - first)
        steps = tuning.BOX_STEPS * (1 if last - first == 1 else 2)
        sweeps.refute(program, work, balls, ascent._replace(steps=steps), Span(first, last))
        bound, slope = batch.bound[0, :count], batch.coefficient[:inputs, :count].T
        margin[:, index] = np.where(wanted[:, index], np.fmax(bound, low[:, first:last].max(axis=1)), inf)
        is_open = ~(margin[:, index, None] > 0)
        box = Bounds(low[:, :inputs], high[:, :inputs])
        start, stop = near_corner(*box, slope, bound[:, None]) if balls == NO_BALLS else box
        np.minimum(hull.low, start, out=hull.low, where=is_open)
        np.maximum(hull.high, stop, out=hull.high, where=is_open)
        np.add(on_margins, np.abs(slope) * width, out=on_margins, where=is_open)
        np.copyto(point, batch.value[:inputs, :count].T, where=(margin[:, index] < lowest)[:, None])
        lowest = np.fmin(lowest, margin[:, index])
    low[:, :inputs], high[:, :inputs] = hull
    left = np.fmax((hull.high - hull.low) / width, 0)
    influence = left * (_shares(on_neurons) + tuning.BOX_MARGIN_WEIGHT * _shares(on_margins))
    return BoxBounds(margin, np.fmax(influence, 0), point, Bounds(low, high))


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
                bounds = self._relaxation.unbounded(lows[tile], highs[tile])
                yield bound_tile(self._relaxation, self._edges, bounds, wanted[tile])
