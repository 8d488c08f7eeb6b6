"""The roles of a vertical job match ids by private set intersection, screen columns, and train."""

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
    """A feature holder says what the job leaves open about its files."""

    test: bool
    named: list[str]
    """These are those of its columns that the job names."""


def label_holder(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    """Play the label holder, which leads the run and keeps its ledger."""
    enrolment.Register(context, table.local_data.parts, exempt=[COORDINATOR]).enrol_all()
    with bookkeeping.kept(context, job) as recorded:
        _lead(recorded, job, table)


def feature_holder(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    """Play a feature holder, which answers the label holder and copies its ledger."""
    enrolment.follow(context, table.local_data.parts, context.channels[job.label_holder])
    with bookkeeping.copied(context, job):
        _follow(context, job, table)


def coordinator(context: RoleContext, job: Vertical) -> None:
    """Play the coordinator, which has no data and only decrypts masked numbers."""
    enrolment.follow(context, [], context.channels[job.label_holder])
    context.emit(Began("Decrypting masked numbers"))
    with bookkeeping.copied(context, job):
        dense.coordinate(
            context.channels[job.label_holder], context.identity, engine(job.encryption).cipher
        )


def _lead(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _report_data(context, job, table)
    holders = {name: context.channels[name] for name in job.feature_holders}
    _check_files(
        job, table, {name: holder.receive(FileSummary) for name, holder in holders.items()}
    )
    for advice in sizes.before_matching(job, len(table.local_data.train)):
        context.emit(Warned(advice))
    context.emit(Began("Matching ids"))
    train = table.local_data.train
    test = table.local_data.test
    fewest = sizes.MIN_ROWS if job.uses_columns else 1
    common = [alignment.lead(holders, train, job.alignment.kind, fewest, "ids")]
    if test:
        common.append(alignment.lead(holders, test, job.alignment.kind, 1, "test ids"))
    rows = _without_test_ids(context, job, table, common)
    _save_ids(context, job, table, rows)
    if not job.uses_columns:
        return

    party = VerticalParty(job, context, tables.align(job, table, rows))
    sizes.check_rows(job, party.table.training)
    _check_labels(job, party.table)
    if job.screening:
        party.table = screening.lead(party, job.screening)
    context.notice(party.table)
    if algorithm := algorithms.for_job(job):
        algorithm.train_label_holder(party)


def _follow(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _report_data(context, job, table)
    channel = context.channels[job.label_holder]
    local_data = table.local_data
    named = [
        name for _, name in job.data.named_columns() if name_key(name) in local_data.train.names
    ]
    channel.send(FileSummary(bool(local_data.test), named))
    context.emit(Began("Matching ids"))
    common = [alignment.follow(channel, part, job.alignment.kind) for part in local_data.parts]
    rows = _without_test_ids(context, job, table, common)
    _save_ids(context, job, table, rows)
    if not job.uses_columns:
        return

    party = VerticalParty(job, context, tables.align(job, table, rows))
    sizes.check_rows(job, party.table.training)
    if job.screening:
        party.table = screening.follow(party, job.screening)
    context.notice(party.table)
    if algorithm := algorithms.for_job(job):
        algorithm.train_feature_holder(party)


def _report_data(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    """Report what the party has loaded, and warn of likely mistakes in it."""
    local_data = table.local_data
    context.emit(
        Loaded(
            len(local_data.train),
            local_data.test_rows,
            labels.counts(table.schema, local_data.train),
        )
    )
    labels.announce(table.schema, context.emit)
    rows = local_data.train
    name = context.identity.name
    mistakes = cautions.of_training(job.data, table.schema, local_data)
    for caution in (*mistakes, *cautions.of_ranges(job.data, rows)):
        context.emit(Warned(caution))
    unused = set(map(name_key, (*job.data.ignore, job.data.label or "")))
    used = (rows.names[key] for key in rows.names.keys() - unused)
    blank = [column for column in used if job.data.kind_of(column, rows) == "empty"]
    if blank and job.uses_columns:
        context.emit(
            Warned(f"{name} has no value in {listing(sorted(blank))}, so that is left out.")
        )


def _check_files(job: Vertical, table: LocalTable, others: Mapping[str, FileSummary]) -> None:
    """Refuse files that do not fit together, or that lack a column which the job names."""
    has_test = {job.label_holder: bool(table.local_data.test)}
    has_test |= {name: summary.test for name, summary in others.items()}
    tables.check_test_files(has_test)
    if job.uses_columns:
        theirs = (name for summary in others.values() for name in summary.named)
        job.data.check_named_columns([*table.local_data.train.names.values(), *theirs])


def _check_labels(job: Vertical, table: AlignedTable) -> None:
    seen = np.unique(table.targets[: table.training])
    if len(seen) == 1:
        label = table.schema.label
        only = label.values[seen[0]] if isinstance(label, Category) else float(seen[0])
        raise InputError(
            f"Every common training row has the label {listing([only])}: there is nothing to learn."
        )


def _without_test_ids(
    context: RoleContext, job: Vertical, table: LocalTable, common: Sequence[Integers]
) -> Sequence[Integers]:
    rows = tables.without_test_ids(job, table, common)
    if left_out := len(common[0]) - len(rows[0]):
        context.emit(Warned(hold_out.notice("all parties", left_out)))
    return rows


def _save_ids(
    context: RoleContext, job: Vertical, table: LocalTable, matched: Sequence[Integers]
) -> None:
    """List the common ids in the party's folder."""
    for file, rows, at in zip(_ID_FILES, table.local_data.parts, matched, strict=False):
        alignment.save(context.folder / file, job.data.id or "id", rows, at)
    context.emit(Aligned(*map(len, matched)))
