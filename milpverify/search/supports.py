"""Splitting the set of inputs that may change, for an L0 ball of very few changes.

In a convolutional circuit a stretch of inputs reaches few neurons, so a cell that confines each change to a
stretch leaves the others stable. All disjuncts share these cells, and they are bounded a lane each.
"""

from dataclasses import dataclass
from math import comb, inf

import numpy as np

from milpverify import tuning
from milpverify.arrays import Ints
from milpverify.bounding.boxes import bound_tile
from milpverify.bounding.lanes import LANES
from milpverify.bounding.methods import Evidence
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root
from milpverify.problem import Effort
from milpverify.search.batches import BoxBatch
from milpverify.search.frontier import Closed, Split, Step
from milpverify.search.halving import Boxes
from milpverify.search.incumbent import Incumbent


@dataclass(frozen=True, eq=False)
class Supports(BoxBatch):
    """In box b, change c is to one of the inputs  starts[b, c]:stops[b, c],  and all other inputs stay.

    Two stretches of a box are either the same or apart.
    """

    starts: Ints
    stops: Ints

    @classmethod
    def first(cls, root: Root) -> "Supports":
        (low, high), starts = root.bounds, np.zeros((1, int(root.balls.l0)), int)
        return cls(
            low[None], high[None], (root.margin_bounds() < inf)[None], starts, starts + root.view.inputs
        )

    def split(self) -> "Supports":
        """Halve each box's longest stretch. The m changes that share it fall to its halves in m + 1 ways."""
        longest = (self.stops - self.starts).argmax(axis=1)[:, None]
        start, stop = (np.take_along_axis(ends, longest, axis=1) for ends in (self.starts, self.stops))
        shared = self.starts == start
        parents, to_first = np.nonzero(
            np.arange(self.starts.shape[1] + 1) <= shared.sum(axis=1, keepdims=True)
        )
        parts, shared, middle = self.take(parents), shared[parents], ((start + stop) // 2)[parents]
        is_first = shared.cumsum(axis=1) <= to_first[:, None]
        np.copyto(parts.stops, middle, where=shared & is_first)
        np.copyto(parts.starts, middle, where=shared & ~is_first)
        inputs = np.arange(self.stops.max())
        stays = ~((parts.starts[..., None] <= inputs) & (inputs < parts.stops[..., None])).any(axis=1)
        parts.low[:, : len(inputs)][stays] = parts.high[:, : len(inputs)][stays] = 0
        return parts


def has_few_supports(root: Root) -> bool:
    """Whether only an L0 ball bounds the region, with few choices of changes, and rows are local."""
    balls, view, (low, high) = root.balls, root.view, root.bounds
    if not (1 <= balls.l0 < inf == balls.l1 == balls.l2_squared):
        return False
    may_stay = (low[: view.inputs] <= 0).all() and (high[: view.inputs] >= 0).all()
    is_local = (
        np.diff(view.rows.starts)[view.inputs : view.program.layers[2]].mean()
        < tuning.LOCAL_SHARE * view.inputs
    )
    return bool(may_stay and is_local and comb(view.inputs, int(balls.l0)) <= tuning.SPLIT_SUPPORTS)


def split_supports(root: Root, incumbent: Incumbent, supports: Supports) -> Step[Supports | Boxes]:
    """Bound a tile of cells, and split those that stay open. One whose changes are all chosen is a box."""
    found = bound_tile(
        root.view, root.edges, Bounds(supports.low, supports.high), supports.wanted, root.balls
    )
    still = Supports(*found.rest, ~(found.margin > 0), supports.starts, supports.stops)
    if not len(still := still.take(np.flatnonzero(still.wanted.any(axis=1)))):
        return Closed(Evidence("alpha_crown"))
    is_box = (still.stops - still.starts).max(axis=1) == 1
    parts = still.take(~is_box).split() if not is_box.all() else still.take(~is_box)
    boxes = Boxes(still.low, still.high, still.wanted, np.zeros(len(still))).take(is_box)
    incumbent.count(Effort(splits=int((~is_box).sum())))
    return Split([*parts.tiles(LANES), *boxes.tiles(LANES)])
