"""Random draws that nobody can repeat: from the operating system, stretched by AES-256-CTR."""

from math import ceil, exp, log, pi, sqrt

import numpy as np
from scipy.special import ndtri

from hanse.core.arrays import Array, Doubles, Integers
from hanse.crypto import stream

MOST_DEVIATIONS = 12
"""No Gaussian draw lies further out, and a Skellam draw does so less than once in 10^30."""
MOST_SCALES = 37
"""No geometric draw lies further out: it would once in 2^53."""
_LEAST_MEAN = 2**12  # from which the terms of Stirling's series that are left out vanish


def sample(rows: int, rate: float) -> Integers:
    """Poisson sampling: each row is in with that chance, whatever the others do."""
    return np.flatnonzero(_uniform(rows) <= rate)


def batch(rows: int, size: int) -> Integers:
    """So many rows, or else all."""
    return np.argsort(stream.secret_words(rows))[:size]


def respond(labels: Integers, classes: int, epsilon: float) -> Integers:
    """Randomised response: the true class is e^epsilon times as likely as any one other."""
    lied = _uniform(len(labels)) <= chance_of_lying(classes, epsilon)
    return np.where(lied, (stream.secret_words(len(labels)) % classes).astype(np.int64), labels)


def chance_of_lying(classes: int, epsilon: float) -> float:
    """That a response is drawn evenly from all classes."""
    return max(classes / (classes - 1 + exp(epsilon)), 2.0**-40)


def geometric(scale: float, count: int) -> Integers:
    """From 0 up, each e^(1 / scale) times as likely as the next."""
    return np.floor(-scale * np.log(_uniform(count))).astype(np.int64)


def gaussian(deviation: float, count: int) -> Doubles:
    return _gaussian(stream.secret_words(count), deviation)


def keyed_gaussian(key: bytes, deviation: float, count: int) -> Doubles:
    """The same draws for the same secret key, so that repeating a run does not average them
    away."""
    return _gaussian(np.frombuffer(stream.Stream(key).read(8 * count), "<u8"), deviation)


def _gaussian(words: Array, deviation: float) -> Doubles:
    """The sign has a bit of its own, so that both tails are as fine as doubles near zero are."""
    size = ndtri(((words >> 1) + 0.5) / 2**64)
    return np.asarray(np.where(words & 1, size, -size) * deviation)


def skellam(variance: float, count: int) -> Integers:
    """Of at least that variance. Sums of these are Skellam too, which lets parties share noise."""
    mean = max(ceil(variance / 2), _LEAST_MEAN)
    return _above_poisson_mean(mean, count) - _above_poisson_mean(mean, count)


def _above_poisson_mean(mean: int, count: int) -> Integers:
    """Hörmann's transformed rejection (1993). NumPy has it too, but takes no secret generator, and
    its test subtracts numbers that at such means have no digits left."""
    b = 0.931 + 2.53 * sqrt(mean)
    a, height = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
    kept = np.zeros(0)
    while (lacking := count - len(kept)) > 0:
        u, v = _uniform(2 * (lacking + lacking // 6 + 8)).reshape(2, -1)
        margin = np.maximum(np.minimum(u, 1 - u), 2.0**-60)
        steps = np.floor((2 * a / margin + b) * (u - 0.5) + 0.43)
        accepted = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        at = np.flatnonzero(~accepted & (np.abs(steps) < mean / 2))
        drawn = np.log(v[at] * height / (a / margin[at] ** 2 + b))
        accepted[at] = drawn <= _log_poisson(mean, steps[at])
        kept = np.concatenate([kept, steps[accepted][:lacking]])
    return kept.astype(np.int64)


def _log_poisson(mean: int, steps: Doubles) -> Doubles:
    value = mean + steps
    stirling = (log(2 * pi) + np.log(value)) / 2 + 1 / (12 * value) - 1 / (360 * value**3)
    return np.asarray(steps - value * np.log1p(steps / mean) - stirling)


def _uniform(count: int) -> Doubles:
    """Above 0, and up to 1."""
    return np.asarray(((stream.secret_words(count) >> 11) + 1) / 2**53)
