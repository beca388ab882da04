"""The end of a classifier: a head on the scores, and the labels that are read off them."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from milpverify.formats.onnx.calls import ML, OPERATORS, Call, operator
from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.tape import Variable, concatenate
from milpverify.network.model import Head, Label

_KEEP_ORDER = {"Cast", "CastLike", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_SELECT = {"ArrayFeatureExtractor", "Gather", "Slice", "Split", "Transpose"}
_DECIDE = {"Binarizer", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round"}
_POST_TRANSFORMS: dict[str, Head] = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


@dataclass(frozen=True, eq=False)
class Headed:
    """A head applied to scores. `classes` is the size of the axis that it normalises, if it does.

    `origin` is the name and kind of the node that applied it.
    """

    scores: Variable
    head: Head
    classes: int = 0
    origin: tuple[str, str] = ("", "")


@dataclass(frozen=True, eq=False)
class Labelled:
    """Labels chosen by, or attached to, the entries of the model's tensor named `tensor`."""

    value: Headed
    tensor: str
    names: tuple[Label, ...]


@dataclass(frozen=True, eq=False)
class Derived:
    """Something computed from a head's outputs that holds no scores of its own.

    It is a decision or a single column, or the sum of the outputs if `total` is set.
    """

    value: Headed
    total: bool = False


class HiddenHead(Refusal):
    """A head is followed by more of the network, so the head's node is the unsupported one."""

    def __init__(self, origin: tuple[str, str]) -> None:
        super().__init__("it is not piecewise linear, and is supported only as the model's last step")
        self.origin = origin


def headed(value: Any) -> Headed:
    if not isinstance(value, Variable | Headed):
        raise Refusal("its scores do not depend on the model's input")
    return value if isinstance(value, Headed) else Headed(value, "identity")


def is_pair(scores: Variable) -> bool:
    """Whether the last axis holds (-z, z)."""
    if scores.shape[-1:] != (2,):
        return False
    return scores.moved(lambda part: part[..., 0]).same(scores.moved(lambda part: part[..., 1]).scaled(-1.0))


def _class_count(x: Variable, axis: int) -> int:
    if prod(x.shape[axis:]) != x.shape[axis]:
        raise Refusal("it is supported only across all outputs of a sample")
    return x.shape[axis]


@operator("Softmax", "LogSoftmax")
def _softmax(call: Call) -> Headed:
    x = call.variable()
    # Before opset 13 it normalises over all axes from the given one on.
    axis = call.get("axis", 1 if call.opset < 13 else -1)
    classes = prod(x.shape[axis:]) if call.opset < 13 else _class_count(x, axis)
    return Headed(x, "softmax" if call.kind == "Softmax" else "log_softmax", classes, call.tape.label)


@operator("Sigmoid", "Tanh")
def _squash(call: Call) -> Headed:
    return Headed(call.variable(), "sigmoid" if call.kind == "Sigmoid" else "tanh", 0, call.tape.label)


@operator("ArgMax")
def _arg_max(call: Call) -> Labelled:
    value = headed(call.inputs[0])
    return Labelled(value, call.node.input[0], tuple(range(_class_count(value.scores, call.get("axis", 0)))))


def _names(call: Call) -> tuple[Label, ...]:
    return tuple(_listed(call, "classlabels"))


def _listed(call: Call, prefix: str) -> list[Any]:
    """The attribute that comes in one spelling for each type, such as `keys_strings` or `keys_int64s`."""
    found = (np.asarray(value, object) for name, value in call.attributes.items() if name.startswith(prefix))
    return next(list(values) for values in found if values.size)


@operator("ZipMap", domain=ML)
def _zip_map(call: Call) -> Labelled:
    return Labelled(headed(call.inputs[0]), call.node.input[0], _names(call))


def _linear(call: Call, weights: Any, bias: Any) -> Variable:
    call.tape.computes_in(np.float32)
    rows = -1, call.variable().shape[-1]
    return call.tape.dense(call.variable().reshape(*rows), np.reshape(weights, rows).T, np.array(bias))


def _post_transform(call: Call, scores: Variable) -> Any:
    name = call.get("post_transform", "NONE")
    if name not in _POST_TRANSFORMS:
        raise Refusal(f"its post_transform {name} is not supported")
    classes = scores.shape[-1] if name == "SOFTMAX" else 0
    return scores if name == "NONE" else Headed(scores, _POST_TRANSFORMS[name], classes, call.tape.label)


def _classified(call: Call, scores: Variable, names: tuple[Label, ...]) -> tuple[Labelled, Any]:
    if scores.shape[-1] == 1:
        scores = scores.scaled(np.array([-1.0, 1.0]))
    value = _post_transform(call, scores)
    return Labelled(headed(value), call.node.output[1], names), value


