"""Attestation at the start of a connection, before the greeting and all else.

It takes place if the job gives either end an `attestation`. Both ends take the same three steps,
and each sends its packet before it reads the other's:

1. `Challenge`: a fresh nonce.
2. `Answer`: a proof for the other's nonce, if this end is attested.
3. `Verdict`: whether the other's proof is accepted, or why not.

So a party that fails learns a nonce, the reason, and the evidence of a peer that is attested too.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, TypeVar

import msgspec

from hanse.attestation import binding
from hanse.attestation.binding import Binding, Proof
from hanse.attestation.evidence import EvidenceRefused
from hanse.attestation.settings import Attestation, Devices
from hanse.core.errors import InputError
from hanse.net import wire
from hanse.net.certificates import Certificate
from hanse.net.remote import packets
from hanse.net.remote.packets import Challenge

T = TypeVar("T")


class Interrupted(Exception):
    """The connection ended during the handshake. Another may succeed."""


class Failed(Exception):
    """The handshake has failed. The message is a clause about the peer that says why."""


class Answer(msgspec.Struct, frozen=True, tag=True):
    """Answers a challenge. An end that is not attested has no proof."""

    proof: Proof | None


class Verdict(msgspec.Struct, frozen=True, tag=True):
    """Says why an answer is refused, if it is. The text is plain enough for a terminal."""

    refusal: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{1,400}\Z")] | None


@dataclass(frozen=True)
class End:
    """One end of a connection, as the job describes it."""

    certificate: Certificate
    attestation: Attestation | None


def exchange(own: End, peer: End, devices: Devices, incoming: Iterator[bytes]) -> Iterator[bytes]:
    """Yield this end's packets. If that ends with no error, each end has accepted the other.

    Raises:
        Cut: The connection has ended.
        Failed: Either end has refused the other.
        InputError: This machine's hardware gives no evidence.
    """
    ours = own.certificate.fingerprint
    theirs = peer.certificate.fingerprint
    nonce = secrets.token_bytes(binding.NONCE_BYTES)
    yield packets.encode(Challenge(packets.PROTOCOL, nonce))
    try:
        challenge = packets.challenge(_next(incoming))
    except ValueError as error:
        raise Failed(str(error)) from None

    proof = None
    if own.attestation:
        proof = binding.prove(own.attestation, devices, Binding(challenge.nonce, ours, theirs))
    yield packets.encode(Answer(proof))
    refusal = _refusal(_receive(incoming, Answer), peer.attestation, Binding(nonce, theirs, ours))

    yield packets.encode(Verdict(refusal))
    if refusal:
        next(incoming, None)  # The peer could not send its own verdict if we left before it.
        raise Failed(f"its attestation is refused, since {refusal}")
    if refusal := _receive(incoming, Verdict).refusal:
        raise Failed(f"it refuses our attestation, and says of us that {refusal}")


def rehearse(name: str, own: End, devices: Devices) -> None:
    """Raise `InputError` if peers would refuse this machine's evidence, before any connects."""
    if not own.attestation:
        return
    ours = own.certificate.fingerprint
    to_itself = Binding(secrets.token_bytes(binding.NONCE_BYTES), ours, ours)
    answer = Answer(binding.prove(own.attestation, devices, to_itself))
    if refusal := _refusal(answer, own.attestation, to_itself):
        raise InputError(f"Peers would refuse the attestation of {name} here, since {refusal}.")


def _refusal(answer: Answer, required: Attestation | None, expected: Binding) -> str | None:
    if not required:
        return None
    if not answer.proof:
        return "it gives no evidence, as if its job asked for none"
    try:
        binding.verify(answer.proof, required, expected)
    except EvidenceRefused as error:
        return str(error)
    return None


def _next(incoming: Iterator[bytes]) -> bytes:
    raw = next(incoming, None)
    if raw is None:
        raise Interrupted
    return raw


def _receive(incoming: Iterator[bytes], expected: type[T]) -> T:
    try:
        packet: T = wire.unpack(_next(incoming), expected)
    except msgspec.DecodeError:
        raise Failed("its side of the attestation is malformed") from None
    return packet
