"""Reading delimited text, such as CSV, whose separator and header are found from its first rows."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hanse.core.errors import Fix, Fixable, InputError
from hanse.data import limits
from hanse.data.formats import frames
from hanse.data.reading import FILL_IN, PartyReading
from hanse.data.sheet import (
    HEAD_ROWS,
    Row,
    Sheet,
    check_header,
    find_header,
    from_columns,
    from_rows,
    no_header,
)

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**22  # The search for the header holds no more than this in memory.


@contextmanager
def open_text(path: Path, reading: PartyReading) -> Iterator[io.TextIOWrapper]:
    """Open a text file, which may be gzipped, in the party's encoding."""
    encoding = "utf-8-sig" if reading.encoding.lower() in ("utf-8", "utf8") else reading.encoding
    try:
        yield io.TextIOWrapper(io.BytesIO(limits.read_bytes(path)), encoding, newline="")
    except UnicodeError:
        fix = Fix(reading.key("encoding"), FILL_IN)
        raise Fixable(
            f"{path} is not {reading.encoding} text. Set {fix.key} to the encoding that it was "
            'saved in, such as "cp1252", "gbk", "utf-8" or "utf-16".',
            fix,
        ) from None


def read(path: Path, reading: PartyReading) -> Sheet:
    """Read a file of delimited text."""
    with open_text(path, reading) as text:
        return _split(str(path), text, reading)


def _split(source: str, text: io.TextIOWrapper, reading: PartyReading) -> Sheet:
    start = io.StringIO(text.read(_HEAD_CHARACTERS), newline="")
    lines = list(islice(start, HEAD_ROWS))
    heads = {separator: _head(lines, separator) for separator in _SEPARATORS}
    found = {}
    for separator, head in heads.items():
        limits.check_shape(source, 0, max((len(row) for _, row in head), default=0))
        if header := find_header([row for _, row in head], reading):
            found[separator] = header
    if not found:
        raise no_header(source, ([row for _, row in head] for head in heads.values()), reading)

    def fit(separator: str) -> tuple[bool, int, int]:
        """Rank a separator. The right one gives the most rows that are as wide as the header."""
        width = len(found[separator].names)
        return width > 1, sum(len(row) == width for _, row in heads[separator]), width

    separator = max(found, key=fit)
    header = found[separator]
    check_header(source, header, reading)
    skipped = heads[separator][header.body - 1][0] if header.body else 0
    if columns := _plain_columns(_from_line(text, skipped).read(), separator, len(header.names)):
        numbers = np.arange(len(columns[0])) + skipped + 1
        sheet = from_columns(source, header, columns, numbers, "line")
    else:
        sheet = from_rows(source, header, _rows(source, text, skipped, separator), "line")
    # Spreadsheets save with semicolons in the countries where a comma is the decimal mark.
    return replace(sheet, may_group_by_points=separator == ";")


def _from_line(text: io.TextIOWrapper, skipped: int) -> io.TextIOWrapper:
    text.seek(0)
    for _ in range(skipped):
        text.readline()
    return text


def _plain_columns(body: str, separator: str, width: int) -> list[pa.Array] | None:
    """Split a table with Arrow, which is far faster, if each line is one full row with no quote.

    Arrow tells no row's line and passes over a stray quote, so any other table is left to `_rows`.
    """
    if '"' in body:
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.rstrip("\r\n").encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        columns = list(map(frames.in_one_piece, table.columns))
    except pa.ArrowException:
        return None
    if " " in body:
        columns = [pc.ascii_ltrim(column, " ") for column in columns]
    return None if _has_empty_row(columns) else columns


def _has_empty_row(columns: list[pa.Array]) -> bool:
    empty = np.arange(len(columns[0]))
    for column in columns:
        empty = empty[np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(empty)), ""))]
    return bool(len(empty))


def _rows(
    source: str, text: io.TextIOWrapper, skipped: int, separator: str
) -> Iterator[tuple[int, Row]]:
    """Give each row after the skipped lines, with the line that it starts on."""
    body = csv.reader(
        _from_line(text, skipped), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = skipped + 1
    try:
        for row in body:
            yield line, row
            line = skipped + body.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Check its quotes.") from None


def _head(lines: list[str], separator: str) -> list[tuple[int, Row]]:
    """Give the first rows, each with the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head: list[tuple[int, Row]] = []
    # With the right separator, reading the body meets the same fault and names its line.
    with suppress(csv.Error):
        head.extend((reader.line_num, row) for row in reader)
    return head
