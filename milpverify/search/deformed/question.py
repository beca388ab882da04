"""A goal over a deformed contour, in the forms that the searches need, and the replay of witnesses."""

from functools import lru_cache

import numpy as np

from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import Deformed
from milpverify.network.heads import lower_goal
from milpverify.network.model import Network
from milpverify.properties import Goal, StackedGoal
from milpverify.regions import Region
from milpverify.witness.replay import make_problem, violates


@lru_cache(maxsize=256)
def _lowered(network: Network, stated: Goal) -> tuple[Goal, StackedGoal]:
    goal = lower_goal(network, stated)
    return goal, StackedGoal.of(goal, network.outputs)


class DeformedQuestion:
    """Does some input of the region meet the stated goal? `goal` and `stacked` restate it on the scores."""

    def __init__(self, network: Network, region: Deformed, stated: Goal) -> None:
        self.network, self.region, self.stated = network, region, stated
        self.circuit, self.epsilon = network.circuit, network.epsilon
        self.goal, self.stacked = _lowered(network, stated)

    def place(self, parameters: Floats, jitter: float | Floats = 0.0) -> tuple[Floats, Bools]:
        """Inputs with the jitter cut to what is allowed, and whether they then lie in the valid range."""
        region = self.region
        contour = region.at(parameters)
        x = np.clip(contour + np.clip(jitter, -region.jitter, region.jitter), region.low, region.high)
        return x, (np.abs(x - contour) <= region.jitter + DEFORMATION_ROUNDING * np.abs(x)).all(axis=-1)

    def replay(self, parameters: Floats, jitter: float | Floats = 0.0) -> Floats | None:
        """The witness that these parameters give, if they give one."""
        x, valid = self.place(parameters, jitter)
        if not valid or not self.region.jitters:
            return violates(self.network, self.stated, x) if valid else None
        region, contour = self.region, self.region.at(parameters)
        ends = (np.clip(contour + side * region.jitter, region.low, region.high) for side in (-1, 1))
        return make_problem(self.network, Region.box(*ends), self.stated).accept(x)
