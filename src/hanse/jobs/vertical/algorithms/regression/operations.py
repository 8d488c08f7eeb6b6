"""A regression computes across parties only through the products and sums here."""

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
    """The label holder announces a number for each output."""

    values: Doubles


class SecureOperations:
    """All parties make the same calls in the same order. One with nothing to add passes `None`."""

    def __init__(self, party: VerticalParty, block: Block, widest: int, outputs: int) -> None:
        self.block = block
        self.outputs = outputs
        self.parties = len(party.job.parties)
        self._party = party
        self._widest = widest
        self._sum_numbers = count(1)
        # Each feature holder has slots of its own for the noise on its gradient.
        self.noise_slots = widest * (self.parties - 1)
        self._exchange = party.exchange()

    def from_feature_holders(self, scores: Doubles | None, rows: Rows = slice(None)) -> Doubles:
        """Every party gets X^T u, with X its own inputs and u the sum of these scores."""
        job = self._party.job
        squares = self.total(None if scores is None else np.square(scores).sum(axis=0))
        bounds = _power_above(np.sqrt(np.abs(squares)))
        values = _rounded(scores, bounds)
        matrix = self.block.integers[rows]
        return self._product(job.feature_holders, job.holders, values, bounds, matrix)

    def from_label_holder(self, residuals: Doubles | None, rows: Rows = slice(None)) -> Doubles:
        """Every feature holder gets X^T r."""
        job = self._party.job
        bounds = self._bounds(None if residuals is None else _power_above(abs(residuals).max(0)))
        values = _rounded(residuals, bounds)
        matrix = self.block.integers[rows]
        return self._product([job.label_holder], job.feature_holders, values, bounds, matrix)

    def with_noise(self, values: Integers | None, bounds: Doubles | None) -> Doubles:
        """Do as `from_label_holder` does, with values that `LabelNoise` has made."""
        job = self._party.job
        first = (job.holders.index(self._party.name) - 1) * self._widest
        matrix = noise.with_noise_rows(self.block.integers, self.noise_slots, first)
        return self._product(
            [job.label_holder], job.feature_holders, values, self._bounds(bounds), matrix
        )

    def total(self, mine: Doubles | None) -> Doubles:
        """Give every party the sum of the feature holders' numbers.

        Several feature holders hide theirs by secure aggregation.
        """
        party = self._party
        holders = self.parties - 1
        spec = SumSpec(f"total {next(self._sum_numbers)}", holders, holders, totals=self.outputs)
        config = SumConfig(party.context.identity, _needing_all, 1)
        if mine is not None:
            summand = Summand(totals=list(map(Fraction, mine.tolist())))
            if holders > 1:
                masked_sum.contribute(party.label_holder, summand, holders, config)
            else:
                clear_sum.contribute(party.label_holder, summand, holders)
            return self._announce(None)
        try:
            if holders > 1:
                result = masked_sum.collect(party.feature_holders, spec, lambda _: None, config)
            else:
                result = clear_sum.collect(party.feature_holders, spec, lambda _: None)
        except TooFew:
            for holder in party.feature_holders.values():
                holder.check()
            raise Lost("A feature holder did not answer.") from None
        return self._announce(np.array(result.totals, np.float64))

    def _announce(self, values: Doubles | None) -> Doubles:
        """Send the label holder's values to all, or receive them from it."""
        if values is not None:
            self._party.broadcast(Totals(values))
            return values
        leader = self._party.label_holder
        values = leader.receive(Totals).values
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


def _needing_all(holders: int) -> mask_graph.SumPlan:
    """Plan a masked sum from which no feature holder may drop out."""
    return mask_graph.plan(holders, colluders=holders - 2, min_parties=holders, threshold=holders)


def _power_above(sizes: Doubles) -> Doubles:
    """Round each size up to a power of two, which says little of the size itself."""
    return np.ldexp(1.0, np.frexp(np.maximum(sizes, 2.0**-70))[1])
