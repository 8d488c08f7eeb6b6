"""Reading Excel and OpenDocument workbooks, of which one sheet holds the table."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import python_calamine
from python_calamine import CalamineSheet, CalamineWorkbook

from hanse.core.errors import InputError, listing
from hanse.data import limits
from hanse.data.formats import extents
from hanse.data.sheet import (
    HEAD_ROWS,
    Reading,
    Row,
    Sheet,
    check_header,
    find_header,
    from_rows,
    no_header,
)
from hanse.data.text import spell


def read(path: Path, reading: Reading) -> Sheet:
    """Read the one sheet that has the table, once the workbook is known to fit in memory."""
    limits.check_archive(path)
    extents.check(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            return _table(path, book, reading)
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None


def _table(path: Path, book: CalamineWorkbook, reading: Reading) -> Sheet:
    heads = []
    found = {}
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name)
        limits.check_shape(path, sheet.height, sheet.width)
        head = list(islice(_rows(sheet), HEAD_ROWS))
        heads.append(head)
        if header := find_header(head, reading):
            found[name] = sheet, header
    if not found:
        raise no_header(str(path), heads, reading)
    if len(found) > 1:
        raise InputError(f"{path} has a table on each of {listing(found)}. Save one on its own.")
    ((sheet, header),) = found.values()
    check_header(str(path), header, reading)
    rows = islice(enumerate(_rows(sheet), start=1), header.body, None)
    return from_rows(str(path), header, rows, "row")


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    """Give the rows from the sheet's first, each from the first column that is in use."""
    for row in sheet.iter_rows():
        yield [spell(cell) if isinstance(cell, float) else str(cell) for cell in row]
