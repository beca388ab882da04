"""What a deformation costs: the size of its parameters, or a norm of how far it moves the inputs."""

from abc import ABC, abstractmethod
from math import inf

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import DEFORMATION_COSTS, identity
from milpverify.contours.intervals import Interval
from milpverify.regions import COSTS, Region
from milpverify.search.deformed.question import Question

# Rounding the input and the sums after it blurs a boundary by a few units in the last place.
LAST_PLACES = 8


class Objective(ABC):
    """`counted` marks the parameters that the cost depends on. Rounding hides less than `resolution`."""

    counted: Bools
    resolution: float

    @abstractmethod
    def of(self, parameters: Floats, x: Floats) -> Floats:
        """The cost of each row of parameters, which gives that row of inputs."""

    @abstractmethod
    def least(self, cells: Interval, inputs: Interval) -> Floats:
        """A lower bound over each cell, whose inputs lie in that box."""

    def within(self, cells: Interval, budget: float) -> Interval:
        """The cells, less parts that surely cost more than the budget. Some may come out empty."""
        return cells

    def is_closed(self, lower: float, upper: float, gap: float) -> bool:
        return lower == inf or (upper < inf and upper - lower <= max(gap * upper, self.resolution))


class ParameterCost(Objective):
    def __init__(self, question: Question, name: str) -> None:
        region, names = question.region, DEFORMATION_COSTS[name]
        self.counted = np.array([parameter in names for parameter in region.ranges])
        self.neutral = identity(names[0])
        self.resolution = LAST_PLACES * question.epsilon * region.unit(names[0])

    def of(self, parameters: Floats, x: Floats) -> Floats:
        size: Floats = np.linalg.norm(parameters[..., self.counted] - self.neutral, axis=-1)
        return size

    def least(self, cells: Interval, inputs: Interval) -> Floats:
        return self.of(np.clip(self.neutral, cells.low, cells.high), inputs.low)

    def within(self, cells: Interval, budget: float) -> Interval:
        reach = np.where(self.counted, budget, inf)
        return Interval(
            np.maximum(cells.low, self.neutral - reach), np.minimum(cells.high, self.neutral + reach)
        )


class StepCost(Objective):
    def __init__(self, question: Question, name: str, weights: Floats | None) -> None:
        sample, self.cost = question.region.sample, COSTS[name]
        scales = np.ones(len(sample)) if weights is None else weights
        self.around = Region(sample, sample - inf, sample + inf, scales)
        self.counted = np.ones(len(question.region.ranges), bool)
        blur = sample + LAST_PLACES * question.epsilon * question.region.size
        self.resolution = float(self.cost.of(self.around, blur)) - self.cost.count * len(sample)

    def of(self, parameters: Floats, x: Floats) -> Floats:
        return self.cost.of(self.around, x)

    def least(self, cells: Interval, inputs: Interval) -> Floats:
        return self.cost.of(self.around, np.clip(self.around.centre, inputs.low, inputs.high))
