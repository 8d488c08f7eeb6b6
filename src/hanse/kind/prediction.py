"""What a kind gives the runtime for using a trained model: predicting, serving and monitoring."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hanse.core.arrays import Array
from hanse.core.storage import Stored
from hanse.data.reading import Reading
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.kind.inputs import Inputs
from hanse.kind.roles import Emit, PartyContext
from hanse.results.figures import Row, Summary
from hanse.results.sections import Section


class StoredModel(Stored, frozen=True, kw_only=True):
    """The fields that the record of every model file has."""

    kind: str


Table = dict[str, Array]
"""Columns of equal length, by name."""

PredictionRoles = Mapping[str, Callable[[PartyContext], Table]]
"""The role in a joint prediction of each party that is played here."""
JointPrediction = Callable[[str, Sequence[str], PredictionRoles], Table]
"""Plays a joint prediction. It takes the model's name, all of its parties with the leader first,
and the roles that are played here. It gives what the first of those returns."""


@dataclass(frozen=True)
class Predictor:
    """The party of a served model that takes requests."""

    schema: Schema
    reading: Reading
    protection: str
    answer: Callable[[Rows, PartyContext], Table]
    """Scores some rows. It raises `RunError` if it needs a party that fails."""
    needs_all: bool = False
    """Whether it can answer only while every other party is connected."""
    timeout: float = 1.0
    reasons: int = 0
    """Each answer has up to so many reasons."""


@dataclass(frozen=True)
class Service:
    """The parts of a served model that are played here."""

    model: str
    parties: Sequence[str]
    """All parties of the model, with the one that takes requests first."""
    predictor: Predictor | None
    responders: Mapping[str, Callable[[PartyContext], None]] = field(default_factory=dict)
    """The other parties that are played here. Each answers for as long as its connection lasts."""
    periodic_tasks: Sequence[Callable[[], None]] = ()
    """The server calls each of these twice a second."""
    counts: Counter[str] = field(default_factory=Counter)
    """The number of rows, by what became of them."""


@dataclass(frozen=True)
class Monitoring:
    """What `hanse monitor` has found at the parties that are played here."""

    summary: Summary
    sections: Sequence[Section]
    sheets: Mapping[str, Mapping[str, Sequence[Row]]]
    """Each party's tables, by the name of their CSV files."""


ModelWithInputs = tuple[Mapping[str, Path], Inputs]
Monitor = Callable[[Sequence[ModelWithInputs], str | None, Emit, JointPrediction], Monitoring]
"""Takes a model and perhaps one to set it against, and any column to give figures by."""
