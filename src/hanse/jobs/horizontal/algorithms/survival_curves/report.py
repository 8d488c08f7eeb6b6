"""The event that holds survival curves, and how they are written, printed and drawn."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import asdict

from hanse.events import Event
from hanse.jobs.horizontal.algorithms.survival_curves.life_table import LifeTableRow
from hanse.jobs.horizontal.algorithms.survival_curves.log_rank import LogRank
from hanse.results import figures
from hanse.results.charts import Band, Chart, SurvivalCurves
from hanse.results.figures import Row, Summary
from hanse.results.sections import Section, TextTable

_MOST_POINTS_LISTED = 8  # This many for each group fit a screen. The sheet has them all.


class CurvesDrawn(Event, frozen=True, tag="survival_curves"):
    """Each group's survival has been published."""

    time: str
    event: tuple[str, str]
    """These are the label's name, and the value that means an event."""
    by: str | None
    curves: list[tuple[str, list[LifeTableRow]]]
    log_rank: LogRank | None
    min_rows: int
    cautions: list[str]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["survival"] = msgspec.to_builtins(asdict(self))


def sheets(drawn: CurvesDrawn) -> dict[str, Sequence[Row]]:
    points = [{"group": name} | asdict(point) for name, curve in drawn.curves for point in curve]
    test = {"log_rank": [asdict(drawn.log_rank)]} if drawn.log_rank else {}
    return {"survival": points, **test}


def _read(summary: Summary) -> CurvesDrawn:
    return msgspec.convert(summary["survival"], CurvesDrawn)


def _table(summary: Summary) -> TextTable:
    """List some evenly spaced points of each curve, with the rows that are left after each."""
    drawn = _read(summary)
    rows = []
    for name, curve in drawn.curves:
        rows.append([name, "0", f"{curve[0].at_risk:,}", "0", "1.000", ""])
        ended = [point for point in curve if point.time is not None]
        events = np.cumsum([point.events for point in ended])
        places = np.linspace(len(ended) - 1, 0, min(len(ended), _MOST_POINTS_LISTED))
        for place in places.round().astype(int)[::-1]:
            point = ended[place]
            left = point.at_risk - point.events - point.censored
            estimate = f"{point.survival:.3f}", f"{point.lower:.3f} to {point.upper:.3f}"
            rows.append(["", f"{point.time:,.12g}", f"{left:,}", f"{events[place]:,}", *estimate])
    headings = drawn.by or "", drawn.time, "At risk", "Events so far", "Survival", "95% interval"
    return TextTable(headings, rows)


def _sentences(summary: Summary) -> list[str]:
    drawn = _read(summary)
    label, value = drawn.event
    said = [
        f"An event is a row whose {label!r} is {value!r}. Times are grouped, so that an interval "
        f"has {drawn.min_rows} events or more, and the numbers at risk are right to within that."
    ]
    for name, curve in drawn.curves:
        whose = f" for {drawn.by} = {name}" if drawn.by else ""
        said.append(f"Median survival{whose} is {_median(curve)}.")
    if test := drawn.log_rank:
        degrees = figures.plural("degree", test.degrees_of_freedom)
        said.append(
            f"Log-rank test: chi-squared {test.statistic:.2f} with {test.degrees_of_freedom} "
            f"{degrees} of freedom, p {figures.p_value(test.p_value)}. "
            "It is approximate where an interval holds several times."
        )
    return said


def _median(curve: Sequence[LifeTableRow]) -> str:
    """Name the interval in which a curve falls to one half."""
    for point in curve:
        if point.survival is not None and point.survival <= 0.5:
            return f"over {point.start:,.12g} and up to {point.time:,.12g}"
    return f"not reached by {curve[-1].time or curve[-1].start:,.12g}"


def _charts(summary: Summary) -> dict[str, Chart]:
    drawn = _read(summary)
    bands = {}
    for name, curve in drawn.curves:
        ended = [(p.time, p.survival, p.lower, p.upper) for p in curve if p.time is not None]
        bands[name] = Band(*np.array(ended, np.float64).reshape(-1, 4).T.tolist())
    caption = f"Survival by {drawn.by}" if drawn.by else "Survival"
    return {f"{caption}, with 95% intervals": SurvivalCurves(bands, drawn.time)}


SECTIONS = (
    Section(
        key="survival",
        title="Kaplan-Meier curves",
        sentences=_sentences,
        charts=_charts,
        cautions=lambda summary: summary["survival"]["cautions"],
    ),
    Section(key="survival", title="Survival and numbers at risk", table=_table),
)
