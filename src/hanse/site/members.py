"""Whom a site trusts: the certificates in its federation file, and those accepted since.

The coordinator only offers certificates. None counts at a site until its owner accepts it, by its
fingerprint or by putting it in the federation file. Where the two differ, the later one counts.
"""

import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hanse.core import documents, settings
from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR, Settings
from hanse.net import certificates
from hanse.net.certificates import Certificate, Key
from hanse.net.settings import Contact, check_can_be_dialled
from hanse.site.records import Records
from hanse.site.views import MemberView

RENEW_DAYS = 60
"""Every site warns of a certificate from this many days before it expires."""


class Federation(Settings, frozen=True):
    """The federation file. Only the coordinator's address is used, since members open no port."""

    coordinator: Contact
    parties: dict[str, Contact]

    def __post_init__(self) -> None:
        settings.check_party_names(self.parties)
        if not self.parties:
            raise InputError("A federation needs a [parties.NAME] table for each member.")
        if not self.coordinator.address:
            raise InputError('coordinator.address must be set, such as "hub.example:7443".')
        check_can_be_dialled(self.coordinator.address, "coordinator.address")
        for name, contact in self.contacts().items():
            if contact != Contact(contact.certificate, contact.address):
                raise InputError(f"A federation gives only a certificate and an address: {name}.")

    def contacts(self) -> dict[str, Contact]:
        return {COORDINATOR: self.coordinator, **self.parties}


class FederationFiles(NamedTuple):
    """What a site reads from its federation file and its key."""

    address: str
    certificates: dict[str, Certificate]
    key: Key
    files: list[Path]
    """The certificates were read from these."""


def read_federation(name: str, path: Path, key_file: Path) -> FederationFiles:
    """Read a federation file, and check that the key is that of the member with this name."""
    table, home = documents.read(path)
    federation = settings.parse(table, Federation)
    contacts = federation.contacts()
    if name not in contacts:
        raise InputError(f"The federation has no member {name!r}. {suggestion(name, contacts)}")
    listed = certificates.load_all(contacts, home)
    for member, certificate in listed.items():
        if not certificate.can_listen:
            raise InputError(f"The certificate of {member} must come from hanse keygen.")
    key = certificates.load_key(key_file)
    if key.public_key() != listed[name].key:
        raise InputError(f"{key_file} is not the key of the certificate of {name}.")
    given = [contact.certificate or "" for contact in contacts.values()]
    files = [home / file for file in given if "-----BEGIN" not in file]
    assert federation.coordinator.address
    return FederationFiles(federation.coordinator.address, listed, key, files)


