"""Noise on the gradients gives label differential privacy against the feature holders.

Labels enter a ridge regression only through X^T y, in the first gradient. So one release serves the
whole run, and later epochs are exact steps on a problem that is slightly off.

1. The label holder fits its own inputs, from their product with the labels plus noise.
2. It sends the residuals through the encrypted product, and after them more rows that hold noise.
   Each feature holder gives its matrix rows to match, which add that noise to its gradient.

Labels lie within 1 of zero, and inputs within 2^BITS. The noise takes two rows for each input, as a
high and a low digit: the high one alone would leave a gradient's last digits exact.
"""

from math import prod, sqrt

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.core.shifted import Shifted
from hanse.events import Spent
from hanse.jobs.vertical.party import VerticalParty
from hanse.models.ridge import Block, RidgeTargets
from hanse.privacy import account, noise
from hanse.privacy.account import Account
from hanse.privacy.accountant import Release
from hanse.privacy.settings import PrivacyBudget
from hanse.protocols.product.dense import BITS

_OWN_FIT_SHARE = 0.2
"""The label holder's own fit takes this share of the budget, and the gradients the rest."""


class LabelNoise:
    """The label holder adds this noise. `inputs` and `tokens` are sums over the feature holders.

    After a crash the same noise is sent again, but only to the same tokens. Two gradients of
    different inputs with one noise would have an exact difference.
    """

    def __init__(
        self, party: VerticalParty, budget: PrivacyBudget, inputs: int, outputs: int, tokens: int
    ) -> None:
        release = "gradient", Release(1)
        self._account = Account(
            party.context.folder, lambda: account.plan(budget.epsilon, budget.delta, {}, release)
        )
        self._party = party
        self._outputs = outputs
        self._tokens = tokens
        self._multiplier = self._account.plan.releases["gradient"].multiplier
        # One label that changes moves the targets by at most this much.
        self._sensitivity = 2 * sqrt(min(outputs, 2))
        self._holder_multiplier = self._multiplier * sqrt(inputs / (1 - _OWN_FIT_SHARE))
        self._report()

    @property
    def deviation(self) -> float:
        """Give the noise's deviation in a feature holder's gradient, for an input of size 1."""
        return self._holder_multiplier * self._sensitivity

    def first_epoch(
        self, block: Block, targets: RidgeTargets, noise_slots: int
    ) -> tuple[Doubles, Integers, Doubles]:
        """Give the label holder's weights, the values to send, and what 2^BITS of those means."""
        width = len(block.units)
        shape = (len(block.units) + noise_slots, self._outputs)
        draws = self._account.once(
            "gradient", self._tokens, lambda _: noise.gaussian(1, prod(shape))
        )
        self._report()
        own_draws, holder_draws = np.split(draws.reshape(shape), [width])
        longest = block.longest_row()
        deviation = (
            self._multiplier
            / sqrt(_OWN_FIT_SHARE)
            * self._sensitivity
            * longest
            * block.units[:, None]
        )
        weights = block.inverse @ (block.gradient(targets.values) + deviation * own_draws)
        scores = block.scores(weights)

        bound = max(np.abs(scores).max() + 1, 2 * noise.MOST_DEVIATIONS * self.deviation)
        bound = 2.0 ** np.ceil(np.log2(bound))
        unit = bound / 2**BITS
        residuals = np.rint((scores - targets.values) / unit)
        # Rounding adds up to one unit in each output.
        sensitivity = self._sensitivity / unit + sqrt(self._outputs)
        digits = np.divmod(
            np.rint(holder_draws * self._holder_multiplier * sensitivity * 2**BITS), 2**BITS
        )
        values = np.vstack([residuals, *digits]).astype(np.int64)
        return weights, values, np.full(self._outputs, bound)

    def _report(self) -> None:
        self._party.context.emit(Spent(self._account.epsilon(), self._account.plan.delta))


def with_noise_rows(matrix: Integers | Shifted, noise_slots: int, first: int) -> Integers | Shifted:
    """Add rows to the matrix that pick out the noise, from the slot `first` on."""
    picks = np.eye(noise_slots, matrix.shape[1], -first, np.int64)
    rows = np.vstack([picks << BITS, picks])
    return matrix.above(rows) if isinstance(matrix, Shifted) else np.vstack([matrix, rows])
