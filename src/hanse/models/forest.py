"""Boosted trees whose splits are all in one place, and are in their columns' own units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.models.trees import Leaf


class Threshold(msgspec.Struct, frozen=True, tag="threshold"):
    """A threshold splits a column of numbers."""

    column: str
    below: float | None
    """Smaller values go left. If this is `None`, every value does."""
    missing_left: bool

    def goes_left(self, values: Doubles) -> Array:
        below = np.inf if self.below is None else self.below
        # NaN is neither below a threshold nor at or above it.
        return np.asarray(~(values >= below) if self.missing_left else values < below)


class Partition(msgspec.Struct, frozen=True, tag="partition"):
    """A partition splits a column of categories."""

    column: str
    left: list[str]
    right: list[str]
    missing_left: bool
    """A category that is in neither list goes the same way as a missing value."""

    def goes_left(self, positions: Doubles, categories: Sequence[str]) -> Array:
        """Give the side of rows, each of which has a position among the categories, or NaN."""
        side = dict.fromkeys(self.left, True) | dict.fromkeys(self.right, False)
        sides = [*(side.get(name, self.missing_left) for name in categories), self.missing_left]
        return np.asarray(np.take(sides, np.nan_to_num(positions, nan=-1).astype(np.intp)))


Rule = Threshold | Partition


class Branch(msgspec.Struct, frozen=True, tag="branch", array_like=True):
    """An inner node, which sends each row to one of its two children."""

    rule: Rule
    left: int
    """This is the left child's index in the tree. The right child follows it."""


WholeTree = list[Leaf | Branch]
"""The root comes first, and then each level from left to right."""


@dataclass(frozen=True)
class NamedColumns:
    """Some rows, as trees read them. A missing value is NaN."""

    rows: int
    values: Mapping[str, Doubles]
    """For a column of text, these are positions among its categories."""
    categories: Mapping[str, Sequence[str]]

    def goes_left(self, rule: Rule, rows: Integers) -> Array:
        values = self.values[rule.column][rows]
        if isinstance(rule, Threshold):
            return rule.goes_left(values)
        return rule.goes_left(values, self.categories[rule.column])

    def walk(self, tree: WholeTree) -> Iterator[tuple[Leaf | Branch, Integers]]:
        """Yield each node of a tree in turn, with the rows that reach it."""
        reaching = {0: np.arange(self.rows)}
        for index, node in enumerate(tree):
            rows = reaching.pop(index)
            if isinstance(node, Branch):
                goes_left = self.goes_left(node.rule, rows)
                reaching[node.left] = rows[goes_left]
                reaching[node.left + 1] = rows[~goes_left]
            yield node, rows

    def outputs(self, tree: WholeTree) -> Doubles:
        """Give the value of the leaf that each row reaches."""
        outputs = np.zeros(self.rows)
        for node, rows in self.walk(tree):
            if isinstance(node, Leaf):
                outputs[rows] = node.value
        return outputs


class Forest(msgspec.Struct, frozen=True):
    """A model's outputs are its `start` plus one leaf of each tree.

    They are what any other model of the task gives: logits, or a standardised number.
    """

    start: list[float]
    trees: list[WholeTree]
    """Tree i adds to output i, modulo the number of outputs."""

    def margins(self, columns: NamedColumns) -> Doubles:
        """Give the outputs, as rows x outputs."""
        margins = np.tile(np.array(self.start), (columns.rows, 1))
        for number, tree in enumerate(self.trees):
            margins[:, number % len(self.start)] += columns.outputs(tree)
        return margins
