"""The exact search of one region: root bounds, then conditioning and splitting for each open disjunct."""

from collections.abc import Callable
from math import inf

import numpy as np

from milpverify.bounds.propagate import METHODS
from milpverify.problem import Effort
from milpverify.regions import Region
from milpverify.search.branching import Node, Start, Step, Undecided, first_node
from milpverify.search.frontier import Frontier
from milpverify.search.halving import Boxes, halve, has_few_inputs
from milpverify.search.incumbent import Incumbent
from milpverify.search.root import Root

Task = Node | Boxes | Start


class Search:
    """Proves that no point of `region()` meets the goal. `doubt` says why a part was given up, if any was.

    A region that `follows` the incumbent's target shrinks as the search goes, and what was proved stays so.
    """

    def __init__(self, incumbent: Incumbent, region: Callable[[], Region], follows: bool = False) -> None:
        self.incumbent, self.region, self.follows = incumbent, region, follows
        self.settings, self.doubt = incumbent.settings, ""
        self.root = Root(incumbent.problem.circuit, incumbent.problem.goal, region())
        self.frontier = Frontier(self._open())

    def run(self, stop: Callable[[], bool]) -> bool:
        """True once nothing is left to search."""
        return self.frontier.run(self._expand, self.settings.threads, stop)

    @property
    def left(self) -> float:
        """Roughly how many disjuncts' worth of work is left."""
        return sum(0.5**task.cell.depth if isinstance(task, Node) else 1.0 for task in self.frontier.items)

    def _open(self) -> list[Task]:
        root, settings, region = self.root, self.settings, self.root.region
        exact = settings.method not in METHODS
        few = exact and settings.splitting and has_few_inputs(region)
        if root.first_bounds(settings.bounds, exact, settings.deadline):
            if exact and root.is_open:
                self.incumbent.attack()
            if settings.bounds == "crown" and not (few or self.incumbent.settled):
                root.tighten("crown", settings.deadline)
        self.incumbent.count(Effort(unstable=root.unstable))
        worst, (low, high) = root.worst(), root.bounds
        if few and root.is_open:
            return [Boxes(low[None], high[None], (worst < inf)[None], np.zeros(1))]
        return [Start(int(index), root.bounds) for index in np.argsort(-worst) if worst[index] < inf]

    def _expand(self, task: Task) -> list[Task]:
        root, incumbent = self.root, self.incumbent
        incumbent.attack()
        target = incumbent.target
        try:
            with np.errstate(all="ignore"):
                if isinstance(task, Boxes):
                    return [*halve(root, incumbent, self.region(), task)]
                task = task if isinstance(task, Node) else first_node(root, task)
                return [*Step(root, incumbent, self.region(), task).run()]
        except Undecided as cause:
            # If another thread has shrunk the region meanwhile, the cell's point may just have been too late.
            if self.settings.remaining <= 0 or (
                self.follows and (incumbent.target < target or incumbent.retreat())
            ):
                return [task]
            self.doubt = str(cause)
        except FloatingPointError as cause:
            self.doubt = str(cause)
        return []
