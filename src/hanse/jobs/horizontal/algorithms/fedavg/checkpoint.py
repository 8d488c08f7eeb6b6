"""What lets a run go on: the coordinator's state after each round, and which run it is."""

from concurrent.futures import Future, ThreadPoolExecutor
from math import isclose
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.fedavg.messages import Begin, Proof
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.kind import Emit
from hanse.models.learner import Weights
from hanse.net.channel import ProtocolError
from hanse.protocols.secure_aggregation.sums import Receipt, SectionSum
from hanse.training.global_model import Model
from hanse.training.settings import Training

_STATE = "state."
_PREVIOUS = "previous."


class Progress(storage.Stored, frozen=True, kw_only=True):
    """All that the coordinator keeps beside the model."""

    statistics: JointStatistics = msgspec.field(name="census")
    step: int = 0
    changed: int = 0
    """This is the last round that was not void, and it names the model."""
    best_loss: float | None = None
    stale_rounds: int = 0
    clock: float = 0.0
    """This is the virtual time of a simulation with slow members."""
    missed: dict[str, int] = {}
    """For each member whose latest updates have not counted, this is the round of the first."""
    values: dict[str, tuple[float, float]] = {}
    """These are the members' Shapley values so far, each with its variance."""

    def after_void_round(self) -> "Progress":
        return replace(self, step=self.step + 1)

    def after_round(self, loss: float | None, training: Training) -> "Progress":
        later = replace(self, step=self.step + 1, changed=self.step + 1)
        if loss is None:
            return later
        best = self.best_loss
        if best is None or loss < best - abs(best) * training.tolerance:
            return replace(later, best_loss=loss, stale_rounds=0)
        return replace(later, stale_rounds=self.stale_rounds + 1)

    def is_done(self, training: Training) -> bool:
        has_converged = training.tolerance > 0 and self.stale_rounds >= training.patience
        return has_converged or self.step >= training.rounds


def save(folder: Path, progress: Progress, model: Model, proof: Proof | None = None) -> None:
    """Write a checkpoint. The one before is kept too, in case this one is later found damaged."""
    tensors = _tensors(model)
    if proof:
        (part,) = filter(None, proof.receipt.sections)
        tensors |= {_PREVIOUS + key: one for key, one in _tensors(proof.previous).items()}
        rest = replace(proof.receipt, sections=[]), part.totals, part.tag
        tensors["sum.rest"] = np.frombuffer(msgspec.json.encode(rest), np.uint8)
        tensors |= {"sum.vector": part.vector, "sum.counts": part.counts}
    storage.write_tensors(_path(folder, progress.step), progress, tensors)
    _path(folder, progress.step - 2).unlink(missing_ok=True)


def read_proof(folder: Path, step: int) -> Proof | None:
    """Read the proof of the model in the checkpoint of that step, if it has one."""
    tensors = storage.read_tensors(_path(folder, step), Progress)[1] if step else {}
    if "sum.rest" not in tensors:
        return None
    rest = msgspec.json.decode(tensors["sum.rest"].tobytes(), type=tuple[Receipt, bytes, bytes])
    part = SectionSum(tensors["sum.vector"], tensors["sum.counts"], *rest[1:])
    return Proof(_model(_under(_PREVIOUS, tensors)), replace(rest[0], sections=[part]))


class Checkpoints:
    """Saves each round's checkpoint during the next round. A crash then costs two rounds at most.

    It also keeps the latest model's proof, which is twice the size of the model. That stays in
    memory until it has been saved and sent, and is read from the disk if it is needed again.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self._folder = folder
        self._step = step
        self._proof = read_proof(folder, step)
        self._has_proof = bool(self._proof)
        """This stays true once the proof has been taken. A job that is not verified has none."""
        self._disk = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._saving: Future[None] | None = None

    def save(self, progress: Progress, model: Model, proof: Proof | None) -> None:
        self.wait()
        self._step = progress.step
        self._proof = proof
        self._has_proof = bool(proof)
        self._saving = self._disk.submit(save, self._folder, progress, model, proof)

    def take_proof(self) -> Proof | None:
        """Give the proof of the model that was saved last, and keep no copy in memory."""
        taken, self._proof = self._proof, None
        if taken or not self._has_proof:
            return taken
        self.wait()
        try:
            return read_proof(self._folder, self._step)
        except (storage.Damaged, FileNotFoundError):
            raise RunError(
                f"{_path(self._folder, self._step)} was damaged or deleted during the run. "
                "Start every party again with --resume, which goes on from before it."
            ) from None

    def wait(self) -> None:
        """Wait until the last checkpoint is on the disk, and raise whatever kept it from that."""
        if self._saving:
            self._saving.result()

    def close(self) -> None:
        self._disk.shutdown()


def latest(folder: Path, emit: Emit) -> tuple[Progress, Model] | None:
    """Read the last checkpoint that is whole, if there is one."""
    for path in sorted(folder.glob("checkpoint-*.safetensors"), reverse=True):
        try:
            progress, tensors = storage.read_tensors(path, Progress)
        except storage.Damaged:
            emit(Warned(f"{path.name} is damaged, so the run goes on from before it."))
        else:
            return progress, _model(tensors)
    return None


class Following(storage.Stored, frozen=True, kw_only=True):
    """A member's note of what its coordinator's greeting says of the run."""

    lineage: str
    """This names the coordinator's journal of sums."""
    statistics: JointStatistics | None = None
    grid: float = 0.0

    def has_scales_of(self, begin: Begin) -> bool:
        """Say whether a greeting gives the same statistics and grid, if these were noted."""
        if not self.statistics:
            return True
        are_same = msgspec.json.encode(self.statistics) == msgspec.json.encode(begin.statistics)
        return are_same and isclose(self.grid, begin.grid)


def follow(folder: Path, begin: Begin, is_settled: bool) -> None:
    """Hold a greeting to the one that the member had before.

    A coordinator that has forgotten its sums might repeat one over others. Once the run
    `is_settled`, other statistics or another grid would change what its verified sums mean.
    """
    path = folder / "run.json"
    before = storage.read_record(path, Following)
    if before and before.lineage != begin.lineage:
        raise InputError(
            f"{folder} is of another run than the coordinator's, or the coordinator has lost its "
            "sums.jsonl. Resume both with the right --out, or use --force if all have agreed to "
            "start afresh."
        )
    if before and is_settled and not before.has_scales_of(begin):
        raise ProtocolError(COORDINATOR, "its statistics or its grid have changed during the run")
    now = Following(lineage=begin.lineage, statistics=begin.statistics, grid=begin.grid)
    if now != before:
        storage.write_record(path, now)


def _tensors(model: Model) -> storage.Tensors:
    tensors: storage.Tensors = msgspec.structs.asdict(model.weights)
    tensors |= {"clip": np.array(model.clip), "sealed": np.frombuffer(model.sealed, np.uint8)}
    return tensors | {_STATE + key: vector for key, vector in model.state.items()}


def _model(tensors: storage.Tensors) -> Model:
    weights = Weights(tensors["parameters"], tensors["buffers"])
    clip, sealed = float(tensors.get("clip", 0)), bytes(tensors.get("sealed", b""))
    return Model(weights, clip, sealed, _under(_STATE, tensors))


def _under(prefix: str, tensors: storage.Tensors) -> storage.Tensors:
    named = sorted(tensors.items())
    return {key.removeprefix(prefix): one for key, one in named if key.startswith(prefix)}


def _path(folder: Path, step: int) -> Path:
    return folder / f"checkpoint-{step:010}.safetensors"


def exists(folder: Path) -> bool:
    return any(folder.glob("checkpoint-*.safetensors"))
