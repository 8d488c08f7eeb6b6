"""Finding where a query runs, and yet gives something else than its writer meant."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.errors import InputError, listing
from hanse.core.words import literal, name_key, quoted
from hanse.data.cells import as_text, is_numeric, with_other_spellings
from hanse.data.doubts import refusals
from hanse.data.query.outline import Outline, Use, columns_in
from hanse.data.query.tables import Table, is_date, is_text
from hanse.data.sheet import Doubt
from hanse.data.text import value_key

Rerun = Callable[[Mapping[str, pa.Array]], pa.Table | None]
"""Runs the query with these columns in place of a table's own. It gives `None` if that fails."""

_SHIFT = timedelta(days=400)  # This changes a date's year, month and day.


def refuse_stray_words(table: Table, outline: Outline, use: Use) -> None:
    """Refuse a column that the query needs as numbers, and that a few words keep as text."""
    for name in table.computed:
        key = name_key(name)
        is_needed = use in outline.uses_of(key) and not outline.is_redefined(key)
        if table.rows and is_needed and is_text(table.columns[name].type):
            cells = with_other_spellings(table.rows.cells[key])
            if use is Use.ARITHMETIC or cells.is_mostly_numbers():
                table.rows.numbers(name)  # This raises the error that names the word.


def refuse_misspelt_values(table: Table, outline: Outline, key: str) -> None:
    """Refuse a test for 'f' in a column that has 'F', since SQL tells the two apart."""
    for name, column in table.columns.items():
        sought = outline.compared.get(name_key(name))
        if not sought or not is_text(column.type) or outline.is_redefined(name_key(name)):
            continue
        present = set(pc.unique(column).drop_null().to_pylist())
        unsought = {value_key(value): value for value in sorted(present - sought)}
        for text in sorted(sought - present):
            if value := unsought.get(value_key(text)):
                raise InputError(
                    f"{key} looks for {listing([text])} in column {name!r}, and "
                    f"{table.sheet.source} has only {listing([value])}. SQL tells the two apart. "
                    f"Write {literal(value)}, or compare lower({quoted(name)})."
                )


def emptied(result: pa.Table, tables: list[Table], outline: Outline, key: str) -> Iterator[Doubt]:
    """Find the columns that the query has worked out from values, and that have none."""
    filled = {
        name_key(name): column
        for table in tables
        for name, column in table.columns.items()
        if column.null_count < len(column)
    }
    for name, column in zip(result.column_names, result.columns, strict=True):
        items = (item for item in outline.items if item.name == name_key(name))
        worked_out = (item for item in items if item.expression["class"] != "COLUMN_REF")
        inputs = sorted({one for item in worked_out for one in columns_in(item.expression)})
        if inputs and filled.keys() >= set(inputs) and column.null_count == len(column):
            values = pc.unique(as_text(filled[inputs[0]].drop_null())).to_pylist()
            error = InputError(
                f"{key} leaves column {name!r} empty in every row. It is made from {inputs[0]!r}, "
                f"which has {listing(values, 4)}. Mend the query. If the column is rightly empty, "
                f"add {name!r} to data.as_given."
            )
            yield Doubt([name], error)


def hidden_codes(result: pa.Table, table: Table, outline: Outline, rerun: Rerun) -> Iterator[Doubt]:
    """Find codes such as 999 that the query has turned into other values.

    A query may deal with a code itself, by naming it or by a filter. So it is run again without
    the code, and only what then changes is doubted.
    """
    if not table.rows:
        return
    for name in table.computed:
        if outline.uses_of(name_key(name)) <= {Use.PASSED, Use.MATCHED}:
            continue
        column = table.columns[name]
        coded = _codes(table, name)
        if not coded or _are_named(coded, outline):
            continue
        other = rerun({name: pc.if_else(coded.is_code, _in_place_of_codes(column), column)})
        if other is None or len(other) != len(result):
            changed = result.column_names
            if_real = f"name it in {table.rows.reading.key('query')}'s filter"
        else:
            pairs = zip(result.column_names, result.columns, other.columns, strict=True)
            changed = [one for one, before, after in pairs if not _are_equal(before, after)]
            if_real = f"add {listing(changed)} to data.as_given"
        if changed:
            yield Doubt(changed, refusals.error(table.rows, name, coded, if_real))


def _codes(table: Table, name: str) -> refusals.Coded | None:
    kind = table.columns[name].type
    with suppress(InputError):  # A query may well mend cells that we could not use as they are.
        if table.rows and is_numeric(kind):
            return refusals.in_numbers(table.rows, name)
        if table.rows and is_date(kind):
            return refusals.in_dates(table.rows, name)
    return None


def _are_named(coded: refusals.Coded, outline: Outline) -> bool:
    """Say whether the query has each code in it. A date may be there without its time of day."""
    named = {value_key(text.removeprefix("-").partition(" ")[0]) for text in outline.literals}
    marks = (str(mark).removeprefix("-").partition(" ")[0] for mark in coded.marks)
    return named >= set(map(value_key, marks))


def _in_place_of_codes(column: pa.Array) -> pa.Array | None:
    """Give what replaces the codes in the second run: a null, or for dates a slightly earlier day.

    A filter may rightly take 9999-12-31 for "later", so such a date is moved and not removed.
    """
    if not is_date(column.type):
        return None
    moments = column.cast(pa.timestamp("us"), safe=False)
    return pc.subtract(moments, pa.scalar(_SHIFT)).cast(column.type, safe=False)


def _are_equal(before: pa.ChunkedArray, after: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(before.type) and before.type == after.type:
        return np.array_equal(before.to_numpy(), after.to_numpy(), equal_nan=True)
    return bool(before.equals(after))
