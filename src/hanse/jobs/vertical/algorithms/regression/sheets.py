"""A party's own terms, as tables for people."""

from collections.abc import Sequence

import numpy as np

from hanse.data.schema import Category
from hanse.jobs.vertical import bins
from hanse.jobs.vertical.shares import Levels, Points, Term
from hanse.jobs.vertical.tables import AlignedTable
from hanse.results.figures import Row


def coefficients(own: AlignedTable, fitted: Sequence[Term], start: Sequence[float]) -> list[Row]:
    def row(column: str, value: str | None, mean: float | None, weights: Sequence[float]) -> Row:
        label, names = own.schema.label, ["coefficient"]
        if len(weights) > 1:
            classes = label.values if isinstance(label, Category) else range(1, len(weights) + 1)
            names = [f"class {name}" for name in classes]
        return {
            "column": column,
            "value": value,
            "mean": mean,
            **dict(zip(names, weights, strict=True)),
        }

    rows = [row("(intercept)", None, None, start)] if start else []
    for feature, term in zip(own.features, fitted, strict=True):
        if isinstance(term, Levels):
            levels = zip(bins.cell_captions(feature, []), term.weights, strict=True)
            rows += [row(term.column, value, None, weights) for value, weights in levels]
        else:
            what = "(weight of evidence)" if own.encodings else None
            rows.append(row(term.column, what, term.mean, term.weights))
    return rows


def scorecard(
    own: AlignedTable, fitted: Sequence[Term], start: Sequence[float], points: Points
) -> list[Row]:
    rows: list[Row] = [
        {"column": "(base)", "bin": None, "woe": None, "points": base}
        for base in points.of(np.array(start)).tolist()
    ]
    for feature, lookup, term in zip(own.schema.columns, own.encodings, fitted, strict=True):
        earned = points.factor * term.scores(np.array(lookup.values))[:, 0] + 0.0
        cells = zip(
            bins.cell_captions(feature, lookup.edges), lookup.values, earned.tolist(), strict=True
        )
        rows += [{"column": term.column, "bin": b, "woe": w, "points": p} for b, w, p in cells]
    return rows
