"""Secure aggregation by masking: the coordinator learns the members' sum, and no single input.

Source. Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving Machine Learning"
(2017), on the graph of `mask_graph`. Their key agreement is replaced by sealing, so that a recorded
run resists a later quantum computer. Member u, with input x_u:

1. draws a pair seed r_u and an own seed b_u, and publishes two signed keys: a mask key that derives
   from r_u, and a share key that does not;
2. seals to each neighbour v's share key a share of r_u and of b_u, and where u < v, seals s_uv =
   KDF(r_u, v) to v's mask key;
3. sends x_u + PRG(b_u) + sum of PRG(s_uv) for v > u - sum of PRG(s_vu) for v < u;
4. hears who delivered, and returns its share of b_v for those and of r_v for the rest.

With b_v the coordinator removes v's own mask. With r_v it removes the pair masks that v left
uncancelled: it derives those that v made, and opens those that v was sent. It never gets both, so
an input that arrives late stays hidden.

Assumes. Everyone follows these steps, and at most `plan.colluders` members collude with the
coordinator. A coordinator that lies about who dropped out is out of scope. One that swaps keys or
parcels is caught by the signatures.

Who learns what. The coordinator: the sum, and whose inputs are in it. A member: its neighbours,
which of them dropped out, and how many members delivered.
"""

from collections.abc import Mapping

from hanse.core.arrays import Words
from hanse.core.errors import RunError
from hanse.crypto import shamir, stream
from hanse.crypto.sealing import SealingKey, seal
from hanse.net.channel import BrokenOff, Channel, broadcast, gather
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation import ring, sums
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

MESSAGES = 4
"""How many messages a member sends in one sum, and so at how many points it can drop out."""
_ENTRY_BYTES = 4096  # This is room for one party's keys, parcel or share.


class Keys(Message, frozen=True):
    """Step 1: a member's two public keys, signed."""

    mask: bytes
    share: bytes
    signature: bytes


class Neighbours(Message, frozen=True):
    """The keys of a member's neighbours, by name."""

    keys: dict[str, Keys]


class Parcel(Message, frozen=True):
    """Step 2: what one member seals to one neighbour."""

    sealed_shares: bytes
    sealed_seed: bytes  # It is empty if the sender sorts after the recipient.
    signature: bytes


class Parcels(Message, frozen=True):
    """Parcels keyed by recipient on the way to the coordinator, and by sender on the way back."""

    parcels: dict[str, Parcel]


class Masked(Large, frozen=True):
    """Step 3: a member's masked `Element`."""

    words: Words
    wide: bytes


class Delivered(Message, frozen=True):
    """How many members' inputs arrived, and which of this member's neighbours are among them."""

    count: int
    neighbours: set[str]


class Shares(Message, frozen=True):
    """Step 4: one share for each neighbour, by that neighbour's name."""

    shares: dict[str, bytes]


class OwnSeed(bytes):
    """The seed b_u of a member that delivered, which the coordinator rebuilds from shares."""


def contribute(coordinator: Channel, summand: Summand, cohort: int, config: SumConfig) -> None:
    """Run a member's side. Raise `BrokenOff` if the sum goes on without it, or is void."""
    me = config.identity.name
    identity = config.identity
    invitation = sums.invited(coordinator, cohort, config)
    topic = invitation.topic
    plan = config.plan(cohort)
    element = FixedPoint(plan.cohort, invitation.capacity, config.limit).encode(summand)

    # 1. Publish keys.
    pair_seed, own_seed = stream.new_seed(), stream.new_seed()
    mask_key, share_key = SealingKey(pair_seed), SealingKey.generate()
    signature = identity.sign(topic, "keys", mask_key.public, share_key.public)
    coordinator.send(Keys(mask_key.public, share_key.public, signature))

    # 2. Share both seeds.
    neighbours = coordinator.receive(Neighbours).keys
    coordinator.require(me not in neighbours, "it made a party its own neighbour")
    coordinator.require(len(neighbours) <= plan.degree, "it named too many neighbours")
    with sums.checking_keys(coordinator):
        for name, keys in neighbours.items():
            identity.verify(name, keys.signature, topic, "keys", keys.mask, keys.share)
    with coordinator.blamed():
        points = identity.points()
        holders = [points[name] for name in (me, *neighbours)]
        pair_shares = shamir.split(pair_seed, plan.threshold, holders)
        own_shares = shamir.split(own_seed, plan.threshold, holders)
        outgoing = {}
        for name, keys in neighbours.items():
            both = pair_shares[points[name]] + own_shares[points[name]]
            shares = seal(both, keys.share, identity.context(topic, "shares", me, name))
            seed = b""
            if me < name:
                context = identity.context(topic, "seed", me, name)
                seed = seal(_seed_for(name, pair_seed), keys.mask, context)
            outgoing[name] = Parcel(
                shares, seed, identity.sign(topic, "parcel", name, shares, seed)
            )
    coordinator.send(Parcels(outgoing))

    # 3. Mask the input, with the neighbours that have come this far.
    incoming = coordinator.receive(Parcels).parcels
    coordinator.require(incoming.keys() <= neighbours.keys(), "it relayed a stranger's parcel")
    # On the complete graph, a member also holds a share of its own seeds.
    shareholders = len(incoming) + 1 if plan.complete else len(incoming)
    if shareholders < plan.threshold:
        coordinator.break_off()
        raise BrokenOff("Too few neighbours are left to hide among.")
    held = {me: pair_shares[points[me]] + own_shares[points[me]]} if plan.complete else {}
    element.mask(own_seed, +1)
    with coordinator.blamed():
        for name, parcel in incoming.items():
            shares, seed = parcel.sealed_shares, parcel.sealed_seed
            identity.verify(name, parcel.signature, topic, "parcel", me, shares, seed)
            held[name] = share_key.open(shares, identity.context(topic, "shares", name, me))
            if me < name:
                element.mask(_seed_for(name, pair_seed), +1)
            else:
                element.mask(mask_key.open(seed, identity.context(topic, "seed", name, me)), -1)
    coordinator.send(Masked(element.words, element.wide_to_bytes()))

    # 4. Give up one share for each neighbour: never both.
    delivered = coordinator.receive(Delivered)
    missing = incoming.keys() - delivered.neighbours
    most = len(incoming) + 1 if plan.complete else plan.cohort
    coordinator.require(delivered.neighbours <= incoming.keys(), "it says a stranger delivered")
    coordinator.require(
        plan.min_parties <= delivered.count <= most - len(missing),
        "it asked to unmask a sum over too few parties",
    )
    cut = shamir.SHARE_BYTES  # The pair seed's share comes first, and the own seed's second.
    coordinator.send(
        Shares({name: both[:cut] if name in missing else both[cut:] for name, both in held.items()})
    )


