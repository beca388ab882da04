"""From a model to a checked network."""

from contextlib import suppress
from dataclasses import dataclass
from math import prod
from operator import itemgetter
from os import PathLike
from pathlib import Path

import numpy as np
from onnx import helper

from milpverify.errors import InputError
from milpverify.formats.onnx.agreement import check_agreement
from milpverify.formats.onnx.batches import first_item
from milpverify.formats.onnx.files import read_model
from milpverify.formats.onnx.limits import Refusal, check_shape
from milpverify.formats.onnx.outputs import Choice, ChosenOutputs, choose, expose, to_trace
from milpverify.formats.onnx.protos import FLOAT_TYPES, pb
from milpverify.formats.onnx.tape import Tape
from milpverify.formats.onnx.tracing import Interpreter
from milpverify.formats.onnx.versions import stamp_for_runtime
from milpverify.network.execution import RoundedGraph
from milpverify.network.graph import Graph
from milpverify.network.model import Feed, Network, Source

# Messages quote the file, whose names and whose errors in onnxruntime can be of any length.
_LONGEST_REASON = 500

# Up to this size, tracing every item of a fixed batch takes a fraction of a second.
WHOLE_BATCH_CONNECTIONS = 4_000_000


def load_network(
    source: str | PathLike[str] | bytes | pb.ModelProto,
    output: str | None = None,
    every: bool = False,
    name: str | None = None,
) -> Network:
    """Read an ONNX model, gzipped or not, and check our reading of it against onnxruntime.

    The network's outputs are the named `output`, or `every` float output, or else the class scores.
    """
    given = Path(source) if isinstance(source, str | PathLike) else source
    name = name or (str(given) if isinstance(given, Path) else "the model")
    try:
        model = read_model(given)
        return _Loader(model, name, _feeds(model.graph), Choice(output, every)).load()
    except Refusal as refusal:
        reason = "".join(c if c.isprintable() else " " for c in str(refusal)[:_LONGEST_REASON])
        raise InputError(f"{name}: {reason.strip()}") from refusal


def _feeds(graph: pb.GraphProto) -> tuple[Feed, ...]:
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {tensor.values.name for tensor in graph.sparse_initializer}
    feeds = tuple(_feed(value) for value in graph.input if value.name not in constants)
    if not feeds:
        raise Refusal("it has no input")
    check_shape([sum(prod(feed.shape) for feed in feeds)])
    return feeds


def _feed(value: pb.ValueInfoProto) -> Feed:
    tensor = value.type.tensor_type
    if tensor.elem_type not in FLOAT_TYPES:
        kinds = {number: word.lower() for word, number in pb.TensorProto.DataType.items()}
        kind = kinds.get(tensor.elem_type)
        raise Refusal(f"its input {value.name!r} is of type {kind}, and must be float16, float32 or float64")
    if not tensor.HasField("shape"):
        raise Refusal(f"its input {value.name!r} has no shape: export it with one")
    dims = tensor.shape.dim
    for axis, dim in enumerate(dims):
        if axis and dim.dim_value <= 0 and "batch" not in dim.dim_param.lower() and dim.dim_param != "N":
            raise Refusal(f"axis {axis} of its input {value.name!r} has no fixed size: export it with one")
    shape = check_shape(max(dim.dim_value, 1) for dim in dims)
    return Feed(value.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))


