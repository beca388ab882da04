"""A problem as the heuristics see it: margins as functions of a step, for a batch of candidates at a time.

A candidate is a step and the disjunct that it aims at. Steps start from `base`, the point of the region's box
that is nearest its centre. They are scaled by the weights, so that every cost is a plain norm of
base_step + step, where `base_step` leads from the centre to the base.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from milpverify import clock, tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.attacks.incumbent import BestWitness
from milpverify.attacks.passes import passes_of
from milpverify.problem import Problem, Settings
from milpverify.regions import Cost, Norm, Region


class Candidates(NamedTuple):
    """A row per candidate, and a score: lower is better."""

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


class Evaluation(NamedTuple):
    """The circuit's values, and for each candidate its rows, their margins and the largest of those."""

    values: Floats
    rows: Ints
    margins: Floats
    worst: Floats


def affordable(work: int, count: int, least: int) -> int:
    """As many of so many candidates as suit a pass of this work. Only a heavy one gets fewer than `least`."""
    if work > tuning.HEAVY_WORK:
        least = max(min(least, 2), round(least * (tuning.HEAVY_WORK / work) ** 0.5))
    return max(least, round(count * min(1.0, tuning.CHEAP_WORK / work) ** 0.5))


def rivals_at_once(work: int) -> int:
    return affordable(work, tuning.RIVALS, 9)


