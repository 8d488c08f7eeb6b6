"""What each party keeps of a vote: its rules and classes, and any model that it has trained."""

import secrets
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np

from hanse.core import storage
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.data.rows import Rows
from hanse.data.schema import Category, Schema
from hanse.jobs.vote.judges import Classifier, OwnClassifier, TrainedClassifier
from hanse.jobs.vote.settings import Charter, Vote
from hanse.kind import Inputs, RoleContext, StoredModel, Table
from hanse.models import building, catalogue
from hanse.outputs import Outputs
from hanse.tasks.base import LabelSpec
from hanse.training import model_file


class Seat(StoredModel, frozen=True, kw_only=True):
    name: str
    """Of the vote: a hash of its job and its classes."""
    party: str
    charter: Charter
    label: Category
    model: catalogue.Model | None
    preprocessing: Schema | None
    salt: str


def save(
    site: RoleContext, job: Vote, charter: Charter, label: Category, judge: Classifier | None
) -> None:
    own = judge if isinstance(judge, TrainedClassifier) else None
    seat = Seat(
        kind=job.kind,
        name=sha256(site.identity.job + msgspec.json.encode(label)).hexdigest(),
        party=site.identity.name,
        charter=charter,
        label=label,
        model=job.model if own else None,
        preprocessing=own.schema if own else None,
        salt=secrets.token_hex(16),
    )
    tensors = own.learner.export(own.weights) if own else {}
    Outputs(site.folder).write_model(seat, tensors)


def judge(path: Path, inputs: Inputs) -> Classifier | None:
    seat, tensors = storage.read_tensors(path, Seat)
    if seat.party not in seat.charter.weights:
        return None
    if seat.party in inputs.models:
        return OwnClassifier.load(seat.party, inputs, seat.charter.texts)
    if not (seat.model and (schema := seat.preprocessing)):
        raise InputError(f"{seat.party} brought a model of its own. Name it again in --local.")
    learner = building.build(seat.model, model_file.problem(schema), 0, inputs.permit)
    return TrainedClassifier(schema, learner, learner.restore(tensors))


def table(charter: Charter, label: Category, rows: Rows, winners: Integers) -> Table:
    name = charter.reading.id
    ids: Mapping[str, np.ndarray] = {name: rows.ids} if name and rows.ids is not None else {}
    return {**ids, "prediction": LabelSpec(label.values).class_values()[winners]}
