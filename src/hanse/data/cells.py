"""Decide, for each column as a whole, which cells are numbers, words or missing."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array, Doubles
from hanse.data.text import spell

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a")

_EXPONENT = r"([eE][+-]?\d+)?"
_PATTERNS = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}$",
}
_GROUPING = {".": "[, ']", ",": "[. ']"}


@dataclass(frozen=True)
class Cells:
    """Holds a column in which each cell is a number, a word, or neither and so missing."""

    numbers: Doubles  # A cell with no number has NaN.
    codes: Array  # Each is an index into `words`, or -1.
    words: tuple[str, ...] = ()
    doubt: str | None = None
    """This is a cell whose value depends on a decimal mark that nothing settles."""

    def take(self, rows: Array) -> "Cells":
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])


def as_text(column: pa.Array) -> pa.Array:
    """Give a column of any type as trimmed text, in which a missing cell is empty."""
    if pa.types.is_dictionary(column.type):
        distinct, places = _distinct(column)
        return as_text(distinct).take(places)
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        column = pa.array([str(cell) if cell else None for cell in column.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def as_ids(column: pa.Array) -> Array:
    """Give a column as ids, which are text.

    One blank turns a data frame's whole numbers into floats, which would print with an exponent.
    """
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        exact = np.spacing(np.abs(numbers)) <= 1
        spelt = [spell(n) if whole else f"{n:e}" for n, whole in zip(numbers, exact, strict=True)]
        column = pa.array(spelt, mask=np.isnan(numbers))
    ids: Array = as_text(column).to_numpy(zero_copy_only=False)
    return ids


def classify(columns: Mapping[str, pa.Array], decimal: str | None) -> dict[str, Cells]:
    """Sort the cells of each column into numbers, words and missing ones.

    `decimal` settles columns such as `1,234`. Without it, the file's other columns may.
    """
    indexed = {
        name: _distinct(column)
        for name, column in columns.items()
        if pa.types.is_dictionary(column.type)
    }
    columns = {**columns, **{name: distinct for name, (distinct, _) in indexed.items()}}
    columns = {name: _seconds_for_durations(column) for name, column in columns.items()}
    numeric = {name for name, column in columns.items() if _is_numeric(column.type)}
    text = {name: as_text(column) for name, column in columns.items() if name not in numeric}
    commas = any(pc.any(pc.match_substring(column, ",")).as_py() for column in text.values())
    readings = {
        name: {mark: _read_numbers(column, mark) for mark in (".," if commas else ".")}
        for name, column in text.items()
    }
    best_marks = {name: _best_marks(readings[name]) for name in text}
    proven = {marks for marks in best_marks.values() if len(marks) == 1}

    result = {}
    for name, column in columns.items():
        if name in numeric:
            numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            result[name] = Cells(numbers, np.full(len(column), -1, np.int32))
            continue
        mark = best_marks[name][0]
        doubt = None
        if len(best_marks[name]) == 2:
            mark, doubt = _settle(text[name], readings[name], decimal, proven)
        result[name] = _with_words(text[name], readings[name][mark], doubt)
    return result | {name: result[name].take(places) for name, (_, places) in indexed.items()}


def _distinct(column: pa.DictionaryArray) -> tuple[pa.Array, Array]:
    """Give the values in the order that they first occur, and each row's place among them."""
    used = column.indices.dictionary_encode(null_encoding="encode")
    return column.dictionary.take(used.dictionary), used.indices.to_numpy()


def _seconds_for_durations(column: pa.Array) -> pa.Array:
    """Turn durations into seconds, since two parties may store theirs in different units."""
    if not pa.types.is_duration(column.type):
        return column
    return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))


def _is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _read_numbers(text: pa.Array, mark: str) -> Doubles:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    plain = pc.if_else(pc.match_substring_regex(text, _PATTERNS[mark]), text, None)
    plain = pc.replace_substring(pc.replace_substring_regex(plain, _GROUPING[mark], ""), ",", ".")
    numbers: Doubles = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers


def _best_marks(readings: Mapping[str, Doubles]) -> str:
    """Give the decimal marks under which the most cells are numbers."""
    unread = {mark: np.isnan(numbers).sum() for mark, numbers in readings.items()}
    return "".join(mark for mark in unread if unread[mark] == min(unread.values()))


def _settle(
    text: pa.Array, readings: Mapping[str, Doubles], decimal: str | None, proven: set[str]
) -> tuple[str, str | None]:
    """Choose the mark of a column that can be read with both, and give any cell in doubt."""
    point, comma = readings["."], readings[","]
    differing = np.flatnonzero((point != comma) & ~(np.isnan(point) & np.isnan(comma)))
    if decimal or not len(differing):
        return decimal or ".", None
    cell: str = text[differing[0]].as_py()
    if proven == {"."} or ("," not in cell and not proven):
        return ".", None
    if proven == {","} and "," in cell:
        return ",", None
    return ".", cell


def _with_words(text: pa.Array, numbers: Doubles, doubt: str | None) -> Cells:
    missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING))
    coded = pc.if_else(pc.and_not(np.isnan(numbers), missing), text, None).dictionary_encode()
    words = tuple(unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist())
    return Cells(numbers, coded.indices.fill_null(-1).to_numpy(), words, doubt)
