"""A goal on the real scores that is met wherever a float16 model, as it runs, meets the stated one."""

from dataclasses import replace
from math import inf

import numpy as np

from milpverify.allowances import HALF_HEAD_ERROR, HALF_HEAD_UNDERFLOW
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.network.heads import head_of, lower_goal, output_ranges
from milpverify.network.model import Network, Output
from milpverify.properties import Conjunction, Goal


def widened_goal(network: Network, stated: Goal, low: Floats, high: Floats) -> Goal:
    """The goal for `network.ideal` over this box of inputs. A condition that nothing limits is left out."""
    assert network.rounding is not None
    scores = network.rounding.enclose(low, high)
    computed = scores.low - scores.error, scores.high + scores.error
    widened = []
    with np.errstate(all="ignore"):
        for conjunction in stated:
            for lowered in _lowered(network, _past_head(network, stated, conjunction, *computed)):
                widened.append(_eased(lowered, _weighted(lowered.outputs, scores.error)))
    return tuple(widened)


def executed_ranges(network: Network, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Bounds on the outputs as the model computes them, from bounds on the scores that it computes."""
    least, most = output_ranges(network, low, high)
    error = _head_errors(network, least, most)
    return least - error, most + error


def _head_errors(network: Network, least: Floats, most: Floats) -> Floats:
    """What the heads add to the error of outputs within these bounds."""
    errors = np.zeros(network.outputs)
    for tensor in network.tensors:
        if tensor.head != "identity":
            errors[tensor.span] = HALF_HEAD_ERROR * np.maximum(1, np.maximum(-least, most))[tensor.span]
    return errors


def _past_head(network: Network, goal: Goal, stated: Conjunction, low: Floats, high: Floats) -> Conjunction:
    """Allow for the heads' own rounding, given bounds on the computed scores.

    Most conditions are loosened by adding a constant on the outputs. A comparison of two outputs would then
    no longer be linear in the scores, so its constant is added on the scores instead.
    """
    least, most = output_ranges(network, low, high)
    on_outputs, on_scores = _weighted(stated.outputs, _head_errors(network, least, most)), 0 * stated.offset
    for tensor in network.tensors:
        if tensor.head in ("identity", "log_softmax", "sigmoid_pair"):
            continue
        for k, row in enumerate(stated.outputs):
            lesser, greater = np.flatnonzero(row > 0), np.flatnonzero(row < 0)
            if len(lesser) == len(greater) == 1 and stated.offset[k] == 0 and row[tensor.span].any():
                b, ratio = int(greater[0]), -row[lesser[0]] / row[greater[0]]
                floor = 1 / (2 * tensor.size) if _about_winner(tensor, goal, stated, row) else least[b]
                on_outputs[k], on_scores[k] = 0, _lead(tensor, ratio, floor, low[b], high[b])
    endless = ~np.isfinite(on_scores)
    stated = replace(stated, clearance=stated.clearance - np.where(endless, 0, on_scores))
    return _eased(stated, np.where(endless, inf, on_outputs))


def _lead(tensor: Output, ratio: float, floor: float, low: float, high: float) -> float:
    """By how much a score can pass its limit while ratio * y_a <= y_b is still computed as true.

    The score of b lies in [low, high]. Under a softmax, y_b is at least `floor`.
    """
    if tensor.head == "softmax":
        return float(np.log1p(3 * HALF_HEAD_ERROR + 2 * (1 + ratio) * HALF_HEAD_UNDERFLOW / floor))
    ends = np.array([low, high])  # The lead is greatest at an end, where the head is flattest.
    if tensor.head == "tanh":
        leads = np.arctanh(np.tanh(ends) + 2 * HALF_HEAD_ERROR) - ends
    else:
        reached = head_of("sigmoid", ends) * (1 + 3 * HALF_HEAD_ERROR) + 2 * tensor.size * HALF_HEAD_UNDERFLOW
        leads = np.log(reached / (1 - reached)) - ends
    return float(np.nan_to_num(leads, nan=inf, posinf=inf).max())


def _about_winner(tensor: Output, goal: Goal, conjunction: Conjunction, row: Floats) -> bool:
    """Whether y_a <= y_b matters only where b is the largest output, which is then far from underflow.

    That is so if the conjunction puts b above every output, or the goal is met if any output is above a.
    """

    def above(rows: Floats, offsets: Floats, side: int) -> int:
        """How many plain comparisons share this row's lesser (1) or greater (-1) side."""
        plain = (offsets == 0) & (np.abs(rows).sum(axis=1) == 2) & (rows[:, tensor.span].min(axis=1) == -1)
        shared = plain & (rows[:, tensor.span].max(axis=1) == 1) & (rows[:, (side * row).argmax()] == side)
        return len(np.unique(rows[shared], axis=0))

    singles = [part for part in goal if len(part.offset) == 1 and part.inputs is None and not part.strict[0]]
    rivals = np.reshape([part.outputs for part in singles], (-1, len(row)))
    offsets = np.reshape([part.offset for part in singles], -1)
    return row.max() == -row.min() and tensor.size - 1 in (
        above(conjunction.outputs, conjunction.offset, -1),
        above(rivals, offsets, 1),
    )


def _lowered(network: Network, conjunction: Conjunction) -> Goal:
    try:
        return lower_goal(network, (conjunction,))
    except InputError:  # It was impossible under the head by so little that rounding may allow it.
        return (_eased(conjunction, np.full(len(conjunction.offset), inf)),)


def _weighted(rows: Floats, errors: Floats) -> Floats:
    """|rows| @ errors, in which an infinite error counts only where a row reads it."""
    total: Floats = np.where(rows != 0, np.abs(rows) * errors, 0).sum(axis=1)
    return total


def _eased(conjunction: Conjunction, slack: Floats) -> Conjunction:
    """The conjunction with each margin lowered by its slack, and without those whose slack is infinite."""
    kept, inputs = np.isfinite(slack), conjunction.inputs
    return Conjunction(
        conjunction.outputs[kept],
        (conjunction.offset - slack)[kept],
        conjunction.strict[kept],
        None if inputs is None else inputs[kept],
        (conjunction.clearance + np.zeros(len(kept)))[kept],
    )
