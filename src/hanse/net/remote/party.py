"""Describes the party that this process plays, and the peers that it connects to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hanse.attestation.settings import Attestation, Devices
from hanse.net.certificates import Certificate, Key


@dataclass(frozen=True)
class Peer:
    """Says how to recognise another party, and how to reach it."""

    certificate: Certificate
    address: str | None
    """We dial the peer at this address. If there is none, the peer dials us."""
    attestation: Attestation | None
    """The peer must prove this on each connection, before we greet it."""


@dataclass(frozen=True)
class LocalParty:
    """Describes the party that this process plays: its credentials, and whom it connects to."""

    name: str
    key: Key
    certificate: Certificate
    bind: str | None
    """The party listens at this address, if any peer dials it."""
    peers: Mapping[str, Peer]
    leads: bool
    """A party that leads goes on without a peer that fails. In a job with no leader, all do."""
    equal: bool = False
    """This is true in a job with no leader, where all parties are equals."""
    attestation: Attestation | None = None
    """The party proves this to each peer, with evidence from its `devices`."""
    devices: Devices = field(default_factory=Devices)
