"""A problem as the heuristics see it: margins over weighted steps, many lanes at a time.

A lane is a step and the disjunct that it aims at. Steps start from `base`, the point of the region's
box that is nearest its centre, and are scaled by the weights, so that every cost is a plain norm.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from milpverify import clock
from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.passes import passes_of
from milpverify.problem import Problem

# Multiply-adds per point up to which a pass costs no more than the NumPy calls round it.
CHEAP_WORK = 80_000
# Up to this many inputs, random points cover enough of the region to be worth trying from the start.
FEW_INPUTS = 32
# Disjuncts that get a first look, for each unit of effort.
RIVALS = 16
# Rows of a conjunction share the gradient if their margins differ by less than this part of the step.
SOFTNESS = 0.03


class Lanes(NamedTuple):
    """A row per lane, and a score: lower is better."""

    steps: Floats
    aims: Ints
    scores: Floats

    def take(self, which: Ints | Bools | slice) -> Self:
        return type(self)(self.steps[which], self.aims[which], self.scores[which])

    def best(self, count: int | None = None) -> Self:
        return self.take(np.argsort(self.scores, kind="stable")[:count])

    def join(self, other: Self) -> Self:
        joined: list[Any] = [np.concatenate(pair) for pair in zip(self, other, strict=True)]
        return type(self)(*joined)


@dataclass(frozen=True, eq=False)
class Reading:
    """One forward pass: the circuit's values, and for each lane its rows and their margins."""

    values: Floats
    rows: Ints
    margins: Floats

    @property
    def worst(self) -> Floats:
        worst: Floats = self.margins.max(axis=1)
        return worst


