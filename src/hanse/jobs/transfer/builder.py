"""The parties of a transfer job that this machine plays, made ready."""

from collections.abc import Callable
from functools import partial

from hanse.core.errors import InputError
from hanse.disclosure import Disclosure
from hanse.jobs.transfer import disclosure, roles, tables
from hanse.jobs.transfer.settings import Features, Transfer
from hanse.kind import Inputs, LocalRoles, RoleContext
from hanse.models import catalogue
from hanse.preparation import local_data, used_columns
from hanse.training.learner_pool import LearnerPool
from hanse.training.warm_start import WarmStart


def build_roles(job: Transfer, inputs: Inputs) -> LocalRoles:
    said, learners = disclose(job, inputs), LearnerPool(job.seed, inputs.permit)
    here = tables.read_all(job, inputs)
    if not isinstance(job.method, Features):
        catalogue.check(job.model, inputs.permit)
    if not inputs.party:
        job.data.check_named_columns([n for own in here.values() for n in own.rows.names.values()])
    parts: dict[str, Callable[[RoleContext], None]] = {
        name: partial(
            roles.target,
            job=job,
            own=own,
            learners=learners,
            start=WarmStart.load(job.model, inputs),
        )
        if name == job.target
        else partial(roles.source, job=job, own=own, learners=learners)
        for name, own in here.items()
    }
    rows = {name: own.local_data.parts for name, own in here.items()}
    return LocalRoles(
        parts, rows, said, lambda run, emit: None, inputs.path(job.model.start)
    )  # always compares


def disclose(job: Transfer, inputs: Inputs) -> Disclosure:
    local_data.check_owners([*inputs.data, *inputs.test], job.parties)
    if job.data.test_fraction and (inputs.test or job.parties[job.target].test):
        raise InputError("Test rows come from a test file or from data.test_fraction: remove one.")
    return disclosure.disclose(job)


def used(job: Transfer, inputs: Inputs) -> list[str]:
    given = used_columns.tables(job.parties, inputs)
    return used_columns.of_each(job.data, job.reading(), given)
