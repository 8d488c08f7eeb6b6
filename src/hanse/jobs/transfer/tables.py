"""Each party's rows are read and checked before it sends anything."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core import seeds
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.jobs.transfer.handover import values
from hanse.jobs.transfer.settings import Transfer
from hanse.kind import Inputs
from hanse.preparation import alignment, columns, hold_out, local_data
from hanse.preparation.local_data import LocalData


@dataclass(frozen=True)
class TransferTable:
    """This holds one party's rows, with their schema."""

    local_data: LocalData
    schema: Schema
    """The party's own training rows standardise the schema. Only the source's has the label."""
    labelled: Array
    """This marks the training rows that have a label."""
    show_names: bool = False

    @property
    def rows(self) -> Rows:
        return self.local_data.train


def read_all(job: Transfer, inputs: Inputs) -> dict[str, TransferTable]:
    """Read the parties that are played here, with the target first."""
    here: dict[str, TransferTable] = {}
    for name in filter(inputs.plays, job.contacts()):
        targets_test = here[job.target].local_data.test if job.target in here else None
        here[name] = _read(job, inputs, name, targets_test)
    return here


def source_has_test(job: Transfer) -> InputError:
    """Make the refusal of test rows at the source, which a data set can also bring by itself."""
    return InputError(
        f"The model is for {job.target}, and is scored there. Remove {job.source}'s test."
    )


def _read(job: Transfer, inputs: Inputs, name: str, targets_test: Rows | None) -> TransferTable:
    is_source = name == job.data.source
    files = local_data.read(name, job.parties[name], inputs, job.reading(is_source))
    if is_source and files.test:
        raise source_has_test(job)
    if job.uses_common_rows:
        alignment.ids(files.train)
    if files.test:
        files = hold_out.apart(job.data, files, files.test)
    elif not is_source:
        files = _held_out(job, files.train)
    elif not job.uses_common_rows:
        files = hold_out.apart(job.data, files, targets_test)
    if files.test:
        known = _labelled(job, files.test)
        if not known.all():
            raise files.test.unlabelled(job.label, ~known)
    schema = columns.standardised(job.data, files.train.without([job.label]))
    if not schema.size:
        raise InputError(f"{name} has no column to learn from.")
    if is_source:
        label = values.label(job.data, job.label, files)
        if isinstance(label, Number):
            label = columns.measured(job.label, files.train.numbers(job.label))
            if not label.deviation:
                raise InputError(
                    f"The label {job.label!r} never varies: there is nothing to learn."
                )
        schema = replace(schema, label=label)
        schema.targets(files.train)
    return TransferTable(files, schema, _labelled(job, files.train), name in inputs.showing_names)


def _labelled(job: Transfer, rows: Rows) -> Array:
    if name_key(job.label) not in rows.names:
        return np.zeros(len(rows), bool)
    if not tasks.named(job.data.task).has_classes:
        return np.asarray(~np.isnan(rows.numbers(job.label)))
    return np.asarray(rows.categories(job.label)[0] >= 0)


def _held_out(job: Transfer, rows: Rows) -> LocalData:
    """Set test rows aside before ids are matched, so that the source cannot teach their labels."""
    if job.data.test_from:
        halves = hold_out.require_later_rows(job.data, hold_out.by_date(job.data, rows))
        return hold_out.apart(job.data, halves, halves.test)
    known = np.flatnonzero(_labelled(job, rows))
    count = round(len(known) * job.data.test_fraction)
    held = np.zeros(len(rows), bool)
    held[known] = hold_out.draw(
        job.data, rows.take(known), count, seeds.generator(job.seed, "test")
    )
    return hold_out.split(rows, held)
