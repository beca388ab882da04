"""How loops are compiled: cached on disk, free of the GIL, and with IEEE arithmetic."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from milpverify.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_INNER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # This is what `cache=True` does with numba's own cache. There is no public way to supply another.
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that may allocate arrays."""
    return _cached(function)


def inplace(function: Function) -> Function:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return _cached(function, _nrt=False)


def inner(function: Function) -> Function:
    """Like `inplace`, for a function that only kernels call. It is cached as a part of them."""
    return cast(Function, numba.njit(**_INNER)(function))


def compile_too(*functions: Callable[..., Any]) -> None:
    """Let kernels call plain Python functions as if they were `inner`."""
    for function in functions:
        register_jitable(**_INNER)(function)
