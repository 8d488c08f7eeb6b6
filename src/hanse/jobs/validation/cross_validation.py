"""A fold of a cross-validation is played in a folder of its own, and its score is reported here."""

import time
from dataclasses import replace
from statistics import fmean
from typing import Annotated, ClassVar

import msgspec

from hanse.core import storage
from hanse.core.settings import Count, PartyName
from hanse.events import Event, Record, journal
from hanse.jobs.validation import intervals
from hanse.jobs.validation import report as validation
from hanse.jobs.validation.assessment import Assessment
from hanse.kind import EVENTS, FOLD_FOLDER, Emit, RoleContext, unheard
from hanse.results import figures
from hanse.results.charts import Chart
from hanse.results.figures import Summary
from hanse.results.sections import Section, TextTable

Metrics = Annotated[dict[str, float], msgspec.Meta(max_length=len(figures.METRICS))]


def of_fold(context: RoleContext, fold: int, listener: Emit = unheard) -> RoleContext:
    """Give the context of a fold, with its own folder and events.

    It has its own run id too, so that nothing signed in one fold is valid in another.
    """
    folder = context.folder / FOLD_FOLDER.format(fold)
    storage.make_folder(folder)
    events = journal(folder / EVENTS, [Event])

    def emit(event: Event) -> None:
        events.append(Record(time=time.time(), event=event))
        listener(event)

    identity = replace(context.identity, run=context.identity.run + fold.to_bytes(4))
    return replace(context, identity=identity, folder=folder, emit=emit)


class FoldScore(msgspec.Struct, frozen=True):
    """A model's metrics on the fold that it was trained without."""

    name: PartyName
    """This is the fold's number, or the party that was left out."""
    rows: Count
    metrics: Metrics


class CrossValidated(Event, frozen=True, tag="cross_validated"):
    """Every fold has been played."""

    speaker_only: ClassVar[bool] = True

    folds: list[FoldScore]
    curves: Assessment | None
    """These are out of fold: each row is scored by the model that was trained without it."""

    def add_to(self, summary: Summary, party: str | None) -> None:
        means, ranges = {}, {}
        for key in figures.METRICS:
            scores = [fold.metrics[key] for fold in self.folds if key in fold.metrics]
            if len(scores) > 1:
                low, high = intervals.of_folds(scores)
                means[key] = fmean(scores)
                ranges[key] = [
                    max(low, -1.0 if key == "gini" else 0.0),
                    high if figures.is_error(key) else min(high, 1.0),
                ]
        found = storage.plain(self)
        summary["cross_validation"] = {
            "metrics": means,
            "intervals": ranges,
            "folds": found["folds"],
            "curves": found["curves"],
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
    is_on_shares = summary["kind"] == "vertical" and "protection.keeper" in summary["settings"]
    if is_on_shares and "auc" in keys:
        notes.append("On shares a fold's figures come from 24 bands, and tend to be a little low.")
    return {"tables": tables, "notes": notes}


def _folds_charts(summary: Summary) -> dict[str, Chart]:
    curves = summary["cross_validation"]["curves"]
    return validation.charts(summary, curves) if curves else {}


SECTION = Section(
    key="cross_validation",
    title="Cross-validation",
    sentences=_folds_sentences,
    charts=_folds_charts,
    template=validation.TEMPLATE,
    context=_folds_context,
)
