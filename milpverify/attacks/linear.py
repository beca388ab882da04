"""The best moves against a linear function, a row per candidate.

Input i gains `slope[i] >= 0` for each unit that it moves, and can move `room[i]` units.
"""

import numpy as np

from milpverify import tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.regions import Norm


def size(norm: Norm, steps: Floats) -> Floats:
    """The norm of each row. `l2sq` has the same minimisers as `l2`, and is treated as it."""
    if norm in ("l2", "l2sq"):
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", steps, steps)))
    return np.asarray(np.abs(steps).max(axis=1) if norm == "linf" else np.abs(steps).sum(axis=1))


def dot(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def top(merit: Floats, counts: Ints) -> Bools:
    """In each row, a mask of that many entries of highest merit."""
    mask = np.empty(merit.shape, bool)
    ranked = np.argsort(-merit, axis=1)
    mask[np.arange(len(merit))[:, None], ranked] = np.arange(merit.shape[1]) < counts[:, None]
    return mask


def room_against(gradient: Floats, low: Floats, high: Floats) -> Floats:
    """How far each input can move downhill. Nowhere, if it has no slope."""
    return np.where(gradient > 0, -low, np.where(gradient < 0, high, 0))


def cheapest_move(norm: Norm, slope: Floats, room: Floats, need: Floats) -> Floats:
    """The move of least norm that gains `need`, or all the room there is if none does."""
    if norm == "l1":
        return _fill_steepest(slope, slope, room, need)
    return _fill_together(np.sign(slope) if norm == "linf" else slope, slope, room, need)


def best_move(norm: Norm, slope: Floats, room: Floats, radius: Floats) -> Floats:
    """The move within a radius that gains most."""
    if norm == "linf":
        return np.minimum(room, radius[:, None])
    if norm == "l1":
        return _fill_steepest(slope, np.ones_like(slope), room, radius)
    squares = (slope / (slope.max(axis=1, keepdims=True) + np.finfo(slope.dtype).tiny)) ** 2
    return np.sqrt(_fill_together(squares, np.ones_like(slope), room**2, radius**2))


def _fill_together(pace: Floats, worth: Floats, room: Floats, total: Floats) -> Floats:
    """min(t * pace, room) for the t at which worth @ move = total. That sum is concave in t."""
    rate, t, move, missing = pace * worth, np.zeros_like(total), np.zeros_like(pace), total
    speed = rate.sum(axis=1)
    for _ in range(tuning.NEWTON_STEPS):
        t = t + np.where(speed > 0, missing / speed, 0)
        free = t[:, None] * pace
        if (free <= room).all():
            return free
        move = np.minimum(free, room)
        missing, speed = total - dot(worth, move), dot(rate, (free < room).astype(rate.dtype))
        if not ((missing > 1e-4 * total) & (speed > 0)).any():
            break
    return move


def _fill_steepest(slope: Floats, worth: Floats, room: Floats, total: Floats) -> Floats:
    """Use up the room of the steepest inputs first, until worth @ move = total."""
    order = (np.arange(len(slope))[:, None], np.argsort(-slope, axis=1))
    worth, room = worth[order] + np.finfo(slope.dtype).tiny, room[order]
    gains = np.minimum(worth * room, total[:, None])
    move = np.empty_like(slope)
    move[order] = np.clip((total[:, None] - (gains.cumsum(axis=1) - gains)) / worth, 0, room)
    return move
