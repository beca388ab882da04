"""Sums of squares by outer approximation, since HiGHS solves no mixed-integer quadratic model."""

import numpy as np

from milpverify.arrays import Floats, Ints
from milpverify.solvers.files import Constraint
from milpverify.solvers.model import Model

# The error, as a share of the bound's range, below which no tangent is added: 1% of the default gap.
SQUARES_ERROR = 1e-6


class Squares:
    """mean(parts^2) <= bound^2, or <= bound if `squared`, for 0 <= bound <= 1.

    Each square gets a variable and tangents of its own (Vielma et al., 2017), so that k tangents
    for each of n parts do the work of k^n planes:

        mean(square) <= bound,   square[i] >= 2 g parts[i] - g^2 r   for each slope g

    where r is 1 if `squared`, else the bound. Tangents only relax, so lower bounds always hold.
    """

    def __init__(self, model: Model, name: str, parts: Ints, bound: Ints, squared: bool) -> None:
        self.model, self.name, self.parts, self.bound, self.squared = model, name, parts, bound, squared
        self._squares: Ints = np.empty(0, int)

    def exact(self) -> Constraint:
        """The quadratic row itself, for a solver that takes one."""
        squares = [(part, 1.0) for part in self.parts.tolist()]
        bound = [(int(self.bound[0]), -float(len(self.parts)))]
        if self.squared:
            return Constraint(self.name, bound, "<=", 0.0, squares)
        return Constraint(self.name, [], "<=", 0.0, squares + bound)

    def approximate(self) -> None:
        """Begin with slopes that double, which miss a norm by at most 6% over their span."""
        count = len(self.parts)
        self._squares = self.model.add_variables(count, 0.0, count, name=f"{self.name}_square")
        self.model.add_rows([(self._squares, np.full((1, count), 1 / count)), (self.bound, -1.0)], high=0.0)
        for slope in count**0.5 / 2.0 ** np.arange(np.log2(count) / 2 + 2):
            self._add_tangents(np.arange(count), np.full(count, slope))

    def refine(self, x: Floats) -> bool:
        """Cut off a solution that understates the sum. False if it does not."""
        parts, bound = x[self.parts], x[self.bound[0]]
        true = np.mean(parts**2) if self.squared else np.mean(parts**2) ** 0.5
        if true <= max(bound, 0.0) + SQUARES_ERROR:
            return False
        slopes, r = (parts, 1.0) if self.squared else (parts / true, bound)
        cut = np.flatnonzero(2 * slopes * parts - slopes**2 * r - x[self._squares] > SQUARES_ERROR / 2)
        self._add_tangents(cut, slopes[cut])
        return bool(cut.size)

    def _add_tangents(self, which: Ints, slopes: Floats) -> None:
        terms = [(self._squares[which], np.ones(len(which))), (self.parts[which], -2 * slopes)]
        if self.squared:
            self.model.add_rows(terms, low=-(slopes**2))
        else:
            self.model.add_rows([*terms, (self.bound.repeat(len(which)), slopes**2)], low=0.0)
