"""What lets a run go on. Only the coordinator keeps it, and none of it is secret from members."""

from pathlib import Path

from hanse.core import storage
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.trees.boosting import Outset, Step
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.kind import Emit

_OUTSET = "checkpoint.safetensors"
_STEPS = "steps.jsonl"


class Begun(storage.Stored, frozen=True, kw_only=True):
    """This is all that was agreed before the first tree."""

    statistics: JointStatistics
    outset: Outset


class _Numbered(storage.Stored, frozen=True, kw_only=True):
    number: int
    step: Step


def save_outset(folder: Path, statistics: JointStatistics, outset: Outset) -> None:
    (folder / _STEPS).unlink(missing_ok=True)
    storage.write_tensors(folder / _OUTSET, Begun(statistics=statistics, outset=outset), {})


def save_step(folder: Path, number: int, step: Step) -> None:
    storage.Journal(folder / _STEPS, _Numbered).append(_Numbered(number=number, step=step))


def begun(folder: Path, emit: Emit) -> Begun | None:
    """Read what was agreed, if it has been saved and is whole."""
    if not (folder / _OUTSET).exists():
        return None
    try:
        return storage.read_tensors(folder / _OUTSET, Begun)[0]
    except storage.Damaged:
        emit(Warned(f"{_OUTSET} is damaged, so the trees are grown again from the first."))
        return None


def steps(folder: Path) -> list[Step]:
    """Read the steps up to the first that is lost. Growing one again gives the same trees."""
    saved = {one.number: one.step for one in storage.Journal(folder / _STEPS, _Numbered).read()}
    found: list[Step] = []
    while step := saved.get(len(found) + 1):
        found.append(step)
    return found
