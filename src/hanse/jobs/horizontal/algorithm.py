"""The interface of an algorithm, which is what a horizontal job does once its data is measured.

The coordinator's side sends requests and gets sums. A member's side is a set of handlers, each from
one type of request to a summand or a reply. An algorithm also brings its own settings, events,
report sections and disclosure. `analysis.Analysis` is a short way to write one that trains nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hanse.core.compatibility import Option
from hanse.disclosure import Disclosure, Fact
from hanse.events import Event
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting, MemberContext, MemberSide
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Emit, Inputs
from hanse.net.wire import Message
from hanse.results.sections import Section


@dataclass(frozen=True)
class Participants:
    """Who takes part in a job, and who holds its test rows."""

    members: Sequence[str]
    testers: int
    """This many members hold test rows."""
    has_shared_test: bool
    """The coordinator holds the test rows."""


@dataclass(frozen=True)
class AlgorithmDisclosure:
    """What an algorithm shows to whom, beyond the agreed columns and their joint statistics."""

    purpose: str
    """This completes "Three parties with the same columns ...", as "compute joint medians" does."""
    sums: Sequence[str]
    """These name the figures that members add up, and that the coordinator therefore learns."""
    member_learns: Sequence[Fact]
    coordinator_learns: Sequence[Fact] = ()
    coordinator_never_receives: Sequence[str] = ()
    limits: Sequence[str] = ()
    warnings: Sequence[str] = ()
    needs_all_members: bool = False
    """No sum goes on without a member, so none has dropouts."""
    greeting: str = Greeting.__name__
    """This names the type of message with which the coordinator opens the algorithm."""


class Roles(ABC):
    """An algorithm's roles, made ready for the parties that one machine plays."""

    greeting: ClassVar[type[Greeting]]
    """The coordinator opens the algorithm with a message of this type."""
    turn: ClassVar[type[Message] | None] = None
    """If only some members get a request of this type, and all other summands add up over rows,
    then one stand-in can answer the rest for a crowd of members."""
    compare: Callable[[Path, Emit], None] | None = None
    """Given the finished run's folder, this trains baselines to compare the result with."""
    start: Path | None = None
    """This is an earlier run that the algorithm begins from."""

    @property
    def greetings(self) -> tuple[type[Greeting], ...]:
        """A member may be greeted with any of these, where the data decides on the algorithm."""
        return (self.greeting,)

    @abstractmethod
    def lead(self, coordinator: CoordinatorContext) -> None:
        """Play the coordinator, from the agreement on the data to the closing of the ledger."""

    @abstractmethod
    def join(self, member: MemberContext, greeting: Any) -> MemberSide:
        """Make a member's handlers, once it has been greeted."""


class Algorithm(Option, frozen=True):
    """The settings of one algorithm, which are the keys of `[algorithm]`."""

    table = "algorithm"

    events: ClassVar[Sequence[type[Event]]] = ()
    sections: ClassVar[Sequence[Section]] = ()

    def refusals(self, job: Horizontal) -> Iterator[str]:
        """Yield what keeps the algorithm from running that job, each with its way out."""
        yield from ()

    def check(self, job: Horizontal, inputs: Inputs, participants: Participants) -> None:
        """Refuse what only the parties' names and files show. `explain` and `run` both call it."""

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        raise NotImplementedError

    def amend(self, whole: Disclosure, job: Horizontal, participants: Participants) -> Disclosure:
        """Change the job's finished disclosure, where adding to it is not enough."""
        return whole

    def roles(self, job: Horizontal, inputs: Inputs, data: JobData) -> Roles:
        """Make the roles ready. Whatever this machine lacks for them is refused here.

        Every job loads every algorithm's class, to parse its keys. So roles that are much code have
        a module of their own, which this method imports.
        """
        raise NotImplementedError
