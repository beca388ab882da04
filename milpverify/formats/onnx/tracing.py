"""Running a model's nodes on symbolic tensors, through functions, branches and loops."""

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from milpverify.formats.onnx import elementwise, layout, products, recurrent, resizing, sorting, windows  # noqa: F401
from milpverify.formats.onnx.calls import ML, OPERATORS, Call
from milpverify.formats.onnx.classifiers import Derived, Headed, HiddenHead, Labelled, after_head
from milpverify.formats.onnx.folding import evaluate
from milpverify.formats.onnx.limits import MAX_NESTING, MAX_NODES, MAX_VALUES, Refusal, check
from milpverify.formats.onnx.protos import attribute_value, pb, to_array
from milpverify.formats.onnx.tape import Tape, Variable, stack

Values: TypeAlias = MutableMapping[str, Any]

EXACT = {
    "Abs", "Concat", "Flatten", "Gather", "Identity", "MaxPool", "Neg", "Pad", "Relu", "Reshape", "Slice",
    "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
"""Common operators whose results are not rounded. To count any other as rounded is safe."""


class NodeRefusal(Refusal):
    """A refusal that already names its node."""

    def __init__(self, label: tuple[str, str], reason: object) -> None:
        super().__init__(f"operator {label[1]} at node {label[0]!r}: {reason}")


@dataclass(frozen=True)
class _Scope:
    """The opsets in force, and the attributes that the enclosing function was called with."""

    opsets: dict[str, int]
    arguments: dict[str, pb.AttributeProto] = field(default_factory=dict)
    depth: int = 0


def _opsets(imports: Iterable[pb.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _reads(node: pb.NodeProto) -> set[str]:
    """The names that a node uses, with those that its subgraphs use."""
    names = set(node.input)
    for attribute in node.attribute:
        if attribute.type == pb.AttributeProto.GRAPH:
            names.update(*map(_reads, attribute.g.node), (value.name for value in attribute.g.output))
    return names - {""}


def needed(nodes: Sequence[pb.NodeProto], outputs: Iterable[str]) -> list[pb.NodeProto]:
    """The nodes that the outputs depend on, each after those that it reads."""
    nodes = list(nodes)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    sources: dict[int, list[int]] = {}
    waiting = [makers[name] for name in outputs if name in makers]
    while waiting:
        if (index := waiting.pop()) not in sources:
            sources[index] = [makers[name] for name in _reads(nodes[index]) if name in makers]
            waiting += sources[index]
    if all(source < index for index, earlier in sources.items() for source in earlier):
        return [nodes[index] for index in sorted(sources)]
    try:
        order = TopologicalSorter({index: sorted(sources[index]) for index in sorted(sources)}).static_order()
        return [nodes[index] for index in order]
    except CycleError:
        raise Refusal("its nodes form a cycle") from None


class Interpreter:
    """Runs a model on the symbolic tensors of a tape, which records the graph that it computes."""

    def __init__(self, model: pb.ModelProto, tape: Tape) -> None:
        self.model, self.tape = model, tape
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.nodes = self.values = 0

    def outputs(self, inputs: Values, names: Sequence[str] | None = None) -> list[Any]:
        """The value of each of these outputs of the model, or of all."""
        with np.errstate(all="ignore"):  # The tape refuses what is not finite.
            return self._graph(self.model.graph, inputs, _Scope(_opsets(self.model.opset_import)), names)

    def _graph(
        self, graph: pb.GraphProto, values: Values, scope: _Scope, names: Sequence[str] | None = None
    ) -> list[Any]:
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            name = getattr(tensor, "values", tensor).name
            try:
                values[name] = to_array(tensor)
            except (ValueError, TypeError, KeyError, IndexError):
                raise Refusal(f"its weights {name!r} are damaged") from None
        return self._run(graph.node, names or [value.name for value in graph.output], values, scope)

    def _run(
        self, nodes: Sequence[pb.NodeProto], outputs: Sequence[str], values: Values, scope: _Scope
    ) -> list[Any]:
        check(scope.depth, MAX_NESTING, "levels of nested functions, branches and loops")
        check(len(nodes), MAX_NODES, "operators")
        self._count(())
        for node in needed(nodes, outputs):
            label = node.name or next(filter(None, node.output)), node.op_type
            try:
                results = self._node(node, label, values, scope)
                results = results if isinstance(results, tuple) else (results,)
                self._count(results)
            except NodeRefusal:
                raise
            except HiddenHead as refusal:
                raise NodeRefusal(refusal.origin, refusal) from None
            except Refusal as refusal:
                raise NodeRefusal(label, refusal) from None
            except Exception as error:  # NumPy, onnx and onnxruntime each reject a malformed node their way.
                raise NodeRefusal(label, f"its inputs or attributes are invalid ({error})") from error
            values.update(zip(node.output, results, strict=False))
            values.update({name: _Missing(label) for name in node.output[len(results) :]})
        return [_look_up(values, name) for name in outputs]

    def _count(self, results: tuple[Any, ...]) -> None:
        self.nodes += 1
        check(self.nodes, MAX_NODES, "operators")
        self.values += sum(x.size for x in results if isinstance(x, Variable | np.ndarray))
        check(self.values, MAX_VALUES, "computed values")

    def _node(self, node: pb.NodeProto, label: tuple[str, str], values: Values, scope: _Scope) -> Any:
        inputs = [_look_up(values, name) if name else None for name in node.input]
        if scope.depth or node.domain == "ai.onnx":
            node = _resolved(node, scope)
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            arguments = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
            inner = _Scope(scope.opsets | _opsets(function.opset_import), arguments, scope.depth + 1)
            bound = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
            return tuple(self._run(function.node, function.output, bound, inner))
        attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
        call = Call(node, inputs, attributes, scope.opsets, self.tape)
        self.tape.label = label
        if not node.domain and call.kind in ("If", "Loop", "Scan"):
            control = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[call.kind]
            return tuple(control(call, values, replace(scope, depth=scope.depth + 1)))
        if any(isinstance(value, Derived | Headed | Labelled) for value in inputs):
            return after_head(call)
        known = OPERATORS.get((node.domain, call.kind))
        constant = all(value is None or isinstance(value, np.ndarray) for value in inputs)
        if known and (known.folds or not constant):
            result = known.handler(call)
            is_rounded = isinstance(result, Variable) and call.kind not in EXACT
            return self.tape.round(result) if is_rounded else result
        if constant and node.domain in ("", ML):
            return evaluate(call, inputs)
        raise Refusal("it is not supported; only piecewise-linear operators are")

    def _body(self, graph: pb.GraphProto, inputs: list[Any], values: Values, scope: _Scope) -> list[Any]:
        bound = {declared.name: value for declared, value in zip(graph.input, inputs, strict=True)}
        return self._graph(graph, ChainMap(bound, values), scope)

    def _branch(self, call: Call, values: Values, scope: _Scope) -> list[Any]:
        taken = "then_branch" if _decided(call.inputs[0]) else "else_branch"
        return self._body(call.get(taken), [], values, scope)

    def _loop(self, call: Call, values: Values, scope: _Scope) -> list[Any]:
        trips, going = call.constant(0, np.inf).item(), call.constant(1, True)
        state, collected = call.inputs[2:], []
        for trip in count():
            if trip >= trips or not _decided(going):
                break
            test, *results = self._body(call.get("body"), [np.array(trip), going, *state], values, scope)
            going = test if call.has(1) else going
            collected.append(results[len(state) :])
            state = results[: len(state)]
        return [*state, *(stack(list(column), 0) for column in zip(*collected, strict=True))]

    def _scan(self, call: Call, values: Values, scope: _Scope) -> list[Any]:
        def settings(side: str, size: int) -> Iterable[tuple[int, int]]:
            axes, backward = (call.get(f"scan_{side}_{of}") or [0] * size for of in ("axes", "directions"))
            return zip(axes, (-1 if flag else 1 for flag in backward), strict=True)

        tensors, scanned = call.tensors(), call.get("num_scan_inputs")
        state, collected = tensors[:-scanned], []
        sources = list(zip(tensors[-scanned:], settings("input", scanned), strict=True))
        for k in range(sources[0][0].shape[sources[0][1][0]]):
            items = [layout.take(x, k if step > 0 else -1 - k, axis) for x, (axis, step) in sources]
            results = self._body(call.get("body"), [*state, *items], values, scope)
            collected.append(results[len(state) :])
            state = results[: len(state)]
        columns = zip(zip(*collected, strict=True), settings("output", len(collected[0])), strict=True)
        return [*state, *(stack(list(column[::step]), axis) for column, (axis, step) in columns)]


@dataclass(frozen=True)
class _Missing:
    """An optional output that is no piecewise-linear function, such as the indices of a MaxPool."""

    label: tuple[str, str]


def _look_up(values: Values, name: str) -> Any:
    if name not in values:
        raise Refusal(f"nothing in the model computes {name!r}")
    if isinstance(value := values[name], _Missing):
        raise NodeRefusal(value.label, f"its output {name!r} is not piecewise linear")
    return value


def _decided(condition: Any) -> bool:
    if not isinstance(condition, np.ndarray):
        raise Refusal("its condition depends on the model's input")
    return bool(condition.item())


def _resolved(node: pb.NodeProto, scope: _Scope) -> pb.NodeProto:
    """The node with the enclosing function's arguments in place of references to them."""
    copy = pb.NodeProto(op_type=node.op_type, overload=node.overload, input=node.input, output=node.output)
    copy.domain = "" if node.domain == "ai.onnx" else node.domain
    for attribute in node.attribute:
        if value := scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            copy.attribute.append(value)
            copy.attribute[-1].name = attribute.name
    return copy
