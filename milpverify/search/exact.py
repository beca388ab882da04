"""The exact search of one region: root bounds, then conditioning and splitting for each open disjunct."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounds.cells import ROUNDS, Cell
from milpverify.bounds.lanes import LANES
from milpverify.bounds.propagate import METHODS, Bounds
from milpverify.problem import Effort
from milpverify.regions import Region
from milpverify.search.boxes import bound_tile
from milpverify.search.frontier import Frontier
from milpverify.search.incumbent import Incumbent
from milpverify.search.leaves import solve_exactly, solve_relaxation
from milpverify.search.root import Root

FEW_INPUTS = 8  # up to here, splitting the inputs beats splitting the neurons
FEW_NEURONS = 8  # from here down, a linear program is worth its time
PATIENCE = 12  # halvings of a box with few unstable ReLUs, before it becomes a cell
UNDECIDED = "a violation lies within the rounding of the model's type, and does not replay"


class Node(NamedTuple):
    """A cell of one disjunct. `inputs` are the frame's inputs that its base has kept."""

    disjunct: int
    cell: Cell
    inputs: Ints


class Boxes(NamedTuple):
    """Up to LANES boxes of the root, with the disjuncts that are open in each and its idle halvings."""

    low: Floats
    high: Floats
    wanted: Bools
    idle: Floats


class Start(NamedTuple):
    """A disjunct within bounds on the root, which has no cell yet."""

    disjunct: int
    bounds: Bounds


Task = Node | Boxes | Start


