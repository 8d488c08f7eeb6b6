"""How a schema's columns become the terms of an exact model, and its coefficients a stored model.

A number is one term, standardised, with the mean for a missing value. A text column has a term for
each of its levels but the first, the *reference*, and its missing values are a level of their own.

The Hessian of a term that few people have would spell their rows out, since each step weights those
rows anew and so gives more equations. Such a level counts as the reference, and such a column of
numbers is left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import log
from typing import Annotated, Self

import msgspec
import numpy as np

from hanse import tasks
from hanse.core import scaling
from hanse.core.arrays import Array, Doubles, Integers
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.data.spill import Spill
from hanse.preparation import categories
from hanse.tasks.multiclass import ABSENT_ROWS
from hanse.training.exact import likelihoods
from hanse.training.exact.likelihoods import Evaluation, Likelihood, Sample

MOST_COEFFICIENTS = 1000
"""A Hessian has the square of these, so by default a larger model is trained by SGD."""
ROWS_PER_COEFFICIENT = 3
"""This is DataSHIELD's default, below which a model's sums begin to determine the rows."""
_NEAR_THE_MEAN = 0.9  # A value that nearly all rows have is within so many deviations of the mean.


class Outline(msgspec.Struct, frozen=True):
    """These are the counts, over all rows, that a design follows from."""

    rows: int
    ids: int
    outcomes: list[float]
    """This is each class's total weight, or for a count model the total count and exposure."""
    columns: list[list[int]]
    """A column of text has the number of people at each level. One of numbers has the number who
    differ from its usual value. The last count of each is of its missing values."""

    @classmethod
    def of(cls, schema: Schema, rows: Rows, fewest: int, mean_weight: float) -> Self:
        """Make the outline of one party's rows, which the parties then add up."""
        weights = rows.relative_weights(mean_weight)
        targets = schema.targets(rows)
        outcomes = [0.0, 0.0]
        if isinstance(schema.label, Category):
            classes = schema.label_values(rows)
            outcomes = np.bincount(classes, weights, len(schema.label.values)).tolist()
        elif targets.ndim == 2:
            outcomes = (weights @ targets).tolist()
        clusters = _clusters(rows)
        return cls(
            len(rows),
            len(rows) if clusters is None else int(clusters.max()) + 1,
            outcomes,
            [_counts(column, rows, fewest) for column in schema.columns],
        )

    def flat(self) -> list[float]:
        return [self.rows, self.ids, *self.outcomes, *(n for one in self.columns for n in one)]

    @classmethod
    def unflattened(cls, schema: Schema, flat: Sequence[float]) -> Self:
        """Undo `flat`, for the sum of several parties' outlines."""
        head, outcomes, *columns = np.split(np.array(flat), np.cumsum(cls.sizes(schema))[:-1])
        counts = [one.astype(int).tolist() for one in columns]
        return cls(int(head[0]), int(head[1]), outcomes.tolist(), counts)

    @staticmethod
    def sizes(schema: Schema) -> list[int]:
        """Give the lengths of the parts of `flat`: rows and ids, the outcomes, and each column."""
        columns = schema.label, *schema.columns
        label, *others = (len(one.values) if isinstance(one, Category) else 1 for one in columns)
        return [2, max(label, 2), *(size + 1 for size in others)]


class Term(msgspec.Struct, frozen=True, array_like=True):
    """One input of the model, by its column's place in the schema."""

    column: Annotated[int, msgspec.Meta(ge=0, lt=limits.COLUMNS)]
    level: Annotated[int, msgspec.Meta(ge=0, le=limits.CATEGORIES + 1)] | None = None
    """This is an index into the column's values. The index after the last means a missing value."""


