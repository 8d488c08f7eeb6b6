"""Which fold of a cross-validation each row is in, and whether folds would single rows out.

The sums over all rows, less those over the rows that a fold trains on, are the sums over that fold.
If only one or two of a fold's ids have some trait, such as a rare category, those sums can show
their whole rows. So before any fold is played the parties find such traits, by
`validation.small_counts`, and gather the ids that have one in half as many folds, until no
fold has too few. In a single fold, a trait's sums are those of the whole data. To leave such ids
out would not do, as they would be one more fold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Array, Integers
from hanse.core.errors import InputError
from hanse.core.settings import Count
from hanse.data.rows import Rows
from hanse.data.schema import MISSING, Category, Number, Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.preparation import hold_out
from hanse.preparation.local_data import LocalData

TOO_FEW = range(1, 3)
"""So many ids with one trait are singled out. DataSHIELD refuses the same cells of a table."""
_NUMERIC_TRAITS = 5
"""A number is missing, at most the mean, or above it. It is also zero or it is not, since
a Hessian has a line for the few rows that have an amount at all."""

Rare = dict[int, Count]
"""The ids with the trait at each of these places in `trait_columns` are in the first few folds."""


class Plan(msgspec.Struct, frozen=True):
    """All that a member needs to put its rows in folds."""

    statistics: JointStatistics
    """These are of all rows."""
    rare: Rare = {}


def trait_columns(schema: Schema) -> list[Number | Category]:
    """Give the column of each trait. A column's first trait is to be missing."""
    return [column for column in _columns(schema) for _ in range(_trait_count(column))]


def traits(schema: Schema, rows: Rows) -> Iterator[Integers]:
    """Yield, for each way in which a column divides the rows, the trait that each row has."""
    first = 0
    for column in _columns(schema):
        if isinstance(column, Category):
            yield first + 1 + column.positions(rows).clip(min=MISSING)
        else:
            numbers = rows.numbers(column.name)
            yield first + np.where(np.isnan(numbers), 0, 1 + (numbers > column.mean))
            yield first + 3 + (np.nan_to_num(numbers) != 0)
        first += _trait_count(column)


def count_ids(schema: Schema, rows: Rows, persons: Integers, folds: Integers, count: int) -> Array:
    """Count the ids that have each trait in each of so many folds."""
    size = len(trait_columns(schema))
    counts = np.zeros(size * count, np.int64)
    for of_column in traits(schema, rows):
        _, once = np.unique(persons * size + of_column, return_index=True)
        counts += np.bincount(of_column[once] * count + folds[once], minlength=len(counts))
    return counts.reshape(size, count)


@dataclass(frozen=True)
class OwnFolds:
    """One member's training rows, in so many folds."""

    job: Horizontal
    name: str
    rows: Rows
    schema: Schema
    count: int

    def of_rows(self, rare: Rare) -> Integers:
        """Give each row's fold, from zero. An id goes by the rarest trait of any of its rows."""
        places = range(len(trait_columns(self.schema)))
        of_traits = np.array([rare.get(trait, self.count) for trait in places])
        of_persons = np.full(len(self.rows), self.count)
        if rare:
            for of_column in traits(self.schema, self.rows):
                np.minimum.at(of_persons, self.persons, of_traits[of_column])
        return np.asarray(self._drawn % of_persons[self.persons])

    def trait_counts(self, rare: Rare) -> Array:
        return count_ids(self.schema, self.rows, self.persons, self.of_rows(rare), self.count)

    def sizes(self, rare: Rare) -> Integers:
        """Count the ids in each fold."""
        _, once = np.unique(self.persons, return_index=True)
        return np.bincount(self.of_rows(rare)[once], minlength=self.count)

    def split(self, rare: Rare, fold: int) -> LocalData:
        """Make one fold's rows the test rows."""
        is_held = self.of_rows(rare) == fold
        if is_held.all():
            raise InputError(
                f"All rows of {self.rows.source} are in one fold, which leaves {self.name} none to "
                "train on. Remove validation.folds, or take that party out."
            )
        return hold_out.split(self.rows, is_held)

    @cached_property
    def persons(self) -> Integers:
        return hold_out.persons(self.job.data, self.rows)

    @cached_property
    def _drawn(self) -> Integers:
        """Deal the rows round, class by class. A row with an id goes by a hash of that alone.

        So an id is in the same fold at every party.
        """
        random = seeds.generator(self.job.seed, "folds", self.name)
        order = random.permutation(len(self.rows))
        if isinstance(self.schema.label, Category):
            order = order[np.argsort(self.schema.label.positions(self.rows)[order], kind="stable")]
        folds = np.empty(len(order), np.int64)
        folds[order] = (np.arange(len(order)) + random.integers(self.count)) % self.count
        for row, key in enumerate(hold_out.ids(self.job.data, self.rows)):
            if key:
                folds[row] = seeds.derive(self.job.seed, "fold of", key) % self.count
        return folds


def _columns(schema: Schema) -> list[Number | Category]:
    return [*schema.columns, *([schema.label] if isinstance(schema.label, Category) else [])]


def _trait_count(column: Number | Category) -> int:
    return 1 + len(column.values) if isinstance(column, Category) else _NUMERIC_TRAITS
