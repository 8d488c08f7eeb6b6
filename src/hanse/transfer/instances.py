"""Transfer by instances: the source draws its rows as often as makes them like the target's.

1. The target adds up its rows' values and their squares, in the source's units and each row's
   clipped, and sends that with Gaussian noise.
2. The source weights a row by exp(theta . values), with the theta at which its own means are those
   (Hainmueller, "Entropy Balancing", 2012). A penalty on theta keeps enough of the rows in play.

Who learns what. The source: those noisy means. Encryption
could hide no more, as the weights give the means away.
"""

from math import sqrt

import numpy as np
from scipy.special import logsumexp, softmax

from hanse.arrays import Doubles, Floats
from hanse.common.settings import Unprotected
from hanse.errors import InputError
from hanse.events import Spent, Weighted
from hanse.kind import Site
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.privacy import account, noise
from hanse.privacy.accountant import Release
from hanse.transfer.settings import MIN_ROWS, Instances, Transfer

DELTA = 1e-6
_WEIGHT_OF_COUNT = 0.25  # of a row's length: the count of rows has noise too, for 3% more of it


class Moments(Message, frozen=True):
    values: Doubles


def describe(site: Site, source: Channel, job: Transfer, keys: Instances, inputs: Floats) -> None:
    """The target's side."""
    if len(inputs) < MIN_ROWS:
        raise InputError(
            f"By instances the target needs {MIN_ROWS} rows, with labels or without, and it has "
            f'{len(inputs)}. Set method.kind = "parameters".'
        )
    clip = _clip(inputs)
    weight = clip * _WEIGHT_OF_COUNT
    total = np.append(_described(inputs).sum(axis=0), weight * len(inputs))
    if not isinstance(job.protection, Unprotected):
        plan = "moments", Release(1)
        own = account.Account(site.folder, lambda: account.plan(keys.epsilon, DELTA, {}, plan))
        exact, reach = total, sqrt(clip**2 + weight**2)
        total = own.once(
            "moments", 0, lambda one: exact + noise.gaussian(one.multiplier * reach, len(exact))
        )
        site.emit(Spent(own.epsilon(), DELTA))
    sums, count = np.split(total, [2 * inputs[0].size])
    rows = count[0] / weight if len(count) else len(inputs)  # version 0.1 stored no count
    source.send(Moments(sums / max(rows, MIN_ROWS)))


def chances(site: Site, target: Channel, keys: Instances, inputs: Floats) -> Doubles:
    """The source's side."""
    values, wanted = _described(inputs), target.receive(Moments).values
    sound = len(wanted) == values.shape[1] and (np.abs(wanted) < 1e9).all()
    target.require(sound, "its statistics are impossible")
    for penalty in 2.0 ** np.arange(-4, 40):
        found = _tilted(values - wanted, penalty)
        if (worth := 1 / float(found @ found)) >= min(keys.keep, 0.999) * len(values):
            break
    site.emit(Weighted(round(worth), len(values)))
    return found


def _tilted(gaps: Doubles, penalty: float) -> Doubles:
    from scipy.optimize import minimize

    def dual(theta: Doubles) -> tuple[float, Doubles]:
        logs = gaps @ theta
        return logsumexp(logs) + penalty * theta @ theta / 2, softmax(logs) @ gaps + penalty * theta

    theta = minimize(dual, np.zeros(gaps.shape[1]), jac=True, method="L-BFGS-B").x
    return np.asarray(softmax(gaps @ theta))


def _described(inputs: Floats) -> Doubles:
    plain = inputs.reshape(len(inputs), -1).astype(np.float64).clip(-3, 3)
    values, clip = np.hstack([plain, (plain**2 - 1) / 2]), _clip(inputs)
    return np.asarray(values * clip / np.linalg.norm(values, axis=1, keepdims=True).clip(min=clip))


def _clip(inputs: Floats) -> float:
    """Half again as long as a usual row's."""
    return 1.5 * sqrt(1.5 * inputs[0].size)
