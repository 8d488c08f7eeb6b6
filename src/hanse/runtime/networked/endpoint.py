"""Works out one party's place in the network from a job's certificates and addresses."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hanse.attestation import wording
from hanse.attestation.settings import Devices, Tpm
from hanse.core.errors import InputError, listing, suggestion
from hanse.crypto.identity import Identity
from hanse.events import Waited, Warned
from hanse.kind import Emit, Job
from hanse.net import certificates
from hanse.net.certificates import Certificate
from hanse.net.remote import handshake
from hanse.net.remote.party import LocalParty, Peer
from hanse.net.remote.playing import Remote
from hanse.net.remote.position import Position
from hanse.net.settings import check_can_be_dialled, key_of
from hanse.runtime import job_file

# A server waits only this long for a peer to connect, so that requests are not held up.
_SERVER_REJOIN_SECONDS = 0.4


@dataclass(frozen=True)
class Relay:
    """Says how a party reaches its peers when a site passes its connections on."""

    listen: str
    """The party listens at this Unix socket, in place of a port."""
    dial: Mapping[str, str]
    """Each peer is dialled at its Unix socket."""
    submission: str
    """The fingerprint of the submission, on which all peers must agree."""
    watch: Emit
    """This is shown the party's events."""
    reach: Callable[[int, int], None] = lambda point, points: None
    """In a sweep, this is told the number of each point that begins, and how many there are."""


_relay: ContextVar[Relay | None] = ContextVar("relay", default=None)


@contextmanager
def relayed(relay: Relay) -> Iterator[None]:
    """Within this context, make every endpoint connect through the relay."""
    token = _relay.set(relay)
    try:
        yield
    finally:
        _relay.reset(token)


@dataclass(frozen=True)
class Endpoint:
    """One party's credentials and peers, checked and ready to connect."""

    job: Job
    local_party: LocalParty
    certified: Mapping[str, Certificate]
    """Every party's certificate, as the job gives it."""
    cautions: list[str]
    """The warnings to give on connecting."""
    relay: Relay | None = dataclasses.field(default_factory=_relay.get, kw_only=True)
    terms: job_file.Table | None = None
    """In a sweep, peers must agree on these in place of the settings of one point."""
    position: Position | None = None

    def connect(
        self, spool: Path | None, emit: Emit, model: str | None = None, timeout: float | None = None
    ) -> Remote:
        """Make the links to the peers.

        Peers must agree on who is where, and on the job or else on the `model` to predict with.
        A server has a `timeout`, and never waits long for a peer to connect.
        """
        agreed = (self.terms or job_file.agreed(self.job)).items()
        terms = {key: value for key, value in agreed if not model or key.startswith("network.")}
        for name, contact in self.job.contacts().items():
            terms[key_of(name, "certificate")] = self.certified[name].fingerprint
            terms[key_of(name, "address")] = contact.address
            if contact.attestation:
                for key, value in msgspec.to_builtins(contact.attestation).items():
                    terms[key_of(name, f"attestation.{key}")] = value
        if self.relay:
            terms["submission"] = self.relay.submission
        timing = self.job.network
        if timeout:
            terms["command"] = "serve"
            timing = replace(timing, deadline=timeout, rejoin=_SERVER_REJOIN_SECONDS)
        texts = {k: msgspec.json.encode(v).decode().strip('"') for k, v in terms.items()}
        for caution in self.cautions:
            emit(Warned(caution))
        return Remote(
            self.local_party,
            texts,
            model,
            timing,
            spool,
            warn=lambda text: emit(Warned(text)),
            say=lambda text: emit(Waited(text)),
            position=self.position,
        )

    def check_parties(self, parties: Sequence[str], without: Collection[str] = ()) -> None:
        """Refuse a model whose parties, with those that it does without, are not the job's."""
        contacts = self.job.contacts()
        if parties[0] != next(iter(contacts)) or {*parties, *without} != contacts.keys():
            named = listing([*parties, *without])
            raise InputError(f"This model is of {named}, and the job's parties differ.")

    def without(self, names: Collection[str]) -> "Endpoint":
        """Give this endpoint with no links to those parties."""
        peers = {name: peer for name, peer in self.local_party.peers.items() if name not in names}
        return dataclasses.replace(
            self, local_party=dataclasses.replace(self.local_party, peers=peers)
        )

    def identity(self, run: bytes) -> Identity:
        """Give the party's identity, bound to the job and to that run."""
        keys = {name: certificate.key for name, certificate in self.certified.items()}
        local_party = self.local_party
        fingerprint = job_file.fingerprint(job_file.agreed(self.job))
        return Identity(local_party.name, local_party.key, keys, fingerprint, run)


