"""Cautions point out what is legal in a party's rows but likely a slip. Only that party is told."""

import re
from collections.abc import Iterator

import numpy as np

from hanse.core.errors import listing
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Schema, brightness
from hanse.preparation import hold_out
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import PIXELS, Data

_LIKE_AN_ID = re.compile(r"(?i:(.*[ _])?(id|idx|index))|.*[a-z]I[Dd]")
_MOST_OUTSIDE = 0.05  # More values than this outside a range suggest another unit, not outliers.
_SAMPLED_IMAGES = 100  # So few images are enough to show the scale of the pixels.
_SCALE_FACTOR = 50  # This is well below the factor of 255 between the two usual scales.


def of_training(data: Data, schema: Schema, local_data: LocalData) -> Iterator[str]:
    """Give the cautions about a party's training rows and test rows."""
    rows = local_data.train
    yield from of_images(schema, rows)
    if local_data.left_out:
        yield hold_out.notice(rows.source, local_data.left_out)
    test = local_data.test  # Rows with ids are kept apart by those.
    if test and test.ids is None and LocalData(test).digest() == LocalData(rows).digest():
        yield f"The test rows of {rows.source} are its training rows, so scores will flatter."
    for column in schema.columns:
        name = column.name
        if not isinstance(column, Category):
            if _LIKE_AN_ID.fullmatch(name) and len(np.unique(rows.numbers(name))) == len(rows):
                yield f"The column {name!r} is a feature, but looks like an id. See data.ignore."
        elif data.declared(name):
            strays = column.indices(rows) == UNSEEN
            if not strays.any():
                continue
            values = listing(rows.take(strays).categories(name)[1])
            yield (
                f"{rows.source}: data.categories does not list {values} for {name!r}, "
                f"so {strays.sum():,} of its cells count as missing."
            )


def of_ranges(data: Data, rows: Rows) -> Iterator[str]:
    """Give the cautions about rows that do not fit `data.ranges`."""
    for name, (low, high) in data.ranges.items():
        if name == PIXELS and rows.images is not None:
            values = brightness(rows.images[:_SAMPLED_IMAGES]).astype(np.float64)
        elif name_key(name) not in rows.names:
            continue
        elif data.kind_of(name, rows) == "text":
            yield f"data.ranges names {name!r}, which holds categories, so that does nothing."
            continue
        else:
            values = rows.numbers(name)
        share = ((values < low) | (values > high)).mean()
        if share > _MOST_OUTSIDE:
            yield (
                f"{rows.source}: {share:.0%} of {name!r} lies outside its data.ranges, "
                f"{low:g} to {high:g}. Is that in another unit?"
            )


def of_images(schema: Schema, rows: Rows) -> Iterator[str]:
    """Give a caution if the pixels are on another scale than the schema's."""
    if not schema.image or rows.images is None:
        return
    usual = np.mean([channel.mean**2 + channel.deviation**2 for channel in schema.image.channels])
    own = np.square(brightness(rows.images[:_SAMPLED_IMAGES]), dtype=np.float64).mean()
    if own and not usual / _SCALE_FACTOR**2 < own < usual * _SCALE_FACTOR**2:
        yield (
            f"The pixels of {rows.source} are on another scale than the model's. "
            "Whole numbers are divided by 255, and floats are taken as they are."
        )
