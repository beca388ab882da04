"""How loops are compiled: cached on disk, free of the GIL, and with IEEE arithmetic."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that may allocate arrays."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inplace(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def inner(function: Function) -> Function:
    """Like `inplace`, for a function that only kernels call. It is cached as a part of them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
