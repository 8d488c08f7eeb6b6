"""Ids are text. An id of several columns is their cells, with a control character between them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array, Integers, slices
from hanse.core.errors import listing
from hanse.data.cells import MISSING, as_text
from hanse.data.exports import Mark
from hanse.data.text import is_number, spell

if TYPE_CHECKING:
    from hanse.data.rows import Rows

SEPARATOR = "\x1f"  # This is ASCII's unit separator.
ROUNDED = re.compile(rf"(?:\A|{SEPARATOR})(\d(?:\.\d+)?[eE]\+\d\d)(?:{SEPARATOR}|\Z)")
"""This finds an id, or a part of one, that has been through a float and lost digits."""
_MARKS = frozenset({*MISSING, "none", "<na>", r"\n", "-", "."})
"""Databases, data frames and statistics packages write these for a missing value, in any case."""
_IDS_AT_ONCE = 2**16  # No more ids than this are made Python strings at once.


class Ids(Sequence[str]):
    """Holds ids as one Arrow array, which takes a fifth of the memory of Python's strings."""

    def __init__(self, ids: Iterable[str] | pa.Array) -> None:
        is_arrow = isinstance(ids, pa.Array)
        self.text: pa.Array = pa.array(ids if is_arrow else list(ids), pa.large_string())

    @classmethod
    def of_columns(cls, columns: Sequence[pa.Array], marks: Sequence[Sequence[Mark]]) -> Self:
        """Give each row's id, which is blank if any of its cells is blank or marked as missing."""
        pieces = (
            _joined([column[rows] for column in columns], marks)
            for rows in slices(len(columns[0]), _IDS_AT_ONCE)
        )
        return cls(pa.concat_arrays([piece.cast(pa.large_string()) for piece in pieces]))

    def __len__(self) -> int:
        return len(self.text)

    @overload
    def __getitem__(self, rows: int) -> str: ...
    @overload
    def __getitem__(self, rows: slice | Array) -> "Ids": ...
    def __getitem__(self, rows: Any) -> "str | Ids":
        if isinstance(rows, np.ndarray):
            return Ids(self.text.filter(rows) if rows.dtype == bool else self.text.take(rows))
        return Ids(self.text[rows]) if isinstance(rows, slice) else str(self.text[rows].as_py())

    def __iter__(self) -> Iterator[str]:
        return (one for piece in self.pieces() for one in piece)

    def tolist(self) -> list[str]:
        return list(self)

    def pieces(self) -> Iterator[list[str]]:
        """Yield the ids as Python's strings, a bounded number at a time."""
        for rows in slices(len(self), _IDS_AT_ONCE):
            yield self.text[rows].to_numpy(zero_copy_only=False).tolist()

    def hash_into(self, hashed: Any) -> None:
        """Update a hash with the ids, spelled as Python's `ascii` spells a list."""
        for number, piece in enumerate(self.pieces()):
            hashed.update(f"{', ' if number else '['}{ascii(piece)[1:-1]}".encode())
        hashed.update(b"]")

    def composed(self) -> "Ids":
        """Give the ids with their accents composed, which is how they are compared."""
        return self if self._composed is None else self._composed

    @cached_property
    def _composed(self) -> "Ids | None":
        """These are the ids in NFC, or None if that changes none of them."""
        if not pc.string_is_ascii(self.text).false_count:
            return None
        pieces = ([unicodedata.normalize("NFC", one) for one in some] for some in self.pieces())
        text = pa.concat_arrays([pa.array(piece, pa.large_string()) for piece in pieces])
        return None if text.equals(self.text) else Ids(text)

    def is_blank(self) -> Array:
        return np.asarray(pc.equal(self.text, ""))

    def is_among(self, others: "Ids") -> Array:
        return np.asarray(pc.is_in(self.text, others.text))

    def order(self) -> Integers:
        """Give the positions that sort the ids as Python does. Equal ones keep their order."""
        return np.asarray(pc.array_sort_indices(self.text), np.int64)

    def groups(self) -> Integers:
        """Number the ids in the order that they first occur. Each blank has a number of its own."""
        return np.arange(len(self)) if self._repeated is None else self._repeated

    @property
    def has_repeats(self) -> bool:
        """Say whether any id that is not blank occurs twice."""
        return self._repeated is not None

    @cached_property
    def _repeated(self) -> Integers | None:
        """These are the `groups`, or None if each row is a group of its own."""
        codes = self.text.dictionary_encode().indices.to_numpy()
        is_new = _is_first(codes)
        is_blank = self.is_blank()
        if (is_new | is_blank).all():
            return None
        numbers = np.cumsum(is_new | is_blank) - 1
        return np.asarray(np.where(is_blank, numbers, numbers[is_new][codes]))

    def is_first(self) -> Array:
        """Mark the first row of each of the `groups`."""
        return _is_first(self.groups())

    def distinct(self) -> "Ids":
        """Give each id once, in the order of the `groups`."""
        return self[self.is_first()] if self.has_repeats else self


def _is_first(numbers: Array) -> Array:
    """Mark where each number first occurs, among numbers that first occur in rising order."""
    return np.asarray(np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0)


def _joined(columns: Sequence[pa.Array], marks: Sequence[Sequence[Mark]]) -> pa.Array:
    parts = [_without(_as_ids(one), some) for one, some in zip(columns, marks, strict=True)]
    if len(parts) > 1:
        # With a separator inside a cell, two different ids could be the same text.
        parts = [
            pc.replace_substring(part, SEPARATOR, "\N{SYMBOL FOR UNIT SEPARATOR}") for part in parts
        ]
    return pc.binary_join_element_wise(*parts, SEPARATOR).fill_null("")


def as_columns(names: Sequence[str], ids: Ids | None) -> dict[str, Array]:
    """Give ids as the columns that they came from. Without names or ids, there are none."""
    if ids is None or not names:
        return {}
    if len(names) == 1:
        return {names[0]: ids.text.to_numpy(zero_copy_only=False)}
    blank = [""] * len(names)
    cells = [one.split(SEPARATOR) if one else blank for one in ids]
    return dict(zip(names, np.array(cells, object).reshape(-1, len(names)).T, strict=True))


def shown(one: str) -> str:
    """Write an id for people to read."""
    return one.replace(SEPARATOR, " / ")


def refuse_repeated_marks(rows: "Rows", ids: Ids) -> None:
    """Refuse an id that is on several of these rows, if any cell of it marks a missing value."""
    if not ids.has_repeats:
        return
    counts = np.bincount(ids.groups())
    first_rows = np.flatnonzero(ids.is_first())[counts > 1]
    for one, row, count in zip(ids[first_rows], first_rows, counts[counts > 1], strict=True):
        if not _MARKS.isdisjoint(one.lower().split(SEPARATOR)):
            raise rows.fault(
                row,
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
    words = [str(mark).strip() for mark in marks if not is_number(str(mark))]
    return pc.if_else(pc.is_in(ids, pa.array(["", *words])), None, ids)
