"""A party's columns are read from its files as numbers, and then put in the common order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import InputError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.jobs.vertical.bins import Encoding, Feature
from hanse.jobs.vertical.settings import Vertical
from hanse.preparation import alignment, columns, hold_out, labels
from hanse.preparation.local_data import LocalData


@dataclass(frozen=True)
class LocalTable:
    """This holds a party's files, checked and typed before it sends anything."""

    local_data: LocalData
    schema: Schema
    values: Sequence[Doubles]
    targets: Sequence[Array]
    show_names: bool = True


@dataclass(frozen=True)
class AlignedTable:
    """This holds the rows that all parties have. The first `training` are for training."""

    schema: Schema
    captions: list[str]
    """Other parties may call the columns by these names."""
    values: Doubles
    """The values are laid out as columns x rows."""
    targets: Array
    training: int
    encodings: Sequence[Encoding] = ()
    """The values have been through these encodings: one for each column, or none at all."""

    @property
    def features(self) -> list[Feature]:
        return as_encoded(self.schema.columns, self.encodings)

    @property
    def has_test_rows(self) -> bool:
        return bool(self.values.shape[1] > self.training)

    @property
    def scored(self) -> slice:
        """Give the rows that metrics are computed on: the test rows, or without any, all rows."""
        return slice(self.training if self.has_test_rows else 0, None)

    def screened(self, kept: Sequence[int], encodings: Sequence[Encoding]) -> Self:
        """Keep only the columns `kept`, and encode them."""
        features = [self.schema.columns[at] for at in kept]
        return replace(
            self,
            schema=msgspec.structs.replace(self.schema, columns=features),
            captions=[self.captions[at] for at in kept],
            values=encoded(features, encodings, self.values[list(kept)]),
            encodings=encodings,
        )


def prepare(job: Vertical, party: str, local_data: LocalData, show_names: bool) -> LocalTable:
    """Check a party's ids, type its columns and its label, and turn them into numbers."""
    for rows in local_data.parts:
        alignment.ids(rows)
    if not job.uses_columns:
        return LocalTable(local_data, Schema(job.data.task, []), [], [])
    features = columns.features(job.data, local_data.train)
    label = None
    if name := job.reading(party).label:
        label = labels.label(job.data, name, labels.own_classes(job.data, name, local_data))
    elif not features:
        raise InputError(f"{party} has no column to learn from, besides its ids.")
    schema = Schema(job.data.task, features, None, label)
    values = [values_of(features, rows) for rows in local_data.parts]
    targets = [_targets(schema, rows) for rows in local_data.parts if label]
    return LocalTable(local_data, schema, values, targets, show_names or party == job.label_holder)


def check_test_files(has_test: Mapping[str, bool]) -> None:
    """Refuse test files that only some of the parties have."""
    lacking = [name for name, has in has_test.items() if not has]
    if lacking and any(has_test.values()):
        raise InputError(
            f"Every party must have a test file, or none: {listing(lacking)} has none."
        )


def without_test_ids(
    job: Vertical, table: LocalTable, rows: Sequence[Integers]
) -> Sequence[Integers]:
    """Take the common test ids out of the common training ids.

    Every party knows both, so each gets the same. A party may give one table for both, and leave it
    to another to tell them apart.
    """
    train = table.local_data.train
    test = table.local_data.test
    if not (test and job.model):
        return rows
    tested = hold_out.among(job.data, train.take(rows[0]), test.take(rows[1]))
    if tested.all():
        raise InputError(
            "Every common id is also a common test id, so no row is left to train on. "
            "Give one party's test file only the ids to test on, or use data.test_fraction."
        )
    return [rows[0][~tested], rows[1]]


def align(job: Vertical, table: LocalTable, rows: Sequence[Integers]) -> AlignedTable:
    """Take `rows` from each of the party's files, and put any test rows last."""
    training = len(rows[0]) - round(len(rows[0]) * job.data.test_fraction)
    if training < len(rows[0]):
        order = seeds.generator(job.seed, "test").permutation(len(rows[0]))
        test, train = np.split(order, [len(order) - training])
        rows = [rows[0][np.concatenate([np.sort(train), np.sort(test)])]]
    values = np.concatenate(
        [part[:, at] for part, at in zip(table.values, rows, strict=True)], axis=1
    )
    targets = [part[at] for part, at in zip(table.targets, rows, strict=False)]
    captions = [
        column.name if table.show_names else f"feature {number}"
        for number, column in enumerate(table.schema.columns, 1)
    ]
    return AlignedTable(
        table.schema, captions, values, np.concatenate(targets or [np.zeros(0)]), training
    )


def values_of(features: Sequence[Feature], rows: Rows) -> Doubles:
    """Give the values as columns x rows. A category is its index, and NaN is missing or unseen."""
    values = np.empty((len(features), len(rows)))
    for column, feature in zip(values, features, strict=True):
        if isinstance(feature, Number):
            column[:] = rows.numbers(feature.name)
        else:
            column[:] = feature.indices(rows)
            column[column < 0] = np.nan
    return values


def encoded(features: Sequence[Feature], encodings: Sequence[Encoding], values: Doubles) -> Doubles:
    """Apply the encodings to the values in place."""
    for feature, encoding, column in zip(features, encodings, values, strict=False):
        column[:] = encoding.of(feature, column)
    return values


def as_encoded(features: Sequence[Feature], encodings: Sequence[Encoding]) -> list[Feature]:
    """Give the features as a model sees them: an encoded column is one of numbers."""
    return [Number(feature.name) if encodings else feature for feature in features]


def _targets(schema: Schema, rows: Rows) -> Array:
    """Give each row's class, or its number with all of its digits."""
    indices = schema.targets(rows)
    return rows.numbers(schema.label.name) if isinstance(schema.label, Number) else indices
