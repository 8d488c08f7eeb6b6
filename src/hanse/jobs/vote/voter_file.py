"""What each party keeps of a vote: its rules and classes, and any model that it has trained."""

import secrets
from hashlib import sha256
from pathlib import Path

import msgspec

from hanse.core import storage
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.data import ids
from hanse.data.rows import Rows
from hanse.data.schema import Category, Schema
from hanse.jobs.vote.classifiers import Classifier, OwnClassifier, TrainedClassifier
from hanse.jobs.vote.settings import Vote, VoteRules
from hanse.kind import Inputs, RoleContext, StoredModel, Table
from hanse.models import building, catalogue
from hanse.outputs import Outputs
from hanse.tasks.base import LabelSpec
from hanse.training import model_file


class VoterFile(StoredModel, frozen=True, kw_only=True):
    """The record of a party's model file in a vote."""

    name: str
    """This names the vote, by a hash of its job and its classes."""
    party: str
    rules: VoteRules = msgspec.field(name="charter")  # Model files are stored with this name.
    label: Category
    model: catalogue.Model | None
    preprocessing: Schema | None
    salt: str


def save(
    context: RoleContext,
    job: Vote,
    rules: VoteRules,
    label: Category,
    classifier: Classifier | None,
) -> None:
    """Write the party's model file. A model that the party has brought is not stored in it."""
    own = classifier if isinstance(classifier, TrainedClassifier) else None
    stored = VoterFile(
        kind=job.kind,
        name=sha256(context.identity.job + msgspec.json.encode(label)).hexdigest(),
        party=context.identity.name,
        rules=rules,
        label=label,
        model=job.model if own else None,
        preprocessing=own.schema if own else None,
        salt=secrets.token_hex(16),
    )
    tensors = own.learner.export(own.weights) if own else {}
    Outputs(context.folder).write_model(stored, tensors)


def load_classifier(path: Path, inputs: Inputs) -> Classifier | None:
    """Give what a party votes with, if it has a vote."""
    stored, tensors = storage.read_tensors(path, VoterFile)
    if stored.party not in stored.rules.weights:
        return None
    if stored.party in inputs.models:
        return OwnClassifier.load(stored.party, inputs, stored.rules.texts)
    schema = stored.preprocessing
    if not (stored.model and schema):
        raise InputError(f"{stored.party} brought a model of its own. Name it again in --local.")
    learner = building.build(stored.model, model_file.problem(schema), 0, inputs.permit)
    return TrainedClassifier(schema, learner, learner.restore(tensors))


def table(rules: VoteRules, label: Category, rows: Rows, winners: Integers) -> Table:
    """Give the answers as a table, with the rows' ids if they have any."""
    named = ids.as_columns(rules.reading.id_columns, rows.ids)
    return {**named, "prediction": LabelSpec(label.values).class_values()[winners]}
