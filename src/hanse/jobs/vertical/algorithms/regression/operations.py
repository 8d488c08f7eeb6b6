"""The things that a regression does across parties. All parties make the same calls."""

from fractions import Fraction
from itertools import count

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.core.shifted import Shifted
from hanse.jobs.vertical.algorithms.regression import noise
from hanse.jobs.vertical.party import VerticalParty
from hanse.models.ridge import Block, Rows
from hanse.net.channel import Lost
from hanse.net.wire import Message
from hanse.protocols.product import dense
from hanse.protocols.secure_aggregation import clear_sum, mask_graph, masked_sum
from hanse.protocols.secure_aggregation.sums import SumConfig, Summand, SumSpec, TooFew


class Totals(Message, frozen=True):
    """A number for each output."""

    values: Doubles


class SecureOperations:
    def __init__(self, party: VerticalParty, block: Block, widest: int, outputs: int) -> None:
        self.block, self.outputs, self.parties = block, outputs, len(party.job.parties)
        self._party, self._widest, self._sums = party, widest, count(1)
        self.noise_slots = widest * (self.parties - 1)  # for noise: each holder has its own
        self._exchange = party.exchange()

    def from_feature_holders(self, scores: Doubles | None, rows: Rows = slice(None)) -> Doubles:
        """Every party gets X^T u, with X its own inputs and u the sum of these scores."""
        job = self._party.job
        squares = self.total(None if scores is None else np.square(scores).sum(axis=0))
        bounds = _power_above(np.sqrt(np.abs(squares)))
        values, matrix = _rounded(scores, bounds), self.block.integers[rows]
        return self._product(job.feature_holders, job.holders, values, bounds, matrix)

    def from_label_holder(self, residuals: Doubles | None, rows: Rows = slice(None)) -> Doubles:
        """Every feature holder gets X^T r."""
        job = self._party.job
        bounds = self._bounds(None if residuals is None else _power_above(abs(residuals).max(0)))
        values, matrix = _rounded(residuals, bounds), self.block.integers[rows]
        return self._product([job.label_holder], job.feature_holders, values, bounds, matrix)

    def with_noise(self, values: Integers | None, bounds: Doubles | None) -> Doubles:
        """As `from_label_holder`, of values that `noise.Blur` has made."""
        job = self._party.job
        first = (job.holders.index(self._party.name) - 1) * self._widest
        matrix = noise.with_noise_rows(self.block.integers, self.noise_slots, first)
        return self._product(
            [job.label_holder], job.feature_holders, values, self._bounds(bounds), matrix
        )

    def total(self, mine: Doubles | None) -> Doubles:
        """Every party gets the sum of the feature holders' numbers. Several mask theirs."""
        party, cohort = self._party, self.parties - 1
        order = SumSpec(f"total {next(self._sums)}", cohort, cohort, totals=self.outputs)
        terms = SumConfig(party.context.identity, _needing_all, 1)
        if mine is not None:
            summand = Summand(totals=list(map(Fraction, mine.tolist())))
            if cohort > 1:
                masked_sum.contribute(party.label_holder, summand, cohort, terms)
            else:
                clear_sum.contribute(party.label_holder, summand, cohort)
            return self._announce(None)
        try:
            if cohort > 1:
                result = masked_sum.collect(party.feature_holders, order, lambda _: None, terms)
            else:
                result = clear_sum.collect(party.feature_holders, order, lambda _: None)
        except TooFew:
            for holder in party.feature_holders.values():
                holder.check()
            raise Lost("A feature holder did not answer.") from None
        return self._announce(np.array(result.totals, np.float64))

    def _announce(self, values: Doubles | None) -> Doubles:
        if values is not None:
            self._party.broadcast(Totals(values))
            return values
        values = (leader := self._party.label_holder).receive(Totals).values
        leader.require(len(values) == self.outputs, "it sent too few or many totals")
        leader.require(np.isfinite(values).all(), "a total is not finite")
        return values

    def _bounds(self, mine: Doubles | None) -> Doubles:
        bounds = self._announce(mine)
        if mine is None:
            self._party.label_holder.require((bounds > 0).all(), "its bound is not positive")
        return bounds

    def _product(
        self,
        senders: list[str],
        to: list[str],
        values: Integers | None,
        bounds: Doubles,
        matrix: Integers | Shifted,
    ) -> Doubles:
        shape = dense.Shape(len(matrix), self._widest, self.outputs)
        product = self._exchange.product(senders, to, shape, matrix, values)
        return np.asarray(product * self.block.units[:, None] * (bounds / 2**dense.BITS))


def _rounded(values: Doubles | None, bounds: Doubles) -> Integers | None:
    return None if values is None else np.rint(values / (bounds / 2**dense.BITS)).astype(np.int64)


def _needing_all(cohort: int) -> mask_graph.SumPlan:
    return mask_graph.plan(cohort, colluders=cohort - 2, min_parties=cohort, threshold=cohort)


def _power_above(sizes: Doubles) -> Doubles:
    """A power of two, which says little of the size itself."""
    return np.ldexp(1.0, np.frexp(np.maximum(sizes, 2.0**-70))[1])