def collect(
    members: Mapping[str, Channel], spec: SumSpec, approve: Approval, config: SumConfig
) -> Sum:
    """Run the coordinator's side. Raise `TooFew` if the sum cannot finish.

    If that happens after `approve`, the shares that did return may be enough together with a
    colluder's own. The caller must then treat the sum as opened.
    """
    plan = config.plan(spec.cohort)

    def survivors(names: list[str], approve: Approval = lambda names: None) -> dict[str, Channel]:
        return sums.survivors(members, names, plan.cohort - plan.dropouts, plan.cohort, approve)

    # 1. Pass each member's keys to its neighbours. If too many were invited, take the quickest.
    broadcast(members.values(), Invitation(spec.topic, spec.capacity))
    keys = dict(gather(members, Keys, most=_ENTRY_BYTES, enough=plan.cohort))
    present = survivors(list(keys))
    graph = plan.draw(list(present))
    for name, member in present.items():
        member.send(Neighbours({other: keys[other] for other in graph[name]}))

    # 2. Relay the parcels, and keep them for the sealed seeds inside.
    most = _ENTRY_BYTES * (plan.degree + 1)
    parcels = {name: message.parcels for name, message in gather(present, Parcels, most=most)}
    for name in parcels:
        members[name].require(parcels[name].keys() == graph[name], "its parcels are misaddressed")
    present = survivors(list(parcels))
    graph = {name: graph[name] & present.keys() for name in present}
    for name, member in present.items():
        member.send(Parcels({other: parcels[other][name] for other in graph[name]}))

    # 3. Add the masked inputs as they come.
    total = Element.zero(spec)
    delivered = []
    for name, masked in gather(present, Masked, most=ring.most_bytes(spec)):
        sizes = len(masked.words), len(masked.wide)
        members[name].require(
            sizes == (len(total.words), total.wide_bytes), "its input has another size"
        )
        total.add(masked.words, masked.wide)
        delivered.append(name)
        del masked  # Free this input before the next is read.
    delivered.sort()
    present = survivors(delivered, approve)

    # 4. Gather shares, and take off the masks that did not cancel.
    for name, member in present.items():
        member.send(Delivered(len(delivered), graph[name] & present.keys()))
    points = config.identity.points()
    shares: dict[str, dict[int, bytes]] = {name: {} for name in graph}
    for name, message in gather(present, Shares, most=most):
        owed = graph[name] | {name} if plan.complete else graph[name]
        members[name].require(message.shares.keys() == owed, "it sent the wrong shares")
        for owner, share in message.shares.items():
            members[name].require(len(share) == shamir.SHARE_BYTES, "a share has another size")
            shares[owner][points[name]] = share
    fewest = min(map(len, shares.values()))
    if fewest < plan.threshold:
        raise TooFew(f"only {fewest} shares of a seed came back, and it needs {plan.threshold}")

    for name in graph:
        seed = shamir.combine(shares[name], plan.threshold)
        if name in present:
            members[name].notice(OwnSeed(seed))
            total.mask(seed, -1)
            continue
        mask_key = SealingKey(seed)
        if mask_key.public != keys[name].mask:
            raise RunError(f"The shares of {name}'s seed do not fit its key: one of them is wrong.")
        for other in graph[name] & present.keys():
            if name < other:
                total.mask(_seed_for(other, seed), +1)
            else:
                context = config.identity.context(spec.topic, "seed", other, name)
                with members[other].blamed():
                    total.mask(mask_key.open(parcels[other][name].sealed_seed, context), -1)
    return FixedPoint(plan.cohort, spec.capacity, config.limit).decode(total, spec, delivered)


def _seed_for(neighbour: str, pair_seed: bytes) -> bytes:
    """Derive s_uv, the seed of the pairwise mask with one neighbour."""
    return stream.derive(pair_seed, f"mask with {neighbour}")
