"""What lets a run go on: the coordinator's state after each round, and which run it is."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.events import Warned
from hanse.jobs.horizontal.settings import Training
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.kind import Emit
from hanse.models.learner import Weights
from hanse.training.global_model import Model

_STATE = "state."


class Progress(storage.Stored, frozen=True, kw_only=True):
    census: JointStatistics
    step: int = 0
    changed: int = 0  # the last round that was not void: it names the model
    best_loss: float | None = None
    stale_rounds: int = 0
    clock: float = 0.0  # the virtual one
    missed: dict[str, int] = {}
    values: dict[str, tuple[float, float]] = {}  # of the members, with their variances

    def after_void(self) -> "Progress":
        return replace(self, step=self.step + 1)

    def after(self, loss: float | None, training: Training) -> "Progress":
        later = replace(self, step=self.step + 1, changed=self.step + 1)
        if loss is None:
            return later
        if (best := self.best_loss) is None or loss < best - abs(best) * training.tolerance:
            return replace(later, best_loss=loss, stale_rounds=0)
        return replace(later, stale_rounds=self.stale_rounds + 1)

    def done(self, training: Training) -> bool:
        converged = training.tolerance > 0 and self.stale_rounds >= training.patience
        return converged or self.step >= training.rounds


def save(folder: Path, progress: Progress, model: Model) -> None:
    """The one before is kept too, in case this one is later found damaged."""
    tensors = msgspec.structs.asdict(model.weights)
    tensors |= {"clip": np.array(model.clip), "sealed": np.frombuffer(model.sealed, np.uint8)}
    tensors |= {_STATE + key: vector for key, vector in model.state.items()}
    storage.write_tensors(_path(folder, progress.step), progress, tensors)
    _path(folder, progress.step - 2).unlink(missing_ok=True)


@contextmanager
def writer(folder: Path) -> Iterator[Callable[[Progress, Model], None]]:
    """Gives a `save` that works during the next round. A crash then costs two rounds at most."""
    pending: list[Future[None]] = []

    def begin(progress: Progress, model: Model) -> None:
        while pending:
            pending.pop().result()
        pending.append(disk.submit(save, folder, progress, model))

    with ThreadPoolExecutor(1, thread_name_prefix="checkpoint") as disk:
        yield begin
    for future in pending:
        future.result()


def latest(folder: Path, emit: Emit) -> tuple[Progress, Model] | None:
    for path in sorted(folder.glob("checkpoint-*.safetensors"), reverse=True):
        try:
            progress, tensors = storage.read_tensors(path, Progress)
        except storage.Damaged:
            emit(Warned(f"{path.name} is damaged, so the run goes on from before it."))
        else:
            weights = Weights(tensors["parameters"], tensors["buffers"])
            clip, sealed = float(tensors.get("clip", 0)), bytes(tensors.get("sealed", b""))
            state = {
                k.removeprefix(_STATE): v
                for k, v in sorted(tensors.items())
                if k.startswith(_STATE)
            }
            return progress, Model(weights, clip, sealed, state)
    return None


class Following(storage.Stored, frozen=True, kw_only=True):
    lineage: str


def follow(folder: Path, lineage: str) -> None:
    """A member's part. A coordinator that has forgotten its sums might repeat one over others."""
    path, now = folder / "run.json", Following(lineage=lineage)
    if not (before := storage.read_record(path, Following)):
        storage.write_record(path, now)
    elif before != now:
        raise InputError(
            f"{folder} is of another run than the coordinator's, or the coordinator has lost its "
            "sums.jsonl. Resume both with the right --out, or use --force if all have agreed to "
            "start afresh."
        )


def _path(folder: Path, step: int) -> Path:
    return folder / f"checkpoint-{step:010}.safetensors"