@operator("LinearClassifier", domain=ML)
def _linear_classifier(call: Call) -> tuple[Labelled, Any]:
    weights = np.reshape(call.get("coefficients"), (-1, call.variable().shape[-1]))
    bias = np.array(call.get("intercepts") or [0.0] * len(weights))
    if len(weights) == 2 and not weights.sum(axis=0).any() and not bias.sum():
        weights, bias = weights[1:], bias[1:]
    return _classified(call, _linear(call, weights, bias), _names(call))


@operator("LinearRegressor", domain=ML)
def _linear_regressor(call: Call) -> Any:
    return _post_transform(call, _linear(call, call.get("coefficients"), call.get("intercepts") or 0.0))


@operator("SVMClassifier", "SVMRegressor", domain=ML)
def _support_vectors(call: Call) -> Any:
    """With a linear kernel the support vectors add up to one row of weights."""
    if call.get("kernel_type", "LINEAR") != "LINEAR" or call.get("one_class") or call.get("prob_a"):
        raise Refusal("it is linear only with a linear kernel, and no probabilities or novelty detection")
    if call.kind == "SVMClassifier" and len(_names(call)) != 2:
        raise Refusal("with more than two classes it predicts by votes, which are not continuous")
    weights = np.array(call.get("coefficients"))
    if call.get("support_vectors"):
        weights = weights @ np.reshape(call.get("support_vectors"), (len(weights), -1))
    score = _linear(call, weights, call.get("rho")[0])
    if call.kind == "SVMRegressor":
        return _post_transform(call, score)
    # The outputs are (-score, score), and yet a positive score stands for the first label.
    return _classified(call, score, _names(call)[::-1])


def after_head(call: Call) -> Any:
    """An operator with a head or a label among its inputs."""
    if any(isinstance(value, Labelled) for value in call.inputs):
        return _relabel(call)
    if derived := next((value for value in call.inputs if isinstance(value, Derived)), None):
        if call.kind == "Div" and derived.total and call.inputs[0] is derived.value:
            return _shares(derived.value)
        if call.kind in _KEEP_ORDER:
            return Derived(derived.value)
        raise HiddenHead(derived.value.origin)
    value = next(value for value in call.inputs if isinstance(value, Headed))
    kind, inputs, head, scores = call.kind, call.inputs, value.head, value.scores
    if kind in ("ArgMax", "ZipMap"):
        return (_arg_max if kind == "ArgMax" else _zip_map)(call)
    if kind in _KEEP_ORDER or kind in ("Shape", "Size") or (kind in _SELECT and not value.classes):
        bare = replace(call, inputs=[scores if x is value else x for x in call.inputs])
        results = OPERATORS[call.node.domain, kind].handler(bare)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(replace(value, scores=x) if isinstance(x, Variable) else x for x in results)
    if kind == "Concat" and all(isinstance(x, Headed) and (x.head, x.classes) == (head, 0) for x in inputs):
        return replace(value, scores=concatenate([x.scores for x in inputs], call.get("axis")))
    if kind == "Sub" and head == "sigmoid" and isinstance(one := inputs[0], np.ndarray) and (one == 1).all():
        return replace(value, scores=scores.scaled(-np.ones(one.shape)))  # 1 - sigmoid(z) = sigmoid(-z)
    if kind == "Log" and head == "softmax":
        return replace(value, head="log_softmax")
    if kind == "Normalizer" and call.get("norm") == "L1":
        return _shares(value)
    if kind == "Abs" and head in ("sigmoid", "softmax"):
        return value
    sums_classes = kind == "ReduceSum" and call.numbers("axes", 1) in ([-1], [scores.ndim - 1])
    if sums_classes and call.get("keepdims", 1):
        return Derived(value, total=True)
    if kind in _DECIDE | _SELECT:
        return Derived(value)
    raise HiddenHead(value.origin)


def _shares(value: Headed) -> Headed:
    """The outputs divided by their sum."""
    if value.head == "softmax" or (value.head == "sigmoid" and is_pair(value.scores)):
        return value
    if value.head != "sigmoid":
        raise HiddenHead(value.origin)
    return replace(value, head="sigmoid_shares", classes=value.scores.shape[-1])


def _relabel(call: Call) -> Labelled:
    label: Labelled = next(value for value in call.inputs if isinstance(value, Labelled))
    if call.kind in _KEEP_ORDER:
        return label
    if call.kind in ("ArrayFeatureExtractor", "Gather") and isinstance(call.inputs[1], Labelled):
        return replace(label, names=tuple(call.constant(0).ravel()[np.array(label.names)].tolist()))
    if call.kind == "LabelEncoder":
        table = dict(zip(_listed(call, "keys"), _listed(call, "values"), strict=True))
        return replace(label, names=tuple(table[name] for name in label.names))
    raise Refusal("it computes with a predicted label, which is not continuous")
