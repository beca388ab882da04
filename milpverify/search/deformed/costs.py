"""What a deformation costs: the size of its parameters, or a norm of how far it moves the inputs."""

from abc import ABC, abstractmethod
from math import inf

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.contours.deformations import DEFORMATION_COSTS, identity
from milpverify.contours.intervals import Interval
from milpverify.problem import WITNESS_ROUNDINGS
from milpverify.regions import COSTS, Region
from milpverify.search.deformed.question import DeformedQuestion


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

    def price(self, witness: Floats, parameters: dict[str, float]) -> float:
        return float(self.of(np.array(list(parameters.values())), witness))


class ParameterCost(Objective):
    def __init__(self, question: DeformedQuestion, name: str) -> None:
        region, names = question.region, DEFORMATION_COSTS[name]
        self.counted = np.array([parameter in names for parameter in region.ranges])
        self.neutral = identity(names[0])
        self.resolution = WITNESS_ROUNDINGS * question.epsilon * region.unit(names[0])

    def of(self, parameters: Floats, x: Floats) -> Floats:
        size: Floats = np.linalg.norm(parameters[..., self.counted] - self.neutral, axis=-1)
        return size

    def least(self, cells: Interval, inputs: Interval) -> Floats:
        return self.of(np.clip(self.neutral, cells.low, cells.high), inputs.low)

    def within(self, cells: Interval, budget: float) -> Interval:
        reach = np.where(self.counted, budget, inf)
        least, most = self.neutral - reach, self.neutral + reach
        return Interval(np.maximum(cells.low, least), np.minimum(cells.high, most))


class StepCost(Objective):
    def __init__(self, question: DeformedQuestion, name: str, weights: Floats | None) -> None:
        sample, self.cost = question.region.sample, COSTS[name]
        scales = np.ones(len(sample)) if weights is None else weights
        self.around = Region(sample, sample - inf, sample + inf, scales)
        self.counted = np.ones(len(question.region.ranges), bool)
        rounded = sample + WITNESS_ROUNDINGS * question.epsilon * question.region.size
        self.resolution = float(self.cost.of(self.around, rounded)) - self.cost.count * len(sample)

    def of(self, parameters: Floats, x: Floats) -> Floats:
        return self.cost.of(self.around, x)

    def least(self, cells: Interval, inputs: Interval) -> Floats:
        return self.cost.of(self.around, np.clip(self.around.centre, inputs.low, inputs.high))
