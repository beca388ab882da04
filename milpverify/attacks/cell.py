"""One activation pattern, in which the circuit is affine, and the walls that enclose it."""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.passes import passes_of
from milpverify.network.circuit import Circuit
from milpverify.properties import Conjunction

# Random directions from which the steepness of every wall is estimated at once.
PROBES = 6


class Frame(NamedTuple):
    """Coordinates u of size about one: x[free] = origin[free] + unit * u, and elsewhere x = origin."""

    origin: Floats
    free: Ints
    unit: Floats

    def point(self, u: Floats) -> Floats:
        x = self.origin.copy()
        x[self.free] += self.unit * u
        return x

    def coordinates(self, x: Floats) -> Floats:
        return (x - self.origin)[self.free] / self.unit


class Rows(NamedTuple):
    """matrix @ u <= limits. Each row has been divided by its length, unless it is zero."""

    matrix: Floats
    limits: Floats
    lengths: Floats

    def join(self, other: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))


def unit_rows(matrix: Floats, limits: Floats) -> Rows:
    lengths = np.linalg.norm(matrix, axis=1)
    lengths = np.where(lengths > 1e-12 * np.abs(limits), lengths, np.abs(limits) + (limits == 0))
    return Rows(matrix / lengths[:, None], limits / lengths, lengths)


def pattern_at(circuit: Circuit, x: Floats) -> Bools:
    """A column that marks the values that pass their input on."""
    passes = passes_of(circuit, np.float64)
    return passes.values(x[:, None]) > passes.floor


class Cell:
    """A wall is a ReLU's index among the circuit's values. Its row is worked out only when asked for."""

    def __init__(self, circuit: Circuit, frame: Frame, active: Bools) -> None:
        self.frame, self.active = frame, active
        self._passes = passes = passes_of(circuit, np.float64)
        points = np.repeat(frame.origin[:, None], 1 + PROBES, axis=1)
        noise = np.random.default_rng(0).standard_normal((len(frame.free), PROBES))
        points[frame.free, 1:] += frame.unit[:, None] * noise
        z = passes.frozen(points, active)
        self._at_origin = z[:, 0]
        steepness = np.abs(z[:, 1:] - z[:, :1]).mean(axis=1)
        self._outward = np.where(active[:, 0], -1.0, 1.0)
        # A ReLU that is constant here is a wall only if the pattern contradicts it.
        steepness = np.maximum(steepness, 1e-9 * np.abs(self._at_origin))
        self._steepness = np.where(passes.floor[:, 0] == 0, steepness, np.nan)

    def _past(self, u: Floats) -> Floats:
        """Roughly how far u is beyond each wall. NaN for a wall that is nowhere."""
        z = self._passes.frozen(self.frame.point(u)[:, None], self.active)[:, 0]
        return np.asarray(z * self._outward / self._steepness)

    def beyond(self, u: Floats, distance: float, most: int, known: Ints, least: int = 0) -> Ints:
        """Of the walls not yet known, the `least` nearest and those that u is over `distance` beyond."""
        past = self._past(u)
        past[known] = np.nan
        count = max(min((past > distance).sum(), most), min(least, (past > -np.inf).sum()))
        return np.argpartition(-past, count)[:count]

    def walls(self, walls: Ints) -> Rows:
        """The rows that keep these ReLUs in their phase."""
        own = (walls, np.arange(len(walls)))
        adjoint = np.zeros((self._passes.size, len(walls)))
        active = np.repeat(self.active, len(walls), axis=1)
        adjoint[own], active[own] = self._outward[walls], True
        return self._rows(adjoint, active, self._outward[walls] * self._at_origin[walls])

    def goal(self, conjunction: Conjunction) -> Rows:
        """The rows that make every margin at most zero."""
        margins = conjunction.margins(self.frame.origin, self._at_origin[self._passes.outputs])
        return self._rows(self._seeds(conjunction), self.active, margins)

    def ridges(self, conjunction: Conjunction, shares: Floats, u: Floats, most: int) -> Rows:
        """What crossing a wall adds to `shares @ margins`, for the walls near u where that is a gain.

        A ReLU on which the margin depends with slope c < 0 adds c * |z| beyond its wall. No linear
        program within the cell can see this, because up to the wall the margin only gets worse.
        """
        adjoint = self._seeds(conjunction) @ shares[:, None]
        self._passes.pull(adjoint, self.active)
        promise = np.nan_to_num(-adjoint[:, 0] * self._steepness / (np.abs(self._past(u)) + 1e-9))
        walls = np.argpartition(-promise, min(most, len(promise) - 1))[:most]
        walls = walls[promise[walls] > 0]
        rows = self.walls(walls)
        slopes = adjoint[walls, 0] * rows.lengths
        return Rows(rows.matrix * slopes[:, None], rows.limits * slopes, 1 / slopes)

    def _seeds(self, conjunction: Conjunction) -> Floats:
        passes = self._passes
        adjoint = np.zeros((passes.size, len(conjunction.offset)))
        adjoint[passes.outputs] = conjunction.outputs.T
        if conjunction.inputs is not None:
            adjoint[: passes.inputs] = conjunction.inputs.T
        return adjoint

    def _rows(self, adjoint: Floats, active: Bools, at_origin: Floats) -> Rows:
        return unit_rows(self._passes.pull(adjoint, active)[self.frame.free].T * self.frame.unit, -at_origin)
