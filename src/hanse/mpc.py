"""The public building blocks of secure multi-party computation (MPC).

They are secret sharing, oblivious transfer and garbled circuits, for semi-honest parties: those
that follow the protocol. The module that each function comes from says who learns what. `together`
runs two sides on this machine. Bad arguments raise `ValueError`.
"""

from collections.abc import Callable
from typing import Any

from hanse.core.errors import RunError
from hanse.crypto.additive import combine, split
from hanse.crypto.garbled_circuits.circuits import Circuit
from hanse.crypto.shamir import combine as shamir_combine
from hanse.crypto.shamir import split as shamir_split
from hanse.net import threads
from hanse.net.channel import Channel
from hanse.net.memory import Network
from hanse.protocols.mpc.garbled import evaluate, garble
from hanse.protocols.mpc.oblivious import Receiver, Sender

__all__ = [
    "Circuit",
    "Receiver",
    "Sender",
    "combine",
    "evaluate",
    "garble",
    "shamir_combine",
    "shamir_split",
    "split",
    "together",
]


def together(first: Callable[[Channel], Any], second: Callable[[Channel], Any]) -> tuple[Any, Any]:
    """Give each function its end of a channel, in a thread of its own, and return their results."""
    parts = {
        "the first": lambda ends: first(ends["the second"]),
        "the second": lambda ends: second(ends["the first"]),
    }
    try:
        results = threads.play(Network([("the first", "the second")]), parts)
    except RunError as error:
        raise error.__cause__ or error from None
    return results["the first"], results["the second"]
