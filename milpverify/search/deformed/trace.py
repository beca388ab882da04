"""Exact answers along one parameter: the outputs are known everywhere, so read off where the goal is met."""

from collections.abc import Iterable, Iterator
from heapq import merge
from math import copysign, inf, isfinite
from typing import NamedTuple

import numpy as np

from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Floats
from milpverify.attacks.incumbent import BestWitness
from milpverify.contours.deformations import identity
from milpverify.contours.lifting import Lift
from milpverify.problem import Effort, Outcome, Settings
from milpverify.reasons import Reason
from milpverify.search.deformed.costs import Objective
from milpverify.search.deformed.curve import LONGEST_LEG, Leg, evaluate, least, legs, refine, vector
from milpverify.search.deformed.question import DeformedQuestion
from milpverify.search.deformed.tail import last_change

# If the allowance for rounding is above this share of the outputs, it hides more than the model's type does.
LARGE_ALLOWANCE = 1e-7
# Steps past a boundary, as shares of the gap, tried before they start to double. The first buys the
# witness its margin.
NUDGES = (1 / 2, 7 / 8)


class Suspect(NamedTuple):
    """Parameters from `near` to `far` that may meet the goal, most clearly at `deepest`."""

    near: float
    deepest: float
    far: float


def suspects(question: DeformedQuestion, leg: Leg) -> Iterator[Suspect]:
    """The intervals of a leg outside which the goal is proved not to be met, in order.

    Each row's margin is a polynomial on each piece. The roots of all of them cut the leg into parts, on each
    of which every sign is constant, so the middle of a part stands for all of it.
    """
    goal, rows, (knots, outputs, error) = question.stacked, question.stacked.rows, leg.pieces
    margins = outputs @ rows.outputs.T + leg.unit[:, None] * rows.offset
    error = np.abs(rows.outputs) @ (error + DEFORMATION_ROUNDING * np.abs(outputs).max(axis=(0, 1)))
    error += DEFORMATION_ROUNDING * np.abs(rows.offset)
    if rows.inputs is not None:
        margins += leg.inputs @ rows.inputs.T
        error += np.abs(rows.inputs).sum(axis=1) * leg.input_error
    # Twice the error leaves room round a true violation for the rounding of roots.
    margins[:, 0] -= 2 * error
    if not np.isfinite(margins).all():
        yield Suspect(leg.start, leg.start, leg.stop)
        return
    possible = goal.possible(least(margins, knots))
    if not possible.any():
        return
    walls = np.broadcast_to(limits := _limits(question, leg), (len(margins), *limits.shape))
    owner = np.arange(len(question.goal)).repeat(np.diff(goal.edges))  # the conjunction of each row
    pieces, which = np.nonzero(np.hstack([possible[:, owner], least(-walls, knots) < 0]))
    cuts, middles, owners = refine(knots, pieces, np.concatenate([margins, walls], axis=2)[pieces, :, which])
    values = evaluate(margins[owners], middles)
    met = goal.possible(values) & (evaluate(walls[owners], middles) <= 0).all(axis=1, keepdims=True)
    depth = (met[:, owner] * np.minimum(values, 0)).sum(axis=1)
    edges = np.flatnonzero(np.diff(met.any(axis=1), prepend=False, append=False))
    for first, last in edges.reshape(-1, 2):
        deepest = middles[first + depth[first:last].argmin()]
        yield Suspect(*leg.parameter(np.array([cuts[first], deepest, cuts[last]])).tolist())


def _limits(question: DeformedQuestion, leg: Leg) -> Floats:
    """Polynomials [3, count] that are positive where an input leaves its valid range."""
    region, whole = question.region, leg.pieces.knots[[0, -1]]
    ends = np.concatenate([np.broadcast_to(end, len(region.sample)) for end in (region.high, -region.low)])
    finite = np.isfinite(ends)
    walls: Floats = np.hstack([leg.inputs, -leg.inputs])[:, finite] - leg.unit[:, None] * ends[finite]
    walls[0] -= 2 * leg.input_error
    return walls[:, least(-walls[None], whole)[0] < 0]


