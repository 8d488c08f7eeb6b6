"""Partitioning one data set among simulated parties, IID or non-IID. Each row goes to one party."""

from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.core.errors import InputError
from hanse.core.settings import Choice, Count, Positive
from hanse.data.rows import Rows
from hanse.data.schema.image_inputs import brightness

Random = np.random.Generator


class Iid(Choice, frozen=True, tag="iid"):
    """Give the parties equal random parts."""

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        return np.array_split(random.permutation(len(rows)), parties)


class Shards(Choice, frozen=True, tag="shards"):
    """Sort by label, cut into equal shards, and give each party a few (McMahan et al., 2017)."""

    per_party: Count = 2

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        if parties * self.per_party > len(rows):
            raise InputError(f"simulate.split.per_party is too large for {len(rows)} rows.")
        shuffled = random.permutation(len(rows))
        by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
        shards = np.array_split(by_label, parties * self.per_party)
        partitions = random.permutation(len(shards)).reshape(parties, self.per_party)
        return [np.concatenate([shards[index] for index in partition]) for partition in partitions]


class Dirichlet(Choice, frozen=True, tag="dirichlet"):
    """Share out each label in random proportions. A smaller `alpha` is more uneven."""

    alpha: Positive = 0.5

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        # One row each comes first, so that no party is left with none.
        first, rest = np.split(random.permutation(len(rows)), [parties])
        partitions = [[row] for row in first[:, None]]
        for label in np.unique(labels):
            group = rest[labels[rest] == label]
            shares = random.dirichlet(np.full(parties, self.alpha))
            cuts = np.rint(shares.cumsum()[:-1] * len(group)).astype(int)
            for partition, part in zip(partitions, np.split(group, cuts), strict=True):
                partition.append(part)
        return [np.concatenate(partition) for partition in partitions]


class Quantity(Choice, frozen=True, tag="quantity"):
    """Give the parties random parts of unequal size. A smaller `alpha` is more uneven."""

    alpha: Positive = 0.5

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        return Dirichlet(alpha=self.alpha).deal(rows, np.zeros_like(labels), parties, random)


class Features(Choice, frozen=True, tag="features"):
    """Give each party one stretch of the direction along which the inputs vary most.

    No value is altered. `strength` is the correlation between a row's place along that direction
    and its place in the deal.
    """

    strength: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.9

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        points = _points(rows)
        direction = random.standard_normal(points.shape[1]).astype(points.dtype)
        for _ in range(20):  # Power iteration turns it toward the first principal component.
            direction = points.T @ (points @ direction)
            direction /= np.linalg.norm(direction) or 1
        place = points @ direction
        if not place.any():
            raise InputError("simulate.split: 'features' needs a column of numbers that varies.")
        noise = random.standard_normal(len(rows))
        blurred = self.strength * place / place.std() + np.sqrt(1 - self.strength**2) * noise
        return np.array_split(np.argsort(blurred), parties)


class ByColumn(Choice, frozen=True, tag="column"):
    """Keep together the rows that share a value, such as a hospital's name."""

    column: str

    def groups(self, rows: Rows) -> dict[str, Array]:
        """Give the rows that have each value of the column."""
        codes, values = rows.categories(self.column)
        if (codes < 0).any():
            raise rows.fault(int(codes.argmin()), f"{self.column!r} is blank, so no party gets it.")
        by_value = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        return dict(zip(values, by_value, strict=True))

    def deal(self, rows: Rows, labels: Integers, parties: int, random: Random) -> list[Array]:
        groups = list(self.groups(rows).values())
        if len(groups) < parties:
            raise InputError(
                f"simulate.parties is {parties}, but {self.column!r} has {len(groups)} values."
            )
        partitions = np.array_split(random.permutation(len(groups)), parties)
        return [np.concatenate([groups[index] for index in partition]) for partition in partitions]


Split = Iid | Shards | Dirichlet | Quantity | Features | ByColumn


def _points(rows: Rows) -> Array:
    """Give the rows as centred points: their pixels, or their standardised numbers."""
    if rows.images is not None:
        pixels = brightness(rows.images[:]).reshape(len(rows), -1)
        pixels -= pixels.mean(axis=0)
        return pixels
    points = np.zeros((len(rows), len(rows.cells)))
    for index, key in enumerate(sorted(rows.cells)):
        numbers = rows.cells[key].numbers
        present = np.isfinite(numbers)
        if present.any() and (deviation := numbers[present].std()):
            points[present, index] = (numbers[present] - numbers[present].mean()) / deviation
    return points
