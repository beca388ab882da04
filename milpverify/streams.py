"""Writing to pipes and files without a buffer."""

from typing import IO


def write_all(stream: IO[bytes], data: bytes) -> None:
    """Write to an unbuffered stream, which may take only a part at a time."""
    rest = memoryview(data)
    while rest:
        rest = rest[stream.write(rest) :]
