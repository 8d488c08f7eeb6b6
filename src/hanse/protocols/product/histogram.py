"""The product of a table of indicators with the asker's values, which is a histogram.

M has an indicator for each bin of each column. V is shared once, and then summed over any number
of groups of rows.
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
"""The number of columns of V."""
NOISE_ROWS = 2**16
"""Noise in a sum may be as large as so many more rows could make it."""

Noise = Callable[[tuple[int, ...]], Integers]
"""What to add to the sums, given their shape: groups x bins x lanes."""


def no_noise(shape: tuple[int, ...]) -> Integers:
    return np.zeros(shape, np.int64)


@dataclass(frozen=True)
class Indicators:
    bins: Array  # columns x rows
    widths: Integers  # each column's number of bins

    def sums(self, rows: Array, values: Integers, columns: Array) -> Integers:
        """The product in the clear, for rows with those values: a row for each bin of `columns`."""
        lanes, parts = values.T.astype(np.float64), [np.zeros((0, LANES))]
        for column in columns:
            bins, width = self.bins[column][rows], self.widths[column]
            parts.append(np.column_stack([np.bincount(bins, lane, width) for lane in lanes]))
        return np.concatenate(parts).astype(np.int64)


class Asker(Protocol):
    """The end of the party with the values. It faces every holder of a matrix at once."""

    def share(self, rows: Integers, values: Integers) -> None:
        """Values for some of the rows, which are in order. They replace any earlier ones."""

    def ask(
        self, groups: Sequence[Integers], columns: Mapping[str, Integers]
    ) -> dict[str, Integers]:
        """For each holder: groups x the bins of its chosen columns x lanes."""


class Answerer(Protocol):
    """The end of a party with a matrix. Its calls mirror the asker's."""

    def accept(self) -> None: ...

    def answer(self, noise: Noise = no_noise) -> None: ...


class RowSets(msgspec.Struct, frozen=True):
    sizes: Words
    rows: Words

    @classmethod
    def of(cls, sets: Sequence[Array]) -> Self:
        rows = np.concatenate([np.zeros(0, np.uint32), *sets], dtype=np.uint32, casting="unsafe")
        return cls(np.array(list(map(len, sets)), np.uint32), rows)

    def checked(self, sender: Channel, rows: int) -> list[Words]:
        sound = self.sizes.sum() == len(self.rows) and (self.rows < rows).all()
        sender.require(sound, "it named rows that do not exist")
        return self.sets()

    def sets(self) -> list[Words]:
        return [self.rows[start:end] for start, end in pairwise([0, *self.sizes.cumsum().tolist()])]


class Groups(Large, frozen=True):
    """The question, for engines in which the holder of the matrix picks out the rows."""

    groups: RowSets
    columns: Words


def pose(
    holders: Mapping[str, Channel], groups: Sequence[Array], columns: Mapping[str, Array]
) -> None:
    sets = RowSets.of(groups)
    for name, holder in holders.items():
        holder.send(Groups(sets, columns[name].astype(np.uint32)))


def hear(asker: Channel, matrix: Indicators, shared: Words) -> tuple[list[Integers], Words]:
    """Each group as places among the shared rows, and the columns that are asked about."""
    question = asker.receive(Groups)
    groups = question.groups.checked(asker, matrix.bins.shape[1])
    asker.require(np.isin(question.groups.rows, shared).all(), "it asked about rows with no value")
    asker.require(len(question.groups.rows) <= len(shared), "its groups overlap")
    asker.require(all(map(len, groups)), "it asked about an empty group")
    columns = checked_columns(asker, matrix, question.columns)
    return [np.searchsorted(shared, group) for group in groups], columns


def checked_columns(asker: Channel, matrix: Indicators, columns: Words) -> Words:
    known = np.unique(columns[columns < len(matrix.widths)])
    asker.require(np.array_equal(known, columns), "it asked about columns that do not exist")
    return columns


def check_shared(asker: Channel, matrix: Indicators, rows: Words, values: float) -> None:
    sound = (rows[1:] > rows[:-1]).all() and (rows < matrix.bins.shape[1]).all()
    asker.require(sound and values == len(rows), "its values do not fit the rows")
