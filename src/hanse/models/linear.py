"""Linear, logistic and softmax regression in NumPy: one model under three losses."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod

import numpy as np

from hanse import tasks
from hanse.core import compact
from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.compact import Matrix
from hanse.core.storage import Tensors
from hanse.models import stacks
from hanse.models.learner import Batch, Problem, Weights
from hanse.models.optimizers import NumpyOptimizer, OptimizerConfig
from hanse.models.stacks import Turn


class LinearLearner:
    """A linear model, whose loss is its task's. It starts from zero, and has no buffers."""

    _in_place_optimizer = "sgd"
    """This optimizer skips `NumpyOptimizer`. `benchmarks/optimizers.py` measures the gain."""

    def __init__(self, problem: Problem) -> None:
        self._task_name = problem.task
        self._shape = problem.outputs, prod(problem.shape)

    @cached_property
    def _task(self) -> tasks.Supervised:
        """Only SGD needs the task. A model of any other task is fitted elsewhere, and predicts."""
        return tasks.supervised(self._task_name)

    def signature(self) -> str:
        return f"linear {self._shape}"

    def sizes(self) -> tuple[int, int]:
        return prod(self._shape) + self._shape[0], 0

    def shapes(self) -> list[tuple[int, ...]]:
        return [self._shape, self._shape[:1]]

    def layers(self) -> list[int]:
        return [0]

    def initial(self) -> Weights:
        return Weights(np.zeros(self.sizes()[0], np.float32), np.zeros(0))

    def train(
        self, weights: Weights, batches: Iterable[Batch], config: OptimizerConfig
    ) -> tuple[Weights, float]:
        if config.optimizer == self._in_place_optimizer:
            return self.train_stack([Turn(weights, batches, config)])[0]
        parameters = weights.parameters.astype(np.float64)
        weight, bias = self._unflatten(parameters)
        optimizer = NumpyOptimizer(config)
        total_loss = 0.0
        rows = 0
        with np.errstate(all="ignore"):  # The caller sees any divergence in the result.
            for inputs, targets in batches:
                flat = inputs.reshape(len(inputs), -1).astype(np.float64)
                losses, slope = self._task.losses_and_gradient(flat @ weight.T + bias, targets)
                parameters[:] = optimizer.step(parameters, _gradient(slope, flat) / len(flat))
                total_loss += float(losses.sum())
                rows += len(flat)
            return Weights(parameters.astype(np.float32), weights.buffers), total_loss / rows

    def train_stack(self, turns: Sequence[Turn]) -> list[tuple[Weights, float]]:
        """Products are in single precision, as inputs are. The steps add up in double."""
        config, offsets = turns[0].config, stacks.offsets(turns)
        parameters = np.stack([turn.weights.parameters for turn in turns], dtype=np.float64)
        size = prod(self._shape)
        weight = parameters[:, :size].reshape(len(turns), *self._shape)
        bias = parameters[:, None, size:]
        total_losses = np.zeros(len(turns))
        rows = 0
        change = np.empty(weight.shape, np.float32)
        with np.errstate(all="ignore"):  # The caller sees any divergence in the result.
            for inputs, targets in stacks.batches(turns):
                batch_rows = len(inputs[0])
                room = np.empty((len(turns), batch_rows, self._shape[0]), np.float32)
                outputs = stacks.products(inputs, weight.astype(np.float32).mT, room) + bias
                losses, slopes = stacks.losses_and_slopes(self._task, outputs, targets)
                slopes *= config.learning_rate / batch_rows
                if config.weight_decay:
                    parameters *= 1 - config.learning_rate * config.weight_decay
                if offsets is not None:
                    parameters -= config.learning_rate * offsets
                weight -= stacks.products(slopes.astype(np.float32).mT, inputs, change)
                bias -= slopes.sum(axis=1, keepdims=True)
                total_losses += losses
                rows += batch_rows
            trained = (Weights(one.astype(np.float32), np.zeros(0)) for one in parameters)
            return list(zip(trained, (total_losses / rows).tolist(), strict=True))

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        """A row's gradient is an outer product, so its norm is the product of two norms."""
        weight, bias = self._unflatten(weights.parameters.astype(np.float64))
        flat = batch[0].reshape(len(batch[0]), -1).astype(np.float64)
        squares = np.einsum("ij,ij->i", flat, flat)
        overflowed = ~np.isfinite(squares)
        flat[overflowed] = 0
        squares[overflowed] = np.inf
        _, slope = self._task.losses_and_gradient(flat @ weight.T + bias, batch[1])
        norms = np.sqrt(np.square(slope).sum(axis=1) * (squares + 1))
        slope = np.nan_to_num(slope * (clip / np.maximum(norms, clip))[:, None])
        return _gradient(slope, flat).astype(np.float32)

    def check_private(self, by_row: bool) -> None:
        """It has only parameters, and takes each row alone."""

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        weight, bias = self._unflatten(weights.parameters)
        flat = (batch.reshape(len(batch), self._shape[1]) for batch in compact.batches(inputs))
        return np.concatenate([batch @ weight.T + bias for batch in flat])

    def export(self, weights: Weights) -> Tensors:
        weight, bias = self._unflatten(weights.parameters)
        return {"weight": weight, "bias": bias}

    def restore(self, tensors: Tensors) -> Weights:
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        if shapes != {"weight": self._shape, "bias": self._shape[:1]}:
            raise ValueError("its tensors are not those of a linear model")
        flat = np.concatenate([tensors["weight"].ravel(), tensors["bias"]], dtype=np.float32)
        return Weights(flat, np.zeros(0))

    def _unflatten(self, parameters: Array) -> tuple[Array, Array]:
        """Return the weight and the bias as views, so that changing them changes the vector."""
        weight, bias = np.split(parameters, [prod(self._shape)])
        return weight.reshape(self._shape), bias


def _gradient(slope: Doubles, inputs: Doubles) -> Doubles:
    """Sum the rows' gradients, given the derivative of each row's loss by its outputs."""
    return np.concatenate([(slope.T @ inputs).ravel(), slope.sum(axis=0)])
