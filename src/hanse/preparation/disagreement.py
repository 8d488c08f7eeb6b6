"""A party compares its own columns with the others' figures, on its own machine.

Real parties differ, and a federation exists because they do. So only what is far beyond doubt
counts: values on another scale altogether, or spellings that nobody else has.

One odd party also makes the others' figures look odd to everyone else. So a finding says whether
this party is surely the odd one, and those that are get to speak first.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import inf, sqrt
from typing import NamedTuple, Self

import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import Fixable, InputError
from hanse.core.words import quoted
from hanse.data.reading import FILL_IN
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Number, Schema
from hanse.data.text import is_number, value_key
from hanse.preparation import categories, inspection
from hanse.preparation.settings import Data

_FEWEST_ROWS = 20
_FEWEST_DISTINCT = 5
_SCALE = 9  # Units differ by a factor of ten or more, and two samples' means by a little less.
_VAST_SCALE = 100  # This much is needed of a column that has no mean to speak of.
_APART = 5  # Means that are so many deviations of both apart leave no overlap at all.
_APART_SCALE = 2  # Years lie apart too, so the means must also differ by this factor.
_ALIKE = 2  # Variations within this factor of each other may be one quantity's.
_UNMIXED = 1.3  # Others that vary more than this, against a party, may be in two units themselves.
_POUNDS_A_KILOGRAM = 2.2046
_POUNDS_SLACK = 0.07  # Two sites' mean weights differ by about this share.
_POUNDS_APART = 1.5  # Adults' weights in the two units lie at least so many deviations apart.
_POUNDS_ALIKE = 1.25  # So small a factor needs variations that are closer than `_ALIKE`.
_MIXED_SHARES = 0.1, 0.95  # Outside these, the smaller side stands out by the other tests.
_MIXED_SLACK = 0.1  # The deviation that a mixture would have must be met within this share.
_LONGEST_ABBREVIATION = 3
_MOST_SPELLINGS = 8  # A party with more values of its own has wards or towns, and no code list.
_COVERED = 0.9  # The common values of a code list cover at least this share of the rows.


class Odd(Enum):
    """Says who seems to have another unit."""

    NOBODY = auto()
    SOMEBODY = auto()
    THIS_PARTY = auto()


class _Measure(NamedTuple):
    """A body measure of adults in a metric unit: its usual figures, and how to convert it."""

    means: tuple[float, float]
    most_deviation: float
    factor: float
    offset: float = 0.0
    names: str = ""
    """Where other quantities have such figures too, the column's name must match this."""


_MEASURES = {
    "degrees Celsius": _Measure((35, 39), 1.5, factor=1.8, offset=32),
    "centimetres": _Measure((150, 190), 15, factor=1 / 2.54),
    "kilograms": _Measure(
        (50, 110),
        30,
        factor=_POUNDS_A_KILOGRAM,
        names=r"(?i)weight|gewicht|poids|peso|\u4f53\u91cd|(?<![a-z])(wt|kg)(?![a-z])",
    ),
}


