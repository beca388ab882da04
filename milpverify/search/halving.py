"""Splitting the inputs, for circuits that have few."""

from typing import NamedTuple

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.bounding.lanes import LANES
from milpverify.bounding.propagate import Bounds
from milpverify.problem import Effort
from milpverify.regions import Region
from milpverify.search.boxes import bound_tile
from milpverify.search.branching import FEW_NEURONS, Start
from milpverify.search.incumbent import Incumbent
from milpverify.search.root import Root

FEW_INPUTS = 8  # up to here, splitting the inputs beats splitting the neurons
PATIENCE = 12  # halvings of a box with few unstable ReLUs before it becomes a cell; others get 16 times that


class Boxes(NamedTuple):
    """Up to LANES boxes of the root, each with its open disjuncts and the patience it has used."""

    low: Floats
    high: Floats
    wanted: Bools
    idle: Floats


def has_few_inputs(region: Region) -> bool:
    return region.is_box and int((region.high > region.low).sum()) <= FEW_INPUTS


def halve(root: Root, incumbent: Incumbent, region: Region, boxes: Boxes) -> list[Boxes | Start]:
    """Bound a tile of boxes, and halve those that stay open."""
    inputs, (low, high) = root.margins.inputs, root.frame.box(region)
    np.maximum(boxes.low[:, :inputs], low, out=boxes.low[:, :inputs])
    np.minimum(boxes.high[:, :inputs], high, out=boxes.high[:, :inputs])
    found = bound_tile(root.relaxation, root.edges, Bounds(boxes.low, boxes.high), boxes.wanted)
    wanted = ~(found.margin > 0) & ~(boxes.low > boxes.high).any(axis=1, keepdims=True)
    alive = np.flatnonzero(wanted.any(axis=1))
    if not len(alive):
        return []

    points = root.frame.point(found.point[alive])
    margins = np.maximum.reduceat(root.margins.forward(points), root.edges[:-1], axis=1)
    box, disjunct = np.unravel_index(margins.argmin(), margins.shape)
    incumbent.consider(points[box], incumbent.problem.goal[disjunct], margins[box, disjunct])

    low, high, wanted = found.rest.low[alive], found.rest.high[alive], wanted[alive]
    idle = boxes.idle[alive] + np.where(root.relaxation.unstable(low, high).sum(1) <= FEW_NEURONS, 1, 1 / 16)
    stuck = np.argwhere(wanted & (idle > PATIENCE)[:, None]).tolist()
    cells = [Start(disjunct, Bounds(low[box], high[box])) for box, disjunct in stuck]
    rows = np.flatnonzero(idle <= PATIENCE).repeat(2)
    axis = (found.influence[alive] + 1e-9 * (high - low)[:, :inputs]).argmax(axis=1)[rows[::2]]
    low, high, left = low[rows], high[rows], np.arange(0, len(rows), 2)
    high[left, axis] = low[left + 1, axis] = low[left, axis] / 2 + high[left, axis] / 2
    incumbent.count(Effort(splits=len(left)))
    tiles = (slice(start, start + LANES) for start in range(0, len(rows), LANES))
    return [*(Boxes(low[tile], high[tile], wanted[rows[tile]], idle[rows[tile]]) for tile in tiles), *cells]
