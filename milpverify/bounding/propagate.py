"""Bounds on every neuron over a region: interval arithmetic, DeepPoly, and optimised slopes."""

from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import clock
from milpverify.arrays import Bools, Floats
from milpverify.bounding import sweeps
from milpverify.bounding.lagrangian import Rates
from milpverify.bounding.lanes import LANES
from milpverify.bounding.program import BALLS, Sheet, workspace
from milpverify.bounding.relaxation import Frame, Relaxation, relax
from milpverify.network.circuit import Circuit
from milpverify.regions import Region

METHODS = ("interval", "deeppoly", "crown")
NO_BALLS = np.full(BALLS, inf)
SLOPE_STEPS = 20
SLOPE_RATES = Rates(slope=0.4, bound=0.0, margin=0.0, momentum=0.6, decay=0.2)


class Bounds(NamedTuple):
    low: Floats
    high: Floats


def unbounded(relaxation: Relaxation, low: Floats, high: Floats) -> Bounds:
    """Bounds that say nothing beyond this box of inputs, or beyond a row of boxes."""
    rest = np.full((*low.shape[:-1], relaxation.size - low.shape[-1]), inf)
    return Bounds(np.concatenate([low, -rest], axis=-1), np.concatenate([high, rest], axis=-1))


def _first_lane(relaxation: Relaxation, sheet: Sheet) -> Bounds:
    return Bounds(sheet.low[: relaxation.size, 0].copy(), sheet.high[: relaxation.size, 0].copy())


def intervals(relaxation: Relaxation, bounds: Bounds) -> Bounds:
    sheet = relaxation.sheet(*bounds)
    sweeps.intervals(relaxation.program, sheet)
    return _first_lane(relaxation, sheet)


def near_corner(low: Floats, high: Floats, slope: Floats, bound: Floats) -> Bounds:
    """The part of a box where a margin can be <= 0, if it is at least `bound` at its worst corner
    and rises from there by |slope| per unit of each input.
    """
    with np.errstate(all="ignore"):
        reach = -bound / abs(slope) * (1 + 1e-9) + 1e-15 * (abs(low) + abs(high))
    return Bounds(
        np.where(slope < 0, np.fmax(low, high - reach), low),
        np.where(slope > 0, np.fmin(high, low + reach), high),
    )


def tighten(
    relaxation: Relaxation, bounds: Bounds, radii: Floats, method: str, wanted: Bools, deadline: float = inf
) -> Bounds:
    """Tighten the unstable ReLUs and the wanted variables. Past the deadline, intervals finish the job."""
    program, work = relaxation.program, workspace(relaxation.program)
    sheet = relaxation.sheet(*bounds)
    steps, targets = (SLOPE_STEPS if method == "crown" else 0), np.empty(LANES, int)
    for layer in range(0 if method == "interval" else len(program.layers) - 1):
        if clock.now() > deadline:
            break
        span = (layer, layer + 1)
        sweeps.propagate(
            program, relaxation.fast, work, radii, steps, SLOPE_RATES, span, True, wanted, targets
        )
    if method == "interval" or clock.now() > deadline:
        sweeps.intervals(program, sheet)
    return _first_lane(relaxation, sheet)


def neuron_bounds(
    circuit: Circuit, region: Region, method: str = "deeppoly", deadline: float = inf
) -> Bounds:
    """Proved bounds on every neuron's z, the outputs last. Each method is at least as tight as the last."""
    frame = Frame.of(region)
    relaxation = relax(circuit, frame)
    bounds = unbounded(relaxation, *frame.box(region))
    wanted = np.arange(relaxation.size) >= circuit.inputs
    for name in METHODS[min(1, METHODS.index(method)) : METHODS.index(method) + 1]:
        bounds = tighten(relaxation, bounds, frame.radii(region), name, wanted, deadline)
        wanted = np.arange(relaxation.size) >= relaxation.size - circuit.outputs
    return Bounds(bounds.low[circuit.inputs :], bounds.high[circuit.inputs :])


def interval_floor(circuit: Circuit, region: Region) -> Floats:
    """Lower bounds on the outputs by intervals alone, which keep exact zeros and cope with an endless box."""
    relaxation = relax(circuit)
    bounds = unbounded(relaxation, region.low, region.high)
    return intervals(relaxation, bounds).low[-circuit.outputs :]
