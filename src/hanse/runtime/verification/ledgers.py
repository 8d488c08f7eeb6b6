"""The ledgers in run folders: verifying them, anchoring one, and drawing a statement from one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.crypto.identity import point
from hanse.events import Started
from hanse.kind import MODEL_FILE, Job, Table
from hanse.ledger import anchor, checking, entries, statement
from hanse.ledger.checking import Checked, ExpectedTerms
from hanse.runtime import job_file, succession
from hanse.runtime.folder import SUMMARY, RunFolder
from hanse.runtime.networked import endpoint
from hanse.runtime.stored_job import StoredJob

# This many faults are listed, so that the message fits a screen. The rest are counted.
_MOST_FAULTS = 8


class _Head(msgspec.Struct):
    entries: int
    head: str


class _Summary(storage.Stored, frozen=True, kw_only=True):
    """The part of `summary.json` that a ledger is checked against."""

    ledger: _Head | None = None
    payments: dict[str, float] = {}


@dataclass
class Verification:
    """Checks copies of a ledger, and collects their faults."""

    agreed: ExpectedTerms | None = None
    """The job that the ledger must be of, if one was given."""
    faults: list[str] = field(default_factory=list)
    anchors: dict[str, anchor.Anchor] = field(default_factory=dict)
    fullest: Checked | None = None
    """The most complete copy so far, which each other is compared with."""
    unclosed: list[Checked] = field(default_factory=list)
    copies: int = 0
    models: int = 0
    former_defaults: dict[str, job_file.Table] = field(default_factory=dict)
    """For each fingerprint that the job may have, the defaults in it that differ from today's."""

    @classmethod
    def of(
        cls, job: Job, left_out: Sequence[str], folder: Path, places: Sequence[Path]
    ) -> "Verification":
        """Hold ledgers to a job. Where it is silent, it means the defaults that the run took."""
        named = any(contact.certificate for contact in job.contacts().values())
        certified = endpoint.load_certificates(job, folder) if named else {}
        keys = {name: point(certificate.key) for name, certificate in certified.items()}
        settings = job_file.agreed(job)
        recorded = [StoredJob.of(run) for run in map(_started, places) if run]
        former = {
            job_file.fingerprint(stored.settings).hex(): stored.former_defaults(settings, left_out)
            for stored in (StoredJob.as_released(job, left_out), *recorded)
            if not stored.changes(settings, left_out)
        }
        former[job_file.fingerprint(settings).hex()] = {}
        return cls(ExpectedTerms(former.keys(), job.payment_budget(), keys), former_defaults=former)

    def verify(self, places: Sequence[Path], chain: str | None, sender: str | None) -> str:
        """Say what has been found to hold, or raise `RunError` with what does not."""
        if sender and not chain:
            raise InputError("--sender is checked on a chain. Give --chain too.")
        sender = sender and anchor.account(sender, "--sender")
        for place in places:
            for party, path in _copies(place).items():
                with self._noted():
                    self._check(place, party, path)
        for copy in self.unclosed:
            self.faults += copy.unfinished(self.fullest or copy)
        said = [] if self.faults else [*self._findings(), *self._anchored(chain, sender)]
        if faults := list(dict.fromkeys(self.faults)):
            lines = ["The ledger does not verify.", *faults[:_MOST_FAULTS]]
            if len(faults) > _MOST_FAULTS:
                lines.append(f"And {len(faults) - _MOST_FAULTS} more.")
            raise RunError("\n".join(lines))
        return "\n".join(said)

    def _check(self, place: Path, party: str | None, path: Path) -> None:
        """Check one copy: by itself, and against the job, the other copies and the run's files."""
        if not path.exists():
            raise storage.Damaged(
                f"{path}, entry 1: the file is missing. Put back a copy of it. Unless it is the "
                "keeper's, --resume also brings it back."
            )
        copy = checking.read(path)
        if party not in (None, copy.holder):
            raise storage.Damaged(f"{path}, entry 1: it is the copy of {copy.holder}.")
        if self.agreed:
            self.faults += copy.against_job(self.agreed)
        fullest = self.fullest
        if fullest:
            self.faults += copy.against(fullest)
        if not fullest or (copy.whole, len(copy.hashes)) > (fullest.whole, len(fullest.hashes)):
            self.fullest = copy
        self.copies += 1
        if not copy.closed:
            self.unclosed.append(copy)
        elif place.is_dir():
            if copy.names_a_model():
                model = path.with_name(MODEL_FILE)
                self.faults += copy.against_model(model)
                if model.exists():
                    self.models += 1
            self.faults += _against_summary(copy, place)
        self.anchors |= {one.transaction: one for one in anchor.journal(path).read()}

    def _findings(self) -> Iterator[str]:
        copy = self.fullest
        count = self.copies
        assert copy
        if count > 2:
            agree = f"All {count} copies agree"
        elif count == 2:
            agree = "Both copies agree"
        else:
            agree = f"It is the copy of {copy.holder}"
        yield f"Verified: {len(copy.hashes):,} entries. {agree}."
        yield f"Its head is {copy.hashes[-1]}"
        yield from copy.findings()
        if self.models:
            yield f"Model files that are as it names them: {self.models}."
        else:
            yield "No model file was checked."
        if not self.agreed:
            yield "Anyone could have made its keys. To hold them against certificates, give --job."
        elif self.agreed.keys:
            yield "It is of this job, and signed with the keys of its certificates."
        else:
            yield "It is of this job, which has no certificates: anyone could have made its keys."
        for key, value in self.former_defaults.get(copy.job, {}).items():
            if value is not None:
                yield f"The job leaves {key} out, and the run took {value!r}: not today's default."

    def _anchored(self, url: str | None, sender: str | None) -> Iterator[str]:
        """Confirm the ledger's anchors on the chain at that address, and say what they prove."""
        assert self.fullest
        if not url:
            if self.anchors:
                yield "Its anchors were not checked. Give --chain for that."
            return
        chain = anchor.Blockchain(url)
        hashes = self.fullest.hashes
        anchored = False
        passed_over = []
        for one in (one for one in self.anchors.values() if one.chain == chain.id):
            try:
                with self._noted():
                    yield chain.confirm(one, hashes, sender)
                    anchored = anchored or one.entries == len(hashes)
            except anchor.NoProof as reason:
                passed_over.append(str(reason))
        if anchored:
            yield from (f"{reason} It is passed over." for reason in passed_over)
        else:
            lack = f"Its head has no anchor on chain {chain.id}. See hanse anchor."
            self.faults += [lack, *passed_over]

    @contextmanager
    def _noted(self) -> Iterator[None]:
        """Note an error as a fault. A later format is a fault too, since an edit could make one."""
        try:
            yield
        except InputError as fault:
            self.faults.append(str(fault))


