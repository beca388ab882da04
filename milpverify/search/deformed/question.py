"""A goal over a deformed contour, in the forms that the searches need, and the replay of witnesses."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import ROUNDING, Deformed
from milpverify.network.heads import lower_goal
from milpverify.network.model import Network
from milpverify.properties import Goal
from milpverify.regions import Region
from milpverify.witness.replay import make_problem, violates

UNREPLAYED = "a margin is within rounding of zero, and no point there replays as a violation"


@dataclass(frozen=True, eq=False)
class Rows:
    """All conditions of a lowered goal in one table. `member[row, conjunction]` is 1 or 0."""

    goal: Goal
    outputs: Floats
    offset: Floats
    inputs: Floats | None
    member: Floats

    def margins(self, x: Floats, y: Floats) -> Floats:
        margins: Floats = y @ self.outputs.T + self.offset
        return margins if self.inputs is None else margins + x @ self.inputs.T

    def possible(self, margins: Floats) -> Bools:
        """The conjunctions of which no condition has a positive margin."""
        possible: Bools = (margins > 0) @ self.member == 0
        return possible


@lru_cache(maxsize=256)
def _rows(network: Network, stated: Goal) -> Rows:
    goal = lower_goal(network, stated)
    inputs = None
    if any(part.inputs is not None for part in goal):
        blocks = [np.zeros((len(p.offset), network.inputs)) if p.inputs is None else p.inputs for p in goal]
        inputs = np.vstack(blocks)
    return Rows(
        goal,
        np.vstack([np.empty((0, network.outputs)), *(part.outputs for part in goal)]),
        np.concatenate([[], *(part.offset for part in goal)]),
        inputs,
        np.repeat(np.eye(len(goal)), [len(part.offset) for part in goal], axis=0),
    )


class Question:
    """Does some input of the region meet the stated goal?"""

    def __init__(self, network: Network, region: Deformed, stated: Goal) -> None:
        self.network, self.region, self.stated = network, region, stated
        self.circuit, self.rows = network.circuit, _rows(network, stated)
        self.epsilon = network.epsilon

    def place(self, parameters: Floats, jitter: float | Floats = 0.0) -> tuple[Floats, Bools]:
        """Inputs with the jitter cut to what is allowed, and whether they then lie in the valid range."""
        region = self.region
        contour = region.at(parameters)
        x = np.clip(contour + np.clip(jitter, -region.jitter, region.jitter), region.low, region.high)
        return x, (np.abs(x - contour) <= region.jitter + ROUNDING * np.abs(x)).all(axis=-1)

    def replay(self, parameters: Floats, jitter: float | Floats = 0.0) -> Floats | None:
        """The witness that these parameters give, if they give one."""
        x, valid = self.place(parameters, jitter)
        if not valid or not self.region.jitters:
            return violates(self.network, self.stated, x) if valid else None
        region, contour = self.region, self.region.at(parameters)
        ends = (np.clip(contour + side * region.jitter, region.low, region.high) for side in (-1, 1))
        return make_problem(self.network, Region.box(*ends), self.stated).accept(x)
