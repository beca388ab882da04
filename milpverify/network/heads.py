"""Classes, and the step from goals on a model's outputs to goals on the scores under its head."""

from contextlib import suppress
from fractions import Fraction
from math import exp, expm1, inf, log

import numpy as np

from milpverify.allowances import HEAD_ROUNDING, LOG_ROUNDING, SATURATION
from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.network.model import Head, Label, Network, Output
from milpverify.properties import Conjunction, Goal

# Stands in for an infinite score, whose differences would be NaN.
HUGE = 1e300


_Row = tuple[Floats, float]
"""The coefficients and the offset of a margin."""


def class_labels(network: Network) -> tuple[Label, ...]:
    """The model's class names, or else indices. A regressor has none."""
    if len(network.tensors) > 1 or (network.outputs == 1 and network.head != "sigmoid"):
        return ()
    return network.class_names or tuple(range(max(network.outputs, 2)))


def class_index(network: Network, label: object) -> int:
    """The position of a class. 3, 3.0 and "3" are the same label."""
    labels, text = _classes(network), str(label)
    names = [str(name) for name in labels]
    if text in names:
        return names.index(text)
    matches = [index for index, name in enumerate(names) if _plain(name) == _plain(text)]
    if len(matches) == 1:
        return matches[0]
    shown = [repr(name) for name in labels]
    listed = ", ".join(shown if len(shown) <= 12 else [*shown[:10], "...", shown[-1]])
    raise InputError(f"{network.name} has no class {text!r}: its classes are {listed}")


def is_class(network: Network, label: object) -> bool:
    with suppress(InputError):
        return class_index(network, label) >= 0
    return False


def predicted_class(network: Network, outputs: Floats) -> int:
    """The position of the class with the largest output."""
    if network.outputs == 1 and network.head == "sigmoid":
        return int(outputs[0] > 0.5)
    return int(np.argmax(outputs))


def untargeted(network: Network, index: int, margin: float = 0.0) -> Goal:
    """Some other class scores at least `margin` higher than this one."""
    leads, offset = _leads(network, index)
    return tuple(_cleared(network, lead[None], offset, margin) for lead in leads)


def targeted(network: Network, index: int, margin: float = 0.0) -> Goal:
    """This class scores at least `margin` higher than every other."""
    leads, offset = _leads(network, index)
    return (_cleared(network, 0.0 - leads, 0.0 - offset, margin),)


def _cleared(network: Network, rows: Floats, offset: float, margin: float) -> Conjunction:
    """The conjunction rows @ y + offset <= 0, to be met with `margin` to spare.

    The margin is measured on the scores. With no head, or a log-softmax, outputs differ just as the scores
    do, so it joins the offset. Under any other head it is kept apart until the goal is lowered.
    """
    offsets, closed = np.full(len(rows), offset), np.zeros(len(rows), bool)
    if network.head in ("identity", "log_softmax"):
        return Conjunction(rows, offsets + margin, closed)
    return Conjunction(rows, offsets, closed, clearance=margin)


def apply_head(network: Network, scores: Floats) -> Floats:
    """The model's outputs, for one vector of scores or a row per point."""
    parts = [head_of(tensor.head, scores[..., tensor.span]) for tensor in network.tensors]
    return np.concatenate(parts, axis=-1)


def head_of(head: Head, scores: Floats) -> Floats:
    """One tensor's outputs from its scores z, computed through their logarithms so that none overflows.

    log sigmoid(z) = -log(1 + exp(-z)),   log softmax(z) = z - log(sum(exp(z)))
    """
    if head == "identity":
        return scores
    if head == "tanh":
        return np.tanh(scores)
    logs: Floats = -np.logaddexp(0, -scores) if head.startswith("sigmoid") else scores
    if head not in ("sigmoid", "sigmoid_pair"):
        logs = logs - logs.max(axis=-1, keepdims=True)
        logs = logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))
    return logs if head == "log_softmax" else np.exp(logs)


