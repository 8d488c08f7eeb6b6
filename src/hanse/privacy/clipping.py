"""Bounding what one unit adds: a row to a step of SGD, or a party to a round."""

from collections.abc import Callable
from math import exp, sqrt

import numpy as np

from hanse.core.arrays import Doubles, Floats, Integers
from hanse.models.optimizers import OptimizerConfig
from hanse.privacy import noise
from hanse.privacy.accountant import Release

FIRST_CLIP = 1.0
_VOTE = 0.1  # of a party's squared length
_PACE = 0.3


def dp_sgd(
    parameters: Floats,
    clipped_sum: Callable[[Floats, Integers], Floats],
    rows: int,
    public_rows: int,
    release: Release,
    clip: float,
    descent: OptimizerConfig,
) -> Floats:
    """Abadi et al., "Deep Learning with Differential Privacy" (2016).

    An empty batch still takes its noise, and every sum is divided by the expected size of a batch:
    the true size would tell who is in it. That is reckoned from a count of rows that has noise.
    """
    for _ in range(release.steps):
        total = noise.gaussian(release.multiplier * clip, len(parameters))
        if len(batch := noise.sample(rows, release.rate)):
            total += clipped_sum(parameters, batch)
        step = total / (release.rate * public_rows) + descent.weight_decay * parameters
        step += 0 if descent.offset is None else descent.offset
        step *= 1 if descent.frozen is None else ~descent.frozen
        parameters = (parameters - descent.learning_rate * step).astype(np.float32)
    return parameters


def clip_update(update: Floats, clip: float, adaptive: bool) -> Doubles:
    """In units of the clip, and no longer than 1. To refuse one that has diverged would be to tell
    of it, so that counts as none. With an adaptive clip, a vote on it comes last."""
    change = update.astype(np.float64) if np.isfinite(update).all() else np.zeros(len(update))
    length = float(np.linalg.norm(change))
    change /= max(length, clip)
    if not adaptive:
        return change
    return np.append(change * sqrt(1 - _VOTE), sqrt(_VOTE) * (1 if length > clip else -1))


def rescale_mean(mean: Doubles, clip: float, adaptive: bool) -> tuple[Doubles, float]:
    """The mean update and the next clip, which follows the median length as in Andrew et al.,
    "Differentially Private Learning with Adaptive Clipping" (2021)."""
    if not adaptive:
        return mean * clip, clip
    vote = float(np.clip(mean[-1] / sqrt(_VOTE), -1, 1))
    return mean[:-1] * clip / sqrt(1 - _VOTE), min(max(clip * exp(_PACE * vote / 2), 1e-9), 1e9)
