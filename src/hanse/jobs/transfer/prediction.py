"""Predicting for the target's rows: alone with a whole model, or with the source by features."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.data import sources
from hanse.data.rows import Rows
from hanse.events import Warned
from hanse.jobs.shares import played as played_here
from hanse.jobs.transfer.features import shares
from hanse.jobs.transfer.features.shares import Share
from hanse.jobs.transfer.products import TwoPartyProduct
from hanse.kind import (
    Emit,
    Inputs,
    JointPrediction,
    PartyContext,
    Predictor,
    Service,
    StoredModel,
    Table,
    unheard,
)
from hanse.training import answers, model_file


class _Any(StoredModel, frozen=True, kw_only=True):
    source: str | None = None


_EVER = repeat(None)

Held = dict[str, tuple[Share, storage.Tensors]]


def predict(
    models: Mapping[str, Path], inputs: Inputs, emit: Emit, stage: JointPrediction
) -> Table:
    if not (held := _held(models, inputs)):
        return model_file.predict(models, inputs, emit, stage)
    first, tensors = next(iter(held.values()))
    if len(inputs.data) != (first.target in held) or not inputs.data.keys() <= {None, first.target}:
        raise InputError(f"This model takes rows of {first.target}, and none of {first.source}.")

    parts = {party: partial(_assist, *held[party]) for party in held}
    for source in inputs.data.values():
        reading = replace(first.reading, needs=[column.name for column in first.schema.columns])
        rows, _ = sources.read(source, reading, first.party)
        for guess in rows.guesses:
            emit(Warned(guess))
        parts[first.party] = partial(_Target(first, tensors, emit).ask, rows)
    return stage(first.model, [first.target, first.source], parts)


def service(models: Mapping[str, Path], inputs: Inputs, emit: Emit) -> Service:
    if not (held := _held(models, inputs)):
        return model_file.service(models, inputs, emit)
    if inputs.data:
        raise InputError("This model is served with no --data.")
    (first, tensors), desk = next(iter(held.values())), None
    if first.target in held:
        takes = first.schema, first.reading, first.protection.kind
        desk = Predictor(*takes, _Target(first, tensors, unheard).ask, needs_all=True, timeout=60)
    responders = {name: partial(_attend, *held[name]) for name in held.keys() & {first.source}}
    return Service(first.model, [first.target, first.source], desk, responders)


def _held(models: Mapping[str, Path], inputs: Inputs) -> Held:
    """The shares that are played here, with the target's first. A whole model has none."""
    if not storage.read_tensors(next(iter(models.values())), _Any)[0].source:
        return {}
    read = (storage.read_tensors(path, Share) for path in models.values())
    held = {share.party: (share, tensors) for share, tensors in read}
    first, _ = next(iter(held.values()))
    names = {party: share.model for party, (share, _) in held.items()}
    return {name: held[name] for name in played_here(inputs, [first.target, first.source], names)}


class _Target:
    """Keys are made once for each connection."""

    def __init__(self, share: Share, tensors: storage.Tensors, emit: Emit) -> None:
        self._share, self._own, self._emit = share, shares.TargetModel.of(tensors), emit
        self._connection: object = None

    def ask(self, rows: Rows, meeting: PartyContext) -> Table:
        share, source = self._share, meeting.channels[self._share.source]
        schema, name = share.schema, share.reading.id
        if source.transport is not self._connection:
            source.check()
            self._pair = TwoPartyProduct(meeting, share.target, share.protection)
            self._connection = source.transport
        margins = shares.ask(self._pair, source, self._own, schema.inputs(rows))
        ids = {name: rows.ids} if name and rows.ids is not None else {}
        remarks = answers.unseen(schema, rows)
        return answers.table(schema, margins, ids, remarks, share.protection.kind, self._emit)


def _assist(share: Share, tensors: storage.Tensors, meeting: PartyContext) -> Table:
    _attend(share, tensors, meeting, range(1))
    return {}


def _attend(
    share: Share, tensors: storage.Tensors, meeting: PartyContext, queries: Iterable[object] = _EVER
) -> None:
    pair, target = (
        TwoPartyProduct(meeting, share.target, share.protection),
        meeting.channels[share.target],
    )
    for _ in queries:
        shares.answer(pair, target, tensors[shares.TRANSLATOR])
