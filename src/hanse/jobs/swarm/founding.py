"""How a swarm begins. It takes every peer, and each works out all that a coordinator would.

1. Each peer publishes a key for the ledger. All sign the ledger's opening.
2. Of two that have a neighbour in common, the first seals a seed to the other, for their masks.
3. They agree on columns as the members of a horizontal job do, and on categories as `values` says.
4. Each adds masks to its statistics that cancel with its neighbours', and those are added up.

All of it goes from neighbour to neighbour, by `relay`.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec

from hanse.core import storage
from hanse.core.arrays import Integers, Words
from hanse.core.errors import RunError
from hanse.crypto import stream
from hanse.crypto.identity import point
from hanse.crypto.sealing import SealingKey, seal
from hanse.data.schema import Schema
from hanse.jobs.same_columns import agreement, cross_check, joint_statistics, noisy_statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.spending import Spending
from hanse.jobs.swarm import values
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger import checks, entering
from hanse.jobs.swarm.relay import Relay
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import RoleContext
from hanse.ledger import shared
from hanse.ledger.shared import Claim
from hanse.net.channel import Lost, M, ProtocolError
from hanse.net.wire import Large, Message
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import pairwise_sum
from hanse.protocols.secure_aggregation.ring import FixedPoint
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec

_FILE = "swarm.json"


class Founding(storage.Stored, frozen=True, kw_only=True):
    """What a peer keeps of the swarm's beginning. Its key and its seeds are secret."""

    statistics: JointStatistics = msgspec.field(name="census")
    opening: shared.Record
    key: bytes
    seeds: dict[str, bytes]

    @classmethod
    def load(cls, folder: Path) -> "Founding | None":
        return storage.read_record(folder / _FILE, cls)

    def signer(self) -> ec.EllipticCurvePrivateKey:
        """Give the private key with which the peer signs the ledger."""
        return ec.derive_private_key(int.from_bytes(self.key), ec.SECP256R1())


class Seed(Message, frozen=True):
    """The seed of a mask that the sender adds, and that the recipient subtracts."""

    seed: bytes


class _Claims(Message, frozen=True):
    """In step 1, this has some peers' keys for the ledger, and then their votes for the opening."""

    claims: list[Claim]


class _Sealing(Message, frozen=True):
    """This has a peer's key to seal to. It goes only to those that seal something to the peer."""

    key: bytes


class _Seeds(Message, frozen=True):
    """This has the sealed seeds of step 2."""

    sealed: dict[str, bytes]


class _Dealt(Message, frozen=True):
    """This has a dealer's key, sealed to each peer that is to have it."""

    sealed: dict[str, bytes]


class _Subtotal(Large, frozen=True):
    """This is the sum of some peers' masked summands, in step 4."""

    words: Words
    wide: bytes


def found(
    context: RoleContext,
    job: Swarm,
    graph: Graph,
    data: LocalData,
    spending: Callable[[Schema], Spending | None],
) -> Founding:
    """Found the swarm with all other peers, and store the result."""
    try:
        founding = _Founders(context, job, graph, data).found(spending)
    except Lost as error:
        raise RunError(
            f"{error} A swarm needs every peer to begin: start them all again."
        ) from None
    storage.write_record(context.folder / _FILE, founding)
    return founding


