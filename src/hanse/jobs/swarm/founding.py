"""How a swarm begins. It takes every peer, and each works out all that a coordinator would.

1. Each peer publishes a key for the ledger, and one to seal to. All sign the ledger's opening.
2. Of two that have a neighbour in common, the first seals a seed to the other, for their masks.
3. They agree on columns as the members of a horizontal job do, and on categories as `values` says.
4. Each adds masks to its statistics that cancel with its neighbours', and all add those up.

All of it is signed, and passed on from neighbour to neighbour until everyone has it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec

from hanse.core import storage
from hanse.core.arrays import Integers, Words
from hanse.core.errors import InputError, RunError
from hanse.crypto import stream
from hanse.crypto.sealing import SealingKey, seal
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import agreement, joint_statistics, noisy_statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.spending import Spending
from hanse.jobs.swarm import scribe, values
from hanse.jobs.swarm.averaging import Here
from hanse.jobs.swarm.graph import Graph
from hanse.kind import RoleContext
from hanse.ledger import entries, shared
from hanse.ledger.shared import Claim
from hanse.net import wire
from hanse.net.channel import Lost, M, ProtocolError, broadcast
from hanse.net.memory import Network
from hanse.net.wire import Large, Message
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec

_FILE = "swarm.json"


class Founded(storage.Stored, frozen=True, kw_only=True):
    """Secret."""

    census: JointStatistics
    opening: shared.Record
    key: bytes
    seeds: dict[str, bytes]

    @classmethod
    def load(cls, folder: Path) -> "Founded | None":
        return storage.read_record(folder / _FILE, cls)

    def signer(self) -> ec.EllipticCurvePrivateKey:
        return ec.derive_private_key(int.from_bytes(self.key), ec.SECP256R1())


class Flood(Large, frozen=True):
    items: dict[str, tuple[bytes, bytes]]
    """By the peer that it is from: a message, and its signature."""


class Seed(Message, frozen=True):
    seed: bytes


class _Arrival(Message, frozen=True):
    claim: Claim
    sealing: bytes


class _Seeds(Message, frozen=True):
    vote: Claim
    sealed: dict[str, bytes]


class _Dealt(Message, frozen=True):
    sealed: dict[str, bytes]


class _Masked(Large, frozen=True):
    words: Words
    wide: bytes


def found(
    site: RoleContext,
    job: Horizontal,
    graph: Graph,
    holding: LocalData,
    spending: Callable[[Schema], Spending | None],
) -> Founded:
    try:
        founded = _Assembly(site, job, graph, holding).found(spending)
    except Lost as error:
        raise RunError(
            f"{error} A swarm needs every peer to begin: start them all again."
        ) from None
    storage.write_record(site.folder / _FILE, founded)
    return founded


class _Assembly:
    """To the code that a coordinator would run, it stands in for the members."""

    def __init__(
        self, site: RoleContext, job: Horizontal, graph: Graph, holding: LocalData
    ) -> None:
        self._site, self._job, self._graph, self._holding = site, job, graph, holding
        self.names, self._me, self._floods = list(graph.peers), site.identity.name, 0
        self._identity = replace(site.identity, run=b"")  # until the opening names the run
        self._sealing = SealingKey.generate()
        self._sealing_keys: dict[str, bytes] = {}
        self._summand: Callable[[Any], Summand]

    def found(self, spending: Callable[[Schema], Spending | None]) -> Founded:
        key, sealing, me = ec.generate_private_key(ec.SECP256R1()), self._sealing, self._me
        identity, job = self._identity, self._identity.job.hex()
        keys = entries.point(key.public_key()), entries.point(identity.roster[me])
        claim = scribe.signed(
            Claim(party=me, key=keys[0], identity=keys[1]), identity.key, job, (0, 0)
        )
        arrivals = self.all_gather(_Arrival(claim, sealing.public))
        self._sealing_keys = {name: arrival.sealing for name, arrival in arrivals.items()}
        claims = [arrivals[name].claim for name in self.names]
        entry = shared.Entry(kind="opening", job=job, turn=(0, 0), claims=claims)
        self._identity = identity = replace(identity, run=bytes.fromhex(run := entry.hash()))

        seeds = {name: stream.new_seed() for name in self._graph.near(me) if me < name}
        try:
            sealed = {
                name: seal(seed, arrivals[name].sealing, identity.context("seed", me, name))
                for name, seed in seeds.items()
            }
            vote = scribe.signed(Claim(party=me, entry=run), key, run, (0, 0))
            heard = self.all_gather(_Seeds(vote, sealed))
            for name in set(self._graph.near(me)) - seeds.keys():
                context = identity.context("seed", name, me)
                seeds[name] = sealing.open(heard[name].sealed.get(me, b""), context)
            opening = scribe.opening(entry, {n: one.vote for n, one in heard.items()}, identity)
        except ValueError as error:
            raise RunError(f"A peer has broken the protocol: {error}.") from None
        secret = key.private_numbers().private_value.to_bytes(32)
        return Founded(census=self._census(spending), opening=opening, key=secret, seeds=seeds)

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]:
        own = agreement.reply(request, self._job, self._holding)
        assert isinstance(own, reply)
        return self.all_gather(own)

    def deal(self, dealer: str, takers: list[str]) -> bytes:
        me, topic = self._me, f"key {self._floods}"
        key, sealed = b"", {}
        if me == dealer:
            key = stream.new_seed()
            for name in takers:
                context = self._identity.context(topic, dealer, name)
                sealed[name] = seal(key, self._sealing_keys[name], context)
        parcel = self.all_gather(_Dealt(sealed))[dealer].sealed.get(me, b"")
        if me not in takers:
            return b""
        try:
            return self._sealing.open(parcel, self._identity.context(topic, dealer, me))
        except ValueError as error:
            raise ProtocolError(dealer, str(error)) from None

    def add_counts(self, counts: Integers, pad: bytes | None) -> Integers:
        order = SumSpec("the values", len(self.names), len(self.names), counts=len(counts))
        return self._sum(Summand(counts=counts), order, pad).counts

    def sum_of_all(self, request: Message, order: SumSpec) -> Sum:
        return self._sum(self._summand(request), order)

    def _sum(self, summand: Summand, order: SumSpec, pad: bytes | None = None) -> Sum:
        channels, encoding = self._site.channels, FixedPoint(order.cohort, order.capacity, 1)
        own = encoding.encode(summand)
        if pad:
            Element(own.words, 0, 0).mask(pad, +1)
        for channel in channels.values():
            channel.send(Seed(seed := stream.new_seed()))
            own.mask(seed, +1)
        for channel in channels.values():
            seed = channel.receive(Seed).seed
            channel.require(len(seed) == stream.SEED_BYTES, "its seed has another size")
            own.mask(seed, -1)
        total = Element.zero(order)
        for name, masked in self.all_gather(_Masked(own.words, own.wide_to_bytes())).items():
            if (len(masked.words), len(masked.wide)) != (len(total.words), total.wide_bytes):
                raise ProtocolError(name, "its input has another size")
            total.add(masked.words, masked.wide)
        if pad:
            Element(total.words, 0, 0).mask(pad, -1)
        return encoding.decode(total, order, self.names)

    def _census(self, spending: Callable[[Schema], Spending | None]) -> JointStatistics:
        job, emit = self._job, self._site.emit
        draft = agreement.agree(self, job, emit)
        account = spending(draft)
        draft = values.agree(self._site, job, self, draft, self._holding, account)
        if not (account and job.noised_scales):
            self._summand = partial(
                joint_statistics.own_census, holding=self._holding, spending=account
            )
            return joint_statistics.take_census(self, draft, job.protection.min_rows, emit)
        loop = Network([("asks", "answers")])
        (asking,), (asked,) = (loop.channels(end).values() for end in ("asks", "answers"))
        summands = noisy_statistics.own_census(asked, job, draft, self._holding, account)

        def summand(request: Message) -> Summand:
            asking.send(request)
            return next(summands)

        self._summand = summand
        return noisy_statistics.take_census(self, job, draft, account, emit)

    def all_gather(self, own: M) -> dict[str, M]:
        self._floods += 1
        identity, topic, raw = self._identity, f"flood {self._floods}", wire.encode(own).whole
        known, news = {self._me: own}, {self._me: (raw, identity.sign(topic, raw))}
        for _ in range(self._graph.diameter):
            broadcast(self._site.channels.values(), Flood(news))
            news = {}
            for channel in self._site.channels.values():
                if isinstance(flood := channel.receive_any(Flood, Here), Here):
                    raise InputError(
                        f"{channel.peer} is in the rounds, and {self._me} has no record of those. "
                        "Give it the right --out, or start every peer afresh with --force."
                    )
                for name in flood.items.keys() - known.keys():
                    raw, signature = news[name] = flood.items[name]
                    with channel.blamed():
                        identity.verify(name, signature, topic, raw)
                        known[name] = wire.decode(raw, type(own))
        for name in sorted(set(self.names) - known.keys()):
            raise RunError(f"What {name} said was not passed on.")
        return dict(sorted(known.items()))
