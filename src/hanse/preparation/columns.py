"""These describe one party's own columns, where it need agree on them with nobody."""

import numpy as np

from hanse.core.arrays import Array
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Category, Image, Number, Schema, brightness
from hanse.preparation import labels
from hanse.preparation.settings import Data


def features(data: Data, rows: Rows) -> list[Number | Category]:
    """List the features by name. The label is not one, whoever has a copy of it."""
    left_out = set(map(name_key, (*data.ignore, data.label or "")))
    result: list[Number | Category] = []
    for name in (rows.names[key] for key in sorted(rows.names.keys() - left_out)):
        if declared := data.declared(name):
            result.append(Category(name, declared))
        elif (kind := data.kind_of(name, rows)) == "numbers":
            result.append(Number(name))
        elif kind == "text":
            values = rows.categories(name)[1]
            result.append(Category(name, labels.within_limit(values, name, rows.source)))
    return result


def standardised(data: Data, rows: Rows) -> Schema:
    """Give a schema with no label, whose means and deviations are those of these rows."""
    columns = [
        measured(one.name, rows.numbers(one.name)) if isinstance(one, Number) else one
        for one in features(data, rows)
    ]
    if rows.images is None:
        return Schema(data.task, columns)
    planes = enumerate(rows.images.swapaxes(0, 1))
    channels = [measured(f"channel {index}", brightness(plane)) for index, plane in planes]
    return Schema(data.task, [], Image(rows.images.shape[2], rows.images.shape[3], channels))


def measured(name: str, values: Array) -> Number:
    """Give a column with the mean and deviation of these values."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return Number(name, float(known[:1].sum()), 0.0)
    return Number(name, float(known.mean(dtype=np.float64)), float(known.std(dtype=np.float64)))
