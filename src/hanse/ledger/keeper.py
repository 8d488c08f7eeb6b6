"""The keeper's side of `keeping`: it writes the entries, and brings the copies up to date."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from hanse.core import storage
from hanse.crypto import merkle
from hanse.crypto.identity import Identity, point
from hanse.ledger import entries, rules
from hanse.ledger.entries import (
    Entry,
    Line,
    Occasion,
    PaymentBudget,
    PrivacySpent,
    Record,
    Terms,
)
from hanse.ledger.keeping import Countersigned, Draft, Post, stored_records
from hanse.net.channel import Channel, gather

LENGTHS = "ledger-length.jsonl"
_MAX_NAMES = 4096
"""A post lists at most this many parties, counting each entry as 8 more, to stay in
`MOST_BYTES`."""


class _Length(storage.Stored, frozen=True, kw_only=True):
    """Notes the count after each entry, since a ledger that is cut between two lines looks
    whole."""

    entries: int


class Keeper:
    """Plays the keeper's side: it collects signatures, writes entries, and sends them out."""

    simulated = ""

    def __init__(
        self,
        folder: Path,
        identity: Identity,
        channels: Mapping[str, Channel],
        budget: PaymentBudget,
        least: int = 0,
    ) -> None:
        """Open the ledger, or resume it. It is known to have had at least `least` entries."""
        self._identity = identity
        self._channels = channels
        self._budget = budget
        self.state = rules.LedgerState()
        self._held = dict.fromkeys(channels, 0)  # This is how many entries each party has.
        self._journal = storage.Journal(folder / entries.FILE, Record, durable=True, signed=True)
        self._lengths = storage.Journal(folder / LENGTHS, _Length)
        self._records = [
            _IndexedRecord(record) for record in stored_records(self._journal.path, self.state)
        ]
        least = max([least, *(length.entries for length in self._lengths.read())])
        if len(self._records) < least:
            raise self._cut_short(f"it once had {least}")
        self._opened = False
        self._prepare()
        if not self._records:
            self._open()

    def _prepare(self) -> None:
        """Let a subclass take in the stored records, before any is added."""

    def _open(self) -> None:
        """Write an opening if there is none, or if the terms or keys have changed.

        After a resume this waits for the first new entry, so a resume that fails leaves the ledger
        closed.
        """
        if self._opened:
            return
        identity = self._identity
        keys = {name: point(key) for name, key in sorted(identity.roster.items())}
        job = identity.job.hex()
        me = identity.name
        now = Terms(job=job, keeper=me, key=keys[me], budget=self._budget, simulated=self.simulated)
        if not self._records or (self.state.terms, self.state.keys) != (now, keys):
            self._write("opening", 0, [Line(party=n, key=key) for n, key in keys.items()], now)
        self._opened = True

    def _cut_short(self, evidence: str) -> storage.Damaged:
        path = self._journal.path
        count = len(self._records)
        damage = f"is cut short, with {count} entries" if path.exists() else "is missing"
        return storage.Damaged(
            f"{path} {damage}, and {evidence}. No other party's copy has all its lines."
        )

    def enter(
        self,
        kind: Occasion,
        step: int,
        lines: Iterable[Line],
        signers: Iterable[str] = (),
        model: str | None = None,
        spent: PrivacySpent | None = None,
    ) -> None:
        """Write an entry with these lines, after asking each of `signers` to sign its own."""
        self._open()
        drafts = {line.party: Draft(kind, step, line) for line in lines}
        signed = {party: draft.line for party, draft in sorted(drafts.items())}
        for party, answer in self._post({name: drafts[name] for name in signers}).items():
            line = replace(
                signed[party], signature=answer.signature, model=answer.model, spent=answer.spent
            )
            text = entries.of_line(line, kind, step, self.state.head)
            valid = entries.is_signed(self.state.keys[party], line.signature, text)
            self._channels[party].require(valid, "its signature for the ledger is not valid")
            signed[party] = line
        self._write(kind, step, list(signed.values()), None, model, spent)

    def close(
        self,
        step: int,
        present: Sequence[str],
        own: str | None,
        joint: str | None = None,
        spent: PrivacySpent | None = None,
    ) -> set[str]:
        """Write the closing, and return the parties whose copies are complete.

        `own` is the checksum of the keeper's model file. `joint` is that of the model file that all
        parties have, if they have the same.
        """
        self._open()
        me = self._identity.name
        lines = [
            Line(party=name, pay=self.state.owed[name], model=own if name == me else None)
            for name in self.state.keys
        ]
        self.enter("closing", step, lines, present, joint, spent)
        signers = (line.party for line in self.state.last.lines if line.signature)
        return set(self._post(dict.fromkeys(signers)))

    def _post(self, drafts: Mapping[str, Draft | None]) -> dict[str, Countersigned]:
        """Bring these parties' copies up to date, and return the answers of those that got
        there."""
        behind = list(drafts)
        answers = {}
        count = len(self._records)
        # Once we know what a party holds, each post brings it at least one entry.
        for _ in range(count + 2):
            for name in behind:
                first = self._held[name]
                records = self._excerpts(name, first)
                last = first + len(records) == count
                self._channels[name].send(Post(first, records, drafts[name] if last else None))
            heard = dict(gather({name: self._channels[name] for name in behind}, Countersigned))
            for name, answer in heard.items():
                if answer.held > count:
                    raise self._cut_short(f"{name} says that it has {answer.held}")
                self._held[name] = answer.held
                if answer.held == count and (answer.signature or not drafts[name]):
                    answers[name] = answer
            behind = [name for name in heard if name not in answers]
            if not behind:
                break
        return answers

    def _excerpts(self, party: str, first: int) -> list[Record]:
        """Return a party's version of the records from `first` on, as many as fit in one post."""
        return [indexed.excerpt(party) for indexed in self._records[first : self._post_end(first)]]

    def _post_end(self, first: int) -> int:
        """Return the index after the last record that fits in a post from `first` on."""
        names = 0
        for at in range(first, len(self._records)):
            names += 8 + len(self._records[at].record.entry.parties)
            if names > _MAX_NAMES and at > first:
                return at
        return len(self._records)

    def _write(
        self,
        kind: Occasion,
        step: int,
        lines: list[Line],
        terms: Terms | None,
        model: str | None = None,
        spent: PrivacySpent | None = None,
    ) -> None:
        tree = entries.tree(lines)
        entry = Entry(
            kind=kind,
            previous=self.state.head,
            time=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            terms=terms,
            step=step,
            parties=[line.party for line in lines if kind not in ("opening", "closing")],
            model=model,
            spent=spent,
            root=tree.root,
        )
        signature = entries.sign(self._identity.key, entries.of_entry(entry))
        record = Record(entry=entry, signature=signature, lines=lines, proof=[])
        self.state.add(record)
        self._journal.append(record)
        self._records.append(_IndexedRecord(record, tree))
        self._lengths.append(_Length(entries=len(self._records)))


class _IndexedRecord:
    """Holds a full record with its Merkle tree, from which each party's version is cut."""

    def __init__(self, record: Record, tree: merkle.Tree | None = None) -> None:
        self.record = record
        self._bare = replace(record, lines=[])
        self.tree = tree or entries.tree(record.lines)
        self._places = {line.party: at for at, line in enumerate(record.lines)}

    def excerpt(self, party: str) -> Record:
        """Return the record with only this party's line, if it has one, and the proof of that."""
        at = self._places.get(party)
        if at is None:
            return self._bare
        return replace(self.record, lines=[self.record.lines[at]], proof=self.tree.proof(at))
