"""Per-sample gradients of a PyTorch module, for DP-SGD, and checks that a module has them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional

from hanse.core.arrays import Floats
from hanse.core.errors import InputError
from hanse.models.learner import CLIP_MARGIN

_MOST_VALUES = 2**23  # Rows' gradients are formed in groups of up to 32 MB of 32-bit floats.
_MOST_ROWS = 128  # This bounds the memory of the layers' inputs that `_by_layer` keeps.
_PLAIN_LAYERS = nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.MaxPool2d, nn.Flatten, nn.Dropout

Gradients = dict[str, Tensor]


class RowGradients:
    """Computes and clips the gradient of each row of a batch.

    The module sees one row at a time, with copies of its buffers. So whatever its code does with
    a batch or a buffer, no row has a part in another's gradient.
    """

    def __init__(self, module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._module = module
        self._loss = loss
        self._vectorised = True

    def clipped_sum(self, inputs: Tensor, targets: Tensor, clip: float) -> Tensor:
        """Sum the rows' gradients, each clipped to that norm, into one flat vector."""
        if _is_plain(self._module):
            batches = zip(*(torch.split(t, _MOST_ROWS) for t in (inputs, targets)), strict=True)
            return reduce(
                torch.add, (self._by_layer(rows, labels, clip) for rows, labels in batches)
            )
        parameters = {n: p.detach() for n, p in self._module.named_parameters() if p.requires_grad}
        total = {name: p.new_zeros(p.numel()) for name, p in parameters.items()}
        for gradients in self._row_gradients(parameters, inputs, targets):
            flat = {name: part.reshape(len(part), -1) for name, part in gradients.items()}
            norms = torch.stack([part.norm(dim=1) for part in flat.values()]).norm(dim=0)
            finite = norms.isfinite()
            if not finite.all():
                flat = {name: part[finite] for name, part in flat.items()}
                norms = norms[finite]
            factors = _clip_factors(norms, clip)
            for name, part in flat.items():
                total[name] += factors.to(part) @ part
        return torch.cat(list(total.values()))

    def _by_layer(self, inputs: Tensor, targets: Tensor, clip: float) -> Tensor:
        """Clip and sum the rows' gradients without forming them, as in Goodfellow (2015).

        A dense layer's gradient for a row is the outer product of its input and of the slope at
        its output, so its norm follows from theirs.
        """
        trained = []
        for layer in self._module.children():
            if isinstance(layer, nn.Conv2d):
                # With channels last, a convolution and its pooling are twice as fast.
                inputs = inputs.to(memory_format=torch.channels_last)
            outputs = layer(inputs)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                trained.append((layer, inputs.detach(), outputs))
            inputs = outputs
        layers, before, after = zip(*trained, strict=True)
        slopes = torch.autograd.grad(vmap(self._loss)(inputs[:, None], targets).sum(), after)
        pairs = [
            pair
            for one in zip(layers, before, slopes, strict=True)
            for pair in _outer_factors(*one)
        ]
        norms = torch.stack([a.norm(dim=1) * b.norm(dim=1) for a, b in pairs]).norm(dim=0)
        finite = norms.isfinite()
        rows = slice(None) if finite.all() else finite
        factors = _clip_factors(norms[rows], clip)[:, None]
        return torch.cat([((factors * a[rows]).T @ b[rows]).ravel() for a, b in pairs])

    def _row_gradients(
        self, parameters: Gradients, inputs: Tensor, targets: Tensor
    ) -> Iterator[Gradients]:
        rows = max(1, _MOST_VALUES // sum(map(torch.numel, parameters.values())))
        together = vmap(grad(self._row_loss), (None, 0, 0), randomness="different")
        for some, labels in zip(torch.split(inputs, rows), torch.split(targets, rows), strict=True):
            if self._vectorised:
                try:
                    yield together(parameters, some, labels)
                    continue
                except (RuntimeError, NotImplementedError):  # Recurrent layers raise these.
                    self._vectorised = False
            yield from (
                self._by_autograd(parameters, *pair) for pair in zip(some, labels, strict=True)
            )

    def _by_autograd(self, parameters: Gradients, row: Tensor, target: Tensor) -> Gradients:
        leaves = {name: part.detach().requires_grad_() for name, part in parameters.items()}
        loss = self._row_loss(leaves, row, target)
        parts = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        return {name: part[None] for name, part in zip(leaves, parts, strict=True)}

    def _row_loss(self, parameters: Gradients, row: Tensor, target: Tensor) -> Tensor:
        buffers = {name: buffer.clone() for name, buffer in self._module.named_buffers()}
        return self._loss(functional_call(self._module, (parameters, buffers), row[None]), target)


def clipped_one_by_one(
    losses: Iterable[Tensor], parameters: Sequence[Tensor], clip: float
) -> Floats:
    """Sum the gradients of some rows' losses, each clipped to that norm, for any kind of input."""
    total = parameters[0].new_zeros(sum(map(torch.numel, parameters)))
    for loss in losses:
        parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
        gradient = torch.cat([part.ravel() for part in parts])
        norm = gradient.norm()
        if norm.isfinite():
            total += gradient * (clip / max(norm.item() * CLIP_MARGIN, clip))
    return total.numpy(force=True)


def _is_plain(module: nn.Module) -> bool:
    """Say whether the module is a chain of layers that are known to take each row alone."""
    layers = list(module.children())
    trained = (layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d))
    in_order = [id(p) for layer in trained for p in (layer.weight, layer.bias)]
    return (
        type(module) is nn.Sequential
        and len(layers) == len(module)
        and all(
            type(layer) in _PLAIN_LAYERS and not getattr(layer, "inplace", False)
            for layer in layers
        )
        and not any(one._forward_hooks or one._forward_pre_hooks for one in module.modules())
        and [id(p) for p in module.parameters() if p.requires_grad] == in_order
        and all(map(_has_plain_options, layers))
    )


def _has_plain_options(layer: nn.Module) -> bool:
    if isinstance(layer, nn.Conv2d):
        keys = layer.groups, layer.dilation, layer.padding_mode, type(layer.padding)
        return keys == (1, (1, 1), "zeros", tuple)
    return not isinstance(layer, nn.Flatten) or (layer.start_dim, layer.end_dim) == (1, -1)


def _outer_factors(layer: nn.Module, inputs: Tensor, slopes: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return, for the weight and the bias, two factors whose outer product is a row's gradient."""
    ones = inputs.new_ones(len(inputs), 1)
    if isinstance(layer, nn.Conv2d):
        height, width = layer.kernel_size
        down, across = layer.stride
        padded = functional.pad(inputs, [int(layer.padding[at]) for at in (1, 1, 0, 0)])
        windows = padded.contiguous().unfold(2, height, down).unfold(3, width, across)
        patches = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
        inputs, slopes = patches.mT, slopes.flatten(2).mT
    if inputs.dim() == 2:
        return [(slopes, inputs), (ones, slopes)]
    inputs, slopes = inputs.flatten(1, -2), slopes.flatten(1, -2)
    return [(ones, (slopes.mT @ inputs).flatten(1)), (ones, slopes.sum(dim=1))]


def _clip_factors(norms: Tensor, clip: float) -> Tensor:
    return clip / (norms * CLIP_MARGIN).clamp(min=clip)


def check_layers(module: nn.Module, by_row: bool) -> None:
    """Refuse layers that would defeat the noise. `by_row` says that the noise is for rows."""
    for name, layer in module.named_modules():
        subject = f"The layer {name!r} of the model, {type(layer).__name__},"
        if by_row and isinstance(layer, nn.modules.batchnorm._BatchNorm):
            raise InputError(
                f"{subject} mixes the rows of a batch, so no clip can bound one of them. "
                "Use nn.GroupNorm or nn.LayerNorm in its place."
            )
        if getattr(layer, "track_running_stats", False):
            raise InputError(
                f"{subject} keeps statistics of the rows, which would have no noise. Give it "
                "track_running_stats=False, or use nn.GroupNorm or nn.LayerNorm in its place."
            )


def check_rows_independent(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Refuse a module whose output for a row changes with the other rows of its batch."""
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
