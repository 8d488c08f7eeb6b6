"""Private set intersection: parties find the ids that they share, and show no other.

Source. Meadows (1986) and Huberman, Franklin and Hogg (1999) for Diffie-Hellman; De Cristofaro and
Tsudik (2010) for blind RSA. Those, and `kkrt` for large sets, are one protocol over an oblivious
function F, whose fresh key the responder holds:

1. The leader sends its ids, shuffled and blinded.
2. The responder evaluates them, and adds the tags F(y) of its own ids, shuffled.
3. The leader unblinds, and so can tell which of the responder's tags are of its own ids.
4. It names the places of those that the responder is to learn.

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
"""Ids on the larger side, for which `auto` takes `kkrt`. More would not fit a message."""
TO_LEADER = "Parameters", "Evaluated", "Basis", "Corrections"
TO_RESPONDER = "Size", "Blinded", "Matched", "Choices", "Pairs", "Rows"

_PIECE = 1024
_Ids = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Size(Message, frozen=True):
    ids: _Ids


class Parameters(Message, frozen=True):
    public: bytes
    ids: _Ids


class Blinded(Large, frozen=True):
    elements: bytes


class Evaluated(Large, frozen=True):
    elements: bytes
    tags: bytes


class Matched(Large, frozen=True):
    places: Words


@dataclass(frozen=True)
class Overlap:
    """What the leader has found out about one responder."""

    responder: Channel
    size: int
    places: Integers
    """For each of the leader's ids, its place among the responder's tags, or -1."""

    def reveal(self, rows: Integers) -> None:
        """Step 4. The responder learns these of the leader's ids, in this order."""
        self.responder.send(Matched(self.places[rows].astype(np.uint32)))


def lead(
    responders: Mapping[str, Channel], ids: Sequence[str], method: Method
) -> dict[str, Overlap]:
    order, items = _shuffled(ids)
    broadcast(responders.values(), Size(len(ids)))
    asked = {name: _ask(responder, items, method) for name, responder in responders.items()}
    overlaps = {}
    for name, responder in responders.items():
        (size, each, finish), reply = asked.pop(name), responder.receive(Evaluated)
        responder.require(len(reply.tags) == size * each * oprf.TAG_BYTES, "it left ids out")
        found = pc.index_in(_as_tags(finish(reply.elements)), _as_tags(reply.tags))
        places = np.empty(len(ids), np.int64)
        places[order] = found.fill_null(-1).to_numpy() // each
        overlaps[name] = Overlap(responder, size, places)
    return overlaps


def _ask(
    responder: Channel, items: list[bytes], method: Method
) -> tuple[int, int, Callable[[bytes], bytes]]:
    """Step 1. Gives the responder's number of ids, how many tags each has, and how to come by the
    leader's own tags."""
    told = responder.receive(Parameters)
    if (chosen := _chosen(method, len(items), told.ids)) == "kkrt":
        responder.require(len(told.public) == stream.SEED_BYTES, "its key has another size")
        tags = kkrt.ask(responder, items, told.public)
        return told.ids, kkrt.PLACES, lambda nothing: tags
    with responder.blamed():
        client, size = oprf.client(chosen, told.public), oprf.element_bytes(chosen)
    blinded, blinds = zip(*_each(client.blind, responder, items), strict=True)
    responder.send(Blinded(b"".join(blinded)))

    def finish(elements: bytes) -> bytes:
        responder.require(len(elements) == size * len(items), "it left ids out")
        with responder.blamed():
            evaluated = _cut(responder, elements, size)
            return b"".join(_each(client.finish, responder, items, evaluated, blinds))

    return told.ids, 1, finish


def respond(leader: Channel, ids: Sequence[str], method: Method) -> Integers:
    """The positions in `ids` of those that the leader reveals, in the leader's order."""
    (order, items), asked = _shuffled(ids), leader.receive(Size).ids
    if (chosen := _chosen(method, asked, len(ids))) == "kkrt":
        leader.send(Parameters(key := stream.new_seed(), len(ids)))
        leader.send(Evaluated(b"", kkrt.answer(leader, items, key, asked)))
    else:
        server = oprf.server(chosen)
        leader.send(Parameters(server.public(), len(ids)))
        tags = b"".join(_each(server.direct, leader, items))
        blinded = _cut(leader, leader.receive(Blinded).elements, oprf.element_bytes(chosen))
        with leader.blamed():
            leader.send(Evaluated(b"".join(_each(server.evaluate, leader, blinded)), tags))
    places = leader.receive(Matched).places
    leader.require(
        len(np.unique(places[places < len(ids)])) == len(places), "it matched no such id"
    )
    return order[places]


def _chosen(method: Method, *sizes: int) -> Literal[oprf.Method, "kkrt"]:
    if method == "auto":
        return "kkrt" if max(sizes) in LARGE else "dh"
    return method


def _as_tags(raw: bytes) -> pa.Array:
    count = len(raw) // oprf.TAG_BYTES
    return pa.Array.from_buffers(pa.binary(oprf.TAG_BYTES), count, [None, pa.py_buffer(raw)])


def _shuffled(ids: Sequence[str]) -> tuple[Integers, list[bytes]]:
    order = np.argsort(np.frombuffer(secrets.token_bytes(8 * len(ids)), np.uint64))
    return order, [ids[row].encode() for row in order.tolist()]


def _cut(sender: Channel, raw: bytes, size: int) -> list[bytes]:
    sender.require(len(raw) % size == 0, "its list is cut short")
    return [raw[start : start + size] for start in range(0, len(raw), size)]


def _each(function: Callable[..., Any], peer: Channel, *columns: Sequence[bytes]) -> list[Any]:
    tasks = zip(*(workers.pieces(column, _PIECE) for column in columns), strict=True)
    done = workers.spread(partial(_map, function), tasks, peer.check)
    return [result for piece in done for result in piece]


def _map(function: Callable[..., Any], columns: Sequence[Sequence[bytes]]) -> list[Any]:
    return list(map(function, *columns))
