"""The encrypted product: one party has values V, another a matrix M, and one of them learns M^T V.

This is where vertical federated learning uses homomorphic encryption. M and V have the same rows,
and a column of V is called a *lane*. The product comes in two shapes:

- `histogram`: M has an indicator for each bin of each column, and the holder of V learns the sums.
- `dense`: M is a narrow table of numbers, and its own holder learns the product.

An engine, from `engines`, does both. Code that builds on an engine never sees a ciphertext, and
gets the very same numbers from every engine.
"""

from hanse.core.arrays import Integers
from hanse.core.shifted import Shifted

MAX_ROWS = 2**25
"""The most rows for any engine. A sum of that many 28-bit values is still exact in a double."""
LATTICE_ROWS = 2**21
"""The most rows that the lattice engine's noise budget has room for."""
LATTICE_BINS = 2**14
"""The most bins for the lattice engine, over all holders together. The asker keeps 200 kB of hint
for each, or 400 kB past 950,000 rows."""


def check_integers(values: Integers | Shifted, bits: int, most_rows: int = MAX_ROWS) -> None:
    """Raise `ValueError` unless there are at most `most_rows` rows of integers within 2^bits."""
    if values.dtype.kind not in "iu" or len(values) > most_rows:
        raise ValueError(f"the encrypted product takes up to {most_rows:,} rows of integers")
    if values.min(initial=0) < -(2**bits) or values.max(initial=0) > 2**bits:
        raise ValueError(f"the encrypted product takes values within 2^{bits} of zero")
