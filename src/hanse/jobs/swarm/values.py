"""A swarm agrees on categories by `heavy_hitters`, with peers as the readers.

A reader must lack the key, or it could test guesses at other peers' values. So it adds no values of
its own, only a pad that hides the sum from the others. Three peers read in turn: any two that share
a value are then both counted in some turn. A value's rows must reach the threshold without the
reader's, so four rows at each of three peers do not make ten. In a swarm of two there is no third
peer, and both have the key.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hanse.core.arrays import Integers
from hanse.crypto import stream
from hanse.data.schema import Schema
from hanse.data.text import value_key
from hanse.jobs.same_columns import text_values
from hanse.jobs.same_columns.spending import Spending
from hanse.jobs.swarm.relay import Relay
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import RoleContext
from hanse.net.channel import ProtocolError
from hanse.net.wire import Large, Message
from hanse.preparation import categories, withheld
from hanse.preparation.categories import Found, Value
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.counting import heavy_hitters
from hanse.protocols.secure_aggregation.counting.heavy_hitters import Item, Sketch, Spell

_READERS = 3  # Any two peers are both counted in at least one of three turns.


class _Turn(Large, frozen=True):
    """What a reader asks for next, or what it has found."""

    request: Sketch | Spell | None = None
    found: list[Found] | None = None


class Peers(Protocol):
    """What this protocol needs of the founding swarm."""

    names: list[str]
    relay: Relay

    def add_counts(self, counts: Integers, pad: bytes | None) -> Integers:
        """Sum all peers' counts. A peer that gives a pad is the only one that can read the sum."""

    def deal(self, dealer: str, takers: list[str]) -> bytes:
        """Have one peer seal a fresh key to some others. The rest get no bytes."""


def agree(
    context: RoleContext,
    job: Swarm,
    peers: Peers,
    draft: Schema,
    data: LocalData,
    spending: Spending | None,
) -> tuple[Schema, list[str]]:
    """Play one peer's side. Give the draft with its categories, and any lone classes."""
    if not categories.undecided(draft):
        return draft, []
    values = text_values.own_values(draft, data, spending)
    wanted = text_values.threshold(job, len(peers.names))
    has_third = len(peers.names) >= _READERS
    findings = []
    for reader in peers.names[: _READERS if has_third else 1]:
        counted = [name for name in peers.names if name != reader or not has_third]
        key = peers.deal(counted[0], counted)
        reading = _Reading(peers, reader, categories.tagged(values, key) if key else {})
        if context.identity.name == reader:
            found = text_values.find(reading.add_up, draft, wanted, len(counted), spending)
            # Counts from turns that each lack one peer would differ by that peer's own.
            found = [replace(one, values=dict.fromkeys(one.values, 0)) for one in found]
            peers.relay.announce(_Turn(found=found))
        else:
            found = reading.answer(len(categories.undecided(draft)))
        findings.append(found)
    joined = [_joined(*each) for each in zip(*findings, strict=True)]
    noisy = text_values.is_noisy(spending)
    if not noisy:
        _mark_withheld(peers, joined, values)
    schema = categories.decided(draft, joined, job.data, wanted, context.emit, noisy)
    withheld.tell(context, data, draft, schema)
    return schema, [] if noisy else categories.lone_classes(draft, joined)


@dataclass(frozen=True)
class _Reading:
    """One reader's turn, as one peer takes part in it."""

    peers: Peers
    reader: str
    items: Mapping[bytes, Item]

    def add_up(self, request: Message, topic: str, length: int) -> Integers:
        assert isinstance(request, Sketch | Spell)
        self.peers.relay.announce(_Turn(request))
        return self.peers.add_counts(self._counts(request), stream.new_seed())

    def answer(self, columns: int) -> list[Found]:
        """Add to each sum that the reader asks for, and give what it has found."""
        turn = self.peers.relay.hear(self.reader, _Turn)
        while turn.request:
            self.peers.add_counts(self._counts(turn.request), None)
            turn = self.peers.relay.hear(self.reader, _Turn)
        if turn.found is None or len(turn.found) != columns:
            raise ProtocolError(self.reader, "it found the values of other columns")
        return turn.found

    def _counts(self, request: Sketch | Spell) -> Integers:
        return heavy_hitters.summand(request, self.items).counts


def _mark_withheld(peers: Peers, joined: list[Found], own: list[Value]) -> None:
    """Find the columns in which some peer has a value that did not pass.

    This takes one more sum, since no reader's turn counts every peer.
    """
    passed = [set(map(value_key, found.values)) for found in joined]
    left_over = np.zeros(len(joined), np.int64)
    for value in own:
        left_over[value.column] |= value_key(value.spelling) not in passed[value.column]
    for found, holders in zip(joined, peers.add_counts(left_over, None), strict=True):
        found.withheld = max(found.withheld, int(holders > 0))


def _joined(*turns: Found) -> Found:
    """Join one column's findings. A value passes if it did in any reader's turn."""
    values: dict[str, tuple[str, int]] = {}
    for turn in turns:
        for spelling, rows in turn.values.items():
            values.setdefault(value_key(spelling), (spelling, rows))
    most = max(len(turn.values) + turn.withheld for turn in turns)
    shared = {value_key(one) for turn in turns for one in turn.values if one not in turn.lone}
    lone = [spelling for key, (spelling, _) in values.items() if key not in shared]
    return Found(dict(values.values()), max(most - len(values), 0), lone)
