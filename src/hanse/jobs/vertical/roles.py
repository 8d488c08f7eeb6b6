"""The roles of a vertical job match ids by private set intersection, screen columns, and train."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError, listing
from hanse.core.settings import COORDINATOR
from hanse.core.words import name_key
from hanse.data.schema import Category
from hanse.events import Aligned, Began, Loaded, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.engines import engine
from hanse.jobs.vertical import algorithms, sizes
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.rows import aligning, left_join, preparing, wide_columns
from hanse.jobs.vertical.screening import protocol as screening
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.tables import AlignedTable, LocalTable
from hanse.jobs.vertical.validation import folds, splitting
from hanse.kind import RoleContext
from hanse.net.channel import broadcast
from hanse.net.wire import Message
from hanse.preparation import (
    alignment,
    cautions,
    columns,
    hold_out,
    inspection,
    kept_matches,
    labels,
)
from hanse.protocols.product import dense
from hanse.protocols.shares.join import Join

_ONE_TABLE_FOR_BOTH = "A party with no test file must have the test ids in its one table."

_Rows = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class FileSummary(Message, frozen=True):
    """A feature holder says what the job leaves open about its files."""

    test: bool
    named: list[str]
    """These are those of its columns that the job names."""


class MatchPlan(Message, frozen=True):
    """The label holder says whether any party has test rows, so that test ids are matched too."""

    test: bool


class JoinedRows(Message, frozen=True):
    """The label holder says how many rows it has for the common ids in all."""

    training: _Rows
    test: _Rows
    heaviest: Annotated[int, msgspec.Meta(ge=1, le=2**32)]
    """No training row or id weighs more than this many times the mean."""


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
        for own in folds.contexts(context, job):
            dense.coordinate(
                own.channels[job.label_holder], own.identity, engine(job.encryption).cipher
            )


def _lead(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _report_data(context, job, table)
    holders = {name: context.channels[name] for name in job.feature_holders}
    summaries = [holder.receive(FileSummary) for holder in holders.values()]
    if job.uses_columns:
        theirs = (name for summary in summaries for name in summary.named)
        job.check_named_columns([*table.local_data.train.names.values(), *theirs])
    has_test = bool(table.local_data.test) or any(summary.test for summary in summaries)
    if job.data.test_fraction and has_test:
        raise InputError("Test rows come from test files or from data.test_fraction: remove one.")
    if job.left_joins and has_test and not table.local_data.test:
        raise InputError(
            f'With alignment.join = "left", every row is one of {job.label_holder}, so it must say '
            "which are test rows. Give it a test file too."
        )
    broadcast(holders.values(), MatchPlan(has_test))
    table = table.for_training_and_test() if has_test else table
    for advice in sizes.before_matching(job, len(table.local_data.train)):
        context.emit(Warned(advice))
    context.emit(Began("Matching ids"))
    aligned = (left_join.lead if job.left_joins else _lead_inner_join)(context, job, table)
    if not job.uses_columns:
        context.emit(Aligned(aligned.training_join.ids, aligned.test_join.ids))
        return

    rows = JoinedRows(aligned.training_join.rows, aligned.test_join.rows, aligned.heaviest)
    broadcast(holders.values(), rows)
    folds.train_and_cross_validate(_party(context, job, aligned), _train_label_holder)


def _train_label_holder(party: VerticalParty) -> None:
    job = party.job
    _check_labels(party.table)
    left_join.check_overlaps(party)
    party.table = wide_columns.encoded(job, party.table)
    if party.table.target_encodings:
        party.save_sheet("target_encoding", wide_columns.sheet(party.table))
    if job.screening:
        party.table = screening.lead(party, job.screening)
    party.context.notice(party.table)
    if algorithm := algorithms.for_job(job):
        algorithm.train_label_holder(party)


def _follow(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    _report_data(context, job, table)
    channel = context.channels[job.label_holder]
    own = table.local_data
    named = [name for _, name in job.named_columns() if name_key(name) in own.train.names]
    channel.send(FileSummary(bool(own.test), named))
    has_test = channel.receive(MatchPlan).test
    channel.require(has_test or not own.test, "it passes over the test file")
    table = table.for_training_and_test() if has_test else table
    context.emit(Began("Matching ids"))
    aligned = (left_join.follow if job.left_joins else _follow_inner_join)(context, job, table)
    if not job.uses_columns:
        context.emit(Aligned(aligned.training_join.ids, aligned.test_join.ids))
        return

    rows = channel.receive(JoinedRows)
    training = Join(rows.training, aligned.training_join.ids)
    test = Join(rows.test, aligned.test_join.ids)
    for join in (training, test):
        is_possible = join.rows == join.ids or (join.repeats and join.ids and job.joins_rows)
        channel.require(is_possible, "its rows do not fit the common ids")
    party = _party(
        context,
        job,
        replace(aligned, training_join=training, test_join=test, heaviest=rows.heaviest),
    )
    folds.train_and_cross_validate(party, _train_feature_holder)


def _train_feature_holder(party: VerticalParty) -> None:
    job = party.job
    if job.screening:
        party.table = screening.follow(party, job.screening)
    party.context.notice(party.table)
    if algorithm := algorithms.for_job(job):
        algorithm.train_feature_holder(party)


def _report_data(context: RoleContext, job: Vertical, table: LocalTable) -> None:
    """Report what the party has loaded, and warn of likely mistakes in it."""
    local_data = table.local_data
    rows = local_data.train
    context.emit(Loaded(len(rows), local_data.test_rows, labels.counts(table.schema, rows)))
    labels.announce(table.schema, context.emit)
    for caution in cautions.of_training(job.data, table.schema, local_data):
        context.emit(caution)
    for text in cautions.of_ranges(job.data, rows):
        context.emit(Warned(text))
    if not job.uses_columns:
        return
    used = {column.name for column in table.schema.columns}
    rows = rows.without(preparing.read_only_for_segments(job))
    unused = [name for name in columns.candidates(job.data, rows) if name not in used]
    if numbering := inspection.row_numbers(job.data, rows, unused):
        context.emit(Warned(inspection.left_out_notice(numbering)))
    if blank := [name for name in unused if name not in numbering]:
        party = context.identity.name
        context.emit(Warned(f"{party} has no value in {listing(blank)}, so that is left out."))


def _lead_inner_join(context: RoleContext, job: Vertical, table: LocalTable) -> AlignedTable:
    holders = {name: context.channels[name] for name in job.feature_holders}
    method = job.alignment.kind
    fewest = sizes.MIN_ROWS if job.uses_columns else 1
    train = table.local_data.train
    lead = partial(alignment.lead, holders, store=table.store)
    match = partial(lead, train, method, fewest, "ids")
    common = [kept_matches.lead(context, holders, train, 0, match)]
    if test := table.local_data.test:
        match = partial(lead, test, method, 1, "test ids", _ONE_TABLE_FOR_BOTH)
        common.append(kept_matches.lead(context, holders, test, 1, match))
    return _aligned(context, job, table, common)


def _follow_inner_join(context: RoleContext, job: Vertical, table: LocalTable) -> AlignedTable:
    channel = context.channels[job.label_holder]
    common = []
    for number, part in enumerate(table.local_data.parts):
        match = partial(alignment.follow, channel, part, job.alignment.kind, table.store)
        common.append(kept_matches.follow(context, channel, part, number, match))
    return _aligned(context, job, table, common)


def _aligned(
    context: RoleContext, job: Vertical, table: LocalTable, common: Sequence[Integers]
) -> AlignedTable:
    """Keep test ids out of training, list the common ids in the party's folder, and align."""
    rows = aligning.without_test_ids(job, table, common)
    has_own_test = table.local_data.test is not table.local_data.train
    left_out = len(common[0]) - len(rows[0])
    if left_out and has_own_test and context.identity.name == job.label_holder:
        context.emit(Warned(hold_out.notice("all parties", left_out)))
    for file, part, at in zip(aligning.ID_FILES, table.local_data.parts, rows, strict=False):
        alignment.save(context.folder / file, job.data.id_columns, part, at)
    return aligning.align(job, table, rows)


def _party(context: RoleContext, job: Vertical, table: AlignedTable) -> VerticalParty:
    """Report the common rows, refuse too few or too many, and hold out any validation rows."""
    matched = table.join if job.data.test_fraction else table.training_join
    test_rows = table.join.rows - matched.rows
    context.emit(Aligned(matched.rows, test_rows, matched.ids if table.join.repeats else None))
    sizes.check_rows(job, table.training_join.ids)
    sizes.check_rows(job, table.training_join.rows)
    if job.validation_fraction:
        table = splitting.agreed(context, job, splitting.with_validation_rows(job, table))
    return VerticalParty(job, context, table)


def _check_labels(table: AlignedTable) -> None:
    seen = np.unique(table.targets[: table.training])
    if len(seen) == 1:
        label = table.schema.label
        only = label.values[seen[0]] if isinstance(label, Category) else float(seen[0])
        raise InputError(
            f"Every common training row has the label {listing([only])}: there is nothing to learn."
        )
