"""This package sorts a table's cells into numbers, words and missing ones."""

from hanse.data.cells.arrow_types import as_text, is_numeric, spans_as_numbers
from hanse.data.cells.classifying import MISSING, classify, with_other_spellings
from hanse.data.cells.column import Cells

__all__ = [
    "MISSING",
    "Cells",
    "as_text",
    "classify",
    "is_numeric",
    "spans_as_numbers",
    "with_other_spellings",
]
