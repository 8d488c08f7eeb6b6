"""These are the limits on input. Each is checked before the memory that it guards is spent."""

import gzip
import zipfile
import zlib
from pathlib import Path

from hanse.core.errors import InputError

FILE_BYTES = 2**30
COLUMNS = 10_000
CATEGORIES = 1_000
FEATURES = 100_000
VALUES = 10**9
MAGNITUDE = 1e24
WEIGHT = 1e9
"""A row's weight is zero, or within this factor of one."""

PACKING = 10_000
"""A table may unpack to this many times its size. Real tables stay far below that."""
SMALL_BYTES = 2**27
"""A table of this size is read however tightly it is packed."""

WORKBOOK_CELL_BYTES = 32
"""calamine sets this much aside for each cell of a sheet, even an empty one."""
EMPTY_CELLS = 10**7
EMPTY_CELLS_PER_FILLED = 10
"""A workbook may have so many empty cells among its filled ones: the larger of the two."""


def check_size(path: object, size: int) -> None:
    if size > FILE_BYTES:
        raise InputError(f"{path} holds more than the limit of {FILE_BYTES / 2**30:g} GiB.")


def check_unpacked(path: Path, size: int) -> None:
    packed = path.stat().st_size
    if size > max(SMALL_BYTES, PACKING * packed):
        raise InputError(
            f"{path} has {packed:,} bytes, and unpacks to {size:,} or more. The limit is "
            f"{PACKING:,} times a file's size. Look for a long value that is in very many rows."
        )


def check_shape(source: object, rows: int, columns: int) -> None:
    if columns > COLUMNS:
        raise InputError(f"{source} has more than the limit of {COLUMNS:,} columns.")
    check_values(source, rows * columns)


def check_values(source: object, values: int) -> None:
    if values > VALUES:
        raise InputError(f"{source} makes {values:,} values, and the limit is {VALUES:,}.")


def check_archive(path: Path) -> None:
    """Check the unpacked size of a zip archive, such as an Excel or `.npz` file.

    It can be far larger than it looks.
    """
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(entry.file_size for entry in archive.infolist()))


def read_bytes(path: Path) -> bytes:
    """Read a file, and unpack it if it is gzipped."""
    check_size(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    check_size(path, len(content))
    return content
