"""Each row's own gradient in a PyTorch module, and which modules have no such thing."""

from collections.abc import Callable, Iterator
from functools import reduce

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from hanse.core.errors import InputError

_MOST_VALUES = 2**23  # of gradients at once

_MOST_ROWS = 128
_PLAIN = nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.MaxPool2d, nn.Flatten, nn.Dropout

Gradients = dict[str, Tensor]


class RowGradients:
    """The module sees one row at a time, with copies of its buffers. So whatever its code does with
    a batch or a buffer, no row has a part in another's gradient."""

    def __init__(self, module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._module, self._loss, self._vectorised = module, loss, True

    def clipped_sum(self, inputs: Tensor, targets: Tensor, clip: float) -> Tensor:
        if _is_plain(self._module):
            batches = zip(*(torch.split(t, _MOST_ROWS) for t in (inputs, targets)), strict=True)
            return reduce(
                torch.add, (self._by_layer(rows, labels, clip) for rows, labels in batches)
            )
        own = {n: p.detach() for n, p in self._module.named_parameters() if p.requires_grad}
        total = {name: p.new_zeros(p.numel()) for name, p in own.items()}
        for gradients in self._each(own, inputs, targets):
            flat = {name: part.reshape(len(part), -1) for name, part in gradients.items()}
            lengths = torch.stack([part.norm(dim=1) for part in flat.values()]).norm(dim=0)
            if not (finite := lengths.isfinite()).all():
                flat, lengths = {name: part[finite] for name, part in flat.items()}, lengths[finite]
            factors = _factors(lengths, clip)
            for name, part in flat.items():
                total[name] += factors.to(part) @ part
        return torch.cat(list(total.values()))

    def _by_layer(self, inputs: Tensor, targets: Tensor, clip: float) -> Tensor:
        """Goodfellow (2015): a dense layer's gradient for a row is the outer product of its input
        and of the slope at its output. So its length is known without forming it."""
        trained = []
        for layer in self._module.children():
            if isinstance(layer, nn.Conv2d):  # in which order it and its pooling are twice as fast
                inputs = inputs.to(memory_format=torch.channels_last)
            outputs = layer(inputs)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                trained.append((layer, inputs.detach(), outputs))
            inputs = outputs
        layers, before, after = zip(*trained, strict=True)
        slopes = torch.autograd.grad(vmap(self._loss)(inputs[:, None], targets).sum(), after)
        pairs = [pair for one in zip(layers, before, slopes, strict=True) for pair in _outer(*one)]
        lengths = torch.stack([a.norm(dim=1) * b.norm(dim=1) for a, b in pairs]).norm(dim=0)
        rows = slice(None) if (finite := lengths.isfinite()).all() else finite
        factors = _factors(lengths[rows], clip)[:, None]
        return torch.cat([((factors * a[rows]).T @ b[rows]).ravel() for a, b in pairs])

    def _each(self, own: Gradients, inputs: Tensor, targets: Tensor) -> Iterator[Gradients]:
        rows = max(1, _MOST_VALUES // sum(map(torch.numel, own.values())))
        together = vmap(grad(self._of_one), (None, 0, 0), randomness="different")
        for some, labels in zip(torch.split(inputs, rows), torch.split(targets, rows), strict=True):
            if self._vectorised:
                try:
                    yield together(own, some, labels)
                    continue
                except (RuntimeError, NotImplementedError):  # as recurrent layers do
                    self._vectorised = False
            yield from (self._alone(own, *pair) for pair in zip(some, labels, strict=True))

    def _alone(self, own: Gradients, row: Tensor, target: Tensor) -> Gradients:
        leaves = {name: part.detach().requires_grad_() for name, part in own.items()}
        loss = self._of_one(leaves, row, target)
        parts = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        return {name: part[None] for name, part in zip(leaves, parts, strict=True)}

    def _of_one(self, parameters: Gradients, row: Tensor, target: Tensor) -> Tensor:
        buffers = {name: buffer.clone() for name, buffer in self._module.named_buffers()}
        return self._loss(functional_call(self._module, (parameters, buffers), row[None]), target)


def _is_plain(module: nn.Module) -> bool:
    """Whether it is a chain of layers that are known to take each row alone."""
    layers = list(module.children())
    trained = (layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d))
    in_order = [id(p) for layer in trained for p in (layer.weight, layer.bias)]
    return (
        type(module) is nn.Sequential
        and len(layers) == len(module)
        and all(type(layer) in _PLAIN and not getattr(layer, "inplace", False) for layer in layers)
        and not any(one._forward_hooks or one._forward_pre_hooks for one in module.modules())
        and [id(p) for p in module.parameters() if p.requires_grad] == in_order
        and all(map(_is_usual, layers))
    )


def _is_usual(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        keys = layer.groups, layer.dilation, layer.padding_mode, type(layer.padding)
        return keys == (1, (1, 1), "zeros", tuple)
    return not isinstance(layer, nn.Flatten) or (layer.start_dim, layer.end_dim) == (1, -1)


def _outer(layer: nn.Module, inputs: Tensor, slopes: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For its weight and its bias, two factors whose outer product is each row's gradient."""
    ones = inputs.new_ones(len(inputs), 1)
    if isinstance(layer, nn.Conv2d):
        (height, width), (down, across) = layer.kernel_size, layer.stride
        padded = functional.pad(inputs, [int(layer.padding[at]) for at in (1, 1, 0, 0)])
        windows = padded.contiguous().unfold(2, height, down).unfold(3, width, across)
        patches = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
        inputs, slopes = patches.mT, slopes.flatten(2).mT
    if inputs.dim() == 2:
        return [(slopes, inputs), (ones, slopes)]
    inputs, slopes = inputs.flatten(1, -2), slopes.flatten(1, -2)
    return [(ones, (slopes.mT @ inputs).flatten(1)), (ones, slopes.sum(dim=1))]


def _factors(lengths: Tensor, clip: float) -> Tensor:
    return clip / (lengths * (1 + 1e-5)).clamp(min=clip)  # with room for rounding


def check_layers(module: nn.Module, by_row: bool) -> None:
    for name, layer in module.named_modules():
        said = f"The layer {name!r} of the model, {type(layer).__name__},"
        if by_row and isinstance(layer, nn.modules.batchnorm._BatchNorm):
            raise InputError(
                f"{said} mixes the rows of a batch, so no clip can bound one of them. "
                "Use nn.GroupNorm or nn.LayerNorm in its place."
            )
        if getattr(layer, "track_running_stats", False):
            raise InputError(
                f"{said} keeps statistics of the rows, which would have no noise. Give it "
                "track_running_stats=False, or use nn.GroupNorm or nn.LayerNorm in its place."
            )


def check_apart(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    rows = torch.randn(3, *shape, dtype=dtype, generator=torch.Generator())
    first, second, third = rows.to(next(module.parameters()).device)
    module.eval()
    with torch.no_grad():
        beside = [module(torch.stack([other, first, other]))[1] for other in (second, third)]
    if not torch.allclose(beside[0], beside[1], atol=1e-5, equal_nan=True):
        raise InputError(
            "The model's output for a row depends on the other rows of its batch. Make it treat "
            "each alone: an attention or recurrent layer may need batch_first=True."
        )
