"""The exact search of one region: root bounds, and then branch and bound on each disjunct that is left."""

from collections.abc import Callable
from math import inf
from typing import TypeAlias

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.bounding.methods import tighten
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root
from milpverify.network.structured import StructuredCircuit
from milpverify.problem import Effort
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search.branching import Start, TreeNode, open_disjuncts, step_branch
from milpverify.search.frontier import Frontier, Split, Step, Undecided
from milpverify.search.halving import Boxes, first_boxes, halve_boxes, has_few_inputs
from milpverify.search.incumbent import Incumbent
from milpverify.search.schedule import root_methods
from milpverify.search.sharing import Sharing
from milpverify.search.supports import Supports, has_few_supports, split_supports
from milpverify.search.wide_boxes import WideBox, halves, has_wide_boxes, step_wide_box

OpenCell: TypeAlias = TreeNode | Boxes | WideBox | Supports | Start


class Search:
    """Proves that no point of `region()` meets the goal. `doubt` says why a part was given up, if any was.

    A region that `follows` the incumbent's target shrinks as the search goes, and what was proved stays so.
    A search that will be given up at a moment, `until`, is too brief for its disjuncts to share bounds.
    """

    def __init__(
        self,
        incumbent: Incumbent,
        region: Callable[[], Region],
        follows: bool = False,
        until: float = inf,
    ) -> None:
        self.incumbent, self.region, self.follows = incumbent, region, follows
        self.settings = incumbent.settings
        # A small circuit's root is finished even after `until`, since it may yet prove all.
        is_large = isinstance(incumbent.problem.circuit, StructuredCircuit)
        deadline = min(self.settings.deadline, until if is_large else inf)
        self.root, doubt = self._make_root(deadline)
        self.frontier = Frontier(self._first_cells(deadline))
        if doubt:
            self.frontier.give_up(doubt)
        self.sharing = Sharing(self.root, incumbent)
        has_disjuncts = any(isinstance(cell, Start) for cell in self.frontier.items)
        self._may_share = until == inf and has_disjuncts and self.sharing.is_possible

    def run(self, stop: Callable[[], bool]) -> bool:
        """True once nothing is left to search."""
        frontier, threads = self.frontier, self.settings.threads
        if self._may_share:
            frontier.run(self._step, threads, lambda: stop() or self._wants_sharing())
            if stop() or not frontier.items:
                return not frontier.items
            if self._wants_sharing():
                if not self.sharing.run(stop):
                    return False
                self._hand_out_root_bounds(self.sharing.linear_floor)
            self._may_share = False
        return frontier.run(self._step, threads, stop)

    @property
    def doubt(self) -> Reason | None:
        return self.frontier.undecided.reason if self.frontier.undecided else None

    @property
    def left(self) -> float:
        """Roughly how many disjuncts' worth of work is left."""
        nodes = [cell for cell in self.frontier.items if isinstance(cell, TreeNode)]
        open_share = sum(0.5**node.depth for node in nodes if not node.is_covered)
        return float(self.untouched + open_share)

    @property
    def untouched(self) -> int:
        """How many of those have not been begun."""
        return sum(not isinstance(cell, TreeNode) for cell in self.frontier.items)

    def _make_root(self, deadline: float) -> tuple[Root, Undecided | None]:
        incumbent, circuit, target = self.incumbent, self.incumbent.problem.circuit, self.incumbent.target
        if not isinstance(circuit, StructuredCircuit):
            return Root.of(circuit.written, incumbent.problem.goal, self.region()), None
        from milpverify.search.structured import StructuredRoot

        return StructuredRoot(circuit, incumbent, self.region()).solve(
            deadline, lambda: self.follows and incumbent.target < tuning.RESTART_SHARE * target
        )

    def _first_cells(self, deadline: float) -> list[OpenCell]:
        """Bound the root. What is left is one box to halve, or each open disjunct, the likeliest last."""
        root, settings = self.root, self.settings
        may_split = settings.splitting and not settings.only_bounds
        will_halve = may_split and has_few_inputs(root.region)
        root.threads = settings.threads
        if not root.is_empty:
            tighten(root, root_methods(root, self.incumbent, will_halve), deadline)
        self.incumbent.count(Effort(unstable=int(root.unstable.sum())))
        if will_halve and not root.is_empty:
            return [first_boxes(root)]
        if may_split and not root.is_empty and has_few_supports(root):
            return [Supports.first(root)]
        if may_split and not root.is_empty and has_wide_boxes(root):
            return [*halves(root)]
        return [*open_disjuncts(root)]

    def _wants_sharing(self) -> bool:
        """It takes a disjunct that has not been begun, and those lie at the bottom of the stack."""
        return any(isinstance(cell, Start) for cell in self.frontier.items[:1]) and self.sharing.is_due

    def _hand_out_root_bounds(self, linear_floor: Floats) -> None:
        """Drop the disjuncts that the root now closes, and tighten those that have not been split.

        The margins' own bounds are held back. A branch would take them for the work of its linear methods,
        and give up the semidefinite ones as no better.
        """
        bounds, margins = self.root.bounds.copy(), self.root.margin_bounds()
        bounds.low[self.root.view.margins] = linear_floor
        cells: list[OpenCell] = []
        for cell in self.frontier.items:
            if isinstance(cell, Start) and margins[cell.disjunct] < inf:
                cells.append(cell._replace(bounds=bounds))
            elif isinstance(cell, TreeNode) and margins[cell.disjunct] < inf:
                if cell.semidefinite and not cell.depth:
                    own, shared = cell.branch.base_bounds(), cell.branch.base.relaxation.carry(bounds)
                    cell.branch.adopt(Bounds(np.fmax(own.low, shared.low), np.fmin(own.high, shared.high)))
                cells.append(cell)
        self.frontier.items = cells

    def _step(self, cell: OpenCell) -> Step[OpenCell]:
        root, incumbent = self.root, self.incumbent
        if isinstance(cell, TreeNode) and cell.is_covered:
            return Split([])
        if isinstance(cell, TreeNode) and cell.semidefinite:
            incumbent.anneal()
        incumbent.attack()
        target, threads = incumbent.target, max(self.settings.threads - self.frontier.wanted + 1, 1)
        try:
            with np.errstate(all="ignore"):
                if isinstance(cell, Boxes):
                    return halve_boxes(root, incumbent, self.region(), cell)
                if isinstance(cell, WideBox):
                    return step_wide_box(root, incumbent, cell, threads)
                if isinstance(cell, Supports):
                    return split_supports(root, incumbent, cell)
                node = cell.resumed() if isinstance(cell, TreeNode) else TreeNode.first(root, cell)
                node.branch.threads = threads
                step = step_branch(root, incumbent, self.region(), node)
        except FloatingPointError:
            return Undecided(Reason.OVERFLOW)
        # The violation may lie just inside a target that another thread has lowered, or that can yield.
        if (
            isinstance(step, Undecided)
            and self.follows
            and (incumbent.target < target or incumbent.retreat())
        ):
            return Split([node])
        return step
