"""Encrypted histograms: the interface and the checks that all engines share.

The *asker* has values V, such as the gradients and hessians of boosted trees. Each *holder* has a
matrix M with an indicator for each bin of each column, so M^T V is a histogram. V is shared once,
and then summed over any number of groups of rows, such as the nodes of a tree.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, Self

import msgspec
import numpy as np

from hanse.core.arrays import Array, Integers, Words
from hanse.net.channel import Channel
from hanse.net.wire import Large

VALUE_BITS = 28
"""Every value lies within 2^VALUE_BITS of zero, so a sum over `MAX_ROWS` is exact in a double."""
LANES = 2
"""The number of columns of V: one for gradients, and one for hessians."""
NOISE_ROWS = 2**16
"""The room left for noise in a sum: as much as this many more rows could add."""

Noise = Callable[[tuple[int, ...]], Integers]
"""A function that gives the noise to add to sums of the shape groups x bins x lanes."""


def no_noise(shape: tuple[int, ...]) -> Integers:
    return np.zeros(shape, np.int64)


@dataclass(frozen=True)
class Indicators:
    """A holder's matrix M, stored as the bin that each row falls into in each column."""

    bins: Array  # Its shape is columns x rows.
    widths: Integers  # It holds each column's number of bins.

    def sums(self, rows: Array, values: Integers, columns: Array) -> Integers:
        """Sum the `values` of `rows` in the clear. The result has a row for each bin of
        `columns`."""
        lanes = values.T.astype(np.float64)
        parts = [np.zeros((0, LANES))]
        for column in columns:
            bins = self.bins[column][rows]
            width = self.widths[column]
            parts.append(np.column_stack([np.bincount(bins, lane, width) for lane in lanes]))
        return np.concatenate(parts).astype(np.int64)


class Asker(Protocol):
    """The side of the party with the values. It talks to every holder at once."""

    def share(self, rows: Integers, values: Integers) -> None:
        """Set the values of some rows, given in rising order. They replace any earlier values."""

    def ask(
        self, groups: Sequence[Integers], columns: Mapping[str, Integers]
    ) -> dict[str, Integers]:
        """Return each holder's sums, as groups x the bins of its chosen columns x lanes."""


class Answerer(Protocol):
    """The side of a party with a matrix. Its calls mirror the asker's."""

    def accept(self) -> None:
        """Receive the values that `Asker.share` sends."""

    def answer(self, noise: Noise = no_noise) -> None:
        """Answer one `Asker.ask`, adding noise to the sums."""


class RowSets(msgspec.Struct, frozen=True):
    """Several sets of rows, laid end to end for a message."""

    sizes: Words
    rows: Words

    @classmethod
    def of(cls, sets: Sequence[Array]) -> Self:
        rows = np.concatenate([np.zeros(0, np.uint32), *sets], dtype=np.uint32, casting="unsafe")
        return cls(np.array(list(map(len, sets)), np.uint32), rows)

    def checked(self, sender: Channel, rows: int) -> list[Words]:
        """Return the sets, after checking that the sender named only rows below `rows`."""
        sound = self.sizes.sum() == len(self.rows) and (self.rows < rows).all()
        sender.require(sound, "it named rows that do not exist")
        return self.sets()

    def sets(self) -> list[Words]:
        return [self.rows[start:end] for start, end in pairwise([0, *self.sizes.cumsum().tolist()])]


class Groups(Large, frozen=True):
    """The asker's question, for engines in which the holder of the matrix picks out the rows."""

    groups: RowSets
    columns: Words


def send_question(
    holders: Mapping[str, Channel], groups: Sequence[Array], columns: Mapping[str, Array]
) -> None:
    """Send each holder the groups, and the columns that it is asked about."""
    sets = RowSets.of(groups)
    for name, holder in holders.items():
        holder.send(Groups(sets, columns[name].astype(np.uint32)))


def receive_question(
    asker: Channel, matrix: Indicators, shared: Words
) -> tuple[list[Integers], Words]:
    """Receive and check a question. Return each group as indices into `shared`, and the columns."""
    question = asker.receive(Groups)
    groups = question.groups.checked(asker, matrix.bins.shape[1])
    asker.require(np.isin(question.groups.rows, shared).all(), "it asked about rows with no value")
    asker.require(len(question.groups.rows) <= len(shared), "its groups overlap")
    asker.require(all(map(len, groups)), "it asked about an empty group")
    columns = checked_columns(asker, matrix, question.columns)
    return [np.searchsorted(shared, group) for group in groups], columns


def checked_columns(asker: Channel, matrix: Indicators, columns: Words) -> Words:
    """Return the columns, after checking that they exist, and are sorted and distinct."""
    known = np.unique(columns[columns < len(matrix.widths)])
    asker.require(np.array_equal(known, columns), "it asked about columns that do not exist")
    return columns


def check_shared(asker: Channel, matrix: Indicators, rows: Words, values: float) -> None:
    """Check that the shared rows exist, are in rising order, and are as many as the values."""
    sound = (rows[1:] > rows[:-1]).all() and (rows < matrix.bins.shape[1]).all()
    asker.require(sound and values == len(rows), "its values do not fit the rows")
