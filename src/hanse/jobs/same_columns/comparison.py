"""What federating gained and what it cost: each party alone, and all rows in one place.

Each baseline standardises by the rows that it has, uses the job's training settings, sees each of
its rows as often as the federation did, and is scored on the rows that the federation was.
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
from hanse.jobs.horizontal.roles import Learners
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import joint_statistics
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import MODEL_FILE, Emit
from hanse.training import global_model, model_file, sgd, warm_start
from hanse.training.warm_start import WarmStart


def compare(
    run: Path,
    emit: Emit,
    job: Horizontal,
    holdings: JobData,
    learners: Learners,
    start: WarmStart | None,
) -> None:
    header, _ = storage.read_tensors(min(run.glob(f"*/{MODEL_FILE}")), model_file.Header)
    joint, members = header.preprocessing, holdings.members
    assert job.model
    learner = learners(joint)
    frozen = warm_start.frozen(model := job.model, learner)
    trains = [holding.train for holding in members.values()]
    tests = [holdings.shared_test, *(holding.test for holding in members.values())]
    scored = list(filter(None, tests)) or trains
    turns = ceil(header.rounds * job.cohort(len(members)) / len(members))
    rounds = np.linspace(1, header.rounds, turns).round().astype(int).tolist()

    def batch(rows: int) -> float:
        return rows / ceil(rows / job.training.batch_size)

    def baseline(party: str | None, schema: Schema, parts: Sequence[Rows]) -> Compared:
        examples = Examples.joined([schema.examples(rows) for rows in parts])
        seen = sum(
            global_model.local_steps(job.training, len(rows)) * batch(len(rows)) for rows in parts
        )
        steps = round(seen / batch(len(examples)))
        weights = first = start.weights(learner, schema) if start else learner.initial()
        for step in rounds:
            descent = replace(global_model.descent(job, schema, step, party or ""), frozen=frozen)
            descent = warm_start.pulled(descent, model, first.parameters)
            batches = sgd.batches(examples, job.training.batch_size, steps, descent.seed)
            weights, _ = learner.train(weights, batches, descent)
        if not np.isfinite(weights.parameters).all():
            return Compared(party, {})
        tally = evaluation.tally(schema, learner, weights, map(schema.examples, scored))
        return Compared(party, evaluation.score(schema, tally))

    emit(Began("Comparing", len(members) + 1))
    for party, holding in members.items():
        emit(
            baseline(party, joint if start else _own_schema(joint, holding.train), [holding.train])
        )
    emit(baseline(None, joint, trains))


def _own_schema(joint: Schema, rows: Rows) -> Schema:
    own = joint_statistics.fitted(joint, joint_statistics.moments(joint, rows))
    if isinstance(own.label, Number) and not own.label.deviation:
        # Errors are measured in units of this deviation, so it cannot be zero.
        return structs.replace(own, label=Number(own.label.name, own.label.mean))
    return own
