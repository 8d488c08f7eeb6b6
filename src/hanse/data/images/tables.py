"""Turning a table with a column of paths into rows of images."""

import posixpath
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from hanse.core.errors import Fix, Fixable, InputError, listing
from hanse.core.words import name_key
from hanse.data.cells import as_text
from hanse.data.images import folders
from hanse.data.images.files import ImageFiles
from hanse.data.images.stores import Store
from hanse.data.reading import PartyReading
from hanse.data.rows import Rows
from hanse.data.sheet import Sheet


def column_of_paths(sheet: Sheet, reading: PartyReading) -> str | None:
    """Name the column that holds the paths of images, if the table is one of images.

    A pretrained model takes text or images, so a table with the job's text column is one of text.
    """
    if reading.image or not reading.finds_images:
        return reading.image
    if name_key(reading.text or "") in map(name_key, filter(None, sheet.names)):
        return None
    found = [
        name
        for name, cells in zip(sheet.names, sheet.cells, strict=True)
        if any(map(folders.is_image, as_text(cells[:10]).to_pylist()))
    ]
    if len(found) > 1:
        fix = Fix("data.image", found[0])
        raise Fixable(f"{sheet.source} names images in {listing(found)}. Choose one: {fix}.", fix)
    if not found and reading.text:
        raise InputError(
            f"{sheet.source} has no column {reading.text!r}, and none of images' paths. It has "
            f"{listing(sheet.names, 16)}. Name the right one as text.column, or as data.image."
        )
    return found[0] if found else None


def rows(sheet: Sheet, column: str, reading: PartyReading, store: Store, within: str = "") -> Rows:
    """Give a table's rows, with the images whose paths start from a folder within the store."""
    table = Rows.from_sheet(
        _without_paths(sheet, column, reading),
        replace(reading, needs=(*reading.needs, column), text=None),
    )
    paths = as_text(sheet.cells[list(map(name_key, sheet.names)).index(name_key(column))])
    if (blank := pc.index(paths, "").as_py()) >= 0:
        raise table.fault(blank, f"{column!r} names no image. Fill it in, or remove the row.")
    paths = pc.replace_substring(paths, "\\", "/")  # The table may have been written on Windows.
    if within:
        joined = [posixpath.normpath(posixpath.join(within, path)) for path in paths.to_pylist()]
        paths = pa.array(joined, pa.string())
    images = ImageFiles.checked(store, paths, reading.image_shape)
    return replace(table.without([column]), images=images)


def _without_paths(sheet: Sheet, column: str, reading: PartyReading) -> Sheet:
    """Blank the paths unless they are ids, since to read them as cells takes much memory."""
    blanked = {name_key(column)} - set(map(name_key, reading.id_columns))
    cells = [
        pa.nulls(len(own), pa.int8()) if name_key(name) in blanked else own
        for name, own in zip(sheet.names, sheet.cells, strict=True)
    ]
    return replace(sheet, cells=cells)
