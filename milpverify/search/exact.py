"""The exact search of one region: root bounds, then conditioning and splitting for each open disjunct."""

from collections.abc import Callable
from math import inf

import numpy as np

from milpverify.bounding.propagate import METHODS
from milpverify.problem import Effort
from milpverify.reasons import Reason
from milpverify.regions import Region
from milpverify.search import frontier
from milpverify.search.branching import Node, Start, Step, Undecided, first_node
from milpverify.search.frontier import Frontier, Split
from milpverify.search.halving import Boxes, halve, has_few_inputs
from milpverify.search.incumbent import Incumbent
from milpverify.search.root import Root

Task = Node | Boxes | Start

MANY_UNSTABLE = 1000  # ReLUs, from which back-substitution takes longer than an attack


class Search:
    """Proves that no point of `region()` meets the goal. `doubt` says why a part was given up, if any was.

    A region that `follows` the incumbent's target shrinks as the search goes, and what was proved stays so.
    """

    def __init__(self, incumbent: Incumbent, region: Callable[[], Region], follows: bool = False) -> None:
        self.incumbent, self.region, self.follows = incumbent, region, follows
        self.settings = incumbent.settings
        self.root = Root(incumbent.problem.circuit, incumbent.problem.goal, region())
        self.frontier = Frontier(self._open())

    def run(self, stop: Callable[[], bool]) -> bool:
        """True once nothing is left to search."""
        return self.frontier.run(self._expand, self.settings.threads, stop)

    @property
    def doubt(self) -> Reason | None:
        return self.frontier.undecided.reason if self.frontier.undecided else None

    @property
    def left(self) -> float:
        """Roughly how many disjuncts' worth of work is left."""
        return sum(0.5**task.cell.depth if isinstance(task, Node) else 1.0 for task in self.frontier.items)

    def _open(self) -> list[Task]:
        root, settings, region = self.root, self.settings, self.root.region
        exact = settings.method not in METHODS
        few = exact and settings.splitting and has_few_inputs(region)
        self._bound(exact, few)
        self.incumbent.count(Effort(unstable=root.unstable))
        worst, (low, high) = root.worst(), root.bounds
        if few and root.is_open:
            return [Boxes(low[None], high[None], (worst < inf)[None], np.zeros(1))]
        return [Start(int(index), root.bounds) for index in np.argsort(-worst) if worst[index] < inf]

    def _bound(self, exact: bool, few: bool) -> None:
        """Bound the root by ever dearer methods, with an attack once that is cheap beside the next."""
        root, method, deadline = self.root, self.settings.bounds, self.settings.deadline
        if method == "interval" or (root.margins.rivals >= 0).any():
            # Intervals are exact for each max, and cost little beside back-substitution through them.
            root.tighten("interval", deadline)
            if exact and root.is_open and root.unstable > MANY_UNSTABLE:
                self.incumbent.attack()
        if method == "interval" or self.incumbent.settled:
            return
        if exact and method == "crown" and root.tighten_deep(deadline):
            return
        root.tighten("deeppoly", deadline)
        if exact and root.is_open:
            self.incumbent.attack()
        # Cells optimise the margins' slopes too, and on a smaller circuit.
        if method == "crown" and not (few or self.incumbent.settled or (exact and root.is_shallow)):
            root.tighten("crown", deadline)

    def _expand(self, task: Task) -> frontier.Step[Task]:
        root, incumbent = self.root, self.incumbent
        incumbent.attack()
        target = incumbent.target
        try:
            with np.errstate(all="ignore"):
                if isinstance(task, Boxes):
                    return Split(halve(root, incumbent, self.region(), task))
                task = task if isinstance(task, Node) else first_node(root, task)
                return Split(Step(root, incumbent, self.region(), task).run())
        except Undecided:
            # If another thread has shrunk the region meanwhile, the cell's point may just have been too late.
            if self.settings.remaining <= 0 or (
                self.follows and (incumbent.target < target or incumbent.retreat())
            ):
                return Split([task])
            return frontier.Undecided(Reason.NO_REPLAY)
        except FloatingPointError:
            return frontier.Undecided(Reason.OVERFLOW)
