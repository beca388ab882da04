"""Exact answers for tiny networks by brute force, sharing no bounds, encodings or lowering with the product.

The graph is cut into the polytopes on which it is affine. Each is then searched by a linear program,
or for L2 by projecting on every face, once for every support if inputs are counted.
"""

from itertools import combinations, product
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from milpverify.network.graph import Affine, Max, Relu

# A polytope that holds no ball of this radius is only a face of its neighbours.
THIN = 1e-8


class Piece(NamedTuple):
    """Where walls @ [x, 1] <= 0, the outputs are outputs @ [x, 1]."""

    walls: np.ndarray
    outputs: np.ndarray


def normalised(rows):
    lengths = np.linalg.norm(rows[:, :-1], axis=1)
    return rows / np.where(lengths > 0, lengths, np.abs(rows[:, -1]) + 1e-300)[:, None]


def box_rows(low, high):
    eye = np.eye(len(low))
    rows = np.vstack([np.c_[eye, -high], np.c_[-eye, low]])
    return rows[np.isfinite(rows[:, -1])]


def lowest(objective, rows):
    """The minimiser of a linear function where rows @ [x, 1] <= 0, or None if that is nowhere."""
    result = linprog(objective, rows[:, :-1], -rows[:, -1], bounds=(None, None), options={"presolve": False})
    assert result.status in (0, 2), result.message
    return result.x if result.status == 0 else None


def deepest(rows):
    """The centre and radius, at most 1, of the largest ball inside. Negative if the rows conflict."""
    size = rows.shape[1] - 1
    cap = np.r_[np.zeros(size), 1, -1]
    found = lowest(np.r_[np.zeros(size), -1], np.vstack([np.insert(rows, size, 1, axis=1), cap]))
    return np.r_[found[:-1], 1], found[-1]


def pieces(graph, low, high):
    """Every activation pattern that occurs in a box, whose ends may be infinite."""
    size = graph[0].size
    walls = box_rows(low, high)
    states = [(walls, deepest(walls)[0], {0: np.eye(size, size + 1)})]
    for index, node in graph.live():
        if index:
            states = [after for state in states for after in _apply(index, node, *state)]
    return [Piece(walls, values[graph.output]) for walls, _, values in states]


def _apply(index, node, walls, inside, values):
    source, operation = np.vstack([values[source] for source in node.sources]), node.operation
    if isinstance(operation, Affine):
        result = operation.weights @ source
        result[:, -1] += operation.bias
        return [(walls, inside, {**values, index: result})]
    assert isinstance(operation, Relu | Max)
    if isinstance(operation, Relu):
        contests = [np.vstack([row, 0 * row]) for row in source]
    else:
        contests = [source[window[window >= 0]] for window in operation.windows]
    partial = [(walls, inside, [])]
    for players in contests:
        partial = [
            (narrower, point, [*done, winner])
            for walls, inside, done in partial
            for narrower, point, winner in _winners(np.unique(players, axis=0), walls, inside)
        ]
    return [(walls, inside, {**values, index: np.array(done)}) for walls, inside, done in partial]


def _winners(players, walls, inside):
    """Each affine function that is the largest somewhere, with where, and a point there."""
    found = []
    for place, winner in enumerate(players):
        rows = normalised(np.delete(players, place, axis=0) - winner)
        narrower = np.vstack([walls, rows])
        point, radius = (inside, inf) if (rows @ inside < -THIN).all() else deepest(narrower)
        if radius > THIN:
            found.append((narrower, point, winner))
    return found if found[1:] else [(walls, inside, winner) for _, _, winner in found]


def _margin_rows(piece, conjunction):
    rows = conjunction.outputs @ piece.outputs
    rows[:, -1] += conjunction.offset
    if conjunction.inputs is not None:
        rows[:, :-1] += conjunction.inputs
    return rows


def _least_norm(rows, norm):
    """min ||u|| where rows @ [u, 1] <= 0."""
    size = rows.shape[1] - 1
    if (rows[:, -1] <= 1e-12).all():
        return 0.0
    if not size:
        return inf
    if norm in ("l2", "l2sq"):
        return _least_distance(normalised(rows)) ** (2 if norm == "l2sq" else 1)
    facets = _facets(size, norm)
    above = np.c_[facets, -np.ones(len(facets)), np.zeros(len(facets))]
    found = lowest(np.r_[np.zeros(size), 1], np.vstack([np.insert(normalised(rows), size, 0, axis=1), above]))
    return inf if found is None else found[-1]


def _facets(size, norm):
    """The norm of u is the largest entry of facets @ u."""
    return (
        np.array(list(product((-1.0, 1.0), repeat=size)))
        if norm == "l1"
        else np.vstack([np.eye(size), -np.eye(size)])
    )


def _least_distance(rows):
    """The nearest point is the origin's projection on some face, so try every set of rows."""
    best = inf
    for count in range(1, min(rows.shape[1] - 1, len(rows)) + 1):
        faces = rows[np.array(list(combinations(range(len(rows)), count)))]
        gram = faces[..., :-1] @ faces[..., :-1].mT
        regular = np.linalg.det(gram) > 1e-14
        faces = faces[regular]
        points = -(faces[..., :-1].mT @ np.linalg.solve(gram[regular], faces[..., -1:]))[..., 0]
        inside = (points @ rows[:, :-1].T + rows[:, -1] <= 1e-9).all(axis=1)
        best = min(best, np.linalg.norm(points[inside], axis=1).min(initial=inf))
    return best


class Oracle:
    """The violations of a goal in a region, which must have no L2 ball, as polytopes of weighted steps."""

    def __init__(self, parts, region, goal):
        assert region.l2 == inf
        self.size = size = len(region.centre)
        self.largest = int(min(size, region.l0))
        # [x, 1] = to_inputs @ [u, 1] for the weighted step u.
        to_inputs = np.vstack([np.c_[np.diag(1 / region.weights), region.centre], np.eye(1, size + 1, size)])
        fence = box_rows(region.low, region.high) @ to_inputs
        if region.l1 < inf:
            fence = np.vstack([fence, np.c_[_facets(size, "l1"), np.full(2**size, -region.l1)]])
        polytopes = [
            normalised(
                np.vstack([piece.walls @ to_inputs, _margin_rows(piece, conjunction) @ to_inputs, fence])
            )
            for piece, conjunction in product(parts, goal)
        ]
        # No norm is below L-infinity, which orders the polytopes and dismisses most.
        floors = [(_least_norm(rows, "linf"), rows) for rows in polytopes]
        self.polytopes = sorted((pair for pair in floors if pair[0] < inf), key=lambda pair: pair[0])

    def least(self, cost):
        """The exact minimal cost of a violation, or infinity."""
        best = inf
        for count in range(self.largest + 1) if cost.count else [self.largest]:
            for (floor, rows), support in product(self.polytopes, combinations(range(self.size), count)):
                if count * cost.count + {None: 0.0, "l2sq": floor**2}.get(cost.norm, floor) < best:
                    least = _least_norm(rows[:, [*support, self.size]], cost.norm or "l2")
                    if least < inf:
                        best = min(best, count * cost.count + (least if cost.norm else 0.0))
        return best
