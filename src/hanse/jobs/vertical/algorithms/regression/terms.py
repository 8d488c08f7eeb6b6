"""A party's columns become a regression's inputs, and its weights become a term for each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core import compact
from hanse.core.arrays import Doubles
from hanse.core.errors import listing
from hanse.core.shifted import Shifted
from hanse.data.schema import Category
from hanse.events import Warned
from hanse.jobs.vertical import bins
from hanse.jobs.vertical.bins import Binning, Feature
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import FEW_ROWS
from hanse.jobs.vertical.shares import Levels, LocalModel, Share, Slope, Term
from hanse.net.channel import Channel
from hanse.net.wire import Large

STEPS_A_DEVIATION = 32
"""Rounding a partial score so finely adds a 12,000th to its variance."""


class PartialScores(Large, frozen=True):
    """A feature holder sends its terms, added up for each row and rounded."""

    values: Doubles


def scores(terms: Sequence[Term], values: Doubles, outputs: int) -> Doubles:
    """Add up a party's terms, as rows x outputs."""
    each = (term.scores(column) for term, column in zip(terms, values, strict=True))
    return sum(each, np.zeros((values.shape[1], outputs)))


def local_margins(
    model: LocalModel | Share, party: str, features: Sequence[Feature], values: Doubles
) -> Doubles:
    """Score the label holder's columns alone. Scores are centred, so the others' average is 0."""
    margins = np.tile(model.start, (values.shape[1], 1))
    if model.terms:
        margins += scores(model.terms, values, len(model.start))
    return margins


def resolution(training_scores: Doubles, coarsest: float = np.inf) -> list[float]:
    """Give the step, for each output, to which a feature holder rounds the scores that it sends.

    An exact score is 53 bits about a row. Whoever knows a few rows can solve for the weights, and
    then read the other rows out of their scores by lattice reduction. Rounded, a score is 7 bits.

    A few far scores would make the deviation far larger than most rows' scores, so the range
    between the quartiles stands in for it where that is smaller.
    """
    deviations = training_scores.std(axis=0)
    ranges = np.subtract(*np.quantile(training_scores, [0.75, 0.25], axis=0))
    spreads = np.where(ranges > 0, np.minimum(deviations, ranges), deviations)
    steps: list[float] = np.minimum(spreads / STEPS_A_DEVIATION, coarsest).tolist()
    return steps


def rounded(exact: Doubles, steps: Sequence[float]) -> Doubles:
    """Round scores to their steps.

    Scores that never vary have a step of zero, and a share of version 0.1 has no steps. Both stay
    exact.
    """
    step = np.array(steps or [0.0])
    return np.where(step > 0, np.rint(exact / np.where(step > 0, step, 1)) * step, exact)


def receive_scores(holder: Channel, rows: int, outputs: int) -> Doubles:
    values = holder.receive(PartialScores).values
    holder.require(len(values) == rows * outputs, "it scored other rows")
    holder.require(np.isfinite(values).all(), "a score is not finite")
    return values.reshape(rows, outputs)


class DesignMatrix:
    """This standardises a party's columns as inputs.

    No input singles out a few rows, since its gradient would show them.
    """

    def __init__(self, features: Sequence[Feature], values: Doubles) -> None:
        self._values = values
        self._parts = [_part(*pair) for pair in zip(features, values, strict=True)]
        self.width = sum(part.width for part in self._parts)
        self.left_out = [f.name for f, p in zip(features, self._parts, strict=True) if not p.width]

    def inputs(self, values: Doubles | None = None) -> Doubles | Shifted:
        """Give rows x inputs, of the training rows or of others. They are sparse if that pays."""
        values = self._values if values is None else values
        rows = values.shape[1]
        pairs = zip(self._parts, values, strict=True)
        if compact.pays(rows, len(self._parts), self.width):
            from scipy import sparse

            pieces = [part.shifted(values) for part, values in pairs if part.width]
            differences = sparse.hstack([piece.differences for piece in pieces], format="csr")
            return Shifted(differences, np.concatenate([piece.usual for piece in pieces]))
        each = (part.inputs(values) for part, values in pairs if part.width)
        return np.hstack([np.zeros((rows, 0)), *each])

    def gram(self) -> Doubles:
        """Give X^T X over the training rows."""
        inputs = self.inputs()
        return inputs.gram() if isinstance(inputs, Shifted) else inputs.T @ inputs

    def contrasts(self) -> Doubles:
        """Give the matrix that turns the inputs' weights into a coefficient for each input."""
        blocks = (part.contrasts() for part in self._parts if part.width)
        return np.asarray(scipy.linalg.block_diag(np.zeros((0, 0)), *blocks))

    def variances_alone(self) -> Doubles:
        """Give each coefficient's variance for errors of size one, if no other column were used."""
        each = (part.variances_alone() for part in self._parts if part.width)
        return np.asarray(np.concatenate([np.zeros(0), *each]) / self._values.shape[1])

    def inputs_of_lines(self) -> list[list[int | None]]:
        """Give the input, if any, behind each column's slope or behind each of its levels."""
        starts = accumulate((part.width for part in self._parts), initial=0)
        return [
            [start + at if 0 <= at < part.width else None for at in part.lines()]
            for part, start in zip(self._parts, starts, strict=False)
        ]

    def terms(self, weights: Doubles) -> list[Term]:
        """Turn the weights of the inputs into one term for each column."""
        pieces = np.split(weights, np.cumsum([part.width for part in self._parts], dtype=np.intp))
        return [part.term(piece) for part, piece in zip(self._parts, pieces, strict=False)]


