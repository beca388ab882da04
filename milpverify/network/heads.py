"""Classes, and the step from goals on a model's outputs to goals on the scores under its head."""

from contextlib import suppress
from fractions import Fraction
from math import exp, expm1, log

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.network.model import Label, Network
from milpverify.properties import Conjunction, Goal

# Above the rounding of the few float64 operations behind a logarithm. Thresholds move outward by this.
LOG_ROUNDING = 2.0**-48

# A sigmoid or softmax within this many epsilons of 0 or 1 may be computed as exactly that.
SATURATION = 2

_Row = tuple[Floats, float]
"""The coefficients and the offset of a margin."""


def class_labels(network: Network) -> tuple[Label, ...]:
    """The model's class names, or else indices. A regressor has none."""
    if network.joined or (network.outputs == 1 and network.head != "sigmoid"):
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


def predicted_class(network: Network, outputs: Floats) -> int:
    """The position of the class with the largest output."""
    if network.outputs == 1 and network.head == "sigmoid":
        return int(outputs[0] > 0.5)
    return int(np.argmax(outputs))


def untargeted(network: Network, index: int) -> Goal:
    """Some other class scores at least as high as this one."""
    leads, offset = _leads(network, index)
    return tuple(Conjunction(lead[None], np.full(1, offset), np.zeros(1, bool)) for lead in leads)


def targeted(network: Network, index: int) -> Goal:
    """This class scores at least as high as every other."""
    leads, offset = _leads(network, index)
    return (Conjunction(0.0 - leads, np.full(len(leads), 0.0 - offset), np.zeros(len(leads), bool)),)


def apply_head(network: Network, scores: Floats) -> Floats:
    """The model's outputs, for one vector of scores or a row per point."""
    if network.head == "identity":
        return scores
    if network.head == "tanh":
        return np.tanh(scores)
    logs: Floats = -np.logaddexp(0, -scores) if network.head.startswith("sigmoid") else scores
    if network.head not in ("sigmoid", "sigmoid_pair"):
        logs = logs - logs.max(axis=-1, keepdims=True)
        logs = logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))
    return logs if network.head == "log_softmax" else np.exp(logs)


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
    kind = "several output tensors" if network.joined else "one output"
    raise InputError(f"{network.name} has {kind} and no classes: state a goal, such as --goal 'Y_0 <= 0.5'")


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
    kept = np.ones(len(offset), bool)
    for k in np.flatnonzero(outputs.any(axis=1)):
        if network.head == "log_softmax" and sum(map(Fraction, outputs[k][outputs[k] != 0])) == 0:
            continue  # The normalising term cancels.
        if stated.inputs is not None and stated.inputs[k].any():
            raise _not_linear(network)
        row = _lower_row(network, outputs[k], float(offset[k]), bool(stated.strict[k]))
        if row is False:
            return None
        if row is True:
            kept[k] = False
        else:
            outputs[k], offset[k] = row
    inputs = None if stated.inputs is None else stated.inputs[kept]
    return Conjunction(outputs[kept], offset[kept], stated.strict[kept], inputs)


def _lower_row(network: Network, row: Floats, offset: float, strict: bool) -> _Row | bool:
    """row @ y + offset <= 0 on the scores, or its truth where that does not depend on them."""
    head, used = network.head, np.flatnonzero(row)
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
    raise _not_linear(network)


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


def _not_linear(network: Network) -> InputError:
    head = network.head.replace("_", " ")
    return InputError(
        f"{network.name} ends in a {head}, under which this condition on its outputs is not linear: "
        "compare one output with another, or export the model without that head"
    )
