"""The values that options take: how each is parsed from a command line, and how it is checked.

A check takes the option's keyword and its value, and returns the value in the form that the code uses.
"""

from argparse import ArgumentTypeError
from collections.abc import Iterable
from math import inf, nan
from numbers import Integral
from typing import Any

from milpverify.errors import InputError
from milpverify.records import BOUND_METHODS, STAGES
from milpverify.wording import flag


def pair(text: str) -> tuple[float, float]:
    """Parse `A:B`."""
    try:
        first, second = map(float, text.split(":"))
    except ValueError:
        raise ArgumentTypeError(f"expected two numbers with a colon between, not {text!r}") from None
    return first, second


def pair_or_file(text: str) -> tuple[float, float] | str:
    try:
        return pair(text)
    except ArgumentTypeError:
        return text


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def positive_integers(text: str) -> list[int]:
    return [positive_integer(part.strip()) for part in text.split(",")]


def number(name: str, value: Any, positive: bool = False, below: float | None = None) -> float:
    """The value as a number from 0 up."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = nan
    if not (result > 0 if positive else result >= 0) or (below is not None and result >= below):
        wanted = "above 0" if positive else "from 0 up"
        limit = "" if below in (None, inf) else f" and below {below:g}"
        kind = "finite number" if below == inf else "number"
        raise InputError(f"{flag(name)} must be a {kind} {wanted}{limit}, not {value!s:.40}")
    return result


def share(name: str, value: Any) -> float:
    if (result := number(name, value)) > 1:
        raise InputError(f"{flag(name)} is a share of the ReLUs, from 0 to 1, not {result:g}")
    return result


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{flag(name)} takes whole numbers from {least} up, not {value!r}")
    return int(value)


def sizes(name: str, value: Any) -> list[int]:
    """One or several whole numbers, sorted and without repeats."""
    result = sorted({whole(name, size) for size in (value if isinstance(value, Iterable) else [value])})
    if not result:
        raise InputError(f"{flag(name)} is empty")
    return result


def switch(name: str, value: Any) -> bool:
    return bool(value)


def texts(name: str, value: str | Iterable[str]) -> tuple[str, ...]:
    """The values of an option that may be repeated."""
    return (value,) if isinstance(value, str) else tuple(value)


def bound_method(name: str, value: Any) -> str:
    if value not in BOUND_METHODS:
        raise InputError(f"{flag(name)} must be one of {', '.join(BOUND_METHODS)}, not {value!r}")
    return str(value)


def solver(name: str, value: Any) -> str:
    if (chosen := str(value).lower()) != "highs":
        from milpverify.solvers.choice import find_solver

        find_solver(chosen)
    return chosen


def stages(name: str, value: str | Iterable[str]) -> list[str]:
    """The stages that are named, in the order of the search."""
    names = [word.strip().lower() for word in (value.split(",") if isinstance(value, str) else value)]
    if not names or set(names) - {*STAGES, "all"}:
        raise InputError(f"{flag(name)} takes all, or some of {', '.join(STAGES)}; not {','.join(names)!r}")
    return [stage for stage in STAGES if stage in names or "all" in names]
