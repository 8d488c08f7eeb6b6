"""Each row's own gradient in a PyTorch module, and which modules have no such thing."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from hanse.errors import InputError

_MOST_VALUES = 2**23  # of gradients at once

Gradients = dict[str, Tensor]


class RowGradients:
    """The module sees one row at a time, with copies of its buffers. So whatever its code does with
    a batch or a buffer, no row has a part in another's gradient."""

    def __init__(self, module: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._module, self._loss, self._vectorised = module, loss, True

    def clipped_sum(self, inputs: Tensor, targets: Tensor, clip: float) -> Tensor:
        own = {n: p.detach() for n, p in self._module.named_parameters() if p.requires_grad}
        total = {name: torch.zeros(p.numel(), dtype=p.dtype) for name, p in own.items()}
        for gradients in self._each(own, inputs, targets):
            flat = {name: part.reshape(len(part), -1) for name, part in gradients.items()}
            lengths = torch.stack([part.norm(dim=1) for part in flat.values()]).norm(dim=0)
            if not (finite := lengths.isfinite()).all():
                flat, lengths = {name: part[finite] for name, part in flat.items()}, lengths[finite]
            factors = clip / (lengths * (1 + 1e-5)).clamp(min=clip)  # with room for rounding
            for name, part in flat.items():
                total[name] += factors.to(part) @ part
        return torch.cat(list(total.values()))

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


def check(module: nn.Module, by_row: bool, shape: tuple[int, ...], dtype: torch.dtype) -> None:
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
    first, second, third = torch.randn(3, *shape, dtype=dtype, generator=torch.Generator())
    module.eval()
    with torch.no_grad():
        beside = [module(torch.stack([other, first, other]))[1] for other in (second, third)]
    if by_row and not torch.allclose(beside[0], beside[1], atol=1e-5, equal_nan=True):
        raise InputError(
            "The model's output for a row depends on the other rows of its batch. Make it treat "
            "each alone: an attention or recurrent layer may need batch_first=True."
        )