def design_of(party: VerticalParty) -> DesignMatrix:
    """Make the design of a party's training rows, and warn of any column that it leaves out."""
    design = DesignMatrix(party.table.features, party.table.values[:, : party.table.training])
    if design.left_out:
        party.context.emit(
            Warned(
                f"{party.name} leaves out {listing(design.left_out)}, where fewer than {FEW_ROWS} "
                "training rows differ from the rest, or all are in one bin."
            )
        )
    return design


def warn_of_few_inputs(party: VerticalParty, inputs: int, outputs: int) -> None:
    """Warn a feature holder that has too few inputs to hide any behind its part of a score."""
    if 0 < inputs < max(outputs, 2):
        party.context.emit(
            Warned(f"The scores of {party.name} show its inputs, up to a linear map.")
        )


@dataclass(frozen=True)
class _Standardised:
    """A column of numbers is one input, or none if it hardly varies."""

    name: str
    width: int
    mean: float = 0.0
    deviation: float = 1.0

    def inputs(self, values: Doubles) -> Doubles:
        return np.nan_to_num((values[:, None] - self.mean) / self.deviation)

    def shifted(self, values: Doubles) -> Shifted:
        from scipy import sparse

        return Shifted(sparse.csr_array(self.inputs(values)), np.zeros(1))

    def contrasts(self) -> Doubles:
        return np.array([[1 / self.deviation]])

    def variances_alone(self) -> Doubles:
        return np.array([1 / self.deviation**2])

    def lines(self) -> list[int]:
        return [0]

    def term(self, weights: Doubles) -> Term:
        return Slope(self.name, self.mean, (weights.sum(axis=0) / self.deviation).tolist())


class _Indicators:
    """A column of categories has one standardised indicator for each bin."""

    def __init__(self, binning: Binning) -> None:
        self._binning = binning
        shares = binning.rows / binning.rows.sum()
        self.width = len(shares) if len(shares) > 1 else 0
        centred = np.eye(len(shares)) - shares
        shares = shares[: self.width]
        self._of_each_bin = centred[:, : self.width] / np.sqrt(shares * (1 - shares))

    def inputs(self, values: Doubles) -> Doubles:
        return np.take(self._of_each_bin, self._binning.of(values), axis=0)

    def shifted(self, values: Doubles) -> Shifted:
        from scipy import sparse

        # An input has its usual value in the rows of every other bin.
        usual = self._of_each_bin.min(axis=0)
        return Shifted(sparse.csr_array(self._of_each_bin - usual)[self._binning.of(values)], usual)

    def contrasts(self) -> Doubles:
        return np.asarray(self._of_each_bin)

    def variances_alone(self) -> Doubles:
        return np.asarray(self._binning.rows.sum() / self._binning.rows - 1)

    def lines(self) -> list[int]:
        return list(self._binning.bins.tolist())

    def term(self, weights: Doubles) -> Term:
        each_bin = np.pad(self._of_each_bin @ weights, ((0, 1), (0, 0)))
        return Levels(self._binning.feature.name, each_bin[self._binning.bins].tolist())


def _part(feature: Feature, values: Doubles) -> _Standardised | _Indicators:
    if isinstance(feature, Category):
        return _Indicators(bins.cut(feature, values, np.zeros(0), FEW_ROWS, len(feature.values)))
    if not bins.varies(values):
        return _Standardised(feature.name, 0)
    mean = float(np.nanmean(values))
    filled = np.nan_to_num(values, nan=mean)
    return _Standardised(feature.name, 1, mean, float(filled.std()))
