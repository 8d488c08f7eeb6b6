"""Any PyTorch module as a `Learner` of tables or images, and the two built-in networks."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hanse import tasks
from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.compact import Matrix
from hanse.core.errors import InputError
from hanse.models import stacks
from hanse.models.learner import Batch, Problem, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch import generators, row_gradients
from hanse.models.pytorch.modules import ModuleLearner
from hanse.models.stacks import Turn

_PREDICTION_BATCH = 512  # This many rows at once bound the memory that activations take.
_PREDICTION_VALUES = 2**19  # Large images come in smaller batches, of so many values.
_ALIGNMENT = 16  # So many floats fill a line of the cache.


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
        with generators.unseeded():
            total = self._row_gradients.clipped_sum(inputs, targets, clip)
        return total.float().numpy(force=True)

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


def _padded(size: int) -> int:
    """Round a number of floats up to whole lines of the cache."""
    return size + -size % _ALIGNMENT


class _Layer(NamedTuple):
    """Views of one dense layer in a stack of parameters, with the parties along the first axis."""

    weight: torch.Tensor
    transposed: torch.Tensor
    bias: torch.Tensor


class MlpLearner(TorchLearner):
    """The built-in MLP, whose steps of plain SGD are written by hand.

    At small batches, most of autograd's time goes to its bookkeeping and to writing gradients out.
    Here each gradient goes straight into its weights. `benchmarks/optimizers.py` measures the gain.
    """

    def train(
        self, weights: Weights, batches: Iterable[Batch], config: OptimizerConfig
    ) -> tuple[Weights, float]:
        if config.optimizer != "sgd":
            return super().train(weights, batches, config)
        return self.train_stack([Turn(weights, batches, config)])[0]

    @torch.inference_mode()
    def train_stack(self, turns: Sequence[Turn]) -> list[tuple[Weights, float]]:
        config = turns[0].config
        parameters = self._stacked_parameters(turns)
        layers = self._dense_layers(parameters)
        is_trained = [config.frozen is None or not config.frozen[at] for at in self._layer_starts]
        offsets = stacks.offsets(turns)
        if offsets is not None and config.frozen is not None:
            offsets = offsets * ~config.frozen
        offset = None if offsets is None else self._tensor(offsets.astype(np.float32))
        total_losses = np.zeros(len(turns))
        rows = 0
        for each, targets in stacks.batches(turns):
            inputs = np.array(each)
            total_losses += self._stacked_step(layers, is_trained, inputs, targets, config)
            if offset is not None:
                parameters.sub_(offset, alpha=config.learning_rate)
            rows += inputs.shape[1]
        trained = (Weights(one, np.zeros(0)) for one in parameters.numpy(force=True))
        return list(zip(trained, (total_losses / rows).tolist(), strict=True))

    def _stacked_step(
        self,
        layers: Sequence[_Layer],
        is_trained: Sequence[bool],
        inputs: Floats,
        targets: Array,
        config: OptimizerConfig,
    ) -> Doubles:
        """Take one step for each party, and give the summed loss of each one's batch."""
        activations = [self._aligned(inputs)]
        for layer in layers:
            outputs = self._blank(len(inputs), inputs.shape[1], layer.bias.shape[2])
            torch.baddbmm(layer.bias, activations[-1], layer.transposed, out=outputs)
            activations.append(outputs if layer is layers[-1] else outputs.relu_())
        logits = activations.pop().numpy(force=True)
        with np.errstate(all="ignore"):  # The caller sees any divergence in the result.
            losses, slopes = stacks.losses_and_slopes(self._task, logits, targets)
        delta = self._aligned(slopes)
        rate = config.learning_rate / inputs.shape[1]
        shrink = 1 - config.learning_rate * config.weight_decay
        for layer, is_moved in zip(reversed(layers), reversed(is_trained), strict=True):
            given = activations.pop()
            output_delta = delta
            if activations:
                delta = self._blank(*given.shape)
                torch.bmm(output_delta, layer.weight, out=delta).mul_(given.sign())
            if is_moved:
                layer.weight.baddbmm_(output_delta.mT, given, beta=shrink, alpha=-rate)
                if shrink != 1:
                    layer.bias.mul_(shrink)
                layer.bias.sub_(output_delta.sum(dim=1, keepdim=True), alpha=rate)
        return losses

    @cached_property
    def _layer_starts(self) -> list[int]:
        return self.layers()

    def _blank(self, parties: int, rows: int, width: int) -> torch.Tensor:
        """Give room for a matrix for each party, all aligned alike, as BLAS rounds by alignment."""
        stride = _padded(rows * width)
        return torch.empty_strided((parties, rows, width), (stride, width, 1), device=self._device)

    def _aligned(self, matrices: Array) -> torch.Tensor:
        return self._blank(*matrices.shape).copy_(torch.from_numpy(matrices))

    def _stacked_parameters(self, turns: Sequence[Turn]) -> torch.Tensor:
        """Copy the parties' parameters into rows that are aligned as `_blank`'s are.

        NumPy allocates them, since it asks for huge pages, and a large model then fills far sooner.
        """
        size = len(turns[0].weights.parameters)
        stride = _padded(size)
        room = np.empty(len(turns) * stride + _ALIGNMENT, np.float32)
        start = -room.ctypes.data // room.itemsize % _ALIGNMENT
        rows = room[start : start + len(turns) * stride].reshape(len(turns), stride)
        np.stack([turn.weights.parameters for turn in turns], out=rows[:, :size])
        return torch.from_numpy(rows).to(self._device)[:, :size]

    def _dense_layers(self, parameters: torch.Tensor) -> list[_Layer]:
        shapes = self.shapes()
        parts = torch.split(parameters, list(map(prod, shapes)), dim=1)
        weights = (part.view(-1, *at) for part, at in zip(parts[::2], shapes[::2], strict=True))
        pairs = zip(weights, parts[1::2], strict=True)
        return [_Layer(weight, weight.mT, bias[:, None]) for weight, bias in pairs]
