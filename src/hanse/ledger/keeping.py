"""Writing a ledger together. The party that leads the run keeps it, and each other has a copy.

1. The keeper sends a party the entries that it lacks, and its line of the next one.
2. The party checks both, and signs the line together with the hash of all that came before.
3. The keeper signs the entry. It reaches the party with its next line, or at the closing.

A party that does not answer still has its line, unsigned. The ledger only grows: a step that a
resume repeats is entered again, and pays nobody who has had that turn.

Assumes. Nothing of the keeper, but that it can leave a party out, or stop. It cannot change what a
party has a copy of without that showing.

Who learns what. Everyone: the entries. The keeper: every line. Another party: its own lines.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.crypto.identity import Identity
from hanse.ledger import entries, rules
from hanse.ledger.entries import (
    NOTHING,
    Entry,
    Hash,
    Line,
    Occasion,
    PaymentBudget,
    PrivacySpent,
    Record,
    Step,
    Terms,
)
from hanse.net.channel import Channel, gather
from hanse.net.wire import Message

LENGTHS = "ledger-length.jsonl"
MOST_BYTES = 2**21
"""Of a `Post`."""
_MOST_NAMES = 4096  # in one post, with each entry counted as a few more


class Draft(msgspec.Struct, frozen=True):
    kind: Occasion
    step: Step
    line: Line


class Post(Message, frozen=True):
    first: Annotated[int, msgspec.Meta(ge=0)]
    records: list[Record]
    draft: Draft | None = None


class Countersigned(Message, frozen=True):
    held: Annotated[int, msgspec.Meta(ge=0)]
    signature: Annotated[bytes, msgspec.Meta(max_length=64)] = b""
    model: Hash | None = None
    spent: PrivacySpent | None = None


class _Length(storage.Stored, frozen=True, kw_only=True):
    """Noted after each entry, since a ledger that is cut between two lines looks whole."""

    entries: int


class Keeper:
    def __init__(
        self,
        folder: Path,
        identity: Identity,
        channels: Mapping[str, Channel],
        purse: PaymentBudget,
        least: int = 0,
    ) -> None:
        """`least` is a number of entries that the ledger is known to have had."""
        self._identity, self._channels, self._purse = identity, channels, purse
        self.book, self._held = rules.Book(), dict.fromkeys(channels, 0)
        self._journal = storage.Journal(folder / entries.FILE, Record, durable=True, signed=True)
        self._lengths = storage.Journal(folder / LENGTHS, _Length)
        self._entered = [_Entered(record) for record in _read(self._journal.path, self.book)]
        least = max([least, *(length.entries for length in self._lengths.read())])
        if len(self._entered) < least:
            raise self._cut_short(f"it once had {least}")
        self._opened = False
        if not self._entered:
            self._open()

    def _open(self) -> None:
        """It is opened again only for a new entry, so a resume that fails leaves it closed."""
        if self._opened:
            return
        identity = self._identity
        keys = {name: entries.point(key) for name, key in sorted(identity.roster.items())}
        job, me = identity.job.hex(), identity.name
        now = Terms(job=job, keeper=me, key=keys[me], purse=self._purse)
        if not self._entered or (self.book.terms, self.book.keys) != (now, keys):
            self._write("opening", 0, [Line(party=n, key=key) for n, key in keys.items()], now)
        self._opened = True

    def _cut_short(self, evidence: str) -> storage.Damaged:
        path, count = self._journal.path, len(self._entered)
        state = f"is cut short, with {count} entries" if path.exists() else "is missing"
        return storage.Damaged(
            f"{path} {state}, and {evidence}. No other party's copy has all its lines."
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
        self._open()
        drafts = {line.party: Draft(kind, step, line) for line in lines}
        signed = {party: draft.line for party, draft in sorted(drafts.items())}
        for party, answer in self._post({name: drafts[name] for name in signers}).items():
            line = replace(
                signed[party], signature=answer.signature, model=answer.model, spent=answer.spent
            )
            text = entries.of_line(line, kind, step, self.book.head)
            valid = entries.is_signed(self.book.keys[party], line.signature, text)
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
        """Takes the checksums of its own model file, and of the one that all have, if they do.
        Gives those whose copies are complete."""
        self._open()
        me = self._identity.name
        lines = [
            Line(party=name, pay=self.book.owed[name], model=own if name == me else None)
            for name in self.book.keys
        ]
        self.enter("closing", step, lines, present, joint, spent)
        signers = (line.party for line in self.book.last.lines if line.signature)
        return set(self._post(dict.fromkeys(signers)))

    def _post(self, drafts: Mapping[str, Draft | None]) -> dict[str, Countersigned]:
        """Bring those parties' copies up to date. Gives the answers of those that got so far."""
        behind, answers, count = list(drafts), {}, len(self._entered)
        for _ in range(count + 2):  # each post brings an entry, once we know what a party holds
            for name in behind:
                records = self._excerpts(name, first := self._held[name])
                last = first + len(records) == count
                self._channels[name].send(Post(first, records, drafts[name] if last else None))
            heard = dict(gather({name: self._channels[name] for name in behind}, Countersigned))
            for name, answer in heard.items():
                if answer.held > count:
                    raise self._cut_short(f"{name} says that it has {answer.held}")
                self._held[name] = answer.held
                if answer.held == count and (answer.signature or not drafts[name]):
                    answers[name] = answer
            if not (behind := [name for name in heard if name not in answers]):
                break
        return answers

    def _excerpts(self, party: str, first: int) -> list[Record]:
        excerpts, names = list[Record](), 0
        for entered in self._entered[first:]:
            if (names := names + 8 + len(entered.record.entry.parties)) > _MOST_NAMES and excerpts:
                break
            excerpts.append(entered.excerpt(party))
        return excerpts

    def _write(
        self,
        kind: Occasion,
        step: int,
        lines: list[Line],
        terms: Terms | None,
        model: str | None = None,
        spent: PrivacySpent | None = None,
    ) -> None:
        entry = Entry(
            kind=kind,
            previous=self.book.head,
            time=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            terms=terms,
            step=step,
            parties=[line.party for line in lines if kind not in ("opening", "closing")],
            model=model,
            spent=spent,
            root=entries.tree(lines).root,
        )
        signature = entries.sign(self._identity.key, entries.of_entry(entry))
        self.book.add(record := Record(entry=entry, signature=signature, lines=lines, proof=[]))
        self._journal.append(record)
        self._entered.append(_Entered(record))
        self._lengths.append(_Length(entries=len(self._entered)))


