"""A symmetric matrix with no negative eigenvalue, such as a Hessian, as the totals of a secure sum.

A total is wide and slow, so each carries three entries of the upper triangle, as signed 64-bit
numbers of an agreed unit. Adding totals adds the entries exactly, and shows nothing but their sums.

No entry of such a matrix is larger than its trace. So the trace goes along as a total of its own,
and tells whoever reads the sum whether the unit was right.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from hanse.core.arrays import Doubles

_ENTRIES = 3  # A total may have up to 199 bits.
_BYTES = 8 * _ENTRIES
_SIGN_BIT = np.uint64(1 << 63)
_LIFT = int.from_bytes(np.full(_ENTRIES, _SIGN_BIT, "<u8").tobytes(), "little")
_MOST = 2.0**62
_HEADROOM = 2.0**8  # A trace may grow by this factor from one sum to the next.
_FINEST = 2.0**44  # With a trace of fewer units than this, the entries have too few digits.


def size(rows: int) -> int:
    """Give the number of totals that a matrix with so many rows takes."""
    return 1 + -(-rows * (rows + 1) // 2 // _ENTRIES)


def unit_for(trace: float) -> float:
    """Give a unit that suits a sum whose trace is about this."""
    return float(2.0 ** np.ceil(np.log2(max(trace, 1e-20) * _HEADROOM / _MOST)))


def packed(matrix: Doubles, unit: float) -> list[Fraction | int]:
    """Give one party's totals. An entry past the range is cut, which the trace then shows."""
    entries = np.rint((matrix[np.triu_indices(len(matrix))] / unit).clip(-_MOST, _MOST))
    words = np.pad(entries.astype("<i8"), (0, -len(entries) % _ENTRIES)).view("<u8") ^ _SIGN_BIT
    raw = words.tobytes()
    totals = (int.from_bytes(raw[at : at + _BYTES], "little") for at in range(0, len(raw), _BYTES))
    trace = round(min(abs(np.trace(matrix)) / unit, 1e50))
    return [trace, *(total - _LIFT for total in totals)]


def trace(totals: Sequence[Fraction], unit: float) -> float:
    return float(totals[0]) * unit


def fits(totals: Sequence[Fraction]) -> bool:
    """Say whether a sum's unit was neither so fine that it overflowed, nor too coarse."""
    return bool(_FINEST <= totals[0] < _MOST)


def unpacked(totals: Sequence[Fraction], rows: int, unit: float) -> Doubles:
    """Give the sum of the parties' matrices."""
    lifted = ((int(total) + _LIFT) % 2 ** (8 * _BYTES) for total in totals[1:])
    raw = b"".join(total.to_bytes(_BYTES, "little") for total in lifted)
    entries = (np.frombuffer(raw, "<u8") ^ _SIGN_BIT).view("<i8")
    matrix = np.zeros((rows, rows))
    down, across = np.triu_indices(rows)
    matrix[down, across] = matrix[across, down] = entries[: len(down)] * unit
    return matrix
