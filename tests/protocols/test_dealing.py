"""A member deals keys through a coordinator, which may change what it passes on."""

from functools import partial

import pytest

from hanse.crypto.identity import introduce
from hanse.net import threads, wire
from hanse.net.channel import ProtocolError
from hanse.net.memory import Network
from hanse.protocols.secure_aggregation import dealing
from tests.sums import HUB, altering, unsigned

KEYS = [b"the public key"], b"the secret key"


def deal(alter=lambda name, message: None, tap=None):
    identities = introduce([HUB, *"abc"], b"job")

    def altered(put, frame):
        message = wire.decode(frame.whole, getattr(dealing, frame.kind))
        put(wire.encode(alter(HUB, message) or message))

    def relay(channels):
        for channel in channels.values():
            channel.transport.put = partial(altered, channel.transport.put)
        return dealing.relay(channels, "a")

    def take(name, channels):
        return dealing.take(channels[HUB], identities[name], "a", lambda: KEYS)

    parts = {HUB: relay} | {name: partial(take, name) for name in "abc"}
    return threads.play(Network([(HUB, name) for name in "abc"], tap), parts)


def test_members_get_the_secret_and_the_coordinator_only_the_public_keys():
    frames = []
    got = deal(tap=lambda sender, recipient, frame: frames.append(bytes(frame)))
    assert got == {HUB: KEYS[0], "a": KEYS, "b": KEYS, "c": KEYS}
    assert any(b"the public key" in frame for frame in frames)
    assert not any(b"the secret key" in frame for frame in frames)


def without_signatures(sealed):
    return {name: (parcel, bytes(len(signature))) for name, (parcel, signature) in sealed.items()}


@pytest.mark.parametrize(
    "alter",
    [
        altering(HUB, dealing.Offers, offers=unsigned),
        altering(HUB, dealing.PublicKeys, keys=lambda _: [b"the coordinator's own key"]),
        altering(HUB, dealing.SealedKeys, sealed=without_signatures),
    ],
)
def test_a_coordinator_that_swaps_a_key_is_named(alter):
    with pytest.raises(ProtocolError, match=r"coordinator.*signature"):
        deal(alter)
