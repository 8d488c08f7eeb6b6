"""Works out which of a site's columns and rows a job would use."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data import sources
from hanse.data.images.files import ImageFiles
from hanse.data.rows import Rows
from hanse.kind import Inputs
from hanse.runtime import datasets, kinds
from hanse.site.approval.review import Usage
from hanse.site.approval.sketches import BUCKETS


def in_training(job: Any, inputs: Inputs, party: str) -> Usage | None:
    """Read a party's rows as a run would. No code that the job names is imported."""
    parts = kinds.named(job.kind).build_roles(job, inputs).rows.get(party)
    if not parts:
        return None
    tables = {table.source: (table, _hashes(table)) for table in _whole(inputs, party, parts[0])}
    sets: list[Array] = []
    for rows in parts:
        table, hashes = tables.get(rows.source) or (rows, _hashes(rows))
        positions = _positions(rows, table)
        if positions is None:
            table = rows
            hashes = _hashes(rows)
            positions = np.arange(len(rows))
        sets.append(hashes[positions])
        sets += [hashes[positions[kept]] for kept in _subsets(job, rows, table.take(positions))]
    if len(parts) > 1:
        sets += [hashes for _, hashes in tables.values()]
    return _usage(job, parts, list(dict.fromkeys(map(sketch, sets))))


def in_prediction(job: Any, inputs: Inputs, party: str) -> Usage | None:
    """Read the rows that a party would predict for. No sum is taken over them."""
    source = datasets.to_predict(job, inputs).get(party)
    if source is None:
        return None
    reading = job.data.reading((), job.data.label)
    rows, _ = sources.read(inputs.export(source, None, party), reading, party)
    return _usage(job, [rows], [])


def sketch(hashes: Array) -> bytes:
    """Add each row's hash into its bucket."""
    buckets = np.zeros(BUCKETS, "<u4")
    np.add.at(buckets, (hashes % BUCKETS).astype(np.intp), (hashes >> 32).astype(np.uint32) | 1)
    return buckets.tobytes()


def _usage(job: Any, parts: Sequence[Rows], sketches: list[bytes]) -> Usage:
    columns = {name_key(name): name for rows in parts for name in _columns(job, rows)}
    return Usage(
        columns=sorted(columns.values()),
        rows=len(parts[0]),
        all_rows=sum(map(len, parts)),
        sketches=sketches,
    )


def _whole(inputs: Inputs, party: str, like: Rows) -> list[Rows]:
    """Read a party's tables without the job's choices, so that a row has one hash in every job.

    This gives no tables if a column that the job leaves out is unreadable.
    """
    plain = replace(
        like.reading, needs=(), features=None, id=None, weight=None, missing=None, dates=()
    )
    given = filter(None, (inputs.data.get(party), inputs.test.get(party)))
    read = (sources.read(inputs.export(source, None, party), plain, party) for source in given)
    try:
        return [rows for pair in read for rows in pair if rows]
    except InputError:
        return []


def _columns(job: Any, rows: Rows) -> Iterator[str]:
    """Yield every column that bears on the result, whatever its role."""
    data, reading = job.data, rows.reading
    ignored = set(map(name_key, data.ignore))
    yield from (name for key, name in rows.names.items() if key not in ignored)
    if rows.ids is not None:
        yield from reading.id_columns
    if rows.weights is not None:
        yield reading.weight or ""
    groupings = getattr(job, "statistics", None), getattr(job, "validation", None)
    split = data.test_from and data.test_from.column
    roles = data.duration, split, *(getattr(table, "by", None) for table in groupings)
    yield from (name for name in roles if name and name_key(name) in rows.names)
    yield from filter(None, [reading.text, reading.image])


def _positions(rows: Rows, table: Rows) -> Array | None:
    """Find some rows in the whole table by their lines, if all are there."""
    order = np.argsort(table.lines)
    found = np.searchsorted(table.lines, rows.lines, sorter=order).clip(max=len(table) - 1)
    return order[found] if np.array_equal(table.lines[order[found]], rows.lines) else None


def _subsets(job: Any, rows: Rows, as_stored: Rows) -> Iterator[Array]:
    """Yield masks of the rows that the job's treatment of missing values leaves whole."""
    if job.data.missing:
        is_blanked = np.zeros(len(rows), bool)
        for key in rows.cells.keys() & as_stored.cells.keys():
            is_blanked |= rows.cells[key].is_missing() & ~as_stored.cells[key].is_missing()
        yield ~is_blanked
    if getattr(job, "keeps_complete_cases", False):
        has_missing = np.zeros(len(rows), bool)
        for key in rows.cells.keys() - set(map(name_key, job.data.ignore)):
            has_missing |= rows.cells[key].is_missing()
        yield ~has_missing


def _hashes(rows: Rows) -> Array:
    """Give each row a 64-bit hash of all that it holds, whatever the order of rows and columns."""
    total = np.zeros(len(rows), np.uint64)
    for key, cells in rows.cells.items():
        words = np.array([*map(_hash, cells.words), 0], np.uint64)
        numbers = np.nan_to_num(cells.numbers, nan=np.inf).astype(np.float64).view(np.uint64)
        total += _mixed(_mixed(numbers ^ words[cells.codes]) + np.uint64(_hash(key)))
    for strings in (rows.ids, rows.texts):
        if strings is not None:
            total += np.fromiter((_hash(str(one)) for one in strings), np.uint64, len(rows))
    if rows.images is not None:
        images = rows.images.checksums if isinstance(rows.images, ImageFiles) else rows.images
        total += np.array([_hash(image.tobytes()) for image in images], np.uint64)
    return _mixed(total)


def _hash(content: str | bytes) -> int:
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return int.from_bytes(hashlib.blake2b(encoded, digest_size=8).digest())


def _mixed(values: Array) -> Array:
    """Spread each value's bits over all 64, with the last step of the SplitMix64 generator."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))
