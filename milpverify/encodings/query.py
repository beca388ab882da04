"""One big-M model that holds a whole query: region, network, goal and cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from milpverify.arrays import Floats, Ints
from milpverify.bounding.propagate import neuron_bounds
from milpverify.encodings.neurons import AffineRows, encode_circuit
from milpverify.encodings.steps import InputVariables
from milpverify.network.circuit import Circuit, margin_circuit
from milpverify.properties import Goal
from milpverify.regions import Cost, Region
from milpverify.solvers.model import Model
from milpverify.solvers.scaling import TINY_ENTRY

# A region cut down to a witness's cost keeps this much room, so that the witness is well inside it.
ROOM = 1e-3


@dataclass(frozen=True, eq=False)
class BoundedQuery:
    """A circuit whose outputs are the goal's margins, with bounds on its neurons over the region.

    Each disjunct lists the margins that must all be <= 0.
    """

    circuit: Circuit
    region: Region
    low: Floats
    high: Floats
    disjuncts: Sequence[Ints]

    @property
    def unstable(self) -> int:
        return int(self.circuit.kinds.unstable(self.low, self.high).sum())

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(np.r_[self.low, self.high, self.region.low, self.region.high]).all())


def is_empty(region: Region) -> bool:
    return not region.contains(region.nearest)


def costing_at_most(region: Region, cost: Cost, budget: float, fewest: float = 0.0) -> Region:
    """A region that holds every point within the budget that changes at least `fewest` inputs."""
    if cost.count:
        region, budget = region.within("l0", np.floor(budget)), max(budget - fewest, 0.0)
    return region.within(cost.norm, budget * (1 + ROOM)) if cost.norm else region


def bound_query(
    circuit: Circuit,
    region: Region,
    goal: Goal,
    method: str = "deeppoly",
    deadline: float = inf,
    prune: bool = True,
) -> BoundedQuery:
    """Bound the neurons. To `prune` is to drop disjuncts that cannot hold and rows that always do."""
    margins, edges, strict = margin_circuit(circuit, goal)
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = neuron_bounds(margins, region, method, deadline)
    disjuncts: Sequence[Ints] = np.split(np.arange(len(strict)), edges[1:-1])
    if prune:
        least, most = (ends[-len(strict) :] for ends in (low, high))
        never = np.isfinite(least) & np.where(strict, least >= 0, least > 0)
        disjuncts = [rows[~(most[rows] < 0)] for rows in disjuncts if not never[rows].any()]
    return BoundedQuery(margins, region, low, high, disjuncts)


class Encoding:
    """Without a cost, the model minimises `margin`, and the goal can be met if that is <= 0.

    With one, it minimises the cost subject to margin <= 0. The query must be finite. Quadratic rows
    are left to the caller: see `step.squares`.
    """

    def __init__(self, query: BoundedQuery, cost: Cost | None = None, negligible: float = TINY_ENTRY) -> None:
        self.model = model = Model()
        self.step = InputVariables(model, query.region, cost)
        margins = encode_circuit(model, query.circuit, self.step.values, query.low, query.high, negligible)
        self.margin = self._encode_goal(query, margins, negligible)
        if cost is None:
            model.cost[self.margin] = 1.0
        else:
            model.high[self.margin] = 0.0

    def _encode_goal(self, query: BoundedQuery, margins: AffineRows, negligible: float) -> int:
        """For each row m of each disjunct, in units of its largest coefficient and with m <= most:

        m <= margin + (most + 1) * (1 - chosen),   sum(chosen) = 1,   margin >= -1,   chosen in {0, 1}
        """
        model, rows = self.model, np.concatenate(query.disjuncts)
        unit = np.maximum(margins.size, margins.rounding)[rows]
        unit = np.where(unit > 0, unit, 1.0)
        most = np.maximum(query.high[query.circuit.size - len(margins.offset) :][rows] / unit, 0.0)
        margin = model.add_variables(1, -1.0, most.max(initial=0.0) + 1, name="margin")
        terms = [(margins.variables, margins.matrix[rows]), (margin, -unit)]
        high = (margins.slack(negligible) - margins.offset)[rows]
        if len(query.disjuncts) > 1:
            chosen = model.add_binaries(len(query.disjuncts), "chosen")
            model.add_rows([(chosen, np.ones((1, len(chosen))))], 1.0, 1.0, name="choose")
            terms.append((chosen.repeat([len(part) for part in query.disjuncts]), (most + 1) * unit))
            high = high + (most + 1) * unit
        if rows.size:
            model.add_rows(terms, high=high, name="goal", labels=rows)
        return int(margin[0])

    def approximated(self) -> "Encoding":
        """Replace the quadratic rows by tangents, to which `refine` adds."""
        for squares in self.step.squares:
            squares.approximate()
        return self

    def refine(self, solution: Floats) -> bool:
        """Add tangents that cut off a solution. False if it meets the quadratic rows."""
        return sum(squares.refine(solution) for squares in self.step.squares) > 0
