"""Bounds on every neuron over a region: interval arithmetic, DeepPoly, α-CROWN and semidefinite bounds."""

import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise, takewhile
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
from milpverify.threads import in_threads


def back_substitute(
    view: Relaxation,
    bounds: Bounds,
    balls: Balls,
    wanted: Bools,
    steps: int,
    deadline: float,
    first: int = 0,
    threads: int = 0,
) -> Bounds:
    """Tighten the unstable neurons and the wanted variables, with this many steps on α: none for DeepPoly.

    Variables before the `first` get only intervals. Past the deadline, intervals finish the job. With any
    `threads`, layers are taken in parts, so that a large one is shared and can be stopped.
    """
    layers, ascent = view.program.layers, sweeps.Ascent(view.fast, steps, Rates(**tuning.ALPHA_RATES))

    def sweep(layer: int, start: int, stop: int) -> None:
        spans, lists = (
            (Span(layer, layer + 1), Span(start, stop)),
            (np.empty(LANES, int), np.empty((0, LANES))),
        )
        sweeps.propagate(view.program, workspace(view.size), balls, ascent, *spans, wanted, *lists)

    if threads:
        shared = _SharedSweep(view, bounds.copy(), wanted, first, threads)
        in_threads(lambda: shared.work(sweep, deadline), threads)
        return view.intervals(shared.bounds)
    batch = view.batch(bounds)
    for layer in range(len(layers) - 1):
        if clock.now() > deadline:
            return view.intervals(view.first_lane(batch))
        sweep(layer, first, view.size)
    return view.first_lane(batch)


class _SharedSweep:
    """Threads take parts of a layer in turn, and then all take over the layer's new `bounds`."""

    def __init__(self, view: Relaxation, bounds: Bounds, wanted: Bools, first: int, threads: int) -> None:
        self.view, self.bounds, self._barrier = view, bounds, threading.Barrier(threads)
        chosen = np.flatnonzero(wanted | view.kinds.unstable(*bounds))
        self._parts = []
        for start, stop in pairwise(view.program.layers.clip(first).tolist()):
            own = chosen[(start <= chosen) & (chosen < stop)]
            step = LANES // 2 * (len(own) // (LANES // 2 * tuning.PARTS_OF_A_LAYER) + 1)
            self._parts.append(iter(list(pairwise([*own[::step].tolist(), stop]))))

    def work(self, sweep: Callable[[int, int, int], None], deadline: float) -> None:
        (low, high), layers = self.bounds, self.view.program.layers
        try:
            batch = self.view.batch(self.bounds)
            for layer, parts in enumerate(self._parts):
                for start, stop in takewhile(lambda _: clock.now() <= deadline, parts):
                    sweep(layer, start, stop)
                    low[start:stop], high[start:stop] = batch.low[start:stop, 0], batch.high[start:stop, 0]
                self._barrier.wait()
                own = slice(layers[layer], layers[layer + 1])
                batch.low[own], batch.high[own] = low[own, None], high[own, None]
                sweep(layer, 0, 0)
        except threading.BrokenBarrierError:
            return  # The thread that broke it raises the cause.
        except BaseException:
            self._barrier.abort()
            raise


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
    circuit: Circuit,
    region: Region,
    method: str = "deeppoly",
    deadline: float = inf,
    known: Bounds | None = None,
) -> Bounds:
    """Proved bounds on every neuron's z, the outputs last. Each method is at least as tight as the last.

    Bounds that are `known` stand in for those of DeepPoly.
    """
    frame = Frame.of(region)
    view, balls = relax(circuit, frame), frame.balls(region)
    bounds, variables = view.unbounded(*frame.box(region)), np.arange(view.size)
    if known is not None:
        bounds.low[view.inputs :], bounds.high[view.inputs :] = known
    elif method == "interval":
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
