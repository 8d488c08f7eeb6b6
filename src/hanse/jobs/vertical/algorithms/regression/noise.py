"""Noise on the gradients, which hides each label from the feature holders.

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

_OWN = 0.2  # of the budget, for the label holder's own fit


class LabelNoise:
    """The label holder's side. `inputs` and `tokens` are those of all feature holders added up.

    After a crash the same noise is sent again, but only to the same tokens. Two gradients of
    different inputs with one noise would have an exact difference.
    """

    def __init__(
        self, party: VerticalParty, budget: PrivacyBudget, inputs: int, outputs: int, tokens: int
    ) -> None:
        last = "gradient", Release(1)
        self._account = Account(
            party.context.folder, lambda: account.plan(budget.epsilon, budget.delta, {}, last)
        )
        self._party, self._outputs, self._tokens = party, outputs, tokens
        self._multiplier = self._account.plan.releases["gradient"].multiplier
        self._reach = 2 * sqrt(min(outputs, 2))  # of one label's change
        self._theirs = self._multiplier * sqrt(inputs / (1 - _OWN))
        self._report()

    @property
    def size(self) -> float:
        """The deviation in a feature holder's gradient, for an input that reaches 1."""
        return self._theirs * self._reach

    def first(
        self, block: Block, targets: RidgeTargets, noise_slots: int
    ) -> tuple[Doubles, Integers, Doubles]:
        """Its own weights, the values to send, and what 2^BITS of those stands for."""
        width, shape = len(block.units), (len(block.units) + noise_slots, self._outputs)
        draws = self._account.once(
            "gradient", self._tokens, lambda _: noise.gaussian(1, prod(shape))
        )
        self._report()
        own, theirs = np.split(draws.reshape(shape), [width])
        longest = block.longest_row()
        deviation = self._multiplier / sqrt(_OWN) * self._reach * longest * block.units[:, None]
        scores = block.scores(
            weights := block.inverse @ (block.gradient(targets.values) + deviation * own)
        )

        bound = max(np.abs(scores).max() + 1, 2 * noise.MOST_DEVIATIONS * self.size)
        unit = (bound := 2.0 ** np.ceil(np.log2(bound))) / 2**BITS
        residuals = np.rint((scores - targets.values) / unit)
        reach = self._reach / unit + sqrt(self._outputs)  # with rounding
        digits = np.divmod(np.rint(theirs * self._theirs * reach * 2**BITS), 2**BITS)
        values = np.vstack([residuals, *digits]).astype(np.int64)
        return weights, values, np.full(self._outputs, bound)

    def _report(self) -> None:
        self._party.context.emit(Spent(self._account.epsilon(), self._account.plan.delta))


def with_noise_rows(matrix: Integers | Shifted, noise_slots: int, first: int) -> Integers | Shifted:
    """The matrix with rows that pick out the noise from the seat `first` on."""
    picks = np.eye(noise_slots, matrix.shape[1], -first, np.int64)
    rows = np.vstack([picks << BITS, picks])
    return matrix.above(rows) if isinstance(matrix, Shifted) else np.vstack([matrix, rows])
