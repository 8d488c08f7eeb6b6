"""The first party has several rows for an id, and the others one. This joins them, on shares.

This is an oblivious expansion, through a network of switches that only the first party can set.
Rows are in the order of their ids. To copy each id's value to its rows:

1. Take the difference of each id's value from the one before.
2. Move each difference right, to its id's first row. Each stage moves by a power of two, from the
   largest down, and the first party's bits say which values move. No two ever meet.
3. Add the differences up.

Every step is linear, so the same steps backwards, each transposed, add up the rows of each id.

Who learns what. The others: the numbers of rows and of ids, and not which rows are whose.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hanse.core.arrays import Array, Integers
from hanse.protocols.shares.arithmetic import Bits, Shares
from hanse.protocols.shares.computation import Computation


@dataclass(frozen=True)
class Join:
    """This is one party's knowledge of how rows belong to ids."""

    rows: int
    ids: int
    first_rows: Integers | None = None
    """Each id's rows begin here. Only the first party knows that."""

    @classmethod
    def one_to_one(cls, rows: int) -> Self:
        return cls(rows, rows, np.arange(rows))

    @classmethod
    def of(cls, id_of_row: Array) -> Self:
        """Make the first party's join, for rows in which those of an id stand together."""
        is_first = np.ones(len(id_of_row), bool)
        is_first[1:] = id_of_row[1:] != id_of_row[:-1]
        return cls(len(id_of_row), int(is_first.sum()), np.flatnonzero(is_first))

    @classmethod
    def chained(cls, joins: Sequence["Join"]) -> Self:
        """Join the rows of several joins, one after another."""
        rows = np.cumsum([0, *(join.rows for join in joins)])
        known = [
            join.first_rows + before
            for join, before in zip(joins, rows, strict=False)
            if join.first_rows is not None
        ]
        first_rows = np.concatenate(known) if len(known) == len(joins) else None
        return cls(int(rows[-1]), sum(join.ids for join in joins), first_rows)

    @property
    def repeats(self) -> bool:
        return self.rows > self.ids

    def id_of_rows(self) -> Integers:
        """Give each row's id, as its place among the ids. Only the first party can."""
        assert self.first_rows is not None
        return np.repeat(np.arange(self.ids), np.diff(self.first_rows, append=self.rows))

    def input(self, joint: Computation, owner: str, own: ArrayLike | None, width: int) -> Shares:
        """Share a party's numbers as rows x width. Any party but the first gives ids x width."""
        if owner == joint.first:
            return joint.input(owner, own, (self.rows, width))
        return self.expand(joint, joint.input(owner, own, (self.ids, width)))

    def input_bits(self, joint: Computation, owner: str, own: ArrayLike | None, width: int) -> Bits:
        """Do as `input`, for bits."""
        if owner == joint.first or not self.repeats:
            return joint.input_bits(owner, own, (self.rows, width))
        bits = joint.input_bits(owner, own, (self.ids, width))
        differences = bits ^ _before(bits)
        return self._spread(
            joint, differences, lambda moves, some: joint.both(moves[:, None], some), np.bitwise_xor
        )

    def expand(self, joint: Computation, of_ids: Shares) -> Shares:
        """Give each row the numbers of its id."""
        if not self.repeats:
            return of_ids
        return self._spread(joint, of_ids - _before(of_ids), joint.select, np.add)

    def collect(self, joint: Computation, of_rows: Shares) -> Shares:
        """Add up the numbers of each id's rows."""
        if not self.repeats:
            return of_rows
        values = of_rows[::-1].cumsum(axis=0)[::-1].copy()
        for distance, moves in reversed(list(self._stages(joint))):
            values[:-distance] += joint.select(moves, values[distance:] - values[:-distance])
        from_each = values[: self.ids]
        return np.asarray(from_each - _before(from_each[::-1])[::-1])

    def _spread(
        self,
        joint: Computation,
        differences: Array,
        select: Callable[[Bits, Array], Array],
        add: np.ufunc,
    ) -> Array:
        """Run steps 2 and 3, with the sum and the selection of numbers or of bits."""
        subtract = np.subtract if add is np.add else add
        values = np.zeros((self.rows, *differences.shape[1:]), differences.dtype)
        values[: self.ids] = differences
        for distance, moves in self._stages(joint):
            moved = select(moves, values[:-distance])
            values[:-distance] = subtract(values[:-distance], moved)
            values[distance:] = add(values[distance:], moved)
        return np.asarray(add.accumulate(values, axis=0))

    def _stages(self, joint: Computation) -> Iterator[tuple[int, Bits]]:
        """Yield each stage's distance, and the shared bits that say which places move by it."""
        places = np.arange(self.ids)
        for power in reversed(range((self.rows - self.ids).bit_length())):
            distance = 1 << power
            moves = np.zeros(self.rows - distance, bool)
            if self.first_rows is not None:
                is_moving = self.first_rows - places >= distance
                moves[places[is_moving]] = True
                places = places + distance * is_moving
            yield distance, joint.input_bits(joint.first, moves, moves.shape)


def _before(values: Array) -> Array:
    """Give each row the values of the row before it, and the first zeros."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])
