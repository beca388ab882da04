"""Networks from wherever the user has them."""

from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from milpverify.api.options import FilePath
from milpverify.errors import InputError
from milpverify.network.model import Network
from milpverify.wording import keep_verbatim, python_words

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "Network | ModelProto | FilePath | bytes"


@python_words
def load(model: Model, output: str | None = None) -> Network:
    """Read an ONNX model from a path, bytes or a `ModelProto`. Load once, to ask many questions.

    `output` names the tensor that holds the scores, or that a property's Y means.
    """
    if not isinstance(model, Network):
        return _read(model, output=output)
    keep_verbatim([model.name])
    if output is None or (model.source is None and output == model.tensors[0].name):
        return model
    return _read(model.source.onnx if model.source else model.onnx, output=output, name=model.name)


def load_for_property(model: Model, output: str | None = None) -> Network:
    """The network that a VNN-LIB property speaks of: all float outputs in file order, unless one is named."""
    if output is not None:
        return load(model, output)
    if not isinstance(model, Network):
        return _read(model, every=True)
    keep_verbatim([model.name])
    source = model.source
    if source is None or source.chosen or source.outputs == tuple(tensor.name for tensor in model.tensors):
        return model
    return _read(source.onnx, every=True, name=model.name)


def _read(model: object, **choice: Any) -> Network:
    """onnx is imported only here, so that workers, which get their networks ready made, start without it."""
    from onnx import ModelProto

    from milpverify.formats.onnx import load_network

    if not isinstance(model, str | PathLike | bytes | ModelProto):
        raise InputError(f"expected an ONNX model or its path, not a {type(model).__name__}")
    return load_network(model, **choice)
