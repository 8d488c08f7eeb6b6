"""All parties list the same candidate splits, and only a column's owner knows what they mean.

A column of numbers can be cut after any bin, with its missing values on either side. A column of
text can send any one category left. It also has one *grouping*, which parts the categories whose
rows want a higher margin from those that want a lower one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.jobs.vertical.algorithms.trees.splits import BinnedColumns, BinSplit
from hanse.jobs.vertical.shares import Rule

_FEWEST_TO_GROUP = 4  # Any grouping of fewer categories has one of them alone on a side.


class ColumnShape(msgspec.Struct, frozen=True, array_like=True):
    """This is all that other parties know of a column."""

    bins: Annotated[int, msgspec.Meta(ge=1, le=256)]
    ordered: bool
    has_missing: bool
    """If so, the last bin holds the missing values."""


Shapes = Mapping[str, Sequence[ColumnShape]]
"""These are all parties' columns, with the label holder's first."""


@dataclass(frozen=True)
class Candidate:
    """A candidate sends some of a column's bins left."""

    party: str
    column: int
    bins: range
    """The column has these among all the tree's bins."""
    left: range | None
    """These of its own bins go left. It is `None` for the column's grouping."""
    with_missing: bool = False
    """The bin of missing values goes left as well."""


@dataclass(frozen=True)
class Candidates:
    """These are a tree's candidates, over the bins of its columns laid end to end."""

    each: Sequence[Candidate]
    """These are all candidates: first those with fixed bins, and then text columns' groupings."""
    runs: Integers
    """Each candidate that is no grouping has a row of (start, stop, missing bin or -1)."""

    @classmethod
    def of(cls, shapes: Shapes, columns: Mapping[str, Integers]) -> Self:
        cuts = []
        runs = []
        grouped = []
        bins = range(0)
        for party, chosen in columns.items():
            for column in chosen.tolist():
                shape = shapes[party][column]
                bins = range(bins.stop, bins.stop + shape.bins)
                for left, with_missing in _cuts(shape):
                    cuts.append(Candidate(party, column, bins, left, with_missing))
                    run = bins[left.start : left.stop]
                    runs.append((run.start, run.stop, bins[-1] if with_missing else -1))
                if not shape.ordered and shape.bins >= _FEWEST_TO_GROUP:
                    grouped.append(Candidate(party, column, bins, None))
        return cls([*cuts, *grouped], np.array(runs, np.int64).reshape(-1, 3))

    @property
    def groupings(self) -> Sequence[Candidate]:
        return self.each[len(self.runs) :]


def shapes_of(binned: BinnedColumns) -> list[ColumnShape]:
    """Describe a party's columns, each without its bin of missing values if that is empty."""
    matrix = binned.matrix
    shapes = []
    for bins, width, ordered in zip(
        matrix.bins, matrix.widths.tolist(), binned.ordered, strict=True
    ):
        has_missing = bool(bins.max() == width - 1)
        shapes.append(ColumnShape(width if has_missing else width - 1, ordered, has_missing))
    return shapes


def rule_of(binned: BinnedColumns, shape: ColumnShape, column: int, goes_left: Array) -> Rule:
    """Make the rule that sends these of a column's bins left."""
    if shape.has_missing:
        left = np.flatnonzero(goes_left[:-1]).tolist()
        return binned.rule(BinSplit(column, left, bool(goes_left[-1])))
    # With no missing value to learn from, a later one goes with most of the rows.
    most_go_left = bool(goes_left[binned.matrix.bins[column]].mean() > 0.5)
    return binned.rule(BinSplit(column, np.flatnonzero(goes_left).tolist(), most_go_left))


def _cuts(shape: ColumnShape) -> list[tuple[range, bool]]:
    if not shape.ordered:
        # Of two categories, either alone is the same split.
        count = shape.bins if shape.bins > 2 else shape.bins - 1
        return [(range(at, at + 1), False) for at in range(count)]
    cuts = [(range(count), False) for count in range(1, shape.bins)]
    if shape.has_missing:
        cuts += [(range(count), True) for count in range(1, shape.bins - 1)]
    return cuts