@dataclass(frozen=True)
class Design:
    """Holds the terms of a model. Its inputs are an intercept, if it has one, and then those."""

    schema: Schema
    terms: Sequence[Term]

    @classmethod
    def of(cls, schema: Schema, outline: Outline, fewest: int) -> Self:
        """Choose the terms that at least `fewest` people have."""
        terms = []
        for at, (column, counts) in enumerate(zip(schema.columns, outline.columns, strict=True)):
            if isinstance(column, Category):
                _reference, *levels = levels_of(column, counts, fewest) or [0]
                terms += [Term(at, level) for level in sorted(levels)]
            elif column.deviation and counts[0] >= fewest:
                terms.append(Term(at))
        return cls(schema, terms)

    @property
    def likelihood(self) -> Likelihood:
        return likelihoods.of_task(self.schema.task)

    @property
    def first_term(self) -> int:
        """This is the place of the first term among the inputs."""
        return 1 if self.likelihood.has_intercept else 0

    @property
    def shape(self) -> tuple[int, int]:
        """Give the outputs and the inputs. Of several classes, the first has no coefficients."""
        return max(self.schema.outputs - 1, 1), self.first_term + len(self.terms)

    def inputs_of(self, column: int) -> list[int]:
        return self._inputs_by_column[column]

    @cached_property
    def _inputs_by_column(self) -> list[list[int]]:
        inputs: list[list[int]] = [[] for _ in self.schema.columns]
        for at, term in enumerate(self.terms, self.first_term):
            inputs[term.column].append(at)
        return inputs

    def sample(self, rows: Rows, mean_weight: float = 1.0) -> Sample:
        """Prepare a party's rows, with weights that are relative to the mean."""
        schema = self.schema
        width = self.shape[1]
        weights = rows.relative_weights(mean_weight)
        targets = schema.targets(rows)
        if self.likelihood.has_dispersion:  # The task's own targets have only 32 bits.
            label = schema.label_spec
            targets = scaling.standardise(schema.label_values(rows), label.mean, label.deviation)
        # The rows of an id are put together, so that every pass reads the columns straight through.
        clusters = _clusters(rows)
        order = slice(None) if clusters is None else np.argsort(clusters, kind="stable")
        spill = Spill(rows.reading.in_pieces)
        columns = {
            at: spill.keep(_encoded(schema.columns[at], rows)[order])
            for at in sorted({term.column for term in self.terms})
        }
        count = len(rows)
        intercept = [None] if self.likelihood.has_intercept else []  # Its input stays at one.

        def inputs(some: slice, which: slice = slice(None)) -> Doubles:
            terms = [*intercept, *self.terms][which]
            written = np.ones((len(terms), len(range(count)[some])))
            fetch = lru_cache(maxsize=1)(lambda at: columns[at][some])
            for row, term in zip(written, terms, strict=True):
                if term:
                    values = fetch(term.column)
                    row[:] = values if term.level is None else values == term.level
            return written

        clusters = None if clusters is None else clusters[order]
        return Sample(inputs, width, targets[order], weights[order], clusters, spill.may_use_disk)

    def start(self, outline: Outline) -> Doubles:
        """Give the coefficients of the best model that has only its intercepts."""
        coefficients = np.zeros(self.shape)
        outcomes = np.array(outline.outcomes)
        if self.first_term and isinstance(self.schema.label, Category):
            logs = np.log(outcomes.clip(min=ABSENT_ROWS))
            coefficients[:, 0] = logs[1:] - logs[0]
        elif self.first_term and outcomes.all():
            coefficients[0, 0] = log(outcomes[0] / outcomes[1])
        return coefficients.ravel()

    def penalty(self, l2: float) -> Doubles:
        """Give the penalty of scikit-learn, which has a weight for every level and every class.

        We fit only the differences d from the first of K weights. The least sum of squares of
        weights with those differences is d^T (I - 1 / K) d.
        """
        of_inputs = np.zeros((self.shape[1],) * 2)
        for at, column in enumerate(self.schema.columns):
            inputs = self.inputs_of(at)
            own = centring(len(inputs)) if isinstance(column, Category) else np.eye(len(inputs))
            of_inputs[np.ix_(inputs, inputs)] = own
        of_outputs = centring(self.shape[0]) if self.schema.outputs > 1 else np.eye(1)
        return np.asarray(l2 * np.kron(of_outputs, of_inputs), np.float64)

    def is_intercept(self) -> Array:
        return np.tile(np.arange(self.shape[1]) < self.first_term, self.shape[0])

    def stored(self, coefficients: Doubles, outline: Outline) -> dict[str, Array]:
        """Give the weights and biases of a linear model over the schema's own inputs."""
        return self.stored_for(coefficients, self.blanks(outline))

    def blanks(self, outline: Outline) -> list[bool]:
        """Say of each column whether it has categories, and training saw a blank in it."""
        columns = zip(self.schema.columns, outline.columns, strict=True)
        return [isinstance(column, Category) and bool(counts[-1]) for column, counts in columns]

    def stored_for(self, coefficients: Doubles, blanks: Sequence[bool]) -> dict[str, Array]:
        """Do as `stored`, for a party that knows no more of the outline than its `blanks`."""
        coefficients = coefficients.reshape(self.shape)
        bias = coefficients[:, 0].copy() if self.first_term else np.zeros(len(coefficients))
        weights = [np.zeros((len(bias), 0))]
        for at, column in enumerate(self.schema.columns):
            own = coefficients[:, self.inputs_of(at)]
            if isinstance(column, Number):
                weights.append(own.sum(axis=1, keepdims=True))
                continue
            levels = np.zeros((len(bias), len(column.values) + 1))
            levels[:, np.array(list(self._levels(at)), int)] = own
            # A blank sets no input. If training saw none, it stands for the mean level.
            blank = levels[:, -1] if blanks[at] else own.sum(axis=1) / (own.shape[1] + 1)
            weights.append(levels[:, :-1] - blank[:, None])
            bias += blank
        whole = np.column_stack([*weights, bias])
        if self.schema.outputs > 1:
            whole = np.pad(whole, ((1, 0), (0, 0)))
            whole -= whole.mean(axis=0)
        return {"weight": whole[:, :-1].astype(np.float32), "bias": whole[:, -1].astype(np.float32)}

    def _levels(self, column: int) -> Iterator[int | None]:
        return (self.terms[at - self.first_term].level for at in self.inputs_of(column))


