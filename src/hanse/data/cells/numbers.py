"""Reads text as numbers, with a point or a comma for the decimal mark."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Doubles

_EXPONENT = r"([eE][+-]?\d+)?"
_PATTERNS = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$",
}
_GROUPING = {".": ", '", ",": ". '"}
_SAMPLE = 1000  # So many cells can show that a point is a decimal mark, and spare a second reading.
_ACCOUNTING_NEGATIVE = re.compile(r"\(\s*([\d.,' ]+?)\s*\)|([\d.,' ]+?)\s*-")
_ARABIC_MARKS = str.maketrans("\u066b\u066c", ". ")  # These are the decimal and thousands marks.


def read_under_each_mark(text: pa.Array) -> dict[str, Doubles]:
    """Read a column's numbers under each decimal mark that it might have."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    point = _read_numbers(text, ".")
    if not contains_comma(text):
        if not _has(text, "."):
            return {".": point, ",": point}
        only_by_point = ~np.isnan(point[:_SAMPLE]) & np.isnan(_read_numbers(text[:_SAMPLE], ","))
        if only_by_point.any():
            return {".": point}
    return {".": point, ",": _read_numbers(text, ",")}


def best_marks(readings: Mapping[str, Doubles]) -> str:
    """Give the decimal marks under which the most cells are numbers."""
    unread = {mark: np.isnan(numbers).sum() for mark, numbers in readings.items()}
    return "".join(mark for mark in unread if unread[mark] == min(unread.values()))


def in_plain_digits(word: str) -> str:
    """Respell a word with ASCII digits, and with any sign in front."""
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word) if word[-1] in "\uff09\uff0d" else word
        word = re.sub(r"\d", lambda digit: str(int(digit[0])), word).translate(_ARABIC_MARKS)
    negative = _ACCOUNTING_NEGATIVE.fullmatch(word)
    return f"-{negative[1] or negative[2]}" if negative else word


def contains_comma(text: pa.Array) -> bool:
    return _has(text, ",")


def _has(text: pa.Array, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())


def _plain_numbers(text: pa.Array) -> Doubles | None:
    """Read a column that has only blanks and numbers such as -1.5, which needs no pattern."""
    with suppress(pa.ArrowInvalid):
        text[:_SAMPLE].filter(pc.not_equal(text[:_SAMPLE], "")).cast(pa.float64())  # Fail early.
        is_blank = pc.equal(text, "")
        filled = pc.if_else(is_blank, None, text) if is_blank.true_count else text
        read = filled.cast(pa.float64())
        if pc.all(pc.is_finite(read)).as_py():  # Arrow reads the words inf and nan too.
            numbers: Doubles = read.to_numpy(zero_copy_only=False)
            return numbers
    return None


def _read_numbers(text: pa.Array, mark: str) -> Doubles:
    if mark == "." and (plain_numbers := _plain_numbers(text)) is not None:
        return plain_numbers
    plain = pc.if_else(pc.match_substring_regex(text, _PATTERNS[mark]), text, None)
    for grouping in _GROUPING[mark]:
        plain = pc.replace_substring(plain, grouping, "")
    if mark == ",":
        plain = pc.replace_substring(plain, ",", ".")
    numbers: Doubles = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers
