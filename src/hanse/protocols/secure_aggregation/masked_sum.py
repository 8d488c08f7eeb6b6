"""Secure aggregation by masking: the coordinator learns the members' sum, and no single input.

Source. Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving Machine Learning"
(2017), on the graph of `mask_graph`. Their key agreement is replaced by sealing, so that a recorded
run resists a later quantum computer. Member u, with input x_u:

1. publishes a fresh signed key;
2. hears the roll, from which it derives its neighbours. It draws a pair seed r_u and an own seed
   b_u, and seals to each neighbour v a share of r_u, a padded one of b_u, and s_uv = KDF(r_u, v);
3. sends x_u + PRG(b_u) + sum of PRG(s_uv) for v > u - sum of PRG(s_vu) for v < u. For only those
   neighbours that it has masked with, it adds the pad, and the link s_uv XOR s_vu;
4. agrees with the others on who delivered, by `verification.story`;
5. returns its share of b_v for those, and of r_v for the rest.

With b_v the coordinator removes v's own mask. With r_v it removes the pair masks that v left
uncancelled: it derives s_vu, and gets s_uv from u's link. It never gets both seeds, so an input
that arrives late stays hidden. If it keeps parcels from u, so that u has few masks, the shares of
b_u at those neighbours are of no use to it.

A large sum with its whole cohort on the roll begins on a `thin_graph`, where r_u is not shared. If
an input is then missing, the coordinator sends new neighbours, and all go back to step 2.

Assumes. At most `plan.colluders` members collude with the coordinator. A coordinator that swaps
keys or parcels, or tells members different things, is caught by the signatures and seals.

Who learns what. The coordinator: the sum, and whose inputs are in it. A member: who took part.

A change to these messages needs the same in `inline.masked`, which counts their bytes.
"""

import secrets
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, replace

from hanse.core.arrays import Words
from hanse.crypto import shamir, stream
from hanse.crypto.sealing import SealingKey
from hanse.net.channel import Channel, broadcast, gather
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation import ring, sums
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import (
    Approval,
    Sum,
    SumConfig,
    Summand,
    SumSpec,
    TooFew,
)
from hanse.protocols.secure_aggregation.verification import requests, story, tags
from hanse.protocols.secure_aggregation.verification.story import (
    Delivered,
    Listener,
    Session,
    Teller,
)

MESSAGES = 5
"""The most messages that a member sends in one session, and so the points where it can drop out."""
PARCEL_BYTES = 2 * shamir.SHARE_BYTES + stream.SEED_BYTES
"""A parcel holds the share of the pair seed, that of the own seed, and s_uv, in that order."""
PAD_BYTES = shamir.SHARE_BYTES + stream.SEED_BYTES
_ENTRY_BYTES = 4096  # This is room for one party's keys, parcel or share.
_PAD_ENTRY_BYTES = 340  # This is room for a name of 64 letters, a pad and a link.

Returned = Mapping[str, Mapping[str, bytes]]
"""The shares that each member has returned, by the name of the seed's owner."""


class Keys(Message, frozen=True):
    """Step 1: a member's public key, signed."""

    public: bytes
    signature: bytes

    @property
    def nonce(self) -> bytes:
        return story.nonce(self.public)


class Neighbours(Message, frozen=True):
    """The keys of a member's neighbours, by name."""

    keys: dict[str, Keys]


class Parcels(Message, frozen=True):
    """Step 2: sealed parcels, by recipient on the way to the coordinator and by sender back."""

    parcels: dict[str, bytes]


class Masked(Large, frozen=True):
    """Step 3: a member's masked `Element`."""

    words: Words
    wide: bytes
    pads: dict[str, bytes]
    """For each neighbour that it has masked with: the pad on that share of b_u, and the link."""


class Shares(Message, frozen=True):
    """Step 5: one share for each neighbour, by that neighbour's name."""

    shares: dict[str, bytes]


class OwnSeed(bytes):
    """The seed b_u of a member that delivered, which the coordinator rebuilds from shares."""


def contribute(coordinator: Channel, summand: Summand, cohort: int, config: SumConfig) -> None:
    """Run a member's side. Raise `BrokenOff` if the sum goes on without it, or is void."""
    invitation = sums.invited(coordinator, cohort, config)
    encoding = FixedPoint(config.plan(cohort).cohort, invitation.capacity, config.limit)
    element = encoding.encode(summand)

    key = SealingKey.generate()
    topic = requests.bound(coordinator, invitation.topic)
    own_keys = Keys(key.public, config.identity.sign(topic, "keys", key.public))
    coordinator.send(own_keys)
    listener = Listener.hear_roll(coordinator, invitation, own_keys.nonce, cohort, config)

    first = replace(listener, session=listener.session.thinned())
    vector = len(summand.vector)
    if again := _take_part(first, key, coordinator.receive(Neighbours), element, vector):
        _take_part(listener, key, again, encoding.encode(summand), vector)


def _take_part(
    listener: Listener, key: SealingKey, neighbours: Neighbours, element: Element, vector: int
) -> Neighbours | None:
    """Run steps 2 to 5 with fresh seeds. Give the new neighbours if the sum starts over."""
    coordinator, session = listener.coordinator, listener.session
    identity = session.identity
    plan = session.plan
    me = session.identity.name
    or_again = [Neighbours] if session.may_start_over else []
    _check_neighbours(listener, neighbours.keys)

    # 2. Share the seeds.
    pair_seed, own_seed = stream.new_seed(), stream.new_seed()
    shares = _split(session, pair_seed, own_seed, [me, *neighbours.keys])
    pads = {name: secrets.token_bytes(shamir.SHARE_BYTES) for name in neighbours.keys}
    seeds = {name: _seed_for(name, pair_seed) for name in neighbours.keys}
    with coordinator.blamed():
        seals = {name: key.with_peer(keys.public) for name, keys in neighbours.keys.items()}
    outgoing = {}
    for name, seal in seals.items():
        of_pair_seed, of_own_seed = shares[name]
        parcel = of_pair_seed + _xor(of_own_seed, pads[name]) + seeds[name]
        outgoing[name] = seal.seal(parcel, identity.context(session.id, "parcel", me, name))
    coordinator.send(Parcels(outgoing))

    # 3. Mask the input, with the neighbours that have come this far.
    relayed: Parcels | Neighbours = coordinator.receive_any(Parcels, *or_again)
    if isinstance(relayed, Neighbours):
        return relayed
    _check_senders(listener, relayed.parcels.keys(), seals.keys())
    held = {me: shares[me]} if plan.complete else {}
    masks, used_pads = [(own_seed, +1)], {}
    cut = shamir.SHARE_BYTES
    for name, sealed in relayed.parcels.items():
        with coordinator.blamed():
            parcel = seals[name].open(sealed, identity.context(session.id, "parcel", name, me))
        coordinator.require(len(parcel) == PARCEL_BYTES, f"{name}'s parcel has another size")
        held[name], their_seed = (parcel[:cut], parcel[cut : 2 * cut]), parcel[2 * cut :]
        masks.append((seeds[name], +1) if me < name else (their_seed, -1))
        used_pads[name] = pads[name] + _xor(seeds[name], their_seed)
    tags.attach(element, vector, session, listener.config)
    listener.withhold_if_repeated(element)
    element.mask_all(masks)
    coordinator.send(Masked(element.words, element.wide_to_bytes(), used_pads))

    # 4 and 5. Give up one share for each neighbour: never both.
    told: Delivered | Neighbours = coordinator.receive_any(Delivered, *or_again)
    if isinstance(told, Neighbours):
        return told
    delivered = listener.settle(told)
    is_masked_with_all = delivered.intersection(seals) <= used_pads.keys()
    coordinator.require(is_masked_with_all, "it says that one delivered whose parcel it kept back")
    given = {name: own if name in delivered else pair for name, (pair, own) in held.items()}
    coordinator.send(Shares(given))
    return None


def _check_neighbours(listener: Listener, neighbours: Mapping[str, Keys]) -> None:
    """Hold the neighbours' keys to the graph and to the roll."""
    coordinator, session = listener.coordinator, listener.session
    identity = session.identity
    topic = requests.bound(coordinator, session.invitation.topic)
    are_drawn = neighbours.keys() == session.graph.neighbours(identity.name)
    coordinator.require(are_drawn, "it named other neighbours than the graph has")
    with sums.checking_keys(coordinator):
        for name, keys in neighbours.items():
            identity.verify(name, keys.signature, topic, "keys", keys.public)
            coordinator.require(keys.nonce == session.nonce_of(name), "it relayed an old key")


