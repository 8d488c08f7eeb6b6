"""One story of who is in a sum, which members agree on before any of them helps to open it.

Source. This is the consistency check of Bonawitz et al. (2017). Every party derives the graph for
itself, as in Ma et al., "Flamingo" (2023).

1. The coordinator sends the *roll*: who is present, with a fresh nonce from each. Its hash names
   the session. The graph follows from that name, and every later signature is bound to it.
2. Once the inputs are in, it signs the *story*: whose have arrived. A member refuses one that
   differs from what its journal has for that sum. It writes the story there, and signs it.
3. A member helps to open the sum only on seeing `SumPlan.signers` such signatures. No two stories
   of one roll can both get that many. Another roll must do without this story's honest signers,
   which leaves too few if `SumPlan.has_one_set`.

A sum that can do without nobody has only one possible story, and needs no signatures of members.
On a `thin_graph` all members sign, and only its committee is shown the signatures.

Who learns what. A member: who was present, who delivered, and who signed.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from hanse.crypto import stream
from hanse.crypto.identity import Identity
from hanse.net.channel import BrokenOff, Channel, broadcast, gather
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation import sums, thin_graph
from hanse.protocols.secure_aggregation.mask_graph import MaskGraph, SumPlan
from hanse.protocols.secure_aggregation.ring import Element
from hanse.protocols.secure_aggregation.sums import Approval, Invitation, SumConfig, SumSpec, TooFew
from hanse.protocols.secure_aggregation.thin_graph import ThinPlan
from hanse.protocols.secure_aggregation.verification import evidence
from hanse.protocols.secure_aggregation.verification.evidence import Cheated, Signed, Story

TO_MEMBERS = "Roll", "Delivered"
"""Members get these messages in every sum, which a disclosure must list."""

NONCE_BYTES = 16
_SIGNATURE_BYTES = 256  # This is room for a message with one signature.


class Roll(Message, frozen=True):
    """Step 1: the members that are present, as `to_bits` gives them, and their nonces in turn."""

    parties: bytes
    nonces: bytes


class Delivered(Message, frozen=True):
    """Step 2: the members whose inputs have arrived, and the signature on that `Story`."""

    parties: bytes
    signature: bytes


class Confirmed(Message, frozen=True):
    """A member's signature on the story that it was told."""

    signature: bytes


class Confirmations(Message, frozen=True):
    """Step 3: the members that have signed the story, and their signatures in turn."""

    signers: bytes
    signatures: tuple[bytes, ...]


def nonce(*public_keys: bytes) -> bytes:
    """Give a member's nonce, which also pins the keys that it has made for this sum."""
    return hashlib.sha256(b"".join(public_keys)).digest()[:NONCE_BYTES]


def to_bits(members: Sequence[str], names: Collection[str]) -> bytes:
    """Encode some of the members as a bit for each."""
    chosen = set(names)
    return np.packbits([name in chosen for name in members]).tobytes()


