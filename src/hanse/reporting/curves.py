"""Draws the charts that sections declare, as SVG to put in a page."""

from cmath import exp, pi
from collections.abc import Iterable, Sequence
from itertools import cycle, pairwise

import numpy as np

from hanse.reporting.plot import DARK, FAINT, GREY, WIDTH, Axis, Plot, Point, text_width
from hanse.results.charts import (
    AgainstDiagonal,
    Chart,
    Curve,
    Forest,
    Graph,
    Lines,
    Overlay,
    Scatter,
    SurvivalCurves,
)

_BLUE = "#1565a8"
_ORANGE = "#c9822b"
_RED = "#b42318"
_SERIES = (
    *("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2"),
    *("#edc948", "#b07aa1", "#ff9da7", "#9c755f", "#bab0ac"),
)
"""These are the `--class-N` colours of the style sheet, with which a page draws its legend."""
_DASHED = "4 2"
_DOTTED = "1.3 2"
_SQUARE = (-2.6, -2.6), (2.6, -2.6), (2.6, 2.6), (-2.6, 2.6)
_ARROWS = ((-3, 0), (3, -3), (3, 3)), ((3, 0), (-3, -3), (-3, 3))

# These sizes are in points.
_FOREST_WIDTH = 504
_FOREST_LINE = 17
_FOREST_MARGIN = 48
_MOST_LOG_RATIO = 9  # An interval is drawn out to about ten thousand times.
_MOST_NAME_LETTERS = 44
_MOST_NAME_WIDTH = 270
_MOST_DOTS = 14  # A line through more points than this shows none of them.
# With more parties than this on a graph's circle, their names would overlap.
_MOST_PARTIES_NAMED = 32


def svg(chart: Chart) -> str:
    match chart:
        case Curve():
            return _curve(chart).svg()
        case Overlay():
            return _overlay(chart).svg()
        case AgainstDiagonal():
            return _against_diagonal(chart).svg()
        case Lines():
            return _lines(chart).svg()
        case Scatter():
            return _scatter(chart).svg()
        case Forest():
            return _forest(chart).svg()
        case Graph():
            return _graph(chart).svg()
        case SurvivalCurves():
            return _survival(chart).svg()


def _curve(chart: Curve) -> Plot:
    levels = [
        (name, DARK, _DASHED) if name == "pooled" else (name, _ORANGE, _DOTTED)
        for name in chart.baselines
    ]
    x = Axis.around(chart.steps, chart.step_name, "whole")
    y = Axis.around([*chart.values, *chart.baselines.values()])
    plot = Plot(x, y, legend=[("federated", _BLUE, ""), *levels] if levels else [])
    for name, colour, dashes in levels:
        level = chart.baselines[name]
        plot.line([(x.low, level), (x.high, level)], colour, dashes=dashes)
    _through(plot, list(zip(chart.steps, chart.values, strict=True)), _BLUE)
    return plot


def _overlay(chart: Overlay) -> Plot:
    xs, ys = _coordinates(chart.lines.values(), chart.is_unit_square)
    x = Axis.around(xs, chart.x_label, "linear" if chart.is_unit_square else "whole")
    plot = Plot(x, Axis.around(ys, chart.y_label))
    if chart.is_unit_square:
        _diagonal(plot, 0, 1)
    colours = dict(zip(chart.coloured, _SERIES, strict=False))
    for name in sorted(chart.lines, key=lambda name: name in colours):
        points = chart.lines[name]
        colour = colours.get(name, "#dde1e5")
        plot.line(points, colour)
        if len(points) == 1:
            plot.dots(points, colour)
    return plot


def _against_diagonal(chart: AgainstDiagonal) -> Plot:
    points = np.array(chart.points, float)
    intervals = np.array(chart.intervals, float).reshape(-1, 2)
    low, high = (0, 1) if chart.is_unit_square else (points.min(), points.max())
    if chart.is_logarithmic:
        low = points[points > 0].min() / 2
        high = intervals.max(initial=points.max()) * 1.3
        plot = Plot(Axis(low, high, chart.x_label, "log"), Axis(low, high, chart.y_label, "log"))
    else:
        y = Axis.around([low, high, *points[:, 1], *intervals.ravel()], chart.y_label)
        plot = Plot(Axis.around([low, high, *points[:, 0]], chart.x_label), y)
    _diagonal(plot, low, high)
    for (x, _), (bottom, top) in zip(points, intervals, strict=False):
        plot.line([(x, bottom), (x, top)], "#8ab2d3", width=1)
    _through(plot, points.tolist(), _BLUE)
    return plot


def _lines(chart: Lines) -> Plot:
    colours = dict(zip(chart.lines, cycle((_BLUE, _ORANGE, DARK, _RED))))
    xs, ys = _coordinates(chart.lines.values(), chart.has_diagonal)
    y = Axis.around(ys, chart.y_label, from_zero=True)
    plot = Plot(Axis.around(xs, chart.x_label), y, legend=_legend(colours))
    if chart.has_diagonal:
        _diagonal(plot, 0, 1)
    for name, points in chart.lines.items():
        if chart.is_histogram:
            steps = [
                one
                for (x, height), (end, _) in pairwise(points)
                for one in ((x, height), (end, height))
            ]
            plot.area([(points[0][0], 0), *steps, (points[-1][0], 0)], colours[name])
            plot.line([*steps, points[-1]], colours[name], width=1.2)
        else:
            _through(plot, points, colours[name])
    return plot


