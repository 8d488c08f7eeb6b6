"""Line the parties' rows up by id, by private set intersection (PSI) with each of the others.

The leader learns each pairwise intersection, and the others only the ids that all have.
Matched rows are put in the order of their ids, which says nothing of any party's own order.
"""

import io
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError, listing
from hanse.data import spreadsheet
from hanse.data.rows import Rows
from hanse.net.channel import Channel
from hanse.outputs import Outputs
from hanse.protocols.psi import intersection
from hanse.protocols.psi.intersection import Method

_ROUNDED = re.compile(r"\d(\.\d+)?[eE]\+\d\d")


def ids(rows: Rows) -> list[str]:
    """Check a party's own ids before it sends anything, and give them as text: `007` is not `7`."""
    assert rows.ids is not None
    seen: dict[str, int] = {}
    for row, cell in enumerate(rows.ids.tolist()):
        key = unicodedata.normalize("NFC", cell)
        if not key:
            raise rows.fault(row, "the id is blank. Fill it in, or remove the row.")
        if _ROUNDED.fullmatch(key):
            raise rows.fault(
                row, f"the id {key!r} has been rounded, as a number. Export the ids as text."
            )
        first = seen.setdefault(key, row)
        if first != row:
            raise rows.fault(
                row,
                f"the id {listing([key])} is also on {rows.unit} {rows.lines[first]}. "
                "Keep one row for each id.",
            )
    return list(seen)


def lead(
    holders: Mapping[str, Channel],
    rows: Rows,
    method: Method,
    fewest: int,
    what: str,
    advice: str = "",
) -> Integers:
    """Run the leader's side of PSI, and give the positions of its rows that everyone has."""
    own = ids(rows)
    overlaps = intersection.lead(holders, own, method)
    everywhere = np.all([overlap.places >= 0 for overlap in overlaps.values()], axis=0)
    count = int(everywhere.sum())
    if count < fewest:
        counts = "; ".join(
            f"{name} has {overlap.size:,}, of which {(overlap.places >= 0).sum():,} match"
            for name, overlap in overlaps.items()
        )
        found = f"Only {count} {what} are" if count else f"No {what} are"
        needed = f", and training needs {fewest}" if count else ""
        raise InputError(
            f"{found} common to all parties{needed}. {rows.source} has {len(own):,}; {counts}. "
            "Ids are compared as text, so check that all write them alike: 7, 7.0 and 007 differ."
            f" {advice}".rstrip()
        )
    common = by_id(own, np.flatnonzero(everywhere))
    for overlap in overlaps.values():
        overlap.reveal(common)
    return common


def follow(leader: Channel, rows: Rows, method: Method) -> Integers:
    """Run another party's side of PSI, and give the positions of its rows that everyone has."""
    return intersection.respond(leader, ids(rows), method)


def by_id(own: list[str], rows: Integers) -> Integers:
    """Sort the positions of some rows by their ids."""
    return np.array(sorted(rows.tolist(), key=own.__getitem__), np.int64)


def save(path: Path, column: str, rows: Rows, matched: Integers) -> None:
    """Write the ids of the matched rows to a file."""
    Outputs(path.parent).write(path.name, as_csv(column, rows, matched))


def as_csv(column: str, rows: Rows, matched: Integers) -> bytes:
    """Give the ids of the matched rows as CSV."""
    assert rows.ids is not None
    text = io.StringIO()
    spreadsheet.write({column: rows.ids[matched]}, text)
    return text.getvalue().encode()