class SearchSpace:
    """Each row of the goal is divided by its slope at the base, so margins are roughly distances."""

    def __init__(self, problem: Problem, deadline: float, seed: int = 0) -> None:
        self.problem, self.deadline, self.random = problem, deadline, np.random.default_rng(seed)
        self.dtype: Any = np.float32 if problem.epsilon >= np.finfo(np.float32).eps else np.float64
        self.passes = passes_of(problem.circuit, self.dtype)
        region = problem.region
        self.base = region.nearest
        self.low: Floats = ((region.low - self.base) * region.weights).astype(self.dtype)
        self.high: Floats = ((region.high - self.base) * region.weights).astype(self.dtype)
        self.base_step: Floats = ((self.base - region.centre) * region.weights).astype(self.dtype)
        self.movable = region.low < region.high
        self.has_few_inputs = bool(self.movable.sum() <= tuning.SAMPLED_INPUTS)
        self._origin: Floats = self.base.astype(self.dtype)
        self._unit: Floats = (1 / region.weights).astype(self.dtype)
        self._gradient_unit = self._unit * self.movable
        self._read_goal()

    def _read_goal(self) -> None:
        goal = self.problem.stacked
        outputs, offset, inputs = goal.rows.outputs, goal.rows.offset, goal.rows.inputs
        # The rows of each conjunction, where a short one repeats its last row.
        starts, stops = goal.edges[:-1, None], goal.edges[1:, None]
        self._rows = np.minimum(starts + np.arange((stops - starts).max()), stops - 1)
        values = self.passes.values(self._origin[:, None])
        margins = outputs @ values[self.passes.outputs, 0] + offset
        if inputs is not None:
            margins = margins + inputs @ self.base
        steepness = self._steepness(values, margins)
        # Where the network is flat the margin's own size has to do.
        scale = np.where(steepness > 1e-9 * np.abs(margins), steepness, np.abs(margins))
        scale = np.where((scale > 0) & np.isfinite(scale), scale, 1.0)
        self._outputs = (outputs / scale[:, None]).astype(self.dtype)
        self._offset = (offset / scale).astype(self.dtype)
        self._inputs = None if inputs is None else (inputs / scale[:, None]).astype(self.dtype)
        self.distances: Floats = np.fmax((margins / scale)[self._rows].max(axis=1), 1e-30)

    def _steepness(self, values: Floats, margins: Floats) -> Floats:
        """The length of each row's gradient. Where that is too dear, a few low rows stand for the others."""
        rows, passes, chosen = self.problem.stacked.rows, self.passes, np.arange(len(margins))
        used, most = np.flatnonzero(rows.outputs.any(axis=0)), int(tuning.STEEPNESS_WORK / passes.work) + 1
        # The rows are mix @ seeds, and each seed takes a backward pass.
        if len(used) <= most:
            seeds, mix = used[:, None] == np.arange(rows.outputs.shape[1]), rows.outputs[:, used]
        else:
            chosen = np.argsort(margins)[:most]
            seeds, mix = rows.outputs[chosen], np.eye(len(chosen))
        adjoint = np.zeros((passes.size, len(seeds)), self.dtype)
        adjoint[passes.outputs] = seeds.T
        slopes = mix @ passes.backward(adjoint, values > passes.floor).T
        if rows.inputs is not None:
            slopes = slopes + rows.inputs[chosen]
        lengths = np.linalg.norm(slopes * self._gradient_unit, axis=1)
        steepness = np.full(len(margins), lengths.mean())
        steepness[chosen] = lengths
        return steepness

    @property
    def is_heavy(self) -> bool:
        """Whether passes are so dear that even a few candidates are many."""
        return self.passes.work > tuning.HEAVY_WORK

    @property
    def expired(self) -> bool:
        return clock.now() >= self.deadline

    def best_witness(self, cost: Cost) -> BestWitness:
        """A new record of the cheapest witness, which nobody listens to."""
        return BestWitness(self.problem.price(cost), Settings())

    def afford(self, count: int, least: int) -> int:
        """As many of so many candidates as suit the size of the circuit."""
        return affordable(self.passes.work, count, least)

    def rivals(self, effort: int) -> Candidates:
        """A candidate at the base for each of the disjuncts that look nearest."""
        aims = np.argsort(self.distances)[: effort * rivals_at_once(self.passes.work)]
        return Candidates(np.zeros((len(aims), len(self.base)), self.dtype), aims, self.distances[aims])

    def point(self, step: Floats) -> Floats:
        """In float64, so that inputs that do not move keep their bits."""
        region = self.problem.region
        return np.clip(self.base + step / region.weights, region.low, region.high)

    def step(self, point: Floats) -> Floats:
        return self.clip(((point - self.base) * self.problem.region.weights).astype(self.dtype))

    def accept(self, step: Floats) -> Floats | None:
        return self.problem.accept(self.point(step))

    def clip(self, steps: Floats) -> Floats:
        clipped: Floats = np.minimum(np.maximum(steps, self.low), self.high)
        return clipped

    def evaluate(self, steps: Floats, aims: Ints, preactivations: Floats | None = None) -> Evaluation:
        values, margins = self._margins(steps, preactivations)
        rows = self._rows[aims]
        own = margins[rows, np.arange(len(aims))[:, None]]
        return Evaluation(values, rows, own, own.max(axis=1))

    def aim(self, steps: Floats) -> Candidates:
        """Aim each step at the disjunct that it is closest to meeting, and score it by that margin."""
        margins = self._margins(steps)[1][self._rows].max(axis=1)
        return Candidates(steps, margins.argmin(axis=0), margins.min(axis=0))

    def _margins(self, steps: Floats, preactivations: Floats | None = None) -> tuple[Floats, Floats]:
        values = self.passes.values((steps * self._unit + self._origin).T, preactivations)
        margins = self._outputs @ values[self.passes.outputs] + self._offset[:, None]
        if self._inputs is not None:
            margins += self._inputs @ values[: self.passes.inputs]
        return values, margins

    def leaky_slopes(self, count: int) -> Floats:
        """Random slopes for the inactive ReLUs of each candidate, as if they were leaky.

        A gradient through them shows what the units that are still off would do if they were switched on.
        """
        steepness = self.random.uniform(0.1, 0.7, count).astype(self.dtype)
        draws = self.random.random((self.passes.size, count), self.dtype)
        return np.where(draws > 1 - steepness / 6, 1, draws * steepness)

    def gradient(
        self,
        evaluation: Evaluation,
        steps: Floats,
        *,
        leak: Floats | None = None,
        slopes: Floats | None = None,
    ) -> Floats:
        """For each candidate, the gradient in its step of a smoothed largest margin.

        gradient = sum over its rows of  softmax(margins / softness) * the row's gradient

        A `leak` is the slope of each inactive ReLU. `slopes` replace those of all ReLUs.
        """
        mix = np.ones_like(evaluation.margins)
        if mix.shape[1] > 1:
            softness = (
                tuning.SOFTNESS * np.linalg.norm(steps, axis=1, keepdims=True) + np.finfo(self.dtype).tiny
            )
            mix = np.exp((evaluation.margins - evaluation.worst[:, None]) / softness)
            mix /= mix.sum(axis=1, keepdims=True)
        adjoint = np.zeros_like(evaluation.values)
        adjoint[self.passes.outputs] = (mix[:, None] @ self._outputs[evaluation.rows])[:, 0].T
        if self._inputs is not None:
            adjoint[: self.passes.inputs] = (mix[:, None] @ self._inputs[evaluation.rows])[:, 0].T
        active = evaluation.values > self.passes.floor if slopes is None else slopes
        by_input = self.passes.backward(adjoint, active if leak is None else np.maximum(active, leak))
        gradient: Floats = np.multiply(by_input.T, self._gradient_unit, order="C")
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


def ball_of(region: Region) -> tuple[Norm, float] | None:
    """The L2 or L1 ball that bounds a region; of two, the one that reaches less far along a diagonal."""
    if region.l1 == region.l2 == np.inf:
        return None
    return ("l2", region.l2) if region.l2 * (len(region.centre) / 2) ** 0.5 < region.l1 else ("l1", region.l1)


def attempt(
    problem: Problem, deadline: float, seed: int, search: Callable[[SearchSpace], Floats | None]
) -> Floats | None:
    """Run a search, unless there is nothing to search or the base is already a witness."""
    region = problem.region
    if not problem.goal or (region.low > region.high).any() or clock.now() >= deadline:
        return None
    witness, is_point = problem.accept(region.nearest), (region.low == region.high).all()
    if witness is not None or is_point or not all(len(conjunction.offset) for conjunction in problem.goal):
        return witness
    # Candidates may overflow or divide by a flat gradient. They then lose every comparison, which is right.
    with np.errstate(all="ignore"):
        return search(SearchSpace(problem, deadline, seed))
