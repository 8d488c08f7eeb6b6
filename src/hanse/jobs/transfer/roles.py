"""A transfer job from start to end: match any ids, tell the label, and go by the method.

It is short, and gives the same messages each time. So a resume starts again, with its old noise.
"""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from hanse import tasks
from hanse.core.arrays import Array, Integers
from hanse.core.errors import InputError
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.events import Aligned, Began, Compared, Loaded, Spent, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.transfer.features import training as features
from hanse.jobs.transfer.handover import protocol as handover
from hanse.jobs.transfer.party import TransferParty
from hanse.jobs.transfer.settings import MIN_ROWS, Features, Transfer
from hanse.jobs.transfer.tables import TransferTable
from hanse.kind import RoleContext
from hanse.models.catalogue import Linear
from hanse.net.wire import Message
from hanse.preparation import alignment, cautions, columns, labels, withheld
from hanse.privacy import noise
from hanse.privacy.account import Account, Plan
from hanse.privacy.accountant import Release
from hanse.training import standalone
from hanse.training.learner_pool import LearnerPool
from hanse.training.standalone import Metrics
from hanse.training.warm_start import WarmStart

_OTHER_WAY = 'If the parties have columns in common, set method.kind = "parameters" or "instances".'


Label = Number | Category


class SourceLabel(Message, frozen=True):
    label: Label


def target(
    context: RoleContext,
    job: Transfer,
    own: TransferTable,
    learners: LearnerPool,
    start: WarmStart | None,
) -> None:
    enrolment.Register(context, own.local_data.parts).enrol_all()
    with bookkeeping.kept(context, job) as recorded:
        party = _open(recorded, job, own, learners)
        label, metrics = _from_earlier(party, start) if start else _from_source(party)
        labels.announce(changed(own.schema, label=label), context.emit)
        if not own.local_data.test:
            advice = "Give it a test file, or labels and data.test_fraction."
            context.emit(Warned(f"{job.target} cannot tell whether the transfer helps. {advice}"))
        else:
            _compare(party, changed(own.schema, label=label), metrics, own.local_data.test)


def source(context: RoleContext, job: Transfer, own: TransferTable, learners: LearnerPool) -> None:
    enrolment.follow(context, own.local_data.parts, context.channels[job.target])
    with bookkeeping.copied(context, job):
        party, common = _open(context, job, own, learners), np.zeros(0, np.int64)
        if job.uses_common_rows:
            common = alignment.follow(party.other, own.rows, job.alignment.kind)
            party.other.require(len(common) >= MIN_ROWS, "it goes on with too few rows")
            _keep_ids(party, common)
        assert own.schema.label
        party.other.send(SourceLabel(own.schema.label))
        label = labels.undecided(job.data, job.label)
        withheld.tell(context, own.local_data, Schema(job.data.task, [], None, label), own.schema)
        if isinstance(job.method, Features):
            features.train_source(party, job.method, _targets(party), common)
        else:
            handover.send_model(party, _targets(party), common)


def _from_source(party: TransferParty) -> tuple[Label, Metrics]:
    job, own, common = party.job, party.table, np.zeros(0, np.int64)
    if job.uses_common_rows:
        party.context.emit(Began("Matching ids"))
        channels, method = party.context.channels, job.alignment.kind
        common = alignment.lead(channels, own.rows, method, MIN_ROWS, "ids", _OTHER_WAY)
        _keep_ids(party, common)
    label = party.other.receive(SourceLabel).label
    task = tasks.named(job.data.task)
    party.other.require(_fits(label, task), "its label is not of the job's task")
    if job.privacy:
        party.context.emit(Spent(job.privacy.epsilon, 0.0))
    schema = changed(own.schema, label=label)
    for rows in filter(None, (own.rows.take(own.labelled), own.local_data.test)):
        schema.targets(rows)  # so that a class that the source lacks is found now
    if isinstance(job.method, Features):
        party = replace(party, table=replace(own, schema=schema))
        return label, features.train_target(party, job.method, common)
    return label, handover.receive_model(party, label, common)


def _from_earlier(party: TransferParty, start: WarmStart) -> tuple[Label, Metrics]:
    job, own = party.job, party.table
    if not own.labelled.any():
        raise InputError(f"{job.target} has no labels to tune with. See hanse predict.")
    schema = start.schema(changed(own.schema, label=_own_label(party)))
    trainer = party.trainer(schema)
    assert schema.label
    return schema.label, handover.tune(party, trainer, start.weights(trainer.learner, schema))


def _compare(party: TransferParty, schema: Schema, metrics: Metrics, test: Rows) -> None:
    """With a linear model or the job's own, or with no labels by the best constant answer."""
    job, name = party.job, party.job.target
    if party.table.labelled.any():
        trainer = party.trainer(schema, Linear() if isinstance(job.method, Features) else None)
        alone = trainer.metrics(trainer.from_scratch(party.examples(schema)), test)
        party.context.emit(Compared(name, alone))
        other = "alone"
    else:
        truth, other = schema.targets(test), "with one answer for all rows"
        has_classes = tasks.named(job.data.task).has_classes
        best = np.bincount(truth).argmax() if has_classes else truth.mean()
        constant = np.eye(schema.outputs)[best] if schema.outputs > 1 else [best]
        alone = standalone.scored(schema, np.tile(constant, (len(test), 1)), test)
    gains = {key: metrics[key] - alone[key] for key in alone}
    ranks = gains.get("auc", gains.get("accuracy", -gains.get("rmse", 0)))
    if ranks < 0 or gains.get("accuracy", 0) < -0.02:
        party.context.emit(Warned(f"The transfer hurts: {name} does better {other}."))


def _own_label(party: TransferParty) -> Label:
    job, files = party.job, party.table.local_data
    files = replace(files, train=files.train.take(party.table.labelled))
    if not tasks.named(job.data.task).has_classes:
        return columns.measured(job.label, files.train.numbers(job.label))
    return labels.label(job.data, job.label, labels.own_classes(job.data, job.label, files))


def _open(
    context: RoleContext, job: Transfer, own: TransferTable, learners: LearnerPool
) -> TransferParty:
    counts = labels.counts(own.schema, own.rows)
    context.emit(Loaded(len(own.rows), own.local_data.test_rows, counts))
    labels.announce(own.schema, context.emit)
    for caution in cautions.of_training(job.data, own.schema, own.local_data):
        context.emit(Warned(caution))
    return TransferParty(job, context, own, learners)


def _keep_ids(party: TransferParty, common: Integers) -> None:
    column = party.job.data.id or "id"
    alignment.save(party.context.folder / "matched_ids.csv", column, party.table.rows, common)
    party.context.emit(Aligned(len(common)))


def _targets(party: TransferParty) -> Array:
    """Under `[privacy]`, all that the source goes on to do follows from these alone."""
    schema, privacy = party.table.schema, party.job.privacy
    true = schema.targets(party.table.rows)
    if not (privacy and isinstance(label := schema.label, Category)):
        return true
    account = Account(party.context.folder, lambda: Plan(delta=0, releases={"labels": Release(1)}))
    classes, epsilon = len(label.values), privacy.epsilon
    answers = account.once("labels", 0, lambda _: noise.respond(true, classes, epsilon))
    party.context.emit(Spent(epsilon, 0.0))
    return answers


def _fits(label: Label, task: tasks.Task) -> bool:
    if isinstance(label, Number):
        return not task.has_classes and 0 < label.deviation < 1e30 and abs(label.mean) < 1e30
    return 2 <= len(label.values) <= task.most_classes and label.other in (None, *label.values)
