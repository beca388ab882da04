"""How large a model may be. Each limit is far above what an exact search can handle."""

from collections.abc import Iterable
from math import prod

from milpverify.network.circuit import MAX_WEIGHTS

MAX_BYTES = 2**29
"""The model after decompression, with its external weights."""

MAX_TENSOR = 2**22
"""Values in one computed tensor."""

MAX_VALUES = 2**26
"""Values in all computed tensors together."""

MAX_CONVOLVED = 2**33
"""Multiply-adds in all convolutions. Other operators may have MAX_WEIGHTS connections between values."""

MAX_NODES = 100_000
"""Operators, with loops and functions written out."""

MAX_NESTING = 32
"""Functions, branches and loops inside one another."""


class Refusal(Exception):
    """Why a model cannot be read. Callers add the node and the file."""


def check(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise Refusal(f"the model is too large: more than {limit:,} {what}")


def check_shape(shape: Iterable[int]) -> tuple[int, ...]:
    """The shape of a tensor that is about to be made."""
    sizes = tuple(map(int, shape))
    check(prod(max(size, 1) for size in sizes), MAX_TENSOR, "values in one tensor")
    return sizes


def check_weights(*sizes: int) -> None:
    check(prod(map(int, sizes)), MAX_WEIGHTS, "connections")
