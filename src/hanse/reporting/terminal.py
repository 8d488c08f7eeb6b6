"""A run's outcome and a job's disclosure, as text. Users' words are never read as markup."""

import io
import shutil

from rich import box
from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Table

from hanse.disclosure import Disclosure
from hanse.reporting import audit, figures
from hanse.runtime.summary import Summary

MOST_COLUMNS_LISTED = 40


def as_text(content: RenderableType) -> str:
    text, width = io.StringIO(), min(shutil.get_terminal_size((100, 24)).columns, 110)
    Console(
        file=text, width=width, color_system=None, markup=False, emoji=False, force_jupyter=False
    ).print(content)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip("\n")


def printable(text: str) -> str:
    """Control characters in a name from a file would be commands to a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def explanation(disclosure: Disclosure, columns: list[str], network: list[str]) -> RenderableType:
    table = Table(box=box.HORIZONTALS, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column()
    for view in disclosure.views:
        learns = [fact.text for fact in view.learns]
        parts = {"learns": learns, "never gets": view.never_receives, "assumes": view.assumes}
        for index, (verb, sentences) in enumerate(parts.items()):
            table.add_row("" if index else view.role, verb, _bullets(sentences))
        table.add_section()
    lists = {
        "Columns": columns,
        "Network": network,
        "Warnings": disclosure.warnings,
        "Limits": disclosure.limits,
    }
    below = [
        Group(title, _bullets(sentences), "") for title, sentences in lists.items() if sentences
    ]
    return Group(disclosure.job, disclosure.headline, table, *below)


def outcome(summary: Summary) -> RenderableType:
    sent = decimal(sum(party["bytes_sent"] for party in summary["parties"].values()))
    steps = f"{figures.steps(summary)}, " if summary["history"] else ""
    if summary["history"] and (clock := summary["history"][-1].get("virtual_time")):
        steps += f"{clock:g} turns of virtual time, "
    effort = f"{steps}{summary['seconds']:.1f} s, {sent} sent."
    headline = summary["disclosure"]["headline"]
    found = [figures.aligned(summary)] if "aligned_rows" in summary else []
    found += [figures.positive(summary)] if "positive" in summary else []
    found += [figures.screened(summary)] if summary.get("features") else []
    found += [figures.weighting(summary)] if "weighting" in summary else []
    found += [figures.spent(summary)] if "epsilon" in summary else []
    found += [figures.personal(summary)] if "personal" in summary else []
    found += [figures.suspects(summary)] if "suspects" in summary else []
    found += [figures.contribution(summary)] if "contribution" in summary else []
    found += [figures.payments(summary)] if "payments" in summary else []
    found += figures.attackers(summary) + figures.doubts(summary)
    if "statistics" in summary:
        return Group(_statistics(summary), *found, effort, headline)
    if not summary["metrics"]:
        if summary["kind"] == "transfer":
            found.append("Only the target can score its model, and only with test rows.")
        elif summary["kind"] == "vote":
            found.append("The answers to any query are in predictions.csv, in the asker's folder.")
        elif summary["history"]:
            found.append("The label holder has the metrics. This party's share is in its folder.")
        elif summary.get("features"):
            return Group(_features(summary), *found, effort, headline)
        elif found:
            found.append("Each party's folder lists them.")
        return Group(*found, effort, headline)
    table = _table("", *(figures.METRICS[key] for key in figures.metric_keys(summary)))
    for row in figures.contenders(summary):
        cells = (figures.metric(key, row.metrics.get(key)) for key in figures.metric_keys(summary))
        table.add_row(row.name, *cells)
    return Group(table, *found, f"{figures.scored_on(summary)} {effort}", headline)


def menu(plan: Summary) -> RenderableType:
    table = _table(*figures.GROUPS)
    for group in plan["groups"]:
        table.add_row(*figures.group(group))
    return Group(table, figures.planned(plan))


def findings(summary: Summary) -> RenderableType:
    twinned = any("unprotected" in attack for attack in summary["attacks"].values())
    sides = ["This job", "With no protection"][: 1 + twinned]
    table = Table(
        "Attack", "Who, and from what", *sides, box=box.HORIZONTALS, pad_edge=False, show_lines=True
    )
    table.columns[0].no_wrap = True
    for name, attack in summary["attacks"].items():
        for row in audit.rows(attack):
            cells = (
                f"{'LEAK. ' * one['leak']}{one['verdict']} {audit.figures(one)}" if one else "-"
                for one in (row.job, row.unprotected)[: len(sides)]
            )
            table.add_row(name, f"{row.role}, from {row.seen}", *cells)
    notes = [f"{name} was not tried. {reason}" for name, reason in summary["not_run"].items()]
    below = [*summary["notes"], *notes, audit.headline(summary), _bullets(audit.advice(summary))]
    return Group(table, *below)


def _statistics(summary: Summary) -> Table:
    table = _table("Column", "Values", "Missing", "Mean", "Deviation", "Categories")
    columns = list(summary["statistics"].items())
    for name, column in columns[:MOST_COLUMNS_LISTED]:
        moments = (figures.number(column[k]) if k in column else "" for k in ("mean", "deviation"))
        categories = str(len(column.get("categories", ())) or "")
        counts = f"{column['count']:,}", f"{column['missing']:,}"
        table.add_row(printable(name), *counts, *moments, categories)
    if len(columns) > MOST_COLUMNS_LISTED:
        table.add_row(f"and {len(columns) - MOST_COLUMNS_LISTED} more in the report")
    return table


def _features(summary: Summary) -> Table:
    features = summary["features"]
    weighed = "information_value" in features[0]
    table = _table("Column", *["Information value"] * weighed, "Missing")
    table.add_column()
    for one in features[:MOST_COLUMNS_LISTED]:
        value = [f"{one['information_value']:.3f}"] if weighed else []
        name = printable(f"{one['party']}: {one['feature']}")
        table.add_row(name, *value, f"{one['missing']:.1%}", figures.verdict(one))
    if len(features) > MOST_COLUMNS_LISTED:
        table.add_row(f"and {len(features) - MOST_COLUMNS_LISTED} more in features.csv")
    return table


def _table(first: str, *numeric: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in numeric:
        table.add_column(heading, justify="right")
    return table


def _bullets(sentences: list[str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row("-", sentence)
    return grid
