"""A peer's copy of the shared ledger, on its disk and in memory.

A record that comes along the tree is stored unread, as its line. Such lines are read and checked
only when they are needed: before the peer gossips, passes records on, or takes a neighbour's.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import msgspec

from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.events import Warned
from hanse.kind import RoleContext
from hanse.ledger import entries, rules, shared
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Chain, Claim, Record, Turn

MOST_RECORDS = 64
"""A neighbour that lacks records is sent at most this many in one turn."""


@dataclass(frozen=True)
class Signers:
    """Holds the peers' keys for one run, as its opening gives them."""

    run: Hash
    keys: dict[str, bytes]

    @classmethod
    def of(cls, opening: shared.Entry) -> "Signers":
        return cls(opening.hash(), {claim.party: claim.key for claim in opening.claims})

    @property
    def quorum(self) -> int:
        return shared.quorum(len(self.keys))

    def have_signed(self, claim: Claim, turn: Turn) -> bool:
        text = claim.text(self.run, turn)
        return entries.is_signed_afresh(self.keys.get(claim.party, b""), claim.signature, text)


@dataclass(frozen=True)
class Unread:
    """Holds a record as its JSON, with its entry's turn and hash. It has the last entry's peers."""

    turn: Turn
    hash: Hash
    text: bytes


class LedgerCopy:
    """Holds the records that the peer has checked, and after them those that it has not read."""

    def __init__(self, context: RoleContext, first: Record) -> None:
        self._context = context
        self._first = first
        self._chain = Chain()
        self._unread: list[Unread] = []
        self.signers = Signers.of(first.entry)
        self.path = path = context.folder / entries.FILE
        self._journal = storage.Journal(path, Record, signed=True)
        try:
            held = path.exists() and list(rules.records(path, Record, self._chain.add, torn=True))
        except storage.Damaged as error:
            advice = "Move it aside and resume, and the neighbours will send it again."
            raise InputError(f"{error} {advice}") from None
        if held:
            self.signers = Signers.of(held[0].entry)
        else:
            self.take(Unread(first.entry.turn, self.signers.run, msgspec.json.encode(first)))

    def __len__(self) -> int:
        return len(self._chain.records) + len(self._unread)

    @property
    def turn(self) -> Turn:
        return self._unread[-1].turn if self._unread else self._chain.turn

    @property
    def head(self) -> Hash:
        return self._unread[-1].hash if self._unread else self._chain.hashes[-1]

    @property
    def members(self) -> list[str]:
        """The peers that have a claim in the last entry, by name."""
        last = self._chain.records[-1] if self._chain.records else self._first
        return [claim.party for claim in last.entry.claims]

    def take(self, record: Unread) -> None:
        self._unread.append(record)
        self._journal.append(cast(Record, msgspec.Raw(record.text)))

    def checked(self) -> Chain:
        """Check the unread records, and give all. Those from the first that fails are dropped."""
        unread, self._unread = self._unread, []
        try:
            for record in unread:
                self._chain.add(rules.parsed(record.text + b"\n", Record, self.path))
        except (rules.Unsound, InputError) as fault:  # A forger may also name a later format.
            if not self._chain.records:
                raise RunError(f"A peer has forged the ledger's opening: {fault}.") from None
            self._rewrite()
            dropped = f"The ledger's entries after round {self.turn[0]} are dropped"
            self._context.emit(Warned(f"{dropped}, since a peer has forged the first: {fault}."))
        return self._chain

    def after(self, turn: Turn) -> list[Record]:
        """Give the first records that come after a turn, for a neighbour that lacks them."""
        if turn >= self.turn:
            return []
        later = [record for record in self.checked().records if record.entry.turn > turn]
        return later[:MOST_RECORDS]

    def catch_up(self, records: list[Record]) -> None:
        """Append a neighbour's later records if they are valid. They may replace our last one."""
        if not records:
            return
        held = self.checked()
        records = [record for record in records if record.entry.turn > held.turn]
        if not records:
            return
        with suppress(ValueError):
            chain = held.until(records[0].entry.previous)
            extends = chain.hashes == held.hashes
            for record in records:
                chain.add(record)
            self._chain = chain
            if extends:
                self._journal.append(*records)
            else:
                self._rewrite()

    def _rewrite(self) -> None:
        storage.write(self.path, b"".join(map(rules.as_text, self._chain.records)))
