"""Validation rows and folds are cut from the training ids, by draws that every party can make.

Who learns what. A feature holder: which of the common ids are in each part, and how many rows the
label holder has for each part in all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.jobs.validation.settings import FEWEST_ROWS
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.tables import AlignedTable
from hanse.kind import RoleContext
from hanse.net.channel import broadcast
from hanse.net.wire import Message
from hanse.protocols.shares.join import Join

_Rows = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class PartRows(Message, frozen=True):
    """The label holder says how many training, validation and test rows a new cut gives it."""

    rows: tuple[_Rows, _Rows, _Rows]
    heaviest: Annotated[int, msgspec.Meta(ge=1, le=2**32)]


class IdSplit(NamedTuple):
    """A cut lists the ids of each part, by their places in a table's join."""

    training: Integers
    validation: Integers
    test: Integers


def with_validation_rows(job: Vertical, table: AlignedTable) -> AlignedTable:
    """Hold `data.validation_fraction` of the training ids out, in this party's own table."""
    ids = table.training_join.ids
    count = round(ids * job.validation_fraction)
    if not 0 < count < ids:
        raise InputError(
            f"data.validation_fraction = {job.validation_fraction:g} would hold out {count:,} of "
            f"the {ids:,} common training ids. Training and validation both need some."
        )
    order = seeds.generator(job.seed, "validation").permutation(ids)
    held = np.sort(order[:count])
    kept = np.sort(order[count:])
    if table.has_test_rows:
        return _regrouped(job, table, IdSplit(kept, held, np.arange(ids, table.join.ids)))
    return replace(_regrouped(job, table, IdSplit(kept, held[:0], held)), held_out="validation")


def for_folds(job: Vertical, table: AlignedTable, count: int) -> Iterator[AlignedTable]:
    """Give for each fold of the training ids the table whose test rows are that fold.

    The job's test rows are in none. Its validation rows stay, if a model stops early by them.
    """
    ids = table.training_join.ids
    if ids < count * FEWEST_ROWS:
        raise InputError(
            f"A fold needs {FEWEST_ROWS} ids, and {ids:,} common training ids do not fill "
            f"{count}. Lower validation.folds."
        )
    held = table.test_join if table.held_out == "validation" else table.validation_join
    stops_early = getattr(job.model, "early_stopping", None)
    validation = ids + np.arange(held.ids if stops_early else 0)
    fold_of_id = seeds.generator(job.seed, "folds").permutation(ids) % count
    cuts = (
        IdSplit(np.flatnonzero(fold_of_id != fold), validation, np.flatnonzero(fold_of_id == fold))
        for fold in range(count)
    )
    return (replace(_regrouped(job, table, cut), held_out="test") for cut in cuts)


def agreed(context: RoleContext, job: Vertical, table: AlignedTable) -> AlignedTable:
    """Tell the feature holders, or hear from the label holder, how many rows each part has."""
    joins = table.training_join, table.validation_join, table.test_join
    if context.identity.name == job.label_holder:
        told = PartRows((joins[0].rows, joins[1].rows, joins[2].rows), table.heaviest)
        broadcast([context.channels[name] for name in job.feature_holders], told)
    else:
        channel = context.channels[job.label_holder]
        told = channel.receive(PartRows)
        parts = [Join(rows, own.ids) for rows, own in zip(told.rows, joins, strict=True)]
        for join in parts:
            is_possible = join.rows == join.ids or (join.repeats and join.ids and job.joins_rows)
            channel.require(is_possible, "its rows do not fit the common ids")
        table = replace(
            table,
            training_join=parts[0],
            validation_join=parts[1],
            test_join=parts[2],
            heaviest=told.heaviest,
        )
    sizes.check_rows(job, table.training_join.ids)
    for name in table.absent:
        sizes.check_rows(job, table.training_ids_at([name]))
    return table


def _regrouped(job: Vertical, table: AlignedTable, cut: IdSplit) -> AlignedTable:
    regrouped = table.regrouped(*cut)
    return regrouped if job.on_shares else replace(regrouped, heaviest=1)
