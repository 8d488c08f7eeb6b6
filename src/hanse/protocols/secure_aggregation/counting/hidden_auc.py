"""The AUC of all members' scores together, from a sum of histograms that nobody sees.

A histogram H has each class's counts in bins of rising score. Twice the number of pairs that are
ranked rightly is a quadratic form Q(H), so

    Q(H + m R) = Q(H) + m (Q(H + R) - Q(H) - Q(R)) + m^2 Q(R).

1. One member seals a fresh key to the others. From it each derives the same uniform pad R.
2. Member i adds to the sum H_i + R, and the number c_i = Q(H_i + R) - Q(H_i), both modulo a prime.
3. With m members in the sum, the coordinator works out Q(H) = Q(H + m R) - m (the sum of the c_i).

Assumes. No member gives the coordinator the key, with which it could take the pad off H.

Who learns what. The coordinator: Q(H). All else that it gets is uniform.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import accumulate

from hanse.crypto import stream
from hanse.crypto.identity import Identity
from hanse.crypto.sealing import SealingKey
from hanse.net import inline, wire
from hanse.net.channel import Channel, gather
from hanse.net.inline import InlineChannel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation import dealing
from hanse.protocols.secure_aggregation.dealing import Offer, Offers, SealedKeys
from hanse.protocols.secure_aggregation.sums import TooFew

PRIME = 2**89 - 1
"""A Mersenne prime above twice the pairs among any number of rows that could be held."""

_TOPIC = "the pad"


class PadKey(Message, frozen=True):
    """The pad's key, sealed to one member and signed by the dealer."""

    dealer: str
    sealed: bytes
    signature: bytes


def take_key(coordinator: Channel, identity: Identity) -> bytes:
    """Run a member's side of step 1. The coordinator picks the dealer among those present."""
    if isinstance(coordinator, InlineChannel):
        return b""
    me = identity.name
    own = SealingKey.generate()
    coordinator.send(dealing.offer(identity, _TOPIC, own))
    message = coordinator.receive_any(Offers, PadKey)
    if isinstance(message, Offers):
        key = stream.new_seed()
        coordinator.send(dealing.sealed_to(coordinator, identity, _TOPIC, message, key))
        return key
    coordinator.require(message.dealer != coordinator.peer, "it dealt the key itself")
    with coordinator.blamed():
        identity.verify(message.dealer, message.signature, _TOPIC, "secret", me, message.sealed)
        return own.open(message.sealed, identity.context(_TOPIC, message.dealer, me))


def relay_key(members: Mapping[str, Channel]) -> dict[str, Channel]:
    """Run the coordinator's side of step 1. Return the members with the key, or raise `TooFew`."""
    if channels := inline.all_inline(members.values()):
        _count_relay(channels, min(members))
        return dict(sorted(members.items()))
    offers = dict(gather(members, Offer))
    while offers:
        dealer = min(offers)
        del offers[dealer]
        members[dealer].send(Offers(offers))
        dealt = dict(gather({dealer: members[dealer]}, SealedKeys)).get(dealer)
        if dealt is None:
            continue
        members[dealer].require(dealt.sealed.keys() == offers.keys(), "it dealt to others")
        for name, parcel in dealt.sealed.items():
            members[name].send(PadKey(dealer, *parcel))
        return {name: members[name] for name in sorted([dealer, *offers])}
    raise TooFew("nobody stayed to deal a key")


def _count_relay(members: Sequence[InlineChannel], dealer: str) -> None:
    """Count the bytes of `relay_key`. Members that are played inline need no key."""
    dealing.count_sealing(members, dealer)
    length = wire.length(PadKey(dealer, *dealing.BLANK_PARCEL))
    for member in members:
        if member.peer != dealer:
            member.count(sent=length)


def padded(histogram: Sequence[int], key: bytes | None) -> list[int]:
    """Return what a member adds to the sum. An unprotected job has no key, and a pad of zero."""
    pad = _pad(key, len(histogram)) if key else [0] * len(histogram)
    hidden = [count + mask for count, mask in zip(histogram, pad, strict=True)]
    residues = *hidden, _twice_right(hidden) - _twice_right(histogram)
    # The secure sum is over the integers, not modulo the prime. So each input has a random 64-bit
    # multiple of the prime added, which hides how often the sum wraps round.
    multiples = stream.secret_words(len(residues)).tolist()
    return [one % PRIME + PRIME * times for one, times in zip(residues, multiples, strict=True)]


def pairs_right(total: Sequence[float | Fraction], members: int) -> float:
    """Return how many pairs are ranked rightly, from the sum of `members` results of `padded`.

    A tie counts as half a pair.
    """
    *hidden, corrections = map(int, total)
    return (_twice_right(hidden) - members * corrections) % PRIME / 2


def _twice_right(histogram: Sequence[int]) -> int:
    """Return Q of a histogram that has the negative rows' counts and then the positive rows'."""
    bins = len(histogram) // 2
    negatives, positives = histogram[:bins], histogram[bins:]
    each = zip(positives, negatives, accumulate(negatives), strict=True)
    return sum(positive * (2 * up_to - tied) for positive, tied, up_to in each)


def _pad(key: bytes, length: int) -> list[int]:
    drawn = stream.Stream(key).read(32 * length)
    return [int.from_bytes(drawn[at : at + 32]) % PRIME for at in range(0, len(drawn), 32)]
