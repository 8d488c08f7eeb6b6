"""Refusing settings that do not suit the model's layers, its label, or the kind of data.

`explain` makes these checks from the job and the names of its files. Where those do not tell, as
for a user's own model, a run makes the same checks once the model is built.
"""

from hanse.core.errors import InputError
from hanse.data import sources
from hanse.jobs.same_columns import loading
from hanse.jobs.same_columns.settings import JointTraining, SameColumns
from hanse.kind import Inputs
from hanse.models import catalogue
from hanse.preparation import labels
from hanse.simulation.attacks import Backdoor
from hanse.training import warm_start


def check_before_reading(job: SameColumns, inputs: Inputs) -> None:
    """Make the checks that need no row to be read, and no model to be built."""
    if not job.model:
        return
    if job.label:
        labels.undecided(job.data, job.label)  # This refuses an impossible list of classes.
    may_list_images = job.data.image or isinstance(job.model, catalogue.Pretrained)
    if not may_list_images and any(
        map(sources.is_table, loading.training_sources(job, inputs).values())
    ):
        check_takes_tables(job)
    if job.model.freeze and job.model.layer_count:
        warm_start.frozen_layers(job.model, job.model.layer_count)


def check_takes_tables(job: SameColumns) -> None:
    """Refuse the settings that are only for images, or that text cannot take."""
    strategy = job.strategy if isinstance(job, JointTraining) else None
    if strategy and (strategy.shift or strategy.flip):
        raise InputError(
            "strategy.shift and strategy.flip are for images, and this is a table. Remove them."
        )
    if isinstance(job.model, catalogue.Cnn):
        raise InputError(catalogue.CNN_NEEDS_IMAGES)
    if isinstance(job.model, catalogue.Pretrained):
        if strategy and strategy.mixup:
            raise InputError("Texts cannot be blended. Remove strategy.mixup.")
        if isinstance(job.simulate.attack, Backdoor):
            raise InputError("A backdoor cannot mark a text. Choose another simulate.attack.")
