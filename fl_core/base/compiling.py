"""Turns a loop into machine code, with Numba.

Numba needs no compiler on the machine, and has wheels for ARM. It takes half a second and 100 MB to load, so a module
of kernels is imported only once a vector is long enough to repay that: see `arrays.is_long`. Each kernel has a NumPy
version, which serves short vectors and is the tests' oracle.

A kernel checks no index, so its caller must check every length.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*liberties: str) -> Callable[[Function], Function]:
    """`liberties` are LLVM's flags for inexact arithmetic. A kernel releases the interpreter's lock."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(liberties) or False}

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no folder can be written to, so each process compiles it again
            return cast(Function, numba.njit(**options)(function))

    return compiled
