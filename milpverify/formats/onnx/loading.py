"""From a model to a checked network."""

from contextlib import suppress
from math import prod
from operator import itemgetter
from os import PathLike
from pathlib import Path

import numpy as np

from milpverify.errors import InputError
from milpverify.formats.onnx.agreement import check_agreement
from milpverify.formats.onnx.batches import first_item
from milpverify.formats.onnx.files import read_model
from milpverify.formats.onnx.limits import Refusal, check_shape
from milpverify.formats.onnx.outputs import Scores, choose, expose
from milpverify.formats.onnx.protos import FLOAT_TYPES, dtype_of, pb
from milpverify.formats.onnx.tape import Tape
from milpverify.formats.onnx.tracing import Tracer
from milpverify.formats.onnx.versions import stamp_for_runtime
from milpverify.network.graph import Graph
from milpverify.network.model import Feed, Network

# Messages quote the file, whose names and whose errors in onnxruntime can be of any length.
_LONGEST_REASON = 500

# Up to this size, tracing every item of a fixed batch takes a fraction of a second.
WHOLE_BATCH_CONNECTIONS = 4_000_000


def load_network(source: str | PathLike[str] | bytes | pb.ModelProto) -> Network:
    """Read an ONNX model, gzipped or not, and check our reading of it against onnxruntime."""
    given = Path(source) if isinstance(source, str | PathLike) else source
    name = str(given) if isinstance(given, Path) else "the model"
    try:
        return _load(read_model(given), name)
    except Refusal as refusal:
        reason = "".join(c if c.isprintable() else " " for c in str(refusal)[:_LONGEST_REASON])
        raise InputError(f"{name}: {reason.strip()}") from refusal


def _load(model: pb.ModelProto, name: str) -> Network:
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    feeds = tuple(_feed(value) for value in graph.input if value.name not in constants)
    if not feeds:
        raise Refusal("it has no input")
    check_shape([sum(prod(feed.shape) for feed in feeds)])
    leading = {feed.shape[0] if len(feed.shape) > 1 else 1 for feed in feeds}
    batch = leading.pop() if len(leading) == 1 else 1
    if batch > 1:
        # The first axis may be a batch. Tracing all of it proves that its items do not mix. Where that
        # is too dear, one item is traced, and the check against onnxruntime has to show it.
        with suppress(Refusal):
            tape, scores = _trace(model, feeds, batch)
            if tape.connections * batch > WHOLE_BATCH_CONNECTIONS or len(scores.tensors) > 1:
                return _checked(model, name, feeds, tape, tape.graph, scores, batch)
    tape, scores = _trace(model, feeds, 1)
    shape = scores.value.scores.shape
    if batch > 1 and shape[:1] == (batch,) and len(scores.tensors) == 1:
        first = [
            np.arange(size) < size // batch for size in (*(prod(feed.shape) for feed in feeds), prod(shape))
        ]
        if item := first_item(tape.graph, np.concatenate(first[:-1]), first[-1]):
            with suppress(Refusal):
                return _checked(model, name, feeds, tape, item, scores, batch)
    return _checked(model, name, feeds, tape, tape.graph, scores, 1)


def _feed(value: pb.ValueInfoProto) -> Feed:
    tensor = value.type.tensor_type
    if tensor.elem_type not in FLOAT_TYPES:
        kind = {number: word.lower() for word, number in pb.TensorProto.DataType.items()}.get(
            tensor.elem_type
        )
        raise Refusal(f"its input {value.name!r} is of type {kind}, and must be float16, float32 or float64")
    if not tensor.HasField("shape"):
        raise Refusal(f"its input {value.name!r} has no shape: export it with one")
    dims = tensor.shape.dim
    for axis, dim in enumerate(dims):
        if axis and dim.dim_value <= 0 and "batch" not in dim.dim_param.lower() and dim.dim_param != "N":
            raise Refusal(f"axis {axis} of its input {value.name!r} has no fixed size: export it with one")
    shape = check_shape(max(dim.dim_value, 1) for dim in dims)
    return Feed(value.name, shape, dtype_of(tensor.elem_type))


def _trace(model: pb.ModelProto, feeds: tuple[Feed, ...], batch: int) -> tuple[Tape, Scores]:
    """Trace the model with the first axis of each input divided by `batch`."""
    sizes = [prod(feed.shape) // batch for feed in feeds]
    tape, inputs = Tape(sum(sizes), batch), {}
    for feed, size, stop in zip(feeds, sizes, np.cumsum(sizes), strict=True):
        shape = (1, *feed.shape[1:]) if batch > 1 else feed.shape
        inputs[feed.name] = tape.input.moved(itemgetter(slice(stop - size, stop))).reshape(*shape)
        tape.computes_in(feed.dtype)
    scores = choose(model, Tracer(model, tape).outputs(inputs))
    if not scores.value.scores.size:
        raise Refusal("its output is empty")
    tape.label = scores.tensors[0], "Output"
    tape.graph.output = tape.node(scores.value.scores)
    return tape, scores


def _checked(
    model: pb.ModelProto,
    name: str,
    feeds: tuple[Feed, ...],
    tape: Tape,
    graph: Graph,
    scores: Scores,
    batch: int,
) -> Network:
    value, outputs = scores.value, graph[graph.output].size
    if value.classes and (value.classes != outputs or outputs == 1):
        raise Refusal(
            f"its head chooses among {value.classes} of its {outputs} outputs, not among two or more"
        )
    replayed = pb.ModelProto()
    replayed.CopyFrom(model)
    stamp_for_runtime(replayed)
    output_name = expose(replayed, scores, batch)
    shapes = [feed.shape for feed in feeds]
    network = Network(
        name=name,
        graph=graph,
        head="sigmoid" if value.head == "sigmoid_pair" and outputs != 2 else value.head,
        dtype=min((feed.dtype for feed in feeds), key=lambda dtype: dtype.itemsize),
        input_shapes=tuple(shape[1:] if len(shape) > 1 and shape[0] == batch else shape for shape in shapes),
        class_names=scores.names,
        onnx=replayed.SerializeToString(),
        output_name=output_name,
        feeds=feeds,
        batch=batch,
        epsilon=float(tape.precision.eps),
        joined=len(scores.tensors) > 1,
    )
    check_agreement(network, scores.label)
    return network
