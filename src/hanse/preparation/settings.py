"""These are the keys that every kind of job has."""

from collections.abc import Collection
from typing import Annotated, Literal

import msgspec

from hanse import tasks
from hanse.core.errors import InputError, suggestion
from hanse.core.settings import Choice, Settings, Share
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.data.text import value_key

Value = str | int | float | bool
Bound = Annotated[float, msgspec.Meta(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]

PIXELS = "pixels"
"""In `data.ranges`, this name stands for every pixel of an image."""


class Data(Settings, frozen=True):
    """Holds the keys of [data], which say what to learn and how to read the columns."""

    task: tasks.Name = "binary"
    label: str | None = None
    positive: Value | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    categories: dict[str, list[Value]] = {}
    ranges: dict[str, tuple[Bound, Bound]] = {}
    test_fraction: Share = 0.0
    split_by: Literal["id", "row"] = "id"
    columns: tuple[str, ...] = ()
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f'data.encoding cannot be {self.encoding!r}. Try "utf-8", "cp1252" or "utf-16".'
            ) from None
        if self.positive is not None and not tasks.named(self.task).has_positive_class:
            raise InputError("data.positive is for binary tasks. Remove it, or change data.task.")
        if self.label and name_key(self.label) in map(name_key, (*self.ignore, self.id or "")):
            raise InputError(f"data.label {self.label!r} cannot be in data.ignore or be data.id.")
        for name, values in self.categories.items():
            distinct = {value_key(str(value)) for value in values}
            if not 1 <= len(values) == len(distinct) <= limits.CATEGORIES:
                raise InputError(
                    f"data.categories.{name} must list 1 to {limits.CATEGORIES:,} different values."
                )
        for name, (low, high) in self.ranges.items():
            if low >= high:
                raise InputError(f"data.ranges.{name} must be [lowest, highest], in that order.")

    def span(self, column: str, schema: Schema) -> tuple[float, float] | None:
        """Give the range in which the job says that a column's numbers lie."""
        if schema.image and any(channel.name == column for channel in schema.image.channels):
            return self.ranges.get(PIXELS, (0.0, 1.0))
        return next(
            (r for name, r in self.ranges.items() if name_key(name) == name_key(column)), None
        )

    def declared(self, column: str) -> list[str] | None:
        """Give the values that `data.categories` lists for a column, if it lists any."""
        for name, values in self.categories.items():
            if name_key(name) == name_key(column):
                return [str(value) for value in values]
        return None

    def kind_of(self, column: str, rows: Rows) -> Literal["empty", "numbers", "text"]:
        """Say what a column holds. One in `data.categorical` counts as text."""
        return "text" if name_key(column) in map(name_key, self.categorical) else rows.kind(column)

    def check_named_columns(self, present: Collection[str]) -> None:
        """Refuse a setting that names a column which no party has.

        A slip in `ignore` would put into the model the very column that was to stay out.
        """
        known = {name_key(name) for name in (*present, self.id or "")}
        for setting, name in self.named_columns():
            if name_key(name) not in known:
                advice = suggestion(name, present)
                raise InputError(f"data.{setting} names {name!r}, which no party has. {advice}")

    def named_columns(self) -> list[tuple[str, str]]:
        """List each column that a setting names, with the setting."""
        settings = "ignore", "categorical", "categories", "ranges"
        named = ((setting, name) for setting in settings for name in getattr(self, setting))
        return [pair for pair in named if pair != ("ranges", PIXELS)]


class Unprotected(Choice, frozen=True, tag="none"):
    """This choice turns protection off, so that everything travels in the clear."""
