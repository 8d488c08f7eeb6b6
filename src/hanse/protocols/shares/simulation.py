"""All parties of a computation on shares are played on this machine, each in a thread."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TypeVar

import numpy as np

from hanse.crypto.identity import introduce
from hanse.net import threads
from hanse.net.channel import Channel
from hanse.net.memory import Network, Tap
from hanse.protocols.shares.computation import Computation

T = TypeVar("T")


def compute(
    program: Callable[[Computation], T],
    parties: Sequence[str],
    clear: bool = False,
    tap: Tap | None = None,
) -> dict[str, T]:
    """Run a program on shares at every party, and return what it gives at each.

    The first two parties keep the shares. With `clear`, the clear twin runs instead. A `tap` is
    called with the sender, the recipient and the bytes of every message.
    """
    if isinstance(parties, str) or len(set(parties)) != len(parties) or len(parties) < 2:
        raise ValueError("a computation needs a list of two or more different names")
    identities = introduce(parties, b"a computation on shares")

    def part(party: str, channels: Mapping[str, Channel]) -> T:
        second_keeper = None if clear else parties[1]
        return program(Computation.begin(identities[party], channels, parties, second_keeper))

    network = Network([(parties[0], other) for other in parties[1:]], tap)
    return threads.play_plainly(network, {party: partial(part, party) for party in parties})


@cache
def compile_steps() -> None:
    """Compile the loops that scoring needs, so that a server's first answer is not late."""
    compute(lambda joint: joint.truncate(np.zeros(2, np.int64), 8), ["first", "second"])
