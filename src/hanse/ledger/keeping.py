"""The protocol for writing a ledger. The party that leads keeps it, and each other has a copy.

1. The keeper sends a party the entries that it lacks, and its line of the next one.
2. The party checks both, and signs the line together with the hash of all that came before.
3. The keeper signs the entry. It reaches the party with its next line, or at the closing.

A party that does not answer still has its line, unsigned. The ledger only grows: a step that a
resume repeats is entered again, and pays nobody who has had that turn.

Assumes. The keeper is not trusted. It can leave a party out, or stop, but it cannot change what a
party has a copy of without that showing.

Who learns what. Everyone learns the entries. The keeper learns every line, and any other party
only its own.

This module has the messages. `keeper` and `copy` play the two sides.
"""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

import msgspec

from hanse.ledger import rules
from hanse.ledger.entries import (
    NOTHING,
    Hash,
    Line,
    Occasion,
    PrivacySpent,
    Record,
    Step,
)
from hanse.net.wire import Message

MOST_BYTES = 2**21
"""A `Post` may be this large."""


class Draft(msgspec.Struct, frozen=True):
    """Holds a party's line of the next entry, for it to sign."""

    kind: Occasion
    step: Step
    line: Line


class Post(Message, frozen=True):
    """The keeper sends a party the records from index `first` on, and perhaps a line to sign."""

    first: Annotated[int, msgspec.Meta(ge=0)]
    records: list[Record]
    draft: Draft | None = None


class Countersigned(Message, frozen=True):
    """A party says how many entries it holds, and returns its signature if it signed a line."""

    held: Annotated[int, msgspec.Meta(ge=0)]
    signature: Annotated[bytes, msgspec.Meta(max_length=64)] = b""
    model: Hash | None = None
    spent: PrivacySpent | None = None


def due(state: rules.LedgerState, party: str, step: int, pay: Decimal) -> Decimal:
    """Return what a turn at this price earns: nothing if it is a repeat, or the party forfeited."""
    return NOTHING if step in state.turns[party] or party in state.forfeited else pay


def stored_records(path: Path, state: rules.LedgerState) -> list[Record]:
    """Return the records that a party has so far, after checking each and adding it to `state`."""
    return list(rules.records(path, Record, state.add, torn=True)) if path.exists() else []
