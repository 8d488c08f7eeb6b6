"""Checking a finished copy of a ledger: by itself, and against a model, a job and other copies."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import listing
from hanse.ledger import entries, rules, shared
from hanse.ledger.entries import PaymentBudget

_CUT = (
    "The file is cut short, or this party did not see the run finish. Go on with --resume, "
    "or put back a copy of the file."
)


@dataclass(frozen=True)
class Agreed:
    """What a job says that its ledger must have."""

    fingerprints: Collection[str]
    """Of the job with today's defaults, and with those that an earlier run of it took."""
    purse: PaymentBudget
    keys: Mapping[str, bytes]
    """Of its certificates, if it has any, with any leader's first."""


class Checked:
    """A copy whose entries are sound. Reading one raises `Damaged`, with the first that is not."""

    path: Path
    holder: str
    job: str
    """The fingerprint of the job that it ends under."""
    hashes: list[str]
    told: list[str]
    """What each entry is, in a few words."""
    closed: bool
    whole: bool
    owed = 0.0

    def findings(self) -> Iterator[str]:
        raise NotImplementedError

    def against_job(self, agreed: Agreed) -> Iterator[str]:
        raise NotImplementedError

    def names_a_model(self) -> bool:
        return True

    def models(self) -> tuple[str | None, str | None]:
        """The checksum that its holder has signed for, and the one that its file must have."""
        raise NotImplementedError

    def against_model(self, path: Path) -> Iterator[str]:
        (own, wanted), found = self.models(), storage.checksum(path)
        if found is None and own:
            yield f"{self.at(len(self.hashes))}: the model that it names, {path}, is missing."
        elif found and found != wanted:
            yield f"{self.at(len(self.hashes))}: {path} is not the model that it names."

    def against(self, other: "Checked") -> Iterator[str]:
        """One that has not been closed may end sooner."""
        pairs = zip(self.hashes, other.hashes, strict=False)
        at = next((n for n, (ours, theirs) in enumerate(pairs) if ours != theirs), None)
        if at is None and self.closed and other.closed and self.hashes != other.hashes:
            at = min(len(self.hashes), len(other.hashes))
        if at is not None:
            sides = (f"{copy.path} has {[*copy.told, 'no more'][at]}" for copy in (other, self))
            yield f"Two copies diverge at entry {at + 1}: {', and '.join(sides)}."

    def unfinished(self, fullest: "Checked") -> Iterator[str]:
        if not self.closed:
            yield f"{self.at(len(self.hashes) + 1)}: it is missing, as there is no closing. {_CUT}"

    def at(self, number: int) -> str:
        return f"{self.path}, entry {number}"

    def _wrong_key(self, number: int, held: Mapping[str, bytes], agreed: Agreed) -> Iterator[str]:
        for name in sorted(n for n in held if agreed.keys and held[n] != agreed.keys.get(n))[:1]:
            yield f"{self.at(number)}: its key for {name} is not the one in the job's certificate."

    def _other_job(self, number: int) -> str:
        advice = "Give the same file and --set flags as the run had."
        return f"{self.at(number)}: it is of another job. {advice}"


