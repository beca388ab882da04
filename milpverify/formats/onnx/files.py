"""From a file to a model with all of its weights inside."""

import gzip
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]
from onnx.external_data_helper import uses_external_data

from milpverify.formats.onnx.limits import MAX_BYTES, Refusal, check
from milpverify.formats.onnx.protos import pb

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 2**24


def read_model(source: Path | bytes | pb.ModelProto) -> pb.ModelProto:
    """A copy of the model that refers to no other file."""
    model = pb.ModelProto()
    try:
        data = _contents(source) if isinstance(source, Path | bytes) else source.SerializeToString()
        model.ParseFromString(data)
    except (DecodeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise Refusal("not an ONNX model, or a truncated one") from None
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}") from None
    if not model.graph.output or not model.opset_import:
        raise Refusal("not an ONNX model, or a truncated one")
    room = MAX_BYTES - len(data)
    for tensor in filter(uses_external_data, _tensors(model)):
        if not isinstance(source, Path):
            raise Refusal("its weights are in another file: pass the model's path")
        room -= _embed(tensor, source.parent, room)
    return model


def _contents(source: Path | bytes) -> bytes:
    with source.open("rb") if isinstance(source, Path) else BytesIO(source) as file:
        packed = file.read(2) == _GZIP_MAGIC
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file) if packed else file
        chunks: list[bytes] = []
        while chunk := stream.read(_CHUNK):
            chunks.append(chunk)
            check(sum(map(len, chunks)), MAX_BYTES, "bytes")
        return b"".join(chunks)


def _embed(tensor: pb.TensorProto, folder: Path, room: int) -> int:
    """Read a tensor's external data into it, and return the number of bytes.

    onnx's own loader would do so with no limit on their number.
    """
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        path = (folder / location).resolve()
        direct = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not direct or not path.is_relative_to(folder.resolve()):
            raise Refusal(f"its weights file {location!r} is outside the model's folder")
        if not path.is_file():
            raise Refusal(f"its weights file {location!r} is missing from the model's folder")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise Refusal(f"its weights file {location!r} is truncated")
        check(MAX_BYTES - room + length, MAX_BYTES, "bytes")
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, RuntimeError) as error:
        raise Refusal(f"its weights file {location!r} cannot be read: {error}") from None
    tensor.data_location = pb.TensorProto.DEFAULT
    del tensor.external_data[:]
    return length


def _tensors(message: Any) -> Iterator[pb.TensorProto]:
    """Every tensor within a message. onnx's own traversal leaves out the parts of sparse tensors."""
    if isinstance(message, pb.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)