@dataclass(frozen=True)
class OpenedStep:
    """Holds one step's sums, as the coordinator has read them, for an audit to attack."""

    design: Design
    coefficients: Doubles
    evaluation: Evaluation


def fits(schema: Schema) -> bool:
    """Say whether the schema's linear model is one to fit exactly by default."""
    texts = sum(isinstance(column, Category) for column in schema.columns)
    coefficients = (schema.size - texts + 1) * max(schema.outputs - 1, 1)
    has_sgd = schema.task in tasks.LABELLED
    return not schema.image and (coefficients <= MOST_COEFFICIENTS or not has_sgd)


def levels_of(column: Category, counts: Sequence[int], fewest: int) -> list[int]:
    """Give the levels that have enough rows, with the reference first. That is never "other"."""
    levels = [level for level, count in enumerate(counts) if count and count >= fewest]
    other = column.values.index(column.other) if column.other is not None else None
    return sorted(levels, key=lambda level: level in (other, len(column.values)))


def centring(differences: int) -> Doubles:
    """Give the matrix I - 1 / K of `Design.penalty`, where K is one more than `differences`."""
    return np.asarray(np.eye(differences) - 1 / (differences + 1))


def _encoded(column: Number | Category, rows: Rows) -> Array:
    if isinstance(column, Number):
        return column.standardise(rows.numbers(column.name))
    positions = column.positions(rows)
    return np.where(positions < 0, len(column.values), positions).astype(np.int32)


def _counts(column: Number | Category, rows: Rows, fewest: int) -> list[int]:
    """Give one column's entry of `Outline.columns`."""
    if isinstance(column, Category):
        return categories.people(rows, _encoded(column, rows), len(column.values) + 1)
    numbers = rows.numbers(column.name)
    is_missing = np.isnan(numbers)
    stands_out = ~is_missing
    # If nearly all rows everywhere have one value, that is this party's median too.
    usual = np.median(numbers[stands_out]) if stands_out.any() else column.mean
    if abs(usual - column.mean) <= _NEAR_THE_MEAN * column.deviation:
        stands_out &= numbers != usual
    (people,) = categories.people(rows, np.where(stands_out, 0, -1), 1)
    return [min(people, fewest), int(is_missing.sum())]


def _clusters(rows: Rows) -> Integers | None:
    return rows.ids.groups() if rows.ids is not None and rows.ids.has_repeats else None
