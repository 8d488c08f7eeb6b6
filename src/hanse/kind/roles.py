"""The roles that a kind builds for a run, and what the runtime gives each of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hanse.core.storage import make_folder
from hanse.crypto.identity import Identity
from hanse.data.rows import Rows
from hanse.disclosure import Disclosure
from hanse.events import Event
from hanse.net.channel import Channel, Muster, Notice, unnoticed
from hanse.net.wire import Message

MODEL_FILE = "model.safetensors"
EVENTS = "events.jsonl"
SCRIPT_LOG = "script.log"
FOLD_FOLDER = "fold-{}"
"""Within a party's folder, this holds its side of one fold of a cross-validation."""

Emit = Callable[[Event], None]


def unheard(event: Event) -> None:
    """Discard an event, for work that nobody listens to."""


@dataclass(frozen=True)
class PartyContext:
    """What a party has for talking to the others: its identity and a channel to each peer."""

    identity: Identity
    channels: Mapping[str, Channel]
    emit: Emit
    muster: Muster = lambda enough: []
    notice: Notice = unnoticed


@dataclass(frozen=True, kw_only=True)
class RoleContext(PartyContext):
    """All that a role can touch in a run, which includes the party's own folder."""

    folder: Path
    shared_folder: Path | None = None
    """In a sweep, the party keeps here what all points must have in common."""
    guards_sweep: bool = False
    """Real parties play a sweep, so no two points' sums may differ by a member or a row."""
    is_inline: bool = False
    """All parties take turns in one thread. A member then keeps no copy of what the leader has,
    and no record of what it has been told. It has a folder only once it stores something else."""

    def shared_file(self, name: str) -> Path:
        """Give the path of a file that all points of a sweep use, or else of the run's own."""
        if not self.shared_folder:
            return self.folder / name
        for folder in (self.shared_folder.parent, self.shared_folder):
            make_folder(folder)
        return self.shared_folder / name


@dataclass(frozen=True)
class Crowd:
    """What the inline backend needs in order to make members only when they are sampled."""

    stand_in: Callable[[RoleContext], None]
    """This plays a member on all members' rows, and answers whatever all of them are asked."""
    greeting: type[Message]
    """A member can begin its role with the last message of this type."""
    turn: type[Message]
    """Only a request of this type is for some members, and needs each one's own answer."""
    training_rows: list[int]
    test_rows: list[int]


@dataclass(frozen=True)
class LocalRoles:
    """The parties that are played here, with their data read. A leader among them comes first."""

    roles: Mapping[str, Callable[[RoleContext], None]]
    rows: Mapping[str, Sequence[Rows]]
    """Each party's data, which must be the same when the run is resumed."""
    disclosure: Disclosure
    compare: Callable[[Path, Emit], None] | None
    """Given the finished run's folder, this trains each party alone and all data pooled."""
    start: Path | None = None
    """An earlier run that this one begins from, and so must not replace."""
    not_inline: str = "it is not horizontal"
    """This says why the inline backend cannot play these roles, and is empty if it can."""
    crowd: Crowd | None = None
    pooled_rows: Mapping[str, Sequence[Rows]] | None = None
    """Where `rows` cuts each party's out of one table, this has that table under one name."""

    @property
    def all_rows(self) -> Mapping[str, Sequence[Rows]]:
        """All data that is here, in as few tables as it is held in."""
        return self.pooled_rows or self.rows
