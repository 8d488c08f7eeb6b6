"""The public building blocks of secure multi-party computation (MPC).

They are computing on secret shares, oblivious transfer and garbled circuits, for semi-honest
parties: those that follow the protocol. The module that each name comes from says who learns what.
`compute` and `together` play all sides on this machine. Bad arguments raise `ValueError`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from hanse.core.errors import RunError
from hanse.crypto.additive import combine, split
from hanse.crypto.garbled_circuits.circuits import Circuit
from hanse.crypto.identity import introduce
from hanse.crypto.shamir import combine as shamir_combine
from hanse.crypto.shamir import split as shamir_split
from hanse.net import threads
from hanse.net.channel import Channel
from hanse.net.memory import Network, Tap
from hanse.protocols.mpc.garbled import evaluate, garble
from hanse.protocols.mpc.oblivious import Receiver, Sender
from hanse.protocols.mpc.silent import SilentReceiver, SilentSender
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import argmax, choose, clip, exp2, log2, rounded
from hanse.protocols.shares.matrices import matmul

__all__ = [
    "Circuit",
    "Computation",
    "Receiver",
    "Sender",
    "SilentReceiver",
    "SilentSender",
    "argmax",
    "choose",
    "clip",
    "combine",
    "compute",
    "evaluate",
    "exp2",
    "garble",
    "log2",
    "matmul",
    "rounded",
    "shamir_combine",
    "shamir_split",
    "split",
    "together",
]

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
    return _play(network, {party: partial(part, party) for party in parties})


def together(first: Callable[[Channel], Any], second: Callable[[Channel], Any]) -> tuple[Any, Any]:
    """Give each function its end of a channel, in a thread of its own, and return their results."""
    parts = {
        "the first": lambda ends: first(ends["the second"]),
        "the second": lambda ends: second(ends["the first"]),
    }
    results = _play(Network([("the first", "the second")]), parts)
    return results["the first"], results["the second"]


def _play(network: Network, parts: Mapping[str, Callable[[dict[str, Channel]], T]]) -> dict[str, T]:
    try:
        return threads.play(network, parts)
    except RunError as error:
        raise error.__cause__ or error from None
