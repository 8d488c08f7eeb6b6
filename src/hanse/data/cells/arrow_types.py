"""Turns columns of Arrow's many types into plain text or plain numbers."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array

_DAYS_A_MONTH = 365.25 / 12
_NANOSECONDS_A_DAY = 86_400 * 10**9


def as_text(column: pa.Array) -> pa.Array:
    """Give a column of any type as trimmed text, in which a missing cell is empty."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        distinct, places = distinct_values(column)
        return as_text(distinct).take(places)
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return as_text(column.storage)
    if isinstance(kind, pa.UuidType) or pa.types.is_nested(kind) or _is_binary(kind):
        column = pa.array(list(map(_spelled, column.to_pylist())), pa.string())
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)


def spans_as_numbers(column: pa.Array) -> pa.Array:
    """Give a duration as seconds, whatever unit it is stored in, and an SQL interval as days."""
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_interval(column.type):
        spans = [span or (np.nan,) * 3 for span in column.to_pylist()]
        months, days, nanoseconds = np.array(spans, float).reshape(-1, 3).T
        return pa.array(months * _DAYS_A_MONTH + days + nanoseconds / _NANOSECONDS_A_DAY)
    return column


def distinct_values(column: pa.DictionaryArray) -> tuple[pa.Array, Array]:
    """Give the values in the order that they first occur, and each row's place among them."""
    used = column.indices.dictionary_encode(null_encoding="encode")
    return column.dictionary.take(used.dictionary), used.indices.to_numpy()


def _is_binary(kind: pa.DataType) -> bool:
    types = pa.types
    tests = types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view
    return any(test(kind) for test in tests)


def _spelled(cell: object) -> str | None:
    """Write a cell that Arrow has no text for. Bytes that are no text are written in hex."""
    if isinstance(cell, bytes):
        text = cell.rstrip(b"\0").decode(errors="replace")  # A fixed width is filled with zeros.
        is_text = text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
        return text if is_text else cell.hex()
    return str(cell) if cell or isinstance(cell, UUID) else None
