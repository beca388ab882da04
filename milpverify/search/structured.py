"""The root of a search in a structured circuit: bounds on all of it, then rows for what stays open."""

from collections.abc import Callable
from math import inf

import numpy as np
from scipy import sparse

from milpverify import allowances, tuning
from milpverify.arrays import Bools, Sparse
from milpverify.bounding.ascent import Span
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root, cannot_be_met, hardest_last
from milpverify.bounding.structured.enclosure import Enclosure
from milpverify.bounding.structured.remainder import choose, remainder
from milpverify.network.structured import StructuredCircuit
from milpverify.properties import StackedGoal
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search.frontier import Undecided
from milpverify.search.incumbent import Incumbent


class StructuredRoot:
    """`floor` is a lower bound on each of the goal's margins, which are  costs @ variables + offset."""

    def __init__(self, circuit: StructuredCircuit, incumbent: Incumbent, region: Region) -> None:
        self.incumbent, self.region = incumbent, region
        self.enclosure = Enclosure(circuit, region, incumbent.settings.threads)
        self.goal = StackedGoal.of(hardest_last(incumbent.problem.goal, circuit, region), circuit.outputs)
        rows, count = self.goal.rows, len(self.goal.rows.offset)
        direct = sparse.csr_array((count, circuit.inputs) if rows.inputs is None else rows.inputs)
        hidden = sparse.csr_array((count, circuit.size - circuit.outputs))
        self.costs: Sparse = sparse.hstack([direct, hidden, sparse.csr_array(rows.outputs)], format="csr")
        self.floor = np.full(count, -inf)

    @property
    def is_open(self) -> Bools:
        """For each margin, whether its conjunction may still be met."""
        is_closed = self.goal.largest(cannot_be_met(self.floor, self.goal.rows.strict))
        return np.repeat(~is_closed, np.diff(self.goal.edges))

    def solve(self, deadline: float, is_stale: Callable[[], bool]) -> tuple[Root, Undecided | None]:
        """The root of the remainder. If that cannot be had, an empty root and the reason."""
        with np.errstate(all="ignore"):
            doubt = self._bound(deadline, is_stale)
            if doubt is None and (wanted := self.is_open).any():
                choice = choose(self.enclosure, self.enclosure.needed_by(self.costs[wanted]))
                if choice.weights <= tuning.REMAINDER_WEIGHTS:
                    return self._root(choice.kept, wanted), None
                doubt = Undecided(Reason.TOO_LARGE)
            return self._root(np.zeros(self.costs.shape[1], bool), np.zeros(len(self.floor), bool)), doubt

    def _bound(self, deadline: float, is_stale: Callable[[], bool]) -> Undecided | None:
        """Intervals, and then DeepPoly in turns with the attacks, for as long as a disjunct is open."""
        enclosure, incumbent, settings = self.enclosure, self.incumbent, self.incumbent.settings
        last = enclosure.last_layer
        for layer in range(1, last + 1):
            enclosure.narrow(layer)
        self._bound_margins(last, deadline)
        if not self.is_open.any():
            return None
        if settings.bounds != "interval":
            needed = enclosure.needed_by(self.costs[self.is_open])
            for layer in range(1, last + 1):
                if not settings.only_bounds:
                    incumbent.attack()
                if incumbent.settled or is_stale():
                    return Undecided(Reason.TIMED_OUT)
                enclosure.narrow(layer)
                wanted = needed[enclosure.variables(layer)] & enclosure.unstable_in(layer)
                if not enclosure.tighten(layer, wanted, deadline):
                    return Undecided(Reason.TIMED_OUT)
            self._bound_margins(1, deadline)
        is_last_word = settings.method == settings.bounds != "crown"
        return Undecided(Reason.TOO_LOOSE, settings.method) if is_last_word and self.is_open.any() else None

    def _bound_margins(self, first_layer: int, deadline: float) -> None:
        is_open, layers = self.is_open, Span(first_layer, self.enclosure.last_layer + 1)
        bounds, _ = self.enclosure.lower_bounds(self.costs[is_open], layers, deadline)
        offset = self.goal.rows.offset[is_open]
        bounds = bounds + offset - allowances.END_ROUNDING * (abs(bounds) + abs(offset))
        self.floor[is_open] = np.fmax(self.floor[is_open], bounds)

    def _root(self, kept: Bools, wanted: Bools) -> Root:
        """A margin that is not wanted becomes the constant 1, which closes its disjunct."""
        costs = sparse.csr_array(self.costs.multiply(wanted[:, None]))
        costs.eliminate_zeros()
        circuit, hidden = remainder(self.enclosure, kept, costs, np.where(wanted, self.goal.rows.offset, 1.0))
        low, high = np.where(wanted, self.floor, 1.0), np.where(wanted, inf, 1.0)
        known = Bounds(np.r_[hidden.low, low], np.r_[hidden.high, high])
        return Root(circuit, self.goal.edges, self.goal.rows.strict, self.region, known)
