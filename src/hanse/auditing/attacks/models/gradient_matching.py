"""Gradient inversion, which optimises made-up rows until their gradient is the one that was sent.

Sources. Zhu et al., "Deep Leakage from Gradients" (2019), match it in squared distance by L-BFGS.
Geiping et al., "Inverting Gradients" (2020), match only its direction by Adam, and prefer smooth
images. Both are tried, and the closer match is the guess. Labels are read first, as in Zhao et al.,
"iDLG" (2020): the last bias has the gradient mean(prediction - label).
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor

from hanse import tasks
from hanse.auditing.attacks.knowledge import ObservedUpdate, PublicKnowledge
from hanse.auditing.attacks.models.network import AttackedModule
from hanse.core.arrays import Array, Floats

MAX_ROWS = 10
"""At most this many rows are made up for one update, to bound the time."""
_STEPS = 120
_STARTS = 4
# These two are cosine distances. A match is restarted only while it lies between them.
_CLOSE = 1e-3
_HOPELESS = 0.5
_SMOOTHNESS = 0.003
"""This weights the total variation of an image against the cosine distance."""

Gradient = Callable[[Tensor], Sequence[Tensor]]


def applies(public: PublicKnowledge) -> bool:
    """Say whether the model can be differentiated by its inputs, as this attack needs."""
    return AttackedModule(public, public.learner.initial()).follows_inputs()


def guess(public: PublicKnowledge, update: ObservedUpdate) -> tuple[Floats, Array]:
    """Return the rows that best explain an update, and their labels."""
    shape = (min(update.rows, MAX_ROWS), *public.schema.shape)
    generator = torch.Generator().manual_seed(update.step)
    starts = 0.3 * torch.randn(_STARTS, *shape, generator=generator)
    labels = _labels(public, update, starts[0].numpy())
    network = AttackedModule(public, update.start)
    targets = torch.from_numpy(labels)
    parts = torch.split(torch.tensor(update.gradient), list(map(torch.numel, network.parameters)))
    sent = [part.view_as(one).to(one) for part, one in zip(parts, network.parameters, strict=True)]

    def gradient(rows: Tensor) -> Sequence[Tensor]:
        return network.gradient(rows, targets)

    def miss(rows: Tensor) -> float:
        return float(_cosine_distance(gradient(rows), sent).detach().nan_to_num(2))

    best = _by_direction(public, starts[0], gradient, sent)
    if miss(best) > _CLOSE:
        best = min(best, _by_distance(starts[0], gradient, sent), key=miss)
    if update.rows == 1:
        # The search can end in a local minimum, so try it from other starts.
        for start in starts[1:]:
            if _CLOSE < miss(best) < _HOPELESS:
                best = min(best, _by_direction(public, start, gradient, sent), key=miss)
    return best.nan_to_num().numpy(), labels


def _labels(public: PublicKnowledge, update: ObservedUpdate, rows: Floats) -> Array:
    """Infer the labels from the gradient of the last bias.

    That takes the true rows' mean prediction. Early in training, a model predicts much the same for
    made-up rows, so those stand in.
    """
    task = tasks.named(public.schema.task)
    outputs = public.learner.predict(update.start, rows)
    place = AttackedModule(public, update.start).last_bias()
    bias = update.gradient[place or slice(0)][-outputs.shape[1] :]
    bias = bias if len(bias) == outputs.shape[1] else np.zeros(outputs.shape[1])
    if not task.has_classes:
        return np.full(len(rows), outputs.mean() - bias[0], np.float32)
    if task.has_positive_class:
        shares = np.array([1, 0]) + np.array([-1, 1]) * (expit(outputs).mean() - bias[0])
    else:
        shares = softmax(outputs, axis=1).mean(axis=0) - bias
    # Each row goes to the class that is furthest short of its share.
    shortfalls = shares * len(rows) - np.arange(len(rows))[:, None]
    return np.argsort(-shortfalls, axis=None)[: len(rows)] % len(shares)


def _by_direction(
    public: PublicKnowledge, start: Tensor, gradient: Gradient, sent: Sequence[Tensor]
) -> Tensor:
    """Match the gradient's direction by Adam, as Geiping et al. do."""
    rows = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([rows], lr=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        loss = _cosine_distance(gradient(rows), sent)
        if public.schema.image:
            edges = (rows.diff(dim=side).abs().sum() for side in (-1, -2))
            loss = loss + _SMOOTHNESS * sum(edges) / rows.numel()
        (rows.grad,) = torch.autograd.grad(loss, rows)
        optimiser.step()
        schedule.step()
        if public.schema.image:
            rows.detach().clamp_(*map(torch.from_numpy, public.pixel_range()))
    return rows.detach()


def _by_distance(start: Tensor, gradient: Gradient, sent: Sequence[Tensor]) -> Tensor:
    """Match the gradient in squared distance by L-BFGS, as Zhu et al. do."""
    rows = start.clone().requires_grad_()
    scale = 1e3 / _dot(sent, sent).clamp(min=1e-30)

    def distance() -> Tensor:
        gaps = [own - theirs for own, theirs in zip(gradient(rows), sent, strict=True)]
        loss = _dot(gaps, gaps) * scale
        (rows.grad,) = torch.autograd.grad(loss, rows)
        return loss.detach()

    optimiser = torch.optim.LBFGS([rows], max_iter=_STEPS // 2, line_search_fn="strong_wolfe")
    optimiser.step(distance)  # type: ignore[no-untyped-call]
    return rows.detach()


def _cosine_distance(own: Sequence[Tensor], sent: Sequence[Tensor]) -> Tensor:
    return 1 - _dot(own, sent) / (_dot(own, own) * _dot(sent, sent)).clamp(min=1e-30).sqrt()


def _dot(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    return torch.stack([a.flatten() @ b.flatten() for a, b in zip(left, right, strict=True)]).sum()
