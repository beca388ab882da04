"""That no deformation violates far out in an unlimited range, while other parameters vary too.

ReLU commutes with positive factors. Dividing the features and the biases by the distance t therefore
divides every margin by t, and turns all t >= reach into a bounded problem with one more input, 1 / t.
"""

from dataclasses import replace
from math import inf

import numpy as np
from scipy import sparse

from milpverify.contours.intervals import Interval
from milpverify.network.circuit import Circuit
from milpverify.problem import Problem, Settings
from milpverify.properties import Conjunction
from milpverify.regions import Region
from milpverify.search.deformed.lifted import Lifted
from milpverify.search.deformed.question import DeformedQuestion
from milpverify.search.solve import decide


def holds_beyond(question: DeformedQuestion, reach: float, settings: Settings) -> bool:
    """Whether the goal is proved impossible wherever an unlimited parameter is at least `reach` in size."""
    region = question.region
    endless = np.isinf(region.ends[1] - region.ends[0])
    lifted = Lifted(question, np.where(endless, 0, region.nearest))
    inputs = lifted.circuit.inputs
    circuit = _homogeneous(lifted.circuit)
    everywhere = Interval(np.full(inputs, -inf), np.full(inputs, inf))
    goal = tuple(_scaled(part, inputs) for part in lifted.valid_goal(everywhere))
    # A feature with an unlimited factor keeps its size when divided. All else shrinks with 1 / t.
    kept = np.zeros(inputs, bool)
    kept[: lifted.features] = [any(endless[f.parameter] for f in product) for product in lifted.lift.products]
    shrink = Interval(np.r_[0, kept], np.r_[1 / reach, np.where(kept, 1, 1 / reach)])
    square = np.where(endless, np.clip(region.ends, -1, 1), region.ends)
    for side, parameter in zip(*np.nonzero(~np.isfinite(region.ends)), strict=True):
        face = square.copy()
        face[:, parameter] = square[side, parameter]
        features = lifted.lift.features(Interval(face[:1], face[1:]))[0]
        jitter = (np.zeros(len(region.sample)) + region.jitter)[: inputs - lifted.features]
        box = Interval(np.r_[1, features.low, -jitter], np.r_[1, features.high, jitter]) * shrink
        problem = Problem.unreplayed(circuit, Region.box(box.low, box.high), goal, question.epsilon)
        if not decide(problem, settings.silent).proved:
            return False
    return True


def _homogeneous(circuit: Circuit) -> Circuit:
    """The circuit with a new first input that multiplies every bias."""
    weights = sparse.hstack([sparse.csr_array(circuit.bias[:, None]), circuit.weights], format="csr")
    weights.sort_indices()
    rivals = circuit.rivals + (circuit.rivals >= 0)
    return replace(circuit, inputs=circuit.inputs + 1, weights=weights, bias=0 * circuit.bias, rivals=rivals)


def _scaled(part: Conjunction, inputs: int) -> Conjunction:
    """Not strict, since a strict condition may tend to a tie at 1 / t = 0."""
    rows = np.c_[part.offset, part.input_rows(inputs)]
    return Conjunction(part.outputs, 0 * part.offset, np.zeros_like(part.strict), rows)
