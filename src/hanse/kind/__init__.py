"""The interface between the runtime and a kind of job: what each gives the other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from hanse.disclosure import Disclosure
from hanse.events import Event
from hanse.kind.inputs import Inputs, OwnTable
from hanse.kind.job import Holder, Job, Party
from hanse.kind.prediction import (
    JointPrediction,
    ModelWithInputs,
    Monitor,
    Monitoring,
    PredictionRoles,
    Predictor,
    Service,
    StoredModel,
    Table,
)
from hanse.kind.roles import (
    EVENTS,
    FOLD_FOLDER,
    MODEL_FILE,
    SCRIPT_LOG,
    Crowd,
    Emit,
    LocalRoles,
    PartyContext,
    RoleContext,
    unheard,
)
from hanse.results.sections import Section, Wording

__all__ = [
    "EVENTS",
    "FOLD_FOLDER",
    "MODEL_FILE",
    "SCRIPT_LOG",
    "Crowd",
    "Emit",
    "Holder",
    "Inputs",
    "Job",
    "JointPrediction",
    "Kind",
    "LocalRoles",
    "ModelWithInputs",
    "Monitor",
    "Monitoring",
    "OwnTable",
    "Party",
    "PartyContext",
    "PredictionRoles",
    "Predictor",
    "RoleContext",
    "Service",
    "StoredModel",
    "Table",
    "unheard",
]

J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Kind(Generic[J]):
    """All that the runtime and the reports know of a kind of job."""

    settings: type[J]
    disclose: Callable[[J, Inputs], Disclosure]
    columns: Callable[[J, Inputs], list[str]]
    """Gives sentences that name the columns that the job uses."""
    own_tables: Callable[[J, Inputs], list[OwnTable]]
    """Gives the tables that the parties played here would read, for `hanse check`."""
    build_roles: Callable[[J, Inputs], LocalRoles]
    predict: Callable[[Mapping[str, Path], Inputs, Emit, JointPrediction], Table]
    """Takes each party's model file, and gives the columns that `hanse predict` prints."""
    may_change: Callable[[str, Any, Any], bool]
    """Says whether a resumed run may change this key from the one value to the other."""
    serve: Callable[[Mapping[str, Path], Inputs, Emit], Service] | None = None
    monitor: Monitor | None = None
    predicts_without_parties: bool = False
    """Whether its models can predict without some parties, as `Inputs.without` asks."""
    gives_reasons: bool = False
    """Whether it heeds `Inputs.reasons`, by giving them or by saying why a model cannot."""
    events: Sequence[type[Event]] = ()
    """The events that this kind or its algorithms define. Each knows how it adds to the summary."""
    sections: Sequence[Section] = ()
    """The parts of its report and of its outcome in the terminal, in order."""
    wording: Wording = field(default_factory=Wording)
