"""What each party stores of a finished model."""

import msgspec
import numpy as np

from hanse.core.arrays import Doubles
from hanse.data.schema import Schema
from hanse.data.sheet import Reading
from hanse.jobs.vertical.bins import Encoding
from hanse.kind import StoredModel
from hanse.models.trees import Tree
from hanse.protocols.psi.intersection import Method

FIRST_FORMAT = 1
"""This format holds trees over the columns as they are."""
ENCODED_FORMAT = 2
"""This format adds `encodings` and `terms`, which a reader of the first would pass over."""
SLOPES_FORMAT = 3
"""This format adds `slopes`, which a reader of the second would pass over."""


class Threshold(msgspec.Struct, frozen=True, tag="threshold"):
    column: str
    below: float | None
    """Smaller values go left. With none, every value does."""
    missing_left: bool


class Partition(msgspec.Struct, frozen=True, tag="partition"):
    column: str
    left: list[str]
    right: list[str]
    missing_left: bool  # also for a category in neither list


Rule = Threshold | Partition


class Slope(msgspec.Struct, frozen=True, tag="slope"):
    """Adds weight * (value - mean) to each output, and nothing for a missing value."""

    column: str
    mean: float
    weights: list[float]

    def scores(self, values: Doubles) -> Doubles:
        return np.outer(np.nan_to_num(values - self.mean), self.weights)


class Levels(msgspec.Struct, frozen=True, tag="levels"):
    column: str
    weights: list[list[float]]
    """For each category, and last for a missing or unseen one: what it adds to each output."""

    def scores(self, values: Doubles) -> Doubles:
        return np.array(self.weights)[np.nan_to_num(values, nan=-1).astype(np.intp)]


Term = Slope | Levels


class Points(msgspec.Struct, frozen=True):
    """A scorecard's scale. More points stand for lower odds of the positive class."""

    offset: float
    factor: float

    def of(self, margins: Doubles) -> Doubles:
        return self.offset + self.factor * margins


class LocalModel(msgspec.Struct, frozen=True):
    """A model of the label holder's own columns, on the same rows and with the same settings."""

    start: list[float]
    rules: list[Rule] = []
    trees: list[Tree] = []
    terms: list[Term] = []


class Blend(msgspec.Struct, frozen=True):
    """Calibrated margins for rows that lack `count` feature holders: those `absent`, or any."""

    count: int
    absent: list[str] | None
    alone: float
    """The weight of the label holder's own model."""
    added: float
    """The weight of what the remaining feature holders add to the joint model."""
    start: list[float]

    def of(self, alone: Doubles, added: Doubles) -> Doubles:
        return np.add(self.alone * alone + self.added * added, self.start, dtype=np.float64)


class Share(StoredModel, frozen=True, kw_only=True):
    """With `encodings` or `terms` it is in format 2, since a reader of 1 would pass those over.
    With `slopes` it is in format 3."""

    model: str
    """A name that the shares of one model have in common."""
    party: str
    label_holder: str
    feature_holders: list[str]
    alignment: Method
    protection: str
    reading: Reading
    schema: Schema
    """This party's own columns that the model takes, and at the label holder the label."""
    encodings: list[Encoding] = []
    start: list[float] = []
    salt: str = ""
    """Or the label holder could test guesses of a share against its hash in the ledger."""

    rules: list[Rule] = []
    trees: list[Tree] = []

    terms: list[Term] | None = None
    outputs: int = 0
    points: Points | None = None
    resolution: list[float] = []
    """At a feature holder: for each output, the step to which it rounds the scores that it
    sends."""
    slopes: list[list[float]] | None = None
    """At the label holder, under `[privacy]`: what turns the feature holders' scores into
    margins."""

    alone: LocalModel | None = None
    blends: list[Blend] = []
