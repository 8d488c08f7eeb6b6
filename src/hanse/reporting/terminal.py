"""A run's outcome and a job's disclosure, as text. Users' words are never read as markup."""

import io
import shutil
from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.table import Table

from hanse.core.words import printable as printable
from hanse.disclosure import Disclosure
from hanse.reporting import audit
from hanse.reporting import menu as menus
from hanse.reporting import outcome as outcomes
from hanse.reporting import side_by_side as compared
from hanse.results import figures, shared
from hanse.results.figures import Summary
from hanse.results.sections import Section, TextTable
from hanse.runtime.sweeps import statement
from hanse.runtime.sweeps.grid import Grid

# Longer lines of prose are hard to read, however wide the terminal is.
_MOST_WIDTH = 110
_UNLIMITED_WIDTH = 10_000


def as_text(content: RenderableType, width: int | None = None) -> str:
    """Render a layout as plain text, by default of the width of the terminal."""
    text = io.StringIO()
    width = width or min(shutil.get_terminal_size((100, 24)).columns, _MOST_WIDTH)
    Console(
        file=text,
        width=width,
        color_system=None,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
    ).print(content)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip("\n")


def explanation(disclosure: Disclosure, columns: list[str], network: list[str]) -> RenderableType:
    """Lay out who learns what, with the columns and the links that the job uses."""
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
        "Time and traffic": [disclosure.cost] if disclosure.cost else [],
        "Warnings": disclosure.warnings,
        "Limits": disclosure.limits,
    }
    below = [
        Group(title, _bullets(sentences), "") for title, sentences in lists.items() if sentences
    ]
    return Group(disclosure.job, disclosure.headline, table, *below)


def sweep(
    grid: Grid, disclosure: Disclosure, columns: list[str], network: list[str]
) -> RenderableType:
    """Lay out a sweep's points, what is to be said of them together, and who learns what."""
    heading = f"This is a sweep, which runs the job {len(grid.points)} times:"
    lines = (printable(f"{point.number:>3}  {point}") for point in grid.points)
    together = _bullets(statement.of_sweep(grid))
    return Group(heading, *lines, "", together, "", explanation(disclosure, columns, network))


def outcome(summary: Summary) -> RenderableType:
    """Lay out a run's results: any tables, what each section has to say, and what it all took."""
    sections = outcomes.sections(summary)
    tables = [section.table(summary) for section in sections if section.table]
    sentences = [text for section in sections for text in section.sentences(summary)]
    sentences += outcomes.attackers(summary) + outcomes.cautions(summary)
    effort = _effort(summary)
    if summary["metrics"]:
        tables.append(_metrics(summary))
        effort = f"{outcomes.wording(summary).scored_on(summary)} {effort}"
    lines = map(printable, sentences)
    return Group(*map(_table, tables), *lines, effort, summary["disclosure"]["headline"])


def side_by_side(found: Summary) -> str:
    """Give a comparison as text. Its tables are as wide as they need, so no figure is cut off."""

    def drawn(is_narrow: bool) -> list[str]:
        each = compared.tables(found, is_narrow).values()
        return [as_text(_table(one), _UNLIMITED_WIDTH) for one in each]

    tables = drawn(is_narrow=False)
    if max(map(len, tables[-1].splitlines())) > shutil.get_terminal_size((100, 24)).columns:
        tables = drawn(is_narrow=True)
    lines = map(printable, compared.warnings(found) + compared.sentences(found))
    return "\n\n".join([*tables, as_text(Group(*lines))]).rstrip()


def _metrics(summary: Summary) -> TextTable:
    keys = figures.metric_keys(summary)
    rows = [
        [row.name, *map(row.written, keys)]
        for row in shared.contenders(summary, outcomes.wording(summary))
    ]
    return TextTable(["", *map(figures.title, keys)], rows)


def _effort(summary: Summary) -> str:
    """Say how many steps, seconds and bytes the run took."""
    parts = []
    if history := summary["history"]:
        parts.append(_steps(summary))
        if virtual_time := history[-1].get("virtual_time"):
            parts.append(f"{virtual_time:g} turns of virtual time")
    sent = decimal(sum(party["bytes_sent"] for party in summary["parties"].values()))
    return ", ".join([*parts, f"{summary['seconds']:.1f} s", f"{sent} sent."])


def _steps(summary: Summary) -> str:
    made = summary["history"][-1]["step"]
    kept = summary.get("steps", made)
    name = outcomes.wording(summary).step(summary)
    said = f"{made} {figures.plural(name, made)}"
    if summary["status"] == "finished" and kept != made:
        said += f" ({kept} kept)"
    return said


def monitoring(summary: Summary, sections: Sequence[Section]) -> RenderableType:
    """Lay out how a model does on new rows."""
    tables = [section.table(summary) for section in sections if section.table]
    sentences = [text for section in sections for text in section.sentences(summary)]
    sentences += [text for section in sections for text in section.cautions(summary)]
    return Group(*map(_table, tables), *map(printable, [summary["headline"], *sentences]))


def menu(plan: Summary) -> RenderableType:
    """Lay out a planned menu of contracts."""
    return Group(_table(menus.groups(plan)), menus.headline(plan))


def findings(summary: Summary) -> RenderableType:
    """Lay out an audit's findings, beside those on the job's unprotected twin if it has one."""
    has_twin = any("unprotected" in attack for attack in summary["attacks"].values())
    sides = ["This job", "With no protection"] if has_twin else ["This job"]
    table = Table(
        "Attack", "Who, and from what", *sides, box=box.HORIZONTALS, pad_edge=False, show_lines=True
    )
    table.columns[0].no_wrap = True
    for name, attack in summary["attacks"].items():
        for row in audit.rows(attack):
            cells = map(_finding, (row.job, row.unprotected)[: len(sides)])
            table.add_row(name, f"{row.role}, from {row.seen}", *cells)
    notes = [f"{name} was not tried. {reason}" for name, reason in summary["not_run"].items()]
    below = [*summary["notes"], *notes, audit.headline(summary), _bullets(audit.advice(summary))]
    return Group(table, *below)


def _finding(finding: audit.Finding | None) -> str:
    if not finding:
        return "-"
    said = f"{finding['verdict']} {audit.figures(finding)}"
    return f"LEAK. {said}" if finding["leak"] else said


def _table(content: TextTable) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    last = len(content.headings) - 1
    for index, heading in enumerate(content.headings):
        is_text = index == 0 or (index == last and content.ends_in_text)
        table.add_column(printable(heading), justify="left" if is_text else "right")
    for row in content.rows:
        table.add_row(*map(printable, row))
    return table


def _bullets(sentences: list[str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row("-", sentence)
    return grid
