"""What every search takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Self, TypeAlias

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats
from milpverify.network.circuit import Circuit, Layered
from milpverify.network.rectified_outputs import ends_in_relu, without_last_relu
from milpverify.properties import Goal, StackedGoal
from milpverify.reasons import Reason
from milpverify.records import INCOMPLETE_METHODS
from milpverify.regions import Cost, Region

WITNESS_ROUNDINGS = 8
"""A witness may have to lie this many roundings of the model's type past the boundary, in order to replay."""

SEARCH_SHARE = 0.5
"""A search for a minimum gets this share of the gap. The rest is spent on moving its witness further in."""

WITHIN_GAP = 0.999
"""Only this share of the gap is used, so that rounding cannot carry the reported bounds outside it."""

Price: TypeAlias = Callable[[Floats, dict[str, float]], float]
"""What a witness costs. The second argument is the parameters of its deformation, if it has one."""

Accept: TypeAlias = Callable[[Floats], Floats | None]
"""Rounds a candidate to the model's type and replays it. Gives the witness, or None if it is none."""


def is_closed(lower: float, upper: float, gap: float, resolution: float) -> bool:
    """Whether a minimum is known. `resolution` is the difference in cost that the model's type hides.

    lower = inf,   or   upper < inf and upper - lower <= max(gap * upper, resolution)
    """
    return lower == inf or (upper < inf and upper - lower <= max(gap * upper, resolution))


@dataclass(frozen=True, eq=False)
class Problem:
    """Is there a point of the region at which the circuit's outputs meet the goal?

    `epsilon` is the relative precision of the model's type.
    """

    circuit: Layered
    region: Region
    goal: Goal
    accept: Accept
    epsilon: float = 2.0**-23

    @classmethod
    def unreplayed(cls, circuit: Layered, region: Region, goal: Goal, epsilon: float) -> Self:
        """A problem over a box, which accepts any point that meets the goal in the float64 circuit."""

        def accept(candidate: Floats) -> Floats | None:
            x = np.clip(candidate, region.low, region.high)
            y = circuit.forward(x)
            return x if any(conjunction.met(x, y) for conjunction in goal) else None

        return cls(circuit, region, goal, accept, epsilon)

    @cached_property
    def stacked(self) -> StackedGoal:
        return StackedGoal.of(self.goal, self.circuit.outputs)

    def simplified(self) -> Self:
        """The same question, in the form that is easiest to search."""
        if not (isinstance(self.circuit, Circuit) and ends_in_relu(self.circuit)):
            return self
        circuit, goal = without_last_relu(self.circuit, self.goal)
        return replace(self, circuit=circuit, goal=goal)

    def price(self, cost: Cost) -> Price:
        return lambda witness, _: float(cost.of(self.region, witness))

    def rounding_cost(self, cost: Cost, witness: Floats) -> float:
        """What one rounding of each changed input, away from the centre, would add to a witness's cost."""
        region = self.region
        step = self.epsilon * np.maximum(abs(witness), abs(region.centre)) * np.sign(witness - region.centre)
        return float(cost.of(region, witness + step) - cost.of(region, witness))

    def closed(self, cost: Cost, gap: float, known: "Outcome") -> bool:
        """Whether a minimum's bounds are within the gap, or within the rounding of the model's type."""
        if known.witness is None:
            return False
        resolution = WITNESS_ROUNDINGS * self.rounding_cost(cost, known.witness)
        return is_closed(known.lower, known.upper, gap, resolution)


@dataclass(frozen=True)
class Effort:
    """What a search did: unstable ReLUs at its root, binaries given to a solver, and splits."""

    unstable: int = 0
    binaries: int = 0
    splits: int = 0

    def __add__(self, other: "Effort") -> "Effort":
        unstable = max(self.unstable, other.unstable)
        return Effort(unstable, self.binaries + other.binaries, self.splits + other.splits)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is known.

    With `proved` and no witness, nothing in the region meets the goal. With `proved` and a witness,
    a minimisation has closed its gap. A witness has been accepted and costs `upper`; no violation
    costs less than `lower`. `reason` and its `detail` say why a search ended without an answer.
    """

    proved: bool = False
    witness: Floats | None = None
    lower: float = 0.0
    upper: float = inf
    reason: Reason | None = None
    effort: Effort = Effort()
    parameters: dict[str, float] = field(default_factory=dict)
    detail: str = ""

    @property
    def message(self) -> str:
        """The reason as a sentence."""
        return (self.reason or Reason.NO_PROOF).message(self.detail)


def _ignore(outcome: Outcome) -> None:
    """The default listener to progress."""


@dataclass(frozen=True)
class Settings:
    """How to search. `deadline` is on the clock of `clock.now`.

    `progress` hears each better incumbent or lower bound. The last five fields exist for ablations:
    `bounds` is the dearest of interval, deeppoly and crown that the search may use at its root.
    """

    method: str = "exact"
    deadline: float = inf
    gap: float = 1e-4
    threads: int = 1
    solver: str = "highs"
    progress: Callable[[Outcome], None] = _ignore
    attacks: bool = True
    bounds: str = "crown"
    conditioning: bool = True
    semidefinite: bool = True
    splitting: bool = True

    @property
    def remaining(self) -> float:
        return self.deadline - clock.now()

    @property
    def only_bounds(self) -> bool:
        """Whether the search ends once its bounds stall."""
        return self.method in INCOMPLETE_METHODS

    @property
    def silent(self) -> Self:
        """For an inner search, whose bounds and witnesses are not those of the query."""
        return replace(self, progress=_ignore)
