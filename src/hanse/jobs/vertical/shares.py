"""What each party stores of a finished model."""

import msgspec
import numpy as np

from hanse.core.arrays import Doubles
from hanse.data.schema import Schema
from hanse.data.sheet import Reading
from hanse.jobs.vertical.algorithms.regression.terms import Points, Term
from hanse.jobs.vertical.algorithms.trees.splits import Rule
from hanse.jobs.vertical.bins import Encoding
from hanse.kind import StoredModel
from hanse.models.trees import Tree
from hanse.protocols.psi.intersection import Method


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
