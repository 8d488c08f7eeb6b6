"""Reading dates as days since 1970. The order of day and month is never guessed."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import numpy as np

from hanse.core.arrays import Doubles
from hanse.data.exports import DateOrder

EPOCH = datetime(1970, 1, 1)

# These are fixed, since `calendar` and `strptime` follow the machine's locale.
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_GAP = r"(?:[-/.,\s\u5e74\u6708\ub144\uc6d4]+)"  # The four signs are CJK for year and month.
_TIME = (
    r"(?:[T\s,:]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?)?"
)
_END = rf"[.\u65e5\uc77c]?{_TIME}"  # These two signs are CJK for day.
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}{_GAP}(?P<month>\d{{1,2}}){_GAP}{_DAY}{_END}",
        rf"{_YEAR}(?:[-/]|\u5e74|\ub144\s*)(?P<month>\d{{1,2}})[\u6708\uc6d4]?",
        rf"(?P<first>\d{{1,2}}){_GAP}(?P<middle>\d{{1,2}}){_GAP}{_YEAR}{_END}",
        rf"{_DAY}{_GAP}?{_NAME}{_GAP}?{_YEAR}{_END}",
        rf"{_NAME}{_GAP}(?:{_DAY}{_GAP})?{_YEAR}{_END}",
    )
]
_LOOSE = re.compile(r"\d{1,4}[-/. ]+(\d{1,2}|[^\W\d]{3,9})[-/. ]+\d{1,4}([ T]\d.*)?")


class NoDate(ValueError):
    """The word at this place is no date."""

    def __init__(self, place: int) -> None:
        self.place = place


class OrderUnknown(NoDate):
    """The word at this place is one date if the day comes first, and another if the month does."""


def looks_like_one(word: str) -> bool:
    """Say whether a word is written like a date, even if it cannot be read as one."""
    return bool(_LOOSE.fullmatch(unicodedata.normalize("NFKC", word))) or has_known_form(word)


def has_known_form(word: str) -> bool:
    """Say whether a word is in a form that `days` reads, whether or not there is such a day."""
    with suppress(ValueError):
        if "-" in word and datetime.fromisoformat(word):  # Eight bare digits may be any number.
            return True
    plain = unicodedata.normalize("NFKC", word)
    return any(form.fullmatch(plain) for form in _FORMS)


def days(words: Sequence[str], order: DateOrder | None) -> Doubles:
    """Read a column's dates. Without an `order`, it is the only one under which all are dates."""
    first = _read_all(words, order or "dmy")
    if not order:
        second = _read_all(words, "mdy")
        if np.isnan(second).sum() < np.isnan(first).sum():
            first = second
        elif not np.isnan(second).any() and (first != second).any():
            raise OrderUnknown(int((first != second).argmax()))
    if np.isnan(first).any():
        raise NoDate(int(np.isnan(first).argmax()))
    return first


def day_number(moment: date) -> float:
    """Count the days from 1970 to a date, or to a moment. One with a time zone counts in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return (moment - EPOCH) / timedelta(days=1)


def written(day: float) -> str:
    """Write a day's number as an ISO date."""
    return (EPOCH + timedelta(days=day)).date().isoformat()


def _read_all(words: Sequence[str], order: DateOrder) -> Doubles:
    return np.array([_read(word, order) for word in words], float)


def _read(word: str, order: DateOrder) -> float:
    """Read one date, or give NaN."""
    with suppress(ValueError, OverflowError):
        return day_number(datetime.fromisoformat(word))
    plain = unicodedata.normalize("NFKC", word)
    found = next(filter(None, (form.fullmatch(plain) for form in _FORMS)), None)
    if not found:
        return np.nan
    parts = {key: text for key, text in found.groupdict().items() if text}
    day, month = parts.get("day", "1"), parts.get("month", "")
    if "name" in parts:
        month = str(_MONTHS.index(parts["name"].lower()) + 1)
    if "first" in parts:
        pair = parts["first"], parts["middle"]
        day, month = pair if order == "dmy" else reversed(pair)
    hour = int(parts.get("hour", 0))
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    try:
        moment = datetime(
            int(parts["year"]), int(month), int(day), hour, int(parts.get("minute", 0))
        )
    except ValueError:
        return np.nan
    return day_number(moment + timedelta(seconds=float(parts.get("second", 0))))
