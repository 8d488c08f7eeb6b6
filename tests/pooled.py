"""What a vertical job should find, worked out with pandas on the joined table."""

from functools import reduce

import numpy as np
import pandas as pd


def joined(data):
    return reduce(lambda a, b: a.merge(b, on="id"), data.values()).sort_values("id")


def holds(caption, column):
    """Say which values lie in a bin, going by its caption alone."""
    inside = column.isin(cells := caption.split("; ")) | column.isna() & ("(missing)" in cells)
    for low, high in (cell[1:-1].split(", ") for cell in cells if cell.startswith("[")):
        inside |= column.between(float(low), float(high), inclusive="left")
    return inside


def information_value(column, positive, bins):
    """`bins` is what the column's holder has in its `bins.csv`."""
    inside = pd.DataFrame(
        {c: holds(c, column) for c in bins["values"][bins.feature == column.name]}
    )
    assert (inside.sum(axis=1) == 1).all()
    counts = pd.crosstab(inside.idxmax(axis=1), positive)
    negatives, positives = (counts.clip(lower=0.5) / counts.sum()).to_numpy().T
    return ((positives - negatives) * np.log(positives / negatives)).sum()
