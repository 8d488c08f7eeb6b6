"""Some words only look like categories: dates, amounts with a unit, and other marked digits."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from hanse.core.arrays import Array
from hanse.data import dates

Lookalike = Literal["dates", "amounts", "figures", "codes"]
"""Both "figures" and "codes" are mostly digits. Figures, such as times of day, have many values and
start with no letter. Any others are codes, which may well be categories."""

_MOSTLY = 0.8  # A few cells may say "unknown", and the column is still of this kind.
_JUDGED_WORDS = 500  # The commonest words stand for the column.
_FEWEST_AMOUNTS = 3  # "36 months" and "60 months" lose nothing as two categories.
_MOST_GRADES = 5  # Stages and grades, such as 1a and 2b, have no more numbers than this.
_MANY = 20  # A column with so many values is seldom one of bands or grades.

_CURRENCY = r"[A-Z]{3}\s|[A-Z]{0,2}\$|Rs\.?|kr\.?|Fr\.|[^\w\s(+-]"
_AMOUNT = re.compile(
    rf"[-+(]?(?P<before>{_CURRENCY})?\s*[-+(]?(?P<number>[.,]?\d(?:[\d.,' ]*\d)?)"
    r"(?P<after>\s*[^\d\s][^\d]{0,11}[23]?)?"
)
_ORDINAL = re.compile(r"st|nd|rd|th|e|er|\.|[\u00ba\u00aa]", re.IGNORECASE)


def judge(words: Sequence[str], counts: Array) -> tuple[Lookalike, str] | None:
    """Say what a column's words look like, with an example, given how many cells have each."""
    commonest = np.argsort(-counts, kind="stable")[:_JUDGED_WORDS]
    judged = [words[at] for at in commonest]
    shares = counts[commonest] / counts[commonest].sum()

    def if_most(test: Callable[[str], object]) -> list[str]:
        """Give the words that pass a test if most cells have one of them, and otherwise none."""
        passes = [bool(test(word)) for word in judged]
        passing = [word for word, passed in zip(judged, passes, strict=True) if passed]
        return passing if shares[passes].sum() >= _MOSTLY else []

    if found := if_most(dates.looks_like_one):
        return "dates", found[0]
    if (found := if_most(_amount)) and _are_quantities(found):
        return "amounts", found[0]
    if len(found := if_most(_is_mostly_digits)) >= _FEWEST_AMOUNTS:
        are_figures = len(found) >= _MANY and not any(word[0].isalpha() for word in found)
        return "figures" if are_figures else "codes", found[0]
    return None


def _amount(word: str) -> re.Match[str] | None:
    found = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", word))
    is_ordinal = found and _ORDINAL.fullmatch(found["after"] or "")
    return None if is_ordinal else found


def _are_quantities(words: Sequence[str]) -> bool:
    """Tell amounts from grades such as 2b, whose letter follows one of a few whole numbers."""
    amounts = list(filter(None, map(_amount, words)))
    numbers = {amount["number"] for amount in amounts}
    are_grades = all(re.fullmatch(r"\d+[A-Za-z+]{1,2}", word) for word in words)
    has_one_unit = len({amount["after"] for amount in amounts}) == 1
    if are_grades and not has_one_unit:
        return len(numbers) > _MOST_GRADES
    return len(numbers) >= _FEWEST_AMOUNTS


def _is_mostly_digits(word: str) -> bool:
    return sum(map(str.isdigit, word)) > sum(map(str.isalpha, word)) or bool(_amount(word))
