"""The parties agree on the values of text columns and on the label's classes, and show no rare one.

A value that few rows have, or only one party, may be a name. So the parties count values under
keyed tags, by `counting.heavy_hitters`, and spell out only those that pass a `NamingThreshold`.
The rest are withheld, and count as "other". Values that the job declares are public, and are never
counted.

A draft is a schema in which each column that is still to be agreed on has no values.
"""

import hmac
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core.arrays import Integers
from hanse.core.errors import InputError, listing
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.data.text import value_key
from hanse.events import Warned
from hanse.kind import Emit
from hanse.preparation import labels
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data
from hanse.protocols.secure_aggregation.counting import heavy_hitters
from hanse.protocols.secure_aggregation.counting.heavy_hitters import AddUp, Item
from hanse.protocols.secure_aggregation.counting.sketch import TAG_BYTES, Total

MIN_VALUE_ROWS = 10
"""A value needs this many rows to be named, in kinds of job with no `protection.min_rows`."""

# A tag names its column in the clear, and then its value and its spelling under the key.
_COLUMN_BYTES = 2
_SPELLING_BYTES = 2
_VALUE_BYTES = TAG_BYTES - _COLUMN_BYTES - _SPELLING_BYTES
_CELLS_A_COLUMN = 16  # With these in each row, the first sketch holds about 35 values a column.
_MEMBERS_A_CELL = 10  # The more members a sum has, the fewer tags each can add to a 32-bit cell.


class Value(NamedTuple):
    """Holds a value that one party has, with the number of its rows, or of its ids if any."""

    column: int
    """This is the column's place among the `undecided`."""
    spelling: str
    rows: int


@dataclass(frozen=True)
class NamingThreshold:
    """Says what a value needs, over all parties, to be spelled out."""

    rows: int
    parties: int = 2
    """A value needs this many parties, but a class needs only one."""

    def passes(self, total: Total, is_class: bool) -> bool:
        return total.amount >= self.rows and (is_class or total.holders >= self.parties)

    def rows_in(self, total: Total, is_class: bool) -> int:
        """Give the number of rows that a total stands for."""
        return total.amount

    def is_mostly_rare(self, passing_rows: int, all_rows: int, is_class: bool) -> bool:
        """Say whether most rows have a rare value. They may be names, so no value is shown."""
        return 2 * passing_rows < all_rows

    def __str__(self) -> str:
        return f"{self.rows} rows" + (" and two parties" if self.parties > 1 else "")


@dataclass
class Found:
    """Holds what the reader of the sums has learned of one column."""

    values: dict[str, int] = field(default_factory=dict)
    """These are the values that passed, with their rows."""
    withheld: int = 0
    """This many values did not pass."""
    lone: list[str] = field(default_factory=list)
    """Only one party has each of these classes."""


def undecided(draft: Schema) -> list[Category]:
    """List the columns whose values are to be agreed on. If the label is one, it comes last."""
    columns = *draft.columns, draft.label
    return [column for column in columns if isinstance(column, Category) and not column.values]


def own_values(draft: Schema, local_data: LocalData, by_spelling: bool = False) -> list[Value]:
    """List a party's values. Test rows count for the label, as scoring needs every class.

    Unless `by_spelling`, the spellings of a value count as one, under the most usual of them.
    """
    values: dict[tuple[int, str], Value] = {}
    for place, column in enumerate(undecided(draft)):
        parts = local_data.parts if column is draft.label else [local_data.train]
        for rows in parts:
            codes, spellings = (rows.spellings if by_spelling else rows.categories)(column.name)
            for spelling, count in zip(spellings, people(rows, codes, len(spellings)), strict=True):
                key = place, spelling if by_spelling else value_key(spelling)
                before = values.get(key, Value(place, spelling, 0))
                values[key] = before._replace(rows=before.rows + count)
    return [value for value in values.values() if value.rows]


def common_classes(data: Data, name: str, local_data: LocalData) -> tuple[list[str], int]:
    """Give the classes that have `MIN_VALUE_ROWS` rows, and the number of the others.

    This is for a party that names its classes with nobody to sum with. There are none where the job
    settles the label.
    """
    labels.check_classes(data, name, local_data)
    own = own_values(Schema(data.task, [], None, labels.undecided(data, name)), local_data)
    common = [value.spelling for value in own if value.rows >= MIN_VALUE_ROWS]
    return common, len(own) - len(common)


def tagged(values: Iterable[Value], key: bytes) -> dict[bytes, Item]:
    """Give a party's values by their tags. One too long to be spelled out is never counted."""
    items = {}
    for column, spelling, rows in values:
        place = column.to_bytes(_COLUMN_BYTES)
        text = spelling.encode(errors="replace")
        value = hmac.digest(key, place + value_key(spelling).encode(errors="replace"), "sha256")
        variant = hmac.digest(value, text, "sha256")
        if len(text) < heavy_hitters.MOST_TEXT_BYTES:
            items[place + value[:_VALUE_BYTES] + variant[:_SPELLING_BYTES]] = Item(text, rows)
    return items


