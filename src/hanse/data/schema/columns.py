"""How one column is encoded: as a number, as a category, or as an image."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from hanse.core import scaling
from hanse.core.arrays import Doubles, Integers
from hanse.data.rows import Rows
from hanse.data.text import spelling_key, value_key

MISSING = -1
UNSEEN = -2
OTHER = "other"


class Number(msgspec.Struct, frozen=True, tag_field="kind", tag="number"):
    """A numeric column becomes (x - mean) / deviation, or 0 if it is missing or constant."""

    name: str
    mean: float = 0.0
    deviation: float = 1.0

    def standardise(self, values: Doubles) -> Doubles:
        return scaling.standardise(values, self.mean, self.deviation)


class Category(
    msgspec.Struct, frozen=True, tag_field="kind", tag="category", omit_defaults=True, dict=True
):
    """A categorical column is one-hot encoded. A missing value sets none of the indicators."""

    name: str
    values: list[str]
    other: str | None = None
    """This one of `values` stands for all that are not listed. Without it, those set none."""

    def positions(self, rows: Rows) -> Integers:
        """Do as `indices`, but put each unseen value at `other`, if there is one."""
        indices = self.indices(rows)
        if self.other is not None:
            indices[indices == UNSEEN] = self.values.index(self.other)
        return indices

    def indices(self, rows: Rows) -> Integers:
        """Give each row's position in `values`, or `MISSING` or `UNSEEN`."""
        codes, found = rows.spellings(self.name)
        return np.array([*self.look_up(found), MISSING])[codes]

    def look_up(self, spellings: Sequence[str]) -> list[int]:
        """Give each spelling's position in `values`, or `UNSEEN`.

        Letter case counts only among values that differ in nothing else, as `AA` and `Aa` do.
        """
        exact, loose = self._positions
        return [exact.get(one, loose.get(value_key(one), UNSEEN)) for one in spellings]

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        """Index the values by their exact and their loose keys, once for all of a server's rows."""
        keys = list(map(value_key, self.values))
        loose = {key: at for at, key in enumerate(keys)}
        for key, count in Counter(keys).items():
            loose[key] = loose[key] if count == 1 else UNSEEN
        return {spelling_key(value): at for at, value in enumerate(self.values)}, loose


class Image(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each channel is standardised like a column. Whole numbers are first divided by 255."""

    height: int
    width: int
    channels: list[Number]
    is_measured: bool = True
    """A pretrained model has scales of its own. Its channels keep mean 0 and deviation 1."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.channels), self.height, self.width

    @property
    def measured_channels(self) -> list[Number]:
        return self.channels if self.is_measured else []
