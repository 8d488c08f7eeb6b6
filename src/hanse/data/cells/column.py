"""A column whose cells have been sorted into numbers, words and missing ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from hanse.core.arrays import Array, Doubles
from hanse.core.words import name_key
from hanse.data.exports import Mark
from hanse.data.spill import Spill
from hanse.data.text import value_order

_WORDS_AT_HAND = 2**14  # More words than this are kept as an array, and so may be spilled.


@dataclass(frozen=True)
class Cells:
    """Holds a column in which each cell is a number, a word, or neither and so missing."""

    numbers: Doubles  # A cell with no number has NaN.
    codes: Array  # Each is an index into `words`, or -1.
    words: tuple[str, ...] = ()
    doubt: str | None = None
    """This is a cell whose value depends on a decimal mark that nothing settles."""
    decimal: str | None = None
    """This is the column's decimal mark, if a setting or the file settles it."""

    def take(self, rows: Array) -> "Cells":
        return replace(self, numbers=_taken(self.numbers, rows), codes=_taken(self.codes, rows))

    def kept_in(self, spill: Spill) -> Callable[[], "Cells"]:
        """Keep the cells in a spill, and give the function that fetches them."""
        numbers = spill.keep(self.numbers)
        codes = spill.keep(self.codes)
        marked = partial(Cells, doubt=self.doubt, decimal=self.decimal)
        if len(self.words) <= _WORDS_AT_HAND or not spill.may_use_disk:
            words = self.words
            return lambda: marked(numbers[:], codes[:], words)
        many = spill.keep_column(pa.array(self.words, pa.string()))
        return lambda: marked(numbers[:], codes[:], tuple(many().to_pylist()))

    def without(self, marks: Sequence[Mark]) -> "Cells":
        """Make the cells with these marks missing. A number matches however it is written."""
        if not marks:
            return self
        orders = [value_order(str(mark)) for mark in marks]
        numbers = np.array([number for is_word, number, _ in orders if not is_word])
        # A file of 32-bit floats has only the nearest of those to a mark such as 999.9.
        with np.errstate(over="ignore"):
            is_marked = np.isin(self.numbers, [*numbers, *numbers.astype(np.float32)])
        keys = {name_key(str(mark)) for mark in marks}
        marked = [code for code, word in enumerate(self.words) if name_key(word) in keys]
        codes = np.where(np.isin(self.codes, marked), -1, self.codes) if marked else self.codes
        return replace(self, numbers=np.where(is_marked, np.nan, self.numbers), codes=codes)

    def is_missing(self) -> Array:
        """Mark the cells that are neither a number nor a word."""
        return np.asarray(np.isnan(self.numbers) & (self.codes < 0))

    def used_words(self) -> tuple[Array, Array]:
        """Give the codes of the words that occur, and the number of cells that have each."""
        return np.flatnonzero(self._counts), self._counts[self._counts > 0]

    @cached_property
    def _counts(self) -> Array:
        if not self.words:
            return np.zeros(0, np.int64)
        return np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]

    def is_mostly_numbers(self) -> bool:
        """Say whether any words are strays among numbers, and not the column's categories."""
        numbers = self.numbers[~np.isnan(self.numbers)]
        if not len(numbers):
            return False
        used, counts = self.used_words()
        return bool(len(numbers) >= counts.sum() or len(np.unique(numbers)) > len(used))


def _taken(values: Array, rows: Array) -> Array:
    """Select rows. A column that is one value broadcast stays so, and takes no memory."""
    if values.strides[0] or not len(values):
        return np.asarray(values[rows])
    return np.broadcast_to(values[0], int(rows.sum()) if rows.dtype == bool else len(rows))
