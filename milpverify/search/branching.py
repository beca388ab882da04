"""One step of the search on a cell: tighten it, then close it or split it."""

from math import comb, inf
from typing import NamedTuple

import numpy as np

from milpverify.arrays import Floats, Ints
from milpverify.bounding.cells import Cell
from milpverify.bounding.conditioning import ROUNDS, condition
from milpverify.bounding.cutting import add_facets
from milpverify.bounding.propagate import Bounds
from milpverify.problem import Effort
from milpverify.regions import Region
from milpverify.search.incumbent import Incumbent
from milpverify.search.leaves import solve_exactly, solve_relaxation
from milpverify.search.root import Root

FEW_NEURONS = 8  # from here down, a cell's linear program is always worth its time
# So it is, up to this many, once the margin's bound has stood still for this many splits.
MANY_NEURONS, STALLS = 150, 3
CUT_ROUNDS, CUT_EVERY = 12, 4  # a cell's rounds of facets, and levels between tries where none have paid
ROOT_STALL, CUT_STALL = 0.06, 0.2  # a round that closes less of the margin's gap is the last
FEW_SUPPORTS = 2000  # up to this many, under an L0 ball, the changed inputs are chosen before the phases
UNDECIDED = "a violation lies within the rounding of the model's type, and does not replay"


class Undecided(Exception):
    """A cell can be neither emptied nor shown to hold a witness. The argument says why."""


class Start(NamedTuple):
    """A disjunct within bounds on the root, which has no cell yet."""

    disjunct: int
    bounds: Bounds


class Node(NamedTuple):
    """A cell of one disjunct. `inputs` are the root's inputs that its base has kept."""

    disjunct: int
    cell: Cell
    inputs: Ints
    stalls: int = 0


def first_node(root: Root, start: Start) -> Node:
    margins = root.rows_of(np.arange(len(root.edges) - 1) == start.disjunct)
    base = root.relaxation.reduced(*start.bounds, margins, rescale=True)
    cell = Cell.root(base, Bounds(*base.carry(*start.bounds)))
    return Node(start.disjunct, cell, base.origin[: base.program.inputs])


class Step:
    """Works on one node within the region as it now is."""

    def __init__(self, root: Root, incumbent: Incumbent, region: Region, node: Node) -> None:
        self.root, self.incumbent, self.node, self.cell = root, incumbent, node, node.cell.resume()
        self.settings, self.radii = incumbent.settings, root.frame.radii(region)
        self.conjunction = incumbent.problem.goal[node.disjunct]
        self.cell.clip(*(side[node.inputs] for side in root.frame.box(region)))
        if self.radii[0] < self.cell.paid + 1:
            fixed = np.flatnonzero(self.cell.unpaid)
            self.cell.low[fixed] = self.cell.high[fixed] = 0

    def run(self) -> list[Node]:
        """What is left of the node. It comes back whole if it has given a better witness."""
        cell, floor = self.cell, self.cell.low[-1]
        if not self._tighten():
            return []
        unstable = int(cell.unstable.sum())
        if unstable == 0:
            return self._close()
        if not self.settings.splitting and (rest := self._hand_over()) is not None:
            return rest
        stalls = self.node.stalls + 1 if cell.low[-1] <= floor else 0
        self.node = self.node._replace(stalls=stalls % STALLS)
        step: Floats | None = cell.optimum.values[: cell.view.program.inputs]
        if self.radii[2] == inf and unstable <= (MANY_NEURONS if stalls == STALLS else FEW_NEURONS):
            empty, step = solve_relaxation(cell.view, cell.low, cell.high, self.radii, self.settings.deadline)
            if empty:
                return []
        if step is not None:
            point = self._point(step)
            first, last = self.root.edges[self.node.disjunct :][:2]
            margin = self.root.margins.forward(point)[first:last].max()
            if self.incumbent.consider(point, self.conjunction, margin):
                return [self.node]
        if self.radii[0] < inf and self._supports() <= FEW_SUPPORTS:
            return self._split(int((self._unpaid(cell.optimum.typical) + 1e-9 * cell.unpaid).argmax()))
        return self._split(cell.branching_neuron())

    def _supports(self) -> float:
        """How many choices of changed inputs are left; inf once there is nothing to choose."""
        unpaid, spare = int(self.cell.unpaid.sum()), int(self.radii[0]) - self.cell.paid
        return comb(unpaid, spare) if 0 < spare < unpaid else inf

    def _unpaid(self, values: Floats) -> Floats:
        unpaid = self.cell.unpaid
        return abs(values[: len(unpaid)]) * unpaid

    def _tighten(self) -> bool:
        cell, deadline = self.cell, self.settings.deadline
        if not self.settings.conditioning:
            return condition(cell, self.radii, 0)
        cuts = CUT_ROUNDS if len(cell.facets.bias) or cell.depth % CUT_EVERY == 0 else 0
        floor, stall = -inf, CUT_STALL if cell.depth else ROOT_STALL
        while condition(cell, self.radii, ROUNDS, deadline):
            rising, floor = cell.low[-1] > (1 - stall) * floor, cell.low[-1]
            if not (cuts and rising and self.settings.remaining > 0 and add_facets(cell)):
                return True
            cuts -= 1
        return False

    def _point(self, step: Floats) -> Floats:
        """The network's input at a point of the view's inputs."""
        full = np.zeros(self.root.margins.inputs)
        full[self.node.inputs] = self.cell.on_base(step)[: len(self.node.inputs)]
        return self.root.frame.point(full)

    def _split(self, variable: int) -> list[Node]:
        self.incumbent.count(Effort(splits=1))
        return [self.node._replace(cell=child) for child in self.cell.children(variable)]

    def _close(self) -> list[Node]:
        """Solve a cell whose phases are all known. Under an L0 ball, the support remains to be split."""
        cell = self.cell
        cell.complete()
        if cell.unstable.any():
            return [self.node]
        empty, step = solve_relaxation(cell.view, cell.low, cell.high, self.radii, self.settings.deadline)
        if empty:
            return []
        if step is not None and self.incumbent.improve(self._point(step), self.conjunction):
            return [self.node]
        if step is not None and self.radii[0] < inf and (moved := self._unpaid(step)).any():
            return self._split(int(moved.argmax()))
        raise Undecided("HiGHS could not solve a cell" if step is None else UNDECIDED)

    def _hand_over(self) -> list[Node] | None:
        """Give HiGHS the whole cell, with a binary for each unstable ReLU. None if that settles nothing."""
        cell = self.cell
        self.incumbent.count(Effort(binaries=int(cell.unstable.sum())))
        empty, step = solve_exactly(cell.view, cell.low, cell.high, self.radii, self.settings.deadline)
        if empty:
            return []
        improved = step is not None and self.incumbent.improve(self._point(step), self.conjunction)
        return [self.node] if improved or self.settings.remaining <= 0 else None
