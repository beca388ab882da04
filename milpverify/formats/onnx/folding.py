"""Operators on constants. The common ones are computed here, and all others by onnxruntime."""

from typing import Any

import numpy as np
from onnx import defs, helper, numpy_helper, shape_inference

from milpverify.formats.onnx.calls import Call, operator
from milpverify.formats.onnx.limits import Refusal, check_shape
from milpverify.formats.onnx.tape import Array, Comparison, Variable, common_shape
from milpverify.formats.onnx.versions import stamp_for_runtime
from milpverify.witness.runtime import open_session

_RANDOM = ("Bernoulli", "Multinomial", "Random")
"""The names of all random operators start with one of these."""

# Shape inference cannot size these operators' results, but they are at most a few times their input.
_SELECTING = {"Compress", "NonZero", "Unique"}

# Inputs of up to this many values may be shapes, scales or counts, so shape inference is given them.
_SHORT = 64


def evaluate(call: Call, inputs: list[Array | None]) -> tuple[Array, ...]:
    """Run the call's node on constants in onnxruntime."""
    if call.kind.startswith(_RANDOM):
        raise Refusal("it is random")
    names = ["" if value is None else f"in{k}" for k, value in enumerate(inputs)]
    feeds = {name: np.asarray(value, order="C") for name, value in zip(names, inputs, strict=True) if name}
    outputs = [f"out{k}" for k in range(len(call.node.output))]
    node = helper.make_node(call.kind, names, outputs, domain=call.node.domain)
    node.attribute.extend(call.node.attribute)
    types = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in feeds.items()}
    declared = [helper.make_tensor_value_info(name, types[name], feeds[name].shape) for name in feeds]
    opsets = [helper.make_opsetid(*item) for item in call.opsets.items()]
    results = shape_inference.infer_node_outputs(
        defs.get_schema(node.op_type, call.opsets.get(node.domain, call.opset), node.domain),
        node,
        {value.name: value.type for value in declared},
        {name: numpy_helper.from_array(value) for name, value in feeds.items() if value.size <= _SHORT},
        opset_imports=opsets,
    )
    for name in outputs:
        result = results[name].tensor_type
        known = result.HasField("shape") and all(dim.HasField("dim_value") for dim in result.shape.dim)
        if not known and node.op_type not in _SELECTING:
            raise Refusal("the size of its result cannot be told in advance")
        check_shape(dim.dim_value for dim in result.shape.dim)
    graph = helper.make_graph([node], "fold", declared, [*map(helper.make_empty_tensor_value_info, outputs)])
    model = helper.make_model(graph, opset_imports=opsets)
    stamp_for_runtime(model)
    return tuple(open_session(model.SerializeToString()).run(None, feeds))


@operator("Constant", folds=True)
def _constant(call: Call) -> Array:
    ((name, value),) = call.attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


@operator("ConstantOfShape", folds=True)
def _constant_of_shape(call: Call) -> Array:
    value = call.get("value", np.zeros(1, np.float32))
    return np.full(check_shape(call.constant(0)), value.reshape(()))


@operator("Shape", folds=True)
def _shape(call: Call) -> Array:
    return np.array(call.tensor().shape[call.get("start", 0) : call.get("end")], np.int64)


@operator("Size", folds=True)
def _size(call: Call) -> Array:
    return np.array(call.tensor().size, np.int64)


@operator("Cast", "CastLike", folds=True)
def _cast(call: Call) -> Any:
    if isinstance(call.inputs[0], Comparison):  # a mask of zeros and ones
        return call.inputs[0]
    x = call.tensor()
    if call.kind == "Cast":
        dtype = helper.tensor_dtype_to_np_dtype(call.get("to"))
    else:
        dtype = getattr(call.tensor(1), "dtype", call.tape.precision.dtype)
    if not isinstance(x, Variable):
        return x.astype(dtype)
    if dtype not in (np.float16, np.float32, np.float64):
        raise Refusal(f"rounding to {dtype} is not piecewise linear")
    call.tape.computes_in(dtype)
    return x


@operator("Equal", "Range", folds=True)
def _shape_arithmetic(call: Call) -> Array:
    """What exporters compute shapes with, besides sums and products."""
    if call.kind == "Equal":
        common_shape(*call.tensors())
        return np.asarray(call.constant(0) == call.constant(1))
    start, limit, step = (call.constant(k) for k in range(3))
    (count,) = check_shape([np.ceil((limit.item() - start.item()) / step.item())])
    return np.asarray(start + np.arange(count) * step, start.dtype)
