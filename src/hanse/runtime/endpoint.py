"""From a job's certificates and addresses to one party's place in the network."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hanse.core.errors import InputError, listing, suggestion
from hanse.core.settings import COORDINATOR
from hanse.crypto.identity import Identity
from hanse.events import Waited, Warned
from hanse.kind import Emit, Job
from hanse.net import certificates
from hanse.net.certificates import Certificate
from hanse.net.connections import LocalParty, Peer
from hanse.net.remote import Remote
from hanse.net.settings import check_can_be_dialled
from hanse.runtime import job_file


@dataclass(frozen=True)
class Endpoint:
    job: Job
    station: LocalParty
    roster: Mapping[str, Certificate]
    cautions: list[str]

    def connect(
        self, spool: Path | None, emit: Emit, model: str | None = None, timeout: float | None = None
    ) -> Remote:
        """Peers must agree on who is where, and on the job or else on the model to predict with.
        A server has a `timeout`, and never waits long for a peer to connect."""
        agreed = job_file.agreed(self.job).items()
        terms = {key: value for key, value in agreed if not model or key.startswith("network.")}
        for name, contact in self.job.contacts().items():
            terms[_key(name, "certificate")] = self.roster[name].fingerprint
            terms[_key(name, "address")] = contact.address
        timing = self.job.network
        if timeout:
            terms["command"], timing = "serve", replace(timing, deadline=timeout, rejoin=0.4)
        texts = {k: msgspec.json.encode(v).decode().strip('"') for k, v in terms.items()}
        for caution in self.cautions:
            emit(Warned(caution))
        return Remote(
            self.station,
            texts,
            model,
            timing,
            spool,
            warn=lambda text: emit(Warned(text)),
            say=lambda text: emit(Waited(text)),
        )

    def check_parties(self, parties: Sequence[str], without: Collection[str] = ()) -> None:
        contacts = self.job.contacts()
        if parties[0] != next(iter(contacts)) or {*parties, *without} != contacts.keys():
            named = listing([*parties, *without])
            raise InputError(f"This model is of {named}, and the job's parties differ.")

    def without(self, names: Collection[str]) -> "Endpoint":
        peers = {name: peer for name, peer in self.station.peers.items() if name not in names}
        return dataclasses.replace(self, station=dataclasses.replace(self.station, peers=peers))

    def identity(self, run: bytes) -> Identity:
        keys = {name: certificate.key for name, certificate in self.roster.items()}
        station = self.station
        fingerprint = job_file.fingerprint(job_file.agreed(self.job))
        return Identity(station.name, station.key, keys, fingerprint, run)


def take(job: Job, folder: Path, party: str, key_file: Path, bind: str | None) -> Endpoint:
    """Raise `InputError` for all that can be known to fail before connecting."""
    contacts, callers = job.contacts(), _callers(job)
    if party not in contacts:
        raise InputError(f"The job has no party {party!r}. {suggestion(party, contacts)}")
    roster = certified(job, folder)
    key, own = certificates.load_key(key_file), roster[party]
    if key.public_key() != own.key:
        owner = next((name for name, c in roster.items() if c.key == key.public_key()), None)
        whose = f"It is that of {owner}" if owner else "It fits no certificate of this job"
        raise InputError(f"{key_file} is not the key of {party}. {whose}.")

    peers = {
        **{to: Peer(roster[to], contacts[to].address) for by, to in callers if by == party},
        **{by: Peer(roster[by], None) for by, to in callers if to == party},
    }
    equal = bool(job.mesh(list(contacts)))
    leads, cautions = equal or party == next(iter(contacts)), []
    for name in (party, *peers):
        if fault := roster[name].fault():
            cautions.append(f"The certificate of {name} {fault}. It needs one from hanse keygen.")
            if name == party or not leads:
                raise InputError(cautions[-1])
    if os.name == "posix" and key_file.stat().st_mode & 0o077:
        cautions.append(f"Others on this machine can read {key_file.name}. Give it chmod 600.")
    station = LocalParty(party, key, own, bind or contacts[party].address, peers, leads, equal)
    return Endpoint(job, station, roster, cautions)


def describe(job: Job, folder: Path) -> list[str]:
    """Check a job's links, if it is set up for a network, and say who opens a port."""
    contacts = job.contacts()
    if not any(contact.certificate or contact.address for contact in contacts.values()):
        return []
    listeners = {to for _, to in _callers(job)}
    lines = []
    for name, certificate in certified(job, folder).items():
        place = f"listens at {contacts[name].address}" if name in listeners else "only dials out"
        fault = f" It {fault}." if (fault := certificate.fault()) else ""
        lines.append(f"{name} {place}. Its certificate is {certificate.fingerprint}.{fault}")
    return lines


def _callers(job: Job) -> list[tuple[str, str]]:
    """For each link, who dials and whom. The first of the two is dialled, if it has an address."""
    first, *others = names = list(contacts := job.contacts()) or [""]
    if not others:
        raise InputError("This job names no second party that could join it. Use hanse run.")
    links = job.mesh(names) or [(first, name) for name in others]
    for one, other in links:
        if not (address := contacts[one].address or contacts[other].address):
            raise InputError(
                f"Nobody listens on the link between {one!r} and {other!r}. "
                f'Set {_key(one, "address")} = "HOST:PORT", or {_key(other, "address")}.'
            )
        check_can_be_dialled(address, _key(one if contacts[one].address else other, "address"))
    return [(other, one) if contacts[one].address else (one, other) for one, other in links]


def certified(job: Job, folder: Path) -> dict[str, Certificate]:
    roster, owners = {}, dict[object, str]()
    for name, contact in job.contacts().items():
        key = _key(name, "certificate")
        if not (given := contact.certificate):
            raise InputError(f"{key} must be set, to the file that hanse keygen {name} writes.")
        source = given.encode() if "-----BEGIN" in given else folder / given
        roster[name] = certificate = Certificate.load(source, key)
        if contact.address and not certificate.can_listen:
            raise InputError(f"{key} must come from hanse keygen, since {name} has an address.")
        for mark in (certificate.key.public_numbers(), certificate.parsed.subject):
            if (other := owners.setdefault(mark, name)) != name:
                raise InputError(
                    f"{other} and {name} have the same certificate, key or subject. "
                    "Each needs its own, from hanse keygen."
                )
    return roster


def _key(party: str, setting: str) -> str:
    return f"{party}.{setting}" if party == COORDINATOR else f"parties.{party}.{setting}"
