"""The personal model that a member makes of the final one, and how the two compare on its rows."""

from math import ceil

import numpy as np

from hanse import evaluation
from hanse.core.errors import RunError
from hanse.data.schema import Examples
from hanse.jobs.horizontal.algorithms.fedavg import memory
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.algorithms.fedavg.report import Personalised
from hanse.jobs.same_columns.local_training import DIVERGENCE_ADVICE
from hanse.models.learner import Weights
from hanse.training import model_file

PERSONAL_FILE = "personal.safetensors"


def personalise(pipeline: RoundPipeline, step: int, joint: Weights, examples: Examples) -> Weights:
    """Train and save the member's own model, from the joint one that the last round gave."""
    job, context = pipeline.job, pipeline.context
    assert job.personal
    steps = job.personal.epochs * ceil(len(examples) / job.training.batch_size)
    trainer = pipeline.training.trainer(step + 1, examples, steps)
    own, trainer = job.personal.own(joint, trainer, memory.before(context.folder, step + 1))
    if steps:
        own = trainer.train(own).weights
    if not np.isfinite(own.parameters).all():
        name = context.identity.name
        raise RunError(f"The personal model of {name} diverged. {DIVERGENCE_ADVICE}")
    tensors = pipeline.learner.export(own)
    model_file.save(context.folder, job, pipeline.statistics.schema, step, tensors, PERSONAL_FILE)
    return own


def compare(pipeline: RoundPipeline, joint: Weights, own: Weights, scored: list[Examples]) -> None:
    """Report the scores of both models on the member's rows."""
    schema = pipeline.statistics.schema
    of_joint = evaluation.score_model(schema, pipeline.learner, joint, scored)
    of_own = evaluation.score_model(schema, pipeline.learner, own, scored)
    is_held_out = pipeline.statistics.test_rows
    event = Personalised(of_joint, of_own, "test" if is_held_out else "training")
    pipeline.context.emit(event)
