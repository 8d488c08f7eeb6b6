"""A transfer job from start to end: match any ids, tell the label, and go by the method.

It is short, and gives the same messages each time. So a resume starts again, with its old noise.
"""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from hanse.core.arrays import Array, Integers
from hanse.core.errors import InputError
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.events import Aligned, Began, Compared, Loaded, Spent, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.transfer import handover
from hanse.jobs.transfer.features import training as features
from hanse.jobs.transfer.party import Party
from hanse.jobs.transfer.settings import MIN_ROWS, Features, Transfer
from hanse.jobs.transfer.sides import Own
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


class Labelled(Message, frozen=True):
    label: Label


def target(
    site: RoleContext, job: Transfer, own: Own, learners: LearnerPool, start: WarmStart | None
) -> None:
    enrolment.Register(site, own.holding.parts).enrol_all()
    with bookkeeping.kept(site, job) as booked:
        party = _open(booked, job, own, learners)
        label, metrics = _from_earlier(party, start) if start else _from_source(party)
        labels.announce(changed(own.schema, label=label), site.emit)
        if not own.holding.test:
            advice = "Give it a test file, or labels and data.test_fraction."
            site.emit(Warned(f"{job.target} cannot tell whether the transfer helps. {advice}"))
        else:
            _compare(party, changed(own.schema, label=label), metrics, own.holding.test)


def source(site: RoleContext, job: Transfer, own: Own, learners: LearnerPool) -> None:
    enrolment.follow(site, own.holding.parts, site.channels[job.target])
    with bookkeeping.copied(site, job):
        party, common = _open(site, job, own, learners), np.zeros(0, np.int64)
        if job.matches:
            common = alignment.follow(party.other, own.rows, job.alignment.kind)
            party.other.require(len(common) >= MIN_ROWS, "it goes on with too few rows")
            _keep_ids(party, common)
        assert own.schema.label
        party.other.send(Labelled(own.schema.label))
        label = labels.undecided(job.data, job.label)
        withheld.tell(site, own.holding, Schema(job.data.task, [], None, label), own.schema)
        if isinstance(job.method, Features):
            features.teach(party, job.method, _targets(party), common)
        else:
            handover.lend(party, _targets(party), common)


def _from_source(party: Party) -> tuple[Label, Metrics]:
    job, own, common = party.job, party.own, np.zeros(0, np.int64)
    if job.matches:
        party.site.emit(Began("Matching ids"))
        channels, method = party.site.channels, job.alignment.kind
        common = alignment.lead(channels, own.rows, method, MIN_ROWS, "ids", _OTHER_WAY)
        _keep_ids(party, common)
    label = party.other.receive(Labelled).label
    party.other.require(_fits(label, job.data.task), "its label is not of the job's task")
    if job.privacy:
        party.site.emit(Spent(job.privacy.epsilon, 0.0))
    schema = changed(own.schema, label=label)
    for rows in filter(None, (own.rows.take(own.labelled), own.holding.test)):
        schema.targets(rows)  # so that a class that the source lacks is found now
    if isinstance(job.method, Features):
        party = replace(party, own=replace(own, schema=schema))
        return label, features.learn(party, job.method, common)
    return label, handover.borrow(party, label, common)


def _from_earlier(party: Party, start: WarmStart) -> tuple[Label, Metrics]:
    job, own = party.job, party.own
    if not own.labelled.any():
        raise InputError(f"{job.target} has no labels to tune with. See hanse predict.")
    schema = start.schema(changed(own.schema, label=_own_label(party)))
    trainer = party.trainer(schema)
    assert schema.label
    return schema.label, handover.tune(party, trainer, start.weights(trainer.learner, schema))


def _compare(party: Party, schema: Schema, metrics: Metrics, test: Rows) -> None:
    """With a linear model or the job's own, or with no labels by the best constant answer."""
    job, name = party.job, party.job.target
    if party.own.labelled.any():
        trainer = party.trainer(schema, Linear() if isinstance(job.method, Features) else None)
        alone = trainer.metrics(trainer.from_scratch(party.examples(schema)), test)
        party.site.emit(Compared(name, alone))
        other = "alone"
    else:
        truth, other = schema.targets(test), "with one answer for all rows"
        best = truth.mean() if job.data.task == "regression" else np.bincount(truth).argmax()
        constant = np.eye(schema.outputs)[best] if schema.outputs > 1 else [best]
        alone = standalone.scored(schema, np.tile(constant, (len(test), 1)), test)
    gains = {key: metrics[key] - alone[key] for key in alone}
    ranks = gains.get("auc", gains.get("accuracy", -gains.get("rmse", 0)))
    if ranks < 0 or gains.get("accuracy", 0) < -0.02:
        party.site.emit(Warned(f"The transfer hurts: {name} does better {other}."))


def _own_label(party: Party) -> Label:
    job, files = party.job, party.own.holding
    files = replace(files, train=files.train.take(party.own.labelled))
    if job.data.task == "regression":
        return columns.measured(job.label, files.train.numbers(job.label))
    return labels.label(job.data, job.label, labels.own_classes(job.data, job.label, files))


def _open(site: RoleContext, job: Transfer, own: Own, learners: LearnerPool) -> Party:
    counts = labels.counts(own.schema, own.rows)
    site.emit(Loaded(len(own.rows), own.holding.test_rows, counts))
    labels.announce(own.schema, site.emit)
    for caution in cautions.of_training(job.data, own.schema, own.holding):
        site.emit(Warned(caution))
    return Party(job, site, own, learners)


def _keep_ids(party: Party, common: Integers) -> None:
    column = party.job.data.id or "id"
    alignment.save(party.site.folder / "matched_ids.csv", column, party.own.rows, common)
    party.site.emit(Aligned(len(common)))


def _targets(party: Party) -> Array:
    """Under `[privacy]`, all that the source goes on to do follows from these alone."""
    schema, privacy = party.own.schema, party.job.privacy
    true = schema.targets(party.own.rows)
    if not (privacy and isinstance(label := schema.label, Category)):
        return true
    account = Account(party.site.folder, lambda: Plan(delta=0, releases={"labels": Release(1)}))
    classes, epsilon = len(label.values), privacy.epsilon
    answers = account.once("labels", 0, lambda _: noise.respond(true, classes, epsilon))
    party.site.emit(Spent(epsilon, 0.0))
    return answers


def _fits(label: Label, task: str) -> bool:
    if isinstance(label, Number):
        return task == "regression" and 0 < label.deviation < 1e30 and abs(label.mean) < 1e30
    most = {"binary": 2, "multiclass": 1000}.get(task, 0)
    return 2 <= len(label.values) <= most and label.other in (None, *label.values)
