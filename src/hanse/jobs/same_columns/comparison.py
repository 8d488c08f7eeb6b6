"""What federating gained and what it cost: each party alone, and all rows in one place.

Each baseline standardises by the rows that it has, is trained to convergence, and is scored on the
rows that the federation was. A small linear model is fitted exactly. Any other takes the job's
steps over each of its rows as often as the federation did, and then until its loss stops falling.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
from msgspec import structs

from hanse import evaluation
from hanse.core import storage
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Number, Schema
from hanse.events import Began, Compared
from hanse.jobs.same_columns import joint_statistics, text_values
from hanse.jobs.same_columns.loading import JobData
from hanse.jobs.same_columns.local_training import optimizer_config
from hanse.jobs.same_columns.settings import JointTraining
from hanse.kind import MODEL_FILE, Emit
from hanse.models.catalogue import Linear
from hanse.models.learner import Weights
from hanse.training import convergence, model_file, sgd, warm_start
from hanse.training.exact import design, pooled
from hanse.training.learner_pool import LearnerPool
from hanse.training.warm_start import WarmStart

_MOST_TIMES_AS_LONG = 3


def compare(
    run: Path,
    emit: Emit,
    job: JointTraining,
    data: JobData,
    learners: LearnerPool,
    start: WarmStart | None = None,
) -> None:
    """Train the baselines of a finished run, and emit their scores."""
    model, training = job.model, job.training
    members = data.members
    assert model
    header, _ = storage.read_tensors(min(run.glob(f"*/{MODEL_FILE}")), model_file.Header)
    joint_schema = header.preprocessing
    learner = learners(model, joint_schema)
    frozen = warm_start.frozen(model, learner)
    all_training_rows = [own.train for own in members.values()]
    tests = [data.shared_test, *(own.test for own in members.values())]
    scored = list(filter(None, tests)) or all_training_rows
    turns = ceil(header.rounds * job.round_size(len(members)) / len(members))
    rounds = np.linspace(1, header.rounds, turns).round().astype(int).tolist()

    l2 = getattr(model, "l2", None) or 0.0

    def mean_batch(rows: int) -> float:
        return rows / ceil(rows / training.batch_size)

    def trained(party: str | None, schema: Schema, parts: Sequence[Rows]) -> Weights:
        """Train on some rows for as many rounds as a member took part in, and until it settles."""
        examples = Examples.joined([schema.examples(rows) for rows in parts])
        seen = sum(training.steps_for(len(rows)) * mean_batch(len(rows)) for rows in parts)
        steps = round(seen / mean_batch(len(examples)))
        first = start.weights(learner, schema) if start else learner.initial()
        weights = first
        losses: list[float] = []
        guessing = evaluation.loss_of_guessing(schema)
        for turn in range(_MOST_TIMES_AS_LONG * turns):
            if turn >= turns and not convergence.is_falling(losses, turns, guessing):
                break
            step = rounds[turn] if turn < turns else header.rounds + 1 + turn - turns
            config = replace(optimizer_config(job, schema, step, party or ""), frozen=frozen)
            config = config.with_weight_decay(l2 / len(examples))
            config = warm_start.pulled(config, model, first.parameters)
            batches = sgd.batches(examples, training.batch_size, steps, config.seed)
            weights, loss = learner.train(weights, batches, config)
            losses.append(loss)
        return weights

    def baseline(party: str | None, schema: Schema, parts: Sequence[Rows]) -> Compared:
        if (
            isinstance(model, Linear)
            and not start
            and (design.fits(schema) or model.solver == "newton")
        ):
            weights = learner.restore(_exact(job, model, schema, parts))
        else:
            weights = trained(party, schema, parts)
        if not np.isfinite(weights.parameters).all():
            return Compared(party, {})
        examples = map(schema.examples_to_score, scored)
        return Compared(party, evaluation.score_model(schema, learner, weights, examples))

    emit(Began("Comparing", len(members) + 1))
    for party, own in members.items():
        schema = joint_schema if start else _own_schema(joint_schema, own.train)
        emit(baseline(party, schema, [own.train]))
    emit(baseline(None, joint_schema, all_training_rows))


def _exact(
    job: JointTraining, model: Linear, schema: Schema, parts: Sequence[Rows]
) -> storage.Tensors:
    """Fit the optimum of the job's own loss, in which weight decay is a penalty for each row."""
    if model.missing == "drop":
        parts = [rows.take(schema.is_complete(rows)) for rows in parts]
    l2 = (model.l2 or 0.0) + job.training.weight_decay * sum(map(len, parts))
    return pooled.of_rows(schema, parts, l2, text_values.threshold(job, len(parts)).rows)


def _own_schema(joint: Schema, rows: Rows) -> Schema:
    """Give the joint schema with one party's own means and deviations."""
    own = joint_statistics.fitted(joint, joint_statistics.moments(joint, rows))
    if isinstance(own.label, Number) and not own.label.deviation:
        # Errors are measured in units of this deviation, so it cannot be zero.
        return structs.replace(own, label=Number(own.label.name, own.label.mean))
    return own
