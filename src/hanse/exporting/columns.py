"""The part of a graph that takes raw columns, and encodes them as `Schema.inputs` does."""

from functools import partial, reduce

import numpy as np

from hanse.core import scaling
from hanse.data import cells, exports
from hanse.data.reading import Reading
from hanse.data.schema import MISSING, UNSEEN, Category, Image, Number, Schema
from hanse.data.text import value_order
from hanse.exporting.graph import ML, OnnxGraph, Value

OUTPUTS = "prediction", "probability", "probabilities", "unseen"
"""An input may not have the name of an output, so a column with one of these gets a suffix."""


class Columns:
    """Declares an input for each column that a model reads."""

    def __init__(self, graph: OnnxGraph, reading: Reading) -> None:
        self._graph = graph
        self._reading = reading
        self._unseen: list[Value] = []

    def numbers(self, name: str) -> Value:
        """Give a numeric column, with NaN where it is missing or has a mark for that."""
        graph = self._graph
        unit = "Days since 1970-01-01" if name in self._reading.dates else "A number"
        values = graph.input(_input_name(name), np.float64, f"{unit}, or NaN if it is missing.")
        orders = map(value_order, self._marks(name))
        marks = [number for is_word, number, _ in orders if not is_word]
        with np.errstate(over="ignore"):
            nearest_floats = np.array(marks).astype(np.float32).tolist()
        for mark in sorted({*marks, *nearest_floats}):
            is_marked = graph.apply("Equal", values, graph.constant(mark))
            values = graph.apply("Where", is_marked, graph.constant(np.nan), values)
        return values

    def positions(self, column: Category) -> Value:
        """Give each row's position among the categories. A missing value's comes after the last."""
        graph = self._graph
        texts = graph.input(_input_name(column.name), object, "Text, which is empty if missing.")
        spellings = [one for value in column.values for one in _spellings(value)]
        known = dict(zip(spellings, column.look_up(spellings), strict=True))
        for mark in (*cells.MISSING, *self._marks(column.name)):
            known |= dict.fromkeys(_spellings(mark), MISSING)
        indices = graph.apply(
            "LabelEncoder",
            texts,
            domain=ML,
            keys_strings=list(known),
            values_int64s=list(known.values()),
            default_int64=UNSEEN,
        )
        self._unseen.append(graph.apply("Equal", indices, graph.constant(UNSEEN, np.int64)))
        absent = len(column.values)
        places = np.arange(absent + 2)  # `MISSING` and `UNSEEN` count from its end.
        places[MISSING] = absent
        places[UNSEEN] = absent if column.other is None else column.values.index(column.other)
        return graph.apply("Gather", graph.constant(places, np.int64), indices)

    def inputs(self, schema: Schema) -> Value:
        """Give the model's inputs, as 32-bit floats."""
        if schema.image:
            return self._pixels(schema.image)
        parts = [
            self._standardised(column) if isinstance(column, Number) else self._one_hot(column)
            for column in schema.columns
        ]
        return self._graph.apply("Concat", *parts, axis=1)

    def mark_unseen(self) -> None:
        """Add the output that stands for the note of `hanse predict`, if there is text to mark."""
        if self._unseen:
            any_unseen = reduce(partial(self._graph.apply, "Or"), self._unseen)
            self._graph.output("unseen", any_unseen, bool, "The row has a category that is new.")

    def _standardised(self, column: Number) -> Value:
        graph = self._graph
        centred = graph.apply("Sub", self.numbers(column.name), graph.constant(column.mean))
        factor = graph.constant(1 / column.deviation if column.deviation else 0.0)
        scaled = graph.cast(graph.apply("Mul", centred, factor), np.float32)
        zero, low, high = (
            graph.constant(one, np.float32) for one in (0, -scaling.BOUND, scaling.BOUND)
        )
        filled = graph.apply("Where", graph.apply("IsNaN", scaled), zero, scaled)
        return graph.as_column(graph.apply("Clip", filled, low, high))

    def _one_hot(self, column: Category) -> Value:
        graph = self._graph
        every = graph.constant(range(len(column.values)), np.int64)
        is_at = graph.apply("Equal", graph.as_column(self.positions(column)), every)
        return graph.cast(is_at, np.float32)

    def _pixels(self, image: Image) -> Value:
        graph = self._graph
        shape = len(image.channels), image.height, image.width
        meaning = "Channels x height x width. Pixels that are whole numbers are divided by 255."
        pixels = graph.input("images", np.float32, meaning, shape)
        means = graph.constant([[[one.mean]] for one in image.channels], np.float32)
        deviations = [[[one.deviation or np.inf]] for one in image.channels]
        centred = graph.apply("Sub", pixels, means)
        return graph.apply("Div", centred, graph.constant(deviations, np.float32))

    def _marks(self, name: str) -> list[str]:
        return list(map(str, exports.marks_of(name, self._reading.missing)))


def _input_name(column: str) -> str:
    return f"{column}_input" if column in OUTPUTS else column


def _spellings(value: str) -> list[str]:
    """Give the usual ways to write a value. ONNX can only look a text up as it stands."""
    is_word, number, key = value_order(value)
    if not is_word:
        return [value, key, repr(number)]
    cases = value, value.lower(), value.upper(), value.title(), value.capitalize()
    return [*cases, "NaN"] if key == "nan" else [*cases]
