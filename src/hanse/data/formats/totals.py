"""Finding the row of totals that a spreadsheet has under its table. It is no person's row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Array, Doubles
from hanse.core.words import name_key
from hanse.data.cells import classify
from hanse.data.on_demand import ColumnList
from hanse.data.reading import PartyReading
from hanse.data.sheet import Sheet

_WORDS = {
    *("total", "totals", "grand total", "sum", "overall", "average", "mean"),
    *("gesamt", "summe", "gesamtergebnis", "ergebnis", "totaal", "totale", "totalt", "somme"),
    *("total général", "total general", "suma", "summa", "razem", "celkem", "toplam", "yhteensä"),
    *("итого", "всего", "合计", "总计", "合計", "總計", "総計", "합계", "المجموع"),
}
_FEWEST_SUMMED = 3
_ROUNDING = 0.005  # A total is often shown with fewer digits than its cells.


def without_total(sheet: Sheet, reading: PartyReading) -> Sheet:
    """Drop the last row if it holds totals, and say so in the sheet's notices."""
    if len(sheet.lines) < 2 or not _ends_in_total(sheet, reading):
        return sheet
    notice = f"{sheet.source}, {sheet.unit} {sheet.lines[-1]}: a row of totals is left out."
    return replace(
        sheet,
        cells=ColumnList(partial(_above_last, sheet, at) for at in range(len(sheet.cells))),
        lines=sheet.lines[:-1],
        notices=(notice,),
    )


def _above_last(sheet: Sheet, column: int) -> pa.Array:
    return sheet.cells[column][:-1]


def _ends_in_total(sheet: Sheet, reading: PartyReading) -> bool:
    """Say whether the last row holds totals. A title is no proof, as "Total" may be a name."""
    last = [name_key(column[-1].as_py()).rstrip(":") for column in sheet.cells]
    titles = [at for at, cell in enumerate(last) if cell in _WORDS]
    if not titles:
        return not last[0] and _ends_in_untitled_sums(sheet, reading)
    column = sheet.cells[titles[0]]
    if pc.any(pc.equal(column[:-1], column[-1])).as_py():
        return False
    is_id = name_key(sheet.names[titles[0]]) in map(name_key, reading.id_columns)
    above = classify({"": column[:-1]}, reading.decimal)[""]
    heads_numbers = not above.words and not np.isnan(above.numbers).all()
    return is_id or heads_numbers or any(map(_is_sum, _filled(sheet, reading)))


def _ends_in_untitled_sums(sheet: Sheet, reading: PartyReading) -> bool:
    """Say whether the last row has at least two numbers, and each is the sum of its column."""
    if len(sheet.lines) <= _FEWEST_SUMMED:
        return False
    sums = 0
    for numbers in _filled(sheet, reading):
        if not _is_sum(numbers) or _is_amount(numbers[:-1]).sum() < _FEWEST_SUMMED:
            return False
        sums += 1
    return sums >= 2


def _filled(sheet: Sheet, reading: PartyReading) -> Iterator[Doubles]:
    """Yield the columns whose last cell is a number other than zero."""
    for column in sheet.cells:
        if _is_amount(classify({"": column[-1:]}, reading.decimal)[""].numbers).all():
            yield classify({"": column}, reading.decimal)[""].numbers


def _is_amount(numbers: Doubles) -> Array:
    """Mark the cells that add to a sum, being neither zero nor missing."""
    is_amount: Array = (numbers != 0) & ~np.isnan(numbers)
    return is_amount


def _is_sum(numbers: Doubles) -> bool:
    return bool(np.isclose(numbers[-1], np.nansum(numbers[:-1]), rtol=_ROUNDING))
