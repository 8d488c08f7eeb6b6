"""`report.html` and the other pages. None of them loads anything, or runs a script."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from hanse.core import storage
from hanse.reporting import audit, curves, menu, outcome, side_by_side, templating
from hanse.results import figures
from hanse.results.charts import Chart
from hanse.results.figures import Summary
from hanse.results.sections import Section
from hanse.results.shared import charts_by_price
from hanse.runtime.sweeps.comparison import RunComparison

# These limits are chosen to keep a page small. `summary.json` has every figure.
MOST_PARTIES_DRAWN = 100
MOST_CELLS_SHOWN = 30

# On Python 3.11.7 two threads that compile templates can crash each other (CPython gh-106905).
_RENDERING = threading.Lock()


def write(summary: Summary, path: Path) -> None:
    """Write the report of a run."""
    with _RENDERING:
        html = _report(summary, following=False)
    _save(html, path)


def live(summary: Summary) -> str:
    """Give the report of a run as a page that reloads itself until the run has finished."""
    with _RENDERING:
        return _report(summary, following=True)


def waiting(why: str) -> str:
    """Give the page that reloads itself until there is a run to show."""
    with _RENDERING:
        return _render("waiting.html", why=why, following=True)


def write_audit(summary: Summary, path: Path) -> None:
    """Write the report of an audit."""
    with _RENDERING:
        html = _render("audit.html", run=summary, audit=audit, most_columns=MOST_CELLS_SHOWN)
    _save(html, path)


def write_menu(plan: Mapping[str, Any], path: Path) -> None:
    """Write the page of a planned menu of contracts."""
    with _RENDERING:
        html = _render(
            "menu.html",
            run=plan,
            headline=menu.headline(plan),
            table=menu.groups(plan),
            charts=_draw(charts_by_price(plan["groups"])),
        )
    _save(html, path)


def write_comparison(comparison: RunComparison, path: Path) -> None:
    """Write the page that sets some runs, or the points of a sweep, side by side."""
    found = comparison.figures
    with _RENDERING:
        html = _render(
            "side_by_side.html",
            run=found,
            warnings=side_by_side.warnings(found),
            tables=side_by_side.tables(found),
            sentences=side_by_side.sentences(found),
            intervals=_draw(side_by_side.intervals(found)),
            legend=side_by_side.legend(comparison),
            most_curves=side_by_side.MOST_CURVES,
            curves=_draw(side_by_side.curves(comparison)),
        )
    _save(html, path)


def write_monitoring(summary: Summary, sections: Sequence[Section], path: Path) -> None:
    """Write the page of a model on new rows."""
    with _RENDERING:
        common = {"run": summary, "figures": figures}
        html = _render(
            "monitoring.html",
            run=summary,
            cautions=[text for one in sections for text in one.cautions(summary)],
            sections=[_section(one, summary, common) for one in sections if one.template],
        )
    _save(html, path)


def routes(description: Mapping[str, Any], command: str | None) -> str:
    """Give the page of a server's routes, from its OpenAPI description and a request to try."""
    with _RENDERING:
        return _render("routes.html", api=description, command=command)


def _report(summary: Summary, following: bool) -> str:
    members = {name: party for name, party in summary["parties"].items() if party["rows"]}
    # The template of every section is given these names.
    common = {
        "run": summary,
        "figures": figures,
        "keys": figures.metric_keys(summary),
        "joined": len(summary["parties"]) == 1,
        "most_parties": MOST_PARTIES_DRAWN,
        "drawn": dict(list(members.items())[:MOST_PARTIES_DRAWN]),
    }
    on_page = [one for one in outcome.sections(summary) if one.template or one.title]
    return _render(
        "report.html",
        **common,
        following=following,
        wording=outcome.wording(summary),
        cautions=outcome.cautions(summary) + outcome.attackers(summary),
        sections=[_section(section, summary, common) for section in on_page],
        members=members,
        classes=next((list(member.get("labels", ())) for member in members.values()), []),
    )


def _section(section: Section, summary: Summary, common: Mapping[str, Any]) -> Markup:
    if section.template:
        template = templating.from_text(section.template)
    else:
        template = templating.named("section.html")
    html = template.render(
        **common,
        **section.context(summary),
        title=section.title,
        sentences=section.sentences(summary),
        table=section.table(summary) if section.table else None,
        charts=_draw(section.charts(summary)),
    )
    return Markup(html)


def _draw(charts: Mapping[str, Chart]) -> dict[str, Markup]:
    return {caption: Markup(curves.svg(chart)) for caption, chart in charts.items()}


def _render(name: str, **values: Any) -> str:
    return templating.named(name).render(values)


def _save(html: str, path: Path) -> None:
    storage.write(path, html.encode(errors="replace"))
