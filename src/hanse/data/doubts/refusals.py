"""Refusing a column in which a code stands for a missing value."""

from typing import NamedTuple

import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import Fixable
from hanse.core.words import name_key
from hanse.data.doubts import codes
from hanse.data.exports import Mark
from hanse.data.rows import Rows


class Coded(NamedTuple):
    """Holds the codes that a column has, and marks the rows that have one."""

    marks: list[Mark]
    is_code: Array
    contrast: str = ""
    """This says where the other values lie."""


def in_numbers(rows: Rows, name: str) -> Coded | None:
    """Find the codes in a column of numbers."""
    numbers = rows.numbers(name)
    found = codes.among(numbers, rows.labelled_codes.get(name_key(name), ()))
    if not found:
        return None
    is_code = np.isin(numbers, found)
    others = numbers[~is_code & ~np.isnan(numbers)]
    contrast = ", and no other value"
    if len(others):
        contrast = f", and otherwise lies between {others.min():g} and {others.max():g}"
    return Coded([int(one) if one % 1 == 0 else round(one, 1) for one in found], is_code, contrast)


def in_dates(rows: Rows, name: str) -> Coded | None:
    """Find the codes in a column of dates."""
    is_code = codes.is_no_real_day(rows.days(name))
    return Coded([*rows.take(is_code).categories(name)[1]], is_code) if is_code.any() else None


def error(rows: Rows, name: str, coded: Coded, if_real: str) -> Fixable:
    """Make the error for a column's codes. `if_real` says what to do if they are real values."""
    fix = rows.reading.marking(name, coded.marks)
    return Fixable(
        f"{rows.source}: column {name!r} has {' and '.join(map(str, coded.marks))} in "
        f"{coded.is_code.sum():,} of its rows{coded.contrast}. If that is a code for a missing "
        f"value, set {fix}. If it is real, {if_real}.",
        fix,
    )
