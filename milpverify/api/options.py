"""The keywords of the Python interface, and the checks of those that need no network."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf, nan
from os import PathLike
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from milpverify.api.choices import BOUND_METHODS, GAP, METHODS, TIMEOUT, flag
from milpverify.arrays import Ints
from milpverify.errors import InputError
from milpverify.problem import Settings

FilePath: TypeAlias = str | PathLike[str]
Range: TypeAlias = tuple[float, float]
Indices: TypeAlias = str | int | slice | Iterable[int]


class ModelOptions(TypedDict, total=False):
    """`output` names the tensor that holds the scores, or that a property's Y means."""

    output: str | None


class QueryOptions(ModelOptions, total=False):
    """What `certify`, `attack` and `export` ask. Each is the command-line option of the same name."""

    rows: Indices | None
    linf: float | None
    l1: float | None
    l2: float | None
    l0: float | None
    input_range: tuple[ArrayLike, ArrayLike] | FilePath | None
    inputs: Indices | None
    weights: ArrayLike | FilePath | None
    rotate: Range | None
    translate_x: Range | None
    translate_y: Range | None
    scale: Range | None
    stretch: Range | None
    shear: Range | None
    perspective: Range | None
    bend: tuple[int, float] | None
    box: bool
    layout: str | None
    target: int | str | None
    margin: float | None
    goal: str | Sequence[str] | None


class SearchOptions(ModelOptions, total=False):
    """How and where to search. The last four switch off stages of the exact search, for ablations."""

    method: str
    timeout: float
    gap: float
    solver: str
    workers: int | None
    scheduler: str | None
    attacks: bool
    bounds: str
    conditioning: bool
    splitting: bool


class RunOptions(SearchOptions, total=False):
    """`out` is a file that keeps each result as it finishes, and that the same call resumes."""

    out: FilePath | None


class AttackOptions(QueryOptions, RunOptions, total=False):
    """The keywords of `attack`."""


class CertifyOptions(AttackOptions, total=False):
    """The keywords of `certify`."""

    sweep: float | None


def known(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """The options that are not None. A misspelt one must not be ignored, as it would change the question."""
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(
                f"unexpected keyword {name!r}; the keywords are {', '.join(kind.__annotations__)}"
            )
    return {name: value for name, value in options.items() if value is not None}


def number(option: str, value: Any, positive: bool = False, below: float | None = None) -> float:
    """The value as a number from 0 up."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = nan
    if not (result > 0 if positive else result >= 0) or (below is not None and result >= below):
        wanted = "above 0" if positive else "from 0 up"
        limit = "" if below in (None, inf) else f" and below {below:g}"
        kind = "finite number" if below == inf else "number"
        raise InputError(f"{flag(option)} must be a {kind} {wanted}{limit}, not {value!s:.40}")
    return result


def indices(option: str, value: Indices, size: int, things: str) -> Ints:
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
            raise InputError(f"{shown} is out of range: there are {size} {things}, counted from 0")
        if ends[0] > ends[1]:
            raise InputError(f"{shown} is an empty range (the stop is excluded)")
        chosen[part] = True
    if not chosen.any():
        raise InputError(f"{flag(option)} names no {things}")
    return np.flatnonzero(chosen)


def _parse_indices(option: str, text: str) -> int | slice:
    match = re.fullmatch(r"\s*(?:(\d{1,18})|(\d{0,18})\s*:\s*(\d{0,18}))\s*", text)
    if not match:
        raise InputError(f"{flag(option)} takes indices from 0 up and ranges, as in 0:20,25, not {text!r}")
    single, start, stop = (int(group) if group else None for group in match.groups())
    return slice(start, stop) if single is None else single


def time_limit(options: Mapping[str, Any]) -> float:
    return number("timeout", options.get("timeout", TIMEOUT), positive=True)


def make_settings(command: str, options: Mapping[str, Any]) -> Settings:
    """The settings of a search, without the deadline and threads that each task is given later."""
    method, bounds = options.get("method", "exact"), options.get("bounds", "crown")
    if method not in METHODS[command]:
        raise InputError(f"--method {method} is no method of {command}; use {', '.join(METHODS[command])}")
    if bounds not in BOUND_METHODS:
        raise InputError(f"bounds must be one of {', '.join(BOUND_METHODS)}, not {bounds!r}")
    solver = str(options.get("solver", "highs")).lower()
    if solver != "highs":
        from milpverify.solvers.choice import find_solver

        find_solver(solver)
    return Settings(
        method=method,
        gap=number("gap", options.get("gap", GAP), below=1),
        solver=solver,
        bounds=bounds,
        attacks=bool(options.get("attacks", True)),
        conditioning=bool(options.get("conditioning", True)),
        splitting=bool(options.get("splitting", True)),
    )


def describe_settings(settings: Settings) -> dict[str, Any]:
    """The settings that a saved run must share with one that resumes it."""
    names = ("method", "gap", "solver", "attacks", "bounds", "conditioning", "splitting")
    return {name: getattr(settings, name) for name in names}
