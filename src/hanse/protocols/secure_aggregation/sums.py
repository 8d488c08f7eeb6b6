"""What every way of summing takes and gives, however it protects its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from hanse.core.arrays import Floats, Integers
from hanse.core.errors import RunError
from hanse.crypto.identity import Identity
from hanse.net.channel import Channel, ProtocolError
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.mask_graph import SumPlan


@dataclass(frozen=True)
class Summand:
    """One party's input. Its three lanes differ in what they cost and what they can hold."""

    weight: int = 1
    vector: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """Averaged by weight. For many values within a known range, at four bytes each."""
    counts: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """Added exactly, at four bytes each."""
    totals: Sequence[float | Fraction] = ()
    """For a few values of any size. A fraction is kept to 2^-160, and a float to 2^-32."""
    packed: bytes = b""
    """The vector as `sparse` packs it, in its place. Only the clear sum takes that."""

    def beside(self, tail: "Summand") -> "Summand":
        """With more counts and totals at the end."""
        counts = np.concatenate([self.counts, tail.counts])
        return replace(self, counts=counts, totals=[*self.totals, *tail.totals])


@dataclass(frozen=True)
class SumSpec:
    """What the coordinator expects of one sum."""

    topic: str
    """Names the inputs, such as "round 7". It is used once in a run."""
    cohort: int
    """How many parties the sum is planned for."""
    capacity: int
    """The most that their weights can add up to."""
    vector: int = 0
    counts: int = 0
    totals: int = 0

    def beside(self, tail: Summand) -> "SumSpec":
        """With room for a tail of that size."""
        counts, totals = self.counts + len(tail.counts), self.totals + len(tail.totals)
        return replace(self, counts=counts, totals=totals)


@dataclass(frozen=True)
class Sum:
    parties: list[str]
    weight: int
    mean: Floats
    counts: Integers
    totals: list[Fraction]
    rounding: float = 0.0
    """The furthest that `mean` can be from the exact weighted mean, before it becomes a float."""
    sealed: bytes = b""
    """What stands for the vector, where the coordinator may not read it."""
    parts: Sequence["Sum"] = ()
    """Each party's own, if they were sent in the clear and are wanted."""

    def split(self, tail: Summand) -> tuple["Sum", "Sum"]:
        """What comes before a tail of that size, and the tail."""
        counts, totals = len(self.counts) - len(tail.counts), len(self.totals) - len(tail.totals)
        return (
            replace(self, counts=self.counts[:counts], totals=self.totals[:totals]),
            replace(self, counts=self.counts[counts:], totals=self.totals[totals:]),
        )


@dataclass(frozen=True)
class SumConfig:
    """What a party brings to every sum. It comes from the job and never from the coordinator."""

    identity: Identity
    plan: Callable[[int], SumPlan]
    limit: float
    model: str = ""
    """The hash of the model that its input was made from. The topic must end with it, and keys and
    masks are signed and sealed for the topic: so members with different models cannot add up."""


class Invitation(Message, frozen=True):
    topic: str
    capacity: int


Approval = Callable[[list[str]], None]
"""Is told whose inputs have arrived, before their sum is unmasked. It may raise `TooFew`."""


class TooFew(RunError):
    """Too many parties dropped out, to finish this sum. The links are good for the next one."""


class Unsummable(RunError):
    """A party's own input cannot be summed rightly. Nothing of it has been sent."""


class OutOfRange(Unsummable):
    """A value of the vector lies outside the agreed range."""


def invited(coordinator: Channel, cohort: int, config: SumConfig) -> Invitation:
    invitation = coordinator.receive(Invitation)
    coordinator.require(invitation.capacity >= cohort, "the capacity is too small")
    coordinator.require(invitation.topic.endswith(config.model), "its sum is for another model")
    return invitation


@contextmanager
def alike(coordinator: Channel) -> Iterator[None]:
    """While checking the signatures on other members' keys."""
    try:
        yield
    except ValueError as error:
        fault = f"{error}, so it has swapped a key, or sent members different models"
        raise ProtocolError(coordinator.peer, fault) from None


def those_left(
    members: Mapping[str, Channel],
    names: list[str],
    needed: int,
    cohort: int,
    approve: Approval = lambda names: None,
) -> dict[str, Channel]:
    """If they are too few to go on, they are dismissed."""
    try:
        if len(names) < needed:
            raise TooFew(f"{len(names)} of {cohort} parties stayed, and it needs {needed}")
        approve(names)
    except TooFew:
        for name in names:
            members[name].dismiss()
        raise
    return {name: members[name] for name in names}


def check(summand: Summand) -> None:
    if not (summand.weight >= 1 and summand.weight % 1 == 0):
        raise Unsummable(f"a weight of {summand.weight} is not a count of rows")
    if (summand.counts < 0).any():
        raise Unsummable("a count is negative")
    if not np.isfinite(summand.vector).all():
        raise Unsummable("a value is not a finite number")
