"""The event that holds Table 1, and how it is written as a sheet and as text."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from hanse.events import Event
from hanse.jobs.horizontal.algorithms.cells.groups import EVERYONE
from hanse.jobs.horizontal.algorithms.table_one.table import Described, Figures, Line
from hanse.results import figures
from hanse.results.figures import Row, Summary
from hanse.results.sections import Section, TextTable


class TableMade(Event, frozen=True, tag="table1"):
    """Table 1 has been published."""

    by: str
    groups: list[tuple[str, int]]
    """These are each group's name and its number of rows."""
    columns: list[Described]
    min_rows: int
    cautions: list[str]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["table1"] = msgspec.to_builtins(asdict(self))

    @property
    def with_everyone(self) -> list[tuple[str, int]]:
        return [(EVERYONE, sum(rows for _, rows in self.groups)), *self.groups]


def sheet(table: TableMade) -> list[Row]:
    """Give a row for each group in each line of the table. The first are the groups' sizes."""
    everyone = table.with_everyone[0][1]
    sizes = [Figures(rows, 100 * rows / everyone) for _, rows in table.with_everyone]
    return [
        {"column": column.name, "level": line.level, "group": group}
        | asdict(own)
        | asdict(column.comparison)
        for column in [Described(table.by, [Line(None, sizes)]), *table.columns]
        for line in column.lines
        for (group, _), own in zip(table.with_everyone, line.figures, strict=False)
    ]


def _read(summary: Summary) -> TableMade:
    return msgspec.convert(summary["table1"], TableMade)


def _table(summary: Summary) -> TextTable:
    table = _read(summary)
    rows = [["Rows", *(f"{rows:,}" for _, rows in table.with_everyone), "", ""]]
    for column in table.columns:
        difference, p_value = column.comparison.standardised_difference, column.comparison.p_value
        compared = [
            "" if difference is None else f"{difference:.2f}",
            "" if p_value is None else figures.p_value(p_value),
        ]
        for cells in _text_rows(column):
            rows.append(cells + compared)
            compared = ["", ""]
    return TextTable([table.by, *(name for name, _ in table.with_everyone), "SMD", "p"], rows)


def _text_rows(column: Described) -> Iterator[list[str]]:
    for line in column.lines:
        if line.level is None:
            yield [f"{column.name}, mean (SD)", *map(_mean, line.figures)]
            yield [f"{column.name}, median [IQR]", *map(_median, line.figures)]
        else:
            yield [f"{column.name}: {line.level}", *map(_count, line.figures)]


def _mean(own: Figures) -> str:
    if own.mean is None or own.deviation is None:
        return "-"
    return f"{figures.number(own.mean)} ({figures.number(own.deviation)})"


def _median(own: Figures) -> str:
    if own.median is None:
        return "-"
    if own.lower_quartile is None:
        return f"{own.median:.12g}"
    return f"{own.median:.12g} [{own.lower_quartile:.12g}, {own.upper_quartile:.12g}]"


def _count(own: Figures) -> str:
    if own.count is None:
        return "-"
    return f"{own.count:,}" if own.percent is None else f"{own.count:,} ({own.percent:.1f}%)"


def _sentences(summary: Summary) -> list[str]:
    table = _read(summary)
    tests = sorted({column.comparison.test or "" for column in table.columns} - {""})
    said = [
        f"SMD is the standardised difference. Tests: {', '.join(tests) or 'none'}. A dash stands "
        f"for a figure that would describe under {table.min_rows} rows, or give one away."
    ]
    if withheld := [column.name for column in table.columns if column.withheld]:
        said.append(f"Not compared, for that reason: {figures.first_few(withheld)}.")
    if pooled := [column.name for column in table.columns if column.pools_missing]:
        why = "as a few missing values had to join a category"
        said.append(f"Not compared, {why}: {figures.first_few(pooled)}.")
    return said


SECTION = Section(
    key="table1",
    title="Table 1",
    table=_table,
    sentences=_sentences,
    cautions=lambda summary: summary["table1"]["cautions"],
)
