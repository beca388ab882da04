"""Splitting the inputs, for circuits that have few."""

from dataclasses import dataclass
from math import inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Floats
from milpverify.bounding.boxes import bound_tile
from milpverify.bounding.lanes import LANES
from milpverify.bounding.methods import Evidence
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root
from milpverify.problem import Effort
from milpverify.regions import Region
from milpverify.search.batches import BoxBatch
from milpverify.search.branching import Start
from milpverify.search.frontier import Closed, Split, Step
from milpverify.search.incumbent import Incumbent


@dataclass(frozen=True, eq=False)
class Boxes(BoxBatch):
    """Up to LANES boxes of the root's values. `idle` is how much of `tuning.BOX_PATIENCE` each has used."""

    idle: Floats

    def filled(self, influence: Floats) -> "Boxes":
        """Halved for as long as they fit one tile. Each halving also halves that input's influence."""
        boxes = self
        while 0 < 2 * len(boxes) <= LANES:
            axes, influence = influence.argmax(axis=1), influence.copy()
            influence[np.arange(len(axes)), axes] /= 2
            boxes, influence = boxes.halved(axes), influence.repeat(2, axis=0)
        return boxes


def has_few_inputs(region: Region) -> bool:
    return region.is_box and int((region.high > region.low).sum()) <= tuning.HALVED_INPUTS


def first_boxes(root: Root) -> Boxes:
    (low, high), inputs = root.bounds, root.view.inputs
    boxes = Boxes(low[None], high[None], (root.margin_bounds() < inf)[None], np.zeros(1))
    return boxes.filled((high - low)[None, :inputs]) if _tiles_are_dear(root) else boxes


def _tiles_are_dear(root: Root) -> bool:
    """A tile costs the same however few boxes it has, so a dear one is filled up with smaller boxes."""
    return int(root.unstable.sum()) * root.circuit.connections > tuning.FILLED_TILE_WORK


def halve_boxes(root: Root, incumbent: Incumbent, region: Region, boxes: Boxes) -> Step[Boxes | Start]:
    """Bound a tile of boxes, and halve those that stay open. One that is out of patience becomes a cell."""
    inputs, (low, high) = root.circuit.inputs, root.frame.box(region)
    np.maximum(boxes.low[:, :inputs], low, out=boxes.low[:, :inputs])
    np.minimum(boxes.high[:, :inputs], high, out=boxes.high[:, :inputs])
    found = bound_tile(root.view, root.edges, Bounds(boxes.low, boxes.high), boxes.wanted)
    wanted = ~(found.margin > 0) & ~(boxes.low > boxes.high).any(axis=1, keepdims=True)
    alive = np.flatnonzero(wanted.any(axis=1))
    if not len(alive):
        return Closed(Evidence("alpha_crown"))

    points = root.frame.point(found.point[alive])
    margins = np.maximum.reduceat(root.circuit.forward(points), root.edges[:-1], axis=1)
    box, disjunct = np.unravel_index(margins.argmin(), margins.shape)
    incumbent.consider(points[box], incumbent.problem.goal[disjunct], margins[box, disjunct])

    low, high, wanted = found.rest.low[alive], found.rest.high[alive], wanted[alive]
    nearly_linear = root.view.kinds.unstable(low, high).sum(axis=1) <= tuning.FEW_NEURONS
    idle = boxes.idle[alive] + np.where(nearly_linear, 1, tuning.CROWDED_BOX_SHARE)
    patient = idle <= tuning.BOX_PATIENCE
    stuck = np.argwhere(wanted & ~patient[:, None]).tolist()
    cells = [Start(disjunct, Bounds(low[box], high[box])) for box, disjunct in stuck]
    # The width decides only where no input has any influence.
    influence = (found.influence[alive] + 1e-9 * (high - low)[:, :inputs])[patient]
    halves = Boxes(low, high, wanted, idle).take(patient)
    if 2 * len(halves) <= LANES and _tiles_are_dear(root):
        halves = halves.filled(influence)
    else:
        halves = halves.halved(influence.argmax(axis=1))
    incumbent.count(Effort(splits=len(halves) - len(influence)))
    return Split([*halves.tiles(LANES), *cells])
