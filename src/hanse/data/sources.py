"""All data comes in through here, whether it is a file, a database, a data frame or arrays."""

import os
import posixpath
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from hanse.core.errors import InputError, listing, suggestion
from hanse.core.words import name_key
from hanse.data import exports, limits
from hanse.data.exports import Absent, Export, Postgres, Sqlite
from hanse.data.formats import (
    arrays,
    databases,
    delimited,
    frames,
    images,
    parquet,
    parts,
    prose,
    statistical,
    totals,
    workbooks,
)
from hanse.data.images import folders, stores
from hanse.data.images import tables as image_tables
from hanse.data.query import running
from hanse.data.query.outline import MAIN_TABLE
from hanse.data.reading import PartyReading, Reading
from hanse.data.rows import Rows
from hanse.data.sheet import Sheet
from hanse.data.spill import Spill

Source = Any
"""A source is a path, a database's URL, a data frame, an array of inputs, a pair (inputs, labels),
or texts. An `Export` is any of those with a party's own settings."""

_PARQUET = ".parquet", ".pq"
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_DELIMITED = ".csv", ".tsv"
_PACKED = ".zip", ".bz2", ".xz", ".7z", ".zst"
_TABLES = (*_PARQUET, *_WORKBOOKS, *_DELIMITED, *statistical.SUFFIXES)


def export(source: Source) -> Export:
    """Give any source as an export, in which a path is a `Path` and a URL is a database."""
    given = source if isinstance(source, Export) else Export(source)
    if isinstance(given.source, str | os.PathLike):
        return replace(given, source=exports.located(os.fspath(given.source), Path()))
    return given


def read(source: Source, reading: Reading, owner: str) -> tuple[Rows, Rows | None]:
    """Give the rows, and the test rows if the source brings its own."""
    given = export(source)
    if isinstance(given.source, Absent):
        raise InputError(given.source.reason)
    own = PartyReading.of(reading, given)
    try:
        if image_files := _image_files(given, own):
            return image_files
        if pairs := _arrays(given, f"the data of {owner}"):
            called, train, test = pairs
            if own.options.query:
                raise InputError(f"{own.key('query')} needs a table, and {called} is arrays.")
            rows = arrays.rows(called, train, own)
            return rows, arrays.rows(f"the test set of {called}", test, own) if test else None
        sheet = _table(given, own, f"the data of {owner}")
        if column := image_tables.column_of_paths(sheet, own):
            return image_tables.rows(sheet, column, own, *_beside_the_table(given)), None
        return Rows.from_sheet(sheet, own), None
    except OSError as error:
        place = error.filename or given.source
        reason = error.strerror or error
        raise InputError(f"Cannot read {place}, the data of {owner}: {reason}.") from None


def is_table(source: Source) -> bool:
    """Say whether a source surely holds a table and no images, without reading it."""
    source = export(source).source
    if isinstance(source, Path):
        return _names_a_table(source.name)
    inputs = source[0] if isinstance(source, tuple) and source else source
    is_matrix = isinstance(inputs, np.ndarray) and inputs.ndim == 2
    return is_matrix or frames.is_frame(inputs) or isinstance(inputs, Postgres | Sqlite)


def _image_files(given: Export, reading: PartyReading) -> tuple[Rows, Rows | None] | None:
    """Read the source if it is one image, or a folder or an archive of images.

    Its files are listed as a table, so a query and `data.id` work on it as on any other.
    """
    source = given.source
    if not isinstance(source, Path) or any(source.glob(images.IDX_FILES)):
        return None
    store = stores.at(source)
    if store:
        names = list(store.names())
    else:
        store = stores.Folder(source.absolute().parent)
        names = [source.name]
    if not any(map(folders.is_image, names)):
        return None
    if tables := sorted(filter(_names_a_table, names)):
        read_table = partial(_read_path, source, replace(reading, needs=()))
        if not image_tables.are_stray(str(source), tables, names, reading, read_table):
            return None
    column = reading.image or folders.FILE
    no_other = partial(_other_table, None, reading)
    found = []
    for listed in folders.sheets(str(source), names, reading):
        sheet = _as_the_job_has_it(given, reading, listed.source, partial(copy, listed), no_other)
        found.append(image_tables.rows(sheet, column, reading, store))
    return found[0], found[1] if len(found) > 1 else None


