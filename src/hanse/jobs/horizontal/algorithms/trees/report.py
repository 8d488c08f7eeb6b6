"""Horizontal trees add this event and report section."""

from typing import ClassVar

from hanse.events import Event
from hanse.results import figures
from hanse.results.figures import Summary
from hanse.results.sections import Section, read_template


class Gained(Event, frozen=True, tag="gained"):
    """The columns have been ranked by their shares of what the trees' splits have gained."""

    speaker_only: ClassVar[bool] = True

    columns: dict[str, float]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["importance"] = [{"feature": n, "gain": gain} for n, gain in self.columns.items()]


def _leading_columns(summary: Summary) -> list[str]:
    shares = [f"{one['feature']} {one['gain']:.1%}" for one in summary["importance"]]
    return [f"Shares of the trees' gain: {figures.first_few(shares)}."] if shares else []


def _without_splits(summary: Summary) -> list[str]:
    if summary["importance"]:
        return []
    return [
        "No tree found a split, so the model predicts the same for every row. It may take more "
        "rows, or a lower model.min_child_weight."
    ]


EVENTS = (Gained,)
SECTIONS = (
    Section(
        key="importance",
        sentences=_leading_columns,
        cautions=_without_splits,
        template=read_template(__file__, "importance.html"),
    ),
)
