"""Histograms with no protection. The holder of the matrix sees the values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Integers, Words
from hanse.net.channel import Channel
from hanse.net.wire import Large
from hanse.protocols.product import check_integers, histogram
from hanse.protocols.product.histogram import LANES, VALUE_BITS, Indicators, Noise, no_noise


class ClearValues(Large, frozen=True):
    rows: Words
    values: Integers


class ClearSums(Large, frozen=True):
    sums: Integers


@dataclass
class Asker:
    """The unprotected `histogram.Asker`."""

    holders: Mapping[str, Channel]
    widths: Mapping[str, Integers]

    def share(self, rows: Integers, values: Integers) -> None:
        check_integers(values, VALUE_BITS)
        for holder in self.holders.values():
            holder.send(ClearValues(rows.astype(np.uint32), values.astype(np.int64).ravel()))

    def ask(
        self, groups: Sequence[Integers], columns: Mapping[str, Integers]
    ) -> dict[str, Integers]:
        histogram.send_question(self.holders, groups, columns)
        answers = {}
        for name, holder in self.holders.items():
            sums = holder.receive(ClearSums).sums
            bins = self.widths[name][columns[name]].sum()
            holder.require(len(sums) == len(groups) * bins * LANES, "it sent too few or many sums")
            answers[name] = sums.reshape(len(groups), bins, LANES)
        return answers


@dataclass
class Answerer:
    """The unprotected `histogram.Answerer`."""

    asker: Channel
    matrix: Indicators

    def accept(self) -> None:
        shared = self.asker.receive(ClearValues)
        histogram.check_shared(self.asker, self.matrix, shared.rows, len(shared.values) / LANES)
        self._rows = shared.rows
        self._values = shared.values.reshape(-1, LANES)

    def answer(self, noise: Noise = no_noise) -> None:
        groups, columns = histogram.receive_question(self.asker, self.matrix, self._rows)
        sums = [self.matrix.sums(self._rows[at], self._values[at], columns) for at in groups]
        exact = np.array(sums, np.int64)
        self.asker.send(ClearSums(exact + noise(exact.shape)))
