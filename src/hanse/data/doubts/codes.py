"""Finding values such as -999 and 9999-12-31, which systems write where a value is missing."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.data import dates

# Surveys tell "refused", "not known" and "not asked" apart by the last digit, or by 7s and 8s.
_POSITIVE = (
    99,
    *(777, 888, 996, 997, 998, 999),
    *(7777, 8888, 9996, 9997, 9998, 9999),
    *(77777, 88888, 99996, 99997, 99998, 99999),
    *(777777, 888888, 999996, 999997, 999998, 999999),
    *(7777777, 8888888, 9999996, 9999997, 9999998, 9999999),
    *(77777777, 88888888, 99999996, 99999997, 99999998, 99999999),
    *(777777777, 888888888, 999999996, 999999997, 999999998, 999999999),
    *(9999999996, 9999999997, 9999999998, 9999999999),
    *(99.9, 999.9, 9999.9),
)
_NEGATIVE = (-9, -98, *(-code for code in _POSITIVE))
_CODES = np.array([*_POSITIVE, *_NEGATIVE], float)
_CODES = np.union1d(_CODES, _CODES.astype(np.float32))
_SMALL_NEGATIVES = range(-8, 0)  # These are codes only beside a surer one: -1 alone is often real.
_MOST_NEGATIVES = 3  # More different values below zero are measurements.

_FEWEST_OTHERS = 10
_FAR = 5  # A code lies so many times the other values' range away from them.
_FAR_FROM_SPARSE = 100  # Amounts that are mostly zero have long tails, and may be capped at 99999.
_MOST_TIERS = 7  # A price list has no more values than this.
_LONGEST_SCALE = 20  # The answers to a question are numbered no higher than this.
_LEAST_LONE_CODE = 999  # A column that is all 99 may be the number of a site.
_SAMPLE = 1000
_FIRST_REAL_DAY = dates.day_number(date(2, 1, 1))
_LAST_REAL_DAY = dates.day_number(date(9000, 1, 1))


def among(numbers: Doubles, labelled: Sequence[float] = ()) -> list[float]:
    """Find the values in a column that are surely codes for a missing value.

    `labelled` are those to which the file itself gives a label such as "refused".
    """
    if not labelled and not _may_have_codes(numbers):
        return []
    known = numbers[~np.isnan(numbers)]
    values, counts = np.unique(known, return_counts=True)
    is_labelled = np.isin(values, labelled)
    is_code = np.isin(values, _CODES) | is_labelled
    if is_code.all():
        is_sure = (values < 0) | (values >= _LEAST_LONE_CODE)
        is_found = is_labelled | (is_sure.all() and len(known) >= _FEWEST_OTHERS)
    else:
        is_outside = (values < 0) | (values > values[~is_code].max())
        is_found = is_labelled & is_outside & (values[~is_code].min() >= 0)
        if counts[~is_code].sum() >= _FEWEST_OTHERS and (~is_code).sum() > 1:
            is_found |= is_code & _is_far(values, known[~np.isin(known, values[is_code])])
            is_found |= _is_lone_negative(values, counts, is_code)
    found: list[float] = values[is_found].tolist()
    return found


def likely(numbers: Doubles) -> list[float]:
    """Give those of the numbers that are often codes, as 64-bit or as 32-bit floats."""
    found: list[float] = np.unique(numbers[np.isin(numbers, _CODES)]).tolist()
    return found


def is_no_real_day(days: Doubles) -> Array:
    """Mark the days of the years 1 and 9999 or so, which stand for "unknown" or "not yet"."""
    is_far: Array = (days < _FIRST_REAL_DAY) | (days >= _LAST_REAL_DAY)
    return is_far


def _may_have_codes(numbers: Doubles) -> bool:
    """Rule most columns out without sorting them. A code is the lowest value or the highest."""
    low = np.fmin.reduce(numbers, initial=np.nan)
    high = np.fmax.reduce(numbers, initial=np.nan)
    if low < 0 and low in _CODES:
        return True
    if high not in _CODES:
        return False
    first = numbers[:_SAMPLE]
    others = first[(first >= 0) & ~np.isin(first, _CODES)]
    return not len(others) or bool(high > others.max() + _FAR * np.ptp(others))


def _is_far(values: Doubles, others: Doubles) -> Array:
    """Mark the values that lie far beyond the others."""
    distinct = np.unique(others)
    low, high = distinct[0], distinct[-1]
    is_sparse = np.median(others) == 0 and len(distinct) > 2
    reach = (high - low) * (_FAR_FROM_SPARSE if is_sparse else _FAR)
    is_above = (values > high + reach) & (not _are_tiers(distinct))
    is_far: Array = is_above | (values < low - reach)
    return is_far


def _are_tiers(distinct: Doubles) -> bool:
    """Say whether values are like a list of prices, in which 999 may be the dearest."""
    are_uneven = len(np.unique(np.diff(distinct))) > 1
    return bool(len(distinct) <= _MOST_TIERS and distinct[-1] > _LONGEST_SCALE and are_uneven)


def _is_lone_negative(values: Doubles, counts: Array, is_code: Array) -> Array:
    """Mark the values below zero, if they are a repeated code and perhaps -1 or -2 beside it."""
    is_negative = values < 0
    is_repeated_code = is_negative & is_code & (counts > 1)
    is_beside = is_negative & ~is_code
    if not is_beside.any():
        lone: Array = is_repeated_code
        return lone
    stand_apart = (counts[is_beside] > 1).all() or not ((values >= 0) & (values <= 1)).any()
    are_codes = (
        is_repeated_code.any()
        and is_negative.sum() <= _MOST_NEGATIVES
        and np.isin(values[is_beside], _SMALL_NEGATIVES).all()
        and not is_negative.all()
        and stand_apart
    )
    return is_negative & bool(are_codes)