def _beside_the_table(given: Export) -> tuple[stores.Store, str]:
    """Give the store, and the folder in it, from which the paths in a table start."""
    path = given.path
    if not path:
        return stores.Folder(given.folder.absolute()), ""
    store = stores.at(path) or stores.Folder(path.absolute().parent)
    if isinstance(store, stores.Archive):
        table = next(filter(_names_a_table, store.names()), "")
        return store, posixpath.dirname(table) or "."
    return store, ""


def _arrays(given: Export, called: str) -> tuple[str, images.Pair, images.Pair | None] | None:
    """Give the source's name, inputs and labels, and any test set, unless it is a table."""
    source = given.source
    if isinstance(source, np.ndarray):
        return called, (source, None), None
    if isinstance(source, tuple) and len(source) == 2:
        inputs, labels = source
        name = getattr(labels, "name", None)
        if hasattr(inputs, "iloc") and isinstance(name, str):
            inputs = inputs.drop(columns=name, errors="ignore")  # The label must not be a feature.
        return called, (inputs, arrays.as_array(called, labels)), None
    if not isinstance(source, Path):
        return None
    name = source.name.lower().removesuffix(".gz")
    if source.is_dir():
        is_images = any(source.glob(images.IDX_FILES)) or not _parts(source)
        return (str(source), *images.read_idx_folder(source)) if is_images else None
    if name.endswith((".npy", ".npz")):
        limits.check_size(source, source.stat().st_size)
        return str(source), *images.read_numpy(source)
    if name.endswith(("ubyte", ".idx")):
        return str(source), images.read_idx_pair(source), None
    return None


def _table(given: Export, reading: PartyReading, called: str) -> Sheet:
    """Read the party's table, rename its columns, and run any query."""
    source = given.source
    in_file = reading.of_header()
    is_sqlite = isinstance(source, Path) and source.suffix.lower() in databases.SQLITE_SUFFIXES
    if is_sqlite or isinstance(source, Sqlite | Postgres):
        with databases.opened(given.path or source) as database:
            return _as_the_job_has_it(
                given, reading, str(source), partial(database.main_table, reading), database.table
            )
    if isinstance(source, Path):
        main = partial(_read_path, source, in_file)
        return _as_the_job_has_it(
            given, reading, str(source), main, partial(_other_table, source, in_file)
        )
    if reading.text and isinstance(source, list):
        lines = np.arange(1, len(source) + 1)
        return Sheet(called, [reading.text], [arrays.as_cells(np.array(source, object))], lines)
    if frames.is_frame(source):
        main = partial(frames.read, called, source, reading)
        return _as_the_job_has_it(
            given, reading, called, main, partial(_other_table, None, in_file)
        )
    raise InputError(
        f"T{called[1:]} must be a path, a data frame or a pair (inputs, labels), "
        f"but is a {type(source).__name__}. Several parties' data goes in a dict, by name."
    )


def _as_the_job_has_it(
    given: Export,
    reading: PartyReading,
    called: str,
    main_table: Callable[[], Sheet],
    other_table: Callable[[str], Sheet],
) -> Sheet:
    """Give a table with the party's `rename` applied, or else the result of its query."""
    if not reading.options.query:
        sheet = main_table()
        _check_rename(sheet, reading)
        _check_missing([sheet], reading)
        return sheet.renamed(reading)

    def read_table(name: str) -> Sheet:
        if name_key(name) == MAIN_TABLE:
            return main_table().renamed(reading)
        if _names_a_table(name) or name.lower().endswith(".zip"):
            path = exports.located(name, given.folder)
            if not isinstance(path, Path):
                raise InputError(f"{reading.key('query')} can read only this machine's files.")
            return _read_path(path, reading.of_header()).renamed(reading)
        return other_table(name).renamed(reading)

    result, tables = running.run(called, reading, read_table)
    _check_missing([result, *tables], reading)
    return result


