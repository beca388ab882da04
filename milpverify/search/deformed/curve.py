"""The network's outputs along one parameter of a deformation, as piecewise polynomials.

A shift, scale, stretch or shear is linear in u. For a rotation u = tan(angle / 2), so that cos, sin
and 1 are 1 - u^2, 2 u and 1 + u^2, all over 1 + u^2.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import copysign, radians, tan

import numpy as np

from milpverify import tuning
from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Floats, Ints
from milpverify.contours.deformations import Deformed
from milpverify.contours.lifting import Lift
from milpverify.network.circuit import Circuit
from milpverify.search.deformed.walk import PiecewiseOutputs, walk

# Rounding grows with each switch, so the walk starts afresh after this many.
SWITCHES = 1024
# A leg moves the contour by at most this many times its size, so that errors stay relative to it.
LONGEST_LEG = 4
# A leg that covers less of its length than this was stuck in simultaneous switches.
STALLED = 1e-6


@dataclass(frozen=True, eq=False)
class Leg:
    """A stretch of the parameter from `start` to `stop`, with the inputs and outputs along it."""

    start: float
    stop: float
    step: Callable[[Floats], Floats]
    inputs: Floats
    input_error: float
    unit: Floats
    pieces: PiecewiseOutputs

    def parameter(self, u: Floats) -> Floats:
        values = np.clip(self.start + self.step(u), min(self.start, self.stop), max(self.start, self.stop))
        return np.where(u < self.pieces.knots[-1], values, self.stop)


def is_traceable(region: Deformed) -> bool:
    flat = region.deformation.perspective in (None, (0, 0))
    return len(region.free) == 1 and flat and not region.jitters


def vector(region: Deformed, value: float) -> Floats:
    """All parameters, with the one that varies at this value."""
    return np.where(region.ends[0] < region.ends[1], value, region.ends[0])


def legs(circuit: Circuit, region: Deformed, start: float, stop: float) -> Iterator[Leg]:
    """Consecutive legs between two finite values, in either direction."""
    switches = SWITCHES
    while True:
        lift, rest = Lift(region, vector(region, start)), stop - start
        if region.free == ["rotate"]:
            span, side = min(abs(rest), tuning.LONGEST_TURN), copysign(1, rest)
            unit, features = np.array([1.0, 0, 1]), np.array([[1, 0], [0, 2 * side], [-1, 0]])
            last, step = tan(radians(span) / 2), partial(_angle, side)
        else:
            here, speed = (start if region.free == ["scale"] else 0.0), float(lift.reach[0])
            size = max(float(np.abs(lift.origin + here * lift.basis[:, 0]).max()), region.size)
            span = min(abs(rest), LONGEST_LEG * size / speed) if speed else abs(rest)
            unit, features = np.array([1.0, 0, 0]), np.array([[here], [copysign(span, rest)], [0]])
            last, step = 1.0, partial(np.multiply, copysign(span, rest))
        inputs = features @ lift.basis.T + unit[:, None] * lift.origin
        error = DEFORMATION_ROUNDING * (float(np.abs(inputs).max()) + region.size)
        pieces = walk(circuit, inputs, unit, error, last, switches)
        if pieces.knots[-1] < last * STALLED:
            switches *= 4
            continue
        end = stop if span == abs(rest) else start + copysign(span, rest)
        if pieces.knots[-1] < last:
            end = start + float(step(pieces.knots[-1]))
        yield Leg(start, end, step, inputs, error, unit, pieces)
        if end == stop:
            return
        start = end


def _angle(side: float, u: Floats) -> Floats:
    return np.asarray(side * np.degrees(2 * np.arctan(u)))


def evaluate(polynomials: Floats, u: Floats) -> Floats:
    """The values [piece, row] of polynomials [piece, 3, row] at one u per piece."""
    u = u[:, None]
    values: Floats = polynomials[:, 0] + u * (polynomials[:, 1] + u * polynomials[:, 2])
    return values


def least(polynomials: Floats, knots: Floats) -> Floats:
    """A lower bound on each polynomial over its piece: a parabola sags c2 h^2 / 4 below its chord."""
    ends = np.minimum(evaluate(polynomials, knots[:-1]), evaluate(polynomials, knots[1:]))
    bound: Floats = ends - np.maximum(polynomials[:, 2], 0) * (np.diff(knots)[:, None] ** 2 / 4)
    return bound


def refine(knots: Floats, pieces: Ints, polynomials: Floats) -> tuple[Floats, Floats, Ints]:
    """Cut the pieces at the roots of polynomials [count, 3], of which each belongs to one piece.

    The roots are c0 / p and p / c2, for p = -(c1 + sign(c1) sqrt(c1^2 - 4 c0 c2)) / 2, which never cancels.
    Returns the new knots, and the middle and the old piece of each part.
    """
    with np.errstate(all="ignore"):
        c0, c1, c2 = polynomials.T / np.abs(polynomials).max(axis=1)
        pivot = -(c1 + np.copysign(np.sqrt(c1 * c1 - 4 * c0 * c2), c1)) / 2
        roots = np.array([c0 / pivot, pivot / c2])
    cuts = np.union1d(knots, roots[(knots[pieces] < roots) & (roots < knots[pieces + 1])])
    cuts = np.resize(cuts, max(len(cuts), 2))
    owners = np.minimum(np.searchsorted(knots, cuts[:-1], "right"), len(knots) - 1) - 1
    return cuts, (cuts[:-1] + cuts[1:]) / 2, owners
