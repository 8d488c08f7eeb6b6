"""The events and report sections of cross-validation, and of the parties that only test."""

from statistics import fmean
from typing import Annotated, Any, ClassVar

import msgspec

from hanse.core.settings import Count, PartyName
from hanse.events import Event
from hanse.jobs.horizontal.validation import intervals
from hanse.jobs.horizontal.validation import report as validation
from hanse.jobs.horizontal.validation.assessment import Assessment
from hanse.results import figures
from hanse.results.charts import Chart
from hanse.results.figures import Summary
from hanse.results.sections import Section, TextTable

Metrics = Annotated[dict[str, float], msgspec.Meta(max_length=len(figures.METRICS))]

_MOST_PARTIES_DRAWN = 4  # Each has two charts, and more would crowd the page.


class FoldScore(msgspec.Struct, frozen=True):
    """A model's metrics on the fold that it was trained without."""

    name: PartyName
    """This is the fold's number, or the party that was left out."""
    rows: Count
    metrics: Metrics


class PartyScore(msgspec.Struct, frozen=True):
    """What a party publishes of how a model does on its rows, which the model has not seen."""

    metrics: Metrics
    assessment: Assessment


class CrossValidated(Event, frozen=True, tag="cross_validated"):
    """Every fold has been played."""

    speaker_only: ClassVar[bool] = True

    folds: list[FoldScore]
    curves: Assessment | None
    """These are of every row, under the model that was trained without it."""

    def add_to(self, summary: Summary, party: str | None) -> None:
        means, ranges = {}, {}
        for key in figures.METRICS:
            scores = [fold.metrics[key] for fold in self.folds if key in fold.metrics]
            if len(scores) > 1:
                low, high = intervals.of_folds(scores)
                means[key] = fmean(scores)
                ranges[key] = [max(low, 0.0), high if figures.is_error(key) else min(high, 1.0)]
        found = validation.plain(self)
        summary["cross_validation"] = {
            "metrics": means,
            "intervals": ranges,
            "folds": found["folds"],
            "curves": found["curves"],
        }


class TestedAt(Event, frozen=True, tag="tested_at"):
    """The parties that only test have published their scores."""

    speaker_only: ClassVar[bool] = True

    scores: dict[str, PartyScore]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["test_only"] = {
            name: {"metrics": score.metrics} | validation.plain(score.assessment)
            for name, score in self.scores.items()
        }


def _folds_sentences(summary: Summary) -> list[str]:
    found = summary["cross_validation"]
    how = f"Over {len(found['folds'])} folds"
    if summary["settings"]["validation.folds"] == "parties":
        how = "With each party left out in turn"
    means = validation.listed(found["metrics"], found["intervals"])
    said = [f"{how}, the mean and its 95% interval: {means}."]
    rates = validation.at_threshold(summary, found["curves"]) if found["curves"] else []
    return said + [f"Out of fold, {text[0].lower()}{text[1:]}" for text in rates]


def _folds_context(summary: Summary) -> dict[str, object]:
    found = summary["cross_validation"]
    folds = found["folds"][: figures.MOST_COLUMNS_LISTED]
    keys = list(found["metrics"])
    rows = [
        [fold["name"], f"{fold['rows']:,}"]
        + [figures.metric(key, fold["metrics"].get(key)) for key in keys]
        for fold in folds
    ]
    tables = [TextTable(["Left out", "Rows", *(figures.METRICS[key] for key in keys)], rows)]
    notes = ["Each row is scored by a model that was trained without it."]
    if found["curves"]:
        tables += validation.thresholds(found["curves"])
        notes.append(validation.how_drawn(found["curves"]))
    return {"tables": tables, "notes": notes}


def _folds_charts(summary: Summary) -> dict[str, Chart]:
    curves = summary["cross_validation"]["curves"]
    return validation.charts(summary, curves) if curves else {}


def _testers_sentences(summary: Summary) -> list[str]:
    said = []
    for name, found in _others(summary).items():
        metrics = validation.listed(found["metrics"], found["intervals"])
        rates = validation.at_threshold(summary, found) if found["intervals"] else []
        first = f"On the {found['rows']:,} rows of {name}, which only tests: {metrics}."
        said.append(" ".join([first, *rates]))
    return said


def _testers_charts(summary: Summary) -> dict[str, Chart]:
    return {
        f"{caption} at {name}": chart
        for name, found in list(_others(summary).items())[:_MOST_PARTIES_DRAWN]
        for caption, chart in validation.charts(summary, found).items()
    }


def _others(summary: Summary) -> dict[str, Any]:
    """Give the published scores, but for that of a party whose own page has its exact one."""
    scores = summary["test_only"].items()
    return {name: found for name, found in scores if [name] != list(summary["parties"])}


EVENTS = (CrossValidated, TestedAt)
SECTIONS = (
    Section(
        key="cross_validation",
        title="Cross-validation",
        sentences=_folds_sentences,
        charts=_folds_charts,
        template=validation.TEMPLATE,
        context=_folds_context,
    ),
    Section(
        key="test_only",
        when=_others,
        title="External validation",
        sentences=_testers_sentences,
        charts=_testers_charts,
        template=validation.TEMPLATE,
        context=lambda summary: {
            "tables": [],
            "notes": [
                "Intervals are of 95%. The curves rest on a few groups of rows, so the area under "
                "one is less than its AUC. Under join, such a party's own report has exact curves."
            ],
        },
    ),
)
