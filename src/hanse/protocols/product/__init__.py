"""The encrypted product: one party has values V, another a matrix M, and one of them learns M^T V.

Both are over the same rows. It comes in two shapes:

- `histogram`: M has an indicator for each bin of each column, and the holder of V learns the sums.
- `dense`: M is a narrow table of numbers, and its own holder learns the product.

An engine, from `engines`, does both. Whatever builds on them never sees a ciphertext, and gets the
very same numbers from every engine.
"""

from hanse.core.arrays import Integers
from hanse.core.shifted import Shifted

MAX_ROWS = 2**25
LATTICE_ROWS = 2**21
"""The most that the lattice engine's noise budget has room for."""
LATTICE_BINS = 2**14
"""Of all holders together. The asker keeps 200 kB of hint for each, or 400 kB past 950,000 rows."""


def check_integers(values: Integers | Shifted, bits: int, most_rows: int = MAX_ROWS) -> None:
    if values.dtype.kind not in "iu" or len(values) > most_rows:
        raise ValueError(f"the encrypted product takes up to {most_rows:,} rows of integers")
    if values.min(initial=0) < -(2**bits) or values.max(initial=0) > 2**bits:
        raise ValueError(f"the encrypted product takes values within 2^{bits} of zero")
