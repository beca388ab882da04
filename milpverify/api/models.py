"""Networks from wherever the user has them."""

from os import PathLike
from typing import TypeAlias

from milpverify.api.options import FilePath
from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.formats.onnx.protos import pb
from milpverify.network.model import Network

Model: TypeAlias = Network | pb.ModelProto | FilePath | bytes


def load(model: Model) -> Network:
    """Read an ONNX model from a path, bytes or a `ModelProto`. Load once, to ask many questions."""
    if isinstance(model, Network):
        return model
    if not isinstance(model, str | PathLike | bytes | pb.ModelProto):
        raise InputError(f"expected an ONNX model or its path, not a {type(model).__name__}")
    return load_network(model)
