"""A member's steps of plain SGD, beside what could replace each hand-written path.

    OMP_NUM_THREADS=1 python -m benchmarks.optimizers

Each figure is the best of several interleaved turns, in CPU time, at batches of 32 rows.
"""

import time
from functools import partial

import numpy as np
import torch
from torch import nn

from hanse.models.learner import Problem
from hanse.models.linear import LinearLearner
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch import neural

TURNS, STEPS, BATCH = 7, 100, 32
TABLE, IMAGES = Problem("binary", (30,), 1), Problem("multiclass", (784,), 10)
PLAIN = OptimizerConfig(0.01)


class WithOptimizerClass(neural.TorchLearner):
    """This steps with `torch.optim.SGD`, where the product calls `torch.optim.sgd.sgd`."""

    def _optimizer(self, config):
        return torch.optim.SGD(self._parameters, config.learning_rate)

    def _step(self, batch, optimizer):
        loss = self._batch_loss(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()


class WithNumpyOptimizer(LinearLearner):
    """This takes plain steps the way that the product takes those of the other optimizers."""

    _in_place_optimizer = None


def compare(title, problem, learners):
    random = np.random.default_rng(0)
    inputs = random.standard_normal((STEPS, BATCH, *problem.shape), np.float32)
    targets = random.integers(max(problem.outputs, 2), size=(STEPS, BATCH))
    batches = list(zip(inputs, targets, strict=True))
    starts = {name: learner.initial() for name, learner in learners.items()}
    best = dict.fromkeys(learners, np.inf)
    for _ in range(TURNS):
        for name, learner in learners.items():
            started = time.process_time()
            learner.train(starts[name], batches, PLAIN)
            best[name] = min(best[name], (time.process_time() - started) / STEPS)
    print(title)
    first = next(iter(best.values()))
    for name, seconds in best.items():
        print(f"  {name:<28}{seconds * 1e6:7.0f} microseconds a step {seconds / first:6.2f} x")


def main():
    started = time.process_time()
    torch.optim.SGD(nn.Linear(1, 1).parameters())
    print(f"The first torch.optim.SGD of a process takes {time.process_time() - started:.1f} s.")
    for problem, hidden in ((TABLE, [64]), (IMAGES, [200, 200])):
        make = partial(neural.mlp, problem, hidden)
        learners = {
            "by hand": neural.MlpLearner(make, problem, 0),
            "torch.optim's function": neural.TorchLearner(make, problem, 0),
            "torch.optim's class": WithOptimizerClass(make, problem, 0),
        }
        compare(f"MLP, {problem.shape[0]} inputs, hidden {hidden}", problem, learners)
    for problem in (TABLE, IMAGES):
        learners = {
            "in place": LinearLearner(problem),
            "NumpyOptimizer": WithNumpyOptimizer(problem),
            "torch.optim's function": neural.TorchLearner(
                partial(neural.mlp, problem, []), problem, 0
            ),
        }
        compare(f"Linear, {problem.shape[0]} inputs", problem, learners)


if __name__ == "__main__":
    main()
