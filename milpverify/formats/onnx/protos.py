"""ONNX's protobuf messages, and their contents as Python and NumPy values.

Importing the `onnx` package takes about as long as the rest of an easy query, nearly all of it to register
exotic number types with NumPy. Its message classes need none of that, so their module is loaded alone.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from milpverify.formats.onnx.limits import check_shape
from milpverify.formats.onnx.tape import Array


def _messages() -> Any:
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        import onnx

        return onnx
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _messages()

__all__ = ["FLOAT_TYPES", "attribute_value", "dtype_of", "pb", "to_array"]

FLOAT_TYPES = pb.TensorProto.FLOAT16, pb.TensorProto.FLOAT, pb.TensorProto.DOUBLE

# The NumPy type, and the field that holds the entries where `raw_data` does not.
_PLAIN_TYPES: dict[int, tuple[str, str]] = {
    pb.TensorProto.FLOAT: ("<f4", "float_data"),
    pb.TensorProto.DOUBLE: ("<f8", "double_data"),
    pb.TensorProto.INT32: ("<i4", "int32_data"),
    pb.TensorProto.INT64: ("<i8", "int64_data"),
    pb.TensorProto.BOOL: ("?", "int32_data"),
}


def dtype_of(code: int) -> np.dtype[Any]:
    if code in _PLAIN_TYPES:
        return np.dtype(_PLAIN_TYPES[code][0])
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(code)


def to_array(tensor: "pb.TensorProto | pb.SparseTensorProto") -> Array:
    if isinstance(tensor, pb.SparseTensorProto):
        values, indices = to_array(tensor.values), to_array(tensor.indices)
        array = np.zeros(check_shape(tensor.dims), values.dtype)
        array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = (
            values
        )
        return array
    if tensor.data_type == pb.TensorProto.STRING:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(tensor.dims)
    if tensor.data_type not in _PLAIN_TYPES:
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    dtype, field = _PLAIN_TYPES[tensor.data_type]
    raw = tensor.raw_data
    return (np.frombuffer(raw, dtype) if raw else np.array(getattr(tensor, field), dtype)).reshape(
        tensor.dims
    )


def attribute_value(attribute: "pb.AttributeProto") -> Any:
    kinds = pb.AttributeProto
    match attribute.type:
        case kinds.FLOAT:
            return attribute.f
        case kinds.INT:
            return attribute.i
        case kinds.STRING:
            return attribute.s.decode()
        case kinds.TENSOR:
            return to_array(attribute.t)
        case kinds.SPARSE_TENSOR:
            return to_array(attribute.sparse_tensor)
        case kinds.GRAPH:
            return attribute.g
    return [*attribute.floats, *attribute.ints, *(text.decode() for text in attribute.strings)]
