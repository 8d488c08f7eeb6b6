"""Secure aggregation by threshold encryption: any t members can decrypt, and fewer cannot.

Source. Mouchet et al. (2023), as in `crypto.lattices.threshold`. There is no dealer, and every sum
has a key of its own, so a member keeps nothing between sums. Member u:

1. publishes a signed sealing key;
2. sends each other member, signed, its part of the public key and a sealed share of its secret, and
   where u < v a seed for the pair;
3. sends its input, encrypted under the sum of the parts that arrived;
4. if it is among the t whom the coordinator then names, sends its masked partial decryption.

If one of those drops out, nothing is rebuilt. The coordinator re-randomises the sum and names
another t, whose masks are new since they derive from the ciphertext and the names.

Assumes. Everyone follows these steps, and fewer than t members collude with the coordinator.

Who learns what. The coordinator: the sum, and whose inputs are in it. A member: who takes part.
"""

import hashlib
from collections.abc import Mapping

import numpy as np

from hanse.core.arrays import Integers, Words
from hanse.crypto import stream
from hanse.crypto.identity import Identity
from hanse.crypto.lattices import lattice, threshold
from hanse.crypto.lattices.lattice import JOINT, PublicKey
from hanse.crypto.sealing import SealingKey, seal
from hanse.net.channel import Channel, broadcast, gather
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation import dealing, sums
from hanse.protocols.secure_aggregation.dealing import Offer, Offers
from hanse.protocols.secure_aggregation.mask_graph import SumPlan
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import (
    Approval,
    Invitation,
    Sum,
    SumConfig,
    Summand,
    SumSpec,
    TooFew,
)

_CARRY_BITS = 42
"""The size of the random borrows in `_to_coefficients`. Times 256, and summed over 128 parties,
they stay within the 2^58 that `threshold.encrypt` allows."""


class KeyShare(Message, frozen=True):
    """A pair's seed and a share of the sender's secret, sealed to one member."""

    sealed: bytes
    signature: bytes


class KeyShares(Large, frozen=True):
    """Step 2: a member's part of the public key, and its shares by recipient."""

    part: bytes
    shares: dict[str, KeyShare]


class Dealt(Large, frozen=True):
    """The other members' parts of the public key, and their shares for this member, by sender."""

    parts: dict[str, bytes]
    shares: dict[str, KeyShare]


class Encrypted(Large, frozen=True):
    """Step 3: a member's encrypted input."""

    words: Words


class Decrypt(Large, frozen=True):
    """Asks the named members to decrypt a sum over this many inputs."""

    inputs: int
    members: list[str]
    words: Words  # This is the a of the summed ciphertexts (b, a).


class Term(Large, frozen=True):
    """Step 4: a member's masked partial decryption."""

    words: Words


class Decrypted(Message, frozen=True):
    """Tells the members that the sum is done."""


def contribute(coordinator: Channel, summand: Summand, cohort: int, config: SumConfig) -> None:
    """Run a member's side. Raise `BrokenOff` if the sum goes on without it, or is void."""
    identity = config.identity
    ring = JOINT.ring
    plan = config.plan(cohort)
    invitation = sums.invited(coordinator, cohort, config)
    me = identity.name
    topic = invitation.topic
    points = identity.points()
    values = _to_coefficients(FixedPoint(cohort, invitation.capacity, config.limit).encode(summand))

    # 1 and 2. Make the key.
    sealing = SealingKey.generate()
    seed = _public_seed(identity, topic)
    coordinator.send(dealing.offer(identity, topic, sealing))
    keys = dealing.verified(coordinator, identity, topic, coordinator.receive(dealing.Offers))
    coordinator.require(me in keys and len(keys) <= cohort, "it named the wrong members")
    part, shares = threshold.deal(seed, plan.threshold, [points[name] for name in keys])
    seeds = {name: stream.new_seed() for name in keys}
    share = shares[points[me]]
    outgoing = {}
    part_bytes = _bytes(part)
    with coordinator.blamed():
        for name in keys.keys() - {me}:
            secret = seeds[name] + _bytes(shares.pop(points[name]))
            sealed = seal(secret, keys[name], identity.context(topic, "share", me, name))
            outgoing[name] = KeyShare(
                sealed, identity.sign(topic, "share", name, part_bytes, sealed)
            )
    coordinator.send(KeyShares(part_bytes, outgoing))
    del outgoing

    dealt = coordinator.receive(Dealt)
    parts = [part]
    known = dealt.parts.keys() == dealt.shares.keys() and dealt.parts.keys() <= keys.keys() - {me}
    coordinator.require(known, "it relayed a stranger's share")
    with coordinator.blamed():
        for name, theirs in dealt.shares.items():
            signed = topic, "share", me, dealt.parts[name], theirs.sealed
            identity.verify(name, theirs.signature, *signed)
            secret = sealing.open(theirs.sealed, identity.context(topic, "share", name, me))
            if name < me:  # A pair uses the seed of the member that sorts first.
                seeds[name] = secret[: stream.SEED_BYTES]
            share = ring.add(share, _polynomial(secret[stream.SEED_BYTES :]))
            parts.append(_polynomial(dealt.parts[name]))
    dealers = {me, *dealt.parts}
    del dealt

    # 3 and 4. Encrypt, and help to decrypt.
    coordinator.send(Encrypted(threshold.encrypt(threshold.public_key(seed, parts), values)))
    while True:
        asked = coordinator.receive_any(Decrypt, Decrypted)
        if not isinstance(asked, Decrypt):
            return
        named = sorted(dealers.intersection(asked.members))
        sound = named == asked.members and me in named and len(named) == plan.threshold
        coordinator.require(sound, "it named the wrong members to decrypt")
        few = "it asked to decrypt a sum over too few parties"
        coordinator.require(plan.min_parties <= asked.inputs <= len(dealers), few)
        with coordinator.blamed():
            a = lattice.checked(ring, asked.words, threshold.polynomials(len(values)), *ring.shape)
        purpose = hashlib.sha256(identity.context(hashlib.sha256(a.data).digest(), *named))
        masks = [
            (stream.derive(seeds[name], purpose.hexdigest()), +1 if me < name else -1)
            for name in named
            if name != me
        ]
        term = threshold.partial(share, points[me], [points[name] for name in named], a, masks)
        coordinator.send(Term(term))


