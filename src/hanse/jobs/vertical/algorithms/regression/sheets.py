"""A party's own terms are laid out as tables for people."""

from collections.abc import Iterator, Sequence

import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import listing
from hanse.data.schema import Category, Schema
from hanse.events import Warned
from hanse.jobs.vertical import bins
from hanse.jobs.vertical.algorithms.regression.report import Tabulated
from hanse.jobs.vertical.algorithms.regression.statistics import Statistics
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import Scorecard, Vertical
from hanse.jobs.vertical.shares import Levels, Points, Share, Slope, Term
from hanse.jobs.vertical.tables import AlignedTable
from hanse.kind import Inputs
from hanse.preparation import labels
from hanse.results.figures import Row

_CARD_HEADINGS = "column", "bin", "woe", "points", "rows"
"""A feature holder whose terms have all been dropped has only these."""


def check_positive_class(job: Vertical, schema: Schema, inputs: Inputs) -> None:
    """Refuse a scorecard whose points could run the wrong way."""
    if isinstance(job.model, Scorecard) and schema.label and not inputs.resumes:
        labels.require_positive(job.data, schema.label)


def save_coefficients(
    party: VerticalParty,
    share: Share,
    design: DesignMatrix,
    statistics: Statistics | None,
    zeros_are_dropped: bool = False,
) -> None:
    """Write and report a share's coefficients.

    A fit under encryption has no `statistics`, and only a zero shows that it has dropped a term.
    """
    rows = list(_coefficients(party.table, share, design, statistics))
    for row in rows if zeros_are_dropped else ():
        if row["value"] and row["coefficient"] == 0 and row["column"] not in design.left_out:
            row["note"] = "dropped: wrong sign"
    _save(party, Tabulated("coefficients", rows))


def save_scorecard(party: VerticalParty, share: Share) -> None:
    """Write and report a share's points, if it has any."""
    if share.points:
        rows = list(_scorecard(party, share, share.points))
        _save(party, Tabulated("scorecard", rows), _CARD_HEADINGS)


def warn_of_wrong_signs(party: VerticalParty, fitted: Sequence[Term]) -> None:
    """Name a scorecard's terms that run against their weights of evidence.

    No weight is negative, so that takes a negative slope, as a card of pure noise may get.
    """
    if wrong := [one.column for one in fitted if isinstance(one, Slope) and one.weights[0] < 0]:
        party.context.emit(
            Warned(
                f"At {party.name}, {listing(wrong)} has the wrong sign, and so gives more points "
                "for more risk. The card as a whole tells nothing of the label, so do not use it."
            )
        )


def _save(party: VerticalParty, sheet: Tabulated, if_empty: Sequence[str] = ()) -> None:
    party.save_sheet(sheet.name, party.with_positive(sheet.rows), if_empty)
    party.context.emit(sheet)


def _coefficients(
    table: AlignedTable, share: Share, design: DesignMatrix, statistics: Statistics | None
) -> Iterator[Row]:
    """Yield a row for any intercept, for each column of numbers, and for each category."""
    label = table.schema.label
    classes = label.values if isinstance(label, Category) else range(1, share.outputs + 1)
    names = list(map(str, classes)) if share.outputs > 1 else None

    def figures(weights: Sequence[float], at: int | None) -> Row:
        if not statistics or at is None:
            return _tests(names, weights, None, None) | {"variance_inflation": None, "note": None}
        reason = statistics.exits[at]
        inflation = float(statistics.inflation[at])
        note = "collinear with other columns of this party" if np.isinf(inflation) else None
        return _tests(names, weights, None if reason else statistics.errors[at], statistics) | {
            "variance_inflation": inflation if np.isfinite(inflation) and not reason else None,
            "note": f"dropped: {reason}" if reason else note,
        }

    if share.start:
        row: Row = {"column": "(intercept)", "value": None, "mean": None}
        errors = statistics.intercept_errors if statistics else None
        yield row | figures(share.start, None) | _tests(names, share.start, errors, statistics)
    columns = zip(table.features, share.terms or [], design.inputs_of_lines(), strict=True)
    for feature, term, inputs in columns:
        if isinstance(term, Levels):
            captions = bins.cell_captions(feature, [])
            for value, weights, at in zip(captions, term.weights, inputs, strict=True):
                yield {"column": term.column, "value": value, "mean": None} | figures(weights, at)
        else:
            what = "(weight of evidence)" if table.encodings else None
            row = {"column": term.column, "value": what, "mean": term.mean}
            yield row | figures(term.weights, inputs[0])


def _tests(
    classes: Sequence[str] | None,
    weights: Sequence[float],
    errors: Doubles | None,
    statistics: Statistics | None,
) -> Row:
    """Give a coefficient with its standard error and p-value, or those of each of the classes."""
    row: Row = {}
    for output, weight in enumerate(weights):
        error = p_value = None
        if statistics and errors is not None and errors[output]:
            error = float(errors[output])
            p_value = statistics.p_value(weight, error)
        of_class = f" {classes[output]}" if classes else ""
        row[f"class{of_class}" if classes else "coefficient"] = weight
        row |= {f"standard_error{of_class}": error, f"p_value{of_class}": p_value}
    return row


def _scorecard(party: VerticalParty, share: Share, points: Points) -> Iterator[Row]:
    """Yield a row for any base points, and for each cell of each column that earns points."""
    table = party.table

    def counted(positives: int, rows: int) -> Row:
        return {"rows": rows, "positives": positives} if party.is_label_holder else {"rows": rows}

    for base in points.of(np.array(share.start)).tolist():
        row: Row = {"column": "(base)", "bin": None, "woe": None, "points": base}
        yield row | counted(int(table.targets[: table.training].sum()), table.training)
    columns = zip(
        table.schema.columns, table.encodings, share.terms or [], table.cell_counts, strict=True
    )
    for feature, encoding, term, counts in columns:
        if not np.any(term.weights):
            continue
        captions = bins.cell_captions(feature, encoding.edges, encoding.special)
        earned = points.of_part(term.scores(np.array(encoding.values))[:, 0]).tolist()
        cells = zip(captions, encoding.values, earned, counts.tolist(), strict=True)
        for caption, woe, score, count in cells:
            row = {"column": term.column, "bin": caption, "woe": woe, "points": score}
            yield row | counted(*count)
