"""What an activation's module needs of the packages above it, so that it imports no compiler or solver."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from milpverify.arrays import Floats, Ints

Lanes: TypeAlias = Any
"""In a kernel, one number for each of the bounds that are computed at once."""

Term: TypeAlias = tuple[Ints, Any]
"""Variables of a model, and their coefficients."""


def where(mask: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """NumPy's `where`, under a name that `bounding.lanes` also compiles."""
    return np.where(mask, yes, no)


class LinearModel(Protocol):
    """The part of `solvers.model.Model` in which an activation states its rows."""

    def add_variables(
        self, count: int, low: float, high: float | Floats, *, name: str, labels: Ints | None
    ) -> Ints: ...
    def add_binaries(self, count: int, name: str, labels: Ints | None) -> Ints: ...
    def add_rows(
        self, terms: list[Term], *, high: float | Floats, name: str = ..., labels: Ints | None = ...
    ) -> Ints: ...
