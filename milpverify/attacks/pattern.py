"""One activation pattern, in which the circuit is affine, and the walls that enclose it."""

from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.passes import passes_of
from milpverify.network.circuit import Layered
from milpverify.properties import Conjunction


class Subspace(NamedTuple):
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


class Halfspaces(NamedTuple):
    """matrix @ u <= limits. Each row has been divided by its length, unless it is zero."""

    matrix: Floats
    limits: Floats
    lengths: Floats

    def join(self, other: "Halfspaces") -> "Halfspaces":
        return Halfspaces(*map(np.concatenate, zip(self, other, strict=True)))


def unit_rows(matrix: Floats, limits: Floats) -> Halfspaces:
    lengths = np.linalg.norm(matrix, axis=1)
    lengths = np.where(lengths > 1e-12 * np.abs(limits), lengths, np.abs(limits) + (limits == 0))
    return Halfspaces(matrix / lengths[:, None], limits / lengths, lengths)


def phases_at(circuit: Layered, x: Floats) -> Bools:
    """A column that marks the values that pass their input on."""
    passes = passes_of(circuit, np.float64)
    return passes.values(x[:, None]) > passes.floor


class Pattern:
    """A wall is a ReLU's index among the circuit's values. Its row is worked out only when asked for."""

    def __init__(self, circuit: Layered, subspace: Subspace, active: Bools) -> None:
        self.subspace, self.active = subspace, active
        self._passes = passes = passes_of(circuit, np.float64)
        points = np.repeat(subspace.origin[:, None], 1 + tuning.WALL_PROBES, axis=1)
        noise = np.random.default_rng(0).standard_normal((len(subspace.free), tuning.WALL_PROBES))
        points[subspace.free, 1:] += subspace.unit[:, None] * noise
        z = passes.frozen(points, active)
        self._at_origin = z[:, 0]
        steepness = np.abs(z[:, 1:] - z[:, :1]).mean(axis=1)
        self._outward = np.where(active[:, 0], -1.0, 1.0)
        # A ReLU that is constant here is a wall only if the pattern contradicts it.
        steepness = np.maximum(steepness, 1e-9 * np.abs(self._at_origin))
        self._steepness = np.where(passes.floor[:, 0] == 0, steepness, np.nan)

    def _past(self, u: Floats) -> Floats:
        """Roughly how far u is beyond each wall. NaN for a wall that is nowhere."""
        z = self._passes.frozen(self.subspace.point(u)[:, None], self.active)[:, 0]
        return np.asarray(z * self._outward / self._steepness)

    def beyond(self, u: Floats, distance: float, most: int, known: Ints, least: int = 0) -> Ints:
        """Of the walls not yet known, the `least` nearest and those that u is over `distance` beyond."""
        past = self._past(u)
        past[known] = np.nan
        count = max(min((past > distance).sum(), most), min(least, (past > -np.inf).sum()))
        return np.argpartition(-past, count)[:count]

    def walls(self, walls: Ints) -> Halfspaces:
        """The rows that keep these ReLUs in their phase."""
        own = (walls, np.arange(len(walls)))
        adjoint = np.zeros((self._passes.size, len(walls)))
        active = np.repeat(self.active, len(walls), axis=1)
        adjoint[own], active[own] = self._outward[walls], True
        return self._rows(adjoint, active, self._outward[walls] * self._at_origin[walls])

    def goal(self, conjunction: Conjunction) -> Halfspaces:
        """The rows that make every margin at most zero."""
        margins = conjunction.margins(self.subspace.origin, self._at_origin[self._passes.outputs])
        return self._rows(self._seeds(conjunction), self.active, margins)

    def ridges(self, conjunction: Conjunction, shares: Floats, u: Floats, most: int) -> Halfspaces:
        """What crossing a wall adds to `shares @ margins`, for the walls near u where that is a gain.

        A ReLU on which the margin depends with slope c < 0 adds c * |z| beyond its wall. No linear
        program within the pattern can see this, because up to the wall the margin only gets worse.
        """
        adjoint = self._seeds(conjunction) @ shares[:, None]
        self._passes.backward(adjoint, self.active)
        promise = np.nan_to_num(-adjoint[:, 0] * self._steepness / (np.abs(self._past(u)) + 1e-9))
        walls = np.argpartition(-promise, min(most, len(promise) - 1))[:most]
        walls = walls[promise[walls] > 0]
        rows = self.walls(walls)
        slopes = adjoint[walls, 0] * rows.lengths
        return Halfspaces(rows.matrix * slopes[:, None], rows.limits * slopes, 1 / slopes)

    def _seeds(self, conjunction: Conjunction) -> Floats:
        passes = self._passes
        adjoint = np.zeros((passes.size, len(conjunction.offset)))
        adjoint[passes.outputs] = conjunction.outputs.T
        if conjunction.inputs is not None:
            adjoint[: passes.inputs] = conjunction.inputs.T
        return adjoint

    def _rows(self, adjoint: Floats, active: Bools, at_origin: Floats) -> Halfspaces:
        return unit_rows(
            self._passes.backward(adjoint, active)[self.subspace.free].T * self.subspace.unit, -at_origin
        )
