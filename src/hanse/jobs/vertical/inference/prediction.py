"""Joint prediction for a table: match the ids that are asked about, then apply the model.

Each feature holder learns which of its ids are asked about.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from hanse.core.errors import InputError, suggestion
from hanse.data.rows import Rows
from hanse.events import Warned
from hanse.jobs import shares
from hanse.jobs.vertical.inference import scoring
from hanse.jobs.vertical.shares import Share
from hanse.kind import Emit, Inputs, JointPrediction, PartyContext, Table
from hanse.preparation import alignment
from hanse.protocols.psi import intersection


def predict(
    models: Mapping[str, Path], inputs: Inputs, emit: Emit, stage: JointPrediction
) -> Table:
    held = {party: share for party, (share, _) in scoring.load(models).items()}
    any_share = next(iter(held.values()))
    leader, holders = any_share.label_holder, any_share.feature_holders
    for name in set(inputs.without).difference(holders):
        raise InputError(f"--without {name!r} is no feature holder. {suggestion(name, holders)}")
    parties = [leader, *(name for name in holders if name not in inputs.without)]
    played = shares.played(inputs, parties, {name: one.model for name, one in held.items()})
    data = {played[0] if len(played) == 1 and not n else n: rows for n, rows in inputs.data.items()}
    if data.keys() - set(inputs.without) != set(played):
        flags = " ".join(f"--data {party}=FILE" for party in played)
        raise InputError(f"This model needs each party's rows, by name: {flags}")
    if inputs.without and leader in played and not held[leader].alone:
        emit(Warned("This share has no fallback, and does badly without a party. Train it again."))

    parts = {
        name: partial(
            _ask if name == leader else _assist, held[name], scoring.read(held[name], data[name])
        )
        for name in played
    }
    table = stage(held[played[0]].model, parties, parts)
    return {key: column for key, column in table.items() if key != "parties" or inputs.without}


def _ask(share: Share, rows: Rows, meeting: PartyContext) -> Table:
    holders, ids, known, remarks = meeting.channels, alignment.ids(rows), {}, {}
    overlaps = intersection.lead(holders, ids, share.alignment) if holders else {}
    for name, overlap in overlaps.items():
        known[name] = alignment.by_id(ids, np.flatnonzero(overlap.places >= 0))
        overlap.reveal(known[name])
        remarks[f"id unknown to {name}"] = overlap.places < 0
    return scoring.ask(share, rows, holders, known, meeting.emit, remarks)


def _assist(share: Share, rows: Rows, meeting: PartyContext) -> Table:
    label_holder, ready = meeting.channels[share.label_holder], scoring.FeatureRows.of(share, rows)
    ready.assist(label_holder, alignment.follow(label_holder, rows, share.alignment))
    return {}
