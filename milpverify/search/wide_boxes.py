"""Splitting the inputs of a large remainder that has a few dozen, with one box at a time in all lanes.

Thousands of unstable neurons make a split of one of them worth little, and a tile of boxes too dear.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.bounding.methods import tighten
from milpverify.bounding.relaxation import Bounds
from milpverify.bounding.root import Root, alpha_margins, brief_alpha_crown
from milpverify.problem import Effort
from milpverify.search.branching import Start, open_disjuncts
from milpverify.search.frontier import Closed, Split, Step
from milpverify.search.incumbent import Incumbent


class WideBox(NamedTuple):
    """Bounds on the root's variables, and what the worst disjunct's margin lacked in the box's parent."""

    bounds: Bounds
    lacked: float


def has_wide_boxes(root: Root) -> bool:
    region = root.region
    has_few_inputs = region.is_box and np.count_nonzero(region.high - region.low) <= tuning.WIDE_INPUTS
    return bool(
        root.circuit.error is not None and has_few_inputs and root.unstable.sum() > tuning.WIDE_UNSTABLE
    )


def halves(root: Root) -> list[WideBox]:
    """Cut across the input that moves the unstable neurons most, each as a share of its range."""
    (low, high), inputs, unstable = root.bounds, root.view.inputs, root.unstable
    middle = low[:inputs] / 2 + high[:inputs] / 2
    free = np.flatnonzero(high[:inputs] > low[:inputs])
    steps = np.tile(middle, (len(free) + 1, 1))
    steps[np.arange(len(free)), free] = high[free]
    z = root.circuit.preactivations(root.frame.point(steps))[:, unstable[inputs:]]
    axis = free[(abs(z[:-1] - z[-1]) / (high - low)[unstable]).sum(axis=1).argmax()]
    lower, upper = root.bounds.copy(), root.bounds.copy()
    lower.high[axis] = upper.low[axis] = middle[axis]
    return [WideBox(bounds, -float(root.margin_bounds().min())) for bounds in (lower, upper)]


def step_wide_box(root: Root, incumbent: Incumbent, box: WideBox, threads: int) -> Step[WideBox | Start]:
    """Bound a box as the root was, and halve it if the last halving paid. Otherwise its neurons are split."""
    part = copy(root)
    part.bounds, part.threads = box.bounds, threads
    if evidence := tighten(part, (brief_alpha_crown, alpha_margins), incumbent.settings.deadline):
        return Closed(evidence)
    if not (-part.margin_bounds().min() < tuning.WIDE_STALL * box.lacked and has_wide_boxes(part)):
        return Split(open_disjuncts(part))
    incumbent.count(Effort(splits=1))
    return Split(halves(part))
