"""The interface of all bounding methods: given a cell, tighter bounds or the evidence that it is empty."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from milpverify.arrays import Bools, Floats
from milpverify.bounding.balls import Balls
from milpverify.bounding.relaxation import Bounds, Relaxation


@dataclass(eq=False)
class Cell:
    """A part of the region, as bounds on the z of each variable in `view`. An input is its own z.

    The bounds hold at every violating point of the cell, and need not hold elsewhere. `point` is the inputs
    at the optimum of the last relaxation, if its method found one.
    """

    view: Relaxation
    bounds: Bounds
    balls: Balls
    point: Floats | None

    @property
    def unstable(self) -> Bools:
        return self.view.kinds.unstable(*self.bounds)

    @property
    def is_empty(self) -> bool:
        return bool((self.bounds.low > self.bounds.high).any())


class Tightened(NamedTuple):
    """New bounds for a cell, which are nowhere looser than its own."""

    bounds: Bounds
    point: Floats | None = None


class Evidence(NamedTuple):
    """The `method` that emptied a cell, and what it has to show.

    `neuron` is the id of a neuron whose proved bounds cross. An id is an index among the circuit's values,
    whatever a cell has substituted or rescaled. `duals` are those of a linear program.
    """

    method: str
    neuron: int | None = None
    duals: Floats | None = None


AnyCell = TypeVar("AnyCell", bound=Cell)
Method: TypeAlias = Callable[[AnyCell, float], Tightened | Evidence]
"""It takes a cell and a deadline. It may keep multipliers in the cell, and give it a smaller view."""


def tighten(cell: AnyCell, methods: Iterable[Method[AnyCell]], deadline: float) -> Evidence | None:
    """Apply the methods in turn, until one shows that the cell is empty."""
    for method in methods:
        found = method(cell, deadline)
        if isinstance(found, Evidence):
            return found
        cell.bounds, cell.point = found
        if cell.is_empty:
            return Evidence(method.__name__)
    return None
