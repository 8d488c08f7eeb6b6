"""Keeps the parties of a sweep at the same point, whoever fails or is started again.

Each point has its own connections, and each greeting says where its sender is. Two parties are
linked only if they are at the same point. Otherwise the one that is behind skips its point if the
other has seen that fail, and if not, the one that is ahead goes back to finish it together.
"""

from typing import Annotated

import msgspec

from hanse.core.errors import RunError

_MOST_POINTS = 1000  # This bounds a greeting, and is above the limit of a sweep.
_Number = Annotated[int, msgspec.Meta(ge=0, le=_MOST_POINTS)]


class Detour(RunError):
    """This party must leave its point for another."""


class GoBack(Detour):
    """A peer has yet to finish an earlier point, and cannot without us."""

    def __init__(self, peer: str, point: int) -> None:
        super().__init__(f"{peer} has yet to finish point {point}.")
        self.point = point


class Skip(Detour):
    """Our point has failed at a peer."""

    def __init__(self, peer: str) -> None:
        super().__init__(f"The run stopped, since it failed at {peer}. Its own output says why.")
        self.party = peer


class Position(msgspec.Struct, frozen=True):
    """Where a party is in a sweep."""

    point: _Number
    """Points are counted from 1, and one more stands for the end."""
    failed: Annotated[list[_Number], msgspec.Meta(max_length=_MOST_POINTS)] = []
    """The party has seen these fail since it was started, and will not try them again."""

    def detour(self, peer: str, theirs: "Position") -> Detour | None:
        """Say what to do about a peer that is elsewhere. With `None`, it is the peer that moves."""
        if self.point in theirs.failed:
            return Skip(peer)
        if 0 < theirs.point < self.point and theirs.point not in self.failed:
            return GoBack(peer, theirs.point)
        return None


BETWEEN_POINTS = Position(0)
"""A party that is closing the connections of one point says this, so nobody goes back to it."""
