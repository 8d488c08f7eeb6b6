"""Query rows on their way to the voters: every column but the id, the label and those ignored."""

from hashlib import sha256
from math import prod
from typing import Annotated

import msgspec
import numpy as np
import pyarrow as pa

from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.settings import Count
from hanse.data import limits, sources
from hanse.data.reading import Reading
from hanse.data.rows import Rows
from hanse.net.wire import Large
from hanse.protocols.mpc.plurality import Poll

MOST_ROWS = 2048
"""A longer query is put to the vote in batches of this many rows."""

Name = Annotated[str, msgspec.Meta(min_length=1)]


class Query(Large, frozen=True):
    """The asker sends a batch of rows to each voter with this."""

    poll: Poll
    rows: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)]
    columns: Annotated[dict[Name, list[str] | None], msgspec.Meta(max_length=limits.COLUMNS)]
    """These are in the asker's order. A text column has its cells, and the rest are `numbers`."""
    numbers: Doubles
    pixels: Floats
    shape: tuple[Count, Count, Count] | None
    whole: bool
    """This says whether the pixels were whole numbers."""

    @classmethod
    def of(cls, poll: Poll, rows: Rows) -> "Query":
        columns: dict[str, list[str] | None] = {}
        numbers = [np.zeros(0)]
        for key, name in rows.names.items():
            if (rows.cells[key].codes >= 0).any() and not rows.holds_dates(name):
                codes, values = rows.spellings(name)
                columns[name] = np.array([*values, ""], object)[codes].tolist()
            else:
                columns[name] = None
                numbers.append(rows.numbers(name))
        images = _images(rows)
        if images is None:
            return cls(poll, len(rows), columns, np.hstack(numbers), np.zeros(0, "f4"), None, False)
        shape = images.shape[1:]
        whole = images.dtype.kind in "iu"
        return cls(poll, len(rows), {}, np.zeros(0), images.astype(np.float32), shape, whole)

    def opened(self) -> Rows:
        """Give the rows again. This raises `ValueError` if the parts do not fit together."""
        if self.shape:
            has_size = len(self.pixels) == self.rows * prod(self.shape)
            if not (has_size and np.isfinite(self.pixels).all()):
                raise ValueError("its images are malformed")
            images = self.pixels.reshape(self.rows, *self.shape)
            images = images.astype(np.int32) if self.whole else images
            return Rows("the query", {}, {}, np.arange(1, self.rows + 1), images=images)
        numeric = sum(cells is None for cells in self.columns.values())
        numbers = iter(self.numbers.reshape(numeric, self.rows))
        cells = {name: next(numbers) if one is None else one for name, one in self.columns.items()}
        rows, _ = sources.read(pa.table(cells), Reading(), "the query")
        if len(rows) != self.rows:
            raise ValueError("its columns have other lengths")
        return rows


def _images(rows: Rows) -> Array | None:
    return None if rows.images is None else rows.images[:]


def digest(rows: Rows) -> str:
    """Hash a batch's content, by which answers that were kept are found again."""
    content = {name: rows.categories(name) for name in rows.names.values()}, _images(rows)
    return sha256(msgspec.msgpack.encode(content, enc_hook=np.ndarray.tobytes)).hexdigest()