def for_party(
    job: Job, folder: Path, party: str, key_file: Path, bind: str | None, devices: Devices
) -> Endpoint:
    """Give a party's endpoint. Raise `InputError` for all that can be known to fail beforehand."""
    contacts = job.contacts()
    links = _dialling(job)
    if party not in contacts:
        raise InputError(f"The job has no party {party!r}. {suggestion(party, contacts)}")
    certified = load_certificates(job, folder)
    key = certificates.load_key(key_file)
    own = certified[party]
    if key.public_key() != own.key:
        owner = next((name for name, c in certified.items() if c.key == key.public_key()), None)
        whose = f"It is that of {owner}" if owner else "It fits no certificate of this job"
        raise InputError(f"{key_file} is not the key of {party}. {whose}.")

    addresses = {
        **{to: contacts[to].address for by, to in links if by == party},
        **{by: None for by, to in links if to == party},
    }
    if relay := _relay.get():
        bind = relay.listen
        addresses |= {to: relay.dial[to] for by, to in links if by == party}
    peers = {
        name: Peer(certified[name], address, contacts[name].attestation)
        for name, address in addresses.items()
    }
    equal = bool(job.mesh(list(contacts)))
    leads = equal or party == next(iter(contacts))
    cautions = []
    for name in (party, *peers):
        if fault := certified[name].fault():
            cautions.append(f"The certificate of {name} {fault}. It needs one from hanse keygen.")
            if name == party or not leads:
                raise InputError(cautions[-1])
    if os.name == "posix" and key_file.stat().st_mode & 0o077:
        cautions.append(f"Others on this machine can read {key_file.name}. Give it chmod 600.")
    _check_roots(job)
    attestation = contacts[party].attestation
    handshake.rehearse(party, handshake.End(own, attestation), devices)
    for name, peer in peers.items():
        cautions += wording.cautions(name, peer.attestation)
    bind = bind or contacts[party].address
    local_party = LocalParty(party, key, own, bind, peers, leads, equal, attestation, devices)
    return Endpoint(job, local_party, certified, cautions)


def describe(job: Job, folder: Path) -> list[str]:
    """Check a job's links, if it is set up for a network, and say who opens a port."""
    contacts = job.contacts()
    attested = []
    for name, contact in contacts.items():
        if contact.attestation:
            attested.append(wording.requirement(name, contact.attestation))
            attested += wording.cautions(name, contact.attestation)
    if not any(contact.certificate or contact.address for contact in contacts.values()):
        return attested
    _check_roots(job)
    listeners = {to for _, to in _dialling(job)}
    lines = []
    for name, certificate in load_certificates(job, folder).items():
        place = f"listens at {contacts[name].address}" if name in listeners else "only dials out"
        line = f"{name} {place}. Its certificate is {certificate.fingerprint}."
        if fault := certificate.fault():
            line += f" It {fault}."
        lines.append(line)
    return lines + attested


def _check_roots(job: Job) -> None:
    """TPMs have no one maker whose root could be the default."""
    for name, contact in job.contacts().items():
        if isinstance(contact.attestation, Tpm) and not contact.attestation.root:
            raise InputError(
                f"{key_of(name, 'attestation.root')} must be set, or any key could sign a quote. "
                "On that party's machine, hanse attest tpm prints it."
            )


def _dialling(job: Job) -> list[tuple[str, str]]:
    """Give who dials whom on each link. The first of its parties is dialled, if it has an
    address."""
    contacts = job.contacts()
    names = list(contacts)
    if len(names) < 2:
        raise InputError("This job names no second party that could join it. Use hanse run.")
    links = job.mesh(names) or [(names[0], name) for name in names[1:]]
    for one, other in links:
        address = contacts[one].address or contacts[other].address
        if not address:
            raise InputError(
                f"Nobody listens on the link between {one!r} and {other!r}. "
                f'Set {key_of(one, "address")} = "HOST:PORT", or {key_of(other, "address")}.'
            )
        check_can_be_dialled(address, key_of(one if contacts[one].address else other, "address"))
    return [(other, one) if contacts[one].address else (one, other) for one, other in links]


def load_certificates(job: Job, folder: Path) -> dict[str, Certificate]:
    """Load every party's certificate, and refuse any that two parties share."""
    return certificates.load_all(job.contacts(), folder)
