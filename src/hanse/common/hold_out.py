"""Keep test rows apart from training rows. No id is in both, or a model is scored on its memory.

Ids are compared as text, with accents composed. A row with a blank id, or none, stands alone.
"""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hanse.arrays import Array, Integers
from hanse.common.holding import Holding
from hanse.data.rows import Rows
from hanse.errors import InputError


def draw(rows: Rows, count: int, random: np.random.Generator) -> Array:
    """Mark `count` rows at random, and more to take the last id whole. One id always stays."""
    return _draw_groups(_groups(_ids(rows)), count, random)


def split(rows: Rows, held: Array) -> Holding:
    """Make the marked rows the test rows."""
    test = rows.take(np.flatnonzero(held)) if held.any() else None
    return Holding(rows.take(np.flatnonzero(~held)), test)


def share_ids(parties: Mapping[str, Rows]) -> bool:
    """Say whether any id is at two of the parties."""
    each = [set(_ids(rows)) - {""} for rows in parties.values()]
    return len(set().union(*each)) < sum(map(len, each))


def split_together(
    parties: Mapping[str, Rows], fraction: float, random: np.random.Generator
) -> dict[str, Holding]:
    """Hold the same ids out at every party that one data set was dealt to."""
    groups = _groups([key for rows in parties.values() for key in _ids(rows)])
    held = _draw_groups(groups, round(fraction * len(groups)), random)
    ends = np.cumsum([len(rows) for rows in parties.values()])
    places = np.split(np.arange(len(groups)), ends[:-1])
    for own in places:
        if held[own].all():  # every party needs something to train on
            held[groups == groups[own[0]]] = False
    pairs = zip(parties.items(), places, strict=True)
    return {name: split(rows, held[own]) for (name, rows), own in pairs}


def among(rows: Rows, test: Rows) -> Array:
    """Mark the rows whose id a test row has."""
    tested = set(_ids(test)) - {""}
    return np.array([key in tested for key in _ids(rows)], bool)


def apart(holding: Holding, test: Rows | None) -> Holding:
    """Leave out the training rows that have the id of a test row."""
    if not test or not (tested := among(holding.train, test)).any():
        return holding
    if tested.all():
        raise InputError(
            f"Every id of {holding.train.source} is also a test id, so no row is left to train "
            "on. Give other test rows. If the column only numbers the rows of each file, move it "
            "from data.id to data.ignore."
        )
    train = holding.train.take(np.flatnonzero(~tested))
    return replace(holding, train=train, left_out=holding.left_out + int(tested.sum()))


def notice(source: str, left_out: int) -> str:
    return f"Training leaves out {left_out:,} of the rows of {source}, as their ids are test ids."


def _ids(rows: Rows) -> list[str]:
    if rows.ids is None:
        return [""] * len(rows)
    return [unicodedata.normalize("NFC", cell) for cell in rows.ids.tolist()]


def _groups(ids: list[str]) -> Integers:
    """Number the ids in the order that they first occur."""
    numbers: dict[str | int, int] = {}
    each = (numbers.setdefault(key or row, len(numbers)) for row, key in enumerate(ids))
    return np.fromiter(each, np.int64, len(ids))


def _draw_groups(groups: Integers, count: int, random: np.random.Generator) -> Array:
    sizes = np.bincount(groups)
    order = random.permutation(len(sizes))[:-1]
    rows_before = sizes[order].cumsum() - sizes[order]
    return np.isin(groups, order[rows_before < count])
