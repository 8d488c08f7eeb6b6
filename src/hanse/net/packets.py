"""What travels on a connection: a greeting, and then frames, whole or in chunks, and signals."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from hanse.core.errors import listing
from hanse.core.settings import PartyName
from hanse.net import wire

PROTOCOL = 4
CHUNK_BYTES = 2**19
MAX_BYTES = 2**22
"""Of one packet. Only the greeting of a job with thousands of parties comes near it."""


class Version(msgspec.Struct, frozen=True):
    """What the greeting of every release begins with."""

    protocol: int


class Hello(Version, frozen=True):
    terms: dict[str, str]
    """All that must be agreed, by dotted key. Whole, so that a mismatch can be named."""
    run: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    """Fresh for each process. The leader's goes into every signature."""
    model: str | None = None
    """The name of the model to predict with, or `None` to train."""
    started: float = 0.0
    """When the process began to connect, by its own clock."""
    rival_started: float | None = None
    """Set by a listener that turns the caller away, because another process of the caller's party
    is connected and answers. It is that one's `started`."""

    @property
    def command(self) -> str:
        return "train" if self.model is None else "predict"


def greeting(raw: bytes, own: Hello) -> Hello:
    """A peer's greeting. Raises `ValueError`, with what to say of it, unless it agrees."""
    try:
        if (protocol := wire.unpack(raw, Version).protocol) != own.protocol:
            raise ValueError(
                f"it speaks protocol {protocol}, and this Hanse {own.protocol}. "
                "Install the same release"
            )
        hello: Hello = wire.unpack(raw, Hello)
    except msgspec.DecodeError:
        raise ValueError("its greeting is malformed") from None
    if hello.command != own.command:
        raise ValueError(f"it is here to {hello.command}, and we to {own.command}")
    if hello.model != own.model:
        raise ValueError("its share is from another run than ours")
    if hello.terms != own.terms:
        raise ValueError(f"its job differs in {_differences(own.terms, hello.terms)}")
    return hello


def _differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    keys = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
    here, there = (
        listing((side.get(key, "unset")[:24] for key in keys), 3) for side in (ours, theirs)
    )
    return f"{listing(keys, most=20)}: here {here}, and there {there}"


class _Packet(msgspec.Struct, frozen=True, tag=True, array_like=True, forbid_unknown_fields=True):
    pass


class Beat(_Packet, frozen=True):
    pass


class Ping(_Packet, frozen=True):
    """Asks for a `Pong`, as proof that the process at the other end is alive now."""


class Pong(_Packet, frozen=True):
    pass


class Whole(_Packet, frozen=True):
    """A frame that is no larger than a chunk."""

    frame: Annotated[bytes, msgspec.Meta(max_length=CHUNK_BYTES)]


class Offer(_Packet, frozen=True):
    """A larger frame, which follows in chunks once it is asked for."""

    kind: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z]{1,40}\Z")]
    size: Annotated[int, msgspec.Meta(ge=1)]


class Fetch(_Packet, frozen=True):
    pass


class Chunk(_Packet, frozen=True):
    content: memoryview


class Dismiss(_Packet, frozen=True):
    late: bool


class Dismissed(_Packet, frozen=True):
    pass


class Waiting(_Packet, frozen=True):
    """The leader says who holds everyone up."""

    parties: Annotated[list[PartyName], msgspec.Meta(max_length=8)]


Reason = Literal["finished", "input", "failure", "absence", "protocol"]


class Farewell(_Packet, frozen=True):
    """Why a run has ended, and through whom. It has no room for text, and so none for data."""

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
        }[self.reason].format(self.party)


Packet = (
    Beat | Ping | Pong | Whole | Offer | Fetch | Chunk | Dismiss | Dismissed | Waiting | Farewell
)

encode = msgspec.msgpack.encode
