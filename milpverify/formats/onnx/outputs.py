"""Which of a model's outputs a question is about."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from milpverify.formats.onnx.classifiers import Derived, Headed, HiddenHead, Labelled, headed, is_pair
from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.protos import FLOAT_TYPES, pb
from milpverify.formats.onnx.tape import Variable, concatenate, lift
from milpverify.formats.onnx.tracing import NodeRefusal, needed
from milpverify.network.model import Label, Output

# An output that ends in one of these operators, perhaps pooled, is a hidden layer's features if the model
# goes on to compute another output from it.
_RECTIFIERS = {"Relu", "LeakyRelu", "PRelu", "Clip", "MaxPool", "Tanh"}
_POOLING = {"AveragePool", "Dropout", "Flatten", "GlobalAveragePool", "GlobalMaxPool", "Identity", "Reshape"}


class Choice(NamedTuple):
    """The output of this `name`, or `every` float output in file order, or else the class scores."""

    name: str | None = None
    every: bool = False


class ChosenOutputs(NamedTuple):
    """The chosen tensors by name. `label` names the tensor of predicted labels if there is one.

    `others` are the names of all of the model's float outputs, chosen or not.
    """

    tensors: Mapping[str, Headed]
    names: tuple[Label, ...] = ()
    label: str = ""
    others: tuple[str, ...] = ()

    @property
    def joined(self) -> Variable:
        """The scores under the heads, end to end."""
        first, *rest = (value.scores for value in self.tensors.values())
        return concatenate([scores.reshape(-1) for scores in (first, *rest)], 0) if rest else first

    def outputs(self, total: int) -> tuple[Output, ...]:
        """Where each tensor lies among the `total` outputs of one item."""
        sizes = [value.scores.size for value in self.tensors.values()] if len(self.tensors) > 1 else [total]
        outputs = []
        for (name, value), size, stop in zip(self.tensors.items(), sizes, accumulate(sizes), strict=True):
            if value.classes and (value.classes != size or size == 1):
                chooses = f"its head chooses among {value.classes} of its {size} outputs"
                raise Refusal(f"{chooses}, not among two or more")
            head = "sigmoid" if value.head == "sigmoid_pair" and size != 2 else value.head
            outputs.append(Output(name, slice(stop - size, stop), head))
        return tuple(outputs)


def to_trace(model: pb.ModelProto, choice: Choice) -> list[str]:
    """The outputs to read. Beside one that the user named, the other float ones may be of any kind.

    A tensor within the model may be named too, and then nothing after it is read.
    """
    names = [output.name for output in model.graph.output]
    if choice.name is not None and choice.name not in names:
        if choice.name and any(choice.name in node.output for node in model.graph.node):
            return [choice.name]
        raise Refusal(f"it has no output {choice.name!r}: its outputs are {', '.join(map(repr, names))}")
    return [x.name for x in model.graph.output if choice.name in (None, x.name) or not _is_float(x)]


def choose(model: pb.ModelProto, outputs: dict[str, Any], choice: Choice, batch: int) -> ChosenOutputs:
    """The tensors that the choice means, given the value of each output that was traced."""
    numeric = {name: headed(x) for name, x in outputs.items() if isinstance(x, Variable | Headed)}
    labelled = {name: x for name, x in outputs.items() if isinstance(x, Labelled)}
    floats = tuple(x.name for x in model.graph.output if _is_float(x) or x.name in numeric)
    if choice.name is not None:
        scores = _named(model, choice.name, numeric, labelled)
    elif choice.every and len(floats) > 1:
        scores = _every(floats, outputs)
    elif labelled:
        scores = _under_labels(model, numeric, labelled)
        if choice.every and floats and floats[0] in numeric and floats[0] not in scores.tensors:
            scores = _every(floats, outputs)
    elif numeric:
        candidates = _may_be_classes(model, numeric, batch)
        scores = _every(tuple(candidates) if len(candidates) == 1 else floats, outputs)
    elif derived := next((x for x in outputs.values() if isinstance(x, Derived)), None):
        raise NodeRefusal(derived.value.origin, HiddenHead(derived.value.origin))
    else:
        raise Refusal("none of its outputs is a continuous function of its input")
    return scores._replace(others=floats)


def _is_float(output: pb.ValueInfoProto) -> bool:
    return output.type.tensor_type.elem_type in FLOAT_TYPES


def _every(names: tuple[str, ...], outputs: dict[str, Any]) -> ChosenOutputs:
    tensors = {}
    for name in names:
        value = lift(outputs[name]) if isinstance(outputs[name], np.ndarray) else outputs[name]
        if not isinstance(value, Variable | Headed):
            raise Refusal(f"its output {name!r} is not piecewise linear: choose another with --output")
        tensors[name] = _paired(headed(value))
    return ChosenOutputs(tensors)


def _named(
    model: pb.ModelProto, name: str, numeric: dict[str, Headed], labelled: dict[str, Labelled]
) -> ChosenOutputs:
    """One output, with the class names of any label that is read off the same scores."""
    if name not in numeric and name not in labelled:
        raise Refusal(f"its output {name!r} is no piecewise-linear function of its input")
    value = numeric[name] if name in numeric else labelled[name].value
    own = {key: x for key, x in labelled.items() if x.value.scores.same(value.scores)}
    chosen = {name: value} if name in numeric else {}
    return _under_labels(model, chosen, own) if own else _every((name,), chosen)


def _may_be_classes(model: pb.ModelProto, numeric: dict[str, Headed], batch: int) -> list[str]:
    """The outputs that can be the class scores. It is for the user to choose among several.

    The same scores with and without a head give the same classes, so the earlier output stands for both.
    """
    groups: dict[str, list[Headed]] = {}
    for name, value in numeric.items():
        first = next((key for key in groups if numeric[key].scores.same(value.scores)), name)
        groups.setdefault(first, []).append(value)
    normalised = [name for name, group in groups.items() if any(value.classes for value in group)]
    sources = {name: {x for node in needed(model.graph.node, [name]) for x in node.output} for name in groups}
    candidates = []
    for name, (value, *_) in groups.items():
        readers = [other for other in groups if other != name and name in sources[other]]
        is_feature = any(other in normalised or _is_rectified(model, name) for other in readers)
        is_scalar = value.head in ("identity", "tanh") and value.scores.size <= batch
        if not is_feature and not (is_scalar and normalised):
            candidates.append(name)
    return candidates


def _is_rectified(model: pb.ModelProto, name: str) -> bool:
    makers = {output: node for node in model.graph.node for output in node.output}
    while name in makers and makers[name].op_type in _POOLING:
        name = makers[name].input[0]
    return name in makers and makers[name].op_type in _RECTIFIERS


def _paired(value: Headed) -> Headed:
    return replace(value, head="sigmoid_pair") if value.head == "sigmoid" and is_pair(value.scores) else value


def _under_labels(
    model: pb.ModelProto, numeric: dict[str, Headed], labelled: dict[str, Labelled]
) -> ChosenOutputs:
    tensors = {output.name for output in model.graph.output if not output.type.HasField("sequence_type")}
    label = next((name for name in labelled if name in tensors), "")
    first = labelled[label] if label else next(iter(labelled.values()))
    if not all(x.value.scores.same(first.value.scores) for x in labelled.values()):
        raise Refusal(f"it predicts several labels ({', '.join(map(repr, labelled))}): export it with one")
    maps = [(x.tensor, x.value) for name, x in labelled.items() if name not in tensors]
    candidates = [*numeric.items(), *maps, (first.tensor, first.value)]
    tensor, value = next(item for item in candidates if item[1].scores.same(first.value.scores))
    names = tuple(int(x) if not isinstance(x, str) and x == int(x) else str(x) for x in first.names)
    if len(set(names)) < len(names):
        raise Refusal("two of its classes have the same label")
    value = replace(_paired(value), classes=value.classes or len(names))
    return ChosenOutputs({tensor: value}, () if names == tuple(range(len(names))) else names, label)


def expose(model: pb.ModelProto, scores: ChosenOutputs, batch: int) -> str:
    """Cut the model down to one output of scores, and that of labels. Return the name of the first."""
    graph, (name, *others) = model.graph, scores.tensors
    if others:
        name = "+".join(scores.tensors)
        flat = [f"{name}:{k}" for k in range(len(scores.tensors))]
        for source, target in zip(scores.tensors, flat, strict=True):
            graph.node.append(pb.helper.make_node("Flatten", [source], [target], axis=int(batch > 1)))
        graph.node.append(pb.helper.make_node("Concat", flat, [name], axis=1))
    wanted = [name, scores.label] if scores.label else [name]
    if wanted != [output.name for output in graph.output]:
        # What is left out may be something that onnxruntime cannot run, such as a ZipMap of float64.
        nodes = needed(graph.node, wanted)
        del graph.node[:], graph.output[:]
        graph.node.extend(nodes)
        graph.output.extend(pb.ValueInfoProto(name=output) for output in wanted)
    return name
