"""A party looks over its own columns before it uses any, and finds all their problems at once."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.core.errors import Fix, Fixable, ProblemList, listing
from hanse.core.words import name_key, quoted
from hanse.data.rows import Rows
from hanse.data.schema import MISSING, UNSEEN, Category, Schema
from hanse.preparation import labels
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data

ColumnKind = Literal["empty", "numbers", "text", "row numbers"]

_SAVED_INDEX = re.compile(r"unnamed: \d+(\.\d+)?|row[ ._]?(names?|num(ber)?|no|id)|_n|\.{3}1")
_LIKE_AN_ID = re.compile(r"(?i:(.*[ _])?id|idx|index|nr?o?\.?|#|\u5e8f\u53f7)|.*[a-z]I[Dd]")
_FEWEST_NUMBERED = 20  # In fewer rows, a measurement may differ in each by chance.

_CODES = [99.0, 99.9, 999.9, 9999.9]
_CODES += [
    float(digit * length + last)
    for length in range(2, 10)
    for digit, last in (*zip("9999", "6789", strict=True), "88", "77")
]
_CODES += [-code for code in (9.0, 98.0, *_CODES)]
"""Surveys and old systems write these for an answer that is missing."""
_FEWEST_OTHERS = 10
_FAR = 5  # A code lies so many times the other values' range away from them.
_FAR_FROM_SPARSE = 100  # Amounts that are mostly zero have long tails, and may be capped at 99999.


def kinds(
    data: Data, rows: Rows, names: Iterable[str], is_dealt: bool = False
) -> dict[str, ColumnKind]:
    """Say what each of these columns holds, or raise with all that is wrong with any of them.

    A simulation's dealt rows are taken as they are, and are not searched for codes.
    """
    problems = ProblemList()
    found = {}
    for name in names:
        with problems.gathering():
            found[name] = kind(data, rows, name, is_dealt)
    problems.raise_any()
    return found


def kind(data: Data, rows: Rows, name: str, is_dealt: bool = False) -> ColumnKind:
    """Say what one column holds, or raise with what is wrong with it."""
    doubts = not (is_dealt or data.is_as_given(name))
    if declared := data.declared(name):
        if doubts:
            _check_declared(rows, Category(name, declared))
        return "text"
    found = data.kind_of(name, rows)
    if found == "text":
        labels.within_limit(rows.categories(name)[1], name, rows.source)
    if found != "numbers" or rows.holds_dates(name):
        return found
    numbers = rows.numbers(name)
    if row_numbers(data, rows, [name]):
        return "row numbers"
    if doubts:
        check_codes(rows, name, numbers)
    return found


def check_label(data: Data, name: str, local_data: LocalData, is_dealt: bool = False) -> None:
    """Refuse a label that does not fit the task, or whose numbers hold a code for missing."""
    labels.own_classes(data, name, local_data)
    for rows in local_data.parts:
        Schema(data.task, [], duration=data.duration).durations(rows)
    if not tasks.named(data.task).has_classes:
        numbers = local_data.train.numbers(name)
        if not (is_dealt or data.is_as_given(name)):
            check_codes(local_data.train, name, numbers)


def check_codes(rows: Rows, name: str, numbers: Doubles) -> None:
    """Refuse a column of numbers in which some stand for a missing value."""
    codes = missing_codes(numbers)
    if not codes:
        return
    is_code = np.isin(numbers, codes)
    others = numbers[~is_code & ~np.isnan(numbers)]
    marks = [int(code) if code % 1 == 0 else round(code, 1) for code in codes]
    fix = Fix(rows.reading.key("missing"), {name: marks})
    raise Fixable(
        f"{rows.source}: column {name!r} has {' and '.join(map(str, marks))} in {is_code.sum():,} "
        f"of its rows, and otherwise lies between {others.min():g} and {others.max():g}. If that "
        f"is a code for a missing value, set {fix}. If it is real, set "
        f"{Fix('data.as_given', [name])}.",
        fix,
    )


def missing_codes(numbers: Doubles) -> list[float]:
    """Find values such as -999 that are beyond doubt no measurements."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or (known.min() > -9 and known.max() < 99):
        return []
    is_code = np.isin(known, likely_codes(known))
    others = known[~is_code]
    if not is_code.any() or len(others) < _FEWEST_OTHERS or others.min() == others.max():
        return []
    low, high = others.min(), others.max()
    is_sparse = np.median(others) == 0 and len(np.unique(others)) > 2
    reach = (high - low) * (_FAR_FROM_SPARSE if is_sparse else _FAR)
    codes, counts = np.unique(known[is_code], return_counts=True)
    is_far = (codes > high + reach) | (codes < low - reach)
    is_only_negative = (codes < 0) & (low >= 0) & (counts > 1)
    found: list[float] = codes[is_far | is_only_negative].tolist()
    return found


def likely_codes(numbers: Doubles) -> list[float]:
    """Give those of the numbers that are often codes, as 64-bit or as 32-bit floats."""
    codes = [*_CODES, *np.array(_CODES, np.float32)]
    found: list[float] = np.unique(numbers[np.isin(numbers, codes)]).tolist()
    return found


def row_numbers(data: Data, rows: Rows, names: Iterable[str]) -> list[str]:
    """Name those of the columns that only number the rows, and that the job does not ask for."""
    asked_for = set(map(name_key, (*(data.features or ()), *data.categorical, *data.categories)))
    return [
        name
        for name in names
        if name_key(name) not in asked_for
        and not data.is_as_given(name)
        and _numbers_the_rows(name, rows.cells[name_key(name)].numbers)
    ]


def left_out_notice(names: Iterable[str]) -> str:
    """Say that some columns are left out because they only number the rows."""
    return (
        f"Left out: {listing(names)}, which only numbers the rows. If it is a feature, list it in "
        "data.as_given."
    )


def _numbers_the_rows(name: str, numbers: Doubles) -> bool:
    """A model would learn the order of the file from such a column, or learn each row by heart."""
    if _SAVED_INDEX.fullmatch(name_key(name)):
        return bool((numbers % 1 == 0).all())
    is_likely = _LIKE_AN_ID.fullmatch(name) and len(numbers) >= _FEWEST_NUMBERED
    return bool(is_likely and (numbers % 1 == 0).all() and len(np.unique(numbers)) == len(numbers))


def _check_declared(rows: Rows, column: Category) -> None:
    indices = column.indices(rows)
    own = rows.take(indices == UNSEEN).categories(column.name)[1]
    if len(own) > 1 and np.isin(indices, (UNSEEN, MISSING)).all():
        raise other_spellings(rows, column.name, own, "data.categories lists", column.values)


def other_spellings(
    rows: Rows, name: str, own: list[str], whose: str, theirs: list[str]
) -> Fixable:
    """Make the error for a column whose values are spelled otherwise than elsewhere."""
    column = quoted(name)
    cases = " ".join(f"when {_literal(value)} then '...'" for value in own[:8])
    sql = f"select * replace (case {column}::varchar {cases} end as {column}) from data"
    fix = Fix(rows.reading.key("query"), sql)
    elsewhere = f", and {whose} {listing(theirs)}" if theirs else f", which {whose}"
    return Fixable(
        f"{rows.source}: column {name!r} has {listing(own)}{elsewhere}. If they mean the same, "
        f"recode them in the local file, with {fix}. If they really differ, set "
        f"{Fix('data.as_given', [name])}.",
        fix,
    )


def _literal(value: str) -> str:
    return "'{}'".format(value.replace("'", "''"))
