"""Boxes of parameters that a search has yet to decide, and the order in which it takes them."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from milpverify.arrays import Floats
from milpverify.attacks.incumbent import BestWitness
from milpverify.contours.intervals import Interval
from milpverify.reasons import Reason
from milpverify.search.batches import BoxBatch
from milpverify.search.deformed.costs import Objective
from milpverify.search.frontier import Frontier, Undecided


@dataclass(frozen=True, eq=False)
class Cells(BoxBatch):
    """Boxes of parameters, each with a lower bound on its `cost`."""

    cost: Floats

    @property
    def box(self) -> Interval:
        return Interval(self.low, self.high)


class CellFrontier(Frontier[Cells]):
    """It pools all waiting cells, and hands them out `batch` at a time.

    The newest go first, which keeps memory small. With an objective the cheapest do, so that the lower bound
    rises, and those that cost more than the target are dropped.
    """

    def __init__(self, first: Cells, batch: int, best: BestWitness, objective: Objective | None) -> None:
        super().__init__([first])
        self.batch, self.best, self.objective, self._stuck_cost = batch, best, objective, inf

    @property
    def lower(self) -> float:
        """No violation among the first cells costs less. It is in an open cell, or beyond the target."""
        with self._changed:
            costs = (float(cells.cost.min(initial=inf)) for cells in (*self.items, *self.in_hand.values()))
            return max(0.0, min(self._stuck_cost, self.best.target, *costs))

    def leave_open(self, cells: Cells) -> None:
        """Give up cells that are too small to split."""
        with self._changed:
            self.give_up(Undecided(Reason.NO_REPLAY), len(cells))
            self._stuck_cost = min(self._stuck_cost, float(cells.cost.min()))

    def _take(self) -> Cells:
        cells, target = Cells.join(*self.items), self.best.target
        if self.objective:
            box = self.objective.within(cells.box, target)
            kept = np.flatnonzero((box.low <= box.high).all(axis=1) & (cells.cost <= target))
            cheapest_last = kept[np.argsort(-cells.cost[kept], kind="stable")]
            cells = replace(cells, low=box.low, high=box.high).take(cheapest_last)
        self.items = [cells.take(slice(-self.batch))] if len(cells) > self.batch else []
        return cells.take(slice(-self.batch, None))