class _Entered:
    def __init__(self, record: Record) -> None:
        self.record, self._bare = record, replace(record, lines=[])
        self._tree = entries.tree(record.lines)
        self._places = {line.party: at for at, line in enumerate(record.lines)}

    def excerpt(self, party: str) -> Record:
        if (at := self._places.get(party)) is None:
            return self._bare
        return replace(self.record, lines=[self.record.lines[at]], proof=self._tree.proof(at))


Vet = Callable[[int, Line], bool]
"""Whether a party's line for that step is true."""


class Copy:
    """A party's side. What a crash takes off its end, the keeper sends again."""

    def __init__(
        self,
        folder: Path,
        identity: Identity,
        keeper: Channel,
        purse: PaymentBudget,
        model: Callable[[], str | None],
    ) -> None:
        self._identity, self._keeper, self._model = identity, keeper, model
        self._purse = purse
        self.book, self._signed = rules.Book(), dict[str | None, Draft]()
        self._journal = storage.Journal(path := folder / entries.FILE, Record, signed=True)
        try:
            _read(path, self.book)
        except storage.Damaged as error:
            advice = f"Move it aside and resume, and {keeper.peer} will send it again."
            raise InputError(f"{error} {advice}") from None

    def answer(
        self, post: Post, vet: Vet = lambda step, line: False, spent: PrivacySpent | None = None
    ) -> Line | None:
        """Gives the line that it has signed, if any."""
        book, keeper, line = self.book, self._keeper, None
        if post.first <= len(book.hashes):
            self._take(post)
            if post.draft and post.first + len(post.records) == len(book.hashes):
                line = self._sign(post.draft, vet, spent)
        signed = (line.signature, line.model, line.spent) if line else ()
        keeper.send(Countersigned(len(book.hashes), *signed))
        return line

    @property
    def complete(self) -> bool:
        """Whether it has the closing that it last signed."""
        return self.book.closed and self.book.last.entry.previous in self._signed

    def await_closing(self) -> None:
        while not self.complete:
            self.answer(self._keeper.receive(Post, most=MOST_BYTES))

    def _take(self, post: Post) -> None:
        book, require = self.book, self._keeper.require
        known = book.hashes[post.first :]
        same = all(one.hash() == old for one, old in zip(post.records, known, strict=False))
        require(
            same,
            f"its ledger differs from what it has signed before, as {self._journal.path} shows. "
            "Resume with the folders of one run, or start all afresh with --force",
        )
        for record in (new := post.records[len(known) :]):
            with self._keeper.blamed():
                book.add(record)
            require(book.holder == self._identity.name, "it sent another party's ledger")
            # After a crash, the entry that a party has signed for may never be written.
            entry, draft = record.entry, self._signed.get(record.entry.previous)
            if draft and (draft.kind, draft.step) == (entry.kind, entry.step):
                pay = [line.pay for line in record.lines]
                require(pay == [draft.line.pay], "its ledger lacks the pay that was signed for")
        if new:
            self._journal.append(*new)

    def _sign(self, draft: Draft, vet: Vet, spent: PrivacySpent | None) -> Line:
        book, me, require = self.book, self._identity, self._keeper.require
        keeper, line, job = self._keeper.peer, replace(draft.line, spent=spent), me.job.hex()
        agreed = book.hashes and (book.terms.job, book.terms.purse) == (job, self._purse)
        require(agreed, "its ledger is of another job")
        keys = book.terms.keeper, book.terms.key, book.keys[me.name]
        known = keeper, *(entries.point(me.roster[name]) for name in (keeper, me.name))
        require(keys == known, "its ledger has other keys than the job")
        if draft.kind == "closing":
            line, true = replace(line, model=self._model()), line.pay == book.owed[me.name]
        else:
            line, true = replace(line, model=None), draft.kind == "step" and vet(draft.step, line)
        require(true and line.party == me.name, "its line for the ledger is not true")
        self._signed = {book.head: draft}
        text = entries.of_line(line, draft.kind, draft.step, book.head)
        return replace(line, signature=entries.sign(me.key, text))


def due(book: rules.Book, party: str, step: int, pay: Decimal) -> Decimal:
    """What a turn adds to a party's pay, if that is its price."""
    return NOTHING if step in book.turns[party] or party in book.forfeited else pay


def _read(path: Path, book: rules.Book) -> list[Record]:
    return list(rules.records(path, Record, book.add, torn=True)) if path.exists() else []
