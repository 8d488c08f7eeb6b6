"""The result of `hanse check` as text: each party's columns, its problems, and the lines to add."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from hanse.core.errors import Fix, Fixable, as_key, as_toml
from hanse.data.reading import FILL_IN, Recoding
from hanse.reporting.terminal import as_text, printable
from hanse.runtime.checking import PartyReport


def text(reports: Sequence[PartyReport]) -> str:
    problems = [problem for report in reports for problem in report.problems]
    fixes = [fix for one in problems if isinstance(one, Fixable) for fix in one.fixes]
    blocks = [block for report in reports for block in _of_party(report)]
    if fixes:
        lines = list(_as_files(fixes, reports[0].listed))
        is_open = any(FILL_IN in line for line in lines)
        to_fill = f" Replace each {FILL_IN}, as its problem says." if is_open else ""
        blocks += [
            f"These lines take the first way out of each problem, and keep what their keys hold "
            f"now.{to_fill} Read them before you add them:",
            *lines,
        ]
    if not (problems or any(report.sources for report in reports)):
        blocks.append("Nothing here keeps the job from starting.")
    elif not problems:
        blocks.append("The job can use this data. A run also holds it against the other parties'.")
    return "\n\n".join(blocks)


def _of_party(report: PartyReport) -> Iterator[str]:
    read = " and ".join(f"{rows:,} rows from {source}" for source, rows in report.sources)
    yield printable(f"{report.party}: {read or 'nothing was read'}")
    if report.columns:
        table = Table("Column", "Read as", "Missing", "Values", box=box.SIMPLE_HEAD, pad_edge=False)
        table.columns[2].justify = "right"
        for one in report.columns:
            missing = "" if one.missing is None else f"{one.missing:,}"
            table.add_row(*map(printable, (one.name, one.read_as, missing, one.values)))
        yield as_text(table)
    # These are not wrapped, so that a setting in one can be copied whole.
    said = [f"Note: {caution}" for caution in report.cautions]
    said += [f"Problem: {problem}" for problem in report.problems]
    yield from ("\n".join(map(printable, one.split("\n"))) for one in said)


def _as_files(fixes: Iterable[Fix], listed: Mapping[str, list[str]]) -> Iterator[str]:
    """Gather settings under their tables. Lists and tables of one key are joined."""
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in fixes:
        table, _, name = key.rpartition(".")
        tables[table][name] = _joined(tables[table].get(name, listed.get(key)), value)
    for table, keys in sorted(tables.items()):
        where = "the job, which all parties must agree to" if table == "data" else "the local file"
        # A data set's name has its quotes already.
        parts = [table] if table.startswith("datasets.") else map(as_key, table.split("."))
        lines = (f"{name} = {as_toml(value)}" for name, value in keys.items())
        yield "\n".join([f"# In {where}", f"[{'.'.join(parts)}]", *lines])


def _joined(before: Any, value: Any) -> Any:
    if isinstance(before, list) and isinstance(value, list):
        return list(dict.fromkeys([*before, *value]))
    if isinstance(before, dict) and isinstance(value, dict):
        return before | {key: _joined(before.get(key), item) for key, item in value.items()}
    if isinstance(before, Recoding) and isinstance(value, Recoding):
        return Recoding.of(_joined([*before.replacements], [*value.replacements]), value.own_query)
    return value if before is None else before
