"""Regression and scorecards add this event and report section."""

from typing import ClassVar, Literal

from hanse.events import Event
from hanse.results.figures import Row, Summary
from hanse.results.sections import Section, read_template


class Tabulated(Event, frozen=True, tag="tabulated"):
    """A party has written out its own part of the model."""

    speaker_only: ClassVar[bool] = True

    name: Literal["coefficients", "scorecard"]
    rows: list[Row]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary[self.name] = self.rows


_TERMS = read_template(__file__, "terms.html")

EVENTS = (Tabulated,)
SECTIONS = (
    Section(key="scorecard", when=lambda summary: summary["scorecard"], template=_TERMS),
    Section(
        key="coefficients",
        when=lambda summary: summary["coefficients"] and "scorecard" not in summary,
        template=_TERMS,
    ),
)
