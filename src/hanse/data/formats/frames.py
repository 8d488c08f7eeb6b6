"""Reading data frames and Arrow tables."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.sheet import Reading, Sheet

_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")  # pandas calls an index with no name this.


def read(source: str, frame: Any, reading: Reading) -> Sheet:
    """Read a pandas data frame, or anything else that Arrow can take, such as a Polars one."""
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
    """Convert a column, taking objects as text.

    Objects may mix numbers with marks such as "?", or be intervals, which Arrow cannot read.
    """
    column = column.sparse.to_dense() if hasattr(column, "sparse") else column
    return pa.array(column.astype("string") if column.dtype.kind in "Oc" else column)


def from_arrow(source: str, table: pa.Table) -> Sheet:
    """Make a sheet of an Arrow table, with no name on a saved index."""
    limits.check_shape(source, table.num_rows, table.num_columns)
    names = ["" if _INDEX.fullmatch(name) else name for name in table.column_names]
    cells = [column.combine_chunks() for column in table.columns]
    return Sheet(source, names, cells, np.arange(1, table.num_rows + 1))
