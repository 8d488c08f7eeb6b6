"""Describes one party's own columns, in jobs where it need not agree on them with others."""

import numpy as np

from hanse.core.arrays import Array
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema import Category, Image, Number, Schema
from hanse.data.schema.image_inputs import brightness
from hanse.preparation import inspection
from hanse.preparation.settings import Data


def features(
    data: Data, rows: Rows, is_dealt: bool = False, most_categories: int = limits.CATEGORIES
) -> list[Number | Category]:
    """List the features by name, or raise with all that is wrong with any."""
    result: list[Number | Category] = []
    kinds = inspection.kinds(data, rows, candidates(data, rows), is_dealt, most_categories)
    for name, kind in kinds.items():
        if kind == "numbers":
            result.append(Number(name))
        elif kind == "text":
            result.append(Category(name, data.declared(name) or rows.categories(name)[1]))
    return result


def candidates(data: Data, rows: Rows) -> list[str]:
    """Name the columns that may be features. The label and the weight never are, at any party."""
    left_out = set(map(name_key, (*data.left_out, data.label or "", data.weight or "")))
    return [rows.names[key] for key in sorted(rows.names.keys() - left_out)]


def standardised(data: Data, rows: Rows, is_dealt: bool = False) -> Schema:
    """Give a schema with no label, whose means and deviations are those of these rows."""
    if rows.images is None:
        columns = [
            measured(one.name, rows.numbers(one.name)) if isinstance(one, Number) else one
            for one in features(data, rows, is_dealt)
        ]
        return Schema(data.task, columns)
    planes = enumerate(rows.images[:].swapaxes(0, 1))
    channels = [measured(f"channel {index}", brightness(plane)) for index, plane in planes]
    return Schema(data.task, [], Image(rows.images.shape[2], rows.images.shape[3], channels))


def measured(name: str, values: Array) -> Number:
    """Give a column with the mean and deviation of these values."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        constant = float(known[:1].sum())  # This is zero if no value is known.
        return Number(name, constant, 0.0)
    return Number(name, float(known.mean(dtype=np.float64)), float(known.std(dtype=np.float64)))
