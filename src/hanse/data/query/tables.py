"""Giving a table's columns the types that a query needs.

A CSV file has no types. A column that the query computes with is given the type that its cells
have, and any other passes through as it was written.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.words import name_key
from hanse.data.cells import as_text, is_numeric, spans_as_numbers, with_other_spellings
from hanse.data.query.outline import Outline, Use
from hanse.data.reading import PartyReading
from hanse.data.rows import Rows
from hanse.data.sheet import Sheet

_MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True)
class Table:
    """One table of a query, both as our readers give it and as the query sees it."""

    sheet: Sheet
    rows: Rows | None
    """This is `None` if the table has no rows."""
    columns: dict[str, pa.Array]
    computed: list[str]
    """The query computes with these columns, which are neither ids nor taken as text."""

    @classmethod
    def of(cls, sheet: Sheet, reading: PartyReading, outline: Outline) -> Self:
        """Type a sheet's columns, with a null for each missing value that the query can meet."""
        cells = zip(sheet.names, sheet.cells, strict=True)
        columns = {name.strip(): _known_to_sql(column) for name, column in cells if name.strip()}
        if not len(sheet.lines):
            return cls(sheet, None, columns, [])
        plain = replace(reading, needs=(), id=None, text=None, features=None, dates=(), weight=None)
        rows = Rows.from_sheet(sheet, replace(plain, is_before_query=True))
        ids = outline.behind(map(name_key, reading.id_columns))
        computed = []
        for name, column in columns.items():
            uses = outline.uses_of(name_key(name))
            is_id = name_key(name) in ids
            if uses:
                column = _with_nulls(rows, name, column, is_id)
            if uses - {Use.PASSED} and Use.TEXT not in uses and not is_id:
                computed.append(name)
                if is_text(column.type):
                    column = _of_its_own_type(rows, name, column, uses, sheet)
            elif pa.types.is_duration(column.type):
                column = spans_as_numbers(column)  # It would come back as an interval, so as days.
            columns[name] = column
        return cls(sheet, rows, columns, computed)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _known_to_sql(column: pa.Array) -> pa.Array:
    """Convert the types that DuckDB lacks. It would refuse the whole table for one of them."""
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if pa.types.is_decimal256(column.type):
        return column.cast(pa.string())
    return column


def _with_nulls(rows: Rows, name: str, column: pa.Array, is_id: bool) -> pa.Array:
    """Make the missing cells null. An id is missing only if blank, since 999 and NA can be ids."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not (is_numeric(column.type) or is_text(column.type) or is_date(column.type)):
        return column
    is_missing = rows.cells[name_key(name)].is_missing()
    if is_id:
        is_missing &= pc.utf8_length(as_text(column)).to_numpy() == 0
    return pc.if_else(is_missing, None, as_text(column) if is_text(column.type) else column)


def _of_its_own_type(
    rows: Rows, name: str, text: pa.Array, uses: set[Use], sheet: Sheet
) -> pa.Array:
    """Give a column of text as numbers or dates, if all of its cells are."""
    cells = with_other_spellings(rows.cells[name_key(name)])
    if (cells.codes >= 0).any():
        kind, _ = rows.lookalike(name) or (None, "")
        return _as_dates(rows.days(name)) if kind == "dates" else text
    if Use.ARITHMETIC not in uses:
        is_declared_text = sheet.is_typed and name not in sheet.untyped
        has_leading_zero = pc.any(pc.match_substring_regex(text, r"^0\d")).as_py()
        if has_leading_zero or (is_declared_text and Use.RANKED not in uses):
            return text
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    numbers = rows.numbers(name)
    is_long_id = pc.any(pc.match_substring_regex(text, r"^\d{16,}$")).as_py()
    return text if is_long_id else pa.array(numbers, from_pandas=True)


def _as_dates(days: np.ndarray) -> pa.Array:
    is_missing = np.isnan(days)
    known = np.nan_to_num(days)
    if not (known % 1).any():
        return pa.array(known.astype(np.int32), pa.date32(), mask=is_missing)
    microseconds = np.rint(known * _MICROSECONDS_A_DAY).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us"), mask=is_missing)