def put_anchor(place: Path, url: str, key: Path, to: str | None) -> str:
    """Put a finished ledger's head on a chain, and say where it is."""
    path = _own(place, None)
    to = to and anchor.account(to, "--to")
    with _failing():
        copy = checking.read(path)
    if faults := list(copy.unfinished(copy)):
        raise RunError(faults[0])
    chain = anchor.Blockchain(url)
    made = chain.put(path, copy.hashes, key, to)
    with _failing():
        return f"{chain.confirm(made, copy.hashes, None)}\nThe transaction is {made.transaction}"


def draw_statement(place: Path, party: str | None) -> Table:
    """Give a ledger's lines as columns, or those of one party."""
    path = _own(place, party)
    with _failing():
        return statement.table(path, party)


def _copies(place: Path) -> dict[str | None, Path]:
    """Find the copies in a run's folder, a party's or a file, by party where that is known."""
    if place.is_file() or (place / entries.FILE).is_file():
        return {None: place if place.is_file() else place / entries.FILE}
    found = [path.parent.name for path in sorted(place.glob(f"*/{entries.FILE}"))]
    if not (found or _summary(place).ledger):
        raise InputError(f"{place} holds no ledger. Give the folder of a run, or of one party.")
    started = RunFolder(place).started()
    expected = (
        [name for name in started.parties if name not in started.test_only] if started else []
    )
    if started and started.inline:  # Only the keeper has a copy.
        expected = expected[:1]
    return {name: place / name / entries.FILE for name in [*expected, *found]}


def _started(place: Path) -> Started | None:
    """Give the start of the run that a run's folder, a party's folder or a ledger belongs to."""
    folder = place.resolve().parent if place.is_file() else place.resolve()
    return RunFolder(folder.parent if (folder / entries.FILE).is_file() else folder).started()


def _own(place: Path, party: str | None) -> Path:
    """Give the path of that party's copy, or else of the first."""
    succession.recover(place)
    copies = _copies(place)
    return copies.get(party) or next(iter(copies.values()))


def _summary(run: Path) -> _Summary:
    path = run / SUMMARY
    return storage.decode(path.read_bytes(), _Summary, path) if path.is_file() else _Summary()


def _against_summary(copy: Checked, run: Path) -> Iterator[str]:
    """Give the ways in which a copy differs from the summary.

    A run that was taken further has several closings, so its ledger could be cut back to one.
    """
    summary = _summary(run)
    path = run / SUMMARY
    if summary.ledger and summary.ledger.head != copy.hashes[-1]:
        at = min(summary.ledger.entries, len(copy.hashes) + 1)
        yield f"{copy.at(at)}: the ledger does not end as {path} says."
    elif summary.payments.get(copy.holder, copy.owed) != copy.owed:
        yield f"{path} has other pay for {copy.holder} than the ledger."


@contextmanager
def _failing() -> Iterator[None]:
    """Report a damaged ledger as a failure, and not as wrong input."""
    try:
        yield
    except storage.Damaged as fault:
        raise RunError(str(fault)) from None
