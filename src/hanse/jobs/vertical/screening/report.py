"""Feature screening adds these events and report sections."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from hanse.events import Event
from hanse.results import figures
from hanse.results.figures import MOST_COLUMNS_LISTED, Summary
from hanse.results.sections import Section, TextTable, read_template


class Bin(msgspec.Struct, frozen=True, omit_defaults=True):
    """This is one bin of a column, with its weight of evidence (`woe`) if the party knows it."""

    rows: int
    values: str | None = None
    """These values fall in the bin. A party knows them only for its own columns."""
    positives: int | None = None
    woe: float | None = None


class ScreenedColumn(msgspec.Struct, frozen=True, omit_defaults=True):
    """This is what screening has found about one column."""

    party: str
    feature: str
    missing: float
    """This share of the rows has no value."""
    bins: list[Bin]
    information_value: float | None = None
    dropped: str | None = None
    """This names the test that the column failed, if any."""
    shown_as: str | None = None
    """The label holder knows this feature holder's column by this name."""


class Screened(Event, frozen=True, tag="screened"):
    """Columns have been screened. The label holder lists all, best first, and others their own."""

    speaker_only: ClassVar[bool] = True

    features: list[ScreenedColumn]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["features"] = msgspec.to_builtins(self.features)


class Correlated(Event, frozen=True, tag="correlated"):
    """These are the Pearson correlations between the columns of numbers."""

    features: list[str]
    matrix: list[list[float]]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["correlations"] = {"features": self.features, "matrix": self.matrix}


def _columns_kept(summary: Summary) -> str:
    features = summary["features"]
    kept = sum("dropped" not in feature for feature in features)
    columns = f"{len(features):,} {figures.plural('column', len(features))}"
    if "shown_as" in features[0]:
        columns = f"this party's {columns}"
    return f"Screening keeps {kept:,} of {columns}."


def _verdict(feature: Mapping[str, Any]) -> str:
    failed = feature.get("dropped")
    if not failed:
        return "kept"
    return f"dropped for {'missing values' if failed == 'missing' else failed}"


def _table(summary: Summary) -> TextTable:
    features = summary["features"]
    has_values = "information_value" in features[0]
    rows = []
    for feature in features[:MOST_COLUMNS_LISTED]:
        name = f"{feature['party']}: {feature['feature']}"
        value = [f"{feature['information_value']:.3f}"] if has_values else []
        rows.append([name, *value, f"{feature['missing']:.1%}", _verdict(feature)])
    if len(features) > MOST_COLUMNS_LISTED:
        rows.append([f"and {len(features) - MOST_COLUMNS_LISTED} more in features.csv"])
    value_heading = ["Information value"] if has_values else []
    return TextTable(["Column", *value_heading, "Missing", ""], rows, ends_in_text=True)


def _has_features(summary: Summary) -> bool:
    return bool(summary["features"])


def _only_screens(summary: Summary) -> bool:
    return _has_features(summary) and not (summary["metrics"] or summary["history"])


EVENTS = (Screened, Correlated)
COLUMNS_KEPT = Section(
    key="features", when=_has_features, sentences=lambda summary: [_columns_kept(summary)]
)
SECTIONS = (
    Section(key="features", when=_only_screens, table=_table),
    Section(
        key="features",
        when=_has_features,
        template=read_template(__file__, "features.html"),
        context=lambda summary: {"columns_kept": _columns_kept(summary), "verdict": _verdict},
    ),
)
