"""The kinds of neuron. All of one kind's mathematics is in its module, and an unknown kind is an error."""

from enum import IntEnum
from functools import cached_property
from typing import Protocol

import numpy as np

from milpverify.activations import relu
from milpverify.activations.interfaces import LinearModel, Term
from milpverify.arrays import Bools, Floats, Ints


class Kind(IntEnum):
    """A linear neuron's value is its z. Every other kind has a module in `ACTIVATIONS`."""

    LINEAR = 0
    RELU = 1


class Activation(Protocol):
    """What a kind's module offers to NumPy. `bounding.neurons` lists what it offers to the kernels.

    Arrays have an entry per neuron, and `low` and `high` bound its z. On an interval where a neuron is not
    unstable, its value is either zero or z. Values rise with z, and no faster than it.
    """

    def value(self, z: Floats) -> Floats: ...
    def slope(self, z: Floats) -> Bools | Floats: ...
    def is_unstable(self, low: Floats, high: Floats) -> Bools: ...
    def is_zero(self, high: Floats) -> Bools: ...
    def parallel_lines(self, low: Floats, high: Floats) -> tuple[Floats, Floats]: ...
    def gap(self, low: Floats, high: Floats) -> Floats: ...
    def gap_slopes(self, low: Floats, high: Floats) -> Floats: ...
    def pieces(self, low: float, high: float) -> list[tuple[float, float]]: ...
    def relaxed_rows(self, model: LinearModel, z: Ints, y: Ints, low: Floats, high: Floats) -> None: ...
    def exact_rows(
        self, model: LinearModel, low: Floats, high: Floats, name: str = "", labels: Ints | None = None
    ) -> tuple[Term, list[Term]]: ...


ACTIVATIONS: dict[Kind, Activation] = {Kind.RELU: relu}


def activation_of(kind: int) -> Activation | None:
    """The module of a kind, or None for a linear neuron. Raises ValueError for an unknown kind."""
    return None if Kind(kind) is Kind.LINEAR else ACTIVATIONS[Kind(kind)]


class Kinds:
    """The kind of each of some neurons. Its methods take arrays with those neurons along the last axis."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes.astype(np.int8)
        present = np.flatnonzero(np.bincount(self.codes)).tolist()
        self.groups: list[tuple[Activation, Bools]] = [
            (activation, self.codes == kind) for kind in present if (activation := activation_of(kind))
        ]

    def __getitem__(self, which: Ints | Bools | slice) -> "Kinds":
        return Kinds(self.codes[which])

    @cached_property
    def nonlinear(self) -> Bools:
        nonlinear: Bools = self.codes != Kind.LINEAR
        return nonlinear

    @cached_property
    def rectified(self) -> Bools:
        """The ReLUs, for a method that knows only those and linear neurons. Any other kind is an error."""
        if any(activation is not relu for activation, _ in self.groups):
            raise ValueError("this method takes only ReLUs and linear neurons")
        return self.nonlinear

    def values(self, z: Floats) -> Floats:
        """Activations rise, so this also turns bounds on z into bounds on the values."""
        for activation, members in self.groups:
            z = np.where(members, activation.value(z), z)
        return z

    def unstable(self, low: Floats, high: Floats) -> Bools:
        unstable = np.zeros(low.shape, bool)
        for activation, members in self.groups:
            unstable |= members & activation.is_unstable(low, high)
        return unstable

    def zero(self, high: Floats) -> Bools:
        """The neurons whose value is zero throughout their bounds."""
        zero = np.zeros(high.shape, bool)
        for activation, members in self.groups:
            zero |= members & activation.is_zero(high)
        return zero

    def unstable_groups(self, low: Floats, high: Floats) -> list[tuple[Activation, Ints]]:
        """Each kind that has unstable neurons, with their indices."""
        found = (
            (kind, np.flatnonzero(members & kind.is_unstable(low, high))) for kind, members in self.groups
        )
        return [(kind, neurons) for kind, neurons in found if len(neurons)]

    def gaps(self, low: Floats, high: Floats) -> Floats:
        """How far each neuron's relaxation can be from its value."""
        gaps = np.zeros(len(low))
        for activation, neurons in self.unstable_groups(low, high):
            gaps[neurons] = activation.gap(low[neurons], high[neurons])
        return gaps

    def gap_slopes(self, low: Floats, high: Floats) -> Floats:
        """How fast each gap shrinks as `low` rises and as `high` falls, in two columns."""
        slopes = np.zeros((len(low), 2))
        for activation, neurons in self.unstable_groups(low, high):
            slopes[neurons] = activation.gap_slopes(low[neurons], high[neurons])
        return slopes