def find(
    add_up: AddUp, draft: Schema, threshold: NamingThreshold, members: int, spare_cells: int = 0
) -> list[Found]:
    """Count and spell out the values of each `undecided` column, as the party that reads sums."""
    columns = undecided(draft)
    cells = max(_CELLS_A_COLUMN, members // _MEMBERS_A_CELL)
    totals = heavy_hitters.count(add_up, "values", cells * len(columns) + spare_cells)
    by_column: list[dict[bytes, Total]] = [{} for _ in columns]
    for tag, total in totals.items():
        by_column[int.from_bytes(tag[:_COLUMN_BYTES]) % len(columns)][tag] = total

    passing = []
    found = []
    for column, tags in zip(columns, by_column, strict=True):
        rows, values = _passing(tags, threshold, column is draft.label)
        labels.within_limit(rows, column.name, "all parties together")
        passing.append(rows)
        found.append(Found(withheld=values - len(rows)))
    wanted = {tag: totals[tag] for rows in passing for tag in rows}
    spellings = heavy_hitters.spell(add_up, "values", wanted)
    for one, rows, tags in zip(found, passing, by_column, strict=True):
        one.values = {spellings[tag]: rows[tag] for tag in rows}
        holders = Counter[bytes]()
        for tag, total in tags.items():
            holders[tag[:-_SPELLING_BYTES]] += total.holders
        one.lone = [spellings[tag] for tag in rows if holders[tag[:-_SPELLING_BYTES]] == 1]
    return found


def lone_classes(draft: Schema, found: Sequence[Found]) -> list[str]:
    """Give the classes that only one party has, if they could be its spellings of the others."""
    if undecided(draft)[-1] is not draft.label:
        return []
    classes = found[-1]
    return classes.lone if 2 <= len(classes.lone) <= len(classes.values) - 2 else []


def decided(
    draft: Schema,
    found: Sequence[Found],
    data: Data,
    threshold: NamingThreshold,
    emit: Emit,
    noisy: bool,
) -> Schema:
    """Give the draft with the values that were found, and without the columns that have none."""
    by_name = dict(zip((column.name for column in undecided(draft)), found, strict=True))
    label = draft.label
    if label and label.name in by_name:
        classes = by_name.pop(label.name)
        label = labels.with_rare(data, label.name, list(classes.values), classes.withheld)
        has_positive_class = tasks.named(draft.task).has_positive_class
        if isinstance(label, Category) and label.other and has_positive_class:
            emit(
                Warned(
                    f"One class of {label.name!r} is too rare to be named, and is called "
                    f"{label.other!r}. Probabilities are of {label.values[-1]!r}. To choose "
                    "otherwise, set data.positive or data.categories."
                )
            )

    columns: list[Number | Category] = []
    for column in draft.columns:
        if column.name not in by_name:
            columns.append(column)
        elif by_name[column.name].values:
            one = by_name[column.name]
            columns.append(labels.category(column.name, one.values, catch_all=bool(one.withheld)))
    more = ", or far more rows to stand out from the noise" if noisy else ""
    if left_out := [name for name, one in by_name.items() if not one.values]:
        emit(
            Warned(
                f"Left out: {listing(left_out)}. A text value needs {threshold}{more}, and most "
                "rows have a rarer one, as with names. If they are categories, have all parties "
                "spell them alike, or list them in data.categories."
            )
        )
    return checked(replace(draft, columns=columns, label=label))


def checked(schema: Schema) -> Schema:
    """Give the schema back, unless it has no input or too many."""
    if not schema.shape[0]:
        raise InputError(
            "The parties have no column in common to work on. A column of text counts only if "
            "its values are common, or are listed in data.categories."
        )
    if schema.shape[0] > limits.FEATURES:
        raise InputError(
            f"The columns and their categories make {schema.shape[0]:,} inputs, and the limit is "
            f"{limits.FEATURES:,}. Add those with the most categories to data.ignore."
        )
    return schema


def _passing(
    tags: Mapping[bytes, Total], threshold: NamingThreshold, is_class: bool
) -> tuple[dict[bytes, int], int]:
    """Give the rows of each value of a column that passes, and the number of its values in all.

    A value goes by the tag of its most usual spelling.
    """
    spellings: dict[bytes, list[bytes]] = defaultdict(list)
    for tag in tags:
        spellings[tag[:-_SPELLING_BYTES]].append(tag)
    passing = {}
    all_rows = 0
    for variants in spellings.values():
        total = Total(*map(sum, zip(*(tags[tag] for tag in variants), strict=True)))
        rows = threshold.rows_in(total, is_class)
        all_rows += rows
        if threshold.passes(total, is_class):
            passing[max(variants, key=lambda tag: tags[tag].amount)] = rows
    mostly_rare = threshold.is_mostly_rare(sum(passing.values()), all_rows, is_class)
    if mostly_rare:
        return {}, len(spellings)
    return passing, len(spellings)


def people(rows: Rows, codes: Integers, values: int) -> list[int]:
    """Count the rows that have each code. The rows of one id count once."""
    if rows.ids is not None and rows.ids.has_repeats:
        pairs = np.sort((rows.ids.groups() * values + codes)[codes >= 0])
        codes = pairs[np.diff(pairs, prepend=-1) > 0] % values
    counts: list[int] = np.bincount(codes[codes >= 0], minlength=values).tolist()
    return counts