def collect(
    members: Mapping[str, Channel], spec: SumSpec, approve: Approval, config: SumConfig
) -> Sum:
    """Run the coordinator's side. Raise `TooFew` if the sum cannot finish."""
    plan = config.plan(spec.cohort)
    ring = JOINT.ring
    needed = plan.cohort - plan.dropouts

    # 1 and 2. Relay the keys and the shares.
    broadcast(members.values(), Invitation(spec.topic, spec.capacity))
    offers = dict(gather(members, Offer, enough=plan.cohort))
    present = sums.survivors(members, list(offers), needed, plan.cohort)
    broadcast(present.values(), Offers(offers))
    dealt = dict(gather(present, KeyShares))
    parts = {}
    for name, theirs in dealt.items():
        members[name].require(theirs.shares.keys() == offers.keys() - {name}, "a share is lacking")
        with members[name].blamed():
            parts[name] = _polynomial(theirs.part)
    present = sums.survivors(members, list(dealt), needed, plan.cohort)
    for name, member in present.items():
        others = {other: theirs for other, theirs in dealt.items() if other != name}
        shares = {other: theirs.shares.pop(name) for other, theirs in others.items()}
        member.send(Dealt({other: theirs.part for other, theirs in others.items()}, shares))

    # 3. Add the ciphertexts as they come.
    element = Element.zero(spec)
    delivered = []
    shape = threshold.polynomials(len(element.words) + element.wide_bytes), 2, *ring.shape
    total = np.zeros(shape, np.uint32)
    for name, encrypted in gather(present, Encrypted, most=total.nbytes + 256):
        with members[name].blamed():
            total = ring.add(total, lattice.checked(ring, encrypted.words, *shape))
        delivered.append(name)
    delivered.sort()
    present = sums.survivors(members, delivered, needed, plan.cohort, approve)

    key = threshold.public_key(_public_seed(config.identity, spec.topic), parts.values())
    _from_coefficients(_decrypt(present, total, key, plan), element)
    return FixedPoint(plan.cohort, spec.capacity, config.limit).decode(element, spec, delivered)


def _decrypt(present: dict[str, Channel], total: Words, key: PublicKey, plan: SumPlan) -> Integers:
    """Run step 4, naming another t members whenever one of them drops out."""
    ring = JOINT.ring
    inputs = len(present)
    while len(present) >= plan.threshold:
        named = sorted(present)[: plan.threshold]
        asked = {name: present.pop(name) for name in named}
        phase = total[:, 0]
        broadcast(asked.values(), Decrypt(inputs, named, total[:, 1]))
        for name, term in gather(asked, Term, most=phase.nbytes + 256):
            with asked[name].blamed():
                phase = ring.subtract(phase, lattice.checked(ring, term.words, *phase.shape))
            present[name] = asked[name]
        if present.keys() >= asked.keys():
            broadcast(present.values(), Decrypted())
            return threshold.decode(phase)
        total = ring.add(total, threshold.encrypt(key, np.zeros(len(total) * ring.size, np.int64)))
    for member in present.values():
        member.dismiss()
    raise TooFew(f"only {len(present)} stayed to decrypt, and it needs {plan.threshold}")


def _to_coefficients(element: Element) -> Integers:
    """Turn an element into coefficients: one for each word, and for each byte of its wide integer.

    The sums of the true bytes would say more than the sum itself, so each byte borrows a random
    amount from the one above.
    """
    digits = np.frombuffer(element.wide_to_bytes(), np.uint8)[::-1]
    borrowed = (stream.secret_words(len(digits)) >> 64 - _CARRY_BITS).astype(np.int64)
    wide = digits + 256 * borrowed - np.append(0, borrowed[:-1])
    return np.concatenate([element.words.view(np.int32), wide])


def _from_coefficients(values: Integers, element: Element) -> None:
    """Fill a zero element from summed coefficients, carrying between the wide integer's bytes."""
    words = len(element.words)
    element.words[:] = values[:words].astype(np.uint32)
    wide = values[words : words + element.wide_bytes]
    for place in range(8):  # A coefficient has eight bytes, and the last holds its sign.
        digits = (wide >> 8 * place).astype(np.uint8).tobytes()
        element.wide += int.from_bytes(digits, "little") << 8 * place
    element.wide -= int.from_bytes((wide < 0).tobytes(), "little") << 64


def _public_seed(identity: Identity, topic: str) -> bytes:
    """Return the seed of the public polynomial a, which every party derives for itself."""
    return hashlib.sha256(identity.context(topic, "public polynomial")).digest()


def _bytes(polynomial: Words) -> bytes:
    return polynomial.astype("<u4", copy=False).tobytes()


def _polynomial(raw: bytes) -> Words:
    return lattice.checked(JOINT.ring, np.frombuffer(raw, "<u4"), *JOINT.ring.shape)
