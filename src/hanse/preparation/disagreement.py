"""A party holds its own columns against the others' figures, on its own machine.

Real parties differ, and a federation exists because they do. So only what is far beyond doubt
counts: values on another scale altogether, or spellings that nobody else has.

One odd party also makes the others' figures look odd to everyone else. So a finding says whether
this party is surely the odd one, and those that are get to speak first.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import inf, log10, sqrt
from typing import NamedTuple, Self

import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import Fix, Fixable, InputError
from hanse.core.words import quoted
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Number, Schema
from hanse.data.text import value_key, value_order
from hanse.preparation import categories, inspection
from hanse.preparation.settings import Data

_FEWEST_ROWS = 20
_FEWEST_DISTINCT = 5
_SCALE = 9  # Units differ by a factor of ten or more, and two samples' means by a little less.
_VAST_SCALE = 100  # This much is needed of a column that has no mean to speak of.
_APART = 5  # Means that are so many deviations of both apart leave no overlap at all.
_POUNDS_A_KILOGRAM = 2.2046
_MOST_SPELLINGS = 8  # A party with more values of its own has wards or towns, and no code list.
_COVERED = 0.9


class Finding(NamedTuple):
    column: str
    error: InputError
    is_sure: bool
    """This party is the one that differs. Otherwise it may be any of the others."""


@dataclass(frozen=True)
class Spread:
    """The mean and deviation of some rows' values in one column."""

    count: float
    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Doubles, weights: Doubles | None) -> Self:
        mean = float(np.average(values, weights=weights))
        variance = float(np.average((values - mean) ** 2, weights=weights))
        return cls(len(values) if weights is None else float(weights.sum()), mean, sqrt(variance))

    def without(self, part: "Spread") -> "Spread | None":
        """Give the spread of the other rows, unless those are too few to tell."""
        count = self.count - part.count
        if count < part.count / 1e4 or count <= 0:  # The difference would be lost in rounding.
            return None
        mean = self.mean + (self.mean - part.mean) * part.count / count
        squares = self.count * self.deviation**2 - part.count * part.deviation**2
        squares -= part.count * count / self.count * (mean - part.mean) ** 2
        # Beside far larger values of the part's, the others' deviation is lost in rounding too.
        return Spread(count, mean, sqrt(max(squares, 0) / count))

    @property
    def size(self) -> float:
        """This is the root of the mean square."""
        return sqrt(self.mean**2 + self.deviation**2)

    @property
    def variation(self) -> float:
        """This is the deviation over the mean, which no change of unit alters."""
        return self.deviation / abs(self.mean) if self.mean else inf


def of_units(
    data: Data, rows: Rows, columns: Sequence[Number], counts: Sequence[float] | None = None
) -> Iterator[Finding]:
    """Find columns on another scale than the figures in `columns`.

    With `counts`, those are of so many values, among which are these rows' own.
    """
    for at, column in enumerate(columns):
        name = column.name
        if data.is_as_given(name) or rows.holds_dates(name):
            continue
        numbers = rows.numbers(name)
        known = ~np.isnan(numbers)
        values = numbers[known]
        if len(values) < _FEWEST_ROWS or len(np.unique(values[:10_000])) < _FEWEST_DISTINCT:
            continue
        own = Spread.of(values, None if rows.weights is None else rows.weights[known])
        rest: Spread | None = Spread(counts[at] if counts else inf, column.mean, column.deviation)
        if rest and counts:
            rest = rest.without(own)
        is_known = rest and rest.deviation and rest.count / own.count * len(values) >= _FEWEST_ROWS
        if rest and is_known and (is_sure := _has_other_unit(values, own, rest)) is not None:
            yield Finding(name, _other_unit(rows, name, own, rest, is_sure), is_sure)


