"""A peer's copy of the shared ledger, on its disk and in memory. It holds only checked records."""

from contextlib import suppress
from typing import cast

import msgspec

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.jobs.swarm.ledger import checks
from hanse.kind import RoleContext
from hanse.ledger import entries, rules
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Chain, Record, Turn

MOST_RECORDS = 64
"""A neighbour that lacks records is sent at most this many in one turn."""


class LedgerCopy:
    """Holds the peer's records, beginning with those that its folder has."""

    def __init__(self, context: RoleContext, first: Record) -> None:
        self.chain = Chain()
        self.path = path = context.folder / entries.FILE
        self._journal = storage.Journal(path, Record, signed=True)
        try:
            held = path.exists() and list(rules.records(path, Record, self.chain.add, torn=True))
        except storage.Damaged as error:
            advice = "Move it aside and resume, and the neighbours will send it again."
            raise InputError(f"{error} {advice}") from None
        if not held:
            self.append(checks.opening(first))

    def __len__(self) -> int:
        return len(self.chain.records)

    @property
    def run(self) -> Hash:
        """The hash of the opening, which names the run."""
        return self.chain.hashes[0]

    @property
    def turn(self) -> Turn:
        return self.chain.turn

    @property
    def members(self) -> list[str]:
        """The peers that have a claim in the last entry, by name."""
        return [claim.party for claim in self.chain.records[-1].entry.claims]

    def append(self, checked: checks.Checked) -> None:
        self.chain.append(checked.record, checked.hash)
        self._journal.append(cast(Record, msgspec.Raw(checked.text)))  # It is encoded already.

    def after(self, turn: Turn) -> list[Record]:
        """Give the first records that come after a turn, for a neighbour that lacks them."""
        if turn >= self.turn:
            return []
        later = [record for record in self.chain.records if record.entry.turn > turn]
        return later[:MOST_RECORDS]

    def catch_up(self, records: list[Record]) -> None:
        """Append a neighbour's later records if they are valid. They may replace our last one."""
        records = [record for record in records if record.entry.turn > self.turn]
        if not records:
            return
        with suppress(ValueError):
            chain = self.chain.until(records[0].entry.previous)
            extends = chain.hashes == self.chain.hashes
            for record in records:
                chain.add(record)
            self.chain = chain
            if extends:
                self._journal.append(*records)
            else:
                storage.write(self.path, b"".join(map(rules.as_text, chain.records)))
