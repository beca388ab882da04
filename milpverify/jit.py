"""How loops are compiled: cached on disk, free of the GIL, and with IEEE arithmetic."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _fingerprint(folder: Path) -> int:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return zlib.crc32(b"".join(text for text in sources if b"milpverify.jit" in text or b"numba" in text))


def _cached(function: Function, **options: bool) -> Function:
    # numba's cache watches only a kernel's own file, so its name carries the state of what it may call.
    function.__qualname__ += f"_{_fingerprint(Path(function.__code__.co_filename).parent):08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile a function that may allocate arrays."""
    return _cached(function)


def inplace(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return _cached(function, _nrt=False)


def inner(function: Function) -> Function:
    """Like `inplace`, for a function that only kernels call. It is cached as a part of them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
