"""Clipping, which bounds what one unit adds: a row in DP-SGD, or a party's update in DP-FedAvg."""

from collections.abc import Callable
from math import exp, sqrt

import numpy as np

from hanse.core.arrays import Doubles, Floats, Integers
from hanse.models.optimizers import OptimizerConfig
from hanse.privacy import noise
from hanse.privacy.accountant import Release

FIRST_CLIP = 1.0
"""The clipping norm to start from, if the job sets none."""
_VOTE = 0.1
"""The share of a party's squared norm that carries its vote on an adaptive clip."""
_PACE = 0.3
"""The learning rate of an adaptive clip, which moves by a factor of at most e^(_PACE / 2) a
round."""


def dp_sgd(
    parameters: Floats,
    clipped_sum: Callable[[Floats, Integers], Floats],
    rows: int,
    public_rows: int,
    release: Release,
    clip: float,
    descent: OptimizerConfig,
) -> Floats:
    """Take steps of DP-SGD (Abadi et al., "Deep Learning with Differential Privacy", 2016).

    `clipped_sum(parameters, batch)` gives the sum of the batch's gradients, each clipped to `clip`.

    An empty batch still takes its noise, and every sum is divided by the expected size of a batch,
    since the true size would tell who is in it. The expected size comes from `public_rows`, which
    is a noisy count of the rows.
    """
    for _ in range(release.steps):
        total = noise.gaussian(release.multiplier * clip, len(parameters))
        batch = noise.sample(rows, release.rate)
        if len(batch):
            total += clipped_sum(parameters, batch)
        step = total / (release.rate * public_rows) + descent.weight_decay * parameters
        if descent.offset is not None:
            step += descent.offset
        if descent.frozen is not None:
            step *= ~descent.frozen
        parameters = (parameters - descent.learning_rate * step).astype(np.float32)
    return parameters


def clip_update(update: Floats, clip: float, adaptive: bool) -> Doubles:
    """Clip a party's update, and return it in units of `clip`, so that its norm is at most 1.

    An update that has diverged counts as zero, since refusing it would reveal that it diverged.
    With an adaptive clip, a last coordinate is added: a vote on whether the update was longer than
    `clip`.
    """
    change = update.astype(np.float64) if np.isfinite(update).all() else np.zeros(len(update))
    length = float(np.linalg.norm(change))
    change /= max(length, clip)
    if not adaptive:
        return change
    vote = 1 if length > clip else -1
    return np.append(change * sqrt(1 - _VOTE), sqrt(_VOTE) * vote)


def rescale_mean(mean: Doubles, clip: float, adaptive: bool) -> tuple[Doubles, float]:
    """Turn the mean of clipped updates back into the model's units, and return the next clip too.

    An adaptive clip follows the median norm, as in Andrew et al., "Differentially Private Learning
    with Adaptive Clipping" (2021).
    """
    if not adaptive:
        return mean * clip, clip
    vote = float(np.clip(mean[-1] / sqrt(_VOTE), -1, 1))
    next_clip = min(max(clip * exp(_PACE * vote / 2), 1e-9), 1e9)
    return mean[:-1] * clip / sqrt(1 - _VOTE), next_clip