class ColumnFinding(NamedTuple):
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
) -> Iterator[ColumnFinding]:
    """Find columns on another scale than the means and deviations in `columns`.

    `counts` is given if those figures include these rows, and says how many values each is of.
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
        odd = _who_is_odd(name, values, own, rest) if rest and is_known else Odd.NOBODY
        if rest and odd is not Odd.NOBODY:
            yield ColumnFinding(
                name, _other_unit(rows, name, own, rest, odd), odd is Odd.THIS_PARTY
            )


def of_spellings(
    data: Data,
    rows: Rows,
    draft: Schema,
    agreed: Schema,
    lone_classes: Collection[str],
    common: int,
) -> Iterator[ColumnFinding]:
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
            yield ColumnFinding(
                name, inspection.other_spellings(rows, name, own, whose, []), is_sure=False
            )
            continue
        lone = lone_classes if column is draft.label else ()
        theirs = [one for one in found[name].values if one not in (*lone, found[name].other)]
        shares_none = set(Category(name, theirs).look_up(own)) == {UNSEEN}
        if not shares_none and (written_out := _written_out(own, theirs)):
            error = inspection.other_spellings(rows, name, own, "other parties have", written_out)
            yield ColumnFinding(name, error, is_sure=True)
        elif shares_none and (column is not draft.label or _could_be_the_same(own, theirs)):
            whose = "the other parties have"
            yield ColumnFinding(
                name, inspection.other_spellings(rows, name, own, whose, theirs), is_sure=True
            )


def _who_is_odd(name: str, values: Doubles, own: Spread, rest: Spread) -> Odd:
    """Compare a party's values with the spread of the others', and say who has another unit."""
    if np.median(np.abs(values)) >= _VAST_SCALE * rest.size:
        return Odd.THIS_PARTY
    if own.mean * rest.mean > 0:
        if _is_far_smaller(own, rest):
            # Rows of two units together vary more than those of one.
            is_unmixed = rest.variation <= _UNMIXED * own.variation
            return Odd.THIS_PARTY if is_unmixed else Odd.SOMEBODY
        if _is_far_larger(own, rest) or _lies_apart(own, rest) or _differs_as_pounds(own, rest):
            return Odd.THIS_PARTY
    if _is_tiny(values, rest) or any(_is_mixed(name, own, rest, one) for one in _MEASURES.values()):
        return Odd.SOMEBODY
    return Odd.NOBODY


def _within(factor: float, one: float, other: float) -> bool:
    return 1 / factor <= one / other <= factor


def _least_factor(larger: Spread) -> float:
    """Give the ratio of means that shows another unit. A long tail needs a larger one."""
    return _SCALE * max(larger.variation, 1) ** 2


def _gap(own: Spread, rest: Spread) -> float:
    """Give the distance between two means, in the deviations of both together."""
    return abs(rest.mean - own.mean) / (own.deviation + rest.deviation)


def _is_far_smaller(own: Spread, rest: Spread) -> bool:
    return rest.mean / own.mean >= _least_factor(rest) and own.variation <= _ALIKE * rest.variation


def _is_far_larger(own: Spread, rest: Spread) -> bool:
    is_alike = _within(_ALIKE, own.variation, rest.variation)
    return is_alike and own.mean / rest.mean >= _least_factor(own)


def _lies_apart(own: Spread, rest: Spread) -> bool:
    """Say whether the values do not overlap at all, as inches and centimetres do not."""
    is_alike = _within(_ALIKE, own.variation, rest.variation)
    return is_alike and _gap(own, rest) >= _APART and not _within(_APART_SCALE, own.mean, rest.mean)


def _differs_as_pounds(own: Spread, rest: Spread) -> bool:
    factor = max(own.mean / rest.mean, rest.mean / own.mean)
    return (
        abs(factor / _POUNDS_A_KILOGRAM - 1) < _POUNDS_SLACK
        and _gap(own, rest) >= _POUNDS_APART
        and _within(_POUNDS_ALIKE, own.variation, rest.variation)
    )


def _is_tiny(values: Doubles, rest: Spread) -> bool:
    """Say whether even the largest of many values is vastly below the others' usual size."""
    is_tiny = _VAST_SCALE * np.abs(values).max() <= rest.size
    return bool(is_tiny and np.count_nonzero(values) >= _FEWEST_ROWS)


def _is_mixed(name: str, own: Spread, rest: Spread, measure: _Measure) -> bool:
    """Say whether the others' figures look like a mixture of this party's unit and another.

    A mean and a deviation cannot tell two units from a wide population. So this party's own values
    must be those of a known measure, and the others' figures just what its two units would give.
    """
    low, high = measure.means
    is_measure = low <= own.mean <= high and own.deviation <= measure.most_deviation
    if not (is_measure and re.search(measure.names, name)):
        return False
    distance = own.mean * measure.factor + measure.offset - own.mean
    share = (rest.mean - own.mean) / distance  # So many of their rows would be in the other unit.
    if not _MIXED_SHARES[0] <= share <= _MIXED_SHARES[1]:
        return False
    within_units = own.deviation**2 * (1 - share + share * measure.factor**2)
    between_units = share * (1 - share) * distance**2
    return abs(rest.deviation / sqrt(within_units + between_units) - 1) <= _MIXED_SLACK


def _other_unit(rows: Rows, name: str, own: Spread, rest: Spread, odd: Odd) -> InputError:
    """Make the error for another unit. Means cannot tell 10 from 12, so the factor is left open."""
    fix = rows.reading.recoding(name, f"{quoted(name)}::double * {FILL_IN}")
    advice = "Is it in another unit here? Convert it"
    if odd is Odd.SOMEBODY:
        advice = "The parties do not all have one unit. Agree on one. If that is not yours, convert"
    return Fixable(
        f"{rows.source}: column {name!r} has a mean of {own.mean:.4g} and a deviation of "
        f"{own.deviation:.3g}, where the others have {rest.mean:.4g} and {rest.deviation:.3g}. "
        f"{advice} in the local file, with {fix} and the factor for {FILL_IN}. If the difference "
        f"is real, add {name!r} to data.as_given.",
        fix,
    )


def _written_out(own: Sequence[str], agreed: Sequence[str]) -> list[str]:
    """Give the words that a party's values abbreviate, if each has one, as `f` has `female`."""
    short = list(map(value_key, own))
    if not all(one.isalpha() and len(one) <= _LONGEST_ABBREVIATION for one in short):
        return []
    words = [one for one in agreed if value_key(one) not in short and one.isalpha()]
    # A few capitals are a code themselves, as the ratings AA and BB are beside A and B.
    words = [one for one in words if not one.isupper() or len(one) > _LONGEST_ABBREVIATION]
    found = [[word for word in words if value_key(word).startswith(one)] for one in short]
    matches = [some[0] for some in found if len(some) == 1]
    return matches if len(set(matches)) == len(short) else []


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
    are_numbers = all(is_number(value_key(one)) for one in (*own, *theirs))
    return len(own) == len(theirs) if are_numbers else len(own) <= len(theirs)
