"""Names for array types. In a message, the declared type decides how an array's bytes are read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Floats = np.ndarray[Any, np.dtype[np.float32]]
Doubles = np.ndarray[Any, np.dtype[np.float64]]
Integers = np.ndarray[Any, np.dtype[np.int64]]
Words = np.ndarray[Any, np.dtype[np.uint32]]

_BLOCK_LENGTH = 2**15  # That is 256 kB of doubles.


def blocks(length: int) -> Iterator[slice]:
    """Cut a model-sized vector into slices whose temporaries stay in the processor's cache."""
    starts = range(0, length, _BLOCK_LENGTH)
    return (slice(start, min(start + _BLOCK_LENGTH, length)) for start in starts)


def slices(length: int, size: int) -> list[slice]:
    """Cut a length into slices of `size`, or of 1 if that is 0. A length of 0 gives one slice."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]
