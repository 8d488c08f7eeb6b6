"""The rule that decides which settings of a job can be combined.

Each part declares the properties of a round that it needs, and those that it rules out. A mix is
allowed only if no part rules out what another needs. A part that declares nothing rules out every
property, so a new part is refused beside `[privacy]` until someone has thought about the two.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import permutations
from typing import ClassVar

from hanse.core.settings import Choice


class Property(Enum):
    """A property holds in a round of plain FedAvg. Each value completes the words "the first
    needs"."""

    LOCAL_TRAINING = "a model that members train"
    BOUNDED_SENSITIVITY = "a bound on what one row adds to each sum, with noise to match"
    LABELS = "rows with columns and a label"
    CLASSES = "a label with classes"
    EQUAL_ROWS = "rows that all count alike, so that noise hides each of them"

    SINGLE_UPDATES = "each member's update on its own"
    HIDDEN_UPDATES = "a sum that hides each member's update"
    READABLE_UPDATES = "updates that members can read"
    READABLE_MODEL = "sums and a model that the coordinator can read"
    LOSS = "the members' loss in each round"

    SYNCHRONOUS = "members that start each round together"
    FIXED_TURNS = "members that take their turns in a fixed order"
    NO_SPARES = "every invited member's update to count"
    ONE_SUM = "one sum in each round"
    SAME_WEIGHTS = "every member to hold the same weights"

    EACH_STEP = "control of each local step"
    PLAIN_SGD = "steps of plain SGD"
    PLAIN_TRAINING = "one run of steps on the whole model, over the rows as they are"
    SUMMED_STEPS = "an update that is the sum of the member's steps"
    ONE_GRADIENT = "one gradient from each member in a round"
    NO_PRIVACY_BUDGET = "updates whose only noise is that of a contract"

    WHOLE_UPDATES = "updates that are sent whole, as they were trained"
    UNROUNDED_UPDATES = "updates that are not rounded"
    PLAIN_MEAN = "the plain mean of the updates"
    MEAN_IS_STEP = "a model that moves by exactly the mean update"


Properties = Collection[Property]

EVERYTHING: Properties = tuple(Property)


@dataclass(frozen=True)
class Part:
    """One setting of a job, with what it needs of the others and what it denies them."""

    name: str
    """This is the setting as a job file spells it."""
    needs: Properties = ()
    rules_out: Properties = EVERYTHING
    undo: str = ""
    """This says how to do without it, where that is not by removing `name`."""

    @property
    def way_out(self) -> str:
        """The advice on how to do without this setting, as a refusal words it."""
        return self.undo or f"remove {self.name}"


class Option(Choice, frozen=True):
    """One `kind` of a table, which declares what it needs and what it rules out."""

    table: ClassVar[str]
    needs: ClassVar[Properties] = ()
    rules_out: ClassVar[Properties] = EVERYTHING

    def parts(self) -> Iterator[Part]:
        """Yield the kind itself, and then any of its keys that have needs of their own."""
        name = f'{self.table}.kind = "{self.kind}"'
        yield Part(name, self.needs, self.rules_out, self.undo())

    def undo(self) -> str:
        """Say how to do without this kind."""
        return f"remove [{self.table}]"


def conflicts(parts: Iterable[Part]) -> Iterator[str]:
    """Yield a refusal, with its reason and both ways out, for each need that is ruled out."""
    for part, other in permutations(parts, 2):
        for need in part.needs:
            if need in other.rules_out:
                yield (
                    f"{part.name} does not go with {other.name}: the first needs {need.value}. "
                    f"Either {part.way_out}, or {other.way_out}."
                )
