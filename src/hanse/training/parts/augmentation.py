"""What a strategy does to a member's batches. None of it needs a learner's help."""

from collections.abc import Iterable, Iterator

import numpy as np

from hanse.core.arrays import Floats
from hanse.models.learner import Batch
from hanse.training.parts.strategies import FedAvg
from hanse.training.trainer import Dataset


def augmented(
    batches: Iterable[Batch], dataset: Dataset, keys: FedAvg, seed: int
) -> Iterator[Batch]:
    random = np.random.default_rng([seed, 1])
    if keys.balance:  # drawing each class as often weighs each class the same
        weights = 1 / np.bincount(dataset.targets)[dataset.targets]
        ladder = weights.cumsum() / weights.sum()
    for batch in batches:
        (inputs, targets), rows = batch, len(batch[1])
        if keys.balance:
            drawn = np.searchsorted(ladder[:-1], random.random(rows))
            inputs, targets = dataset.batch(drawn)
        if keys.shift:
            inputs = _shifted(inputs, keys.shift, random)
        if keys.flip:
            inputs = np.where(random.random((rows, 1, 1, 1)) < 0.5, inputs[..., ::-1], inputs)
        if keys.mixup:
            inputs = _mixed(inputs, keys.mixup, random)
        yield inputs, targets


def _shifted(images: Floats, most: int, random: np.random.Generator) -> Floats:
    """The pixels of an edge fill what is left empty."""
    padded = np.pad(images, [(0, 0), (0, 0), (most, most), (most, most)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[2:], (2, 3))
    down, across = random.integers(2 * most + 1, size=(2, len(images)))
    return np.asarray(windows[np.arange(len(images)), :, down, across])


def _mixed(inputs: Floats, alpha: float, random: np.random.Generator) -> Floats:
    """Zhang et al., "mixup" (2018), blend two rows and their labels by Beta(alpha, alpha). Our
    losses are linear in the label, so Beta(alpha + 1, alpha) with the first label is the same."""
    share = random.beta(alpha + 1, alpha, (len(inputs), *[1] * (inputs.ndim - 1)))
    return np.asarray(share * inputs + (1 - share) * random.permutation(inputs), np.float32)
