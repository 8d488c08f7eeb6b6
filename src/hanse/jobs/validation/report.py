"""The events and report sections of validation."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, ClassVar, Literal

import msgspec

from hanse import tasks
from hanse.core import storage
from hanse.events import Event
from hanse.jobs.validation import forecasts
from hanse.jobs.validation.assessment import Assessment
from hanse.results import figures
from hanse.results.charts import AgainstDiagonal, Chart
from hanse.results.figures import Summary
from hanse.results.sections import Section, TextTable, read_template

Found = Mapping[str, Any]
"""An `Assessment`, as a summary holds it."""

_RARE = 0.1  # Half of a calibration plot's points would then lie in a hundredth of the unit square.


class Validated(Event, frozen=True, tag="validated"):
    """The final model has been assessed, on the rows that its metrics are of."""

    speaker_only: ClassVar[bool] = True

    assessment: Assessment
    is_exact: bool = False
    """This party holds those rows, so its ROC curve has a point for every score."""

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["validation"] = storage.plain(self.assessment) | {"exact": self.is_exact}


class ScoredOwn(Event, frozen=True, tag="scored_own"):
    """A party has scored the final model on its own rows. This goes to its own folder only."""

    metrics: dict[str, float]
    rows: int
    on: Literal["test", "training"]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["parties"][party]["own_score"] = msgspec.structs.asdict(self)


def listed(metrics: Found, intervals: Found) -> str:
    """Write some metrics in a row, each with any interval."""
    return ", ".join(
        f"{title} {figures.with_interval(key, metrics[key], intervals.get(key))}"
        for key, title in figures.METRICS.items()
        if key in metrics
    )


def _is_binary(summary: Summary) -> bool:
    return forecasts.is_binary(tasks.named(summary["settings"]["data.task"]))


def _rates(threshold: Found) -> list[str]:
    keys = "sensitivity", "specificity"
    return [
        figures.with_interval(key, threshold[key], threshold[f"{key}_interval"]) for key in keys
    ]


def at_threshold(summary: Summary, found: Found) -> list[str]:
    """Give the sensitivity and specificity at the job's threshold, or say why there are none."""
    if not _is_binary(summary) or found.get("withheld"):
        return []
    wanted = summary["settings"].get("validation.threshold", 0.5)
    for threshold in found["thresholds"]:
        if abs(threshold["probability"] - wanted) < 1e-9:
            sensitivity, specificity = _rates(threshold)
            rates = f"sensitivity {sensitivity}, specificity {specificity}"
            return [f"At a threshold of {wanted:g}: {rates}."]
    return [
        f"At a threshold of {wanted:g}, sensitivity and specificity rest on too few rows to show."
    ]


def charts(summary: Summary, found: Found) -> dict[str, Chart]:
    """Give the ROC curve and the calibration plot, as far as an assessment has them."""
    drawn: dict[str, Chart] = {}
    if found["roc"]:
        drawn["ROC curve"] = AgainstDiagonal(found["roc"], "1 - specificity", "Sensitivity")
    if groups := found["groups"]:
        labels = "Mean prediction", "Mean of the label"
        if _is_binary(summary):
            labels = "Predicted probability", "Share that was positive"
        elif groups[0]["interval"]:
            labels = "Probability of the predicted class", "Share that was right"
        points = [(group["predicted"], group["observed"]) for group in groups]
        bars = [group["interval"] for group in groups if group["interval"]]
        drawn["Calibration"] = calibration(points, labels, bars)
    return drawn


def calibration(
    points: Sequence[Sequence[float]], labels: tuple[str, str], bars: Sequence[Sequence[float]]
) -> AgainstDiagonal:
    """Give a calibration plot. Probabilities have `bars`, and small ones get logarithmic axes."""
    predicted = [x for x, _ in points]
    is_rare = bool(bars) and min(predicted) > 0 and median(predicted) < _RARE
    is_unit_square = bool(bars) and not is_rare
    return AgainstDiagonal(points, *labels, bars, is_unit_square, is_logarithmic=is_rare)


def thresholds(found: Found) -> list[TextTable]:
    """Give the table of thresholds, if there are any."""
    rows = [[f"{one['probability']:.3g}", *_rates(one)] for one in found["thresholds"]]
    return [TextTable(["Positive above", "Sensitivity", "Specificity"], rows)] if rows else []


def how_drawn(found: Found) -> str:
    """Say what the curves rest on."""
    if found.get("exact"):
        return "This party holds these rows, so the curves are exact. No other party has them."
    if found.get("withheld"):
        return (
            "The points of a sweep share no curves, since their groups of rows could differ by one "
            "person. Run the chosen point by itself to get them."
        )
    if not found["groups"]:
        return (
            "The rows, or those of an outcome, are too few for curves that single nobody out. "
            "Cross-validation scores more rows, and test rows at one party give exact curves."
        )
    said = f"So as to single nobody out, the curves rest on {len(found['groups'])} groups of rows."
    return f"{said} The ROC curve is straight within each." if found["roc"] else said


def _sentences(summary: Summary) -> list[str]:
    found = summary["validation"]
    said = f"With 95% intervals: {listed(summary['metrics'], found['intervals'])}."
    return [said, *at_threshold(summary, found)] if found["intervals"] else []


def _context(summary: Summary) -> dict[str, object]:
    found = summary["validation"]
    notes = [figures.scored_on(summary)]
    if forecasts.has_groups(tasks.named(summary["settings"]["data.task"])):
        notes.append(how_drawn(found))
    if summary["scored_on"]["set"] == "training":
        notes.append("Training rows flatter a model: set validation.folds or data.test_fraction.")
    return {"tables": thresholds(found), "notes": notes}


def _own_scores(summary: Summary) -> dict[str, Found]:
    parties = summary["parties"].items()
    return {name: party["own_score"] for name, party in parties if "own_score" in party}


def _own_table(summary: Summary) -> dict[str, object]:
    scores = dict(list(_own_scores(summary).items())[: figures.MOST_COLUMNS_LISTED])
    keys = [key for key in figures.METRICS if any(key in one["metrics"] for one in scores.values())]
    rows = [
        [name, f"{one['rows']:,} {one['on']}"]
        + [figures.metric(key, one["metrics"].get(key)) for key in keys]
        for name, one in scores.items()
    ]
    notes = ["Each party works this out for itself."]
    if len(scores) < len(_own_scores(summary)):
        notes.append(f"These are the first {len(scores)}, and summary.json has all.")
    table = TextTable(["", "Rows", *(figures.METRICS[key] for key in keys)], rows)
    return {"tables": [table], "notes": notes}


def _own_sentence(summary: Summary) -> list[str]:
    """Tell a party that is played alone how the model does on its rows."""
    if len(summary["parties"]) > 1:
        return []
    ((name, own),) = _own_scores(summary).items()
    return [f"On the {own['rows']:,} {own['on']} rows of {name}: {listed(own['metrics'], {})}."]


TEMPLATE = read_template(__file__, "validation.html")
"""This shows a section's sentences and charts, and the tables and `notes` of its context."""

EVENTS = (Validated, ScoredOwn)
FINAL_MODEL = Section(
    key="validation",
    when=lambda summary: "scored_on" in summary,
    title="Validation",
    sentences=_sentences,
    charts=lambda summary: charts(summary, summary["validation"]),
    template=TEMPLATE,
    context=_context,
)
OWN_ROWS = Section(
    key="parties",
    when=_own_scores,
    title="The model on each party's own rows",
    sentences=_own_sentence,
    template=TEMPLATE,
    context=_own_table,
)
