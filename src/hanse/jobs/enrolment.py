"""Which run a party's folder is of, and with which rows. Every role settles this first.

The leader draws a name for the run, and tells it to each other party. One that has other rows than
it began with, or an empty folder, or that of another run, refuses before any state is touched.
Until either side has begun to train, there is nothing to lose, and a party takes the new name.

Who learns what. Each party: a random name, and whether the leader's run is under way.
"""

import secrets
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.data.rows import Rows
from hanse.events import Began, Booked, Spent, Stepped, Trained, read_events
from hanse.kind import EVENTS, RoleContext
from hanse.net.channel import Channel, Closed, gather
from hanse.net.wire import Message
from hanse.preparation import local_data

FILE = "checkpoint.json"
WORK = Stepped, Trained, Spent, Booked
"""The events that show that starting afresh would lose something."""


class Enrolment(storage.Stored, frozen=True, kw_only=True):
    digest: str
    """Of the party's rows."""
    token: int = 0
    """Drawn when the folder is new. It stands for the rows, and tells nothing of them."""
    run: str = ""
    """The run's name. Version 0.1 gave none, and a swarm's is its ledger's opening."""
    enrolled: list[str] = []
    """At the leader, the parties that have a folder of this run."""


class Enrol(Message, frozen=True):
    run: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    under_way: bool
    expected: bool
    """Whether the run is under way, and the recipient has been enrolled in it."""


class Enrolled(Message, frozen=True):
    pass


class Register:
    """The leader's side."""

    def __init__(
        self,
        site: RoleContext,
        rows: Sequence[Rows],
        begun: bool = False,
        exempt: Collection[str] = (),
    ) -> None:
        """`begun` says that the run is under way, whatever its events say. `exempt` are the
        parties whose folders have no enrolment if version 0.1 wrote them."""
        self._site, self._under_way = site, begun or has_begun(site.folder)
        self._own = check_rows(site.folder, rows) or _new(rows)
        if not self._own.run:
            enrolled = sorted(site.channels.keys() - exempt) if self._under_way else []
            self._save(replace(self._own, run=secrets.token_hex(16), enrolled=enrolled))

    def enrol_all(self) -> None:
        """For a leader that needs every party."""
        for channel in self._invite(self._site.channels):
            channel.receive(Enrolled)
        self._note(self._site.channels)

    def enrol(self, names: Iterable[str]) -> None:
        """For a leader that can go on without those who are away, or who refuse."""
        answered: list[str] = []
        for channel in self._invite(names):
            with suppress(Closed):
                answered += dict(gather({channel.peer: channel}, Enrolled))
        self._note(answered)

    def _invite(self, names: Iterable[str]) -> list[Channel]:
        channels = [self._site.channels[name] for name in names]
        for channel in channels:
            expected = self._under_way and channel.peer in self._own.enrolled
            channel.send(Enrol(self._own.run, self._under_way, expected))
        return channels

    def _note(self, names: Iterable[str]) -> None:
        if (enrolled := sorted({*self._own.enrolled, *names})) != self._own.enrolled:
            self._save(replace(self._own, enrolled=enrolled))

    def _save(self, own: Enrolment) -> None:
        storage.write_record(self._site.folder / FILE, own)
        self._own = own


def answer(site: RoleContext, rows: Sequence[Rows], leader: Channel, asked: Enrol) -> None:
    """The side of a party that does not lead."""
    own = returning(site, rows) if asked.expected else check_rows(site.folder, rows)
    if not (own and own.run == asked.run):
        named = bool(own and own.run)
        if (named and asked.expected) or (
            has_begun(site.folder) and (named or not asked.under_way)
        ):
            raise InputError(
                f"{site.folder} is of another run than the folder of {leader.peer}. Resume both "
                "with the right --out, or use --force if all have agreed to start afresh."
            )
        storage.write_record(site.folder / FILE, replace(own or _new(rows), run=asked.run))
    leader.send(Enrolled())


def follow(site: RoleContext, rows: Sequence[Rows], leader: Channel) -> None:
    answer(site, rows, leader, leader.receive(Enrol))


def alone(site: RoleContext, rows: Sequence[Rows]) -> None:
    """The side of a peer that nobody leads."""
    if has_begun(site.folder):
        returning(site, rows)
    elif not check_rows(site.folder, rows):
        storage.write_record(site.folder / FILE, _new(rows))


def returning(site: RoleContext, rows: Sequence[Rows]) -> Enrolment:
    """Give the enrolment of a party that must have one."""
    if own := check_rows(site.folder, rows):
        return own
    raise InputError(
        f"The run is under way, and there is no {site.folder / FILE}. So {site.identity.name} must "
        "go on from the folder that it began with: give that, and --resume. Or else every party "
        "must start afresh with --force."
    )


def check_rows(folder: Path, rows: Sequence[Rows]) -> Enrolment | None:
    """Give any enrolment. With other rows, a resumed run would be wrong, and show the change."""
    own = storage.read_record(folder / FILE, Enrolment)
    if own and own.digest != local_data.digest(rows):
        raise InputError(
            f"The data of {folder.name} has changed since this run began. "
            "Put it back to resume, or have every party start afresh with --force."
        )
    return own


def token(folder: Path) -> int:
    own = storage.read_record(folder / FILE, Enrolment)
    assert own
    return own.token


def has_begun(folder: Path) -> bool:
    """Whether the party has begun to train. Others then count on it, even before its first step."""
    events = read_events(folder / EVENTS, Began, *WORK)
    return any(isinstance(e, WORK) or (isinstance(e, Began) and e.steps) for e in events)


def _new(rows: Sequence[Rows]) -> Enrolment:
    return Enrolment(digest=local_data.digest(rows), token=secrets.randbits(48))
