"""A vertical job from start to end: match ids, screen the columns, and train."""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError, listing
from hanse.core.settings import COORDINATOR
from hanse.core.words import name_key
from hanse.data.schema import Category
from hanse.events import Aligned, Began, Loaded, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.engines import engine
from hanse.jobs.vertical import algorithms, sizes, tables
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.screening import protocol as screening
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.tables import AlignedTable, LocalTable
from hanse.kind import RoleContext
from hanse.net.wire import Message
from hanse.preparation import alignment, cautions, hold_out, labels
from hanse.protocols.product import dense

_ID_FILES = "matched_ids.csv", "matched_test_ids.csv"


class FileSummary(Message, frozen=True):
    """What the job leaves open about a feature holder's files."""

    test: bool
    named: list[str]  # those of its columns that the job names


def label_holder(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    enrolment.Register(context, table.local_data.parts, exempt=[COORDINATOR]).enrol_all()
    with bookkeeping.kept(context, job) as recorded:
        _lead(recorded, job, table)


def feature_holder(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    enrolment.follow(context, table.local_data.parts, context.channels[job.label_holder])
    with bookkeeping.copied(context, job):
        _follow(context, job, table)


def coordinator(context: RoleContext, job: Vertical) -> None:
    enrolment.follow(context, [], context.channels[job.label_holder])
    context.emit(Began("Decrypting masked numbers"))
    with bookkeeping.copied(context, job):
        dense.coordinate(
            context.channels[job.label_holder], context.identity, engine(job.protection).cipher
        )


def _lead(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _open(context, job, table)
    holders = {name: context.channels[name] for name in job.feature_holders}
    _check_fit(job, table, {name: holder.receive(FileSummary) for name, holder in holders.items()})
    for advice in sizes.before_matching(job, len(table.local_data.train)):
        context.emit(Warned(advice))
    context.emit(Began("Matching ids"))
    fewest = (sizes.MIN_ROWS if job.uses_columns else 1, "ids"), (1, "test ids")
    common = [
        alignment.lead(holders, part, job.alignment.kind, *least)
        for part, least in zip(table.local_data.parts, fewest, strict=False)
    ]
    rows = _apart(context, job, table, common)
    _keep_ids(context, job, table, rows)
    if not job.uses_columns:
        return

    party = VerticalParty(job, context, tables.matched(job, table, rows))
    sizes.check_rows(job, party.table.training)
    _check_labels(job, party.table)
    algorithm = algorithms.for_job(job)
    vectors = algorithm.encrypted_vectors(table.schema.outputs) if algorithm else 0
    for advice in sizes.after_matching(job, party.table.training, vectors):
        context.emit(Warned(advice))
    if job.screening:
        party.table = screening.lead(party, job.screening)
    context.notice(party.table)
    if algorithm:
        algorithm.train_label_holder(party)


def _follow(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _open(context, job, table)
    channel, local_data = context.channels[job.label_holder], table.local_data
    named = [
        name for _, name in job.data.named_columns() if name_key(name) in local_data.train.names
    ]
    channel.send(FileSummary(bool(local_data.test), named))
    context.emit(Began("Matching ids"))
    common = [alignment.follow(channel, part, job.alignment.kind) for part in local_data.parts]
    rows = _apart(context, job, table, common)
    _keep_ids(context, job, table, rows)
    if not job.uses_columns:
        return

    party = VerticalParty(job, context, tables.matched(job, table, rows))
    sizes.check_rows(job, party.table.training)
    if job.screening:
        party.table = screening.follow(party, job.screening)
    context.notice(party.table)
    if algorithm := algorithms.for_job(job):
        algorithm.train_feature_holder(party)


def _open(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    local_data = table.local_data
    context.emit(
        Loaded(
            len(local_data.train),
            local_data.test_rows,
            labels.counts(table.schema, local_data.train),
        )
    )
    labels.announce(table.schema, context.emit)
    rows, name = local_data.train, context.identity.name
    slips = cautions.of_training(job.data, table.schema, local_data)
    for caution in (*slips, *cautions.of_ranges(job.data, rows)):
        context.emit(Warned(caution))
    unused = set(map(name_key, (*job.data.ignore, job.data.label or "")))
    used = (rows.names[key] for key in rows.names.keys() - unused)
    blank = [column for column in used if job.data.kind_of(column, rows) == "empty"]
    if blank and job.uses_columns:
        context.emit(
            Warned(f"{name} has no value in {listing(sorted(blank))}, so that is left out.")
        )


def _check_fit(job: Vertical, table: LocalTable, others: Mapping[str, FileSummary]) -> None:
    has_test = {job.label_holder: bool(table.local_data.test)}
    has_test |= {name: summary.test for name, summary in others.items()}
    tables.check_test_files(has_test)
    if job.uses_columns:
        theirs = (name for brings in others.values() for name in brings.named)
        job.data.check_named_columns([*table.local_data.train.names.values(), *theirs])


def _check_labels(job: Vertical, own: AlignedTable) -> None:
    if len(seen := np.unique(own.targets[: own.training])) == 1:
        label = own.schema.label
        only = label.values[seen[0]] if isinstance(label, Category) else float(seen[0])
        raise InputError(
            f"Every common training row has the label {listing([only])}: there is nothing to learn."
        )


def _apart(
    context: RoleContext, job: Vertical, table: LocalTable, common: Sequence[Integers]
) -> Sequence[Integers]:
    rows = tables.without_test_ids(job, table, common)
    if not (left_out := len(common[0]) - len(rows[0])):
        return rows
    context.emit(Warned(hold_out.notice("all parties", left_out)))
    return rows


def _keep_ids(
    context: RoleContext, job: Vertical, table: LocalTable, matched: Sequence[Integers]
) -> None:
    for file, rows, at in zip(_ID_FILES, table.local_data.parts, matched, strict=False):
        alignment.save(context.folder / file, job.data.id or "id", rows, at)
    context.emit(Aligned(*map(len, matched)))
