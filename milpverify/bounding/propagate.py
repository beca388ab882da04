"""Bounds on every neuron over a region: interval arithmetic, DeepPoly, α-CROWN and semidefinite bounds."""

from contextlib import suppress
from math import inf

import numpy as np

from milpverify import allowances, clock, tuning
from milpverify.arrays import Bools, Floats
from milpverify.bounding import sweeps
from milpverify.bounding.ascent import Rates, Span
from milpverify.bounding.balls import Balls
from milpverify.bounding.frame import Frame
from milpverify.bounding.lanes import LANES
from milpverify.bounding.relaxation import Bounds, Relaxation, relax
from milpverify.bounding.workspace import workspace
from milpverify.network.circuit import Circuit
from milpverify.regions import Region


def back_substitute(
    view: Relaxation, bounds: Bounds, balls: Balls, wanted: Bools, steps: int, deadline: float
) -> Bounds:
    """Tighten the unstable neurons and the wanted variables, with this many steps on α: none for DeepPoly.

    Past the deadline, intervals finish the job.
    """
    work, batch = workspace(view.size), view.batch(bounds)
    ascent = sweeps.Ascent(view.fast, steps, Rates(**tuning.ALPHA_RATES))
    ends, no_sensitivity = np.empty(LANES, int), np.empty((0, LANES))
    for layer in range(len(view.program.layers) - 1):
        if clock.now() > deadline:
            return view.intervals(view.first_lane(batch))
        sweeps.propagate(
            view.program, work, balls, ascent, Span(layer, layer + 1), wanted, ends, no_sensitivity
        )
    return view.first_lane(batch)


def near_corner(low: Floats, high: Floats, slope: Floats, bound: Floats) -> Bounds:
    """The part of a box where a margin can be <= 0, given a linear function below it.

    That function is `bound` at its lowest corner, and rises from there by |slope| per unit of each input.
    So no input of a violation is further from that corner than  -bound / |slope|.
    """
    with np.errstate(all="ignore"):
        reach = -bound / abs(slope) * (1 + allowances.QUOTIENT_ROUNDING)
        reach += allowances.END_ROUNDING * (abs(low) + abs(high))
    return Bounds(
        np.where(slope < 0, np.fmax(low, high - reach), low),
        np.where(slope > 0, np.fmin(high, low + reach), high),
    )


def neuron_bounds(
    circuit: Circuit, region: Region, method: str = "deeppoly", deadline: float = inf
) -> Bounds:
    """Proved bounds on every neuron's z, the outputs last. Each method is at least as tight as the last."""
    frame = Frame.of(region)
    view, balls = relax(circuit, frame), frame.balls(region)
    bounds, variables = view.unbounded(*frame.box(region)), np.arange(view.size)
    if method == "interval":
        bounds = view.intervals(bounds)
    else:
        bounds = back_substitute(view, bounds, balls, variables >= view.inputs, 0, deadline)
    if method in ("crown", "sdp"):
        outputs = variables >= view.margins.start
        bounds = back_substitute(view, bounds, balls, outputs, tuning.ALPHA_STEPS, deadline)
    if method == "sdp":
        from milpverify.bounding.semidefinite.ranges import semidefinite_ranges

        with np.errstate(all="ignore"), suppress(FloatingPointError):
            bounds = semidefinite_ranges(view, bounds, balls, deadline)
    return Bounds(bounds.low[view.inputs :], bounds.high[view.inputs :])


def interval_floor(circuit: Circuit, region: Region) -> Floats:
    """Lower bounds on the outputs by intervals alone, which keep exact zeros and cope with an endless box."""
    view = relax(circuit)
    return view.intervals(view.unbounded(region.low, region.high)).low[view.margins]
