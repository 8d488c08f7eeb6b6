"""Sums over all members that stay in secret shares, so that only a function of them is opened.

Source. The masks are the pairwise ones of Bonawitz et al., "Practical Secure Aggregation" (2017),
on the graph of `mask_graph`. Every sum needs every member, so no seed is ever shared out or opened,
and one agreement serves all sums until a connection is lost.

1. Each member publishes a signed sealing key, and is sent those of its neighbours.
2. It seals a fresh seed to each neighbour whose name sorts after its own.
3. For each sum, it sends its numbers plus or minus a mask from each seed, modulo 2^64. One member,
   the *keeper*, also takes off a fresh pad that no other party has.
4. The coordinator adds up what it gets. That and the pad are two shares of the total, on which the
   coordinator and the keeper run a `Computation`.

Each mask derives from a hash of all that the member has been told so far. So if the coordinator
tells members different things, their masks do not cancel, and it gets only noise.

With no keeper, the coordinator's share is the total itself. With no plan either, nothing is masked.

Assumes. All follow these steps, and at most `plan.colluders` members collude with the coordinator.

Who learns what. Everyone: what is announced. The coordinator and the keeper, if they collude: the
totals, and still no single member's numbers.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Self

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.settings import COORDINATOR
from hanse.crypto import stream
from hanse.crypto.identity import Identity
from hanse.crypto.sealing import SealingKey
from hanse.crypto.stream import Stream
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import HEAD_BYTES, Large
from hanse.protocols.circle import Circle
from hanse.protocols.secure_aggregation import dealing
from hanse.protocols.secure_aggregation.dealing import Offer, Offers, SealedKeys
from hanse.protocols.secure_aggregation.mask_graph import MaskGraph, SumPlan
from hanse.protocols.secure_aggregation.verification import requests
from hanse.protocols.shares.arithmetic import Clear, Shares
from hanse.protocols.shares.computation import Computation, Shape

_TOPIC = "masks for shared sums"


class Addend(Large, frozen=True):
    """Step 3: a member's numbers, under its masks if it has any."""

    words: Integers


class Announced(Large, frozen=True):
    """The coordinator tells the members what has been opened."""

    words: Integers


@dataclass(frozen=True)
class SharedSums:
    """This is one party's part in the sums. All parties must make the same calls in turn."""

    joint: Computation | None
    """Only the coordinator and the keeper have a part in the computation."""
    members: Mapping[str, Channel]
    """Only the coordinator has these."""
    coordinator: Channel | None = None
    seeds: Sequence[tuple[int, bytes]] = ()
    """Each seed comes with the sign with which its masks are added."""
    _sum_numbers: Iterator[int] = field(default_factory=count)

    @classmethod
    def begin(
        cls,
        identity: Identity,
        channels: Mapping[str, Channel],
        plan: SumPlan | None,
        keeper: str | None,
    ) -> Self:
        """Run steps 1 and 2, and set the computation up."""
        leads = identity.name == COORDINATOR
        seeds = []
        if plan and leads:
            _relay_seeds(channels, _graph(identity, plan))
        elif plan:
            seeds = _agree_on_seeds(channels[COORDINATOR], identity, plan)
        joint = None
        if leads or identity.name == keeper:
            keepers = [COORDINATOR, keeper] if keeper else [COORDINATOR]
            joint = Computation.begin(identity, channels, keepers, keeper)
        return cls(joint, channels) if leads else cls(joint, {}, channels[COORDINATOR], seeds)

    @classmethod
    def alone(cls) -> Self:
        """Give the sums of a party that has no other to add to it."""
        circle = Circle(COORDINATOR, COORDINATOR, {})
        return cls(Computation(circle, [COORDINATOR], [COORDINATOR], Clear(), {}), {})

    def add(self, own: Integers) -> Shares:
        """Give this party's share of the total of all parties' numbers, which may be zero."""
        if not self.coordinator:
            total = own.copy()
            for member in self.members.values():
                total += _received(member, Addend, own.shape)
            return total
        share = np.zeros(own.shape, np.int64)
        if self.joint:
            share = stream.secret_words(*own.shape).view(np.int64)
        hidden = own - share
        purpose = requests.bound(self.coordinator, f"sum {next(self._sum_numbers)}")
        for sign, seed in self.seeds:
            mask = Stream(stream.derive(seed, purpose)).read(own.nbytes)
            hidden += sign * np.frombuffer(mask, "<i8").reshape(own.shape)
        self.coordinator.send(Addend(hidden))
        return share

    def announce(self, program: Callable[[Computation], Integers], shape: Shape) -> Integers:
        """Have the keepers run a program, and give all parties its result at the coordinator."""
        result = program(self.joint) if self.joint else None
        if self.coordinator:
            announced = _received(self.coordinator, Announced, shape)
            requests.extend(self.coordinator, "model", Announced(announced))
            return announced
        assert result is not None
        broadcast(self.members.values(), Announced(result))
        return result

    def publish(self, program: Callable[[Computation], Shares], shape: Shape) -> Integers:
        """Have the keepers run a program, and open the shares that it gives to all parties."""
        return self.announce(lambda joint: joint.open(program(joint), joint.first), shape)

    def total(self, own: Integers) -> Integers:
        """Open the total of all parties' numbers."""
        shares = self.add(own)
        return self.publish(lambda joint: shares, own.shape)


