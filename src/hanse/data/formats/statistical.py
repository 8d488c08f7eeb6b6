"""Reading the files of SPSS, Stata and SAS, with their value labels and their missing codes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hanse.core import extras
from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.formats import frames
from hanse.data.reading import PartyReading
from hanse.data.sheet import Sheet

_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
SUFFIXES = tuple(_READERS)


def read(path: Path, reading: PartyReading) -> Sheet:
    """Read a table. Whatever the file declares to be missing, such as Stata's `.a`, is missing."""
    extras.require("pyreadstat", "statistical", f"Reading {path.name}")
    import pyreadstat

    reader: Callable[..., tuple[dict[str, list[Any]], Any]]
    reader = partial(getattr(pyreadstat, _READERS[path.suffix.lower()]), output_format="dict")
    if reading.options.encoding and path.suffix.lower() != ".por":
        reader = partial(reader, encoding=reading.options.encoding)
    try:
        _, outline = reader(path, metadataonly=True)
        limits.check_shape(path, outline.number_rows or 0, outline.number_columns)
        columns, details = reader(path)
        labels = details.variable_value_labels
        if (catalogue := path.with_suffix(".sas7bcat")).exists():
            formats = pyreadstat.read_sas7bcat(catalogue, output_format="dict")[1].value_labels
            labels = {name: formats.get(one, {}) for name, one in details.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. If the file is whole, set {reading.key('encoding')}."
        ) from None
    ids = set(map(name_key, reading.id_columns))
    cells = {
        name: _labelled(values, {} if name_key(name) in ids else labels.get(name, {}))
        for name, values in columns.items()
    }
    return frames.from_arrow(str(path), pa.table(cells))


def _labelled(values: Sequence[Any], labels: Mapping[Any, str]) -> pa.Array:
    """Put labels in place of codes, if every code has one. A scale may label only its two ends."""
    known = [None if value != value or value == "" else value for value in values]  # NaN != NaN.
    if labels and set(known) - {None} <= labels.keys():
        known = list(map(labels.get, known))
    return frames.from_values(known)
