"""The table of a linear model's coefficients, in the columns' own units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse import tasks
from hanse.core.arrays import Array, Doubles
from hanse.core.errors import listing
from hanse.data.schema import Category, Number, Schema
from hanse.preparation import labels
from hanse.results.figures import Row
from hanse.training.exact.design import Design, Outline, levels_of
from hanse.training.exact.newton import Fit

FILE = "coefficients.csv"
INTERCEPT = "(intercept)"
MISSING = "(missing)"
REFERENCE = "reference"
SEPARATED = "separates the outcomes, so it has a penalty"
TOO_FEW = "too few rows"
COLLINEAR = "collinear"

_COVERAGE = 0.95
_MOST_LOG_RATIO = 700  # A float holds no larger power of e.


@dataclass(frozen=True)
class Estimates:
    """Holds all that the table of an exact model follows from."""

    design: Design
    outline: Outline
    fit: Fit
    score_products: Doubles
    fewest: int
    """A term is in the model only if at least this many people have it."""
    mean_weight: float = 1.0
    reference_class: int = 0
    """Of several classes, the others are set against this one."""

    def table(self) -> list[Row]:
        """Make a row for the intercept, each column of numbers and each level, for each output."""
        design = self.design
        outputs, width = design.shape
        to_own_units = np.kron(_against(self.reference_class, outputs), _own_units(design))
        values = to_own_units @ self.fit.coefficients
        if design.likelihood.has_dispersion:
            values[0] += design.schema.label_spec.mean
        errors, robust_errors = (
            np.sqrt(((to_own_units @ one) * to_own_units).sum(axis=1).clip(min=0))
            for one in self._covariances()
        )
        rows = []
        for output, class_name in enumerate(_classes(design.schema, self.reference_class)):
            for row, at in self._lines():
                row = {"column": row["column"], "value": row["value"], **class_name, **row}
                if at is not None:
                    at += output * width
                    row |= self._figures(at, values[at], errors[at], robust_errors[at])
                rows.append(row)
        return _alike(rows, self._headings(), design.schema)

    def _covariances(self) -> tuple[Doubles, Doubles]:
        """Give the model's own covariance, and the sandwich that is robust to its being wrong.

        With clusters, the sandwich has the usual correction for small samples, as in statsmodels.
        """
        inverse = self.fit.inverse_curvature()
        rows, ids = self.outline.rows, self.outline.ids
        robust = inverse @ self.score_products @ inverse
        if 1 < ids < rows:
            robust *= ids / (ids - 1) * (rows - 1) / self._residual_freedom
        if self.design.likelihood.has_dispersion:
            return inverse * 2 * max(self.fit.loss, 0) / self._residual_freedom, robust
        return inverse / self.mean_weight, robust

    @property
    def _residual_freedom(self) -> int:
        """The residual degrees of freedom are the rows less the coefficients that were fitted."""
        return max(self.outline.rows - int(self.fit.is_free.sum()), 1)

    def _lines(self) -> Iterator[tuple[Row, int | None]]:
        """Yield each line of one output's table, with its input if it has one."""
        design = self.design
        if design.first_term:
            yield {"column": INTERCEPT, "value": None}, 0
        for at, column in enumerate(design.schema.columns):
            counts = self.outline.columns[at]
            inputs = design.inputs_of(at)
            if isinstance(column, Number):
                why = f"{TOO_FEW} differ from the rest" if column.deviation else "never varies"
                note = None if inputs else f"left out: {why}"
                yield {"column": column.name, "value": None, "note": note}, next(iter(inputs), None)
                continue
            reference, *others = levels_of(column, counts, self.fewest) or [-1]
            input_of = dict(zip(sorted(others), inputs, strict=True))
            for level, value in enumerate([*column.values, MISSING]):
                row: Row = {"column": column.name, "value": value}
                if level == reference:
                    yield row | {"coefficient": 0.0, "note": REFERENCE}, None
                elif level in input_of:
                    yield row, input_of[level]
                elif counts[level]:
                    yield row | {"note": f"counts as the reference: {TOO_FEW}"}, None

    def _figures(self, at: int, value: float, error: float, robust_error: float) -> Row:
        if at in self.fit.aliased:
            names = dict.fromkeys(map(self._column_of, self.fit.aliased[at]))
            others = [name for name in names if name != INTERCEPT]
            why = f"{COLLINEAR} with {listing(others)}" if others else "never varies within a party"
            return {"note": f"left out: {why}"}
        row: Row = {"coefficient": float(value), **self._tested(value, error, "")}
        row |= self._tested(value, robust_error, "robust_")
        ratio = self.design.likelihood.ratio_name
        if ratio and self._column_of(at) != INTERCEPT:
            sources = {ratio: "coefficient", "ratio_low": "low", "ratio_high": "high"}
            for key, source in sources.items():
                logarithm = float(row[source] or 0)
                row[key] = float(np.exp(logarithm)) if logarithm < _MOST_LOG_RATIO else None
        width = self.design.shape[1]
        is_separated = self.fit.separated[at % width :: width].any()
        if is_separated:
            row["note"] = SEPARATED
        return row

    def _tested(self, value: float, error: float, prefix: str) -> Row:
        """Give Wald's interval and test, by Student's t for least squares."""
        is_clustered = prefix and 1 < self.outline.ids < self.outline.rows
        freedom: float = self.outline.ids - 1 if is_clustered else self._residual_freedom
        without_error = np.inf if value else 0.0
        statistic = abs(value) / error if error else without_error
        if self.design.likelihood.has_dispersion:
            reach = error * scipy.special.stdtrit(freedom, (1 + _COVERAGE) / 2)
            chance = 2 * scipy.special.stdtr(freedom, -statistic)
        else:
            reach = error * NormalDist().inv_cdf((1 + _COVERAGE) / 2)
            chance = math.erfc(statistic / math.sqrt(2))
        figures = {"standard_error": error, "low": value - reach, "high": value + reach}
        return {prefix + key: float(one) for key, one in (figures | {"p_value": chance}).items()}

    def _column_of(self, at: int) -> str:
        design = self.design
        term = at % design.shape[1] - design.first_term
        return design.schema.columns[design.terms[term].column].name if term >= 0 else INTERCEPT

    def _headings(self) -> list[str]:
        tested = ["standard_error", "low", "high", "p_value"]
        ratio = self.design.likelihood.ratio_name
        ratios = [ratio, "ratio_low", "ratio_high"] if ratio else []
        return ["coefficient", *tested, *ratios, *(f"robust_{key}" for key in tested), "note"]


