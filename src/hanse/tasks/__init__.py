"""A task is what a model is asked to learn. It owns the targets, loss, metrics and output columns.

Job files and stored schemas hold a task's name, and `named` gives the task. To add one, subclass
`Supervised`, `Classification`, `Observed` or `SelfScored`, and add it to `_ALL`.
"""

from typing import TYPE_CHECKING, Literal

from hanse.tasks.base import Labelled, Observed, SelfScored, Supervised, Task
from hanse.tasks.binary import Binary
from hanse.tasks.count import Count
from hanse.tasks.multiclass import Multiclass
from hanse.tasks.next_word import NextWord
from hanse.tasks.regression import Regression
from hanse.tasks.reinforcement import Reinforcement
from hanse.tasks.script import Scripted
from hanse.tasks.survival import Survival

__all__ = [
    "ERRORS",
    "LABELLED",
    "OBSERVED",
    "Labelled",
    "LabelledName",
    "Name",
    "SelfScored",
    "Supervised",
    "Task",
    "labelled",
    "named",
    "supervised",
]

_ALL = (
    Binary(),
    Multiclass(),
    Regression(),
    Count(),
    Survival(),
    NextWord(),
    Reinforcement(),
    Scripted(),
)
_BY_NAME = {task.name: task for task in _ALL}

LABELLED = tuple(task.name for task in _ALL if isinstance(task, Supervised))
"""These are the names of the tasks that have a label, and that every kind of model can learn."""
OBSERVED = tuple(task.name for task in _ALL if isinstance(task, Observed))
"""These are the names of the tasks that only an exact linear model can learn."""
ERRORS = tuple(metric for task in _ALL for metric in task.errors)
"""These are the metrics of which less is better."""

# msgspec checks a name against the literals, which a type checker cannot compute.
if TYPE_CHECKING:
    Name = str
    LabelledName = str
else:
    Name = Literal[tuple(_BY_NAME)]
    LabelledName = Literal[LABELLED]


def named(name: str) -> Task:
    """Give the task that a job or a schema names."""
    return _BY_NAME[name]


def labelled(name: str) -> Labelled:
    """Give a task that the caller knows to have a label."""
    task = named(name)
    assert isinstance(task, Labelled)
    return task


def supervised(name: str) -> Supervised:
    """Give a task that the caller knows to be among `LABELLED`."""
    task = named(name)
    assert isinstance(task, Supervised)
    return task
