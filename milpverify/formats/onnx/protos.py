"""The contents of ONNX's protobuf messages as Python and NumPy values."""

from typing import Any

import numpy as np
import onnx as pb
from onnx import helper, numpy_helper

from milpverify.formats.onnx.limits import check_shape
from milpverify.formats.onnx.tape import Array

__all__ = ["FLOAT_TYPES", "attribute_value", "pb", "to_array"]

FLOAT_TYPES = pb.TensorProto.FLOAT16, pb.TensorProto.FLOAT, pb.TensorProto.DOUBLE


def to_array(tensor: pb.TensorProto | pb.SparseTensorProto) -> Array:
    """A tensor as a dense array. onnx's own helper reads no sparse ones."""
    if isinstance(tensor, pb.TensorProto):
        return numpy_helper.to_array(tensor)
    values, indices = to_array(tensor.values), to_array(tensor.indices)
    array = np.zeros(check_shape(tensor.dims), values.dtype)
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)
    array.flat[flat] = values
    return array


def attribute_value(attribute: pb.AttributeProto) -> Any:
    """An attribute's value, with text decoded and tensors as arrays."""
    value = helper.get_attribute_value(attribute)
    return list(map(_plain, value)) if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, pb.TensorProto | pb.SparseTensorProto):
        return to_array(value)
    return value.decode() if isinstance(value, bytes) else value
