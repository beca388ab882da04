"""Messages between a parent and its workers: each a length, then a pickle."""

import pickle
from typing import IO, Any

GREETING = b"milpverify worker\n"
"""Precedes a worker's first message, so that whatever Python printed while starting can be skipped."""

_LENGTH_BYTES = 8


def encode(*message: Any) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def receive(stream: IO[bytes]) -> tuple[Any, ...]:
    """Return the next message, or raise EOFError when the other side has gone."""
    length = int.from_bytes(_read(stream, _LENGTH_BYTES))
    return tuple(pickle.loads(_read(stream, length)))


def _read(stream: IO[bytes], length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        part = stream.read(min(length - len(data), 1 << 16))
        if not part:
            raise EOFError
        data += part
    return data