class Landscape:
    """Each row of the goal is divided by its slope at the base, so margins are roughly distances."""

    def __init__(self, problem: Problem, deadline: float, seed: int = 0) -> None:
        self.problem, self.deadline, self.random = problem, deadline, np.random.default_rng(seed)
        self.dtype: Any = np.float32 if problem.epsilon >= np.finfo(np.float32).eps else np.float64
        self.passes = passes_of(problem.circuit, self.dtype)
        region = problem.region
        self.base = np.clip(region.centre, region.low, region.high)
        self.low: Floats = ((region.low - self.base) * region.weights).astype(self.dtype)
        self.high: Floats = ((region.high - self.base) * region.weights).astype(self.dtype)
        self.head_start: Floats = ((self.base - region.centre) * region.weights).astype(self.dtype)
        self.movable = region.low < region.high
        self.has_few_inputs = bool(self.movable.sum() <= FEW_INPUTS)
        self._origin: Floats = self.base.astype(self.dtype)
        self._unit: Floats = (1 / region.weights).astype(self.dtype)
        self._gradient_unit = self._unit * self.movable
        self._read_goal()

    def _read_goal(self) -> None:
        goal, size = self.problem.goal, len(self.base)
        counts = np.array([len(conjunction.offset) for conjunction in goal])
        # Short conjunctions repeat their last row.
        self._rows = (counts.cumsum() - counts)[:, None] + np.minimum(
            np.arange(counts.max()), counts[:, None] - 1
        )
        outputs, offset = np.vstack([c.outputs for c in goal]), np.concatenate([c.offset for c in goal])
        inputs = None
        if any(c.inputs is not None for c in goal):
            inputs = np.vstack(
                [np.zeros((len(c.offset), size)) if c.inputs is None else c.inputs for c in goal]
            )
        values = self.passes.values(self._origin[:, None])
        used = np.flatnonzero(outputs.any(axis=0))
        adjoint = np.zeros((self.passes.size, len(used)), self.dtype)
        adjoint[self.passes.outputs.start + used, np.arange(len(used))] = 1
        slopes = outputs[:, used] @ self.passes.pull(adjoint, values > self.passes.floor).T
        margins = outputs @ values[self.passes.outputs, 0] + offset
        if inputs is not None:
            slopes, margins = slopes + inputs, margins + inputs @ self.base
        steepness = np.linalg.norm(slopes * self._gradient_unit, axis=1)
        # Where the network is flat the margin's own size has to do.
        scale = np.where(steepness > 1e-9 * np.abs(margins), steepness, np.abs(margins))
        scale = np.where((scale > 0) & np.isfinite(scale), scale, 1.0)
        self._outputs = (outputs / scale[:, None]).astype(self.dtype)
        self._offset = (offset / scale).astype(self.dtype)
        self._inputs = None if inputs is None else (inputs / scale[:, None]).astype(self.dtype)
        self.distances: Floats = np.fmax((margins / scale)[self._rows].max(axis=1), 1e-30)

    @property
    def expired(self) -> bool:
        return clock.now() >= self.deadline

    def afford(self, lanes: int, least: int) -> int:
        """As many of so many lanes as suit the size of the circuit."""
        return max(least, round(lanes * min(1.0, CHEAP_WORK / self.passes.work) ** 0.5))

    def rivals(self, effort: int) -> Lanes:
        """A lane at the base for each of the disjuncts that look nearest."""
        aims = np.argsort(self.distances)[: effort * self.afford(RIVALS, 9)]
        return Lanes(np.zeros((len(aims), len(self.base)), self.dtype), aims, self.distances[aims])

    def point(self, step: Floats) -> Floats:
        """In float64, so that inputs that do not move keep their bits."""
        region = self.problem.region
        return np.clip(self.base + step / region.weights, region.low, region.high)

    def step(self, point: Floats) -> Floats:
        step = ((point - self.base) * self.problem.region.weights).astype(self.dtype)
        return self.clip(step)

    def accept(self, step: Floats) -> Floats | None:
        return self.problem.accept(self.point(step))

    def clip(self, steps: Floats) -> Floats:
        clipped: Floats = np.minimum(np.maximum(steps, self.low), self.high)
        return clipped

    def read(self, steps: Floats, aims: Ints) -> Reading:
        values, margins = self._margins(steps)
        rows = self._rows[aims]
        return Reading(values, rows, margins[rows, np.arange(len(aims))[:, None]])

    def aim(self, steps: Floats) -> Lanes:
        """Aim each step at the disjunct that it is closest to meeting, and score it by that margin."""
        margins = self._margins(steps)[1][self._rows].max(axis=1)
        return Lanes(steps, margins.argmin(axis=0), margins.min(axis=0))

    def _margins(self, steps: Floats) -> tuple[Floats, Floats]:
        values = self.passes.values((steps * self._unit + self._origin).T)
        margins = self._outputs @ values[self.passes.outputs] + self._offset[:, None]
        if self._inputs is not None:
            margins += self._inputs @ values[: self.passes.inputs]
        return values, margins

    def haze(self, count: int) -> Floats:
        """Random slopes for inactive ReLUs, through which a lane feels units that it has yet to switch on."""
        thickness = self.random.uniform(0.1, 0.7, count).astype(self.dtype)
        draws = self.random.random((self.passes.size, count), self.dtype)
        return np.where(draws > 1 - thickness / 6, 1, draws * thickness)

    def gradient(self, reading: Reading, steps: Floats, haze: Floats | None = None) -> Floats:
        """For each lane, the gradient in its step of a smoothed largest margin."""
        mix = np.ones_like(reading.margins)
        if mix.shape[1] > 1:
            softness = SOFTNESS * np.linalg.norm(steps, axis=1, keepdims=True) + np.finfo(self.dtype).tiny
            mix = np.exp((reading.margins - reading.worst[:, None]) / softness)
            mix /= mix.sum(axis=1, keepdims=True)
        adjoint = np.zeros_like(reading.values)
        adjoint[self.passes.outputs] = (mix[:, None] @ self._outputs[reading.rows])[:, 0].T
        if self._inputs is not None:
            adjoint[: self.passes.inputs] = (mix[:, None] @ self._inputs[reading.rows])[:, 0].T
        active = reading.values > self.passes.floor
        slopes = self.passes.pull(adjoint, active if haze is None else np.maximum(active, haze))
        gradient: Floats = np.multiply(slopes.T, self._gradient_unit, order="C")
        return gradient

    def noise(self, count: int) -> Floats:
        """Uniform in [-1, 1] on the inputs that can move."""
        noise: Floats = (2 * self.random.random((count, len(self.base)), self.dtype) - 1) * self.movable
        return noise

    def scatter(self, count: int) -> Floats:
        """Random steps of many sizes. Half of their entries lie at an end of their range."""
        typical = max(np.abs(self.base * self.problem.region.weights).max(), self.distances.min())
        open_reach = (typical * 10 ** self.random.uniform(-2, 3, (count, 1))).astype(self.dtype)
        shrink = np.minimum(1, 10 ** self.random.uniform(-1.5, 1.5, (count, 1))).astype(self.dtype)
        stretch = self.random.choice(np.array([1, 2, 8], self.dtype), (count, 1))
        noise = np.clip(self.noise(count) * stretch, -1, 1) * shrink
        room = np.where(noise < 0, -self.low, self.high)
        return self.clip(noise * np.where(np.isfinite(room), room, open_reach))


def attempt(
    problem: Problem, deadline: float, seed: int, search: Callable[[Landscape], Floats | None]
) -> Floats | None:
    """Run a search, unless there is nothing to search or the base is already a witness."""
    region = problem.region
    if not problem.goal or (region.low > region.high).any() or clock.now() >= deadline:
        return None
    witness = problem.accept(np.clip(region.centre, region.low, region.high))
    if (
        witness is not None
        or (region.low == region.high).all()
        or not all(len(c.offset) for c in problem.goal)
    ):
        return witness
    # Lanes may overflow or divide by a flat gradient. They then lose every comparison, which is right.
    with np.errstate(all="ignore"):
        return search(Landscape(problem, deadline, seed))
