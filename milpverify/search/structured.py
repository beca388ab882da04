"""The root of a search in a structured circuit: bounds on all of it, then rows for what stays open."""

from collections.abc import Callable
from itertools import chain
from math import inf

import numpy as np
from scipy import sparse

from milpverify import allowances, clock, tuning
from milpverify.activations import Kind, Kinds
from milpverify.arrays import Bools, Floats, Sparse
from milpverify.bounding.ascent import Span
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root, cannot_be_met, hardest_last
from milpverify.bounding.structured.enclosure import Enclosure
from milpverify.bounding.structured.layers import tighten_layers
from milpverify.bounding.structured.lipschitz import safe_radius
from milpverify.bounding.structured.remainder import choose, remainder
from milpverify.network.circuit import Circuit
from milpverify.network.structured import StructuredCircuit
from milpverify.problem import Effort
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
        # All margins are the constant 1.
        count, inputs = len(self.floor), self.enclosure.circuit.inputs
        kinds, weights = Kinds(np.full(count, Kind.LINEAR)), sparse.csr_array((count, inputs + count))
        closed = Circuit(
            inputs, np.ones(count), kinds, np.array([0, count]), np.full((count, 2), -1), weights
        )
        return Root(
            closed, self.goal.edges, self.goal.rows.strict, self.region, Bounds(*np.ones((2, count)))
        ), doubt

    @np.errstate(all="ignore")
    def is_closed_by_deeppoly(self, deadline: float) -> bool:
        return self._bound(deadline, lambda: False) is None and not self.is_open.any()

    def _bound(self, deadline: float, is_stale: Callable[[], bool]) -> Undecided | None:
        """Intervals, and then DeepPoly in turns with the attacks, for as long as a disjunct is open."""
        enclosure, incumbent, settings = self.enclosure, self.incumbent, self.incumbent.settings
        enclosure.narrow_all()
        self._raise_floor(enclosure.interval_bounds(self.costs[self.is_open]))
        if self.is_open.any() and not enclosure.can_substitute:
            return Undecided(Reason.TOO_LARGE)
        self._bound_margins(enclosure.last_layer, deadline)
        if self.is_open.any() and settings.bounds != "interval":
            needed = enclosure.needed_by(self.costs[self.is_open])
            for has_time in chain([True], tighten_layers(enclosure, needed, deadline)):
                if not settings.only_bounds:
                    incumbent.attack()
                if incumbent.settled or is_stale() or not has_time:
                    return Undecided(Reason.TIMED_OUT)
            incumbent.count(Effort(unstable=int((needed & enclosure.unstable).sum())))
            self._bound_margins(1, deadline)
        is_last_word = settings.method == settings.bounds != "crown"
        return Undecided(Reason.TOO_LOOSE, settings.method) if is_last_word and self.is_open.any() else None

    def _bound_margins(self, first_layer: int, deadline: float) -> None:
        if (is_open := self.is_open).any():
            layers = Span(first_layer, self.enclosure.last_layer + 1)
            self._raise_floor(self.enclosure.lower_bounds(self.costs[is_open], layers, deadline)[0])

    def _raise_floor(self, bounds: Floats) -> None:
        """Take bounds on the costs of the open margins."""
        is_open = self.is_open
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


def find_scale(circuit: StructuredCircuit, incumbent: Incumbent, ball: Callable[[float], Region]) -> float:
    """Raise a minimum's lower bound to about where DeepPoly fails, and return a radius where that did.

    That may be many orders of magnitude below the best attack, so the radius is bisected on a log scale.
    """
    problem, settings, failed = incumbent.problem, incumbent.settings, incumbent.target
    safe = safe_radius(circuit, problem.stacked, problem.region, settings.deadline)
    # A step costs at least what its largest entry would alone.
    is_squared = incumbent.cost is not None and incumbent.cost.norm == "l2sq"
    incumbent.raise_lower(min(min(safe, 1.0) ** 2 if is_squared else safe, failed))
    fall, least = tuning.FIRST_FALL, tuning.LEAST_SCALE * failed
    while failed > tuning.SCALE_RATIO * max(incumbent.lower, least) and settings.remaining > 0:
        radius = max(failed / fall, (failed * max(incumbent.lower, least)) ** 0.5)
        until = clock.now() + settings.remaining / 2
        if StructuredRoot(circuit, incumbent, ball(radius)).is_closed_by_deeppoly(until):
            incumbent.raise_lower(radius)
        else:
            failed, fall = min(radius, incumbent.target), fall * fall
    return failed