def _received(sender: Channel, kind: type[Addend | Announced], shape: Shape) -> Integers:
    words: Integers = sender.receive_any(kind, most=8 * prod(shape) + HEAD_BYTES).words
    sender.require(words.size == prod(shape), "it is at another step of the sums")
    return words.reshape(shape)


def _graph(identity: Identity, plan: SumPlan) -> MaskGraph:
    """Give the graph that follows from the run, so that the coordinator does not choose it."""
    seed = hashlib.sha256(identity.context(_TOPIC)).digest()
    return plan.graph(identity.all_but(COORDINATOR), seed)


def _relay_seeds(members: Mapping[str, Channel], drawn: MaskGraph) -> None:
    offers = {name: member.receive(Offer) for name, member in members.items()}
    graph = {name: drawn.neighbours(name) for name in members}
    for name, member in members.items():
        member.send(Offers({other: offers[other] for other in graph[name]}))
    sealed = {name: member.receive(SealedKeys).sealed for name, member in members.items()}
    for name, member in members.items():
        later = {other for other in graph[name] if other > name}
        member.require(sealed[name].keys() == later, "its seeds are misaddressed")
    for name, member in members.items():
        member.send(SealedKeys({one: sealed[one][name] for one in graph[name] if one < name}))


def _agree_on_seeds(
    coordinator: Channel, identity: Identity, plan: SumPlan
) -> list[tuple[int, bytes]]:
    me = identity.name
    key = SealingKey.generate()
    coordinator.send(dealing.offer(identity, _TOPIC, key))
    relayed = coordinator.receive(Offers)
    neighbours = dealing.verified(coordinator, identity, _TOPIC, relayed).keys() - {me}
    are_drawn = neighbours == _graph(identity, plan).neighbours(me)
    coordinator.require(are_drawn, "it named other neighbours than the graph has")

    made = {name: stream.new_seed() for name in neighbours if name > me}
    sealed: dict[str, tuple[bytes, bytes]] = {}
    for name, seed in made.items():
        offer = Offers({name: relayed.offers[name]})
        sealed |= dealing.sealed_to(coordinator, identity, _TOPIC, offer, seed).sealed
    coordinator.send(SealedKeys(sealed))

    incoming = coordinator.receive(SealedKeys).sealed
    coordinator.require(incoming.keys() == neighbours - made.keys(), "it relayed other seeds")
    seeds = [(+1, seed) for seed in made.values()]
    with coordinator.blamed():
        for name, (parcel, signature) in incoming.items():
            identity.verify(name, signature, _TOPIC, "secret", me, parcel)
            seeds.append((-1, key.open(parcel, identity.context(_TOPIC, name, me))))
    return seeds
