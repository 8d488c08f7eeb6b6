"""All data comes in through here, whether it is a file, a data frame or arrays."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import limits, prose
from hanse.data.formats import delimited, frames, images, parquet, workbooks
from hanse.data.rows import Rows
from hanse.data.sheet import Reading, Sheet

Source = Any
"""A source is a path, a data frame, an array of inputs, a pair (inputs, labels), or texts."""

_PARQUET = ".parquet", ".pq"
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_DELIMITED = ".csv", ".tsv"
_TABLES = (*_PARQUET, *_WORKBOOKS, *_DELIMITED)


def read(source: Source, reading: Reading, owner: str) -> tuple[Rows, Rows | None]:
    """Give the rows, and the test rows if the source brings its own."""
    if isinstance(source, str | os.PathLike):
        try:
            return _read_file(Path(source), reading)
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"Cannot read {source}, the data of {owner}: {reason}.") from None
    called = f"the data of {owner}"
    if reading.text and isinstance(source, list):
        lines = np.arange(1, len(source) + 1)
        sheet = Sheet(called, [reading.text], [_cells(np.array(source, object))], lines)
        return Rows.from_sheet(sheet, reading), None
    if isinstance(source, np.ndarray):
        return _from_arrays(called, (source, None), reading), None
    if isinstance(source, tuple) and len(source) == 2:
        inputs, labels = source
        name = getattr(labels, "name", None)
        if hasattr(inputs, "iloc") and isinstance(name, str):
            inputs = inputs.drop(columns=name, errors="ignore")  # The label must not be a feature.
        return _from_arrays(called, (inputs, _array(called, labels)), reading), None
    if _is_frame(source):
        return Rows.from_sheet(frames.read(called, source, reading), reading), None
    raise InputError(
        f"The data of {owner} must be a path, a data frame or a pair (inputs, labels), "
        f"but is a {type(source).__name__}. Several parties' data goes in a dict, by name."
    )


def is_table(source: Source) -> bool:
    """Say whether a source surely holds a table and no images, without reading it."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().removesuffix(".gz").endswith(_TABLES)
    inputs = source[0] if isinstance(source, tuple) and source else source
    return _is_frame(inputs) or (isinstance(inputs, np.ndarray) and inputs.ndim == 2)


def _read_file(path: Path, reading: Reading) -> tuple[Rows, Rows | None]:
    limits.check_size(path, path.stat().st_size)
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".zip", ".bz2", ".xz", ".7z", ".zst")):
        raise InputError(f"{path} is packed. Unpack it, or pack it with gzip.")
    if path.is_dir():
        train, test = images.read_idx_folder(path)
    elif name.endswith((".npy", ".npz")):
        train, test = images.read_numpy(path)
    elif name.endswith(("ubyte", ".idx")):
        train, test = images.read_idx_pair(path), None
    else:
        if name.endswith(_PARQUET):
            sheet = parquet.read(path)
        elif name.endswith(_WORKBOOKS):
            sheet = workbooks.read(path, reading)
        elif reading.text and not name.endswith(_DELIMITED):
            sheet = prose.read(path, reading)
        else:
            sheet = delimited.read(path, reading)
        return Rows.from_sheet(sheet, reading), None
    rows = _from_arrays(str(path), train, reading)
    return rows, _from_arrays(f"the test set of {path}", test, reading) if test else None


def _is_frame(source: object) -> bool:
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "iloc")


def _from_arrays(source: str, pair: images.Pair, reading: Reading) -> Rows:
    """Take a matrix as a table with columns `x0`, `x1` and so on, and anything deeper as images."""
    inputs, labels = pair
    label = reading.label or "label"
    pictures = None
    if not _is_frame(inputs):
        inputs = _array(source, inputs)
    if _is_frame(inputs):
        sheet = frames.read(source, inputs, reading)
    elif inputs.ndim < 2:
        raise InputError(
            f"{source} must have a row for each example, but has shape {inputs.shape}."
        )
    elif inputs.ndim > 2:
        sheet = Sheet(source, [], [], np.arange(1, len(inputs) + 1))
        pictures = images.channels_first(source, inputs)
    else:
        limits.check_shape(source, *inputs.shape)
        names = list(reading.columns) or [f"x{index}" for index in range(inputs.shape[1])]
        if len(names) != inputs.shape[1]:
            names = [name for name in names if name_key(name) != name_key(label)]
        if len(names) != inputs.shape[1]:
            raise InputError(f"{source} has {inputs.shape[1]} columns, unlike data.columns.")
        sheet = Sheet(source, names, list(map(_cells, inputs.T)), np.arange(1, len(inputs) + 1))

    if labels is not None:
        if labels.shape not in ((len(sheet.lines),), (len(sheet.lines), 1)):
            raise InputError(
                f"{source} has {len(sheet.lines)} rows, but labels of shape {labels.shape}. "
                "Give one label for each row."
            )
        sheet = replace(
            sheet, names=[*sheet.names, label], cells=[*sheet.cells, _cells(labels.ravel())]
        )
    elif label in reading.needs and label not in sheet.names:
        raise InputError(f"{source} has no labels. Give inputs and labels together, as x and y.")
    return replace(Rows.from_sheet(sheet, reading), images=pictures)


def _array(source: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{source} cannot be read as an array: {error}") from None


def _cells(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "uif":
        return pa.array(values.astype(values.dtype.newbyteorder("=")))
    return pa.array(["" if value is None else str(value) for value in values.astype(object)])
