"""What all learners on PyTorch share: a module's state as flat vectors, and the steps on it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, compress, groupby
from math import inf
from operator import itemgetter

import numpy as np
import torch
from torch import nn

from hanse.core import workers
from hanse.core.arrays import Array, Floats
from hanse.core.errors import InputError
from hanse.core.storage import Tensors
from hanse.models.learner import MAX_PARAMETERS, Batch, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch import generators
from hanse.models.pytorch.optimizers import TorchOptimizer


def check_size(make: Callable[[], nn.Module]) -> None:
    """Refuse a network with too many parameters, without allocating them."""
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in make().parameters())
    if size > MAX_PARAMETERS:
        raise InputError(
            f"The model has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Make model.hidden smaller."
        )


class ModuleLearner(ABC):
    """A learner around a PyTorch module.

    It sorts the module's state into parameters, buffers, and a fixed rest that never travels.
    Tied tensors are counted once. Frozen parameters are fixed, and so are buffers that cannot be
    averaged, such as masks of booleans or infinities. It is not safe to call from two threads.
    """

    _max_gradient_norm = inf

    def __init__(self, make: Callable[[], nn.Module], seed: int, device: str = "cpu") -> None:
        self._make = make
        self._seed = seed
        self._build(device)

    def _build(self, device: str) -> None:
        """Make the module on the CPU, so that all parties start alike, and then move it."""
        self._device = torch.device("cpu")
        with generators.seeded(self._seed, self._device):
            self._module = _validated(self._make())
            self._check_module()
        self._device = _usable(device)
        self._module.to(self._device)
        self._parameters = [p for p in self._module.parameters() if p.requires_grad]
        if not self._parameters:
            raise InputError("The model has no parameter to train.")
        saved = self._state().keys()
        # Buffers are kept by name, since a module may replace one and not update it in place.
        self._buffer_names = [
            name
            for name, buffer in self._module.named_buffers()
            if name in saved and buffer.dtype != torch.bool and buffer.isfinite().all()
        ]
        self._has_initial_weights = True

    @abstractmethod
    def _check_module(self) -> None:
        """Refuse a module that does not fit the data now, and give lazy layers their shapes."""

    @abstractmethod
    def _batch_loss(self, batch: Batch) -> torch.Tensor:
        """Return the mean loss over the batch, for autograd."""

    def signature(self) -> str:
        return self._signature

    @cached_property
    def _signature(self) -> str:
        moving = {id(tensor) for tensor in (*self._parameters, *self._buffers())}
        digest = hashlib.sha256()
        for name, tensor in self._module.state_dict(keep_vars=True).items():
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            if id(tensor) not in moving:
                digest.update(tensor.numpy(force=True).tobytes())
        return digest.hexdigest()

    def sizes(self) -> tuple[int, int]:
        return sum(map(torch.numel, self._parameters)), sum(map(torch.numel, self._buffers()))

    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(parameter.shape) for parameter in self._parameters]

    def layers(self) -> list[int]:
        owners = (
            name.rpartition(".")[0]
            for name, p in self._module.named_parameters()
            if p.requires_grad
        )
        starts = accumulate(map(torch.numel, self._parameters), initial=0)
        layers = groupby(zip(owners, starts, strict=False), itemgetter(0))
        return [next(tensors)[1] for _, tensors in layers]

    def initial(self) -> Weights:
        """The first weights are seldom wanted twice, so they are built again and not kept."""
        if self._has_initial_weights:
            return self._get_weights()
        again = copy(self)
        again._build("cpu")
        return again._get_weights()

    def train(
        self, weights: Weights, batches: Iterable[Batch], config: OptimizerConfig
    ) -> tuple[Weights, float]:
        self._set_weights(weights)
        self._module.train()
        optimizer = self._optimizer(config)
        total_loss = 0.0
        rows = 0
        with generators.seeded(config.seed, self._device):
            for batch in batches:
                total_loss += self._step(batch, optimizer) * len(batch[1])
                rows += len(batch[1])
        return self._get_weights(), total_loss / rows

    def _optimizer(self, config: OptimizerConfig) -> TorchOptimizer:
        starts = accumulate(map(torch.numel, self._parameters[:-1]), initial=0)
        is_trained = [config.frozen is None or not config.frozen[at] for at in starts]
        offsets = [] if config.offset is None else self._shaped(config.offset)
        return TorchOptimizer(
            list(compress(self._parameters, is_trained)),
            list(compress(offsets, is_trained)),
            config,
        )

    def _step(self, batch: Batch, optimizer: TorchOptimizer) -> float:
        """Take one step, and return the batch's mean loss."""
        loss = self._batch_loss(batch)
        gradients = torch.autograd.grad(loss, optimizer.parameters, allow_unused=True)
        scale = 1.0
        if self._max_gradient_norm < inf:
            norm = nn.utils.get_total_norm([one for one in gradients if one is not None]).item()
            scale = self._max_gradient_norm / max(norm, self._max_gradient_norm)
        optimizer.step(gradients, scale)
        return loss.item()

    def export(self, weights: Weights) -> Tensors:
        self._set_weights(weights)
        return {name: one.numpy(force=True).copy() for name, one in self._state().items()}

    def restore(self, tensors: Tensors) -> Weights:
        self._has_initial_weights = False
        try:
            self._load({name: torch.tensor(tensor) for name, tensor in tensors.items()})
        except RuntimeError as error:
            raise ValueError(" ".join(str(error).split())) from None
        return self._get_weights()

    def opened(self, weights: Weights) -> nn.Module:
        """Return the module, which has those weights until any other method is called."""
        self._set_weights(weights)
        return self._module

    def _state(self) -> dict[str, torch.Tensor]:
        """Return the tensors that a model file holds."""
        return self._module.state_dict()

    def _load(self, state: dict[str, torch.Tensor]) -> None:
        self._module.load_state_dict(state)

    def _shaped(self, flat: Floats) -> list[torch.Tensor]:
        parts = [torch.empty_like(parameter) for parameter in self._parameters]
        _fill(parts, flat)
        return parts

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(values.copy()).to(self._device)

    def _buffers(self) -> list[torch.Tensor]:
        return [self._module.get_buffer(name) for name in self._buffer_names]

    def _get_weights(self) -> Weights:
        return Weights(
            _flatten(self._parameters, np.float32), _flatten(self._buffers(), np.float64)
        )

    def _set_weights(self, weights: Weights) -> None:
        self._has_initial_weights = False
        _fill(self._parameters, weights.parameters)
        _fill(self._buffers(), weights.buffers)


def _validated(module: object) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory gave a {type(module).__name__}, not a module.")
    tensors = [*module.parameters(), *module.buffers()]
    if any(t.dtype == torch.bfloat16 or t.is_complex() or not t.is_cpu for t in tensors):
        raise InputError("The model must be on the CPU, and hold no bfloat16 or complex values.")
    return module


def _usable(name: str) -> torch.device:
    """Return the device to run on. With a cluster, only the workers need to have the GPU."""
    device = torch.device(name)
    count = torch.cuda.device_count()
    if device.type == "cpu" or (device.index or 0) < count:
        return device
    if workers.current_cluster():
        return torch.device("cpu")
    raise InputError(f"The local file asks for device {name!r}, and PyTorch finds {count} GPUs.")


def _flatten(tensors: Sequence[torch.Tensor], element: type[np.floating]) -> Array:
    parts = [tensor.numpy(force=True).ravel() for tensor in tensors]
    return np.concatenate([np.zeros(0, element), *parts], dtype=element)


def _fill(tensors: Sequence[torch.Tensor], flat: Array) -> None:
    at = 0
    for tensor in tensors:
        part = flat[at : at + tensor.numel()].reshape(tensor.shape)
        part = part if tensor.is_floating_point() else part.round()
        if tensor.is_cpu:
            tensor.detach().numpy()[...] = part
        else:
            tensor.detach().copy_(torch.tensor(part))
        at += tensor.numel()
