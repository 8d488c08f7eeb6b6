"""What a kind of job gives the runtime: settings, roles and a disclosure. And what it gets."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from hanse.core.arrays import Array
from hanse.core.settings import Choice
from hanse.core.storage import Stored
from hanse.crypto.identity import Identity
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.data.sheet import Reading
from hanse.data.sources import Source
from hanse.disclosure import Disclosure
from hanse.events import Event
from hanse.ledger.entries import PaymentBudget
from hanse.machine import Serving
from hanse.models.catalogue import Permit
from hanse.net.channel import Channel, Muster, Notice, unnoticed
from hanse.net.settings import Contact, Timing
from hanse.results.sections import Section, Wording

MODEL_FILE = "model.safetensors"
EVENTS = "events.jsonl"

Emit = Callable[[Event], None]


def unheard(event: Event) -> None:
    pass


class Job(Choice, frozen=True, kw_only=True):
    format: Literal[1] = 1
    seed: int = 0
    network: Timing = Timing()

    def contacts(self) -> Mapping[str, Contact]:
        """Every party that the job names. Without a `mesh`, the others talk only to the first."""
        raise NotImplementedError

    def mesh(self, parties: Sequence[str]) -> list[tuple[str, str]] | None:
        """In a job that nobody leads, which of the parties are linked."""
        return None

    def derived_defaults(self) -> dict[str, Any]:
        """The values, by dotted key, of the unset keys whose default follows from other keys."""
        return {}

    def purse(self) -> PaymentBudget:
        return PaymentBudget()

    def predicting(self) -> Self:
        """The job without any party that only training needs."""
        return self


class Party(Contact, frozen=True):
    data: str | None = None
    test: str | None = None


class StoredModel(Stored, frozen=True, kw_only=True):
    """How every model file begins."""

    kind: str


@dataclass(frozen=True)
class Inputs:
    """What this machine brings to a job. None of it is agreed with other parties."""

    folder: Path = Path()
    """Where the job's own paths start from."""
    data: Mapping[str | None, Source] = field(default_factory=dict)
    """By party, in place of the job's paths. `None` stands for no party in particular."""
    test: Mapping[str | None, Source] = field(default_factory=dict)
    permit: Permit = field(default_factory=Permit)
    showing_names: Collection[str] = ()
    """The parties that agree to show others the names of their columns."""
    party: str | None = None
    """The one party that is played here, or `None` for all."""
    bind: str | None = None
    prices: Mapping[str, float] = field(default_factory=dict)
    """What parties ask for their privacy."""
    models: Mapping[str, object] = field(default_factory=dict)
    """What parties bring to a vote: each an object, or the name of a function that gives one."""

    without: Collection[str] = ()
    """The parties to predict without."""
    serving: Serving = field(default_factory=Serving)
    resumes: bool = False
    """Whether a run that has made steps goes on, and so keeps the choices that it began with."""

    def plays(self, party: str) -> bool:
        return self.party in (None, party)

    def path(self, in_job: str | None) -> Path | None:
        return self.folder / in_job if in_job else None


@dataclass(frozen=True)
class Meeting:
    """A party among the others."""

    identity: Identity
    channels: Mapping[str, Channel]
    emit: Emit
    muster: Muster = lambda enough: []
    notice: Notice = unnoticed


@dataclass(frozen=True, kw_only=True)
class RoleContext(Meeting):
    """All that a role can touch."""

    folder: Path


@dataclass(frozen=True)
class LocalRoles:
    """The parties that are played here, with their data read. A leader among them comes first."""

    roles: Mapping[str, Callable[[RoleContext], None]]
    rows: Mapping[str, Sequence[Rows]]
    """Each party's data, which must be the same when the run is resumed."""
    disclosure: Disclosure
    compare: Callable[[Path, Emit], None] | None
    """Given the finished run's folder, train each party alone and all data pooled."""
    start: Path | None = None
    """An earlier run that this one begins from, and so must not replace."""


Table = dict[str, Array]

Stage = Callable[[str, Sequence[str], Mapping[str, Callable[[Meeting], Table]]], Table]
"""Plays a joint prediction. Takes the model's name, all of its parties with the leader first, and
the parts that are played here. Gives what the first of those returns."""


@dataclass(frozen=True)
class Predictor:
    """The side of a served model that takes requests."""

    schema: Schema
    reading: Reading
    protection: str
    answer: Callable[[Rows, Meeting], Table]
    """Raises `RunError` if it needs a party that fails."""
    needs_all: bool = False
    timeout: float = 1.0


@dataclass(frozen=True)
class Service:
    """The parts of a served model that are played here."""

    model: str
    parties: Sequence[str]  # with that of the desk first
    desk: Predictor | None
    attendants: Mapping[str, Callable[[Meeting], None]] = field(default_factory=dict)
    """Each answers for as long as its connection lasts."""
    periodic_tasks: Sequence[Callable[[], None]] = ()
    """To be done twice a second."""
    counts: Counter[str] = field(default_factory=Counter)
    """Of rows, by what became of them."""


J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Kind(Generic[J]):
    settings: type[J]
    disclose: Callable[[J, Inputs], Disclosure]
    columns: Callable[[J, Inputs], list[str]]
    """Sentences that name the columns that the job uses."""
    build_roles: Callable[[J, Inputs], LocalRoles]
    predict: Callable[[Mapping[str, Path], Inputs, Emit, Stage], Table]
    """From each party's model file, the columns that `hanse predict` prints."""
    may_change: Callable[[str, Any, Any], bool]
    """Whether a resumed run may change this key from the one value to the other."""
    serve: Callable[[Mapping[str, Path], Inputs, Emit], Service] | None = None
    events: Sequence[type[Event]] = ()
    """The events that this kind or its algorithms define. Each knows how it adds to the summary."""
    sections: Sequence[Section] = ()
    """The parts of its report and of its outcome in the terminal, in order."""
    wording: Wording = field(default_factory=Wording)