def of_spellings(
    data: Data,
    rows: Rows,
    draft: Schema,
    agreed: Schema,
    lone_classes: Collection[str],
    common: int,
) -> Iterator[Finding]:
    """Find text columns of which no value is any other party's.

    Only one party has each of `lone_classes`. A value is common with `common` rows.
    """
    found = {one.name: one for one in (*agreed.columns, agreed.label) if isinstance(one, Category)}
    for column in categories.undecided(draft):
        name = column.name
        own = _code_list(rows, name, common)
        if data.is_as_given(name) or not own:
            continue
        if name not in found:
            if len(own) > _MOST_SPELLINGS // 2:  # They may be names, and are left out as those are.
                continue
            whose = "the other parties do not all write in that way"
            yield Finding(
                name, inspection.other_spellings(rows, name, own, whose, []), is_sure=False
            )
            continue
        lone = lone_classes if column is draft.label else ()
        theirs = [one for one in found[name].values if one not in (*lone, found[name].other)]
        shares_none = set(Category(name, theirs).look_up(own)) == {UNSEEN}
        if shares_none and (column is not draft.label or _could_be_the_same(own, theirs)):
            whose = "the other parties have"
            yield Finding(
                name, inspection.other_spellings(rows, name, own, whose, theirs), is_sure=True
            )


def _has_other_unit(values: Doubles, own: Spread, rest: Spread) -> bool | None:
    """Say whether this party is surely the odd one, or give `None` if nobody seems to be."""
    if np.median(np.abs(values)) >= _VAST_SCALE * rest.size:
        return True
    if own.mean * rest.mean > 0:
        ratio = rest.mean / own.mean
        # A change of unit keeps the variation. Rows of both units together have a larger one.
        more_varied = rest.variation / own.variation
        is_alike = 1 / 2 <= more_varied <= 2
        gap = abs(rest.mean - own.mean) / (own.deviation + rest.deviation)
        # A long tail moves a mean far by chance, and the further the larger its variation is.
        if ratio >= _SCALE * max(rest.variation, 1) ** 2 and more_varied >= 1 / 2:
            return more_varied <= 1.3
        if is_alike and 1 / ratio >= _SCALE * max(own.variation, 1) ** 2:
            return True
        if is_alike and gap >= _APART and not 1 / 2 < ratio < 2:
            return True
        in_pounds = abs(max(ratio, 1 / ratio) / _POUNDS_A_KILOGRAM - 1) < 0.07
        if in_pounds and gap >= 1.5 and 0.8 <= more_varied <= 1.25:
            return True
    is_tiny = _VAST_SCALE * np.abs(values).max() <= rest.size
    return False if is_tiny and np.count_nonzero(values) >= _FEWEST_ROWS else None


def _other_unit(rows: Rows, name: str, own: Spread, rest: Spread, is_sure: bool) -> InputError:
    ratio = rest.size / own.size
    power = 10.0 ** round(log10(ratio))
    factor = f"{power:g}" if 0.7 < ratio / power < 1.4 else "FACTOR"
    sql = f"select * replace ({quoted(name)} * {factor} as {quoted(name)}) from data"
    fix = Fix(rows.reading.key("query"), sql)
    whose = "Is it in another unit here?" if is_sure else "The parties do not all have one unit."
    return Fixable(
        f"{rows.source}: column {name!r} has a mean of {own.mean:.4g} and a deviation of "
        f"{own.deviation:.3g}, where the others have {rest.mean:.4g} and {rest.deviation:.3g}. "
        f"{whose} Convert it in the local file, as with {fix}. If the difference is real, set "
        f"{Fix('data.as_given', [name])}.",
        fix,
    )


def _code_list(rows: Rows, name: str, common: int) -> list[str]:
    """Give a party's values, if they are a few that many rows have, and otherwise none."""
    codes, values = rows.categories(name)
    counts = np.array(categories.people(rows, codes, len(values)))
    is_common = counts >= common
    is_list = 2 <= len(values) <= _MOST_SPELLINGS and is_common.sum() >= 2
    return values if is_list and counts[is_common].sum() >= _COVERED * counts.sum() else []


def _could_be_the_same(own: Sequence[str], theirs: Sequence[str]) -> bool:
    """Say whether a party's classes could be the others', under other names.

    A party that has only the digits 8 and 9, beside others with 0 to 7, has classes of its own.
    """
    are_numbers = not any(value_order(value_key(one))[0] for one in (*own, *theirs))
    return len(own) == len(theirs) if are_numbers else len(own) <= len(theirs)