class Members:
    """Holds this site's key and the certificates that it accepts, and follows their files."""

    def __init__(self, name: str, federation: Path, key_file: Path, records: Records) -> None:
        self.name = name
        self.key_file = key_file
        self.offered: dict[str, Certificate] = {}
        """The certificates of the members, as the coordinator last gave them."""
        self.present: Collection[str] = ()
        self._federation = federation
        self._records = records
        self._files = [federation, key_file]
        self._marks: list[tuple[int, int] | None] = []
        self._load()

    @property
    def own(self) -> Certificate:
        return self.accepted[self.name]

    def reload(self) -> bool:
        """Read the files again if any has changed, and say whether one has.

        If they are wrong now, as in the middle of a renewal, what they held before stays in use.
        """
        if self._look_at_files() == self._marks:
            return False
        try:
            self._load()
        except InputError as error:
            self._marks = []  # What is lacking may be a file that we do not yet watch.
            self._records.warn(f"{error} The site goes on with the certificates that it had.")
            return False
        return True

    def unaccepted(self, names: Collection[str]) -> list[str]:
        """Give those of the names whose present certificate this site has not accepted."""
        offered = self.offered
        return [
            name
            for name in names
            if name not in self.accepted or (name in offered and self._is_new(name))
        ]

    def accept(self, name: str, fingerprint: str, by: str) -> None:
        """Accept the certificate that is offered for a member, if it has this fingerprint."""
        known = self._listed | self.offered
        if name in (COORDINATOR, self.name):
            raise InputError(f"To change the certificate of {name}, replace its file.")
        if name not in known:
            raise InputError(f"No certificate is offered for {name!r}. {suggestion(name, known)}")
        if fingerprint.replace(":", "").strip().lower() != known[name].fingerprint:
            raise InputError(
                f"The certificate that is offered for {name} has another fingerprint. Ask {name} "
                "for the one that hanse keygen printed, and accept nothing else."
            )
        if name not in self.accepted:
            settings.check_party_names([*self.accepted.keys() - {COORDINATOR}, name])
        certificates.check_distinct(self.accepted | {name: known[name]})
        self._decide(name, known[name], by)

    def remove(self, name: str, by: str) -> None:
        """Stop accepting a member's certificate."""
        others = self.accepted.keys() - {COORDINATOR, self.name}
        if name not in others:
            raise InputError(f"There is no other member {name!r}. {suggestion(name, others)}")
        self._decide(name, None, by)

    def views(self) -> list[MemberView]:
        return [self._view(name) for name in self.accepted | self.offered]

    def _view(self, name: str) -> MemberView:
        held = self.accepted.get(name)
        is_new = name in self.offered and self._is_new(name)
        if is_new:
            warning = (
                f"{name} has a certificate that this site has not accepted. Ask {name} for its "
                f"fingerprint, and give: hanse members accept {name} FINGERPRINT"
            )
        else:
            warning = _renewal_warning(name, self.accepted[name])
        return MemberView(
            name=name,
            present=name in self.present,
            fingerprint=held.fingerprint if held else None,
            expires=held.parsed.not_valid_after_utc.timestamp() if held else None,
            offered=self.offered[name].fingerprint if is_new else None,
            warning=warning,
        )

    def _is_new(self, name: str) -> bool:
        held = self.accepted.get(name)
        return not held or held.parsed != self.offered[name].parsed

    def _decide(self, name: str, certificate: Certificate | None, by: str) -> None:
        with self._records.changing():
            pem = certificate.pem if certificate else None
            self._records.set_certificate(name, pem, self._listed_fingerprint(name))
            if certificate:
                what = f"{name}, with the certificate {certificate.fingerprint}"
                self._records.note(None, "accepted", by, what)
            else:
                self._records.note(None, "removed", by, name)
        self._combine()

    def _load(self) -> None:
        self._marks = self._look_at_files()
        files = self._federation, self.key_file
        self.address, self._listed, self.key, named = read_federation(self.name, *files)
        if self._files != [*files, *named]:
            self._files = [*files, *named]
            self._marks = []  # The files that are new to us are read again, once they are marked.
        self._combine()

    def _combine(self) -> None:
        """Lay the owner's decisions over the file, and forget those that the file has outdated."""
        self.accepted = dict(self._listed)
        for name, pem, replaces in self._records.certificates():
            if replaces != self._listed_fingerprint(name):
                with self._records.changing():
                    self._records.forget_certificate(name)
            elif pem:
                self.accepted[name] = Certificate.load(pem, f"The certificate of {name}")
            else:
                self.accepted.pop(name, None)

    def _listed_fingerprint(self, name: str) -> str:
        return self._listed[name].fingerprint if name in self._listed else ""

    def _look_at_files(self) -> list[tuple[int, int] | None]:
        """Give a mark for each file, which changes when the file does."""
        return [_mark(path) for path in self._files]


def _mark(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _renewal_warning(name: str, certificate: Certificate) -> str:
    end = certificate.parsed.not_valid_after_utc
    if end.timestamp() - time.time() > RENEW_DAYS * 86_400:
        return ""
    fault = certificate.fault() or f"expires on {end:%Y-%m-%d}"
    return f"The certificate of {name} {fault}. It needs a new one from hanse keygen."
