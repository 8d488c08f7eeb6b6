"""The learners of all the parties that one run plays here, and their training on a cluster."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from queue import SimpleQueue
from threading import Lock, local
from typing import Any, NamedTuple, cast

from hanse.core import seeds, workers
from hanse.core.cluster import Cluster
from hanse.data.schema import Schema
from hanse.models import building, catalogue, stacks
from hanse.models.learner import Batch, Learner, Problem, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.models.stacks import StackingLearner, Turn
from hanse.training import model_file
from hanse.training.sgd import BatchLoader, BatchSampler
from hanse.training.trainer import Dataset

_BuildArguments = tuple[catalogue.Model, Problem, int, catalogue.Permit]
_WeightsAndLoss = tuple[Weights, float]

_LEARNERS_PER_WORKER = 4  # A cluster's worker keeps a few, since one run may train several models.
_COPIES_OF_A_BATCH = 2  # It is drawn, and then stacked.


class _TrainCall(NamedTuple):
    """What a cluster's worker needs for one party's training, apart from the dataset."""

    weights: Weights
    sampler: BatchSampler
    config: OptimizerConfig


class Waiting(NamedTuple):
    """A party's training, which waits to be stacked with others of the same likeness."""

    learner: StackingLearner
    turn: Turn
    likeness: Hashable
    values: int
    """It takes about the room of so many weights."""


class _Inline(local):
    wait: Callable[[Waiting], _WeightsAndLoss] | None = None


_inline = _Inline()


@contextmanager
def in_this_thread(wait: Callable[[Waiting], _WeightsAndLoss]) -> Iterator[None]:
    """Use learners directly, for parties that take turns in this thread.

    Training that can be stacked is handed to `wait`, which gives its result.
    """
    _inline.wait = wait
    try:
        yield
    finally:
        _inline.wait = None


class LearnerPool:
    """Parties with the same model share one learner, and every call runs on one thread.

    A hundred parties then cost one model's memory and one pool of PyTorch threads.
    """

    def __init__(self, seed: int, permit: catalogue.Permit) -> None:
        self._seed = seeds.derive(seed, "model")
        self._permit = permit
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._built: dict[_BuildArguments, _SharedLearner] = {}

    def __call__(self, model: catalogue.Model, schema: Schema) -> Learner:
        arguments = model, model_file.problem(schema), self._seed, self._permit
        if arguments not in self._built:
            # The choice of a device depends on whether the caller's run has a cluster.
            self._thread.submit(workers.with_this_cluster(self._build), arguments).result()
        return cast(Learner, self._built[arguments])

    def _build(self, arguments: _BuildArguments) -> None:
        if arguments not in self._built:  # Another party may have asked for it meanwhile.
            learner = building.build_for_training(*arguments)
            self._built[arguments] = _SharedLearner(arguments, learner, self._thread)


@dataclass(frozen=True)
class _SharedLearner:
    """A proxy that runs a learner's methods on the pool's thread, or its training on a cluster."""

    arguments: _BuildArguments
    learner: Learner
    thread: ThreadPoolExecutor
    waiting: SimpleQueue[tuple[_TrainCall, Dataset, Future[_WeightsAndLoss]]] = field(
        default_factory=SimpleQueue
    )

    def sizes(self) -> tuple[int, int]:
        """This runs on the caller's thread, because it is called often and touches no weights."""
        return self._sizes

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        return self.learner.sizes()

    @cached_property
    def _stacked_inputs(self) -> int:
        """A row has so many inputs if the learner trains in stacks, and otherwise this is zero."""
        return self.learner.shapes()[0][1] if isinstance(self.learner, StackingLearner) else 0

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.learner, name)
        if _inline.wait:
            return method
        return lambda *arguments: self.thread.submit(method, *arguments).result()

    def train(
        self, weights: Weights, batches: Iterable[Batch], config: OptimizerConfig
    ) -> _WeightsAndLoss:
        if _inline.wait:
            cut = batches.cut if isinstance(batches, BatchLoader) else None
            if not (cut and self._stacked_inputs and config.optimizer == "sgd"):
                return self.learner.train(weights, batches, config)
            inputs = min(cut.rows, cut.size) * self._stacked_inputs
            values = len(weights.parameters) + _COPIES_OF_A_BATCH * inputs
            likeness = id(self), cut, stacks.likeness(config)
            learner = cast(StackingLearner, self.learner)
            return _inline.wait(Waiting(learner, Turn(weights, batches, config), likeness, values))
        cluster = workers.current_cluster()
        if not (cluster and isinstance(batches, BatchLoader)):
            return self.thread.submit(self.learner.train, weights, batches, config).result()
        done = Future[_WeightsAndLoss]()
        self.waiting.put((_TrainCall(weights, batches.sampler, config), batches.dataset, done))
        self.thread.submit(self._send_waiting, cluster)
        return done.result()

    def _send_waiting(self, cluster: Cluster) -> None:
        """Send all waiting calls to the cluster together, as one task for each of its cores."""
        waiting = [self.waiting.get() for _ in range(self.waiting.qsize())]
        if not waiting:
            return
        try:
            tasks = min(len(waiting), cluster.cores)
            started = []
            for first in range(tasks):
                calls, datasets, futures = zip(*waiting[first::tasks], strict=True)
                results = cluster.submit(_train_on_worker, (self.arguments, calls), *datasets)
                started.append((futures, results))
            for futures, results in started:
                for future, (weights, loss) in zip(futures, results(), strict=True):
                    future.set_result((Weights(weights.parameters.copy(), weights.buffers), loss))
        except Exception as error:
            for _, _, future in waiting:
                if not future.done():
                    future.set_exception(error)


_build_on_worker = lru_cache(_LEARNERS_PER_WORKER)(building.build)
_worker_lock = Lock()


def _train_on_worker(
    task: tuple[_BuildArguments, Sequence[_TrainCall]], *datasets: Dataset
) -> list[_WeightsAndLoss]:
    """Run some parties' training on a cluster's worker, whose threads also take turns."""
    arguments, calls = task
    with _worker_lock:
        learner = _build_on_worker(*arguments)
        return [
            learner.train(call.weights, call.sampler(dataset), call.config)
            for call, dataset in zip(calls, datasets, strict=True)
        ]
