"""How far inside its goal a witness lies, beside how far another runtime's rounding could move it."""

from dataclasses import replace

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.passes import passes_of
from milpverify.network.circuit import Layered
from milpverify.properties import Conjunction, StackedGoal

# Another order of summation may move a score this many times as far as float32 was seen to move any.
NOISE_FACTOR = 2.0


def depths(goal: StackedGoal, x: Floats, scores: Floats) -> Floats:
    """For each conjunction, how far every score may move before it is no longer met. Negative if it is not.

        depth = min over its rows of  -margin / ||the row's coefficients of the scores||_1

    x and the scores may have a row per point. Conditions on the inputs alone are exact, and take no part.
    """
    margins, lengths = goal.rows.margins(x, scores), np.abs(goal.rows.outputs).sum(axis=1)
    exact = np.where(margins <= 0, -np.inf, np.inf)
    return -goal.largest(np.divide(margins, lengths, out=exact, where=lengths > 0))


def deeper(conjunction: Conjunction, depth: float) -> Conjunction:
    """The part of a conjunction that is at least this deep."""
    return replace(conjunction, offset=conjunction.offset + depth * np.abs(conjunction.outputs).sum(axis=1))


def noise(circuit: Layered, epsilon: float, x: Floats, scores: Floats) -> float:
    """How far a runtime of this relative precision may move the scores at x.

    This is an estimate from one pass in float32. The worst case is far too large to be of use.
    """
    passes = passes_of(circuit, np.float32)
    with np.errstate(all="ignore"):
        seen = np.abs(passes.values(x[:, None])[passes.outputs, 0] - scores).max()
    scaled = (float(seen) if seen < np.inf else 0.0) * epsilon / float(np.finfo(np.float32).eps)
    return NOISE_FACTOR * scaled + epsilon * float(np.abs(scores).max())


def is_tie(circuit: Layered, goal: StackedGoal, epsilon: float, x: Floats) -> bool:
    """Whether the goal is met at x by so little that rounding could undo it."""
    scores = circuit.forward(x)
    return bool(depths(goal, x, scores).max() <= noise(circuit, epsilon, x, scores))