def _scatter(chart: Scatter) -> Plot:
    plot = Plot(Axis.around(chart.xs, chart.x_label), Axis.around(chart.ys, from_zero=True))
    plot.dots(zip(chart.xs, chart.ys, strict=True), _BLUE)
    return plot


def _forest(chart: Forest) -> Plot:
    intervals = np.array(chart.intervals, float)
    is_off_scale = chart.is_ratio & (np.abs(intervals) > _MOST_LOG_RATIO)
    line = chart.line
    if chart.is_ratio:
        intervals = np.exp(intervals.clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO))
        line = None if line is None else 1
    x = Axis.around(
        [*intervals.ravel(), line], chart.x_label, "log" if chart.is_ratio else "linear"
    )
    y = Axis(len(chart.names) - 0.4, -0.6, names=list(map(_shortened, chart.names)))
    plot = Plot(x, y, _FOREST_WIDTH, _FOREST_MARGIN + _FOREST_LINE * len(chart.names))
    if line is not None:
        plot.line([(line, y.low), (line, y.high)], DARK, width=0.8)
    for place, (figures, are_cut) in enumerate(zip(intervals, is_off_scale, strict=True)):
        plot.line([(end, place) for end in figures[1:]], _BLUE)
        if not are_cut[0]:
            plot.symbol((figures[0], place), _SQUARE, _BLUE)
        for end, is_cut, arrow in zip(figures[1:], are_cut[1:], _ARROWS, strict=True):
            if is_cut:
                plot.symbol((end, place), arrow, _BLUE)
    return plot


def _survival(chart: SurvivalCurves) -> Plot:
    """Join each group's points by lines. Steps would put an interval's events all at its end."""
    colours = dict(zip(chart.groups, cycle(_SERIES)))
    times = (time for band in chart.groups.values() for time in band.times)
    x = Axis.around(times, chart.time_name, from_zero=True)
    plot = Plot(x, Axis(0, 1.02, "survival"), legend=_legend(colours))
    for name, band in chart.groups.items():
        middle, lower, upper = (
            [(0, 1), *zip(band.times, shares, strict=True)]
            for shares in (band.values, band.lower, band.upper)
        )
        plot.area([*upper, *reversed(lower)], colours[name])
        plot.line(middle, colours[name])
        plot.dots(middle, colours[name], radius=1.2)
    return plot


def _graph(chart: Graph) -> Plot:
    """Draw the parties clockwise from the top of a circle. Their places are complex numbers."""
    neighbours = (name for weights in chart.weights.values() for name in weights)
    names = sorted({*chart.weights, *neighbours})
    places = {name: 1j * exp(-2j * pi * index / len(names)) for index, name in enumerate(names)}
    shown = {name: _shortened(name) for name in names if len(names) <= _MOST_PARTIES_NAMED}
    radius = WIDTH / 2.6
    reach = 1.15 + max((text_width(name, 8) for name in shown.values()), default=0) / radius
    sizes = 2 * reach * radius, 2.5 * radius
    plot = Plot(Axis(-reach, reach), Axis(-1.25, 1.25), *sizes, shows_axes=False)
    for name, weights in chart.weights.items():
        for neighbour, weight in weights.items():
            ends = places[name], (places[name] + places[neighbour]) / 2
            colour = FAINT if name in chart.hollow else _shade(weight)
            plot.line([(end.real, end.imag) for end in ends], colour, 0.8 + 1.4 * weight)
    for name, place in places.items():
        outline = _RED if name in chart.red else DARK
        plot.dots([(place.real, place.imag)], outline, 4, "white" if name in chart.hollow else "")
        plot.note((1.1 * place.real, 1.12 * place.imag), shown.get(name, ""), _anchor(place.real))
    return plot


def _anchor(x: float) -> str:
    """Give the anchor that makes a name run away from the circle."""
    if abs(x) < 0.1:
        return "middle"
    return "start" if x > 0 else "end"


def _shade(weight: float) -> str:
    """Give a colour that goes from orange at zero, through grey, to blue at one."""
    stops = [list(bytes.fromhex(colour[1:])) for colour in (_ORANGE, "#c5cbd1", _BLUE)]
    channels = (round(np.interp(weight, (0, 0.5, 1), one)) for one in zip(*stops, strict=True))
    return f"#{bytes(channels).hex()}"


def _coordinates(
    lines: Iterable[Sequence[Point]], with_unit_square: bool
) -> tuple[list[float], list[float]]:
    corners = [(0, 0), (1, 1)] if with_unit_square else []
    points = [*corners, *(point for line in lines for point in line)]
    return [x for x, _ in points], [y for _, y in points]


def _through(plot: Plot, points: Sequence[Point], colour: str) -> None:
    plot.line(points, colour)
    if len(points) <= _MOST_DOTS:
        plot.dots(points, colour, radius=2)


def _diagonal(plot: Plot, low: float, high: float) -> None:
    plot.line([(low, low), (high, high)], GREY, 1, _DASHED)


def _legend(colours: dict[str, str]) -> list[tuple[str, str, str]]:
    """Name the lines, unless there is only one."""
    return [(_shortened(name), colour, "") for name, colour in colours.items() if len(colours) > 1]


def _shortened(name: str) -> str:
    short = name[:_MOST_NAME_LETTERS]
    while text_width(short) > _MOST_NAME_WIDTH:
        short = short[:-1]
    return name if short == name else f"{short[:-1]}\N{HORIZONTAL ELLIPSIS}"
