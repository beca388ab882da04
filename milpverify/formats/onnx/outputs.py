"""Which of a model's outputs are its scores."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from milpverify.formats.onnx.classifiers import Derived, Headed, HiddenHead, Labelled, headed, is_pair
from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.protos import pb
from milpverify.formats.onnx.tape import Variable, concatenate
from milpverify.formats.onnx.tracing import NodeRefusal, needed
from milpverify.network.model import Label


class Scores(NamedTuple):
    """`tensors` hold the outputs, and `label` names the tensor of predicted labels if there is one."""

    value: Headed
    tensors: list[str]
    names: tuple[Label, ...] = ()
    label: str = ""


def choose(model: pb.ModelProto, values: list[Any]) -> Scores:
    """The output behind the labels, or the one softmax, or the one computed from all others; else all."""
    outputs = dict(zip((output.name for output in model.graph.output), values, strict=True))
    numeric = {name: headed(x) for name, x in outputs.items() if isinstance(x, Variable | Headed)}
    labelled = {name: x for name, x in outputs.items() if isinstance(x, Labelled)}
    if labelled:
        return _under_labels(model, numeric, labelled)
    distinct: dict[str, Headed] = {}
    for name, value in numeric.items():
        if not any(value.scores.same(other.scores) for other in distinct.values()):
            distinct[name] = value
    normalised = [name for name, value in numeric.items() if value.classes]
    if len(distinct) > 1:
        last = (
            normalised
            if len(normalised) == 1
            else [name for name in distinct if _follows(model, name, distinct)]
        )
        distinct = {name: numeric[name] for name in last} or distinct
    if not distinct:
        if derived := next((x for x in values if isinstance(x, Derived)), None):
            raise NodeRefusal(derived.value.origin, HiddenHead(derived.value.origin))
        raise Refusal("none of its outputs is a continuous function of its input")
    if len(distinct) == 1:
        return Scores(_paired(*distinct.values()), list(distinct))
    if any(value.head != "identity" for value in numeric.values()):
        raise Refusal(f"it has several heads ({', '.join(map(repr, numeric))}): export it with one output")
    joined = concatenate([value.scores.reshape(-1) for value in numeric.values()], 0)
    return Scores(headed(joined), list(numeric))


def _follows(model: pb.ModelProto, name: str, others: Iterable[str]) -> bool:
    return {output for node in needed(model.graph.node, [name]) for output in node.output}.issuperset(others)


def _paired(value: Headed) -> Headed:
    return replace(value, head="sigmoid_pair") if value.head == "sigmoid" and is_pair(value.scores) else value


def _under_labels(model: pb.ModelProto, numeric: dict[str, Headed], labelled: dict[str, Labelled]) -> Scores:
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
    return Scores(value, [tensor], () if names == tuple(range(len(names))) else names, label)


def expose(model: pb.ModelProto, scores: Scores, batch: int) -> str:
    """Cut the model down to one output of scores, and that of labels. Return the name of the first."""
    graph, (name, *others) = model.graph, scores.tensors
    if others:
        name = "+".join(scores.tensors)
        flat = [f"{name}:{k}" for k in range(len(scores.tensors))]
        for source, target in zip(scores.tensors, flat, strict=True):
            node = graph.node.add(op_type="Flatten", input=[source], output=[target])
            node.attribute.add(name="axis", type=pb.AttributeProto.INT, i=int(batch > 1))
        node = graph.node.add(op_type="Concat", input=flat, output=[name])
        node.attribute.add(name="axis", type=pb.AttributeProto.INT, i=1)
    wanted = [name, scores.label] if scores.label else [name]
    if wanted != [output.name for output in graph.output]:
        # What is left out may be something that onnxruntime cannot run, such as a ZipMap of float64.
        nodes = needed(graph.node, wanted)
        del graph.node[:], graph.output[:]
        graph.node.extend(nodes)
        graph.output.extend(pb.ValueInfoProto(name=output) for output in wanted)
    return name
