"""This module checks a transfer job, and builds the roles that this machine plays."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

from hanse.core.errors import InputError
from hanse.disclosure import Disclosure
from hanse.jobs.transfer import disclosure, roles, tables
from hanse.jobs.transfer.features import training as features
from hanse.jobs.transfer.settings import MIN_ROWS, Features, Transfer
from hanse.kind import Emit, Inputs, LocalRoles, OwnTable, RoleContext
from hanse.models import catalogue
from hanse.models.catalogue import Cnn, Linear, Mlp
from hanse.models.learner import MAX_PARAMETERS
from hanse.preparation import local_data, used_columns
from hanse.training import warm_start
from hanse.training.learner_pool import LearnerPool
from hanse.training.warm_start import WarmStart


def build_roles(job: Transfer, inputs: Inputs) -> LocalRoles:
    """Read and check the data of each party that is played here, and give its role."""
    _check_settings(job, inputs)
    here = tables.read_all(job, inputs)
    if not isinstance(job.method, Features):
        catalogue.check(job.model, inputs.permit)
    if not inputs.party:
        names = [name for table in here.values() for name in table.rows.names.values()]
        job.data.check_named_columns(names)

    learners = LearnerPool(job.seed, inputs.permit)
    played: dict[str, Callable[[RoleContext], None]] = {}
    for name, table in here.items():
        if name == job.target:
            start = WarmStart.load(job.model, inputs)
            played[name] = partial(
                roles.target, job=job, table=table, learners=learners, start=start
            )
        else:
            played[name] = partial(roles.source, job=job, table=table, learners=learners)
    rows = {name: table.local_data.parts for name, table in here.items()}
    earlier_run = inputs.path(job.model.start)
    return LocalRoles(played, rows, disclosure.disclose(job), _already_compared, earlier_run)


def disclose(job: Transfer, inputs: Inputs) -> Disclosure:
    """Check the job, and any earlier model that is at hand, and say who learns what."""
    _check_settings(job, inputs)
    earlier_run = inputs.path(job.model.start)
    if earlier_run and earlier_run.exists():
        WarmStart.load(job.model, inputs)
    return disclosure.disclose(job)


def used(job: Transfer, inputs: Inputs) -> list[str]:
    """Name the columns that each party's table brings to the job."""
    given = used_columns.tables(job.parties, inputs)
    return used_columns.of_each(job.data, job.reading(), given)


def own_tables(job: Transfer, inputs: Inputs) -> list[OwnTable]:
    """Give each party's table, with what the job expects of it."""
    return [
        OwnTable(
            name,
            inputs.training_rows(name, files),
            inputs.test_rows(name, files),
            job.reading(name == job.data.source),
            job.data.left_out,
            ids="distinct" if job.uses_common_rows else "any",
        )
        for name, files in job.parties.items()
    ]


def _already_compared(run: Path, emit: Emit) -> None:
    """Do nothing for `--compare`, since the target always compares with training alone."""


def _check_settings(job: Transfer, inputs: Inputs) -> None:
    """Refuse what is wrong before any file is read. Both `explain` and `run` start here."""
    local_data.check_owners(inputs, [*inputs.data, *inputs.test], job.parties)
    if job.data.holds_out and (inputs.test or job.parties[job.target].test):
        raise InputError(
            f"Test rows come from a test file or from {job.data.holds_out}: remove one."
        )
    source = job.data.source
    if source and (source in inputs.test or job.parties[source].test):
        raise tables.source_has_test(job)
    job.declared_label()
    _check_model(job)


def _check_model(job: Transfer) -> None:
    """Refuse a built-in model that would be refused even with one input and one output."""
    model = job.model
    if not isinstance(model, Linear | Mlp | Cnn):
        return
    sizes = [1, 1] if isinstance(model, Linear) else [1, *model.hidden, 1]
    if isinstance(job.method, Features):
        features.check_sizes(sizes, common_rows=MIN_ROWS, own_rows=MIN_ROWS)
        return
    convolutions = len(model.channels) if isinstance(model, Cnn) else 0
    warm_start.frozen_layers(model, layers=convolutions + len(sizes) - 1)
    parameters = sum((before + 1) * after for before, after in pairwise(sizes))
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"The model has at least {parameters:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. Make model.hidden smaller."
        )