def from_bits(members: Sequence[str], bits: bytes) -> list[str]:
    """Undo `to_bits`, or raise `ValueError`. A set of members has only one encoding."""
    flags = np.unpackbits(np.frombuffer(bits, np.uint8))
    if len(bits) != -(-len(members) // 8) or flags[len(members) :].any():
        raise ValueError("it names a stranger among the members")
    return [members[at] for at in np.flatnonzero(flags.view(bool)).tolist()]


@dataclass(frozen=True)
class Session:
    """One attempt at a sum, as all of its parties know it once the roll is called."""

    identity: Identity
    members: Sequence[str]
    invitation: Invitation
    plan: SumPlan
    roll: Roll
    is_fixed: bool
    """The sum is over everyone on the roll, or else is void."""
    thin: ThinPlan | None = None
    """With this, the attempt is on a `thin_graph`, and needs every input."""

    def thinned(self) -> "Session":
        """Give the session with which a masked sum begins, which is thin if that saves work."""
        plan = self.plan
        if len(self.present) < plan.cohort or plan.min_parties == plan.cohort:
            return self
        return replace(self, thin=thin_graph.plan(plan, self.is_fixed))

    @property
    def needs_all(self) -> bool:
        return self.is_fixed or bool(self.thin)

    @property
    def may_start_over(self) -> bool:
        """Whether a missing input leads to a second session, on the full graph."""
        return bool(self.thin) and not self.is_fixed

    def must_start_over(self, left: Collection[str]) -> bool:
        return self.may_start_over and len(left) < len(self.present)

    @cached_property
    def present(self) -> list[str]:
        return from_bits(self.members, self.roll.parties)

    @cached_property
    def id(self) -> bytes:
        terms = [self.invitation.topic, str(self.invitation.capacity)]
        if self.thin:
            terms.append("thin")
        return hashlib.sha256(
            self.identity.context(*terms, self.roll.parties, self.roll.nonces)
        ).digest()

    @cached_property
    def graph(self) -> MaskGraph:
        if self.thin:
            return thin_graph.graph(self.plan, self.thin, self.present, self.id)
        return self.plan.graph(self.present, self.id)

    @property
    def name(self) -> str:
        """The sum's name is its topic, without any group, attempt or model."""
        return self.invitation.topic.partition(",")[0]

    @property
    def signers(self) -> int:
        return self.plan.signers(len(self.present))

    def nonce_of(self, name: str) -> bytes:
        start = NONCE_BYTES * self.graph.index[name]
        return self.roll.nonces[start : start + NONCE_BYTES]

    def story(self, parties: bytes) -> Story:
        return Story(self.invitation.lineage, self.name, self.id, parties)


@dataclass(frozen=True)
class Teller:
    """Tells the members, as the coordinator, who is present in a sum and who has delivered."""

    session: Session
    channels: Mapping[str, Channel]

    @classmethod
    def call_roll(
        cls,
        channels: Mapping[str, Channel],
        nonces: Mapping[str, bytes],
        spec: SumSpec,
        config: SumConfig,
    ) -> "Teller":
        """Run step 1, given the nonces of those who have answered the invitation."""
        identity, plan = config.identity, config.plan(spec.cohort)
        is_fixed = spec.is_fixed or plan.min_parties == plan.cohort
        needed = max(plan.cohort - plan.dropouts, len(channels) if spec.is_fixed else 0)
        names = sorted(nonces)
        present = sums.survivors(channels, names, needed, plan.cohort)
        members = identity.all_but(identity.name)
        roll = Roll(to_bits(members, names), b"".join(nonces[name] for name in names))
        broadcast(present.values(), roll)
        return cls(Session(identity, members, spec.invitation, plan, roll, is_fixed), present)

    def survivors(
        self, names: list[str], approve: Approval = lambda names: None
    ) -> dict[str, Channel]:
        """Give the channels of those that are left, or raise `TooFew` if they could not finish."""
        session, plan = self.session, self.session.plan
        least = len(session.present) if session.is_fixed else session.signers
        needed = max(plan.cohort - plan.dropouts, least)
        return sums.survivors(self.channels, names, needed, plan.cohort, approve)

    def settle(self, delivered: list[str], approve: Approval) -> dict[str, Channel]:
        """Run steps 2 and 3, and give the channels of the members that will help to open."""
        session = self.session
        present = self.survivors(delivered, approve)
        signatures = self.tell(delivered, present)
        if session.is_fixed:
            return present
        present = {name: present[name] for name in sorted(signatures)}
        if len(present) < session.signers or not session.graph.holds_together(present):
            for member in present.values():
                member.dismiss()
            raise TooFew(f"only {len(present)} stayed to confirm, and it needs {session.signers}")
        self.show(signatures, present)
        return present

    def tell(self, delivered: list[str], listeners: Mapping[str, Channel]) -> dict[str, bytes]:
        """Tell some members who has delivered, and give their signatures if those are needed."""
        session, identity = self.session, self.session.identity
        parties = to_bits(session.members, delivered)
        text = evidence.text(session.story(parties))
        broadcast(listeners.values(), Delivered(parties, identity.sign(text)))
        if session.is_fixed:
            return {}
        signatures = {}
        for name, confirmed in gather(listeners, Confirmed, most=_SIGNATURE_BYTES):
            with listeners[name].blamed():
                identity.verify(name, confirmed.signature, text)
            signatures[name] = confirmed.signature
        return signatures

    def show(self, signatures: Mapping[str, bytes], listeners: Mapping[str, Channel]) -> None:
        """Pass on no more signatures than are needed. A full sparse graph needs them all."""
        session, checks = self.session, self.session.graph.checks_story
        are_counted = session.plan.complete or session.thin
        signers = sorted(signatures)[: session.signers if are_counted else None]
        shown = tuple(signatures[name] for name in signers)
        checkers = [member for name, member in listeners.items() if checks(name)]
        broadcast(checkers, Confirmations(to_bits(session.members, signers), shown))


@dataclass(frozen=True)
class Listener:
    """Checks, at a member, the coordinator's story of who is in a sum, and signs it."""

    session: Session
    coordinator: Channel
    config: SumConfig

    @classmethod
    def hear_roll(
        cls,
        coordinator: Channel,
        invitation: Invitation,
        own_nonce: bytes,
        cohort: int,
        config: SumConfig,
    ) -> "Listener":
        """Check the roll of who is present, which is step 1 of the protocol."""
        identity = config.identity
        plan = config.plan(cohort)
        expected = config.expected
        members = identity.all_but(coordinator.peer)
        is_fixed = expected.parties is not None or plan.min_parties == plan.cohort
        session = Session(identity, members, invitation, plan, coordinator.receive(Roll), is_fixed)
        with coordinator.blamed():
            present = session.present
        is_whole = len(session.roll.nonces) == NONCE_BYTES * len(present) and len(present) <= cohort
        is_on_it = is_whole and identity.name in present
        is_fresh = is_on_it and session.nonce_of(identity.name) == own_nonce
        coordinator.require(is_fresh, "its roll is not of this sum")
        coordinator.require(expected.name in ("", session.name), "its sum has another name")
        listener = cls(session, coordinator, config)
        if expected.parties is not None and present != sorted(expected.parties):
            raise listener.leave("The sum lacks a member that it cannot do without.")
        return listener

    def withhold_if_repeated(self, element: Element) -> None:
        """Drown the input in noise, if the sum was once opened over others than are present.

        An honest coordinator is about to void such a sum. A cheat learns nothing from it, and must
        sign a second story in order to go on.
        """
        earlier = self._earlier_story
        if earlier and earlier.parties != self.session.roll.parties:
            element.mask(stream.new_seed(), +1)

    def settle(self, message: Delivered | None = None) -> set[str]:
        """Run steps 2 and 3, given any story that has come already. Give those in the sum."""
        session = self.session
        coordinator = self.coordinator
        identity = self.config.identity
        message = message or coordinator.receive(Delivered)
        story = session.story(message.parties)
        text = evidence.text(story)
        with coordinator.blamed():
            identity.verify(coordinator.peer, message.signature, text)
            delivered = set(from_bits(session.members, message.parties))
        signed = Signed.of(identity, coordinator.peer, story, message.signature)
        self._check(story, signed, delivered)
        expected = self.config.expected
        if expected.journal:
            expected.journal.add(signed, expected.basis)
        if session.is_fixed:
            return delivered

        coordinator.send(Confirmed(identity.sign(text)))
        if not session.graph.checks_story(identity.name):
            return delivered
        if not self._is_confirmed(coordinator.receive(Confirmations), text, delivered):
            fault = f"it asked to open the sum for {session.name} on a story of who dropped out"
            raise self.accuse(f"{fault} that too few members were told", signed)
        return delivered

    def leave(self, reason: str) -> BrokenOff:
        """Tell the coordinator that this member is out, and give the error that ends its part."""
        self.coordinator.break_off()
        return BrokenOff(reason)

    def accuse(self, fault: str, *exhibits: Signed) -> Cheated:
        config = self.config
        return evidence.accuse(
            config.identity, config.folder, self.coordinator.peer, fault, *exhibits
        )

    @property
    def _earlier_story(self) -> Story | None:
        journal = self.config.expected.journal
        return journal.story(self.session.name) if journal else None

    def _check(self, story: Story, signed: Signed, delivered: set[str]) -> None:
        session, journal = self.session, self.config.expected.journal
        earlier = self._earlier_story
        if journal and earlier and earlier.parties != story.parties:
            fault = f"it asked to open the sum for {session.name} again, over other members"
            raise self.accuse(fault, journal.signed[session.name], signed)
        is_possible = self.config.identity.name in delivered and delivered <= set(session.present)
        self.coordinator.require(
            is_possible, "it says a stranger delivered, or this member did not"
        )
        least = len(session.present) if session.needs_all else 0
        if len(delivered) < max(session.plan.min_parties, least):
            fault = f"it asked to open the sum for {session.name} over too few parties"
            raise self.accuse(fault, signed)

    def _is_confirmed(self, shown: Confirmations, text: bytes, delivered: set[str]) -> bool:
        session = self.session
        with suppress(ValueError):
            signers = from_bits(session.members, shown.signers)
            # In a small sum, even a simulated member does its own checking.
            verify = _verify_all.__wrapped__ if session.plan.complete else _verify_all
            verify(_Verifier(session.id, session.identity), tuple(signers), shown.signatures, text)
            are_enough = len(signers) >= session.signers and delivered.issuperset(signers)
            return are_enough and session.graph.holds_together(signers)
        return False


@dataclass(frozen=True)
class _Verifier:
    """Any member's identity, which stands for all the others' in one session."""

    session: bytes
    identity: Identity = field(compare=False)


@lru_cache(4)  # Thousands of simulated members check the same signatures.
def _verify_all(
    verifier: _Verifier, signers: tuple[str, ...], signatures: tuple[bytes, ...], text: bytes
) -> None:
    for name, signature in zip(signers, signatures, strict=True):
        verifier.identity.verify(name, signature, text)