def _other_table(source: Path | None, reading: PartyReading, name: str) -> Sheet:
    """Read a table that a query names beside the party's own, which a workbook's sheet can be."""
    if source and source.suffix.lower() in _WORKBOOKS:
        options = msgspec.structs.replace(reading.options, sheet=name)
        return _read_path(source, replace(reading, options=options))
    raise InputError(
        f"{reading.key('query')} names the table {name!r}. The party's own is called "
        f"{MAIN_TABLE}, and another file is named in quotes, as 'codes.csv'."
    )


def _check_rename(sheet: Sheet, reading: PartyReading) -> None:
    """Refuse a slip in `rename`. Rows to predict for may lack any column that no model takes."""
    present = set(map(name_key, sheet.names))
    for old, new in (reading.options.rename or {}).items():
        is_absent = not present & {name_key(old), name_key(new)}
        if is_absent and reading.is_for_training:
            raise InputError(
                f"{reading.key('rename')} names {listing([old])}, which {sheet.source} does not "
                f"have. {suggestion(old, sheet.names)}"
            )


def _check_missing(sheets: list[Sheet], reading: PartyReading) -> None:
    """Refuse a slip in the party's `missing`, which would leave its marks in as values."""
    names = list(dict.fromkeys(name for sheet in sheets for name in sheet.names))
    renamed = (name for pair in (reading.options.rename or {}).items() for name in pair)
    known = set(map(name_key, (*names, *renamed, reading.label or "", exports.EVERY_COLUMN)))
    for name in exports.by_column(reading.options.missing):
        if name_key(name) not in known and not reading.is_to_predict:
            raise InputError(
                f"{reading.key('missing')} names {listing([name])}, which {sheets[0].source} does "
                f"not have. {suggestion(name, names)}"
            )


def _read_path(path: Path, reading: PartyReading) -> Sheet:
    spill = Spill(reading.in_pieces)
    read_file = partial(_read_file, spill)
    if path.is_dir():
        return parts.read_folder(path, _parts(path), reading, read_file)
    if path.suffix.lower() == ".zip":
        is_delimited = partial(_is_delimited, reading)
        read_stream = partial(_read_delimited, spill)
        return parts.read_zip(path, reading, _names_a_table, is_delimited, read_stream, read_file)
    return read_file(path, reading)


def _read_file(spill: Spill, path: Path, reading: PartyReading) -> Sheet:
    name = path.name.lower().removesuffix(".gz")
    is_delimited = _is_delimited(reading, path.name)
    in_pieces = reading.in_pieces and (is_delimited or name.endswith(_PARQUET))
    limits.check_size(path, path.stat().st_size, in_pieces)
    if is_delimited:
        with path.open("rb") as file:
            return _read_delimited(spill, str(path), file, reading)
    if name.endswith(_PACKED):
        raise InputError(f"{path} is packed. Unpack it, or pack it with gzip or zip.")
    if name.endswith(_PARQUET):
        return parquet.read(path, in_pieces)
    if path.suffix.lower() in statistical.SUFFIXES:
        return statistical.read(path, reading)
    if name.endswith(_WORKBOOKS):
        return totals.without_total(workbooks.read(path, reading), reading)
    return prose.read(path, reading)


def _read_delimited(spill: Spill, source: str, file: IO[bytes], reading: PartyReading) -> Sheet:
    return totals.without_total(delimited.read(source, file, reading, spill), reading)


def _is_delimited(reading: PartyReading, name: str) -> bool:
    """A file of no known format is delimited text, or running text if the job takes that."""
    unpacked = name.lower().removesuffix(".gz")
    if name.lower().endswith(statistical.SUFFIXES):
        return False
    if unpacked.endswith((*_PACKED, *_PARQUET, *_WORKBOOKS)):
        return False
    return not reading.text or unpacked.endswith(_TABLES)


def _parts(folder: Path) -> list[Path]:
    return parts.tables_in(folder, _names_a_table)


def _names_a_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_TABLES)
