"""Feature holders answer questions about rows with one bit for each."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hanse.core.arrays import Array
from hanse.net.channel import Channel
from hanse.net.wire import Large


class RowFlags(Large, frozen=True):
    """Each row has a yes or no, such as whether it goes left, or whether its id is known."""

    bits: bytes

    @classmethod
    def of(cls, groups: Sequence[Array]) -> "RowFlags":
        return cls(np.packbits(np.concatenate([np.zeros(0, bool), *groups])).tobytes())


def receive_flags(holder: Channel, asked: Sequence[Array]) -> list[Array]:
    """Receive a flag for each row of each group that was asked about."""
    bits = holder.receive(RowFlags).bits
    ends = np.cumsum([0, *map(len, asked)])
    holder.require(len(bits) == (ends[-1] + 7) // 8, "it answered for other rows")
    flags = np.unpackbits(np.frombuffer(bits, np.uint8)).astype(bool)
    return [flags[start:end] for start, end in pairwise(ends.tolist())]
