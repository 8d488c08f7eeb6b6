"""Keeps test rows apart from training rows. An id in both would flatter the model's scores.

Ids are compared as text, with accents composed. A row with a blank id, or none, stands alone, and
so does every row where `data.split_by` is "row".
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hanse.core.arrays import Array, Integers, slices
from hanse.core.errors import InputError
from hanse.data import dates
from hanse.data.ids import Ids
from hanse.data.rows import Rows
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data

_CELLS_AT_ONCE = 2**25  # That is 400 MB.


def draw(data: Data, rows: Rows, count: int, random: np.random.Generator) -> Array:
    """Mark at least `count` rows at random, a whole id at a time. One id always stays unmarked."""
    return _draw_groups(persons(data, rows), count, random)


def persons(data: Data, rows: Rows) -> Integers:
    """Number the rows so that those of one id have the same number."""
    return np.arange(len(rows)) if rows.ids is None else ids(data, rows).groups()


def draw_each(data: Data, rows: Rows, fraction: float, seed: int) -> Array:
    """Mark each id, or each row that has none, by a hash of it alone.

    Differential privacy needs this. With `draw`, one more row would move many others across.
    """
    copies = Counter[bytes]()
    held = np.zeros(len(rows), bool)
    own = ids(data, rows)
    contents = _contents(rows.take(own.is_blank()))
    for row, key in enumerate(own):
        name = key.encode()
        if not name:
            content = next(contents)
            copies[content] += 1
            name = b"%d %d " % (len(content), copies[content]) + content
        held[row] = hashed(name, seed) < fraction * 2**64
    return held


def hashed(name: bytes, seed: int) -> int:
    """Draw a number below 2^64 that depends on the name and the seed alone."""
    return int.from_bytes(hashlib.sha256(b"%d " % seed + name).digest()[:8])


def split(rows: Rows, held: Array) -> LocalData:
    """Make the marked rows the test rows."""
    test = rows.take(np.flatnonzero(held)) if held.any() else None
    return LocalData(rows.take(np.flatnonzero(~held)), test)


def by_date(data: Data, rows: Rows) -> LocalData:
    """Make test rows of those from `data.test_from` on."""
    assert data.test_from
    column, first = data.test_from.column, data.test_from.date
    days = rows.days(column)
    if np.isnan(days).any():
        raise rows.fault(
            int(np.isnan(days).argmax()),
            f"{column!r} is missing, so data.test_from cannot place the row. Fill it in, or remove "
            "the row.",
        )
    is_later = days >= dates.day_number(first)
    if is_later.all():
        raise InputError(f"{rows.source} has no row before data.test_from, {first}, to train on.")
    return split(rows, is_later)


def require_later_rows(data: Data, local_data: LocalData) -> LocalData:
    """Refuse a split by date that has left no test rows, in a table that must give them all."""
    if data.test_from and not local_data.test:
        raise InputError(
            f"{local_data.train.source} has no row from data.test_from on, which is "
            f"{data.test_from.date}."
        )
    return local_data


def share_ids(data: Data, parties: Mapping[str, Rows]) -> bool:
    """Say whether any id is at two of the parties."""
    each = [set(ids(data, rows)) - {""} for rows in parties.values()]
    return len(set().union(*each)) < sum(map(len, each))


def split_together(
    data: Data, parties: Mapping[str, Rows], fraction: float, random: np.random.Generator
) -> dict[str, LocalData]:
    """Hold the same ids out at every party that one data set was dealt to."""
    together = Ids(key for rows in parties.values() for key in ids(data, rows)).groups()
    held = _draw_groups(together, round(fraction * len(together)), random)
    ends = np.cumsum([len(rows) for rows in parties.values()])
    places = np.split(np.arange(len(together)), ends[:-1])
    for own in places:
        if held[own].all():  # Every party needs something to train on.
            held[together == together[own[0]]] = False
    pairs = zip(parties.items(), places, strict=True)
    return {name: split(rows, held[own]) for (name, rows), own in pairs}


def among(data: Data, rows: Rows, test: Rows) -> Array:
    """Mark the rows whose id a test row has."""
    own = ids(data, rows)
    return np.asarray(own.is_among(ids(data, test)) & ~own.is_blank())


def apart(data: Data, local_data: LocalData, test: Rows | None) -> LocalData:
    """Leave out the training rows that have the id of a test row."""
    if not test:
        return local_data
    tested = among(data, local_data.train, test)
    if not tested.any():
        return local_data
    if tested.all():
        raise InputError(
            f"Every id of {local_data.train.source} is also a test id, so no row is left to train "
            "on. Give other test rows. If the column only numbers the rows of each file, or if the "
            'same people are to be tested later in time, set data.split_by = "row".'
        )
    train = local_data.train.take(np.flatnonzero(~tested))
    return replace(local_data, train=train, left_out=local_data.left_out + int(tested.sum()))


def notice(source: str, left_out: int) -> str:
    """Say how many rows `apart` has left out."""
    return f"Training leaves out {left_out:,} of the rows of {source}, as their ids are test ids."


def _contents(rows: Rows) -> Iterator[bytes]:
    """Yield, for each row, a hash of all that it holds."""
    for piece in slices(len(rows), _CELLS_AT_ONCE // max(len(rows.cells), 1)):
        some = rows.take(np.arange(piece.start, piece.stop))
        columns = [some.cells[key] for key in sorted(some.cells)]
        for row in range(len(some)):
            cells = [
                one.words[one.codes[row]] if one.codes[row] >= 0 else float(one.numbers[row])
                for one in columns
            ]
            text = None if some.texts is None else some.texts[row]
            pixels = b"" if some.images is None else some.images[row : row + 1].tobytes()
            yield hashlib.sha256(ascii((cells, text)).encode() + pixels).digest()


def ids(data: Data, rows: Rows) -> Ids:
    """Give each row's id, which is blank for a row that stands alone."""
    if rows.ids is None or data.split_by == "row":
        return Ids(pa.repeat("", len(rows)))
    return rows.ids.composed()


def _draw_groups(groups: Integers, count: int, random: np.random.Generator) -> Array:
    sizes = np.bincount(groups)
    order = random.permutation(len(sizes))[:-1]
    rows_before = sizes[order].cumsum() - sizes[order]
    is_drawn = np.zeros(len(sizes), bool)
    is_drawn[order[rows_before < count]] = True
    return is_drawn[groups]