class _Founders:
    """One peer's side of the founding.

    It implements `AllParties` and `values.Peers`, so that each peer can run the code that a
    coordinator would.
    """

    def __init__(self, context: RoleContext, job: Swarm, graph: Graph, data: LocalData) -> None:
        self._context = context
        self._job = job
        self._graph = graph
        self._data = data
        self._me = context.identity.name
        self.names = list(graph.peers)
        unnamed = replace(context.identity, run=b"")  # The opening will name the run.
        self.relay = Relay(unnamed, context.channels, graph)
        self._sealing = SealingKey.generate()
        self._dealers: dict[str, dict[str, _Sealing]] = {}
        """These have been sent every peer's key to seal to. Only a dealer itself has the keys."""
        self._summand: Callable[[Any], Summand]  # `_measure` sets this before the first sum.

    def found(self, spending: Callable[[Schema], Spending | None]) -> Founding:
        key = ec.generate_private_key(ec.SECP256R1())
        try:
            opening = self._open_ledger(self._arrive(key), key)
            seeds = self._share_seeds()
        except ValueError as error:
            raise RunError(f"A peer has broken the protocol: {error}.") from None
        secret = key.private_numbers().private_value.to_bytes(32)
        statistics = self._measure(spending)
        return Founding(statistics=statistics, opening=opening, key=secret, seeds=seeds)

    def _arrive(self, key: ec.EllipticCurvePrivateKey) -> shared.Entry:
        """Publish the peer's key, and give the opening entry, whose hash then names the run."""
        identity = self.relay.identity
        job = identity.job.hex()
        claim = Claim(
            party=self._me,
            key=point(key.public_key()),
            identity=point(identity.roster[self._me]),
        )
        claim = checks.signed(claim, identity.key, job, (0, 0))
        claims = self._pooled(claim)
        entry = shared.Entry(kind="opening", job=job, turn=(0, 0), claims=claims)
        self.relay.identity = replace(identity, run=bytes.fromhex(entry.hash()))
        return entry

    def _open_ledger(self, entry: shared.Entry, key: ec.EllipticCurvePrivateKey) -> shared.Record:
        """Vote for the opening, and give it with the votes that make it stand."""
        run = self.relay.identity.run.hex()
        vote = checks.signed(Claim(party=self._me, entry=run), key, run, (0, 0))
        votes = {claim.party: claim for claim in self._pooled(vote)}
        return entering.opening(entry, votes, self.relay.identity)

    def _pooled(self, own: Claim) -> list[Claim]:
        """Give all peers' claims in the order of their names. They sign for themselves."""

        def joined(parts: dict[str, _Claims]) -> _Claims:
            return _Claims([claim for part in parts.values() for claim in part.claims])

        claims = self.relay.pool(_Claims([own]), joined).claims
        if own not in claims:
            raise ValueError(f"the ledger's opening is not as {self._me} signed it")
        return sorted(claims, key=attrgetter("party"))

    def _share_seeds(self) -> dict[str, bytes]:
        """Take step 2, and give the seed that the peer shares with each that is near."""
        identity, me = self.relay.identity, self._me
        near = self._graph.near(me)
        later = [name for name in near if me < name]
        keys = self.relay.swap_nearby(_Sealing(self._sealing.public), later)
        seeds = {name: stream.new_seed() for name in later}
        sealed = {
            name: seal(seed, keys[name].key, identity.context("seed", me, name))
            for name, seed in seeds.items()
        }
        earlier = [name for name in near if name < me]
        for name, message in self.relay.swap_nearby(_Seeds(sealed), earlier).items():
            parcel = message.sealed.get(me, b"")
            seeds[name] = self._sealing.open(parcel, identity.context("seed", name, me))
        return seeds

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]:
        own = agreement.reply(request, self._job, self._data)
        assert isinstance(own, reply)
        return self.relay.all_gather(own)

    def deal(self, dealer: str, takers: list[str]) -> bytes:
        me, relay = self._me, self.relay
        if dealer not in self._dealers:
            self._dealers[dealer] = relay.gather_at(dealer, _Sealing(self._sealing.public))
        topic = relay.new_topic()
        if me == dealer:
            key, sealed = stream.new_seed(), {}
            for name in takers:
                purpose = relay.identity.context(topic, dealer, name)
                sealed[name] = seal(key, self._dealers[dealer][name].key, purpose)
            dealt = relay.announce(_Dealt(sealed))
        else:
            dealt = relay.hear(dealer, _Dealt)
        if me not in takers:
            return b""
        try:
            parcel = dealt.sealed.get(me, b"")
            return self._sealing.open(parcel, relay.identity.context(topic, dealer, me))
        except ValueError as error:
            raise ProtocolError(dealer, str(error)) from None

    def add_counts(self, counts: Integers, pad: bytes | None) -> Integers:
        spec = SumSpec("the values", len(self.names), len(self.names), counts=len(counts))
        return self._sum(Summand(counts=counts), spec, pad).counts

    def sum_of_all(self, request: Message, spec: SumSpec) -> Sum:
        return self._sum(self._summand(request), spec)

    def _sum(self, summand: Summand, spec: SumSpec, pad: bytes | None = None) -> Sum:
        """Mask a summand against each neighbour, and add up those of all peers."""
        channels = self._context.channels.values()
        added = [stream.new_seed() for _ in channels]
        for channel, seed in zip(channels, added, strict=True):
            channel.send(Seed(seed))
        subtracted = [channel.receive(Seed).seed for channel in channels]
        for channel, seed in zip(channels, subtracted, strict=True):
            channel.require(len(seed) == stream.SEED_BYTES, "its seed has another size")
        encoding = FixedPoint(spec.cohort, spec.capacity, 1)
        own = _Subtotal(*pairwise_sum.masked(encoding, summand, added, subtracted, pad))

        def add_up(parts: dict[str, _Subtotal]) -> _Subtotal:
            masked = {name: (part.words, part.wide) for name, part in parts.items()}
            return _Subtotal(*pairwise_sum.added(spec, masked))

        total = self.relay.all_reduce(own, add_up)
        announced = {self.names[0]: (total.words, total.wide)}
        return pairwise_sum.opened(encoding, spec, announced, self.names, pad)

    def _measure(self, open_budget: Callable[[Schema], Spending | None]) -> JointStatistics:
        """Take steps 3 and 4: agree on the columns and categories, and then sum the statistics."""
        job, emit, data = self._job, self._context.emit, self._data
        draft = agreement.agree(self, job, emit)
        spending = open_budget(draft)
        schema, lone_classes = values.agree(self._context, job, self, draft, data, spending)
        if spending and job.noised_scales:
            self._summand = noisy_statistics.NoisyResponder(job, schema, data, spending).summand
            statistics = noisy_statistics.measure(self, job, schema, spending, emit)
        else:
            self._summand = joint_statistics.Responder(data, spending).summand
            is_weighted = bool(job.data.weight)
            statistics = joint_statistics.measure(self, schema, job.min_rows, is_weighted, emit)
        if job.cross_checks:
            joint = cross_check.CrossCheck(statistics, lone_classes)
            found = cross_check.findings(job, data.train, draft, joint, emit)
            for problems in (found.sure, found.unsure):
                problems.raise_any()
                self.relay.all_reduce(cross_check.Confirm(), lambda _: cross_check.Confirm())
        return statistics
