"""Exact answers along one parameter: the outputs are known everywhere, so read off where the goal is met."""

from collections.abc import Iterator
from heapq import merge
from math import copysign, inf, isfinite
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats
from milpverify.contours.deformations import ROUNDING, identity
from milpverify.contours.lifting import Lift
from milpverify.problem import TIMED_OUT, Effort, Outcome, Settings
from milpverify.search.deformed.costs import ParameterCost
from milpverify.search.deformed.curve import LONGEST_LEG, Leg, evaluate, least, legs, refine, vector
from milpverify.search.deformed.question import UNREPLAYED, Question
from milpverify.search.deformed.tail import last_change

BLURRED = "the allowance for rounding grows too large in this network"
# Above this share of the outputs, the allowance and not the model's type is what hides the answer.
BLUR = 1e-7
# Steps past a boundary, as shares of the gap, tried before they start to double. The first buys the
# witness its margin.
NUDGES = (1 / 2, 7 / 8)


class Suspect(NamedTuple):
    """Parameters from `near` to `far` that may meet the goal, most clearly at `deepest`."""

    near: float
    deepest: float
    far: float


def suspects(question: Question, leg: Leg) -> Iterator[Suspect]:
    """The intervals of a leg outside which the goal is proved not to be met, in order."""
    rows, (knots, outputs, error) = question.rows, leg.pieces
    margins = outputs @ rows.outputs.T + leg.unit[:, None] * rows.offset
    error = np.abs(rows.outputs) @ (error + ROUNDING * np.abs(outputs).max(axis=(0, 1)))
    error += ROUNDING * np.abs(rows.offset)
    if rows.inputs is not None:
        margins += leg.inputs @ rows.inputs.T
        error += np.abs(rows.inputs).sum(axis=1) * leg.input_error
    # Twice the error leaves room round a true violation for the rounding of roots.
    margins[:, 0] -= 2 * error
    if not np.isfinite(margins).all():
        yield Suspect(leg.start, leg.start, leg.stop)
        return
    possible = rows.possible(least(margins, knots))
    if not possible.any():
        return
    walls = np.broadcast_to(limits := _limits(question, leg), (len(margins), *limits.shape))
    pieces, which = np.nonzero(np.hstack([possible @ rows.member.T > 0, least(-walls, knots) < 0]))
    cuts, middles, owners = refine(knots, pieces, np.concatenate([margins, walls], axis=2)[pieces, :, which])
    values = evaluate(margins[owners], middles)
    met = rows.possible(values) & (evaluate(walls[owners], middles) <= 0).all(axis=1, keepdims=True)
    depth = (met @ rows.member.T * np.minimum(values, 0)).sum(axis=1)
    edges = np.flatnonzero(np.diff(met.any(axis=1), prepend=False, append=False))
    for first, last in edges.reshape(-1, 2):
        deepest = middles[first + depth[first:last].argmin()]
        yield Suspect(*leg.parameter(np.array([cuts[first], deepest, cuts[last]])).tolist())


def _limits(question: Question, leg: Leg) -> Floats:
    """Polynomials [3, count] that are positive where an input leaves its valid range."""
    region, whole = question.region, leg.pieces.knots[[0, -1]]
    ends = np.concatenate([np.broadcast_to(end, len(region.sample)) for end in (region.high, -region.low)])
    finite = np.isfinite(ends)
    walls: Floats = np.hstack([leg.inputs, -leg.inputs])[:, finite] - leg.unit[:, None] * ends[finite]
    walls[0] -= 2 * leg.input_error
    return walls[:, least(-walls[None], whole)[0] < 0]


class Tracer:
    """One search along the one free parameter."""

    def __init__(self, question: Question, settings: Settings) -> None:
        self.question, self.region, self.settings = question, question.region, settings
        (self.name,) = self.region.free
        index = list(self.region.ranges).index(self.name)
        self.low, self.high = self.region.ends[:, index].tolist()
        self.nearest = float(self.region.nearest[index])
        self.pieces, self.doubt, self.reason = 0, inf, ""

    def decide(self) -> Outcome:
        """Any violation, or a proof that there is none."""
        walked: Iterator[Leg] = legs(self.question.circuit, self.region, self.low, self.high)
        if self.high - self.low > LONGEST_LEG * self.region.unit(self.name):
            # From a far end, one leg would pass the identity with that end's large rounding errors.
            walked = self._both_ways()
        for leg in walked:
            if self.settings.remaining <= 0:
                return Outcome(reason=TIMED_OUT, effort=self._effort)
            self.pieces += len(leg.pieces.outputs)
            for suspect in suspects(self.question, leg):
                if found := self._first_witness(iter((suspect.deepest, suspect.far, suspect.near))):
                    return Outcome(witness=found[1], parameters=self._named(found[0]), effort=self._effort)
                self._doubt(leg, suspect)
        return Outcome(proved=not self.reason, reason=self.reason, effort=self._effort)

    def minimize(self, cost: ParameterCost) -> Outcome:
        """The violation nearest to the identity."""
        upper, witness, parameters = inf, None, {}
        walked = self._size(self.nearest)
        try:
            for leg in self._both_ways():
                if (walked := self._size(leg.start)) >= upper:
                    break
                if self.settings.remaining <= 0:
                    raise TimeoutError
                self.pieces += len(leg.pieces.outputs)
                for suspect in suspects(self.question, leg):
                    if self._size(suspect.near) >= upper:
                        break
                    found = self._first_witness(self._nudged(suspect))
                    self._doubt(leg, suspect)
                    if found and self._size(found[0]) < upper:
                        upper, witness, parameters = self._size(found[0]), found[1], self._named(found[0])
        except TimeoutError:
            self.doubt, self.reason = min(self.doubt, walked), TIMED_OUT
        lower = min(self.doubt, upper)
        proved = cost.is_closed(lower, upper, self.settings.gap)
        return Outcome(proved, witness, lower, upper, "" if proved else self.reason, self._effort, parameters)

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
        far = min(inside * (1 + ROUNDING), region.far(self.name))
        yield from legs(circuit, region, self.nearest, self.nearest + copysign(far, end))
        if far < inside:
            distance, met = last_change(circuit, self.question.rows, origin, way, self.settings)
            if met or distance > far:
                beyond = self.nearest + copysign(2 * max(distance, far), end)
                yield from legs(circuit, region, self.nearest + copysign(far, end), beyond)
                if met and self._size(beyond) < inside:
                    self.doubt, self.reason = min(self.doubt, self._size(beyond)), UNREPLAYED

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

    def _first_witness(self, values: Iterator[float]) -> tuple[float, Floats] | None:
        for value in values:
            if (witness := self.question.replay(vector(self.region, value))) is not None:
                return value, witness
        return None

    def _doubt(self, leg: Leg, suspect: Suspect) -> None:
        self.doubt = min(self.doubt, self._size(suspect.near))
        sharp = leg.pieces.error.max() <= BLUR * np.abs(leg.pieces.outputs).max()
        self.reason = UNREPLAYED if sharp and self.reason != BLURRED else BLURRED

    def _size(self, value: float) -> float:
        return abs(value - identity(self.name))

    def _named(self, value: float) -> dict[str, float]:
        return self.region.named(vector(self.region, value))

    @property
    def _effort(self) -> Effort:
        return Effort(splits=max(self.pieces - 1, 0))
