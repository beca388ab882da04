"""From the name that a user gives to a solver."""

from math import inf
from typing import Protocol

from milpverify.solvers.model import Model, Solution


class Solve(Protocol):
    """A solver may ignore `gap`, `target` and `cutoff`, and solve to the end."""

    def __call__(
        self,
        model: Model,
        deadline: float = inf,
        *,
        gap: float = 0.0,
        target: float = -inf,
        cutoff: float = inf,
        threads: int = 1,
    ) -> Solution: ...


def find_solver(name: str) -> Solve:
    """HiGHS itself, or any solver that PuLP finds. Raises InputError if it is not installed."""
    if name.lower() == "highs":
        from milpverify.solvers import highs

        return highs.solve
    from milpverify.solvers.others import find_other

    return find_other(name)
