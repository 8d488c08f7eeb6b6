"""The event of a job that computes joint statistics, and how they are shown."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from hanse.events import Event
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.results import figures
from hanse.results.figures import MOST_COLUMNS_LISTED, Summary
from hanse.results.sections import Section, TextTable, read_template

# These limits are chosen to keep the page small. `summary.json` has every figure.
MOST_COLUMNS_DRAWN = 200
MOST_CATEGORIES_DRAWN = 12


class Described(Event, frozen=True, tag="described"):
    """The statistics of each column over all parties have been published."""

    columns: dict[str, Statistics]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["statistics"] = msgspec.to_builtins(self.columns)


def _table(summary: Summary) -> TextTable:
    columns = list(summary["statistics"].items())
    rows = []
    for name, column in columns[:MOST_COLUMNS_LISTED]:
        counts = f"{column['count']:,}", f"{column['missing']:,}"
        moments = [figures.number(column[k]) if k in column else "" for k in ("mean", "deviation")]
        categories = str(len(column.get("categories", ())) or "")
        rows.append([name, *counts, *moments, categories])
    if len(columns) > MOST_COLUMNS_LISTED:
        rows.append([f"and {len(columns) - MOST_COLUMNS_LISTED} more in the report"])
    return TextTable(("Column", "Values", "Missing", "Mean", "Deviation", "Categories"), rows)


def _noise(summary: Summary) -> list[str]:
    noisy = [column for column in summary["statistics"].values() if "noise" in column]
    if not noisy:
        return []
    each = max(column["noise"] for column in noisy)
    total = max(column["noise"] * len(column.get("counts", ())) ** 0.5 for column in noisy)
    return [f"Noise moves each count by about {each:,.0f}, and a total by up to {total:,.0f}."]


class _Bar(NamedTuple):
    caption: str
    rows: int
    width: float = 1.0
    """A multiple of the narrowest bin's width. Bins of few rows were merged into wider ones."""

    @property
    def height(self) -> float:
        return self.rows / self.width


def _bars(column: Mapping[str, Any]) -> list[_Bar]:
    """Give a column's bars. Empty bins at either end are left off."""
    counts = [max(count, 0) for count in column.get("counts", [])]  # Noise can make one negative.
    if categories := column.get("categories"):
        ranked = sorted(zip(categories, counts, strict=True), key=lambda pair: -pair[1])
        if rest := ranked[MOST_CATEGORIES_DRAWN:]:
            ranked[MOST_CATEGORIES_DRAWN:] = [(f"{len(rest)} more", sum(n for _, n in rest))]
        return [_Bar(*pair) for pair in ranked]
    edges = column.get("edges")
    if not edges:
        return []
    shown = [f"{edge:,.12g}" for edge in edges]
    inner = (f"{low} to {high}" for low, high in pairwise(shown))
    captions = [f"under {shown[0]}", *inner, f"{shown[-1]} or more"]
    spans = [high - low for low, high in pairwise(edges)]
    widths = [1.0, *(span / min(spans) for span in spans), 1.0]
    filled = [index for index, count in enumerate(counts) if count] or [0]
    return list(map(_Bar, captions, counts, widths))[filled[0] : filled[-1] + 1]


def _histograms(summary: Summary) -> dict[str, Any]:
    drawn = list(summary["statistics"].items())[:MOST_COLUMNS_DRAWN]
    return {"columns": [(name, column, _bars(column)) for name, column in drawn]}


EVENTS = (Described,)
SECTIONS = (
    Section(
        key="statistics",
        table=_table,
        cautions=_noise,
        template=read_template(__file__, "statistics.html"),
        context=_histograms,
    ),
)
