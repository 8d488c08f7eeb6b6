"""Both roles of a served vertical model are here.

The label holder sends the ids in the clear, since a private match would cost more than all the rest
and hide only those that a feature holder lacks. It goes on without any holder that fails.
"""

import os
import time
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import storage
from hanse.core.arrays import Array
from hanse.core.errors import InputError, RunError
from hanse.data.rows import Rows
from hanse.data.sources import Source
from hanse.events import Waited, Warned
from hanse.jobs import shares
from hanse.jobs.vertical.inference import scoring
from hanse.jobs.vertical.row_flags import RowFlags, receive_flags
from hanse.jobs.vertical.shares import Share
from hanse.kind import Emit, Inputs, PartyContext, Predictor, Service, Table, unheard
from hanse.machine import MOST_ID_LENGTH, MOST_ROWS
from hanse.net.channel import BrokenOff, Channel, Fault, broadcast
from hanse.net.wire import Large, Message
from hanse.preparation import alignment

Id = Annotated[str, msgspec.Meta(max_length=3 * MOST_ID_LENGTH)]
"""Unicode normalisation can make an id up to three times as long."""


class IdQuery(Large, frozen=True):
    """The label holder asks about these ids."""

    ids: Annotated[list[Id], msgspec.Meta(max_length=MOST_ROWS)]


class IdsGranted(Message, frozen=True):
    """A feature holder answers for the first so many ids. The rest are over its rate limit."""

    ids: Annotated[int, msgspec.Meta(ge=0)]


class QueryLogEntry(storage.Stored, frozen=True, kw_only=True):
    """This is one line of a feature holder's log of queries."""

    time: str
    by: str
    answered: list[str]
    unknown: list[str]
    refused: int


def service(models: Mapping[str, Path], inputs: Inputs, emit: Emit) -> Service:
    """Make the parts of the served model that this machine plays."""
    loaded = scoring.load(models)
    first, _ = next(iter(loaded.values()))
    label_holder = first.label_holder
    parties = [first.label_holder, *first.feature_holders]
    played = shares.played(inputs, parties, {name: one.model for name, (one, _) in loaded.items()})
    holders = [name for name in played if name != label_holder]
    if inputs.data.keys() != set(holders):
        flags = " ".join(f"--data {name}=FILE" for name in holders) or "none here"
        raise InputError(
            f"Requests bring the rows of {label_holder}. Give the others' tables: {flags}"
        )
    counts = Counter[str]()
    predictor = None
    servers = {name: _FeatureServer(*loaded[name], inputs, emit, counts) for name in holders}
    if label_holder in played:
        share, _ = loaded[label_holder]
        predictor = Predictor(share.schema, share.reading, share.protection, partial(_ask, share))
    responders = {name: server.respond for name, server in servers.items()}
    periodic_tasks = [server.reload for server in servers.values()]
    return Service(
        loaded[played[0]][0].model, parties, predictor, responders, periodic_tasks, counts
    )


def _ask(share: Share, rows: Rows, context: PartyContext) -> Table:
    """Score rows at the label holder. After a failure, try again without the holder that failed."""
    ids = [unicodedata.normalize("NFC", one) for one in np.asarray(rows.ids)]
    holders = {name: channel for name, channel in context.channels.items() if channel.connected}
    while True:
        try:
            return _score(share, rows, ids, holders)
        except RunError as error:
            gone = [name for name, channel in holders.items() if not channel.connected]
            failed = [error.party] if isinstance(error, Fault) else gone or [*holders]
            for name in failed:
                context.emit(Warned(f"{name} has failed or is late, and is left out for now."))
                holders.pop(name).hang_up()
            for channel in holders.values():
                channel.dismiss()


def _score(share: Share, rows: Rows, ids: list[str], holders: Mapping[str, Channel]) -> Table:
    """Ask these feature holders which ids they have, and score the rows with them."""
    broadcast(holders.values(), IdQuery(ids))
    every = np.arange(len(ids))
    known = {}
    remarks = dict[str, Array]()
    for name, holder in holders.items():
        granted = every < holder.receive(IdsGranted).ids
        (found,) = receive_flags(holder, [every])
        known[name] = np.flatnonzero(found)
        remarks[f"id unknown to {name}"] = granted & ~found
        remarks[f"over the rate limit of {name}"] = ~granted
    return scoring.ask(share, rows, holders, known, unheard, remarks)


@dataclass(frozen=True)
class _IndexedRows:
    """This holds a feature holder's rows, with the position of each id."""

    places: dict[str, int]
    prepared: scoring.FeatureRows


class _FeatureServer:
    """This answers for a feature holder. It logs what it is asked before it answers."""

    def __init__(
        self, share: Share, path: Path, inputs: Inputs, emit: Emit, counts: Counter[str]
    ) -> None:
        self._share = share
        self._emit = emit
        self._counts = counts
        self._source: Source = inputs.data[share.party]
        self._loaded_version = self._seen_version = self._file_version()
        self._indexed = self._read()
        self._rate = self._allowed = inputs.serving.rate
        self._asked_at = time.monotonic()
        self._log = storage.Journal(
            Path(inputs.serving.log or path.with_name("asked.jsonl")), QueryLogEntry
        )
        self._log.append()

    def respond(self, context: PartyContext) -> None:
        channel = context.channels[self._share.label_holder]
        while True:
            with suppress(BrokenOff):
                self._answer(channel, channel.receive(IdQuery).ids)

    def reload(self) -> None:
        """Read the table again, once a changed file has stood still from one look to the next."""
        before = self._seen_version
        self._seen_version = self._file_version()
        if before == self._seen_version != self._loaded_version:
            self._loaded_version = before
            try:
                self._indexed = self._read()
                self._emit(
                    Waited(f"Reloaded {len(self._indexed.places):,} rows of {self._source}.")
                )
            except InputError as error:
                self._emit(Warned(f"{error} The table stays as it was."))

    def _answer(self, channel: Channel, asked: list[str]) -> None:
        indexed = self._indexed
        ids = asked[: self._grant(len(asked))]
        places = np.full(len(asked), -1)
        places[: len(ids)] = [indexed.places.get(one, -1) for one in ids]
        entry = QueryLogEntry(
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
            by=channel.peer,
            answered=[one for one in ids if one in indexed.places],
            unknown=[one for one in ids if one not in indexed.places],
            refused=len(asked) - len(ids),
        )
        self._log.append(entry)
        self._counts.update(
            looked_up=len(entry.answered), unknown=len(entry.unknown), refused=entry.refused
        )
        channel.send(IdsGranted(len(ids)))
        channel.send(RowFlags.of([places >= 0]))
        indexed.prepared.assist(channel, places[places >= 0])

    def _grant(self, wanted: int) -> int:
        """Take up to `wanted` ids from a token bucket that holds a second's worth, or one."""
        before = self._asked_at
        self._asked_at = time.monotonic()
        allowed = min(self._allowed + self._rate * (self._asked_at - before), max(self._rate, 1))
        granted = min(wanted, int(allowed))
        self._allowed = allowed - granted
        return granted

    def _read(self) -> _IndexedRows:
        rows = scoring.read(self._share, self._source)
        places = {one: at for at, one in enumerate(alignment.ids(rows))}
        return _IndexedRows(places, scoring.FeatureRows.of(self._share, rows))

    def _file_version(self) -> tuple[int, ...]:
        with suppress(OSError):
            if isinstance(self._source, str | os.PathLike):
                status = Path(self._source).stat()
                return status.st_mtime_ns, status.st_size, status.st_ino
        return ()
