"""Putting more rows to a vote that has been set up."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.data import sources
from hanse.data.rows import Rows
from hanse.jobs import shares
from hanse.jobs.vote import polling, seats
from hanse.jobs.vote.judges import Classifier
from hanse.jobs.vote.polling import Chamber
from hanse.jobs.vote.seats import Seat
from hanse.kind import Emit, Inputs, JointPrediction, PartyContext, Table
from hanse.net.channel import BrokenOff, broadcast
from hanse.net.wire import Message


class Adjourned(Message, frozen=True):
    pass


def predict(
    models: Mapping[str, Path], inputs: Inputs, emit: Emit, stage: JointPrediction
) -> Table:
    held = {
        seat.party: (seat, p) for p in models.values() for seat in storage.read_tensors(p, Seat)[:1]
    }
    charter = next(iter(held.values()))[0].charter
    everyone = [charter.asker, *charter.others]
    played = shares.played(inputs, everyone, {name: seat.name for name, (seat, _) in held.items()})
    if len(inputs.data) != (charter.asker in played) or inputs.data.keys() - {None, charter.asker}:
        raise InputError(f"A vote takes one table of rows, from {charter.asker} alone.")
    reading = replace(charter.reading, needs=())
    asked = [sources.read(source, reading, charter.asker)[0] for source in inputs.data.values()]
    parts = {}
    for name in played:
        seat, path = held[name]
        rows = asked[0] if name == charter.asker else None
        parts[name] = partial(_take_part, seat, seats.judge(path, inputs), path.parent, rows)
    return stage(held[played[0]][0].name, everyone, parts)


def _take_part(
    seat: Seat, judge: Classifier | None, folder: Path, rows: Rows | None, meeting: PartyContext
) -> Table:
    chamber = Chamber(meeting, seat.charter, seat.label, judge, folder)
    if rows:
        winners = np.concatenate([some for some, _ in chamber.ask(rows)])
        meeting.muster(lambda names: True)
        broadcast(meeting.channels.values(), Adjourned())
        return seats.table(seat.charter, seat.label, rows, winners)
    asker = meeting.channels[seat.charter.asker]
    while True:
        with suppress(BrokenOff):
            if isinstance(request := asker.receive_any(Adjourned, *polling.REQUESTS), Adjourned):
                return {}
            chamber.answer(request)
