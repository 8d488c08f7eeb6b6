"""Private set intersection (PSI): parties find the ids that they share, and reveal no other.

Source. Meadows (1986) and Huberman, Franklin and Hogg (1999) for Diffie-Hellman; De Cristofaro and
Tsudik (2010) for blind RSA. Those, and `kkrt` for large sets, are one protocol over an oblivious
pseudorandom function (OPRF) F, whose fresh key the responder holds:

1. The leader sends its ids, shuffled and blinded.
2. The responder evaluates them, and adds the tags F(y) of its own ids, shuffled.
3. The leader unblinds, and so can tell which of the responder's tags are of its own ids.
4. It names the positions of the tags whose ids the responder is to learn.

Assumes. Both follow these steps with their true ids. Anyone who adds made-up ids learns whether the
other has those too. No such function here resists a quantum computer.

Who learns what. The leader: each responder's number of ids, and which of its own ids each has. A
responder: the leader's number of ids, and the ids that it is told of in step 4.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core import workers
from hanse.core.arrays import Integers, Words
from hanse.crypto import oprf, stream
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Large, Message
from hanse.protocols.psi import kkrt

Method = Literal["auto", oprf.Method, "kkrt"]

LARGE = range(2000, 15_000_001)
"""`auto` picks `kkrt` if the larger side has this many ids. More would not fit a message."""
TO_LEADER = "Parameters", "Evaluated", "Basis", "Corrections"
"""The names of the messages that the leader may receive, for disclosures."""
TO_RESPONDER = "Size", "Blinded", "Matched", "Choices", "Pairs", "Rows"
"""The names of the messages that a responder may receive."""

_PIECE = 1024
"""How many ids make one task for a worker."""
_Ids = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Size(Message, frozen=True):
    """The leader's number of ids."""

    ids: _Ids


class Parameters(Message, frozen=True):
    """The responder's public key and number of ids."""

    public: bytes
    ids: _Ids


class Blinded(Large, frozen=True):
    """Step 1: the leader's blinded ids."""

    elements: bytes


class Evaluated(Large, frozen=True):
    """Step 2: the evaluated ids, and the tags of the responder's own."""

    elements: bytes
    tags: bytes


class Matched(Large, frozen=True):
    """Step 4: positions among the responder's tags."""

    places: Words


@dataclass(frozen=True)
class Overlap:
    """What the leader has found out about one responder."""

    responder: Channel
    size: int
    """The responder's number of ids."""
    places: Integers
    """For each of the leader's ids, its position among the responder's, or -1 if it is not
    there."""

    def reveal(self, rows: Integers) -> None:
        """Run step 4: the responder learns these of the leader's ids, in this order."""
        self.responder.send(Matched(self.places[rows].astype(np.uint32)))


def lead(
    responders: Mapping[str, Channel], ids: Sequence[str], method: Method
) -> dict[str, Overlap]:
    """Run the leader's side of steps 1 to 3, with every responder."""
    permutation, items = _shuffled(ids)
    broadcast(responders.values(), Size(len(ids)))
    asked = {name: _ask(responder, items, method) for name, responder in responders.items()}
    overlaps = {}
    for name, responder in responders.items():
        size, tags_per_id, finish = asked.pop(name)
        reply = responder.receive(Evaluated)
        responder.require(len(reply.tags) == size * tags_per_id * oprf.TAG_BYTES, "it left ids out")
        found = pc.index_in(_as_tags(finish(reply.elements)), _as_tags(reply.tags))
        places = np.empty(len(ids), np.int64)
        places[permutation] = found.fill_null(-1).to_numpy() // tags_per_id
        overlaps[name] = Overlap(responder, size, places)
    return overlaps


def _ask(
    responder: Channel, items: list[bytes], method: Method
) -> tuple[int, int, Callable[[bytes], bytes]]:
    """Run step 1 with one responder.

    Return its number of ids, how many tags it sends for each, and a function that turns its
    evaluated elements into the leader's own tags.
    """
    parameters = responder.receive(Parameters)
    chosen = _chosen(method, len(items), parameters.ids)
    if chosen == "kkrt":
        responder.require(len(parameters.public) == stream.SEED_BYTES, "its key has another size")
        tags = kkrt.ask(responder, items, parameters.public)
        return parameters.ids, kkrt.PLACES, lambda nothing: tags
    with responder.blamed():
        client = oprf.client(chosen, parameters.public)
        size = oprf.element_bytes(chosen)
    blinded, blinds = zip(*_parallel_map(client.blind, responder, items), strict=True)
    responder.send(Blinded(b"".join(blinded)))

    def finish(elements: bytes) -> bytes:
        responder.require(len(elements) == size * len(items), "it left ids out")
        with responder.blamed():
            evaluated = _cut(responder, elements, size)
            return b"".join(_parallel_map(client.finish, responder, items, evaluated, blinds))

    return parameters.ids, 1, finish


def respond(leader: Channel, ids: Sequence[str], method: Method) -> Integers:
    """Run a responder's side. Return the indices in `ids` that the leader reveals, in its order."""
    permutation, items = _shuffled(ids)
    asked = leader.receive(Size).ids
    chosen = _chosen(method, asked, len(ids))
    if chosen == "kkrt":
        key = stream.new_seed()
        leader.send(Parameters(key, len(ids)))
        leader.send(Evaluated(b"", kkrt.answer(leader, items, key, asked)))
    else:
        server = oprf.server(chosen)
        leader.send(Parameters(server.public(), len(ids)))
        tags = b"".join(_parallel_map(server.direct, leader, items))
        blinded = _cut(leader, leader.receive(Blinded).elements, oprf.element_bytes(chosen))
        with leader.blamed():
            leader.send(Evaluated(b"".join(_parallel_map(server.evaluate, leader, blinded)), tags))
    places = leader.receive(Matched).places
    leader.require(
        len(np.unique(places[places < len(ids)])) == len(places), "it matched no such id"
    )
    return permutation[places]


def _chosen(method: Method, *sizes: int) -> Literal[oprf.Method, "kkrt"]:
    """Resolve `auto` from the sizes of the sets, in the same way on both sides."""
    if method == "auto":
        return "kkrt" if max(sizes) in LARGE else "dh"
    return method


def _as_tags(raw: bytes) -> pa.Array:
    count = len(raw) // oprf.TAG_BYTES
    return pa.Array.from_buffers(pa.binary(oprf.TAG_BYTES), count, [None, pa.py_buffer(raw)])


def _shuffled(ids: Sequence[str]) -> tuple[Integers, list[bytes]]:
    """Return a secret random permutation, and the ids in that order as bytes."""
    permutation = np.argsort(np.frombuffer(secrets.token_bytes(8 * len(ids)), np.uint64))
    return permutation, [ids[row].encode() for row in permutation.tolist()]


def _cut(sender: Channel, raw: bytes, size: int) -> list[bytes]:
    """Split received bytes into elements of `size` bytes."""
    sender.require(len(raw) % size == 0, "its list is cut short")
    return [raw[start : start + size] for start in range(0, len(raw), size)]


def _parallel_map(
    function: Callable[..., Any], peer: Channel, *columns: Sequence[bytes]
) -> list[Any]:
    """Map a function over the columns' items in parallel, as `map` would."""
    tasks = zip(*(workers.pieces(column, _PIECE) for column in columns), strict=True)
    done = workers.spread(partial(_map, function), tasks, peer.check)
    return [result for piece in done for result in piece]


def _map(function: Callable[..., Any], columns: Sequence[Sequence[bytes]]) -> list[Any]:
    return list(map(function, *columns))