def _check_senders(listener: Listener, senders: Set[str], neighbours: Set[str]) -> None:
    """Leave the sum unless enough neighbours have sent their parcels."""
    session, plan = listener.session, listener.session.plan
    listener.coordinator.require(senders <= neighbours, "it relayed a stranger's parcel")
    # On the complete graph, a member also holds a share of its own seeds.
    shareholders = len(senders) + 1 if plan.complete else len(senders)
    lacks_one = session.needs_all and len(senders) < len(neighbours)
    if shareholders < session.graph.threshold(session.identity.name) or lacks_one:
        raise listener.leave("Too few neighbours are left to hide among.")


def _split(
    session: Session, pair_seed: bytes, own_seed: bytes, holders: Collection[str]
) -> dict[str, tuple[bytes, bytes]]:
    """Give each holder's share of the pair seed, and of the own seed."""
    all_points = session.identity.points()
    points = [all_points[name] for name in holders]
    own = shamir.split(own_seed, session.graph.threshold(session.identity.name), points)
    if session.thin:  # Nobody may drop out, so nobody is to rebuild a pair seed.
        pair = dict.fromkeys(points, bytes(shamir.SHARE_BYTES))
    else:
        pair = shamir.split(pair_seed, session.plan.threshold, points)
    return {name: (pair[at], own[at]) for name, at in zip(holders, points, strict=True)}


def collect(
    members: Mapping[str, Channel], spec: SumSpec, approve: Approval, config: SumConfig
) -> Sum:
    """Run the coordinator's side. Raise `TooFew` if the sum cannot finish.

    If that happens after `approve`, the shares that did return may be enough together with a
    colluder's own. The caller must then treat the sum as opened.
    """
    collector = Collector.begin(members, spec, config)
    total, delivered = collector.add_up()
    if collector.teller.session.must_start_over(delivered):
        collector = collector.start_over(delivered)
        total, delivered = collector.add_up()
    teller = collector.teller
    returned = collector.shares(teller.settle(delivered, approve))

    # Take off the masks that did not cancel.
    are_in = set(delivered)
    seeds = {name: collector.seed(name, returned, name in are_in) for name in collector.graph}
    for name in seeds.keys() - are_in:
        collector.cancel_pair_masks(total, name, seeds[name], collector.graph[name] & are_in)
    for name in delivered:
        members[name].notice(OwnSeed(seeds[name]))
    total.mask_all((seeds[name], -1) for name in delivered)
    return tags.decoded(total, spec, teller.session, delivered, config.limit)


