"""Any PyTorch module as a `Learner` of tables or images, and the two built-in networks."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hanse import tasks
from hanse.core.arrays import Floats
from hanse.core.compact import Matrix
from hanse.core.errors import InputError
from hanse.models.learner import Batch, Problem, Weights
from hanse.models.pytorch import row_gradients
from hanse.models.pytorch.modules import ModuleLearner
from hanse.models.pytorch.optimizers import TorchOptimizer

_PREDICTION_BATCH = 512  # This many rows at once bound the memory that activations take.
_PREDICTION_VALUES = 2**19  # Large images come in smaller batches, of so many values.


def mlp(problem: Problem, hidden: Sequence[int]) -> nn.Module:
    return nn.Sequential(*_dense(prod(problem.shape), hidden, problem.outputs))


def cnn(problem: Problem, channels: Sequence[int], hidden: Sequence[int]) -> nn.Module:
    """Stack 5 x 5 convolutions, each with 2 x 2 pooling, and then dense layers."""
    depth, height, width = problem.shape
    layers: list[nn.Module] = []
    for wider in channels:
        layers += nn.Conv2d(depth, wider, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)
        depth, height, width = wider, (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, *_dense(depth * height * width, hidden, problem.outputs))


def _dense(inputs: int, hidden: Sequence[int], outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise([inputs, *hidden, outputs]):
        layers += nn.Linear(before, after), nn.ReLU()
    return layers[:-1]


class TorchLearner(ModuleLearner):
    """A module that maps a batch of rows or images to logits, or to standardised numbers."""

    def __init__(
        self, make: Callable[[], nn.Module], problem: Problem, seed: int, device: str = "cpu"
    ) -> None:
        self._problem = problem
        self._task = tasks.supervised(problem.task)
        super().__init__(make, seed, device)
        self._row_gradients = row_gradients.RowGradients(self._module, self._row_loss)

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        self._set_weights(weights)
        self._module.train()
        inputs = self._tensor(batch[0]).to(self._dtype)
        targets = self._tensor(batch[1])
        return self._row_gradients.clipped_sum(inputs, targets, clip).float().numpy(force=True)

    def check_private(self, by_row: bool) -> None:
        row_gradients.check_layers(self._module, by_row)
        if by_row:
            row_gradients.check_rows_independent(self._module, self._problem.shape, self._dtype)

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        self._set_weights(weights)
        self._module.eval()
        with torch.no_grad():
            size = min(_PREDICTION_BATCH, max(_PREDICTION_VALUES // prod(self._problem.shape), 1))
            outputs = np.empty((len(inputs), self._problem.outputs), np.float32)
            for at in range(0, len(inputs), size):
                outputs[at : at + size] = self._forward(inputs[at : at + size]).numpy(force=True)
        return outputs

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._logits(self._module(inputs.to(self._dtype)), len(inputs))

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self._task.torch_loss(outputs, targets)

    def _batch_loss(self, batch: Batch) -> torch.Tensor:
        return self.loss(self._forward(batch[0]), self._tensor(batch[1]))

    def _check_module(self) -> None:
        last = list(self._module)[-1:] if isinstance(self._module, nn.Sequential) else []
        squashed = any(isinstance(layer, nn.Sigmoid | nn.Softmax) for layer in last)
        if squashed and self._task.has_classes:
            raise InputError(f"The model must give logits. Remove its last layer, {last[0]}.")
        doubles = all(t.dtype == torch.float64 for t in self._module.parameters())
        self._dtype = torch.float64 if doubles else torch.float32
        shape = 2, *self._problem.shape
        wanted = 2, self._problem.outputs
        try:
            self._module.eval()
            with torch.no_grad():
                found = tuple(self._forward(np.zeros(shape, np.float32)).shape)
        except Exception as error:
            raise InputError(f"The model fails on a batch of shape {shape}: {error}") from error
        if found != wanted:
            raise InputError(f"For a batch of shape {shape} the model gives {found}, not {wanted}.")

    def _forward(self, inputs: Floats) -> torch.Tensor:
        return self.outputs(self._tensor(inputs))

    def _row_loss(self, outputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.loss(self._logits(outputs, 1), target[None])

    def _logits(self, outputs: torch.Tensor, rows: int) -> torch.Tensor:
        outputs = outputs.reshape(rows, -1)
        if self._task.has_positive_class and outputs.shape[1] == 2:
            return outputs[:, 1:] - outputs[:, :1]  # Two logits say only their difference.
        return outputs


class MlpLearner(TorchLearner):
    """The built-in MLP, whose steps of plain SGD are written by hand.

    At small batches, most of autograd's time goes to its bookkeeping and to writing gradients out.
    Here each gradient goes straight into its weights. `benchmarks/optimizers.py` measures the gain.
    """

    def _build(self, device: str) -> None:
        super()._build(device)
        dense = (layer for layer in self._module.children() if isinstance(layer, nn.Linear))
        self._layers = [(id(one.weight), one.weight.detach(), one.bias.detach()) for one in dense]

    def _step(self, batch: Batch, optimizer: TorchOptimizer) -> float:
        if optimizer.config.optimizer != "sgd":
            return super()._step(batch, optimizer)
        return self._fused_sgd_step(batch, optimizer)

    @torch.inference_mode()
    def _fused_sgd_step(self, batch: Batch, optimizer: TorchOptimizer) -> float:
        activations = [self._tensor(batch[0]).flatten(1)]
        for _, weight, bias in self._layers[:-1]:
            activations.append(functional.linear(activations[-1], weight, bias).relu_())
        outputs = functional.linear(activations[-1], *self._layers[-1][1:]).numpy(force=True)
        with np.errstate(all="ignore"):  # The caller sees any divergence in the result.
            loss, slopes = self._task.loss_and_gradient(outputs, batch[1])
        delta = torch.from_numpy(slopes).to(activations[0])
        config = optimizer.config
        rate = config.learning_rate / len(outputs)
        shrink = 1 - config.learning_rate * config.weight_decay
        trained = set(map(id, optimizer.parameters))
        for weight_id, weight, bias in reversed(self._layers):
            inputs = activations.pop()
            output_delta = delta
            if activations:
                delta = output_delta.mm(weight).mul_(inputs.sign())
            if weight_id in trained:
                weight.addmm_(output_delta.T, inputs, beta=shrink, alpha=-rate)
                if shrink != 1:
                    bias.mul_(shrink)
                bias.sub_(output_delta.sum(dim=0), alpha=rate)
        optimizer.subtract_offsets()
        return loss / len(outputs)
