"""How a kind of job or an algorithm declares its part of the report and of the terminal's outcome.

A section is made of functions from the summary to plain data. They give text, never markup: the
renderers escape all of it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hanse.results import figures
from hanse.results.charts import Chart
from hanse.results.figures import Summary


@dataclass(frozen=True)
class TextTable:
    """A table of text. Its first column names the rows, and the others are aligned as numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    ends_in_text: bool = False
    """Whether the last column is aligned as text."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """A part of a run's results.

    The terminal shows its table, sentences and cautions. The page shows its `template` if it has
    one, or else its sentences, table and charts under its `title`. A section with neither a
    template nor a title is for the terminal alone.
    """

    key: str
    """The section is shown only if the summary has this key."""
    when: Callable[[Summary], object] = lambda summary: True
    """A further condition for showing it."""
    title: str = ""
    sentences: Callable[[Summary], Sequence[str]] = lambda summary: ()
    table: Callable[[Summary], TextTable] | None = None
    charts: Callable[[Summary], Mapping[str, Chart]] = lambda summary: {}
    """The charts, by caption."""
    cautions: Callable[[Summary], Sequence[str]] = lambda summary: ()
    """Reasons to doubt the figures. The page shows them at its top."""
    template: str = ""
    """The source of a Jinja template. It is given the summary as `run`, this section's `sentences`,
    `table` and `charts`, its `context`, and the names that `reporting.page` gives every section."""
    context: Callable[[Summary], Mapping[str, Any]] = lambda summary: {}
    """Further values for the template, by name."""

    def applies(self, summary: Summary) -> bool:
        return self.key in summary and bool(self.when(summary))


def read_template(module_file: str, name: str) -> str:
    """Read a template from the folder `templates` beside a module, given its `__file__`."""
    return (Path(module_file).with_name("templates") / name).read_text(encoding="utf-8")


@dataclass(frozen=True, kw_only=True)
class Wording:
    """A kind of job's own words for what every report shows."""

    step: Callable[[Summary], str] = lambda summary: "round"
    """The name of a step of training."""
    model: Callable[[Summary], str] = lambda summary: "Federated"
    """The name of the run's own row in a table of metrics."""
    scored_on: Callable[[Summary], str] = figures.scored_on
    """The sentence that says which rows the metrics are of."""
    baselines: Mapping[str, str] = field(default_factory=dict)
    """The name of each entry that the kind adds to the summary's `comparison`, by its key."""