@dataclass(frozen=True)
class Collector:
    """The coordinator's steps in one session, and what it holds between them."""

    teller: Teller
    spec: SumSpec
    keys: Mapping[str, Keys]
    parcels: Mapping[str, Mapping[str, bytes]]
    graph: Mapping[str, set[str]]
    """These are the members that have sent parcels, each with its neighbours among them."""
    pads: dict[str, Mapping[str, bytes]]

    @classmethod
    def begin(cls, members: Mapping[str, Channel], spec: SumSpec, config: SumConfig) -> "Collector":
        """Run steps 1 and 2. If too many members were invited, take the quickest."""
        broadcast(members.values(), spec.invitation)
        keys = dict(gather(members, Keys, most=_ENTRY_BYTES, enough=spec.cohort))
        nonces = {name: theirs.nonce for name, theirs in keys.items()}
        teller = Teller.call_roll(members, nonces, spec, config)
        teller = replace(teller, session=teller.session.thinned())
        return cls._with_parcels(teller, spec, keys, teller.channels)

    def start_over(self, left: list[str]) -> "Collector":
        """Give up a thin session, and run step 2 on the full graph with those that are left."""
        teller = replace(self.teller, session=replace(self.teller.session, thin=None))
        return self._with_parcels(teller, self.spec, self.keys, teller.survivors(left))

    @classmethod
    def _with_parcels(
        cls, teller: Teller, spec: SumSpec, keys: Mapping[str, Keys], members: Mapping[str, Channel]
    ) -> "Collector":
        session = teller.session
        graph = {name: session.graph.neighbours(name) for name in members}
        for name, member in members.items():
            member.send(Neighbours({other: keys[other] for other in graph[name]}))

        most = _ENTRY_BYTES * (session.plan.degree + 1)
        parcels = {name: one.parcels for name, one in gather(members, Parcels, most=most)}
        for name in parcels:
            are_for_all = parcels[name].keys() == graph[name]
            members[name].require(are_for_all, "its parcels are misaddressed")
        present = teller.survivors(list(parcels))
        graph = {name: present.keys() & graph[name] for name in present}
        collector = cls(teller, spec, keys, parcels, graph, {})
        return (
            collector.start_over(list(present)) if session.must_start_over(present) else collector
        )

    def add_up(self) -> tuple[Element, list[str]]:
        """Run step 3, and give the sum of the masked inputs with their senders."""
        total = Element.zero(tags.with_room(self.spec))
        delivered = []
        for name, masked in self.inputs(self.graph):
            total.add(masked.words, masked.wide)
            delivered.append(name)
            del masked  # Free this input before the next is read.
        return total, sorted(delivered)

    def inputs(self, senders: Mapping[str, set[str]]) -> Iterator[tuple[str, Masked]]:
        """Relay to each member the parcels of some senders, and yield the inputs as they come."""
        present = {name: self.teller.channels[name] for name in senders}
        for name, member in present.items():
            member.send(Parcels({other: self.parcels[other][name] for other in senders[name]}))
        spec = tags.with_room(self.spec)
        sizes = spec.vector + spec.counts, ring.SLOT_BYTES * (1 + spec.totals)
        most = ring.most_bytes(spec) + _PAD_ENTRY_BYTES * self.teller.session.plan.degree
        for name, masked in gather(present, Masked, most=most):
            member, pads = present[name], masked.pads
            fits = (len(masked.words), len(masked.wide)) == sizes
            member.require(fits, "its input has another size")
            member.require(pads.keys() == senders[name], "it sent the wrong pads")
            member.require(_are_of(PAD_BYTES, pads.values()), "a pad has another size")
            self.pads[name] = pads
            yield name, masked
            del masked

    def shares(self, members: Mapping[str, Channel]) -> Returned:
        """Gather the shares of step 5."""
        plan = self.teller.session.plan
        returned = {}
        for name, message in gather(members, Shares, most=_ENTRY_BYTES * (plan.degree + 1)):
            owed = self.pads[name].keys() | ({name} if plan.complete else set())
            members[name].require(message.shares.keys() == owed, "it sent the wrong shares")
            are_whole = _are_of(shamir.SHARE_BYTES, message.shares.values())
            members[name].require(are_whole, "a share has another size")
            returned[name] = message.shares
        return returned

    def seed(self, owner: str, returned: Returned, is_own_seed: bool) -> bytes:
        """Rebuild b or r of one member, or raise `TooFew`."""
        session = self.teller.session
        threshold, points = session.graph.threshold(owner), session.identity.points()
        holders = self.pads[owner].keys() if is_own_seed else self.graph[owner]
        shares = {}
        for name in returned.keys() & {*holders, owner}:
            if share := returned[name].get(owner):
                if is_own_seed and name != owner:
                    share = _xor(share, self.pads[owner][name][: shamir.SHARE_BYTES])
                shares[points[name]] = share
        require_shares(len(shares), threshold)
        return shamir.combine(shares, threshold)

    def cancel_pair_masks(
        self, total: Element, name: str, pair_seed: bytes, others: Collection[str]
    ) -> None:
        """Take off the masks that some members share with one that has dropped out."""
        masks = []
        for other in others:
            seed, link = _seed_for(other, pair_seed), self.pads[other][name][shamir.SHARE_BYTES :]
            masks.append((seed, +1) if name < other else (_xor(seed, link), -1))
        total.mask_all(masks)


def require_shares(shares: int, threshold: int) -> None:
    if shares < threshold:
        raise TooFew(f"only {shares} shares of a seed came back, and it needs {threshold}")


def _are_of(length: int, values: Collection[bytes]) -> bool:
    return all(len(value) == length for value in values)


def _xor(secret: bytes, pad: bytes) -> bytes:
    return (int.from_bytes(secret) ^ int.from_bytes(pad)).to_bytes(len(secret))


def _seed_for(neighbour: str, pair_seed: bytes) -> bytes:
    """Derive s_uv, the seed of the pairwise mask with one neighbour."""
    return stream.derive(pair_seed, f"mask with {neighbour}")
