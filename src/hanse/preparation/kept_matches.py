"""Lets the points of a sweep use one matching of ids, since each would find the same.

1. The leader names the match that it has kept for its present ids, if it has one.
2. Each other party says whether it has kept that match, for its own present ids.
3. If all have, the leader names it again. If not, it names a new one, and ids are matched anew.

Who learns what. Each party learns a random name, and whether some party has lost the match.
"""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from hanse.core import storage
from hanse.core.arrays import Integers
from hanse.data.rows import Rows
from hanse.kind import RoleContext
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Message

_Name = Annotated[str, msgspec.Meta(pattern=r"\A(|[0-9a-f]{32})\Z")]


class MatchName(Message, frozen=True):
    """The message of steps 1 and 3."""

    name: _Name


class HasMatch(Message, frozen=True):
    """The message of step 2."""

    has: bool


class _Kept(storage.Stored, frozen=True, kw_only=True):
    """This record is stored with the positions of the party's matched rows."""

    name: str
    digest: str
    """This is the hash of the party's ids, in their order."""


def lead(
    context: RoleContext,
    others: Mapping[str, Channel],
    rows: Rows,
    part: int,
    match: Callable[[], Integers],
) -> Integers:
    """Give the leader's matched rows, calling `match` only if it must.

    `part` is 0 for training rows, and 1 for test rows. A left join uses 2 and 3.
    """
    if not context.shared_folder:
        return match()
    keeper = _Keeper(context, rows, part)
    broadcast(others.values(), MatchName(keeper.name))
    answers = [other.receive(HasMatch).has for other in others.values()]
    name = keeper.name if keeper.name and all(answers) else secrets.token_hex(16)
    broadcast(others.values(), MatchName(name))
    return keeper.matched(name, match)


def follow(
    context: RoleContext, leader: Channel, rows: Rows, part: int, match: Callable[[], Integers]
) -> Integers:
    """Give another party's matched rows, calling `match` only if the leader does."""
    if not context.shared_folder:
        return match()
    keeper = _Keeper(context, rows, part)
    leader.send(HasMatch(leader.receive(MatchName).name == keeper.name))
    name = leader.receive(MatchName).name
    leader.require(bool(name), "it names no match")
    return keeper.matched(name, match)


class _Keeper:
    """Reads and writes one party's kept match."""

    def __init__(self, context: RoleContext, rows: Rows, part: int) -> None:
        assert rows.ids is not None
        self._path: Path = context.shared_file(f"matched-{part}.safetensors")
        hashed = hashlib.sha256()
        rows.ids.hash_into(hashed)
        self._digest = hashed.hexdigest()
        self.name = ""
        """This names the kept match, and is empty if there is none for these ids."""
        if self._path.exists():
            kept, self._tensors = storage.read_tensors(self._path, _Kept)
            self.name = kept.name if kept.digest == self._digest else ""

    def matched(self, name: str, match: Callable[[], Integers]) -> Integers:
        """Give the match of that name: the kept one, or else a new one, which is then kept."""
        if name == self.name:
            return self._tensors["rows"]
        found = match()
        storage.write_tensors(self._path, _Kept(name=name, digest=self._digest), {"rows": found})
        return found
