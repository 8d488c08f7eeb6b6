"""Readers of delimited text and of data frames. Each gives a `Sheet`."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import limits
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

_SEPARATORS = ",;\t|"
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")  # what pandas calls one that has no name
_HEAD_CHARACTERS = 2**22


@contextmanager
def as_text(path: Path, reading: Reading) -> Iterator[io.TextIOWrapper]:
    encoding = "utf-8-sig" if reading.encoding.lower() in ("utf-8", "utf8") else reading.encoding
    try:
        yield io.TextIOWrapper(io.BytesIO(limits.read_bytes(path)), encoding, newline="")
    except UnicodeError:
        raise InputError(
            f"{path} is not {reading.encoding} text. Save it as that, "
            'or set data.encoding, such as "cp1252" or "utf-16".'
        ) from None


def read_delimited(path: Path, reading: Reading) -> Sheet:
    with as_text(path, reading) as text:
        return _split(str(path), text, reading)


def _split(source: str, text: io.TextIOWrapper, reading: Reading) -> Sheet:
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
        """The right separator gives the most rows that are as wide as the header."""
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

    return from_rows(source, header, rows(), "line")


def _head(lines: list[str], separator: str) -> list[tuple[int, Row]]:
    """The first rows, each with the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head: list[tuple[int, Row]] = []
    # With the right separator, reading the body meets the same fault and names its line.
    with suppress(csv.Error):
        head.extend((reader.line_num, row) for row in reader)
    return head


def read_frame(source: str, frame: Any, reading: Reading) -> Sheet:
    """A pandas data frame, or anything else that Arrow can take, such as a Polars one."""
    if not hasattr(frame, "iloc"):
        return from_arrow(source, pa.table(frame))
    if frame.ndim == 1:
        raise InputError(f"{source} is a Series. For one row, give a frame: frame.iloc[[n]].")
    wanted = {name_key(name) for name in (*reading.needs, reading.id or "")}
    wanted -= {name_key(str(name)) for name in frame.columns}
    if levels := [name for name in frame.index.names if name and name_key(str(name)) in wanted]:
        frame = frame.reset_index(levels)
    columns = [_from_pandas(column) for _, column in frame.items()]
    return from_arrow(source, pa.table(columns, names=list(map(str, frame.columns))))


def _from_pandas(column: Any) -> pa.Array:
    """Objects may mix numbers with marks such as "?", or be intervals, which Arrow cannot read."""
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    return pa.array(column.astype("string") if column.dtype.kind in "Oc" else column)


def from_arrow(source: str, table: pa.Table) -> Sheet:
    limits.check_shape(source, table.num_rows, table.num_columns)
    names = ["" if _INDEX.fullmatch(name) else name for name in table.column_names]
    cells = [column.combine_chunks() for column in table.columns]
    return Sheet(source, names, cells, np.arange(1, table.num_rows + 1))
