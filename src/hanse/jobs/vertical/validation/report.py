"""These sections show the tables of a validation. `hanse monitor` shows the same of new rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hanse.jobs.validation import report as shared
from hanse.jobs.vertical.validation.stability import LARGE_SHIFT, SOME_SHIFT
from hanse.results import figures
from hanse.results.charts import AgainstDiagonal, Chart, Forest, Lines
from hanse.results.figures import Summary
from hanse.results.sections import Section, TextTable

Found = Mapping[str, Any]
"""This is a row of a table, as a summary holds it."""
Cell = Callable[[Found], str]

INDEX_NOTE = (
    f"The population stability index counts as stable below {SOME_SHIFT:g}, and as a large "
    f"shift from {LARGE_SHIFT:g}."
)
_UNITS = {"points": "Points", "log_odds": "Log odds", "prediction": "Prediction"}


def rows_of(summary: Summary, name: str) -> list[Found]:
    return list(summary.get("validation_tables", {}).get(name, []))


def _of_scored(summary: Summary, name: str) -> list[Found]:
    """Give a table's rows of the last sample, which the model's metrics are of."""
    rows = rows_of(summary, name)
    return [row for row in rows if row["sample"] == rows[-1]["sample"]]


def _by_sample(rows: Sequence[Found]) -> dict[str, list[Found]]:
    samples: dict[str, list[Found]] = {}
    for row in rows:
        samples.setdefault(row["sample"], []).append(row)
    return samples


def table_of(rows: Sequence[Found], columns: Mapping[str, Cell]) -> TextTable:
    return TextTable(list(columns), [[cell(row) for cell in columns.values()] for row in rows])


def metric(key: str) -> Cell:
    """Make the cell of a metric, with its interval."""

    def cell(row: Found) -> str:
        if row.get(f"{key}_low") is None:
            return figures.metric(key, row.get(key))
        return figures.with_interval(key, row[key], [row[f"{key}_low"], row[f"{key}_high"]])

    return cell


def share(key: str) -> Cell:
    def cell(row: Found) -> str:
        if row.get(f"{key}_low") is None:
            return figures.share(row.get(key))
        low, high = (figures.share(row[f"{key}_{end}"]) for end in ("low", "high"))
        return f"{figures.share(row[key])} ({low[:-1]} to {high[:-1]})"

    return cell


def _number(key: str) -> Cell:
    return lambda row: "-" if row.get(key) is None else figures.number(row[key])


def psi(row: Found) -> str:
    return "-" if row.get("psi") is None else f"{row['psi']:.3f}, {row['stability']}"


def _overview(rows: Sequence[Found]) -> dict[str, Cell]:
    """Give the cells that describe some samples, or some segments."""
    has = {key for row in rows for key, value in row.items() if value is not None}
    cells: dict[str, Cell] = {"Rows": lambda row: f"{row['rows']:,}"}
    if any(row.get("labelled", row["rows"]) < row["rows"] for row in rows):
        cells["With a label"] = lambda row: f"{row.get('labelled', row['rows']):,}"
    if "positives" in has:
        cells["Positives"] = lambda row: f"{row['positives']:,}" if "positives" in row else "-"
        cells |= {"Positive rate": share("mean_label"), "Predicted": share("mean_prediction")}
    elif "mean_label" in has:
        cells |= {"Mean label": _number("mean_label"), "Predicted": _number("mean_prediction")}
    cells |= {title: metric(key) for key, title in figures.METRICS.items() if key in has}
    return cells | ({"Stability index": psi} if "psi" in has else {})


def side_by_side(summary: Summary) -> TextTable:
    samples = rows_of(summary, "samples")
    rows = [[title, *map(cell, samples)] for title, cell in _overview(samples).items()]
    return TextTable(["", *(row["sample"].capitalize() for row in samples)], rows)


def _samples_context(summary: Summary) -> dict[str, object]:
    samples = rows_of(summary, "samples")
    notes = ["Intervals are of 95%."]
    if banded := [row["sample"] for row in samples if row["figures_from"] == "bands"]:
        notes.append(f"No score of a {' or '.join(banded)} row was opened.")
        if "auc" in samples[0]:
            notes.append("Their AUC and KS come from 24 bands, and tend to be a little low.")
    if samples[-1]["sample"] == "training":
        notes.append("Training rows flatter a model: set data.test_fraction or validation.folds.")
    elif len(samples) == 1:
        notes.append("The training rows' scores stay with the feature holders.")
    notes.append("Each table is also a CSV file in the label holder's folder.")
    return {"tables": [side_by_side(summary)], "notes": notes}


def _shifts(summary: Summary) -> list[str]:
    first, *later = rows_of(summary, "samples")
    return [
        f"The scores of the {row['sample']} rows have moved far from those of the "
        f"{first['sample']} rows: their stability index is {row['psi']:.2f}."
        for row in later
        if row.get("stability") == "large shift"
    ]


def _band(row: Found) -> str:
    """Name a band by its scores."""
    if "predicted_class" in row:
        return str(row["predicted_class"])
    if "points_from" in row:
        low, high = (
            _unless_none("{:.6g}".format, row[key]) for key in ("points_from", "points_below")
        )
        return _range(low, high, "{} or more", "under {}", "{} to under {}")
    low, high = (_unless_none(figures.number, row[key]) for key in ("above", "up_to"))
    return _range(low, high, "above {}", "up to {}", "{} to {}")


def _unless_none(shown: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else shown(value)


def _range(low: str, high: str, only_low: str, only_high: str, both: str) -> str:
    """Word a range by the form for the ends that it has."""
    if low and high:
        return both.format(low, high)
    if low:
        return only_low.format(low)
    return only_high.format(high) if high else "all"


def _band_title(row: Found) -> str:
    if "predicted_class" in row:
        return "Predicted class"
    return "Points" if "points_from" in row else "Score"


def _gains_context(summary: Summary) -> dict[str, object]:
    rows = _of_scored(summary, "gains")
    columns = {_band_title(rows[0]): _band, "Rows": share("share_of_rows")}
    if "predicted_class" in rows[0]:
        columns["Right"] = share("observed")
    elif "observed_low" in rows[0]:
        columns |= {"Predicted": share("predicted"), "Positive rate": share("observed")}
    else:
        columns |= {"Mean prediction": _number("predicted"), "Mean label": _number("observed")}
    notes = [f"The table is of the {rows[0]['sample']} rows."]
    if "lift" in rows[0]:
        columns["Lift"] = lambda row: f"{row['lift']:.2f}"
        columns["Positives so far"] = share("positives_so_far")
        columns["Lift so far"] = lambda row: f"{row['lift_so_far']:.2f}"
        notes.append("Lift is a band's positive rate over that of all rows.")
    return {"tables": [table_of(rows, columns)], "notes": notes}


def _gains_charts(summary: Summary) -> dict[str, Chart]:
    rows = _of_scored(summary, "gains")[::-1]
    if "predicted_class" in rows[0]:
        return {}
    drawn: dict[str, Chart] = {}
    if "roc" in summary:
        drawn["ROC curve"] = AgainstDiagonal(summary["roc"], "1 - specificity", "Sensitivity")
    if samples := _by_sample([row for row in rows_of(summary, "gains") if "lift" in row]):
        gains = {
            name: [(0, 0), *((row["rows_so_far"], row["positives_so_far"]) for row in some)]
            for name, some in samples.items()
        }
        axes = "Share of rows, from the riskiest", "Share of positives"
        drawn["Gains"] = Lines(gains, *axes, has_diagonal=True)
    bars = [(row["observed_low"], row["observed_high"]) for row in rows if "observed_low" in row]
    labels = (
        ("Predicted probability", "Positive rate") if bars else ("Mean prediction", "Mean label")
    )
    points = [(row["predicted"], row["observed"]) for row in rows]
    return drawn | {"Calibration": shared.calibration(points, labels, bars)}


def _cut_offs_context(summary: Summary) -> dict[str, object]:
    rows = rows_of(summary, "cut_offs")
    columns = {"Flag above": lambda row: f"{100 * row['above']:.4g}%"}
    if "points_below" in rows[0]:
        columns["Points under"] = _number("points_below")
    columns |= {
        "Flagged": share("flagged"),
        "Sensitivity": share("sensitivity"),
        "Specificity": lambda row: figures.share(row["specificity"]),
        "Rate if flagged": share("rate_of_flagged"),
        "Rate if not": share("rate_of_others"),
    }
    notes = [
        f"This is what flagging, or declining, the {rows[0]['sample']} rows above each probability "
        "would do. Sensitivity is the share of positives that are flagged, and specificity the "
        "share of negatives that are not. The last two columns are positive rates."
    ]
    return {"tables": [table_of(rows, columns)], "notes": notes}


def _distribution_charts(summary: Summary) -> dict[str, Chart]:
    drawn: dict[str, Chart] = {}
    if bars := rows_of(summary, "score_distribution"):
        lines = {
            key.removeprefix("share_of_"): [
                *((row["from"], row[key]) for row in bars),
                (bars[-1]["to"], bars[-1][key]),
            ]
            for key in bars[0]
            if key.startswith("share_of_")
        }
        chart = Lines(lines, _UNITS[bars[0]["unit"]], "Share of rows", is_histogram=True)
        drawn[f"Scores of the {bars[0]['sample']} rows"] = chart
    rows = rows_of(summary, "stability")
    if rows and "band" in rows[0]:
        samples = _by_sample(rows)
        first = next(iter(samples.values()))
        lines = {rows[0]["against"]: [(row["band"], row["expected_share"]) for row in first]}
        lines |= {
            name: [(row["band"], row["share"]) for row in some] for name, some in samples.items()
        }
        drawn["Rows in each band"] = Lines(
            lines, "Band, from the highest prediction", "Share of rows"
        )
    return drawn


def _stability_context(summary: Summary) -> dict[str, object]:
    samples = _by_sample(rows_of(summary, "stability"))
    if not samples:
        return {"tables": [], "notes": []}
    first = next(iter(samples.values()))
    headings = [_band_title(first[0]), first[0]["against"].capitalize()]
    rows = [[_band(row), figures.share(row["expected_share"])] for row in first]
    totals = ["Stability index", ""]
    for name, some in samples.items():
        headings += name.capitalize(), "Adds to the index"
        totals += "", f"{sum(row['psi'] for row in some):.4f}"
        for cells, row in zip(rows, some, strict=True):
            cells += figures.share(row["share"]), f"{row['psi']:.4f}"
    return {"tables": [TextTable(headings, [*rows, totals])], "notes": [INDEX_NOTE]}


def _segment_name(rows: Sequence[Found]) -> Cell:
    is_mixed = len(_by_sample(rows)) > 1
    return lambda row: f"{row['value']}, {row['sample']}" if is_mixed else row["value"]


def _segments_context(summary: Summary) -> dict[str, object]:
    rows = rows_of(summary, "segments")
    cells = _overview(rows)
    if cells.pop("Gini", None):  # The page has no room for these two's intervals.
        cells["KS"] = lambda row: figures.metric("ks", row.get("ks"))
    notes = [f"These are the {' and the '.join(_by_sample(rows))} rows."]
    if any(row["figures_from"] == "bands" for row in rows_of(summary, "samples")):
        notes.append("validation.open_scores adds the others, whose scores it opens.")
    return {
        "tables": [table_of(rows, {rows[0]["column"]: _segment_name(rows), **cells})],
        "notes": notes,
    }


def _segments_charts(summary: Summary) -> dict[str, Chart]:
    rows = rows_of(summary, "segments")
    key = next((key for key in figures.METRICS if any(key in row for row in rows)), "")
    rows = [row for row in rows if row.get(f"{key}_low") is not None][
        -figures.MOST_COLUMNS_LISTED :
    ]
    if len(rows) < 2:
        return {}
    intervals = [[row[key], row[f"{key}_low"], row[f"{key}_high"]] for row in rows]
    overall = rows_of(summary, "samples")[-1].get(key, 0.0)
    chart = Forest(
        list(map(_segment_name(rows), rows)), intervals, figures.title(key), line=overall
    )
    return {f"By {rows[0]['column']}, with a line for all {rows[-1]['sample']} rows": chart}


def _section(title: str, *tables: str, **parts: Any) -> Section:
    """Declare a section that is shown if any of these tables has rows."""
    return Section(
        key="validation_tables",
        when=lambda summary: any(rows_of(summary, name) for name in tables),
        title=title,
        template=shared.TEMPLATE,
        **parts,
    )


def _has_lift(summary: Summary) -> bool:
    return any("lift" in row for row in rows_of(summary, "gains"))


SAMPLES = _section(
    "Validation", "samples", table=side_by_side, context=_samples_context, cautions=_shifts
)
_BANDS = _section("Bands of the score", "gains", charts=_gains_charts, context=_gains_context)
DETAILS = (
    replace(_BANDS, title="Gains, lift and calibration", when=_has_lift),
    replace(_BANDS, when=lambda summary: rows_of(summary, "gains") and not _has_lift(summary)),
    _section("Cut-offs", "cut_offs", context=_cut_offs_context),
    _section(
        "Score distribution and stability",
        "score_distribution",
        "stability",
        charts=_distribution_charts,
        context=_stability_context,
    ),
    _section("By segment", "segments", charts=_segments_charts, context=_segments_context),
)
