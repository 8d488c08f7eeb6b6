"""Curves, as SVG to put in a page."""

import io
import warnings
from cmath import exp, pi
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#e9ecef",
    "xtick.color": "#59636e",
    "ytick.color": "#59636e",
    "legend.frameon": False,
}
_BLUE, _ORANGE = "#1565a8", "#c9822b"


def curve(
    history: Sequence[Mapping[str, float]], key: str, levels: Mapping[str, float], step: str
) -> str:
    """One figure of the history, with a level line for each baseline."""
    steps, values = zip(*((e["step"], e[key]) for e in history if key in e), strict=True)

    def draw(axes: Axes) -> None:
        marker = "o" if len(steps) < 15 else ""
        axes.plot(steps, values, color=_BLUE, marker=marker, markersize=4, label="federated")
        for name, level in levels.items():
            colour, dashes = ("#2f3a45", "--") if name == "pooled" else (_ORANGE, ":")
            axes.axhline(level, color=colour, linestyle=dashes, linewidth=1.3, label=name)
        if levels:
            axes.legend()
        axes.set_xlabel(step)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    return _svg(draw)


def against_diagonal(points: Sequence[Sequence[float]], across: str, up: str) -> str:
    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color="#9aa3ad", linestyle="--", linewidth=1)
        marker = "o" if len(points) <= 10 else ""
        axes.plot(*zip(*points, strict=True), color=_BLUE, marker=marker, markersize=4)
        axes.set(xlabel=across, ylabel=up)

    return _svg(draw)


def points(xs: Sequence[float], ys: Sequence[float], across: str) -> str:
    def draw(axes: Axes) -> None:
        axes.plot(xs, ys, "o", color=_BLUE, markersize=4, clip_on=False)
        axes.set(xlabel=across, ylim=(0, 1.05 * max(ys) or 1))

    return _svg(draw)


def graph(
    trust: Mapping[str, Mapping[str, float]], red: Sequence[str], hollow: Sequence[str]
) -> str:
    """The peers on a circle. Each draws its own half of an edge."""
    names = sorted({*trust, *(name for others in trust.values() for name in others)})
    places = {name: 1j * exp(-2j * pi * at / len(names)) for at, name in enumerate(names)}
    shades = LinearSegmentedColormap.from_list("trust", [_ORANGE, "#c5cbd1", _BLUE])

    def draw(axes: Axes) -> None:
        for name, others in trust.items():
            for other, level in others.items():
                ends = places[name], (places[name] + places[other]) / 2
                xs, ys = [end.real for end in ends], [end.imag for end in ends]
                colour = "#e9ecef" if name in hollow else shades(level)
                axes.plot(xs, ys, color=colour, linewidth=0.8 + 1.4 * level, solid_capstyle="butt")
        for name, place in places.items():
            colour = "#b42318" if name in red else "#2f3a45"
            fill = "white" if name in hollow else colour
            axes.plot(place.real, place.imag, "o", color=colour, markerfacecolor=fill, markersize=8)
            if len(names) <= 32:
                side = "center" if abs(place.real) < 0.1 else "left" if place.real > 0 else "right"
                axes.text(1.1 * place.real, 1.12 * place.imag, name, ha=side, va="center", size=8)
        axes.set(aspect=1, xlim=(-1.15, 1.15), ylim=(-1.2, 1.2))
        axes.set_axis_off()

    return _svg(draw, 4.2)


def _svg(draw: Callable[[Axes], None], height: float = 2.9) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, so it is the browser's fonts that draw it.
        warnings.filterwarnings(
            "ignore", r"Glyph \d+ .* missing from|Matplotlib currently does not"
        )
        figure, text = Figure(figsize=(4.2, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=unsigned)
    return text.getvalue()[text.getvalue().index("<svg") :]
