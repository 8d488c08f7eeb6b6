"""A sheet is cells under named columns. This finds them among the rows that people really save."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.arrays import Integers
from hanse.core.errors import Fix, Fixable, InputError, listing
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.on_demand import ColumnList
from hanse.data.reading import PartyReading, Reading
from hanse.data.spill import Spill
from hanse.data.text import value_order

HEAD_ROWS = 100
"""The header must be among this many rows."""
_CHUNK_CELLS = 500_000  # No more cells than this are held as Python strings at once.

LINES_A_PART = 2**40  # No file within the limits on size has this many lines.

Row = Sequence[str]


class Doubt(NamedTuple):
    """A query has likely made these columns wrong. They are refused unless in `data.as_given`."""

    columns: Sequence[str]
    error: InputError


@dataclass(frozen=True)
class Sheet:
    """Holds a table as a reader gives it, with the line or row of the file that each row is on."""

    source: str
    names: Sequence[str]
    cells: Sequence[pa.Array]
    """A column may be fetched only when it is asked for, so hold one at a time."""
    lines: Integers
    unit: str = "row"
    guesses: tuple[str, ...] = ()
    """These say what the reader assumed. A wrong guess puts predictions beside the wrong rows."""
    notices: tuple[str, ...] = ()
    """These say what was left out of the table."""
    is_typed: bool = False
    """The source declares each column's type, as a database does and a CSV file does not."""
    untyped: Sequence[str] = ()
    """These columns are text that may stand for numbers, even if the others are typed."""
    may_group_by_points: bool = False
    """The file is saved as in countries that write a thousand as 1.000."""
    parts: Sequence[str] = ()
    """A folder's table comes from these files. Line L of file P is `P * LINES_A_PART + L`."""
    labelled_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """By column, these numbers have a label such as "refused", and are not declared missing."""
    doubts: Sequence[Doubt] = ()

    def renamed(self, reading: PartyReading) -> Self:
        """Give the columns the names that the party's `rename` has for them."""
        rename = {name_key(old): new for old, new in (reading.options.rename or {}).items()}

        def new_name(name: str) -> str:
            return rename.get(name_key(name), name)

        return replace(
            self,
            names=list(map(new_name, self.names)),
            untyped=list(map(new_name, self.untyped)),
            labelled_codes={new_name(name): some for name, some in self.labelled_codes.items()},
        )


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
    later_widths = Counter(filter(None, widths[len(widths) // 2 :]))
    usual_width = max(later_widths, key=later_widths.__getitem__, default=None)

    headers = [
        index for index, row in enumerate(head) if widths[index] and _is_header(row, reading)
    ]
    if naming := [index for index in headers if needs <= set(map(name_key, head[index]))]:
        # A data frame's index is saved as a first column with no name.
        full = (i for i in naming if usual_width and _filled(head[i][1:]) + 1 >= usual_width)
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


class Body:
    """Collects the text under a header, a piece of rows at a time, and then makes the sheet."""

    def __init__(
        self, source: str, header: Header, unit: str, spill: Spill, in_pieces: bool = False
    ) -> None:
        limits.check_shape(source, 0, len(header.names))
        self._source = source
        self._header = header
        self._unit = unit
        self._spill = spill
        self._in_pieces = in_pieces
        self._pieces: list[list[Callable[[], pa.Array]]] = [[] for _ in header.names]
        self._sizes = [0] * len(header.names)
        self._lines = [np.zeros(0, np.int64)]
        self._rows = 0
        self._empty_lines: list[int] = []

    def add_rows(self, rows: Iterable[tuple[int, Row]]) -> None:
        """Add rows, each with its line. Drop empty ones, and refuse ragged ones."""
        width = len(self._header.names)
        rows = iter(rows)
        while chunk := list(islice(rows, 1 + _CHUNK_CELLS // width)):
            lines, filled = [], []
            for line, row in chunk:
                if not any(map(str.strip, row)):
                    self.add_empty([line])
                    continue
                if len(row) != width and not _width(row) <= width < len(row):
                    raise InputError(
                        f"{self._source}, {self._unit} {line}: {len(row)} cells under {width} "
                        f"column names, starting with {listing(row[:1])}."
                    )
                lines.append(line)
                filled.append(row)
            if filled:
                columns = islice(zip(*filled, strict=False), width)
                self.add_columns([pa.array(one, pa.string()) for one in columns], np.array(lines))

    def add_columns(self, columns: Sequence[pa.Array], lines: Integers) -> None:
        """Add rows that are split into columns of text already. None of them is empty."""
        self._rows += len(lines)
        limits.check_shape(self._source, self._rows, len(columns), self._in_pieces)
        self._lines.append(lines)
        for at, (name, column) in enumerate(zip(self._header.names, columns, strict=True)):
            if at and not name.strip() and pc.any(pc.not_equal(column, "")).as_py():
                raise InputError(f"{self._source}: column {at + 1} has values but no name.")
            self._sizes[at] += column.nbytes
            limits.check_column(self._source, name, self._sizes[at])
            self._pieces[at].append(self._spill.keep_column(column))

    def add_empty(self, lines: Iterable[int]) -> None:
        self._empty_lines += lines

    def sheet(self) -> Sheet:
        source, unit = self._source, self._unit
        lines = np.concatenate(self._lines)
        guesses = []
        if self._header.guessed:
            guesses.append(f"{source} is one column short, and is taken to lack the label.")
        first, last = (int(lines[0]), int(lines[-1])) if len(lines) else (0, 0)
        if gaps := [line for line in self._empty_lines if first < line < last]:
            guesses.append(f"{source}, {unit} {listing(gaps)}: an empty row gets no answer.")
        cells = ColumnList(partial(_joined, pieces) for pieces in self._pieces)
        return Sheet(source, self._header.names, cells, lines, unit, tuple(guesses))


def _joined(pieces: Sequence[Callable[[], pa.Array]]) -> pa.Array:
    if len(pieces) == 1:
        return pieces[0]()
    return pa.chunked_array([fetch() for fetch in pieces], pa.string()).combine_chunks()


def _is_header(row: Row, reading: Reading) -> bool:
    """Say whether a row may be the header. Any row may, unless `data.columns` is set.

    With that key, the row must have two of its names, since one alone may be just a value.
    """
    listed = set(map(name_key, reading.columns))
    return len(listed.intersection(map(name_key, row))) >= min(2, len(listed))


def _width(row: Row) -> int:
    """Count the cells up to the last one that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())
