"""The network as a circuit of a deformation's features, on which the ordinary searches work."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify import tuning
from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import identity
from milpverify.contours.intervals import Interval
from milpverify.contours.lifting import Lift
from milpverify.errors import InputError
from milpverify.problem import Outcome, Problem
from milpverify.properties import Conjunction, Goal
from milpverify.regions import Region
from milpverify.search.deformed.question import DeformedQuestion


class LiftedBoxes(NamedTuple):
    """Per cell: a box of the lifted circuit's inputs, and one of the network's that may be empty."""

    lifted: Interval
    inputs: Interval


class Lifted:
    """The circuit's inputs are the features, and if `loose` then one more per input: jitter plus residual."""

    def __init__(self, question: DeformedQuestion, reference: Floats) -> None:
        self.question, self.region = question, question.region
        self.lift = lift = Lift(self.region, reference)
        self.features = len(lift.products)
        self.loose = self.region.jitters or lift.tilted or not self.features
        blocks = [sparse.csr_array(lift.basis), sparse.eye_array(len(lift.origin))]
        self.basis = sparse.hstack(blocks[: 1 + self.loose], format="csr")
        self.circuit = question.circuit.with_inputs(self.basis, lift.origin)
        self.goal = tuple(map(self._lifted, question.goal))

    def enclose(self, cells: Interval) -> LiftedBoxes:
        region, features = self.region, self.lift.features(cells)
        spanned = (features @ self.lift.basis.T + self.lift.origin).widened(DEFORMATION_ROUNDING)
        if self.loose:
            slack = region.jitter + DEFORMATION_ROUNDING * region.size
            rest = self.lift.residual(features) + Interval(-np.asarray(slack), np.asarray(slack))
            low = np.maximum(rest.low, region.low - spanned.high)
            high = np.maximum(low, np.minimum(rest.high, region.high - spanned.low))
            features, spanned = Interval(np.c_[features.low, low], np.c_[features.high, high]), spanned + rest
        inputs = Interval(np.maximum(spanned.low, region.low), np.minimum(spanned.high, region.high))
        return LiftedBoxes(features, inputs)

    def slopes(self, cells: Interval) -> tuple[Floats, Floats]:
        """How far each parameter moves the inputs through each feature, [cell, parameter, feature].

        The first is signed and from end to end. The second adds up the way there through the middle.
        """
        count, size = cells.low.shape
        steps = np.multiply.outer([-0.5, 0, 0.5], cells.width)[..., None] * np.eye(size)
        points = (cells.middle[:, None] + steps).reshape(-1, size)
        values = self.lift.features(Interval(points, points)).middle * self.lift.reach
        before, middle, after = values.reshape(3, count, size, self.features)
        return after - before, np.abs(after - middle) + np.abs(middle - before)

    def shrink(self, cells: Interval, rest: Interval) -> Interval:
        """Trim each parameter to the slices whose features meet the cell's row of `rest`."""
        count, size = cells.low.shape
        edges = np.linspace(cells.low, cells.high, tuning.SLICES + 1, axis=2)
        sliced = np.eye(size, dtype=bool)[:, None]
        low, high = (
            np.where(sliced, ends[..., None], whole[:, None, None]).reshape(-1, size)
            for ends, whole in ((edges[..., :-1], cells.low), (edges[..., 1:], cells.high))
        )
        features, shape = self.lift.features(Interval(low, high)), (count, size, tuning.SLICES, self.features)
        least, most = features.low.reshape(shape), features.high.reshape(shape)
        rest = rest[:, None, None, : self.features]
        apart = ((least > rest.high) | (most < rest.low)).any(axis=3)
        return Interval(
            np.where(apart, np.inf, edges[..., :-1]).min(axis=2),
            np.where(apart, -np.inf, edges[..., 1:]).max(axis=2),
        )

    def unlift(self, cells: Interval, points: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """Real parameters in each cell and jitter, that come close to its point of the lifted circuit.

        parameters = middle + shares * width,   for the shares that minimise |shares @ slopes - wanted|
        """
        middle = cells.middle
        at_middle = self.lift.features(Interval(middle, middle)).middle
        wanted = (points[:, : self.features] - at_middle) * self.lift.reach
        gram = slopes @ slopes.swapaxes(1, 2)
        # The ridge only keeps fixed parameters from making the least-squares problem singular.
        ridge = np.eye(middle.shape[1]) * (1e-9 * gram + np.finfo(float).tiny ** 0.5)
        shares = np.linalg.solve(gram + ridge, slopes @ wanted[..., None])[..., 0]
        parameters = np.clip(middle + np.nan_to_num(shares) * cells.width, cells.low, cells.high)
        if not self.region.jitters:
            return parameters, np.zeros((len(points), 1))
        return parameters, (self.basis @ points.T).T + self.lift.origin - self.region.at(parameters)

    def valid_goal(self, box: Interval, wanted: Bools | None = None) -> Goal:
        """The wanted conjunctions, with a row for each end of the valid range that the box may cross."""
        region, origin = self.region, self.lift.origin
        rows = sparse.vstack([self.basis, -self.basis], format="csr")
        offset = np.r_[origin - region.high, region.low - origin]
        peaks = rows.multiply(rows > 0) @ box.high + rows.multiply(rows < 0) @ box.low
        with np.errstate(invalid="ignore"):
            crossed = np.isfinite(offset) & ~(peaks + offset <= 0)
        goal = tuple(part for k, part in enumerate(self.goal) if wanted is None or wanted[k])
        if not crossed.any():
            return goal
        limits = offset[crossed] - DEFORMATION_ROUNDING * region.size
        outputs = np.zeros((len(limits), self.circuit.outputs))
        valid = Conjunction(outputs, limits, np.zeros(len(limits), bool), rows[crossed].toarray())
        return tuple(Conjunction.all_of(part, valid) for part in goal)

    def _lifted(self, part: Conjunction) -> Conjunction:
        if part.inputs is None:
            return part
        offset = part.offset + part.inputs @ self.lift.origin
        return replace(part, inputs=part.inputs @ self.basis, offset=offset)


class Linear:
    """A linear deformation as an ordinary problem over the free parameters and then the jitter."""

    def __init__(self, question: DeformedQuestion, needed_by: str) -> None:
        self.question, self.region = question, question.region
        (low, high), size = self.region.ends, len(self.region.sample)
        lifted = Lifted(question, np.where(low < high, 0, low))
        if not lifted.lift.is_linear:
            advice = "takes only deformations that are linear in their parameters: add --box"
            raise InputError(f"{needed_by} {advice}")
        self.order = [product[0].parameter for product in lifted.lift.products]
        jitter = (np.zeros(size) + self.region.jitter)[: size * lifted.loose]
        box = Interval(np.r_[low[self.order], -jitter], np.r_[high[self.order], jitter])
        centre = np.r_[np.array([*map(identity, self.region.ranges)])[self.order], 0 * jitter]
        around = Region.around(centre, box.low, box.high)
        self.problem = Problem(lifted.circuit, around, lifted.valid_goal(box), self._accept, question.epsilon)

    def restate(self, outcome: Outcome) -> Outcome:
        """An outcome of the problem, with its witness as an input of the network."""
        if outcome.witness is None:
            return outcome
        parameters, jitter = self.parts(outcome.witness)
        witness = self.question.replay(parameters, jitter)
        return replace(outcome, witness=witness, parameters=self.region.named(parameters))

    def parts(self, point: Floats) -> tuple[Floats, float | Floats]:
        """All parameters, and the jitter."""
        parameters = self.region.ends[0].copy()
        parameters[self.order] = point[: len(self.order)]
        return parameters, point[len(self.order) :] if self.region.jitters else 0.0

    def _accept(self, point: Floats) -> Floats | None:
        point = np.clip(point, self.problem.region.low, self.problem.region.high)
        return None if self.question.replay(*self.parts(point)) is None else point
