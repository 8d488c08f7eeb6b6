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
from hanse.jobs.vertical import sizes, tables
from hanse.jobs.vertical.party import Party
from hanse.jobs.vertical.regression import training as regression
from hanse.jobs.vertical.screening import protocol as screening
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.tables import Matched, Table
from hanse.jobs.vertical.trees import training as trees
from hanse.kind import RoleContext
from hanse.models.boosting import Trees
from hanse.net.wire import Message
from hanse.preparation import alignment, cautions, hold_out, labels
from hanse.protocols.product import dense

_ID_FILES = "matched_ids.csv", "matched_test_ids.csv"


class Brings(Message, frozen=True):
    """What the job leaves open about a feature holder's files."""

    test: bool
    named: list[str]  # those of its columns that the job names


def label_holder(site: RoleContext, job: Vertical, table: Table) -> None:
    enrolment.Register(site, table.holding.parts, exempt=[COORDINATOR]).enrol_all()
    with bookkeeping.kept(site, job) as booked:
        _lead(booked, job, table)


def feature_holder(site: RoleContext, job: Vertical, table: Table) -> None:
    enrolment.follow(site, table.holding.parts, site.channels[job.label_holder])
    with bookkeeping.copied(site, job):
        _follow(site, job, table)


def coordinator(site: RoleContext, job: Vertical) -> None:
    enrolment.follow(site, [], site.channels[job.label_holder])
    site.emit(Began("Decrypting masked numbers"))
    with bookkeeping.copied(site, job):
        dense.coordinate(
            site.channels[job.label_holder], site.identity, engine(job.protection).cipher
        )


def _lead(site: RoleContext, job: Vertical, table: Table) -> None:
    _open(site, job, table)
    holders = {name: site.channels[name] for name in job.feature_holders}
    _check_fit(job, table, {name: holder.receive(Brings) for name, holder in holders.items()})
    for advice in sizes.before_matching(job, len(table.holding.train)):
        site.emit(Warned(advice))
    site.emit(Began("Matching ids"))
    fewest = (sizes.MIN_ROWS if job.uses_columns else 1, "ids"), (1, "test ids")
    common = [
        alignment.lead(holders, part, job.alignment.kind, *least)
        for part, least in zip(table.holding.parts, fewest, strict=False)
    ]
    rows = _apart(site, job, table, common)
    _keep_ids(site, job, table, rows)
    if not job.uses_columns:
        return

    party = Party(job, site, tables.matched(job, table, rows))
    sizes.check_rows(job, party.own.training)
    _check_labels(job, party.own)
    for advice in sizes.after_matching(job, party.own.training, table.schema.outputs):
        site.emit(Warned(advice))
    if job.screening:
        party.own = screening.lead(party, job.screening)
    site.notice(party.own)
    if isinstance(job.model, Trees):
        trees.lead(party, job.model)
    elif job.model:
        regression.lead(party, job.model)


def _follow(site: RoleContext, job: Vertical, table: Table) -> None:
    _open(site, job, table)
    channel, holding = site.channels[job.label_holder], table.holding
    named = [name for _, name in job.data.named_columns() if name_key(name) in holding.train.names]
    channel.send(Brings(bool(holding.test), named))
    site.emit(Began("Matching ids"))
    common = [alignment.follow(channel, part, job.alignment.kind) for part in holding.parts]
    rows = _apart(site, job, table, common)
    _keep_ids(site, job, table, rows)
    if not job.uses_columns:
        return

    party = Party(job, site, tables.matched(job, table, rows))
    sizes.check_rows(job, party.own.training)
    if job.screening:
        party.own = screening.follow(party, job.screening)
    site.notice(party.own)
    if isinstance(job.model, Trees):
        trees.follow(party, job.model)
    elif job.model:
        regression.follow(party, job.model)


def _open(site: RoleContext, job: Vertical, table: Table) -> None:
    holding = table.holding
    site.emit(
        Loaded(len(holding.train), holding.test_rows, labels.counts(table.schema, holding.train))
    )
    labels.announce(table.schema, site.emit)
    rows, name = holding.train, site.identity.name
    slips = cautions.of_training(job.data, table.schema, holding)
    for caution in (*slips, *cautions.of_ranges(job.data, rows)):
        site.emit(Warned(caution))
    unused = set(map(name_key, (*job.data.ignore, job.data.label or "")))
    used = (rows.names[key] for key in rows.names.keys() - unused)
    blank = [column for column in used if job.data.kind_of(column, rows) == "empty"]
    if blank and job.uses_columns:
        site.emit(Warned(f"{name} has no value in {listing(sorted(blank))}, so that is left out."))


def _check_fit(job: Vertical, table: Table, others: Mapping[str, Brings]) -> None:
    tests = {job.label_holder: bool(table.holding.test)} | {n: b.test for n, b in others.items()}
    if any(tests.values()) and (lacking := [name for name in tests if not tests[name]]):
        raise InputError(
            f"Every party must have a test file, or none: {listing(lacking)} has none."
        )
    if job.uses_columns:
        theirs = (name for brings in others.values() for name in brings.named)
        job.data.check_named_columns([*table.holding.train.names.values(), *theirs])


def _check_labels(job: Vertical, own: Matched) -> None:
    if len(seen := np.unique(own.targets[: own.training])) == 1:
        label = own.schema.label
        only = label.values[seen[0]] if isinstance(label, Category) else float(seen[0])
        raise InputError(
            f"Every common training row has the label {listing([only])}: there is nothing to learn."
        )
    if isinstance(job.model, Trees) and job.model.early_stopping and not own.scored.start:
        raise InputError(
            "model.early_stopping needs test rows. Set data.test_fraction, or give test files."
        )


def _apart(
    site: RoleContext, job: Vertical, table: Table, common: Sequence[Integers]
) -> Sequence[Integers]:
    rows = tables.without_test_ids(job, table, common)
    if not (left_out := len(common[0]) - len(rows[0])):
        return rows
    site.emit(Warned(hold_out.notice("all parties", left_out)))
    return rows


def _keep_ids(site: RoleContext, job: Vertical, table: Table, matched: Sequence[Integers]) -> None:
    for file, rows, at in zip(_ID_FILES, table.holding.parts, matched, strict=False):
        alignment.save(site.folder / file, job.data.id or "id", rows, at)
    site.emit(Aligned(*map(len, matched)))