def output_ranges(network: Network, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """From bounds on the scores to bounds on the outputs.

    Under every head an output rises with its own score, and with no other.
    """
    least, most = low.copy(), high.copy()
    for tensor in network.tensors:
        if tensor.head == "identity":
            continue
        own = np.eye(tensor.size, dtype=bool)
        lows, highs = np.clip([low[tensor.span], high[tensor.span]], -HUGE, HUGE)
        below = head_of(tensor.head, np.where(own, lows, highs)).diagonal()
        above = head_of(tensor.head, np.where(own, highs, lows)).diagonal()
        below = np.where(below <= -HUGE / 2, -inf, below)
        slack = HEAD_ROUNDING * (tensor.head == "log_softmax")  # near 0 its error is absolute
        least[tensor.span] = below - HEAD_ROUNDING * np.abs(below) - slack
        most[tensor.span] = above + HEAD_ROUNDING * np.abs(above) + slack
    return least, most


def lower_goal(network: Network, stated: Goal) -> Goal:
    """A goal on the scores that is met wherever the stated one is, and elsewhere only within rounding.

    Conditions that the head makes always true are left out, as are conjunctions that it makes impossible.
    """
    if network.head == "identity":
        return stated
    lowered = (_lower_conjunction(network, conjunction) for conjunction in stated)
    return tuple(conjunction for conjunction in lowered if conjunction is not None)


def _plain(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    word = text.strip().casefold()
    return {"false": 0.0, "true": 1.0}.get(word, word)


def _classes(network: Network) -> tuple[Label, ...]:
    if labels := class_labels(network):
        return labels
    goal = "state a goal, such as --goal 'Y_0 <= 0.5'"
    if len(network.tensors) == 1:
        raise InputError(f"{network.name} has one output and no classes: {goal}")
    names = ", ".join(repr(tensor.name) for tensor in network.tensors)
    raise InputError(
        f"{network.name} has several output tensors ({names}) and no classes: "
        f"name the one that holds the scores with --output, or {goal}"
    )


def _leads(network: Network, index: int) -> _Row:
    """By how much a class leads each of the others, as rows on the outputs."""
    count = len(_classes(network))
    if network.outputs == 1:
        sign = 1.0 if index else -1.0
        return np.full((1, 1), sign), -sign / 2
    leads = np.zeros((count - 1, count))
    leads[:, index] = 1
    leads[np.arange(count - 1), np.delete(np.arange(count), index)] = -1
    return leads, 0.0


def _lower_conjunction(network: Network, stated: Conjunction) -> Conjunction | None:
    outputs, offset = stated.outputs.astype(float), stated.offset.astype(float)
    kept, clearance = np.ones(len(offset), bool), np.zeros(len(offset)) + stated.clearance
    for k, whole in enumerate(outputs):
        if (tensor := _curved_tensor(network, whole)) is None:
            continue
        own, reads_inputs = whole[tensor.span], stated.inputs is not None and stated.inputs[k].any()
        if reads_inputs or np.count_nonzero(whole) > np.count_nonzero(own):
            raise _not_linear(network, tensor.head)
        row = _lower_row(network, tensor.head, own, float(offset[k]), bool(stated.strict[k]))
        if row is False:
            return None
        if row is True:
            kept[k] = False
            continue
        own[:], offset[k] = row
        if tensor.head == "sigmoid_pair":  # Its scores are (-z, z), and a clearance is on the logit z.
            clearance[k] *= np.abs(own).sum()
    inputs = None if stated.inputs is None else stated.inputs[kept]
    return Conjunction(outputs[kept], (offset + clearance)[kept], stated.strict[kept], inputs)


def _curved_tensor(network: Network, row: Floats) -> Output | None:
    """The first tensor on which a row is not the same linear function of the scores as of the outputs."""
    for tensor in network.tensors:
        used = row[tensor.span][row[tensor.span] != 0]
        cancels = tensor.head == "log_softmax" and sum(map(Fraction, used)) == 0  # the normalising term
        if tensor.head != "identity" and used.size and not cancels:
            return tensor
    return None


def _lower_row(network: Network, head: Head, row: Floats, offset: float, strict: bool) -> _Row | bool:
    """row @ y + offset <= 0 on the scores, or its truth where that does not depend on them."""
    used = np.flatnonzero(row)
    if len(used) == 2 and offset == 0 and row[used[0]] == -row[used[1]]:
        return np.sign(row), 0.0  # Every head keeps the order of the scores.
    a, b = Fraction(row[used[0]]), Fraction(offset)
    axis = (np.arange(len(row)) == used[0]).astype(float)
    if head in ("sigmoid", "tanh") and len(used) == 1:
        if head == "tanh":  # tanh(z) = 2 sigmoid(2 z) - 1
            return _threshold(network, 2 * axis, 2 * a, b - a, strict)
        return _threshold(network, axis, a, b, strict)
    if head in ("softmax", "sigmoid_pair") and len(row) == 2:  # y0 = 1 - y1
        first, second = map(Fraction, row)
        logit = np.array([-1.0 if head == "softmax" else 0.0, 1.0])
        return _threshold(network, logit, second - first, b + first, strict)
    if head == "log_softmax" and len(used) == 1 and len(row) == 2:
        limit = -offset / float(a)
        if limit >= 0:
            return _threshold(network, 2 * axis - 1, a, -a * (2 if limit else 1), strict)
        # logit(exp(t)) = t - log(1 - exp(t))
        logit_limit = limit - log(-expm1(limit))
        if a < 0 and exp(limit) > 1 - SATURATION * network.epsilon:
            return _threshold(network, 2 * axis - 1, a, -a, strict=False)
        return _bounded(2 * axis - 1, a > 0, logit_limit)
    if head == "softmax" and len(used) == 2 and offset == 0 and row.min() < 0 < row.max():
        return _bounded(np.sign(row), True, log(-row.min()) - log(row.max()))  # a ratio of two outputs
    if head in ("softmax", "sigmoid_shares"):  # The outputs are a convex combination's weights.
        if row.max() + offset <= 0 and row.min() + offset < 0:
            return True
        if row.min() + offset > 0 or (strict and row.min() + offset == 0):
            return False
    raise _not_linear(network, head)


def _threshold(network: Network, logit: Floats, a: Fraction, b: Fraction, strict: bool) -> _Row | bool:
    """a * sigmoid(logit @ scores) + b <= 0.

    No real sigmoid reaches 0 or 1, but a computed one does. A threshold at or next to an end therefore
    takes in all scores at which the model may saturate, and replay has the last word.
    """
    least, most = sorted([b, a + b])
    if least > 0 or (strict and least == 0):
        return False
    if most <= 0:
        return True
    share = max(-least / abs(a), Fraction(SATURATION * network.epsilon))  # of (0, 1) that meets it
    if share == Fraction(1, 2):
        return (logit if a > 0 else 0.0 - logit), 0.0
    odds = share / (1 - share)
    limit = log(odds) if odds < 2**1000 else log(int(odds) + 1)
    return _bounded(logit if a > 0 else 0.0 - logit, True, limit)


def _bounded(row: Floats, above: bool, limit: float) -> _Row:
    """row @ scores <= limit if it is bounded from `above`, else >= limit, for a rounded logarithm."""
    slack = LOG_ROUNDING * (1 + abs(limit))
    return (row, -limit - slack) if above else (0.0 - row, limit - slack)


def _not_linear(network: Network, head: Head) -> InputError:
    return InputError(
        f"{network.name} ends in a {head.replace('_', ' ')}, under which this condition on its outputs is "
        "not linear: compare one output with another, or export the model without that head"
    )
