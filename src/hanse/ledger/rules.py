"""The rules that make a copy of a ledger valid. Its writers and its checkers use the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import msgspec

from hanse.core import storage
from hanse.ledger import entries
from hanse.ledger.entries import NOTHING, Entry, Line, Record, Terms

R = TypeVar("R", bound=storage.Stored)


class Unsound(ValueError):
    """An entry breaks a rule of the ledger."""


class LedgerState:
    """Checks a copy's entries in order, and keeps their running totals.

    The totals cover only the lines that the copy has. `holder` is the party whose copy it is.
    """

    terms: Terms
    holder: str
    last: Record

    def __init__(self) -> None:
        self.hashes: list[str] = []
        self.keys: dict[str, bytes] = {}
        self.owed: dict[str, Decimal] = defaultdict(Decimal)
        self.turns: dict[str, set[int]] = defaultdict(set)
        self.forfeited: set[str] = set()
        self._paid: dict[int, Decimal] = defaultdict(Decimal)  # This is the total of each step.

    @property
    def head(self) -> str | None:
        """Return the hash of the last entry, if there is one."""
        return self.hashes[-1] if self.hashes else None

    @property
    def whole(self) -> bool:
        """Say whether this is the keeper's copy, which has every party's lines."""
        return self.holder == self.terms.keeper

    @property
    def closed(self) -> bool:
        return bool(self.hashes) and self.last.entry.kind == "closing"

    def add(self, record: Record) -> None:
        """Check and take in the next record. After raising `Unsound`, the object cannot be used."""
        entry = record.entry
        require(entry.previous == self.head, "it does not follow the entry before it")
        require(bool(entry.terms) == (entry.kind == "opening"), "its terms are out of place")
        require(entry.terms or self.hashes, "it is no opening")
        if entry.terms:
            require(
                not self.hashes or entry.terms.budget == self.terms.budget, "it has new budgets"
            )
            self.terms = entry.terms
        signed = entries.is_signed(self.terms.key, record.signature, entries.of_entry(entry))
        require(signed, f"it is not as {self.terms.keeper} signed it")
        require(record.lines or not record.proof, "it has a proof of nothing")
        require(not record.lines or record.root() == entry.root, "its lines have been changed")
        if entry.terms:
            self._open(record)
        concerned = self.keys if entry.kind in ("opening", "closing") else entry.parties
        if self.whole:
            expected = sorted(set(concerned))
        else:
            expected = [self.holder] if self.holder in concerned else []
        require([line.party for line in record.lines] == expected, "it lacks or adds a line")
        for line in record.lines:
            require(line.party in self.keys, f"{line.party} is no party to the run")
            text = entries.of_line(line, entry.kind, entry.step, entry.previous)
            signed = not line.signature or entries.is_signed(
                self.keys[line.party], line.signature, text
            )
            require(signed, f"its line is not as {line.party} signed it")
            self._account(entry, line)
        require(self._paid[entry.step] <= self.terms.budget.step_budget, "it overspends the round")
        if entry.kind == "shares":
            require(
                sum(self.owed.values()) <= self.terms.budget.run_budget, "it overspends the budget"
            )
        self.last = record
        self.hashes.append(record.hash())

    def _open(self, record: Record) -> None:
        """Take the keys from an opening, and work out whose copy this is."""
        self.keys = {line.party: line.key for line in record.lines}
        require(self.keys, "it lacks a line")
        holder = record.lines[0].party if record.proof else self.terms.keeper
        require(not self.hashes or holder == self.holder, "it is from another party's copy")
        self.holder = holder
        whole = not record.proof and self.keys.get(holder) == self.terms.key
        require(whole == self.whole, "its keys are not those of its terms")

    def _account(self, entry: Entry, line: Line) -> None:
        """Check a line's pay against the rules for its kind of entry, and add it to the totals."""
        party = line.party
        pay = line.pay
        match entry.kind:
            case "step":
                require(pay >= 0, f"it charges {party}")
                require(not pay or entry.step not in self.turns[party], f"it pays {party} twice")
                require(not pay or party not in self.forfeited, f"it pays {party}, a free rider")
                self.turns[party].add(entry.step)
                self._paid[entry.step] += pay
            case "forfeit":
                require(self.terms.budget.forfeits, "the job does not look for free riders")
                require(pay == -self.owed[party], f"it takes from {party} what it was not owed")
                self.forfeited.add(party)
            case "shares":
                require(self.terms.budget.run_budget, "the job has no budget to share out")
                require(self.owed[party] + pay >= 0, f"it charges {party}")
            case _:
                owed = self.owed[party] if entry.kind == "closing" else NOTHING
                require(pay == owed, f"it has {pay:f} for {party}, whose lines come to {owed:f}")
                return
        self.owed[party] += pay


def records(path: Path, kind: type[R], add: Callable[[R], None], torn: bool = False) -> Iterator[R]:
    """Yield a file's records, after passing each to `add`, which may raise `Unsound`.

    Any fault is raised as `storage.Damaged`, with the entry's number. With `torn`, a last line that
    a crash cut short is skipped.
    """
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            if torn and not text.endswith(b"\n"):
                return
            try:
                record = parsed(text, kind, path)
                add(record)
            except Unsound as fault:
                raise storage.Damaged(f"{path}, entry {number}: {fault}.") from None
            yield record


def parsed(text: bytes, kind: type[R], path: Path) -> R:
    """Read one line of a file. Raise `Unsound` unless it is byte for byte as `as_text` gives it."""
    try:
        record = storage.decode(text, kind, path)
    except storage.Damaged:
        raise Unsound("it cannot be read") from None
    same = record.format == storage.FORMAT and text == as_text(record)
    require(same, "it is not written as Hanse writes it")
    return record


def as_text(record: storage.Stored) -> bytes:
    """Encode a record as its line in the file."""
    return msgspec.json.encode(record) + b"\n"


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Unsound(fault)
