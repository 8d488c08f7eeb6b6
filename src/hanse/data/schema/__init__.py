"""A schema says what the parties have agreed their columns are, and how rows become inputs.

A schema is stored with every model, as its preprocessing.
"""

from collections.abc import Iterable
from math import prod

import msgspec
import numpy as np

from hanse import tasks
from hanse.core import compact
from hanse.core.arrays import Array, Doubles
from hanse.core.compact import Matrix
from hanse.core.errors import InputError, listing
from hanse.data.rows import Rows
from hanse.data.schema import image_inputs, table_inputs
from hanse.data.schema.columns import MISSING, OTHER, UNSEEN, Category, Image, Number
from hanse.data.schema.examples import Examples
from hanse.tasks.base import LabelSpec

__all__ = ["MISSING", "OTHER", "UNSEEN", "Category", "Examples", "Image", "Number", "Schema"]


class Schema(msgspec.Struct, frozen=True):
    """Holds a model's task, its columns and its label, and encodes rows accordingly."""

    task: tasks.Name
    columns: list[Number | Category]
    image: Image | None = None
    label: Number | Category | None = None
    """A binary label's positive value comes last. A numeric one is standardised, like a column."""
    words: list[str] = []
    """This is the vocabulary of a language model that brings none, with the most used first."""
    start_token: bool = False
    """If set, a pretrained model's texts open with its start token, and not with its end token."""
    duration: str | None = None
    """This column has a count's exposure, or the time to an event."""
    takes_text: bool = False
    """If set, the label is learned from each row's running text, which is the model's input."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Give the shape of one row's inputs."""
        if self.takes_text or not tasks.named(self.task).has_label:
            return (1,)
        if self.image:
            return self.image.shape
        return (sum(len(c.values) if isinstance(c, Category) else 1 for c in self.columns),)

    @property
    def outputs(self) -> int:
        """Give the number of outputs that a model has for each row."""
        return tasks.named(self.task).outputs(self.label_spec) if self.label else 1

    @property
    def label_spec(self) -> LabelSpec:
        """Describe the label to the task."""
        if isinstance(self.label, Number):
            return LabelSpec(mean=self.label.mean, deviation=self.label.deviation)
        return LabelSpec(self.label.values if self.label else ())

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def has_other(self) -> bool:
        """Tell whether a column or the label takes unlisted values as "other"."""
        columns = *self.columns, self.label
        return any(isinstance(one, Category) and one.other is not None for one in columns)

    @property
    def numeric(self) -> list[Number]:
        """List all that is standardised: the numeric columns, the channels and a numeric label."""
        channels = self.image.measured_channels if self.image else []
        everything = *self.columns, *channels, self.label
        return [column for column in everything if isinstance(column, Number)]

    def with_numeric(self, numbers: Iterable[Number]) -> "Schema":
        """Give the schema with these in place of `numeric`, in the same order."""
        new = iter(numbers)
        image = self.image
        columns = [next(new) if isinstance(c, Number) else c for c in self.columns]
        if image and image.is_measured:
            image = Image(image.height, image.width, [next(new) for _ in image.channels])
        label = next(new) if isinstance(self.label, Number) else self.label
        return msgspec.structs.replace(self, columns=columns, image=image, label=label)

    def is_complete(self, rows: Rows) -> Array:
        """Mark the rows that have a value in every column."""
        is_complete = np.ones(len(rows), bool)
        for column in self.columns:
            if isinstance(column, Number):
                is_complete &= ~np.isnan(rows.numbers(column.name))
            else:
                is_complete &= column.positions(rows) >= 0
        return is_complete

    @property
    def exposure(self) -> str | None:
        """This is a count model's column of exposure, which rows to predict for need too."""
        return None if tasks.named(self.task).has_classes else self.duration

    def examples(self, rows: Rows) -> Examples:
        if tasks.named(self.task).has_label:
            return Examples(self.inputs(rows), self.targets(rows), rows.weights)
        inputs = rows.records() if rows.texts is None else rows.texts
        return Examples(inputs, np.zeros(len(rows)), rows.weights)

    def examples_to_score(self, rows: Rows) -> Examples:
        """Do as `examples`, for inputs that are taken in order and so may wait on the disk."""
        is_table = self.columns and not (self.image or self.takes_text)
        is_large = len(rows) * self.size > compact.DENSE_VALUES
        if not (is_table and is_large and rows.reading.in_pieces):
            return self.examples(rows)
        inputs = table_inputs.encode_in_spill(self.columns, self.size, rows)
        return Examples(inputs, self.targets(rows), rows.weights)

    def inputs(self, rows: Rows) -> Matrix:
        """Encode the rows as the model's inputs."""
        if self.image:
            return image_inputs.encode(self.image, rows)
        if self.takes_text:
            if rows.texts is None:
                raise InputError(f"{rows.source} holds images, but the model takes text.")
            return rows.texts
        return table_inputs.encode(self.columns, self.size, rows)

    def targets(self, rows: Rows) -> Array:
        """Encode the label as the task's targets. Raise if one is missing or unknown."""
        task = tasks.labelled(self.task)
        values = self.label_values(rows)
        is_a_count = task.duration_key and not task.has_classes
        if is_a_count and (is_wrong := (values < 0) | (values % 1 != 0)).any():
            name = self.label.name if self.label else ""
            what = f"{name!r} is a count, so it cannot be {values[is_wrong][0]:g}."
            raise rows.fault(int(is_wrong.argmax()), f"{what} For a rate, set data.exposure.")
        targets = task.targets(values, self.label_spec)
        return np.column_stack([targets, self.durations(rows)]) if task.duration_key else targets

    def durations(self, rows: Rows) -> Doubles:
        """Give each row's exposure or time, which is one if the job names no such column."""
        if not self.duration:
            return np.ones(len(rows))
        values = rows.numbers(self.duration)
        may_be_zero = tasks.named(self.task).has_classes  # An event can come on the first day.
        is_possible = values >= 0 if may_be_zero else values > 0
        if not is_possible.all():
            row = int(is_possible.argmin())
            found = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
            least = "zero or more" if may_be_zero else "above zero"
            raise rows.fault(
                row,
                f"{self.duration!r} is {found}, and must be {least}. Correct it, or remove the row "
                f"(such rows: {(~is_possible).sum():,}).",
            )
        return values

    def label_values(self, rows: Rows) -> Array:
        """Give the label's numbers, or its positions among the classes."""
        assert self.label
        if isinstance(self.label, Number):
            values = rows.numbers(self.label.name)
            if np.isnan(values).any():
                raise rows.unlabelled(self.label.name, np.isnan(values))
            return values
        indices = self.label.positions(rows)
        if (indices == MISSING).any():
            raise rows.unlabelled(self.label.name, indices == MISSING)
        unseen = np.flatnonzero(indices == UNSEEN)
        if len(unseen):
            codes, found = rows.spellings(self.label.name)
            raise rows.fault(
                unseen[0],
                f"the label {listing([found[codes[unseen[0]]]])} is not among the classes "
                f"{listing(self.label.values)}. Correct it, or list them all in data.categories.",
            )
        return indices
