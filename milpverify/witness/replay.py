"""A witness has the model's type, and violates both in onnxruntime and in the float64 circuit."""

from math import prod
from typing import Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.network.heads import lower_goal
from milpverify.network.model import Network
from milpverify.problem import Problem
from milpverify.properties import Goal, StackedGoal
from milpverify.regions import Region
from milpverify.witness.rounding import Rounder, nearest
from milpverify.witness.runtime import session_of


def run_batch(network: Network, points: Floats, tensor: str) -> Any:
    """A tensor of the model, with a row for each item of the model's batch."""
    feeds, start = {}, 0
    for name, shape, dtype in network.feeds:
        stop = start + prod(shape) // network.batch
        with np.errstate(over="ignore"):
            feeds[name] = points[:, start:stop].astype(dtype).reshape(shape)
        start = stop
    return session_of(network).run([tensor], feeds)[0].reshape(network.batch, -1)


def run(network: Network, x: Floats) -> Floats:
    """The model's outputs at one point, as onnxruntime computes them. An ideal network has only float64."""
    if not network.onnx:
        return network.layered.forward(np.ravel(x))
    points = np.reshape(x, (1, network.inputs)).repeat(network.batch, axis=0)
    return np.asarray(run_batch(network, points, network.output_name)[0], np.float64)


def make_problem(network: Network, region: Region, stated_goal: Goal) -> Problem:
    """The search for a point of the region at which the model's outputs meet the goal."""
    referee, rounded = _Referee(network, stated_goal), Rounder(region, network.dtype)

    def accept(candidate: Floats) -> Floats | None:
        point = rounded(candidate)
        return None if point is None else referee(point)

    return Problem(network.layered, region, referee.goal, accept, network.epsilon)


def violates(network: Network, stated_goal: Goal, x: Floats) -> Floats | None:
    """The point rounded to the model's type, if it then meets the goal."""
    return _Referee(network, stated_goal)(nearest(np.ravel(x), network.dtype))


class _Referee:
    """Gives back a point of the model's type if it meets the goal, and otherwise None."""

    def __init__(self, network: Network, stated: Goal) -> None:
        self.network, self.goal = network, lower_goal(network, stated)
        self.stated = StackedGoal.of(stated, network.outputs)
        self.lowered = self.stated if self.goal is stated else StackedGoal.of(self.goal, network.outputs)

    def __call__(self, x: Floats) -> Floats | None:
        if not np.isfinite(x).all():
            return None
        if not (np.isfinite(outputs := run(self.network, x)).all() and self.stated.met(x, outputs)):
            return None
        scores = self.network.layered.forward(x)
        return x if np.isfinite(scores).all() and self.lowered.met(x, scores) else None
