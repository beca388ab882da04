"""The rows or inputs that an option selects."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from milpverify.api.options import Indices
from milpverify.arrays import Ints
from milpverify.errors import InputError
from milpverify.wording import flag


def indices(option: str, value: Indices, size: int) -> Ints:
    """The sorted indices below `size` that `0:120,130`, a slice, a mask or some integers name."""
    if getattr(value, "dtype", None) == np.bool_ and np.asarray(value).shape == (size,):
        value = np.flatnonzero(np.asarray(value)).tolist()
    if isinstance(value, str):
        parts: Sequence[Any] = [_parse_indices(option, part) for part in value.split(",")]
    else:
        parts = list(value) if isinstance(value, Iterable) else [value]
    chosen = np.zeros(size, bool)
    for part in parts:
        if isinstance(part, slice):
            ends = (part.start or 0, (size if part.stop is None else part.stop) - 1)
        elif isinstance(part, int | np.integer) and not isinstance(part, bool):
            ends = (part, part)
        else:
            raise InputError(f"{flag(option)} takes whole numbers, not {part!r}")
        shown = f"{flag(option)} {value if isinstance(value, str) else part}"
        if ends[0] < 0 or max(ends) >= size:
            raise InputError(f"{shown} is out of range: there are {size} {option}, counted from 0")
        if ends[0] > ends[1]:
            raise InputError(f"{shown} is an empty range (the stop is excluded)")
        chosen[part] = True
    if not chosen.any():
        raise InputError(f"{flag(option)} names no {option}")
    return np.flatnonzero(chosen)


def _parse_indices(option: str, text: str) -> int | slice:
    match = re.fullmatch(r"\s*(?:(\d{1,18})|(\d{0,18})\s*:\s*(\d{0,18}))\s*", text)
    if not match:
        raise InputError(f"{flag(option)} takes indices from 0 up and ranges, as in 0:20,25, not {text!r}")
    single, start, stop = (int(group) if group else None for group in match.groups())
    return slice(start, stop) if single is None else single
