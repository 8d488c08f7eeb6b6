"""Reading delimited text, such as CSV, whose separator and header are found from its first rows."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hanse.core.errors import Fix, Fixable, InputError
from hanse.data import limits
from hanse.data.reading import PartyReading
from hanse.data.sheet import (
    HEAD_ROWS,
    Row,
    Sheet,
    check_header,
    find_header,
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
        fix = Fix(reading.key("encoding"), "cp1252" if encoding == "utf-8-sig" else "utf-8")
        raise Fixable(
            f"{path} is not {reading.encoding} text. Set the encoding that it was saved in, such "
            f'as {fix}, or "gbk" or "utf-16".',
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
    text.seek(0)
    body = csv.reader(
        islice(text, skipped, None), delimiter=separator, skipinitialspace=True, strict=True
    )

    def rows() -> Iterator[tuple[int, Row]]:
        line = skipped + 1
        try:
            for row in body:
                yield line, row
                line = skipped + body.line_num + 1
        except csv.Error as error:
            raise InputError(f"{source}, line {line}: {error}. Check its quotes.") from None

    # Spreadsheets save with semicolons in the countries where a comma is the decimal mark.
    sheet = from_rows(source, header, rows(), "line")
    return replace(sheet, may_group_by_points=separator == ";")


def _head(lines: list[str], separator: str) -> list[tuple[int, Row]]:
    """Give the first rows, each with the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head: list[tuple[int, Row]] = []
    # With the right separator, reading the body meets the same fault and names its line.
    with suppress(csv.Error):
        head.extend((reader.line_num, row) for row in reader)
    return head