def of_weights(schema: Schema, tensors: Mapping[str, Array]) -> list[Row]:
    """Make the table of a model that was trained by SGD, which has no standard errors."""
    whole = np.column_stack([tensors["weight"], tensors["bias"]]).astype(np.float64)
    whole = whole[1:] - whole[0] if schema.outputs > 1 else whole
    label = schema.label_spec
    rows: list[Row] = []
    for class_name, weights in zip(_classes(schema), whole * label.deviation, strict=True):
        intercept = label.mean + weights[-1]
        own: list[tuple[str, str | None, float]] = []
        for column in schema.columns:
            if isinstance(column, Number):
                slope = weights[0] / (column.deviation or np.inf)
                intercept -= slope * column.mean
                own.append((column.name, None, slope))
                weights = weights[1:]
            else:
                levels, weights = np.split(weights, [len(column.values)])
                intercept += levels[0]
                differences = zip(column.values, levels - levels[0], strict=True)
                own += [(column.name, *one) for one in differences]
        for name, value, coefficient in [(INTERCEPT, None, intercept), *own]:
            rows.append({"column": name, "value": value, **class_name, "coefficient": coefficient})
    return _alike(rows, ["coefficient", "standard_error", "p_value"], schema)


def _own_units(design: Design) -> Doubles:
    """Give the matrix that turns one output's coefficients into the columns' own units."""
    matrix = np.eye(design.shape[1])
    for at, term in enumerate(design.terms, design.first_term):
        column = design.schema.columns[term.column]
        if isinstance(column, Number):
            matrix[at, at] = 1 / column.deviation
            matrix[: design.first_term, at] = -column.mean / column.deviation
    return matrix * (design.schema.label_spec.deviation if design.likelihood.has_dispersion else 1)


def _against(reference: int, outputs: int) -> Doubles:
    """Give the matrix that turns differences from the first class into those from another."""
    of_classes = np.eye(outputs + 1, outputs, -1)
    return np.asarray(np.delete(of_classes - of_classes[reference], reference, axis=0))


def _classes(schema: Schema, reference: int = 0) -> list[Row]:
    """Name each output's class. Of several, each is set against the reference."""
    if isinstance(schema.label, Category) and tasks.named(schema.task).has_output_per_class:
        others = list(schema.label.values)
        first = others.pop(reference)
        return [{"class": name, "reference_class": first} for name in others]
    return [{}]


def _alike(rows: Sequence[Row], headings: Sequence[str], schema: Schema) -> list[Row]:
    """Give all rows the same keys in the same order, and any positive class last."""
    keys = ["column", "value", *_classes(schema)[0], *headings]
    positive = labels.positive(schema)
    last = {"positive_class": positive.value} if positive else {}
    return [{key: row.get(key) for key in keys} | last for row in rows]