class Search:
    """Proves that no point of `region()` meets the goal. `doubt` says why a part was given up, if any was.

    A region that `follows` the incumbent's target shrinks as the search goes, and what was proved stays so.
    """

    def __init__(self, incumbent: Incumbent, region: Callable[[], Region], follows: bool = False) -> None:
        self.incumbent, self.region, self.follows = incumbent, region, follows
        self.goal, self.settings, self.doubt = incumbent.problem.goal, incumbent.settings, ""
        self.root = Root(incumbent.problem.circuit, self.goal, region())
        self.frame = self.root.frame
        self.frontier = Frontier(self._open(), self._expand)

    def run(self, stop: Callable[[], bool]) -> bool:
        """True once nothing is left to search."""
        return self.frontier.run(self.settings.threads, stop)

    @property
    def left(self) -> float:
        """Roughly how many disjuncts' worth of work is left."""
        return sum(0.5**task.cell.depth if isinstance(task, Node) else 1.0 for task in self.frontier.items)

    def _open(self) -> list[Task]:
        root, settings, region = self.root, self.settings, self.root.region
        exact = settings.method not in METHODS
        few = exact and settings.splitting and region.is_box
        few = few and int((region.high > region.low).sum()) <= FEW_INPUTS
        if settings.bounds == "interval":
            root.tighten("interval", settings.deadline)
        elif not (exact and settings.bounds == "crown" and root.tighten_deep(settings.deadline)):
            root.tighten("deeppoly", settings.deadline)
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
        self.incumbent.attack()
        try:
            with np.errstate(all="ignore"):
                if isinstance(task, Boxes):
                    return self._halve(task)
                return self._split(task if isinstance(task, Node) else self._node(task))
        except FloatingPointError as error:
            self.doubt = str(error)
            return []

    def _node(self, start: Start) -> Node:
        pinned = self.root.rows_of(np.arange(len(self.goal)) == start.disjunct)
        base = self.root.relaxation.reduced(*start.bounds, pinned, rescale=True)
        cell = Cell.root(base, Bounds(*base.carry(*start.bounds)))
        return Node(start.disjunct, cell, base.origin[: base.program.inputs])

    def _point(self, node: Node, step: Floats) -> Floats:
        full = np.zeros(self.root.margins.inputs)
        full[node.inputs] = step
        return self.frame.point(full)

    def _split(self, node: Node) -> list[Task]:
        """Tighten a cell, and return what is left of it."""
        cell, region, deadline = node.cell, self.region(), self.settings.deadline
        radii, (low, high) = self.frame.radii(region), self.frame.box(region)
        cell.clip(low[node.inputs], high[node.inputs])
        if not cell.tighten(radii, ROUNDS if self.settings.conditioning else 0, deadline):
            return []
        unstable = int(cell.unstable.sum())
        if unstable == 0:
            return self._close(node, radii)
        if not self.settings.splitting and (rest := self._hand_over(node, radii)) is not None:
            return rest
        step: Floats | None = cell.point
        if unstable <= FEW_NEURONS and radii[2] == inf:
            empty, found = solve_relaxation(cell.view, cell.low, cell.high, radii, deadline)
            if empty:
                return []
            step = None if found is None else cell.inputs_of(found, cell.view)
        if step is not None and self._try(node, step):
            return [node]
        self.incumbent.count(Effort(splits=1))
        return [node._replace(cell=child) for child in cell.children(cell.branching_neuron())]

    def _try(self, node: Node, step: Floats) -> bool:
        """Whether a relaxation's point really violates, and improves on the incumbent."""
        point = self._point(node, step)
        margins = self.root.margins.forward(point)[
            self.root.edges[node.disjunct] : self.root.edges[node.disjunct + 1]
        ]
        inside = self.root.region.is_box or self.region().contains(point)
        return bool(inside and margins.max() <= 0) and self.incumbent.improve(point, self.goal[node.disjunct])

    def _close(self, node: Node, radii: Floats) -> list[Task]:
        """Solve a cell whose phases are all known, with the sign of every neuron in place."""
        cell, incumbent = node.cell, self.incumbent
        if cell.complete() and cell.unstable.any():
            return [node]
        empty, found = solve_relaxation(cell.view, cell.low, cell.high, radii, self.settings.deadline)
        if empty:
            return []
        if found is not None:
            step = cell.inputs_of(found, cell.view)
            if incumbent.improve(self._point(node, step), self.goal[node.disjunct]):
                return [node]
            inputs = cell.view.program.inputs
            free = (
                (cell.low[:inputs] <= 0)
                & (cell.high[:inputs] >= 0)
                & (cell.low[:inputs] < cell.high[:inputs])
            )
            size = np.abs(step[cell.view.origin[:inputs]]) * free
            if radii[0] < inf and size.any():
                incumbent.count(Effort(splits=1))
                return [node._replace(cell=child) for child in cell.children(int(size.argmax()))]
        if self.settings.remaining <= 0 or (self.follows and incumbent.retreat()):
            return [node]
        self.doubt = UNDECIDED if found is not None else "HiGHS could not solve a cell"
        return []

    def _hand_over(self, node: Node, radii: Floats) -> list[Task] | None:
        """Give HiGHS the whole cell, with a binary for each unstable ReLU. None if that settles nothing."""
        cell = node.cell
        self.incumbent.count(Effort(binaries=int(cell.unstable.sum())))
        empty, found = solve_exactly(cell.view, cell.low, cell.high, radii, self.settings.deadline)
        if empty:
            return []
        point = None if found is None else self._point(node, cell.inputs_of(found, cell.view))
        improved = point is not None and self.incumbent.improve(point, self.goal[node.disjunct])
        return [node] if improved or self.settings.remaining <= 0 else None

    def _halve(self, boxes: Boxes) -> list[Task]:
        """Bound a tile of boxes, and halve those that stay open."""
        root, inputs = self.root.relaxation, self.root.margins.inputs
        low, high = self.frame.box(self.region())
        np.maximum(boxes.low[:, :inputs], low, out=boxes.low[:, :inputs])
        np.minimum(boxes.high[:, :inputs], high, out=boxes.high[:, :inputs])
        found = bound_tile(root, self.root.edges, Bounds(boxes.low, boxes.high), boxes.wanted)
        wanted = ~(found.margin > 0) & ~(boxes.low > boxes.high).any(axis=1, keepdims=True)
        alive = np.flatnonzero(wanted.any(axis=1))
        if not len(alive):
            return []
        if self.settings.attacks:
            points = self.frame.point(found.point[alive])
            margins = np.maximum.reduceat(self.root.margins.forward(points), self.root.edges[:-1], axis=1)
            box, disjunct = np.unravel_index(margins.argmin(), margins.shape)
            if margins[box, disjunct] <= 0:
                self.incumbent.improve(points[box], self.goal[disjunct])
        low, high, wanted = found.rest.low[alive], found.rest.high[alive], wanted[alive]
        unstable = root.unstable(low, high).sum(axis=1)
        idle = boxes.idle[alive] + np.where(unstable <= FEW_NEURONS, 1, 1 / 16)
        tasks: list[Task] = [
            Start(int(disjunct), Bounds(low[box], high[box]))
            for box, disjunct in np.argwhere(wanted & (idle > PATIENCE)[:, None])
        ]
        rows = np.flatnonzero(idle <= PATIENCE).repeat(2)
        influence = found.influence[alive] + 1e-9 * (high - low)[:, :inputs]
        low, high, axis = low[rows], high[rows], influence.argmax(axis=1)[rows]
        every = np.arange(len(rows))
        middle = low[every, axis] / 2 + high[every, axis] / 2
        high[every[::2], axis[::2]], low[every[1::2], axis[1::2]] = middle[::2], middle[::2]
        self.incumbent.count(Effort(splits=len(rows) // 2))
        tiles = [slice(start, start + LANES) for start in range(0, len(rows), LANES)]
        return [Boxes(low[tile], high[tile], wanted[rows[tile]], idle[rows[tile]]) for tile in tiles] + tasks
