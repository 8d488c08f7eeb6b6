"""`report.html` and the other pages. None loads anything, or runs a script."""

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from rich.filesize import decimal

from hanse.core import storage
from hanse.reporting import audit, figures
from hanse.runtime.summary import Summary

MOST_PARTIES_DRAWN = 100
MOST_COLUMNS_DRAWN = 200
MOST_CATEGORIES_DRAWN = 12
MOST_CELLS_SHOWN = 30

# Matplotlib's style is global, and on Python 3.11.7 two threads that compile templates
# can crash each other (CPython gh-106905).
_RENDERING = threading.Lock()


def write(summary: Summary, path: Path) -> None:
    with _RENDERING:
        html = _render(summary)
    storage.write(path, html.encode(errors="replace"))


def live(summary: Summary) -> str:
    """It reloads itself until the run has finished."""
    with _RENDERING:
        return _render(summary, following=True)


def waiting(why: str) -> str:
    with _RENDERING:
        return _templates().get_template("waiting.html").render(why=why, following=True)


def routes(description: Mapping[str, Any]) -> str:
    """Of a server, from its OpenAPI description."""
    with _RENDERING:
        return _templates().get_template("routes.html").render(api=description)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hanse.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(size=decimal, number=figures.number, count="{:,}".format)
    templates.globals.update(following=False)
    return templates


def _render(summary: Summary, following: bool = False) -> str:
    templates = _templates()
    if "attacks" in summary:
        page = templates.get_template("audit.html")
        return page.render(run=summary, audit=audit, most_columns=MOST_CELLS_SHOWN)
    if "groups" in summary:
        plots = _by_price(summary["groups"])
        return templates.get_template("menu.html").render(
            run=summary, figures=figures, by_price=plots
        )
    parties = summary["parties"]
    members = {name: party for name, party in parties.items() if party["rows"]}
    columns = list(summary.get("statistics", {}).items())
    return templates.get_template("report.html").render(
        run=summary,
        following=following,
        figures=figures,
        keys=figures.metric_keys(summary),
        curves=_curves(summary),
        by_price=_by_price(summary.get("contracts", [])),
        graph=_graph(summary),
        members=members,
        most_parties=MOST_PARTIES_DRAWN,
        drawn=dict(list(members.items())[:MOST_PARTIES_DRAWN]),
        classes=next((list(p.get("labels", ())) for p in members.values()), []),
        columns=[(name, column, _bins(column)) for name, column in columns[:MOST_COLUMNS_DRAWN]],
    )


def _curves(summary: Summary) -> dict[str, Markup]:
    if not (history := summary["history"]):
        return {}
    from hanse.reporting import curves  # Matplotlib is slow to import

    titles = {**figures.METRICS, "loss": "Training loss", "epsilon": "Privacy spent (epsilon)"}
    step = figures.step_name(summary).title()
    drawn = {
        title: curves.curve(history, key, _levels(summary, key), step)
        for key, title in titles.items()
        if sum(key in entry for entry in history) > (len(history) > 1)
    }
    if "roc" in summary:
        rates = "False positive rate", "True positive rate"
        drawn["ROC of the final model"] = curves.against_diagonal(summary["roc"], *rates)
        shares = "Predicted probability", "Share that was positive"
        drawn["Its calibration"] = curves.against_diagonal(summary["calibration"], *shares)
    return {title: Markup(svg) for title, svg in drawn.items()}


def _graph(summary: Summary) -> Markup | None:
    if "trust" not in summary:
        return None
    from hanse.reporting import curves

    parties = summary["parties"].items()
    hostile = [name for name, one in parties if "attack" in one]
    gone = [name for name, one in parties if "metrics" not in one]
    return Markup(curves.graph(summary["trust"], hostile, gone))


def _by_price(groups: Sequence[Mapping[str, float]]) -> dict[str, Markup]:
    if len(groups) < 2:
        return {}
    from hanse.reporting import curves

    titles = {"rho": "Rho, a round", "pay": "Pay, a round", "utility": "Utility, a round"}
    prices, across = [one["theta"] for one in groups], "The group's price for privacy"
    return {
        title: Markup(curves.points(prices, [one[key] for one in groups], across))
        for key, title in titles.items()
        if key in groups[0]
    }


def _levels(summary: Summary, key: str) -> dict[str, float]:
    comparison, levels = summary.get("comparison", {"alone": {}, "pooled": {}}), {}
    if key in comparison["pooled"]:
        levels["pooled"] = comparison["pooled"][key]
    if alone := [scores[key] for scores in comparison["alone"].values() if key in scores]:
        levels["best alone" if len(alone) > 1 else "alone"] = (
            min(alone) if figures.is_error(key) else max(alone)
        )
    return levels


class _Bar(NamedTuple):
    caption: str
    rows: int
    width: float = 1.0
    """As a multiple of the narrowest bin's. Bins of few rows have been merged into wider ones."""

    @property
    def height(self) -> float:
        return self.rows / self.width


def _bins(column: Mapping[str, Any]) -> list[_Bar]:
    """A column's bars. Empty bins at either end are left off."""
    counts = [max(count, 0) for count in column.get("counts", [])]  # noise can take one below
    if categories := column.get("categories"):
        ranked = sorted(zip(categories, counts, strict=True), key=lambda pair: -pair[1])
        if rest := ranked[MOST_CATEGORIES_DRAWN:]:
            ranked[MOST_CATEGORIES_DRAWN:] = [(f"{len(rest)} more", sum(n for _, n in rest))]
        return [_Bar(*pair) for pair in ranked]
    if not (edges := column.get("edges", [])):
        return []
    shown = [f"{edge:,.12g}" for edge in edges]
    inner = (f"{low} to {high}" for low, high in pairwise(shown))
    captions = [f"under {shown[0]}", *inner, f"{shown[-1]} or more"]
    spans = [high - low for low, high in pairwise(edges)]
    widths = [1.0, *(span / min(spans) for span in spans), 1.0]
    filled = [index for index, count in enumerate(counts) if count] or [0]
    return list(map(_Bar, captions, counts, widths))[filled[0] : filled[-1] + 1]
