"""Ids are text. An id of several columns is their cells, with a control character between them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array
from hanse.core.errors import listing
from hanse.data.cells import MISSING, as_text
from hanse.data.exports import Mark
from hanse.data.text import spell, value_order

if TYPE_CHECKING:
    from hanse.data.rows import Rows

SEPARATOR = "\x1f"  # This is ASCII's unit separator.
ROUNDED = re.compile(rf"(?:\A|{SEPARATOR})(\d(?:\.\d+)?[eE]\+\d\d)(?:{SEPARATOR}|\Z)")
"""This finds an id, or a part of one, that has been through a float and lost digits."""
_MARKS = frozenset({*MISSING, "none", "<na>", r"\n", "-", "."})
"""Databases, data frames and statistics packages write these for a missing value, in any case."""


def of_columns(columns: Sequence[pa.Array], marks: Sequence[Sequence[Mark]]) -> Array:
    """Give each row's id, which is blank if any of its cells is blank or marked as missing."""
    parts = [_without(_as_ids(one), some) for one, some in zip(columns, marks, strict=True)]
    if len(parts) > 1:
        # With a separator inside a cell, two different ids could be the same text.
        parts = [
            pc.replace_substring(part, SEPARATOR, "\N{SYMBOL FOR UNIT SEPARATOR}") for part in parts
        ]
    joined = pc.binary_join_element_wise(*parts, SEPARATOR).fill_null("")
    ids: Array = joined.to_numpy(zero_copy_only=False)
    return ids


def as_columns(names: Sequence[str], ids: Array | None) -> dict[str, Array]:
    """Give ids as the columns that they came from. Without names or ids, there are none."""
    if ids is None or not names:
        return {}
    if len(names) == 1:
        return {names[0]: ids}
    blank = [""] * len(names)
    cells = [one.split(SEPARATOR) if one else blank for one in ids.tolist()]
    return dict(zip(names, np.array(cells, object).reshape(-1, len(names)).T, strict=True))


def shown(one: str) -> str:
    """Write an id for people to read."""
    return one.replace(SEPARATOR, " / ")


def refuse_repeated_marks(rows: "Rows", ids: list[str]) -> None:
    """Refuse an id that is on several of these rows, if any cell of it marks a missing value."""
    for one, count in Counter(ids).items():
        if count > 1 and not _MARKS.isdisjoint(one.lower().split(SEPARATOR)):
            raise rows.fault(
                ids.index(one),
                f"the id {listing([shown(one)])} is on {count:,} rows, and looks like a mark for a "
                "missing value. All of them would be joined to the same row of another party. "
                f"Fill their ids in, or leave them out in {rows.reading.key('query')}. If it is a "
                "real id, have every party's query give it another spelling.",
            )


def _as_ids(column: pa.Array) -> pa.Array:
    """Write a column as text, with whole numbers as integers whatever type they are stored in.

    One blank turns a data frame's whole numbers into floats, and warehouses store them as decimals.
    """
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        exact = np.spacing(np.abs(numbers)) <= 1
        spelt = [spell(n) if whole else f"{n:e}" for n, whole in zip(numbers, exact, strict=True)]
        column = pa.array(spelt, mask=np.isnan(numbers))
    elif pa.types.is_decimal(column.type) and column.type.scale:
        # Arrow would write a small decimal, such as zero, with an exponent.
        spelt = [f"{cell:f}" if cell is not None else "" for cell in column.to_pylist()]
        column = pc.replace_substring_regex(pa.array(spelt), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    return as_text(column)


def _without(ids: pa.Array, marks: Sequence[Mark]) -> pa.Array:
    """Make blank ids null. A mark that is a number is passed over, since 999 can be an id."""
    words = [str(mark).strip() for mark in marks if value_order(str(mark))[0]]
    return pc.if_else(pc.is_in(ids, pa.array(["", *words])), None, ids)
