"""The class that is predicted at every value of one parameter."""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from milpverify import clock
from milpverify.arrays import Floats, Ints
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformed
from milpverify.network.heads import class_labels
from milpverify.network.model import Network
from milpverify.search.deformed.curve import Leg, evaluate, is_traceable, least, legs, refine


def class_intervals(
    network: Network, region: Deformed, cost: str | None = None, deadline: float = inf
) -> list[dict[str, Any]] | None:
    """Ascending intervals {"low", "high", "class"} of the one parameter that varies, exact up to rounding.

    For the cost `rotation` they cover the circle from -180 to 180. An unlimited range ends at
    `Deformed.far`. None if there is no single such parameter, if there are no classes, or at the deadline.
    """
    if cost == "rotation":
        region = replace(region, deformation=replace(region.deformation, rotate=None))
    region = replace(region, unlimited=DEFORMATION_COSTS.get(cost or "", ()))
    labels = class_labels(network)
    if not is_traceable(region) or len(labels) < 2:
        return None
    (name,) = region.free
    index, far = list(region.ranges).index(name), region.far(name)
    nearest, sides = float(region.nearest[index]), []
    for end in np.nan_to_num(region.ends[:, index], posinf=far, neginf=-far).tolist():
        found: list[tuple[float, float, int]] = []
        for leg in legs(network.circuit, region, nearest, end) if end != nearest else ():
            if clock.now() > deadline:
                return None
            found += zip(*(part.tolist() for part in _winners(leg)), strict=True)
        sides.append(found)
    intervals: list[dict[str, Any]] = []
    for start, stop, winner in sides[0][::-1] + sides[1]:
        if intervals and intervals[-1]["class"] == labels[winner]:
            intervals[-1]["high"] = max(start, stop)
        elif start != stop:
            intervals.append({"low": min(start, stop), "high": max(start, stop), "class": labels[winner]})
    return intervals


def _winners(leg: Leg) -> tuple[Floats, Floats, Ints]:
    """Where each run of one class starts and stops, and the class."""
    knots, scores, _ = leg.pieces
    if scores.shape[2] == 1:
        scores = np.concatenate([0 * scores, scores], axis=2)  # a sigmoid's two classes
    contends = -least(-scores, knots) >= least(scores, knots).max(axis=1, keepdims=True)
    pieces, leaders = np.nonzero(contends)
    pairs, rivals = np.nonzero(contends[pieces] & (np.arange(scores.shape[2]) > leaders[:, None]))
    pieces, leaders = pieces[pairs], leaders[pairs]
    cuts, middles, owners = refine(knots, pieces, scores[pieces, :, leaders] - scores[pieces, :, rivals])
    winners = evaluate(scores[owners], middles).argmax(axis=1)
    firsts = np.flatnonzero(np.diff(winners, prepend=-1))
    edges = leg.parameter(cuts[np.r_[firsts, -1]])
    return edges[:-1], edges[1:], winners[firsts]
