"""The learners of all parties that are played in one process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from queue import SimpleQueue
from threading import Lock
from typing import Any, cast

from hanse.core import seeds, workers
from hanse.core.cluster import Cluster
from hanse.data.schema import Examples, Schema
from hanse.models import catalogue
from hanse.models.learner import Batch, Descent, Learner, Problem, Weights
from hanse.training import model_file

Draw = Callable[[Examples], Iterable[Batch]]
_Plan = tuple[catalogue.Model, Problem, int, catalogue.Permit]
_Turn = tuple[Weights, Draw, Descent]
_Trained = tuple[Weights, float]


@dataclass(frozen=True)
class Drawing:
    """Batches that can be drawn wherever the rows are."""

    examples: Examples
    draw: Draw
    check: Callable[[], None]
    """Here, it may raise to stop early."""

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.draw(self.examples):
            self.check()
            yield batch


class Learners:
    """Parties with the same model share one learner, and every call runs on one thread.

    A hundred parties then cost one model's memory and one pool of PyTorch threads, and cannot
    disturb each other's use of PyTorch's global random state.
    """

    def __init__(self, seed: int, permit: catalogue.Permit) -> None:
        self._seed, self._permit = seeds.derive(seed, "model"), permit
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._built: dict[_Plan, _Shared] = {}

    def __call__(self, model: catalogue.Model, schema: Schema) -> Learner:
        plan = model, model_file.problem(schema), self._seed, self._permit
        return cast(
            Learner, self._built.get(plan) or self._worker.submit(self._build, plan).result()
        )

    def _build(self, plan: _Plan) -> "_Shared":
        if plan not in self._built:
            self._built[plan] = _Shared(plan, catalogue.build_for_training(*plan), self._worker)
        return self._built[plan]


@dataclass(frozen=True)
class _Shared:
    plan: _Plan
    learner: Learner
    worker: ThreadPoolExecutor
    waiting: SimpleQueue[tuple[_Turn, Examples, Future[_Trained]]] = field(
        default_factory=SimpleQueue
    )

    def sizes(self) -> tuple[int, int]:
        """Often asked, and it touches no weights."""
        return self.learner.sizes()

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.learner, name)
        return lambda *arguments: self.worker.submit(method, *arguments).result()

    def train(self, weights: Weights, batches: Iterable[Batch], descent: Descent) -> _Trained:
        if not (isinstance(batches, Drawing) and (cluster := workers.current_cluster())):
            return self.worker.submit(self.learner.train, weights, batches, descent).result()
        done = Future[_Trained]()
        self.waiting.put(((weights, batches.draw, descent), batches.examples, done))
        self.worker.submit(self._send, cluster)
        return done.result()

    def _send(self, cluster: Cluster) -> None:
        """All who are waiting go together, as one task for each core."""
        waiting = [self.waiting.get() for _ in range(self.waiting.qsize())]
        try:
            count, started = min(len(waiting), cluster.cores) if waiting else 0, []
            for group in (waiting[at::count] for at in range(count)):
                turns, rows, futures = zip(*group, strict=True)
                started.append((futures, cluster.submit(_train_afar, (self.plan, turns), *rows)))
            for futures, results in started:
                for future, (weights, loss) in zip(futures, results(), strict=True):
                    future.set_result((Weights(weights.parameters.copy(), weights.buffers), loss))
        except Exception as error:
            for _, _, future in waiting:
                if not future.done():
                    future.set_exception(error)


_build_afar, _turn_afar = lru_cache(4)(catalogue.build), Lock()


def _train_afar(task: tuple[_Plan, Sequence[_Turn]], *rows: Examples) -> list[_Trained]:
    """A worker's threads take turns too."""
    plan, turns = task
    with _turn_afar:
        learner, each = _build_afar(*plan), zip(turns, rows, strict=True)
        return [learner.train(start, draw(own), descent) for (start, draw, descent), own in each]