class CurveSearch:
    """One search along the one free parameter, for any violation or with a cost for the nearest.

    It answers None if its allowance for rounding is what hides the answer, as in a very deep network.
    `doubt` is the least size of a parameter that it has not cleared, and `reason` says why.
    """

    def __init__(self, question: DeformedQuestion, settings: Settings, cost: Objective | None = None) -> None:
        self.question, self.region, self.settings = question, question.region, settings
        price, resolution = (cost.price, cost.resolution) if cost else (None, 0.0)
        self.best = BestWitness(price, settings.silent, resolution)
        (self.name,) = self.region.free
        index = list(self.region.ranges).index(self.name)
        self.low, self.high = self.region.ends[:, index].tolist()
        self.nearest = float(self.region.nearest[index])
        self.pieces, self.doubt = 0, inf
        self.reason: Reason | None = None

    def decide(self) -> Outcome | None:
        """Any violation, or a proof that there is none."""
        walked: Iterator[Leg] = legs(self.question.circuit, self.region, self.low, self.high)
        if self.high - self.low > LONGEST_LEG * self.region.unit(self.name):
            # From a far end, one leg would pass the identity with that end's large rounding errors.
            walked = self._both_ways()
        for leg in walked:
            if self.settings.remaining <= 0:
                return self._outcome(False, Reason.TIMED_OUT)
            self.pieces += len(leg.pieces.outputs)
            for suspect in suspects(self.question, leg):
                self._examine(leg, suspect, (suspect.deepest, suspect.far, suspect.near))
                if self.best.settled:
                    return self._outcome(False, None)
        return self._outcome(self.reason is None, self.reason)

    def minimize(self) -> Outcome | None:
        """The violation nearest to the identity."""
        best, walked = self.best, self._size(self.nearest)
        try:
            for leg in self._both_ways():
                if (walked := self._size(leg.start)) >= best.upper:
                    break
                if self.settings.remaining <= 0:
                    raise TimeoutError
                self.pieces += len(leg.pieces.outputs)
                for suspect in suspects(self.question, leg):
                    if self._size(suspect.near) >= best.upper:
                        break
                    self._examine(leg, suspect, self._nudged(suspect))
        except TimeoutError:
            self.doubt, self.reason = min(self.doubt, walked), Reason.TIMED_OUT
        best.raise_lower(self.doubt)
        return self._outcome(best.closed, self.reason)

    def _outcome(self, proved: bool, reason: Reason | None) -> Outcome | None:
        self.best.count(Effort(splits=max(self.pieces - 1, 0)))
        outcome = self.best.outcome(proved, reason)
        return None if outcome.reason is Reason.ALLOWANCE_TOO_LARGE else outcome

    def _both_ways(self) -> Iterator[Leg]:
        """All legs, from the identity outwards on both sides in step."""
        ends = [end for end in (self.low, self.high) if end != self.nearest]
        return iter(merge(*map(self._outwards, ends), key=lambda leg: self._size(leg.start)))

    def _outwards(self, end: float) -> Iterator[Leg]:
        """The legs from the identity to an end. Towards infinity they stop where nothing changes any more."""
        circuit, region = self.question.circuit, self.region
        if isfinite(end):
            yield from legs(circuit, region, self.nearest, end)
            return
        lift = Lift(region, region.nearest)
        origin, way = region.at(region.nearest), copysign(1, end) * lift.basis[:, 0]
        room = np.where(way > 0, region.high, region.low) - origin
        inside = max(0.0, float(np.min(room[way != 0] / way[way != 0], initial=inf)))
        far = min(inside * (1 + DEFORMATION_ROUNDING), region.far(self.name))
        yield from legs(circuit, region, self.nearest, self.nearest + copysign(far, end))
        if far < inside:
            distance, met = last_change(circuit, self.question.stacked, origin, way, self.settings)
            if met or distance > far:
                beyond = self.nearest + copysign(2 * max(distance, far), end)
                yield from legs(circuit, region, self.nearest + copysign(far, end), beyond)
                if met and self._size(beyond) < inside:
                    self.doubt, self.reason = min(self.doubt, self._size(beyond)), Reason.NO_REPLAY

    def _nudged(self, suspect: Suspect) -> Iterator[float]:
        """Values ever further into an interval, since rounding may undo a violation at its boundary."""
        near, length = suspect.near, abs(suspect.far - suspect.near)
        gap = max(self.settings.gap * self._size(near), self.question.epsilon * self.region.unit(self.name))
        if near == self.nearest:
            yield near
        for share in (*NUDGES, *(2.0**k for k in range(64))):
            if share * gap >= length:
                break
            yield near + copysign(share * gap, suspect.far - near)
        yield from (suspect.deepest, suspect.far, near)

    def _examine(self, leg: Leg, suspect: Suspect, values: Iterable[float]) -> None:
        """Offer the first of these values that replays. Nothing is proved of the suspect in any case."""
        for parameters in (vector(self.region, value) for value in values):
            if (witness := self.question.replay(parameters)) is not None:
                self.best.offer(witness, self.region.named(parameters))
                break
        self.doubt = min(self.doubt, self._size(suspect.near))
        sharp = leg.pieces.error.max() <= LARGE_ALLOWANCE * np.abs(leg.pieces.outputs).max()
        if self.reason is not Reason.ALLOWANCE_TOO_LARGE:
            self.reason = Reason.NO_REPLAY if sharp else Reason.ALLOWANCE_TOO_LARGE

    def _size(self, value: float) -> float:
        return abs(value - identity(self.name))
