"""Numba compilation, and the primitives that kernels share."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")


def compile_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function of plain arrays to run without the GIL and without bounds checks.

    Numba's cache misses edits to a callee in another file: delete `__pycache__` after such an edit.
    """
    try:
        compiled = numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # No cache directory is writable.
        compiled = numba.njit(function, nogil=True, error_model="numpy")
    return cast("Callable[P, R]", compiled)
