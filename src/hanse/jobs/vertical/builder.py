"""The parties of a vertical job that this machine plays, made ready."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hanse.core import storage
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.data.rows import Rows
from hanse.disclosure import Disclosure
from hanse.events import Began, Compared
from hanse.jobs.vertical import disclosure, roles, sizes, tables
from hanse.jobs.vertical.algorithms.regression import training as regression
from hanse.jobs.vertical.algorithms.trees import training as trees
from hanse.jobs.vertical.settings import Scorecard, Vertical
from hanse.jobs.vertical.shares import Share
from hanse.jobs.vertical.tables import LocalTable
from hanse.kind import MODEL_FILE, Emit, Inputs, LocalRoles, RoleContext
from hanse.models.boosting import Trees
from hanse.preparation import alignment, labels, local_data, used_columns


def build_roles(job: Vertical, inputs: Inputs) -> LocalRoles:
    _check_given(job, inputs)
    here = {name: _table(job, inputs, name) for name in job.holders if inputs.plays(name)}
    if job.uses_columns and not inputs.party:
        _check_together(job, [table.local_data.train for table in here.values()])
    parts: dict[str, Callable[[RoleContext], None]] = {
        name: partial(
            roles.label_holder if name == job.label_holder else roles.feature_holder,
            job=job,
            table=table,
        )
        for name, table in here.items()
    }
    if job.coordinator and inputs.plays(COORDINATOR):
        parts[COORDINATOR] = partial(roles.coordinator, job=job)
    compare = partial(_pooled, job, here) if job.model else None
    rows = {name: table.local_data.parts for name, table in here.items()}
    return LocalRoles(parts, rows, _disclose(job, here.get(job.label_holder)), compare)


def disclose(job: Vertical, inputs: Inputs) -> Disclosure:
    """How much the sums give away depends on the rows, so they are counted if they are here."""
    _check_given(job, inputs)
    source = inputs.data.get(job.label_holder, inputs.path(job.parties[job.label_holder].data))
    here = source is not None and (not isinstance(source, Path) or source.exists())
    return _disclose(job, _table(job, inputs, job.label_holder) if here and job.model else None)


def _disclose(job: Vertical, leader: LocalTable | None) -> Disclosure:
    if not leader:
        return disclosure.disclose(job, None, None)
    rows = round(len(leader.local_data.train) * (1 - job.data.test_fraction))
    return disclosure.disclose(job, leader.schema.outputs, max(rows, 1))


def _table(job: Vertical, inputs: Inputs, name: str) -> LocalTable:
    files = local_data.read(name, job.parties[name], inputs, job.reading(name))
    table = tables.prepare(job, name, files, name in inputs.showing_names)
    if isinstance(job.model, Scorecard) and table.schema.label and not inputs.resumes:
        labels.require_positive(job.data, table.schema.label)
    return table


def _check_given(job: Vertical, inputs: Inputs) -> None:
    local_data.check_owners([*inputs.data, *inputs.test], job.parties)
    if job.data.test_fraction and (inputs.test or any(p.test for p in job.parties.values())):
        raise InputError("Test rows come from test files or from data.test_fraction: remove one.")


def _check_together(job: Vertical, parts: Sequence[Rows]) -> None:
    """The roles check these too. A simulation can see more, and sooner."""
    job.data.check_named_columns([name for rows in parts for name in rows.names.values()])
    if min(map(len, parts)) > sizes.most_rows(job):
        common = len(_common(parts)[0])
        if (training := common - round(common * job.data.test_fraction)) > sizes.most_rows(job):
            sizes.check_rows(job, training)


def _common(parts: Sequence[Rows]) -> list[Integers]:
    """Match ids in the clear, which only a simulation can."""
    places = [{key: row for row, key in enumerate(alignment.ids(rows))} for rows in parts]
    common = sorted(set(places[0]).intersection(*places[1:]))
    return [np.array([place[key] for key in common], np.int64) for place in places]


def _pooled(job: Vertical, here: Mapping[str, LocalTable], run: Path, emit: Emit) -> None:
    """The same model on the joined table, of the columns that screening has left."""
    assert job.model
    emit(Began("Comparing", 1))
    files = zip(*(table.local_data.parts for table in here.values()), strict=True)
    joined = {}
    for name, rows in zip(here, zip(*map(_common, files), strict=True), strict=True):
        own = tables.matched(job, here[name], tables.without_test_ids(job, here[name], rows))
        share, _ = storage.read_tensors(run / name / MODEL_FILE, Share)
        kept = list(map(own.schema.columns.index, share.schema.columns))
        joined[name] = own.screened(kept, share.encodings)
    if isinstance(job.model, Trees):
        emit(Compared(None, trees.baseline(job, job.model, joined)[1]))
    else:
        emit(Compared(None, regression.baseline(job, job.model, joined)[1]))


def used(job: Vertical, inputs: Inputs) -> list[str]:
    given = used_columns.tables(job.parties, inputs)
    return used_columns.of_each(job.data, job.reading(job.label_holder), given)
