"""Tells which names of data sets stand for the same rows, and so must draw on one budget.

An origin is a place that rows come from. Two names are linked if they have one in common, now or in
any job that has been approved. A false link only makes a budget end sooner, so doubt makes a link.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data.exports import Export, ReadOptions, located
from hanse.machine import Local

ANY_PART = ""
_DATASET = "dataset "
_SAMPLE_BYTES = 64 * 1024
"""A file is known by its size and so much of each end, which takes no time however large it is."""


class Origin(NamedTuple):
    """A place that a data set's rows come from."""

    dataset: str
    place: str
    """This is "path", "content", "database" or "dataset", and then what identifies that one."""
    part: str = ANY_PART
    """This is the table or the sheet, if it is sure that no other is read."""


def registered(local: Local, folder: Path) -> Iterator[Origin]:
    """Yield the origins of each data set in a local file, whose paths start from the folder."""
    for name, found in local.datasets.items():
        readings = [ReadOptions.merged(found, own) for own in local.parties.values() or [None]]
        for text in filter(None, (found.data, found.test)):
            for place in _places(text, folder):
                yield from (Origin(name, place, _part(options)) for options in readings)


def through(dataset: str, other: str) -> Origin:
    """Give the origin which says that a data set has the rows of another."""
    return Origin(dataset, _DATASET + other)


def linked(dataset: str, origins: Iterable[Origin]) -> set[str]:
    """Give the names that share an origin with a data set, directly or through others."""
    known = set(origins)
    named = {one.place.removeprefix(_DATASET) for one in known if one.place.startswith(_DATASET)}
    known |= {through(name, name) for name in named}
    by_place = defaultdict(list)
    for one in known:
        by_place[one.place].append(one)
    names = {dataset}
    while True:
        found = {
            other.dataset
            for one in known
            if one.dataset in names
            for other in by_place[one.place]
            if one.part == other.part or ANY_PART in (one.part, other.part)
        }
        if found <= names:
            return names
        names |= found


def _places(text: str, folder: Path) -> Iterator[str]:
    # A source that cannot be found or read gives no rows to any job.
    with suppress(InputError, OSError, RuntimeError, ValueError):
        source = located(text, folder)
        path = Export(source).path
        if path is None:
            address = repr(source).lower()  # This has no user and no password.
            yield "database " + re.sub(r":5432(?!\d)", "", address)
            return
        yield f"path {path.resolve().as_uri()}"
        if path.is_file() and (size := path.stat().st_size):
            yield f"content {size} {_digest_of_ends(path, size)}"


def _digest_of_ends(path: Path, size: int) -> str:
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(size - _SAMPLE_BYTES, 0))
        return hashlib.sha256(start + file.read(_SAMPLE_BYTES)).hexdigest()


def _part(options: ReadOptions) -> str:
    """Name the one table or sheet that is read. A query or a sheet's number could mean any."""
    named = options.table or options.sheet
    if options.query or not isinstance(named, str):
        return ANY_PART
    return name_key(named.rpartition(".")[2])
