"""Names for array types. In a message, the declared type decides how an array's bytes are read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Floats = np.ndarray[Any, np.dtype[np.float32]]
Doubles = np.ndarray[Any, np.dtype[np.float64]]
Integers = np.ndarray[Any, np.dtype[np.int64]]
Words = np.ndarray[Any, np.dtype[np.uint32]]


def blocks(length: int) -> Iterator[slice]:
    """Cut a model-sized vector into slices whose temporaries stay in the processor's cache."""
    return (slice(start, min(start + 2**15, length)) for start in range(0, length, 2**15))