class Kept(Checked):
    _opened = 0  # the number of the last opening

    def __init__(self, path: Path) -> None:
        self.path, self.told, self._signed = path, [], dict[str, bool]()
        self.book = book = rules.Book()
        for record in rules.records(path, entries.Record, book.add):
            entry = record.entry
            what = f"step {entry.step}" if entry.kind == "step" else f"the {entry.kind}"
            self.told.append(f"{what} of {entry.time} (hash {book.hashes[-1][:12]})")
            self._signed |= {line.party: bool(line.signature) for line in record.lines}
            self._opened = len(self.told) if entry.terms else self._opened
        self.hashes, self.closed = book.hashes, book.closed
        if fault := next(self.unfinished(self), None):
            raise storage.Damaged(fault)
        self.job = book.terms.job
        self.holder, self.whole, self.owed = book.holder, book.whole, float(book.owed[book.holder])

    def findings(self) -> Iterator[str]:
        book, keeper = self.book, self.book.terms.keeper
        yield f"{keeper} has kept it."
        if book.terms.purse.pays:
            owed = f"{sum(book.owed.values()):,f}"
            if book.whole:
                yield f"Members are owed {owed} in all, within the budget."
            else:
                yield f"{book.holder} is owed {owed}. The budget shows only in the keeper's copy."
        if book.forfeited:
            yield f"Unpaid, as free riders: {listing(sorted(book.forfeited))}."
        if unsigned := [
            name for name, signed in self._signed.items() if not signed and name != keeper
        ]:
            yield f"Not signed at the closing by {listing(unsigned)}."

    def against_job(self, agreed: Agreed) -> Iterator[str]:
        """The last opening must be the job's. Signatures after it vouch for all that came before,
        so parties may have changed their keys."""
        terms = self.book.terms
        if self.job not in agreed.fingerprints or terms.purse != agreed.purse:
            yield self._other_job(self._opened)
        if agreed.keys and terms.keeper != next(iter(agreed.keys)):
            yield f"{self.at(self._opened)}: its keeper, {terms.keeper}, does not lead the job."
        yield from self._wrong_key(
            self._opened, {**self.book.keys, terms.keeper: terms.key}, agreed
        )

    def models(self) -> tuple[str | None, str | None]:
        """One that was shut out keeps whatever model it had before."""
        book = self.book
        own = next(line.model for line in book.last.lines if line.party == self.holder)
        return own, own if self.holder in book.forfeited else book.last.entry.model or own


class Shared(Checked):
    whole = True

    def __init__(self, path: Path) -> None:
        self.path, self.holder, self.chain = path, path.resolve().parent.name, shared.Chain()
        held = [record.entry for record in rules.records(path, shared.Record, self.chain.add)]
        self.hashes, self._last = self.chain.hashes, held[-1]
        self.closed = self._last.kind == "closing"
        self.job = self._last.job
        pairs = zip(held, self.hashes, strict=True)
        self.told = [f"the {one.kind} {one.turn[0]} (hash {hashed[:12]})" for one, hashed in pairs]
        proven = filter(self.chain.proves, shared.exposures(path).read())
        self.exposed = {exposure.claims[0].party for exposure in proven}

    def findings(self) -> Iterator[str]:
        chain = self.chain
        yield f"Each is signed by {chain.quorum} of the {len(chain.keys)} peers."
        if gone := sorted(chain.keys.keys() - {claim.party for claim in self._last.claims}):
            yield f"Not there at the closing: {listing(gone)}."
        if self.exposed:
            yield f"EXPOSED, for signing two versions of one turn: {listing(sorted(self.exposed))}."

    def against_job(self, agreed: Agreed) -> Iterator[str]:
        if self.closed and self.job not in agreed.fingerprints:
            yield self._other_job(len(self.hashes))
        held = {claim.party: claim.identity for claim in self.chain.records[0].entry.claims}
        yield from self._wrong_key(1, dict.fromkeys(agreed.keys, b"") | held, agreed)

    def names_a_model(self) -> bool:
        if self.holder not in self.chain.keys:
            raise storage.Damaged(f"{self.path}: its folder must have the name of its peer.")
        return any(claim.party == self.holder for claim in self._last.claims)

    def models(self) -> tuple[str | None, str | None]:
        own = next(claim.model for claim in self._last.claims if claim.party == self.holder)
        return own, own

    def against(self, other: Checked) -> Iterator[str]:
        yield from super().against(other)
        if isinstance(other, Shared):
            self.exposed = other.exposed = self.exposed | other.exposed
            if both := sorted(set(self.chain.signed_both(other.chain))):
                yield f"Both versions are signed by {listing(both)}."

    def unfinished(self, fullest: Checked) -> Iterator[str]:
        """A peer that had left by the closing is excused."""
        closing = fullest._last if isinstance(fullest, Shared) and fullest.closed else None
        if not closing or any(claim.party == self.holder for claim in closing.claims):
            yield from super().unfinished(fullest)


def read(path: Path) -> Checked:
    return Shared(path) if is_shared(path) else Kept(path)


def is_shared(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"claims":' in file.readline(1000)
