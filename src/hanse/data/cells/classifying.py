"""Decides, for each column as a whole, which cells are numbers, words or missing."""

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array, Doubles
from hanse.data.cells.arrow_types import as_text, distinct_values, is_numeric, spans_as_numbers
from hanse.data.cells.column import Cells
from hanse.data.cells.numbers import (
    best_marks,
    contains_comma,
    in_plain_digits,
    read_under_each_mark,
)
from hanse.data.on_demand import ColumnMap
from hanse.data.spill import Spill

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a")


def classify(
    columns: Mapping[str, pa.Array],
    decimal: str | None,
    may_group_by_points: bool = False,
    spill: Spill | None = None,
) -> Mapping[str, Cells]:
    """Sort the cells of each column into numbers, words and missing ones, a column at a time.

    `decimal` settles columns such as `1,234`. Without it, the file's other columns may. With
    `may_group_by_points`, a column such as `1.234` needs settling too.
    """
    spill = spill or Spill()
    # The first pass keeps the columns that need no settling, and finds which marks they prove.
    kept: dict[str, Callable[[], Cells]] = {}
    proven: set[str] = set()
    either_mark = []
    has_comma = False
    for name in columns:
        column = _Column(columns[name])
        has_comma = has_comma or (decimal == "," and column.has_comma)
        if len(column.marks) == 1:
            proven.add(column.marks)
        elif column.marks:
            either_mark.append(name)
        if not column.depends_on_mark:
            kept[name] = column.cells(column.marks[:1] or None).kept_in(spill)
        del column  # The next column needs its room.

    if decimal == "," and proven == {"."} and not has_comma:
        decimal = "."  # The job's mark is for other parties' files.
    of_file = decimal or (min(proven) if len(proven) == 1 else None)
    # The second pass reads the others again, now that the whole file's marks are known.
    for name in either_mark:
        if name not in kept:
            column = _Column(columns[name])
            mark, doubt = _settle(column, decimal, proven, may_group_by_points)
            kept[name] = replace(column.cells(mark), doubt=doubt).kept_in(spill)
        kept[name] = partial(_with_decimal, kept[name], of_file)
    if spill.has_used_disk:
        return ColumnMap({name: kept[name] for name in columns})
    return {name: kept[name]() for name in columns}


def with_other_spellings(cells: Cells) -> Cells:
    """Read words such as an accountant's `(12)`, or `\u0661\u0662`, as the numbers they spell.

    They are words until a number is asked for, since a column of categories may have them too.
    """
    respelled = list(map(in_plain_digits, cells.words))
    changed = [code for code, text in enumerate(respelled) if text != cells.words[code]]
    if changed:
        changed = np.intersect1d(changed, cells.used_words()[0]).tolist()
    if not changed:
        return cells
    text = pa.array([respelled[code] for code in changed])
    read = classify({"": text}, cells.decimal, may_group_by_points=not cells.decimal)[""]
    number_of_word = np.full(len(cells.words) + 1, np.nan)
    number_of_word[changed] = read.numbers
    found = number_of_word[cells.codes]
    is_found = ~np.isnan(found)
    return replace(
        cells,
        numbers=np.where(is_found, found, cells.numbers),
        codes=np.where(is_found, -1, cells.codes),
        doubt=cells.doubt or read.doubt,
    )


class _Column:
    """Holds one column's numbers under each decimal mark that it might have."""

    def __init__(self, column: pa.Array) -> None:
        self._places = None
        if pa.types.is_dictionary(column.type):
            column, self._places = distinct_values(column)
        column = spans_as_numbers(column)
        is_typed = is_numeric(column.type)
        self.values = column if is_typed else as_text(column)
        self.readings = {} if is_typed else read_under_each_mark(self.values)
        self.marks = best_marks(self.readings)
        """The most cells are numbers under these marks. A column that is typed needs none."""

    @property
    def has_comma(self) -> bool:
        return bool(self.marks) and contains_comma(self.values)

    @cached_property
    def differs(self) -> Array:
        """This marks the cells whose value depends on which decimal mark they are read with."""
        point, comma = self.readings["."], self.readings[","]
        return np.asarray((point != comma) & ~(np.isnan(point) & np.isnan(comma)))

    @property
    def depends_on_mark(self) -> bool:
        return len(self.marks) > 1 and bool(self.differs.any())

    def cells(self, mark: str | None) -> Cells:
        if mark:
            cells = replace(_with_words(self.values, self.readings[mark]), decimal=mark)
        else:
            numbers = self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            cells = Cells(numbers, _no_words(len(numbers)))
        return cells if self._places is None else cells.take(self._places)


def _with_decimal(fetch: Callable[[], Cells], decimal: str | None) -> Cells:
    return replace(fetch(), decimal=decimal)


def _no_words(rows: int) -> Array:
    return np.broadcast_to(np.int32(-1), rows)


def _settle(
    column: _Column, decimal: str | None, proven: set[str], may_group_by_points: bool
) -> tuple[str, str | None]:
    """Choose the decimal mark of an ambiguous column, and give a cell that stays in doubt."""
    if decimal:
        return decimal, None
    point, comma = column.readings["."], column.readings[","]
    differs = column.differs
    cell: str = column.values[int(differs.argmax())].as_py()
    if "," in cell:
        return (min(proven), None) if len(proven) == 1 else (".", cell)
    # Whoever writes 1.200 for 1.2 also writes 950.000 for 950, so the two together are suspect.
    has_bare_number = (~differs & (np.nan_to_num(point) != 0)).any()
    is_suspect = has_bare_number and (comma[differs] % 10 == 0).any()
    if proven == {"."} or not (proven or may_group_by_points or is_suspect):
        return ".", None
    return ".", cell


def _with_words(text: pa.Array, numbers: Doubles) -> Cells:
    """Make each cell that is no number a word, unless it spells a missing value."""
    is_other = np.isnan(numbers)
    if not is_other.any():
        return Cells(numbers, _no_words(len(text)))
    others = text.filter(is_other)
    is_missing = pc.is_in(pc.utf8_lower(others), pa.array(MISSING))
    coded = pc.if_else(is_missing, None, others).dictionary_encode()
    words = tuple(unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist())
    if not words:
        return Cells(numbers, _no_words(len(text)))
    if is_other.all():
        numbers = np.broadcast_to(numbers[0], len(text))
    codes = np.full(len(text), -1, np.int32)
    codes[is_other] = coded.indices.fill_null(-1).to_numpy()
    return Cells(numbers, codes, words)
