"""The three engines for an encrypted product: clear (no protection), Paillier and lattice."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from hanse.core.arrays import Integers
from hanse.net.channel import Channel
from hanse.protocols.product import (
    dense,
    dense_clear,
    dense_paillier,
    histogram,
    histogram_clear,
    histogram_paillier,
)


@dataclass(frozen=True)
class Engine:
    """One implementation of both the histogram and the dense product."""

    asker: Callable[[Mapping[str, Channel], Mapping[str, Integers], int], histogram.Asker]
    """Makes the asker, from the holders, each of their columns' number of bins, and the rows."""
    answerer: Callable[[Channel, histogram.Indicators], histogram.Answerer]
    cipher: dense.Cipher


def clear() -> Engine:
    return Engine(
        lambda holders, widths, rows: histogram_clear.Asker(holders, widths),
        histogram_clear.Answerer,
        dense.Cipher(dense_clear.Key, lambda raw: dense_clear.Key(), dense_clear.most_lanes),
    )


def paillier(key_bits: int) -> Engine:
    return Engine(
        lambda holders, widths, rows: histogram_paillier.Asker(holders, widths, key_bits),
        partial(histogram_paillier.Answerer, key_bits=key_bits),
        dense.Cipher(
            partial(dense_paillier.PrivateKey, key_bits),
            partial(dense_paillier.PublicKey, key_bits=key_bits),
            partial(dense_paillier.most_lanes, key_bits=key_bits),
        ),
    )


def lattice() -> Engine:
    # These are imported only here, since numba is slow to import.
    from hanse.protocols.product import dense_lattice, histogram_lattice

    cipher = dense.Cipher(
        dense_lattice.PrivateKey, dense_lattice.PublicKey, dense_lattice.most_lanes, single_use=True
    )
    return Engine(histogram_lattice.Asker, histogram_lattice.Answerer, cipher)
