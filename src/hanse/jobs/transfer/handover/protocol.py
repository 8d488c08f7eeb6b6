"""The three methods in which the source hands a model over, and the target tunes it.

| Method | The source's model is | The target |
|---|---|---|
| parameters | Of the columns that both have | Takes it as it is |
| instances | The same, of rows weighted toward the target's | The same |
| relations | Of all its columns | Maps its own onto those |
"""

from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core import compact
from hanse.core.arrays import Array, Integers
from hanse.core.compact import Matrix
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.schema import Category, Examples, Number, Schema
from hanse.events import Began, Scored, Warned
from hanse.jobs.transfer import products, projection
from hanse.jobs.transfer.handover import instances, relations, values
from hanse.jobs.transfer.handover.relations import InputNames
from hanse.jobs.transfer.party import TransferParty
from hanse.jobs.transfer.report import Unadapted
from hanse.jobs.transfer.settings import Instances, Relations
from hanse.models.learner import Weights
from hanse.net.channel import Channel
from hanse.net.wire import Large, Message
from hanse.preparation.categories import MIN_VALUE_ROWS
from hanse.training import model_file
from hanse.training.standalone import Metrics, StandaloneTraining

Names = Annotated[list[str], msgspec.Meta(max_length=limits.COLUMNS)]


class TargetColumns(Message, frozen=True):
    numbers: Names
    texts: Names
    image: list[int]


class SharedSchema(Message, frozen=True):
    """The columns that both have, as the source standardises them."""

    schema: Schema


class SourceModel(Large, frozen=True):
    weights: Weights


def send_model(party: TransferParty, targets: Array, common: Integers) -> None:
    """The source's side."""
    job, own, target = party.job, party.table, party.other
    schema = own.schema if job.uses_common_rows else _shared(party)
    products.check_size(len(common), schema.size)
    trainer, chances = party.trainer(schema), None
    examples = Examples(schema.inputs(own.rows), targets)
    if isinstance(job.method, Instances):
        chances = instances.chances(party.context, target, job.method, examples.inputs)
    party.context.emit(Began("Training the source's model"))
    weights = trainer.from_scratch(examples, chances)
    if isinstance(job.method, Relations):
        target.send(InputNames(_shown_captions(party, examples.inputs)))
        deviations = relations.offer(party.pair(), job.method, examples.inputs[common])
        means = examples.inputs[common].mean(axis=0, dtype=np.float64).ravel()
        weights = relations.composed(trainer.learner, weights, np.diag(deviations), means)
    target.send(SourceModel(weights))


def receive_model(party: TransferParty, label: Number | Category, common: Integers) -> Metrics:
    """The target's side."""
    job, own, source = party.job, party.table, party.other
    if not isinstance(job.method, Relations):
        trainer = party.trainer(replace(_ask(party), label=label))
        if isinstance(job.method, Instances):
            instances.describe(
                party.context, source, job, job.method, trainer.schema.inputs(own.rows)
            )
        return tune(party, trainer, _receive(source, trainer))

    theirs, inputs = source.receive(InputNames).names, party.dense_inputs()
    usable = inputs * party.usable_inputs(common)
    basis = projection.basis(usable, projection.most_inputs(len(common), job.method.rows_per_input))
    correlations, mapping = relations.find(
        party.pair(), job.method, usable[common], basis, len(theirs)
    )
    party.context.emit(relations.strongest(correlations, relations.captions(own.schema), theirs))
    wide = party.trainer(Schema(job.data.task, list(map(Number, theirs)), None, label))
    shift = -inputs[common].mean(axis=0, dtype=np.float64) @ mapping
    start = relations.composed(wide.learner, _receive(source, wide), mapping, shift)
    return tune(party, party.trainer(replace(own.schema, label=label)), start)


def tune(party: TransferParty, trainer: StandaloneTraining, start: Weights) -> Metrics:
    """On the target's labelled rows, if it has any."""
    context, schema, test = party.context, trainer.schema, party.table.local_data.test
    context.emit(Began("Tuning the model"))
    if party.job.privacy:
        context.emit(Warned("Randomised labels pull the model's probabilities toward even odds."))
    weights = trainer.fine_tune(start, party.examples(schema))
    model_file.save(context.folder, party.job, schema, 1, trainer.learner.export(weights))
    if not test:
        return {}
    context.emit(Scored(0, metrics := trainer.metrics(weights, test), len(test), "test"))
    if party.table.labelled.any():
        context.emit(Unadapted(trainer.metrics(start, test)))
    return metrics


def _shown_captions(party: TransferParty, inputs: Matrix) -> list[str]:
    """The names of the source's inputs, if it agrees. That of a rare value is never shown."""
    names = relations.captions(party.table.schema)
    each = (batch.reshape(len(batch), -1) for batch in compact.batches(inputs))
    rows = np.sum([np.count_nonzero(batch, axis=0) for batch in each], axis=0)
    shown = (rows >= MIN_VALUE_ROWS) & party.table.show_names
    return [name if shown[at] else f"input {at + 1}" for at, name in enumerate(names)]


def _ask(party: TransferParty) -> Schema:
    own, source = party.table.schema, party.other
    numbers, texts = (
        [c.name for c in own.columns if type(c) is kind] for kind in (Number, Category)
    )
    source.send(TargetColumns(numbers, texts, list(own.shape) if own.image else []))
    values.compare(source, party.job.data, own, party.table.local_data)
    shared = source.receive(SharedSchema).schema
    if not shared.size:
        raise _nothing_shared()
    theirs, ours = ({(name_key(c.name), type(c)): c.name for c in s.columns} for s in (shared, own))
    alike = theirs.keys() <= ours.keys() and (not shared.image or shared.shape == own.shape)
    source.require(alike and shared.task == own.task, "it names other columns")
    scales = (abs(one.mean) < 1e30 and 0 <= one.deviation < 1e30 for one in shared.numeric)
    source.require(all(scales), "its scales are impossible")
    if unused := [name for key, name in ours.items() if key not in theirs]:
        lacks = f"The source lacks {listing(unused)}, or shares no common value there"
        party.context.emit(Warned(f"{lacks}. The model does without."))
    return shared


def _shared(party: TransferParty) -> Schema:
    own, target = party.table.schema, party.other
    has = target.receive(TargetColumns)
    theirs = {name_key(n): Number for n in has.numbers} | {name_key(n): Category for n in has.texts}
    columns = [
        column for column in own.columns if theirs.get(name_key(column.name)) is type(column)
    ]
    shared = replace(own, columns=columns, image=own.image if has.image == [*own.shape] else None)
    shared = values.shared(party.context, target, party.job.data, shared, party.table.local_data)
    target.send(SharedSchema(shared))
    if not shared.size:
        raise _nothing_shared()
    return shared


def _nothing_shared() -> InputError:
    return InputError(
        "The parties have no column in common, and this method needs some. If they have rows in "
        'common, give data.id and set method.kind = "features" or "relations".'
    )


def _receive(source: Channel, trainer: StandaloneTraining) -> Weights:
    weights = source.receive(SourceModel).weights
    vectors: list[Array] = [weights.parameters, weights.buffers]
    fits = tuple(map(len, vectors)) == trainer.learner.sizes()
    source.require(fits and all(np.isfinite(v).all() for v in vectors), "its model does not fit")
    return weights
