"""A running job's curves, read from this site's own events and laid out for SVG.

The reports' charts need Matplotlib and the runtime, which would triple a site's memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10
from pathlib import Path

import msgspec

from hanse.results import figures

LEFT, RIGHT, TOP, BOTTOM = 52, 408, 12, 212
"""These are the edges of the plot, in a picture of 420 by 256."""
MOST_POINTS = 400
_MOST_CURVES = 6
_TITLES = {"stepped": "Training loss", "trained": "This site's loss", "tested": "Test loss"}

Ticks = list[tuple[float, str]]


class _Event(msgspec.Struct):
    """The fields that the events with a figure for each step have."""

    type: str
    step: int = 0
    loss: float | None = None
    epsilon: float | None = None
    metrics: dict[str, float | None] = {}
    noise: float = 0.0
    swamped: list[str] = []


class _Record(msgspec.Struct):
    event: _Event


@dataclass(frozen=True)
class DrawnCurve:
    """One figure against the steps, with every position in the picture's own units.

    A metric that is mostly noise has no points.
    """

    title: str
    last: str
    points: list[tuple[float, float]]
    x_ticks: Ticks
    y_ticks: Ticks


def latest_run(folder: Path, party: str) -> Path | None:
    """Give a job's run folder once the party has begun. Of a sweep, give its latest point's."""
    journals = [*folder.glob(f"{party}/events.jsonl"), *folder.glob(f"*/{party}/events.jsonl")]
    return max(journals, key=lambda path: path.stat().st_mtime).parents[1] if journals else None


def of_run(folder: Path, party: str) -> list[DrawnCurve]:
    """Give the curves so far of a party's run."""
    events = list(_events(folder, party))
    lost = map(figures.title, _last_score(events).swamped)
    curves = [DrawnCurve(title, figures.SWAMPED, [], [], []) for title in lost]
    curves += [_laid_out(title, values) for title, values in _series(events).items()]
    return curves[:_MOST_CURVES]


def noise_of(folder: Path, party: str) -> float:
    """Say about how far noise moves the latest metrics of a party's run."""
    return _last_score(list(_events(folder, party))).noise


def _last_score(events: list[_Event]) -> _Event:
    return next((one for one in reversed(events) if one.type == "scored"), _Event("scored"))


def _events(folder: Path, party: str) -> Iterator[_Event]:
    decoder = msgspec.json.Decoder(_Record)
    for line in (folder / party / "events.jsonl").read_bytes().splitlines():
        with suppress(msgspec.DecodeError):  # It is of another event, or is still being written.
            yield decoder.decode(line).event


def _series(events: list[_Event]) -> dict[str, dict[int, float]]:
    """Give each figure by step. A step that a resume repeated counts once."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for event in events:
        for title, value in _figures(event).items():
            if event.step and value is not None and isfinite(value):
                series[title][event.step] = value
    return series


def _figures(event: _Event) -> dict[str, float | None]:
    if event.type == "scored":
        left_out = {"loss", *event.swamped}
        return {
            figures.title(key): one for key, one in event.metrics.items() if key not in left_out
        }
    if event.type == "spent":
        return {"Epsilon spent": event.epsilon}
    return {_TITLES[event.type]: event.loss} if event.type in _TITLES else {}


def _laid_out(title: str, values: dict[int, float]) -> DrawnCurve:
    steps = sorted(values)
    kept = [*steps[: -1 : ceil(len(steps) / MOST_POINTS)], steps[-1]]
    xs = _round_values(0, max(steps[-1], 5))
    ys = _round_values(min(values.values()), max(values.values()))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / xs[-1], 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - ys[0]) / (ys[-1] - ys[0]), 1)

    return DrawnCurve(
        title,
        f"{values[steps[-1]]:.4g}",
        [(x(step), y(values[step])) for step in kept],
        [(x(step), f"{step:g}") for step in xs],
        [(y(value), f"{value:.5g}") for value in ys],
    )


def _round_values(low: float, high: float) -> list[float]:
    """Give a few evenly spaced round numbers that enclose a range."""
    width = max(high - low, abs(high) / 100, 1e-9)
    unit = 10.0 ** floor(log10(width / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if width <= 5 * unit * times)
    first = floor(low / step)
    return [step * index for index in range(first, max(ceil(high / step), first + 1) + 1)]
