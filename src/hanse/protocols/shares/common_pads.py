"""Each feeder agrees with the second keeper on a stream of pads that the first keeper lacks.

1. The feeder sends a fresh sealing key, signed.
2. The second keeper seals a fresh seed to it, and signs that together with the key.

Both messages pass through the first keeper, which can neither read nor replace the seed.
"""

from collections.abc import Sequence

from hanse.crypto import sealing, stream
from hanse.crypto.identity import Identity
from hanse.crypto.stream import Stream
from hanse.net.wire import Message
from hanse.protocols.circle import Circle

_PURPOSE = "pads of a feeder"


class PadKey(Message, frozen=True):
    """Step 1: a feeder's public key."""

    public: bytes
    signature: bytes


class PadSeed(Message, frozen=True):
    """Step 2: the seed, sealed to that key."""

    sealed: bytes
    signature: bytes


def agree(
    circle: Circle, identity: Identity, keeper: str, feeders: Sequence[str]
) -> dict[str, Stream]:
    """Give this party's streams by feeder: all at the second keeper, and its own at a feeder."""
    streams = {}
    for feeder in feeders:
        context = identity.context(_PURPOSE, keeper, feeder)
        if circle.me == feeder:
            streams[feeder] = Stream(_receive_seed(circle, identity, keeper, context))
        elif circle.me == keeper:
            streams[feeder] = Stream(_send_seed(circle, identity, feeder, context))
        else:
            circle.carry(PadKey, feeder, [keeper], None)
            circle.carry(PadSeed, keeper, [feeder], None)
    return streams


def _receive_seed(circle: Circle, identity: Identity, keeper: str, context: bytes) -> bytes:
    hub = circle.source(keeper)
    key = sealing.SealingKey.generate()
    hub.send(PadKey(key.public, identity.sign(context, key.public)))
    reply = hub.receive(PadSeed)
    with hub.blamed():
        identity.verify(keeper, reply.signature, context, key.public, reply.sealed)
        seed = key.open(reply.sealed, context)
    hub.require(len(seed) == stream.SEED_BYTES, "a seed is malformed")
    return seed


def _send_seed(circle: Circle, identity: Identity, feeder: str, context: bytes) -> bytes:
    hub = circle.source(feeder)
    key = hub.receive(PadKey)
    seed = stream.new_seed()
    with hub.blamed():
        identity.verify(feeder, key.signature, context, key.public)
        sealed = sealing.seal(seed, key.public, context)
    hub.send(PadSeed(sealed, identity.sign(context, key.public, sealed)))
    return seed
