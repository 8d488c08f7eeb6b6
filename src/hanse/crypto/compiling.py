"""Hot loops are compiled to machine code by Numba."""

from collections.abc import Callable
from typing import TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])


def compiled(function: F) -> F:
    """Compile a function at its first call, and keep the code on disk if there is a place."""
    try:
        return cast(F, njit(cache=True, nogil=True)(function))
    except RuntimeError:  # Numba can write neither beside the function's file nor in the home.
        return cast(F, njit(nogil=True)(function))
