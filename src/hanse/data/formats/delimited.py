"""Reading delimited text, such as CSV, whose separator and header are found from its first rows.

The text is split a piece at a time, so no more than a piece of it is ever held.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hanse.core.errors import Fix, Fixable, InputError
from hanse.data import limits
from hanse.data.formats import frames
from hanse.data.reading import FILL_IN, PartyReading
from hanse.data.sheet import HEAD_ROWS, Body, Row, Sheet, check_header, find_header, no_header
from hanse.data.spill import Spill

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**22  # The search for the header holds no more than this in memory.
_PIECE_CHARACTERS = 2**23
_LINE_CHARACTERS = 2**27  # That is 13,000 for each of the most columns that a table may have.


@contextmanager
def open_text(path: Path, reading: PartyReading) -> Iterator[io.TextIOWrapper]:
    """Open a text file, which may be gzipped, in the party's encoding."""
    limits.check_size(path, path.stat().st_size, reading.in_pieces)
    with path.open("rb") as file, _as_text(str(path), file, reading) as text:
        yield text


@contextmanager
def _as_text(source: str, file: IO[bytes], reading: PartyReading) -> Iterator[io.TextIOWrapper]:
    encoding = "utf-8-sig" if reading.encoding.lower() in ("utf-8", "utf8") else reading.encoding
    try:
        with (
            limits.unpacked(source, _seekable(source, file), reading.in_pieces) as content,
            io.TextIOWrapper(content, encoding, newline="") as text,
        ):
            yield text
    except UnicodeError:
        fix = Fix(reading.key("encoding"), FILL_IN)
        raise Fixable(
            f"{source} is not {reading.encoding} text. Set {fix.key} to the encoding that it was "
            'saved in, such as "cp1252", "gbk", "utf-8" or "utf-16".',
            fix,
        ) from None


def read(source: str, file: IO[bytes], reading: PartyReading, spill: Spill) -> Sheet:
    """Read a file of delimited text."""
    with _as_text(source, file, reading) as text:
        return _split(source, text, reading, spill)


def _seekable(source: str, file: IO[bytes]) -> IO[bytes]:
    """Give a file that can be read twice. A pipe cannot, so it is read into memory."""
    if file.seekable():
        return file
    content = file.read(limits.FILE_BYTES + 1)
    limits.check_size(source, len(content))
    return io.BytesIO(content)


def _split(source: str, text: io.TextIOWrapper, reading: PartyReading, spill: Spill) -> Sheet:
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
    for _ in range(skipped):
        text.readline()
    body = Body(source, header, "line", spill, reading.in_pieces)
    _split_body(source, text, skipped + 1, separator, len(header.names), body)
    # Spreadsheets save with semicolons in the countries where a comma is the decimal mark.
    return replace(body.sheet(), may_group_by_points=separator == ";")


def _split_body(
    source: str, text: io.TextIOWrapper, line: int, separator: str, width: int, body: Body
) -> None:
    """Add the rest of the text to the body. `line` is the number of its first line."""

    def rest_of_line() -> str:
        rest = text.readline(_LINE_CHARACTERS)
        if len(rest) == _LINE_CHARACTERS:
            raise InputError(f"{source} has a line of over {_LINE_CHARACTERS:,} characters.")
        return rest

    def rows(piece: str) -> Iterator[tuple[int, Row]]:
        """Give each row with the line that it starts on. The last may reach beyond the piece."""
        nonlocal line
        first = line
        own_lines = io.StringIO(piece, newline="").readlines()
        lines = chain(own_lines, iter(rest_of_line, ""))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            while reader.line_num < len(own_lines):
                yield line, next(reader)
                line = first + reader.line_num
        except csv.Error as error:
            raise InputError(f"{source}, line {line}: {error}. Check its quotes.") from None

    while piece := text.read(_PIECE_CHARACTERS) + rest_of_line():
        filled = piece.rstrip("\r\n")
        if columns := _plain_columns(filled, separator, width):
            body.add_columns(columns, np.arange(len(columns[0])) + line)
            line += len(columns[0])
            empty = len(piece[len(filled) :].splitlines()[1:])
            body.add_empty(range(line, line + empty))
            line += empty
        else:
            body.add_rows(rows(piece))


def _plain_columns(body: str, separator: str, width: int) -> list[pa.Array] | None:
    """Split a piece with Arrow, which is far faster, if each line is one full row.

    Arrow tells no row's line, and passes over a stray quote and a byte order mark, so any other
    piece is left to Python's reader.
    """
    if body.startswith("\N{BYTE ORDER MARK}") or not _has_plain_quotes(body, separator):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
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


def _has_plain_quotes(body: str, separator: str) -> bool:
    """Say whether all quotes enclose whole cells of one line, which begin with no space."""
    if '"' not in body:
        return True
    quoted = r'"(?:(?:[^ "\r\n]|"")(?:[^"\r\n]|"")*)?"'
    cell = rf'(?:{quoted}|[^"{separator}\r\n]*)'
    cells = rf"\A{cell}(?:[{separator}\r\n]{cell})*\z"
    return bool(pc.match_substring_regex(pa.scalar(body), cells).as_py())


def _has_empty_row(columns: list[pa.Array]) -> bool:
    empty = np.arange(len(columns[0]))
    for column in columns:
        empty = empty[np.asarray(pc.equal(pc.utf8_trim_whitespace(column.take(empty)), ""))]
    return bool(len(empty))


def _head(lines: list[str], separator: str) -> list[tuple[int, Row]]:
    """Give the first rows, each with the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head: list[tuple[int, Row]] = []
    # With the right separator, reading the body meets the same fault and names its line.
    with suppress(csv.Error):
        head.extend((reader.line_num, row) for row in reader)
    return head
