"""Cautions point out what is legal in a party's rows but likely a slip. Only that party is told."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hanse.core.errors import listing
from hanse.core.words import name_key
from hanse.data.doubts import codes
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Number, Schema
from hanse.data.schema.image_inputs import brightness
from hanse.data.text import value_key
from hanse.events import Warned
from hanse.preparation import disagreement, hold_out
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import PIXELS, Data

_LIKE_AN_ID = re.compile(r"(?i:(.*[ _])?(id|idx|index))|.*[a-z]I[Dd]")
_NULL = "\\N"  # MySQL and Hive write a missing value so.
_FAR_DEVIATIONS = 20  # A value such as 999 that is nearer the mean may well be real.
_MOST_OUTSIDE = 0.05  # More values than this outside a range suggest another unit, not outliers.
_SAMPLED_IMAGES = 100  # So few images are enough to show the scale of the pixels.
_SCALE_FACTOR = 50  # This is well below the factor of 255 between the two usual scales.


def of_training(data: Data, schema: Schema, local_data: LocalData) -> Iterator[Warned]:
    """Give the cautions about a party's training rows and test rows."""
    rows = local_data.train
    yield from map(Warned, _of_rows(schema, local_data))
    for column in (*schema.columns, schema.label):
        if isinstance(column, Category):
            yield from of_text(data, rows, column.name)
        elif column and _LIKE_AN_ID.fullmatch(column.name) and not data.is_as_given(column.name):
            is_distinct = len(np.unique(rows.numbers(column.name))) == len(rows)
            if is_distinct and column is not schema.label:
                looks = f"The column {column.name!r} is a feature, but looks like an id."
                yield Warned(f"{looks} See data.ignore.")


def of_text(data: Data, rows: Rows, name: str) -> Iterator[Warned]:
    """Give the cautions about a column of categories. Rare values go only in `Warned.private`."""
    where = f"{rows.source}: column {name!r}"
    if declared := data.declared(name):
        strays = Category(name, declared).indices(rows) == UNSEEN
        if strays.any():
            values = listing(rows.take(strays).categories(name)[1])
            yield Warned(
                f"{rows.source}: data.categories does not list {values} for {name!r}, "
                f"so {strays.sum():,} of its cells count as missing."
            )
        return
    if data.is_as_given(name):
        return
    indices, spellings = rows.spellings(name)
    alike = defaultdict(set)
    for code in np.unique(indices[indices >= 0]):
        alike[value_key(spellings[code])].add(spellings[code])
    if merged := [sorted(some) for some in alike.values() if len(some) > 1]:
        yield Warned(
            f"{where} has spellings that differ only in letter case, spacing or a full stop, and "
            "count as one value. If they are different values, list them all in data.categories.",
            private=f"They are {listing(merged[0])}.",
        )
    if name_key(name) in map(name_key, data.named_as_text):
        return
    if _NULL in spellings:
        fix = rows.reading.marking(name, [_NULL])
        yield Warned(f"{where} has {_NULL} as a category. If that means missing, set {fix}.")
    if lookalike := rows.lookalike(name):
        yield Warned(
            f"{where} is mostly digits with marks, and is taken for categories. If that is right, "
            "put it in data.categorical.",
            private=f"One is {listing([lookalike[1]])}.",
        )


def of_new_rows(schema: Schema, rows: Rows) -> Iterator[str]:
    """Give the cautions about rows to predict for, which may be unlike the training rows."""
    yield from rows.guesses
    yield from rows.notices
    used = {name_key(column.name) for column in schema.columns}
    yield from (str(one.error) for one in rows.doubts if used & set(map(name_key, one.columns)))
    yield from of_images(schema, rows)
    numeric = [column for column in schema.columns if isinstance(column, Number)]
    # Columns that were not standardised have no figures to hold the rows against.
    measured = [column for column in numeric if column != Number(column.name)]
    for column in numeric:
        numbers = rows.numbers(column.name)
        found = codes.among(numbers, rows.labelled_codes.get(name_key(column.name), ()))
        if column in measured:
            is_far = np.abs(column.standardise(numbers)) > _FAR_DEVIATIONS
            found += codes.likely(numbers[is_far])
        if found:
            yield f"{rows.source}: {found[0]:g} in column {column.name!r} counts as a real value."
    for finding in disagreement.of_units(Data(), rows, measured):
        yield f"{rows.source}: {finding.column!r} is on another scale than in training."


def _of_rows(schema: Schema, local_data: LocalData) -> Iterator[str]:
    rows = local_data.train
    yield from dict.fromkeys(notice for part in local_data.parts for notice in part.notices)
    yield from of_images(schema, rows)
    if local_data.left_out:
        yield hold_out.notice(rows.source, local_data.left_out)
    test = local_data.test
    # Rows with ids need no such check, since test ids are left out of training.
    is_alike = test and test.ids is None and len(test) == len(rows)
    if test and is_alike and LocalData(test).digest() == LocalData(rows).digest():
        yield f"The test rows of {rows.source} are its training rows, so scores will flatter."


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
