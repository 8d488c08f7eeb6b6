"""A sheet is cells under named columns. This finds them among the rows that people really save."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Integers
from hanse.core.errors import Fix, Fixable, InputError, listing
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.reading import PartyReading, Reading
from hanse.data.text import value_order

HEAD_ROWS = 100
"""The header must be among this many rows."""
_CHUNK_CELLS = 500_000  # No more cells than this are held as Python strings at once.

LINES_A_PART = 2**32  # No file within the limit on size has this many lines.

Row = Sequence[str]


class Doubt(NamedTuple):
    """A query has likely made these columns wrong. They are refused unless the job vouches."""

    columns: Sequence[str]
    error: InputError


@dataclass(frozen=True)
class Sheet:
    """Holds a table as a reader gives it, with the line or row of the file that each row is on."""

    source: str
    names: Sequence[str]
    cells: Sequence[pa.Array]
    lines: Integers
    unit: str = "row"
    guesses: tuple[str, ...] = ()
    """These were taken for granted, and a slip would put predictions beside the wrong rows."""
    notices: tuple[str, ...] = ()
    """These say what was left out of the table."""
    is_typed: bool = False
    """The source declares each column's type, as a database does and a CSV file does not."""
    untyped: Sequence[str] = ()
    """These columns are text that may stand for numbers, even if the others are typed."""
    may_group_by_points: bool = False
    """The file is saved as in countries that write a thousand as 1.000."""
    parts: Sequence[str] = ()
    """A folder's table comes from these files. A line then counts `LINES_A_PART` for each."""
    labelled_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By column, these numbers have a label such as "refused", and are not declared missing."""
    doubts: Sequence[Doubt] = ()


@dataclass(frozen=True)
class Header:
    """Holds the names of the columns, and where the data starts."""

    names: Sequence[str]
    body: int
    """This is the index of the first row of data."""
    guessed: bool = False


def find_header(head: Sequence[Row], reading: Reading) -> Header | None:
    """Find the header among the first rows. A title or a note above it fills fewer cells."""
    needs = {name_key(name) for name in reading.needs}
    widths = [_width(row) for row in head]
    usual = Counter(filter(None, widths[len(widths) // 2 :])).most_common(1)

    headers = [
        index for index, row in enumerate(head) if widths[index] and _is_header(row, reading)
    ]
    if naming := [index for index in headers if needs <= set(map(name_key, head[index]))]:
        # A data frame's index is saved as a first column with no name.
        full = (i for i in naming if usual and _filled(head[i][1:]) + 1 >= usual[0][0])
        index = next(full, naming[0])
        return Header(head[index][: widths[index]], index + 1)

    if headers:
        return None
    unlabelled = [
        name for name in reading.columns if name_key(name) != name_key(reading.label or "")
    ]
    for names in (reading.columns, unlabelled):
        if names and needs <= set(map(name_key, names)) and len(names) in widths:
            # Only a row of one cell is passed over as a title: any other may be a row of data.
            body = next(i for i, w in enumerate(widths) if w >= min(2, len(names)))
            return Header(names, body, guessed=len(names) < len(reading.columns))
    return None


def no_header(source: str, heads: Iterable[Sequence[Row]], reading: PartyReading) -> InputError:
    """Say what is lacking from the row that comes nearest."""
    rows = [row for head in heads for row in head if _width(row)]
    if not rows:
        return InputError(f"{source} is empty.")
    needs = {name_key(name): name for name in reading.needs}
    best = max(rows, key=lambda row: (len(needs.keys() & set(map(name_key, row))), _filled(row)))
    if not _is_header(best, reading) and needs.keys() <= set(map(name_key, reading.columns)):
        return InputError(
            f"{source} has rows of {len(best)} cells, "
            f"but data.columns names {len(reading.columns)}."
        )
    lacking = [name for key, name in needs.items() if key not in set(map(name_key, best))]
    if not lacking:
        return InputError(
            f"{source} has the header {listing(best, 16)}, which does not fit data.columns. "
            "That key is only for a file with no header."
        )
    rename = renaming(reading, lacking)
    return Fixable(
        f"{source} has no column {listing(lacking)}. Its header seems to be {listing(best, 16)}. "
        "If the file has no header, the job needs data.columns. If it has another name for "
        f"the column, set {rename}.",
        rename,
    )


def renaming(reading: PartyReading, lacking: Sequence[str]) -> Fix:
    """Give the setting that would name the lacking columns, with their own names left open."""
    kept = {old: new for old, new in (reading.options.rename or {}).items() if new not in lacking}
    return Fix(reading.key("rename"), kept | {f"YOUR NAME FOR {name}": name for name in lacking})


def check_header(source: str, header: Header, reading: Reading) -> None:
    """Refuse a header that looks like data.

    With no name to look for, a first row of data could pass for the header, and be sent out.
    """
    if reading.needs or reading.columns:
        return
    numbers = [value for is_word, value, _ in map(value_order, header.names) if not is_word]
    # A run of consecutive numbers, such as years, is a header after all.
    counted = len(numbers) > 2 and all(b == a + 1 for a, b in pairwise(numbers))
    if numbers and not counted:
        raise InputError(
            f"{source} seems to have no header, since its first row has numbers. Give "
            "data.columns. If that row is the header, name one of its columns as data.label."
        )


def from_rows(source: str, header: Header, rows: Iterable[tuple[int, Row]], unit: str) -> Sheet:
    """Drop empty rows, and refuse ragged ones. Rows are held as Arrow text a chunk at a time."""
    names = header.names
    width = len(names)
    empty = []
    limits.check_shape(source, 0, width)

    def without_empty() -> Iterator[tuple[int, Row]]:
        for line, row in rows:
            if any(map(str.strip, row)):
                yield line, row
            else:
                empty.append(line)

    filled = without_empty()
    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines: list[int] = []
    while chunk := list(islice(filled, 1 + _CHUNK_CELLS // width)):
        for line, row in chunk:
            if len(row) != width and not _width(row) <= width < len(row):
                raise InputError(
                    f"{source}, {unit} {line}: {len(row)} cells under {width} column names, "
                    f"starting with {listing(row[:1])}."
                )
            lines.append(line)
        columns = zip(*(row for _, row in chunk), strict=False)
        for parts, cells in zip(chunks, columns, strict=False):
            parts.append(pa.array(cells, pa.string()))
    whole = [pa.chunked_array(parts, pa.string()).combine_chunks() for parts in chunks]
    gaps = [line for line in empty if lines and lines[0] < line < lines[-1]]
    return from_columns(source, header, whole, np.array(lines, np.int64), unit, gaps)


def from_columns(
    source: str,
    header: Header,
    columns: Sequence[pa.Array],
    lines: Integers,
    unit: str,
    gaps: Sequence[int] = (),
) -> Sheet:
    """Put columns of text under their header. `gaps` are the empty rows that lay among them."""
    for position, (name, column) in enumerate(zip(header.names, columns, strict=True)):
        if position and not name.strip() and pc.any(pc.not_equal(column, "")).as_py():
            raise InputError(f"{source}: column {position + 1} has values but no name.")
    guesses = []
    if header.guessed:
        guesses.append(f"{source} is one column short, and is taken to lack the label.")
    if gaps:
        guesses.append(f"{source}, {unit} {listing(gaps)}: an empty row gets no answer.")
    return Sheet(source, header.names, columns, lines, unit, tuple(guesses))


def _is_header(row: Row, reading: Reading) -> bool:
    """Tell whether a row may be the header.

    Where none is expected, one cell that equals a name may be just a value.
    """
    listed = set(map(name_key, reading.columns))
    return len(listed.intersection(map(name_key, row))) >= min(2, len(listed))


def _width(row: Row) -> int:
    """Count the cells up to the last one that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())