@dataclass(frozen=True)
class _Loader:
    model: pb.ModelProto
    name: str
    feeds: tuple[Feed, ...]
    choice: Choice

    def load(self) -> Network:
        feeds = self.feeds
        leading = {feed.shape[0] if len(feed.shape) > 1 else 1 for feed in feeds}
        batch = leading.pop() if len(leading) == 1 else 1
        if batch > 1:
            # The first axis may be a batch. Tracing all of it proves that its items do not mix. Where that
            # is too dear, one item is traced, and the check against onnxruntime has to show it.
            with suppress(Refusal):
                tape, scores = self._trace(batch)
                connections = tape.connections + tape.convolved
                if connections * batch > WHOLE_BATCH_CONNECTIONS or len(scores.tensors) > 1:
                    return self._checked(tape, tape.graph, scores, batch)
        tape, scores = self._trace(1, batch)
        shape = scores.joined.shape
        if batch > 1 and shape[:1] == (batch,) and len(scores.tensors) == 1:
            sizes = (*(prod(feed.shape) for feed in feeds), prod(shape))
            first = [np.arange(size) < size // batch for size in sizes]
            if item := first_item(tape.graph, np.concatenate(first[:-1]), first[-1]):
                with suppress(Refusal):
                    return self._checked(tape, item, scores, batch)
        return self._checked(tape, tape.graph, scores, 1)

    def _trace(self, batch: int, items: int = 1, notes_rounding: bool = False) -> tuple[Tape, ChosenOutputs]:
        """Trace the model with the first axis of each input divided by `batch`. `items` is its new length."""
        sizes = [prod(feed.shape) // batch for feed in self.feeds]
        tape, inputs = Tape(sum(sizes), batch, notes_rounding), {}
        for feed, size, stop in zip(self.feeds, sizes, np.cumsum(sizes), strict=True):
            shape = (1, *feed.shape[1:]) if batch > 1 else feed.shape
            inputs[feed.name] = tape.input.moved(itemgetter(slice(stop - size, stop))).reshape(*shape)
            tape.computes_in(feed.dtype)
        names = to_trace(self.model, self.choice)
        values = Interpreter(self.model, tape).outputs(inputs, names)
        scores = choose(self.model, dict(zip(names, values, strict=True)), self.choice, items)
        if not all(value.scores.size for value in scores.tensors.values()):
            raise Refusal("its output is empty")
        tape.label = next(iter(scores.tensors)), "Output"
        tape.graph.output = tape.node(scores.joined)
        return tape, scores

    def _checked(self, tape: Tape, graph: Graph, scores: ChosenOutputs, batch: int) -> Network:
        replayed = pb.ModelProto()
        replayed.CopyFrom(self.model)
        stamp_for_runtime(replayed)
        output_name = expose(replayed, scores, batch)
        shapes, outputs = [feed.shape for feed in self.feeds], graph[graph.output].size
        source = None
        if len(self.model.graph.output) > 1:
            source = Source(self.model.SerializeToString(), scores.others, self.choice.name is not None)
        network = Network(
            name=self.name,
            graph=graph,
            tensors=scores.outputs(outputs),
            dtype=min((feed.dtype for feed in self.feeds), key=lambda dtype: dtype.itemsize),
            input_shapes=tuple(dims[1:] if len(dims) > 1 and dims[0] == batch else dims for dims in shapes),
            class_names=scores.names,
            onnx=replayed.SerializeToString(),
            output_name=output_name,
            feeds=self.feeds,
            batch=batch,
            epsilon=float(tape.precision.eps),
            source=source,
            rounding=self._rounding(tape, scores, batch, outputs) if tape.precision.bits < 32 else None,
        )
        check_agreement(network, scores.label)
        return network

    def _rounding(self, plain: Tape, scores: ChosenOutputs, batch: int, outputs: int) -> RoundedGraph:
        """Trace the model again as `plain` did, but with every result that it rounds as a node."""
        items = batch // plain.batch
        sizes = [prod(feed.shape) // batch for feed in self.feeds]
        blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        inputs = np.concatenate([np.tile(block, items) for block in blocks])
        # Rounding can make the branches of a Where miss each other, and the model is then refused here.
        with suppress(Refusal):
            tape, again = self._trace(plain.batch, items, notes_rounding=True)
            if list(again.tensors) == list(scores.tensors):
                return RoundedGraph(tape.graph, frozenset(tape.rounded), inputs, outputs)
        return RoundedGraph(None, frozenset(), inputs, outputs)
