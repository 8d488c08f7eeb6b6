"""A party looks over its own columns before it uses any, and finds all their problems at once."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.core.errors import Fixable, ProblemList, listing
from hanse.core.words import literal, name_key, quoted
from hanse.data import limits
from hanse.data.doubts import refusals
from hanse.data.reading import FILL_IN
from hanse.data.rows import Rows
from hanse.data.schema import MISSING, UNSEEN, Category, Schema
from hanse.preparation import labels
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data

ColumnKind = Literal["empty", "numbers", "text", "row numbers"]

_SAVED_INDEX = re.compile(r"unnamed: \d+(\.\d+)?|row[ ._]?(names?|num(ber)?|no|id)|_n|\.{3}1")
_LIKE_AN_ID = re.compile(r"(?i:(.*[ _])?id|idx|index|nr?o?\.?|#|\u5e8f\u53f7)|.*[a-z]I[Dd]")
_FEWEST_NUMBERED = 20  # In fewer rows, a measurement may differ in each by chance.
_MOST_CASES = 16  # A suggested line recodes no more spellings than this.


def kinds(
    data: Data,
    rows: Rows,
    names: Iterable[str],
    is_dealt: bool = False,
    most_categories: int = limits.CATEGORIES,
) -> dict[str, ColumnKind]:
    """Say what each of these columns holds, or raise with all that is wrong with any of them.

    A simulation's dealt rows are taken as they are, and are not searched for codes.
    """
    problems = ProblemList()
    found = {}
    for name in names:
        with problems.gathering():
            found[name] = kind(data, rows, name, is_dealt, most_categories)
    problems.raise_any()
    return found


def kind(
    data: Data,
    rows: Rows,
    name: str,
    is_dealt: bool = False,
    most_categories: int = limits.CATEGORIES,
) -> ColumnKind:
    """Say what one column holds, or raise with what is wrong with it."""
    looks_for_slips = not (is_dealt or data.is_as_given(name))
    if looks_for_slips:
        _check_query(rows, name)
    if declared := data.declared(name):
        if looks_for_slips:
            _check_declared(rows, Category(name, declared))
        return "text"
    found = data.kind_of(name, rows)
    if found == "text":
        labels.within_limit(rows.categories(name)[1], name, rows.source, most_categories)
    if found != "numbers":
        return found
    if not rows.holds_dates(name) and row_numbers(data, rows, [name]):
        return "row numbers"
    if looks_for_slips:
        _check_codes(rows, name)
    else:
        rows.numbers(name)  # This refuses a decimal mark that is in doubt, and a huge number.
    return found


def check_label(data: Data, name: str, local_data: LocalData, is_dealt: bool = False) -> None:
    """Refuse a label that does not fit the task, or whose numbers hold a code for missing."""
    looks_for_slips = not (is_dealt or data.is_as_given(name))
    if looks_for_slips:
        _check_query(local_data.train, name)
    labels.own_classes(data, name, local_data)
    for rows in local_data.parts:
        Schema(data.task, [], duration=data.duration).durations(rows)
    if not tasks.named(data.task).has_classes:
        local_data.train.numbers(name)
        if looks_for_slips:
            _check_codes(local_data.train, name)
    if data.duration and not (is_dealt or data.is_as_given(data.duration)):
        _check_query(local_data.train, data.duration)


def _check_codes(rows: Rows, name: str) -> None:
    """Refuse a column of numbers or dates in which some stand for a missing value."""
    find = refusals.in_dates if rows.holds_dates(name) else refusals.in_numbers
    if coded := find(rows, name):
        raise refusals.error(rows, name, coded, f"add {name!r} to data.as_given")


def _check_query(rows: Rows, name: str) -> None:
    """Refuse a column that the party's query has likely made wrong."""
    ProblemList(
        doubt.error for doubt in rows.doubts if name_key(name) in map(name_key, doubt.columns)
    ).raise_any()


def row_numbers(data: Data, rows: Rows, names: Iterable[str]) -> list[str]:
    """Name those of the columns that only number the rows, and that the job does not ask for."""
    asked_for = set(map(name_key, (*(data.features or ()), *data.named_as_text, *data.categories)))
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


def may_number_rows(name: str) -> bool:
    """Say whether a column's name is that of one which may only number the rows."""
    return bool(_SAVED_INDEX.fullmatch(name_key(name)) or _LIKE_AN_ID.fullmatch(name))


def _numbers_the_rows(name: str, numbers: Doubles) -> bool:
    """Say whether a column is a row number or an id, from which a model would only memorise."""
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
    codes, spellings = rows.spellings(name)
    written = sorted(spellings[code] for code in np.unique(codes[codes >= 0]))
    cases = " ".join(f"when {literal(one)} then {FILL_IN}" for one in written[:_MOST_CASES])
    column = f"{quoted(name)}::varchar"
    fix = rows.reading.recoding(name, f"case {column} {cases} else {column} end")
    elsewhere = f", and {whose} {listing(theirs)}" if theirs else f", which {whose}"
    return Fixable(
        f"{rows.source}: column {name!r} has {listing(own)}{elsewhere}. If they mean the same, "
        f"recode them in the local file, with {fix}. For each {FILL_IN}, write the others' value "
        f"in quotes. If they really differ, add {name!r} to data.as_given.",
        fix,
    )
