"""By instances, the source draws its rows as often as makes them like the target's.

1. The target adds up its rows' values and their squares, in the source's units and each row's
   clipped, and sends that with Gaussian noise.
2. The source weights a row by exp(theta . values), with the theta at which its own means are those
   (Hainmueller, "Entropy Balancing", 2012). A penalty on theta keeps enough of the rows in play.

Who learns what. The source learns those noisy means. Encryption could hide no more, as the weights
give the means away.
"""

from math import sqrt

import numpy as np
from scipy.special import logsumexp, softmax

from hanse.core.arrays import Doubles
from hanse.core.compact import Compact, Matrix
from hanse.core.errors import InputError
from hanse.events import Spent
from hanse.jobs.transfer.report import Weighted
from hanse.jobs.transfer.settings import MIN_ROWS, Instances, Transfer
from hanse.kind import RoleContext
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.preparation.settings import Unprotected
from hanse.privacy import account, noise
from hanse.privacy.accountant import Release

DELTA = 1e-6
"""The noise on the target's means has this delta. The job gives only its epsilon."""
_WEIGHT_OF_COUNT = 0.25
"""The count of rows has noise too. At this fraction of a row's length, it adds 3% of noise."""


class Moments(Message, frozen=True):
    """The target sends the mean of each shared input and of its square."""

    values: Doubles


def send_moments(
    context: RoleContext, source: Channel, job: Transfer, settings: Instances, inputs: Matrix
) -> None:
    """Send the target's means, with noise unless the job has no protection."""
    if len(inputs) < MIN_ROWS:
        raise InputError(
            f"By instances the target needs {MIN_ROWS} rows, with labels or without, and it has "
            f'{len(inputs)}. Set method.kind = "parameters".'
        )
    values = _MomentFeatures(inputs)
    clip = values.clip
    weight = values.clip * _WEIGHT_OF_COUNT
    total = np.append(values.weighted_sum(np.ones(len(inputs))), weight * len(inputs))
    if not isinstance(job.protection, Unprotected):
        plan = "moments", Release(1)
        budget = account.Account(
            context.folder, lambda: account.plan(settings.epsilon, DELTA, {}, plan)
        )
        exact = total
        sensitivity = sqrt(clip**2 + weight**2)
        total = budget.once(
            "moments",
            0,
            lambda one: exact + noise.gaussian(one.multiplier * sensitivity, len(exact)),
        )
        context.emit(Spent(budget.epsilon(), DELTA))
    sums, count = np.split(total, [values.width])
    # Version 0.1 stored no count.
    rows = count[0] / weight if len(count) else len(inputs)
    source.send(Moments(sums / max(rows, MIN_ROWS)))


def sampling_weights(
    context: RoleContext, target: Channel, settings: Instances, inputs: Matrix
) -> Doubles:
    """Give the chance of drawing each of the source's rows."""
    values = _MomentFeatures(inputs)
    wanted = target.receive(Moments).values
    valid = len(wanted) == values.width and (np.abs(wanted) < 1e9).all()
    target.require(valid, "its statistics are impossible")
    for penalty in 2.0 ** np.arange(-4, 40):
        found = _tilted(values, wanted, penalty)
        effective_rows = 1 / float(found @ found)
        if effective_rows >= min(settings.keep, 0.999) * len(inputs):
            break
    context.emit(Weighted(round(effective_rows), len(inputs)))
    return found


def _tilted(values: "_MomentFeatures", wanted: Doubles, penalty: float) -> Doubles:
    """Solve the dual of entropy balancing with this penalty, and give the rows' weights."""
    from scipy.optimize import minimize

    def dual(theta: Doubles) -> tuple[float, Doubles]:
        logs = values.times(theta) - wanted @ theta
        gradient = values.weighted_sum(softmax(logs)) - wanted + penalty * theta
        return logsumexp(logs) + penalty * theta @ theta / 2, gradient

    theta = minimize(dual, np.zeros(len(wanted)), jac=True, method="L-BFGS-B").x
    return np.asarray(softmax(values.times(theta)))


class _MomentFeatures:
    """This holds each row's values x, and (x^2 - 1) / 2, together cut to the length `clip`.

    The ones are kept apart from the rest, so that a table of many categories stays sparse.
    """

    def __init__(self, inputs: Matrix) -> None:
        if isinstance(inputs, Compact):
            plain = inputs.as_sparse().astype(np.float64)
            plain.data = plain.data.clip(-3, 3)
        else:
            plain = inputs[:].reshape(len(inputs), -1).astype(np.float64).clip(-3, 3)
        self._plain = plain
        self._squares = plain * plain
        self.width = 2 * plain.shape[1]
        # The clip is half again as long as a usual row.
        self.clip = 1.5 * sqrt(1.5 * plain.shape[1])
        # A row's length follows from x^2 + ((x^2 - 1) / 2)^2 = ((x^2 + 1) / 2)^2.
        powers = (self._squares * self._squares + 2 * self._squares).sum(axis=1)
        lengths = np.sqrt(powers + plain.shape[1]) / 2
        self._scales = self.clip / lengths.clip(min=self.clip)

    def times(self, theta: Doubles) -> Doubles:
        """Give each row's product with a vector."""
        of_plain, of_squares = np.split(theta, 2)
        whole = self._plain @ of_plain + (self._squares @ of_squares - of_squares.sum()) / 2
        return np.asarray(self._scales * whole)

    def weighted_sum(self, weights: Doubles) -> Doubles:
        scaled = weights * self._scales
        return np.concatenate([scaled @ self._plain, (scaled @ self._squares - scaled.sum()) / 2])
