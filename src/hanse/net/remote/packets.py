"""The packets that travel on a connection.

Each side first sends a greeting, after any attestation. Frames follow, whole or in chunks, with
control signals between.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, cast

import msgspec

from hanse.attestation.binding import Nonce
from hanse.core.errors import listing
from hanse.core.settings import PartyName
from hanse.net import wire
from hanse.net.remote.position import Position

PROTOCOL = 4
"""This is the version of the network protocol. Peers must have the same."""
CHUNK_BYTES = 2**19
"""A frame of up to this size travels whole, and a larger one in chunks of this size."""
MAX_BYTES = 2**22
"""This limits one packet. Only the greeting of a job with thousands of parties comes near it."""
MAX_NAMED = 8
"""A notice of waiting names at most this many parties, so that it stays short."""


class Version(msgspec.Struct, frozen=True):
    """The greeting of every release begins with this, so that any two can compare versions."""

    protocol: int


class Hello(Version, frozen=True):
    """The greeting says which job, model and process is at the sender's end."""

    terms: dict[str, str]
    """These are all the settings that must agree, by dotted key. They are sent in full, so that a
    mismatch can be named."""
    run: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    """Each process draws this at random. The leader's goes into every signature."""
    model: str | None = None
    """This names the model to predict with, or is `None` for training."""
    started: float = 0.0
    """This is when the process began to connect, by its own clock."""
    rival_started: float | None = None
    """A listener sets this when it turns the caller away because another process of the caller's
    party is connected and answers. The value is that process's `started`."""
    position: Position | None = None
    """In a sweep, this says which point the sender is at."""

    @property
    def command(self) -> str:
        return "train" if self.model is None else "predict"


class Challenge(Version, frozen=True):
    """This comes in place of the greeting if either end is attested, and begins `handshake`."""

    nonce: Nonce


def challenge(raw: bytes) -> Challenge:
    """Decode the first packet on an attested link, or raise a `ValueError` that says why not."""
    first = _first(raw, PROTOCOL)
    if not isinstance(first, Challenge):
        raise ValueError("our job asks for attestation between us, and its job does not")
    return first


def greeting(raw: bytes, own: Hello) -> Hello:
    """Decode a peer's greeting. If it disagrees with ours, raise a `ValueError` that says how."""
    hello = _first(raw, own.protocol)
    if not isinstance(hello, Hello):
        raise ValueError("its job asks for attestation between us, and our job does not")
    if hello.command != own.command:
        raise ValueError(f"it is here to {hello.command}, and we to {own.command}")
    if hello.model != own.model:
        raise ValueError("its share is from another run than ours")
    if hello.terms != own.terms:
        raise ValueError(f"its job differs in {_differences(own.terms, hello.terms)}")
    return hello


def _first(raw: bytes, own_protocol: int) -> Hello | Challenge:
    try:
        protocol = wire.unpack(raw, Version).protocol
        if protocol != own_protocol:
            raise ValueError(
                f"it speaks protocol {protocol}, and this Hanse {own_protocol}. "
                "Install the same release"
            )
        with suppress(msgspec.ValidationError):
            return cast(Challenge, wire.unpack(raw, Challenge))
        return cast(Hello, wire.unpack(raw, Hello))
    except msgspec.DecodeError:
        raise ValueError("its greeting is malformed") from None


def _differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    keys = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
    here, there = (
        listing((side.get(key, "unset")[:24] for key in keys), 3) for side in (ours, theirs)
    )
    return f"{listing(keys, most=20)}: here {here}, and there {there}"


class _Packet(msgspec.Struct, frozen=True, tag=True, array_like=True, forbid_unknown_fields=True):
    """Every packet after the greeting derives from this, and is tagged with its class's name."""


class Beat(_Packet, frozen=True):
    """A heartbeat shows that an idle connection is alive."""


class Ping(_Packet, frozen=True):
    """Asks for a `Pong`, as proof that the process at the other end is alive now."""


class Pong(_Packet, frozen=True):
    """Answers a `Ping`."""


class Whole(_Packet, frozen=True):
    """Carries a frame that is no larger than a chunk."""

    frame: Annotated[bytes, msgspec.Meta(max_length=CHUNK_BYTES)]


class Read(_Packet, frozen=True):
    """Says that the role has read so many more bytes of `Whole` frames, so that more may come."""

    size: Annotated[int, msgspec.Meta(ge=1)]


class Offer(_Packet, frozen=True):
    """Announces a larger frame, which follows in chunks once the peer sends `Fetch`."""

    kind: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z]{1,40}\Z")]
    size: Annotated[int, msgspec.Meta(ge=1)]


class Fetch(_Packet, frozen=True):
    """Asks for the frame that was offered."""


class Chunk(_Packet, frozen=True):
    """Carries the next piece of the frame that was fetched."""

    content: memoryview


class Dismiss(_Packet, frozen=True):
    """The leader ends the recipient's part in the current exchange."""

    late: bool


class Dismissed(_Packet, frozen=True):
    """Confirms a `Dismiss`. Whatever the sender sends after it belongs to the next exchange."""


class Waiting(_Packet, frozen=True):
    """The leader names the parties that everyone is waiting for."""

    parties: Annotated[list[PartyName], msgspec.Meta(max_length=MAX_NAMED)]


Reason = Literal["finished", "input", "failure", "absence", "protocol", "accusation"]


class Farewell(_Packet, frozen=True):
    """Says why a run has ended, and through which party. It holds no free text, and so no data."""

    reason: Reason
    party: PartyName

    def sentence(self) -> str:
        own = "Its own output says why."
        return {
            "finished": "{} has finished the run without us.",
            "input": "The run stopped, since {} refused the job or the data. " + own,
            "failure": "The run stopped, since {} failed. " + own,
            "absence": "The run stopped, since {} was away or did not answer.",
            "protocol": "The run stopped, since {} broke the protocol.",
            "accusation": "The run stopped, since {} says that the coordinator broke the protocol.",
        }[self.reason].format(self.party)


Packet = (
    Beat
    | Ping
    | Pong
    | Whole
    | Read
    | Offer
    | Fetch
    | Chunk
    | Dismiss
    | Dismissed
    | Waiting
    | Farewell
)

encode = msgspec.msgpack.encode
