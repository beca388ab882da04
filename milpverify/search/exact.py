"""The exact search of one region: root bounds, then conditioning and splitting for each open disjunct."""

import time
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounds.cells import ROUNDS, Cell
from milpverify.bounds.lanes import LANES
from milpverify.bounds.propagate import METHODS, Bounds, tighten, unbounded
from milpverify.bounds.relaxation import Frame, relax
from milpverify.problem import Effort
from milpverify.properties import Goal
from milpverify.regions import Region
from milpverify.search.boxes import bound_tile, margin_circuit
from milpverify.search.frontier import Frontier
from milpverify.search.incumbent import Incumbent
from milpverify.search.leaves import solve_relaxation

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
    """Proves that no point of `region()` meets the goal. The region may shrink as witnesses are found.

    `doubt` says why a part of it was given up, if any was.
    """

    def __init__(self, incumbent: Incumbent, goal: Goal, region: Callable[[], Region]) -> None:
        self.incumbent, self.goal, self.region, self.settings = incumbent, goal, region, incumbent.settings
        self.doubt = ""
        start = region()
        self.frame, self.is_box = Frame.of(start), start.is_box
        self.margins, self.edges = margin_circuit(incumbent.problem.circuit, goal)
        self.root = relax(self.margins, self.frame)
        self.strict = np.concatenate([c.strict if len(c.strict) else [False] for c in goal])
        self.frontier = Frontier(self._open(start), self._expand)

    def run(self, stop: Callable[[], bool]) -> bool:
        """True once nothing is left to search."""
        return self.frontier.run(self.settings.threads, stop)

    @property
    def left(self) -> float:
        """Roughly how many disjuncts' worth of work is left."""
        return sum(task.cell.share if isinstance(task, Node) else 1.0 for task in self.frontier.items)

    def _worst(self, bounds: Bounds) -> Floats:
        """For each disjunct, the highest lower bound of its margins; inf if one cannot be met."""
        low = bounds.low[-len(self.strict) :]
        low = np.where((low > 0) | (self.strict & (low >= 0)), inf, np.nan_to_num(low, nan=-inf))
        return np.maximum.reduceat(low, self.edges[:-1])

    def _open(self, region: Region) -> list[Task]:
        root, settings, radii = self.root, self.settings, self.frame.radii(region)
        bounds = unbounded(root, *self.frame.box(region))
        if (bounds.low > bounds.high).any():
            return []
        wanted, worst = np.zeros(root.size, bool), np.zeros(len(self.goal))
        few = self.is_box and np.count_nonzero(region.high - region.low) <= FEW_INPUTS
        for method in METHODS[min(1, METHODS.index(settings.bounds)) : METHODS.index(settings.bounds) + 1]:
            wanted[-len(self.strict) :] = np.repeat(worst < inf, np.diff(self.edges))
            bounds = tighten(root, bounds, radii, method, wanted, settings.deadline)
            worst = self._worst(bounds)
            if worst.min() == inf:
                break
        self.incumbent.count(Effort(unstable=int(root.unstable(*bounds).sum())))
        if worst.min() < inf and few and settings.splitting:
            return [Boxes(bounds.low[None], bounds.high[None], (worst < inf)[None], np.zeros(1))]
        return [Start(int(index), bounds) for index in np.argsort(-worst) if worst[index] < inf]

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
        pinned = np.zeros(self.root.size, bool)
        pinned[-len(self.strict) :][self.edges[start.disjunct] : self.edges[start.disjunct + 1]] = True
        base = self.root.reduced(*start.bounds, pinned, rescale=True)
        cell = Cell.root(base, Bounds(*base.carry(*start.bounds)))
        return Node(start.disjunct, cell, base.origin[: base.program.inputs])

    def _point(self, node: Node, step: Floats) -> Floats:
        full = np.zeros(self.margins.inputs)
        full[node.inputs] = step
        return self.frame.point(full)

    def _split(self, node: Node) -> list[Task]:
        """Tighten a cell, and return what is left of it."""
        cell, region, deadline = node.cell, self.region(), self.settings.deadline
        radii, (low, high) = self.frame.radii(region), self.frame.box(region)
        cell.clip(low[node.inputs], high[node.inputs])
        if not cell.tighten(radii, ROUNDS if self.settings.conditioning else 0):
            return []
        unstable = int(cell.unstable.sum())
        if unstable == 0 or not self.settings.splitting:
            return self._close(node, radii)
        step: Floats | None = cell.point
        if unstable <= FEW_NEURONS and radii[2] == inf:
            empty, found = solve_relaxation(cell.view, cell.low, cell.high, radii, deadline)
            if empty:
                return []
            step = None if found is None else cell.inputs_of(found, cell.view)
        if step is not None and self.settings.attacks and self._try(node, step):
            return [node]
        self.incumbent.count(Effort(splits=1))
        return [node._replace(cell=child) for child in cell.children(cell.branching_neuron())]

    def _try(self, node: Node, step: Floats) -> bool:
        """Whether a relaxation's point really violates, and improves on the incumbent."""
        point = self._point(node, step)
        margins = self.margins.forward(point)[self.edges[node.disjunct] : self.edges[node.disjunct + 1]]
        inside = self.is_box or self.region().contains(point)
        return bool(inside and margins.max() <= 0) and self.incumbent.improve(point, self.goal[node.disjunct])

    def _close(self, node: Node, radii: Floats) -> list[Task]:
        """Solve a cell whose phases are all known, with the sign of every neuron in place."""
        cell, incumbent = node.cell, self.incumbent
        if cell.unstable.any():
            return self._hand_over(node)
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
        if time.monotonic() >= self.settings.deadline or (found is not None and incumbent.retreat()):
            return [node]
        self.doubt = UNDECIDED if found is not None else "HiGHS could not solve a cell"
        return []

    def _hand_over(self, node: Node) -> list[Task]:
        raise NotImplementedError

    def _halve(self, boxes: Boxes) -> list[Task]:
        """Bound a tile of boxes, and halve those that stay open."""
        root, inputs = self.root, self.margins.inputs
        low, high = self.frame.box(self.region())
        np.maximum(boxes.low[:, :inputs], low, out=boxes.low[:, :inputs])
        np.minimum(boxes.high[:, :inputs], high, out=boxes.high[:, :inputs])
        found = bound_tile(root, self.edges, Bounds(boxes.low, boxes.high), boxes.wanted)
        wanted = ~(found.margin > 0) & ~(boxes.low > boxes.high).any(axis=1, keepdims=True)
        alive = np.flatnonzero(wanted.any(axis=1))
        if not len(alive):
            return []
        if self.settings.attacks:
            points = self.frame.point(found.point[alive])
            margins = np.maximum.reduceat(self.margins.forward(points), self.edges[:-1], axis=1)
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
