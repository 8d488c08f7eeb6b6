"""Axes and marks, written as SVG. Text stays text, so it is the browser's fonts that draw it.

A report's few kinds of chart need little, and importing a plotting library would take longer than
a small job does.
"""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Literal, Self

Point = Sequence[float]

DARK = "#2f3a45"
GREY = "#9aa3ad"
FAINT = "#e9ecef"
_SOFT = "#59636e"

# Sizes are in points, and these two fit a cell of the report's grid.
WIDTH = 302
HEIGHT = 209
_FONT = 10
_SMALL_FONT = 8
_EDGE = 6
_LEGEND_LINE = 12
_MARGIN = 0.05  # An axis reaches this share of its values' range beyond them.
_MOST_STEPS = 6
_LETTER_WIDTH = 0.6  # This share of the font's size is enough for the mean letter of common fonts.


@dataclass(frozen=True)
class Axis:
    """Maps values to fractions of an axis's length, and says where its ticks are."""

    low: float
    high: float
    label: str = ""
    scale: Literal["linear", "whole", "log"] = "linear"
    names: Sequence[str] = ()
    """If there are any, these stand at 0, 1 and so on, in place of numbers."""

    @classmethod
    def around(
        cls,
        values: Iterable[float | None],
        label: str = "",
        scale: Literal["linear", "whole", "log"] = "linear",
        from_zero: bool = False,
    ) -> Self:
        """Make an axis with room for these values, of which any may be missing."""
        known = [value for value in values if value is not None and math.isfinite(value)]
        if scale == "log":
            logs = cls.around(math.log(value) for value in known if value > 0)
            return cls(math.exp(logs.low), math.exp(logs.high), label, scale)
        low = 0 if from_zero else min(known, default=0)
        high = max(known, default=0)
        is_flat = math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-300)
        margin = _MARGIN * ((abs(high) or 1) if is_flat else high - low)
        return cls(low if from_zero else low - margin, high + margin, label, scale)

    def share(self, value: float) -> float:
        if self.scale == "log":
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        """Give round values on the axis, each with its text."""
        if self.names:
            return list(enumerate(self.names))
        if self.scale == "log" and len(powers := self._round_ratios()) > 2:
            return [(value, f"{value:g}") for value in powers]
        rough = (self.high - self.low) / _MOST_STEPS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        if self.scale == "whole":
            step = max(step, 1)
        first = math.ceil(self.low / step - 1e-9)
        last = math.floor(self.high / step + 1e-9)
        decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
        form = ".6g" if step >= 1e6 or step < 1e-5 else f",.{decimals}f"
        return [(at * step, format(at * step, form)) for at in range(first, last + 1)]

    def _round_ratios(self) -> list[float]:
        """Give the ticks of a logarithmic axis, at the finest steps that leave room for labels."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        choices = [(1, 2, 5), (1, 3), (1,)]
        if self.low < 0.01:  # Labels as long as 0.005 would run together at the finest steps.
            del choices[0]
        for factors in choices:
            each = (factor * 10.0**power for power in powers for factor in factors)
            values = [value for value in each if self.low <= value <= self.high]
            if len(values) <= _MOST_STEPS + 1:
                return values
        return [value for value in values if round(math.log10(value)) % 2 == 0]


class Plot:
    """Collects marks, which are placed by their values on two axes."""

    def __init__(
        self,
        x: Axis,
        y: Axis,
        width: float = WIDTH,
        height: float = HEIGHT,
        legend: Sequence[tuple[str, str, str]] = (),
        shows_axes: bool = True,
    ) -> None:
        """Each entry of the legend, which stands above the axes, is a name, a colour and dashes."""
        self._x = x
        self._y = y
        self._size = width, height
        self._marks: list[str] = []
        self._left, self._right, self._top, self._bottom = 0.0, width, 0.0, height
        if shows_axes:
            widest = max((text_width(text) for _, text in y.ticks()), default=0)
            self._left = _EDGE + widest + _EDGE + (1.5 * _FONT if y.label else 0)
            self._right = width - 2.5 * _EDGE
            legend_height = self._draw_legend(legend)
            self._size = width, height + legend_height
            self._top = _EDGE + legend_height
            self._bottom = height + legend_height - (3.4 if x.label else 2) * _FONT
            self._draw_axes()

    def line(
        self, points: Iterable[Point], colour: str, width: float = 1.4, dashes: str = ""
    ) -> None:
        """Join points by a line, which has a gap at any that is missing."""
        for is_known, run in groupby(points, _is_known):
            if is_known:
                self._stroke([self._place(*point) for point in run], colour, width, dashes)

    def area(self, points: Iterable[Point], colour: str) -> None:
        """Shade a polygon lightly."""
        corners = _listed(self._place(*point) for point in filter(_is_known, points))
        self._marks.append(f'<polygon points="{corners}" fill="{colour}" opacity=".15"/>')

    def dots(
        self, points: Iterable[Point], colour: str, radius: float = 2.3, fill: str = ""
    ) -> None:
        for point in filter(_is_known, points):
            x, y = self._place(*point)
            self._marks.append(
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{fill or colour}" '
                f'stroke="{colour}"/>'
            )

    def symbol(self, point: Point, corners: Iterable[Point], colour: str) -> None:
        """Fill a shape, whose corners are given in points from its centre."""
        if _is_known(point):
            x, y = self._place(*point)
            shape = _listed((x + across, y + down) for across, down in corners)
            self._marks.append(f'<polygon points="{shape}" fill="{colour}"/>')

    def note(self, point: Point, text: str, anchor: str) -> None:
        x, y = self._place(*point)
        self._text(x, y, text, anchor, size=_SMALL_FONT)

    def svg(self) -> str:
        width, height = self._size
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}pt" height="{height:g}pt" '
            f'viewBox="0 0 {width:g} {height:g}" role="img" stroke-linejoin="round">'
            f"{''.join(self._marks)}</svg>"
        )

    def _place(self, x: float, y: float) -> Point:
        return (
            self._left + self._x.share(x) * (self._right - self._left),
            self._bottom - self._y.share(y) * (self._bottom - self._top),
        )

    def _draw_legend(self, entries: Sequence[tuple[str, str, str]]) -> float:
        """Set the entries side by side on as many lines as they need, and give their height."""
        x, y = self._left, _EDGE
        for name, colour, dashes in entries:
            needed = 30 + text_width(name, _SMALL_FONT)
            if x > self._left and x + needed > self._size[0]:
                x, y = self._left, y + _LEGEND_LINE
            self._stroke([(x, y), (x + 14, y)], colour, 1.6, dashes)
            self._text(x + 18, y, name, "start", size=_SMALL_FONT)
            x += needed
        return y + _EDGE if entries else 0

    def _draw_axes(self) -> None:
        left, right, top, bottom = self._left, self._right, self._top, self._bottom
        for value, text in self._x.ticks():
            x, _ = self._place(value, self._y.low)
            self._stroke([(x, top), (x, bottom)], FAINT, 0.8)
            self._text(x, bottom + _FONT, text, "middle", _SOFT)
        for value, text in self._y.ticks():
            _, y = self._place(self._x.low, value)
            if not self._y.names:
                self._stroke([(left, y), (right, y)], FAINT, 0.8)
            self._text(left - _EDGE, y, text, "end", _SOFT)
        self._stroke([(left, top), (left, bottom), (right, bottom)], GREY, 0.8)
        self._text((left + right) / 2, bottom + 2.5 * _FONT, self._x.label, "middle")
        self._marks.append('<g transform="rotate(-90)">')
        self._text(-(top + bottom) / 2, _EDGE + 2, self._y.label, "middle")
        self._marks.append("</g>")

    def _stroke(self, places: Iterable[Point], colour: str, width: float, dashes: str = "") -> None:
        dashed = f' stroke-dasharray="{dashes}"' if dashes else ""
        self._marks.append(
            f'<polyline points="{_listed(places)}" fill="none" stroke="{colour}" '
            f'stroke-width="{width:.2g}"{dashed}/>'
        )

    def _text(
        self, x: float, y: float, text: str, anchor: str, colour: str = DARK, size: float = _FONT
    ) -> None:
        if text:
            self._marks.append(
                f'<text x="{x:.1f}" y="{y + 0.35 * size:.1f}" text-anchor="{anchor}" '
                f'font-size="{size}" fill="{colour}">{escape(text)}</text>'
            )


def text_width(text: str, size: float = _FONT) -> float:
    """Estimate the width of some text. A Chinese or Japanese letter is as wide as it is high."""
    is_wide = (unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return size * sum(1 if wide else _LETTER_WIDTH for wide in is_wide)


def _is_known(point: Point) -> bool:
    return all(value is not None and math.isfinite(value) for value in point)


def _listed(places: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
