"""Measure a workbook's sheets before they are loaded.

calamine sets memory aside for every cell between a sheet's first and its last, filled or not, and
gives each cell its own copy of a shared text. If that fails it ends the process. So we first go
through the archive's parts, which list only the filled cells. An `.xls` file is no archive, but
its sheets end at 65,536 rows and 256 columns.
"""

import re
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import IO
from xml.parsers import expat

from hanse.core.errors import InputError
from hanse.data import limits

_REFERENCE = re.compile(r"([A-Z]{1,3})(\d+)")
_BINARY_PART = re.compile(r"(?i)xl/(sharedstrings|\w*sheets/(?!binaryindex)[^/]*)\.bin")
_XML_PART = re.compile(r"(?i)(.*/)?(\w*sheets/[^/]*|sharedstrings|sheet\d*)\.xml")

# These record types of the binary format are from [MS-XLSB] section 2.3.
_ROW = 0
_SHARED_TEXT_CELL = 7
_SHARED_TEXT = 19
_FILLED_CELLS = range(2, 12)


@dataclass
class _Extent:
    """An extent is the rectangle around a sheet's filled cells. Rows and columns count from 1."""

    top: int = 2**63
    left: int = 2**63
    bottom: int = 0
    right: int = 0
    filled: int = 0

    def fill(self, row: int, column: int, rows: int = 1, columns: int = 1) -> None:
        self.top = min(self.top, row)
        self.left = min(self.left, column)
        self.bottom = max(self.bottom, row + rows - 1)
        self.right = max(self.right, column + columns - 1)
        self.filled += rows * columns

    @property
    def cells(self) -> int:
        return (self.bottom - self.top + 1) * (self.right - self.left + 1) if self.filled else 0


@dataclass
class _Workbook:
    """Collects the extents of a workbook's sheets, and the size of their text."""

    sheets: list[_Extent] = field(default_factory=list)
    shared_lengths: list[int] = field(default_factory=list)
    """This has the length of each text that cells refer to by its index."""
    text_size: int = 0

    def new_sheet(self) -> _Extent:
        self.sheets.append(_Extent())
        return self.sheets[-1]

    def use_shared(self, index: int) -> None:
        if index < len(self.shared_lengths):
            self.text_size += self.shared_lengths[index]


def check(path: Path) -> None:
    """Refuse a workbook that would take far more memory than its filled cells account for."""
    if not zipfile.is_zipfile(path):
        return
    try:
        book = _measure(path)
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None
    cells = sum(sheet.cells for sheet in book.sheets)
    filled = sum(sheet.filled for sheet in book.sheets)
    if cells - filled > max(limits.EMPTY_CELLS, limits.EMPTY_CELLS_PER_FILLED * filled):
        sheet = max(book.sheets, key=lambda sheet: sheet.cells - sheet.filled)
        raise InputError(
            f"{path} has a sheet that reaches to row {sheet.bottom} and to column "
            f"{_letters(sheet.right)}, though only {sheet.filled:,} of its cells are filled. "
            "Delete any stray cell there, or save the table as CSV."
        )
    limits.check_size(path, book.text_size)
    limits.check_unpacked(path, book.text_size + limits.WORKBOOK_CELL_BYTES * filled)


def _measure(path: Path) -> _Workbook:
    book = _Workbook()
    with zipfile.ZipFile(path) as archive:
        shared_first = sorted(archive.namelist(), key=lambda n: "sharedstrings" not in n.lower())
        for name in shared_first:
            with archive.open(name) as part:
                if _BINARY_PART.fullmatch(name):
                    _measure_binary(part, book)
                elif name == "content.xml":
                    _OpenDocument(book).measure(part)
                elif _XML_PART.fullmatch(name):
                    _OfficeXml(book).measure(part)
    return book


class _Xml:
    """Goes through one XML part, and keeps none of it."""

    def __init__(self, book: _Workbook) -> None:
        self._book = book
        self._sheet = book.new_sheet()
        self._row = 0
        self._column = 0

    def measure(self, part: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.CharacterDataHandler = self._text
        parser.ParseFile(part)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def _text(self, text: str) -> None:
        raise NotImplementedError


class _OfficeXml(_Xml):
    """Measures an `.xlsx` sheet, or the shared texts. A cell with only a style is empty."""

    _tag = ""
    _is_shared = False

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._tag = tag
        if tag == "c":
            self._is_shared = attributes.get("t") == "s"
            if found := _REFERENCE.fullmatch(attributes.get("r", "").upper()):
                self._column = _number(found[1])
                self._row = int(found[2])
            else:
                self._column += 1
        elif tag in ("v", "is"):
            self._sheet.fill(self._row, self._column)
        elif tag == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = 0
        elif tag == "si":
            self._book.shared_lengths.append(0)
            self._is_shared = True

    def _text(self, text: str) -> None:
        if self._is_shared and self._tag == "v" and text.strip().isdecimal():
            self._book.use_shared(int(text))
        elif self._is_shared and self._tag == "t" and self._book.shared_lengths:
            self._book.shared_lengths[-1] += len(text.encode())


class _OpenDocument(_Xml):
    """Measures all sheets of an `.ods` file, where an element may stand for many cells."""

    _rows = 1
    _columns = 1

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._sheet = self._book.new_sheet()
            self._row = 0
            self._rows = 1
        elif tag == "table:table-row":
            self._row += self._rows
            self._rows = int(attributes.get("table:number-rows-repeated", 1))
            self._column = 0
            self._columns = 1
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._column += self._columns
            self._columns = int(attributes.get("table:number-columns-repeated", 1))
            # A filled cell has a value, or the type of one.
            if any(name.startswith("office:") for name in attributes):
                self._sheet.fill(self._row, self._column, self._rows, self._columns)

    def _text(self, text: str) -> None:
        self._book.text_size += len(text.strip().encode()) * self._rows * self._columns


def _measure_binary(part: IO[bytes], book: _Workbook) -> None:
    """Go through a sheet of an `.xlsb` file, or its shared texts: records of a type and a size."""
    sheet = book.new_sheet()
    row = 0
    while part.peek(1):  # type: ignore[attr-defined]
        kind = _varint(part)
        record = part.read(_varint(part))
        first_field = int.from_bytes(record[:4], "little")
        if kind == _ROW:
            row = first_field + 1
        elif kind in _FILLED_CELLS:
            sheet.fill(row, first_field + 1)
        if kind == _SHARED_TEXT:
            book.shared_lengths.append(len(record))
        elif kind == _SHARED_TEXT_CELL:
            book.use_shared(int.from_bytes(record[8:12], "little"))


def _varint(part: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 28, 7):
        byte = int.from_bytes(part.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _letters(number: int) -> str:
    before, last = divmod(number - 1, 26)
    return (_letters(before) if before else "") + ascii_uppercase[last]
