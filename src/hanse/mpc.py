"""The public building blocks of secure multi-party computation (MPC).

They are computing on secret shares, oblivious transfer and garbled circuits, for semi-honest
parties: those that follow the protocol. The module that each name comes from says who learns what.
`compute` and `together` play all sides on this machine. Bad arguments raise `ValueError`.
"""

from collections.abc import Callable
from typing import Any

from hanse.crypto.additive import combine, split
from hanse.crypto.garbled_circuits.circuits import Circuit
from hanse.crypto.shamir import combine as shamir_combine
from hanse.crypto.shamir import split as shamir_split
from hanse.net import threads
from hanse.net.channel import Channel
from hanse.net.memory import Network
from hanse.protocols.mpc.garbled import evaluate, garble
from hanse.protocols.mpc.oblivious import Receiver, Sender
from hanse.protocols.mpc.silent import SilentReceiver, SilentSender
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import argmax, choose, clip, exp2, log2, rounded
from hanse.protocols.shares.matrices import matmul
from hanse.protocols.shares.simulation import compute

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


def together(first: Callable[[Channel], Any], second: Callable[[Channel], Any]) -> tuple[Any, Any]:
    """Give each function its end of a channel, in a thread of its own, and return their results."""
    parts = {
        "the first": lambda ends: first(ends["the second"]),
        "the second": lambda ends: second(ends["the first"]),
    }
    results = threads.play_plainly(Network([("the first", "the second")]), parts)
    return results["the first"], results["the second"]
