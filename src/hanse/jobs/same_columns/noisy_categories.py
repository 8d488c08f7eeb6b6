"""Agreeing on categories under `[privacy]`, with a noisy threshold (Korolova et al., 2009).

Each member adds Gaussian noise to its counts, and offers only the values above a threshold. A value
that one row has passes with a chance below a share of delta. So the budget covers even the
existence of a tag, against the coordinator as well.

That takes many rows at a single member. The usual names of classes are no secret, so every member
offers all of those with a noisy count, whether it has them or not, and the sum decides which exist.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.core.errors import InputError
from hanse.data.schema import UNSEEN, Category, Schema
from hanse.data.text import value_key
from hanse.events import Warned
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import Emit
from hanse.preparation import categories
from hanse.preparation.categories import Found, NamingThreshold, Value
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data
from hanse.privacy import noise
from hanse.protocols.secure_aggregation.counting.heavy_hitters import AddUp
from hanse.protocols.secure_aggregation.counting.sketch import Total

_PAIRS = [
    ("0", "1"),
    ("1", "2"),
    ("-1", "1"),
    *((case("no"), case("yes")) for case in (str.lower, str.title, str.upper)),
    *((case("false"), case("true")) for case in (str.lower, str.title, str.upper)),
]
_PAIRED_CLASSES = sorted({name for pair in _PAIRS for name in pair})
_NUMBERED_CLASSES = [str(number) for number in range(100)]
_COUNT_OFFSET = 2**24  # This keeps a noisy count of a class above zero, as a sketch needs.
_MOST_LOST = 0.02  # A member may lose this share of its rows to classes that did not pass.
_STANDS_OUT = 4.5  # Noise alone reaches this many deviations for one of 100 classes in 3,000 runs.


def own_values(draft: Schema, data: LocalData, spending: Spending) -> list[Value]:
    """Give the values that a member offers. A resumed run offers the same again."""
    columns = categories.undecided(draft)
    own = categories.own_values(draft, data, True)
    label = len(columns) - 1 if columns[-1] is draft.label else None
    features = len(columns) if label is None else len(columns) - 1
    offered = []
    if features:
        counted = [value for value in own if value.column != label]
        noisy, bar = _noisy(spending, "values", counted, features)
        offered += _one_spelling_each([value for value in noisy if value.rows > bar])
    if label is not None:
        offered += _own_classes(draft, own, label, spending)
    return offered


def _own_classes(draft: Schema, own: list[Value], label: int, spending: Spending) -> list[Value]:
    """Give every public class, and any other that clears the bar. `label` is their column."""
    counts = {value.spelling: value for value in own if value.column == label}
    public = [counts.pop(name, Value(label, name, 0)) for name in _public_classes(draft)]
    noisy, bar = _noisy(spending, "classes", [*public, *counts.values()], 1)
    secret = _one_spelling_each([value for value in noisy[len(public) :] if value.rows > bar])
    return [one._replace(rows=one.rows + _COUNT_OFFSET) for one in noisy[: len(public)] + secret]


def find(
    add_up: AddUp,
    draft: Schema,
    threshold: NamingThreshold,
    members: int,
    multiplier: Callable[[str], float],
) -> list[Found]:
    """Find the values that pass, as the party that reads the sums.

    It cannot tell whether a member withheld a value, so it assumes that one did.
    """
    with_label = categories.undecided(draft)[-1] is draft.label
    public = _public_classes(draft) if with_label else []
    lifted = _LiftedClasses(threshold.rows, threshold.parties)
    found = categories.find(add_up, draft, lifted, members, spare_cells=len(public))
    counts = found.pop().values if with_label else None
    features = [Found(one.values, withheld=1) for one in found]
    if counts is None:
        return features

    public_keys = set(map(value_key, public))
    offered = {
        name: rows
        for name, rows in counts.items()
        if value_key(name) not in public_keys and rows >= threshold.rows
    }
    if tasks.named(draft.task).has_positive_class:
        missing = max(2 - len(offered), 0)
        return [*features, Found(offered, missing) if offered else _pair(counts)]
    deviation = multiplier("classes") * sqrt(members)
    least = max(_STANDS_OUT * deviation, threshold.rows)
    clear = {name: rows for name, rows in counts.items() if rows >= least}
    return [*features, Found(clear | (offered or _run_of_numbers(counts, deviation)))]


def trainable(settings: Data, schema: Schema, data: LocalData, emit: Emit) -> LocalData:
    """Give a member's rows without those of a withheld class.

    No other party is told that there are any, unless so many are lost that the member stops.
    """
    label = schema.label
    if not isinstance(label, Category) or settings.declared(label.name):
        return data
    known = [np.flatnonzero(label.positions(rows) != UNSEEN) for rows in data.parts]
    lost = len(data.train) - len(known[0])
    is_binary = tasks.named(schema.task).has_positive_class
    most_lost = 0 if is_binary else _MOST_LOST * len(data.train)
    if lost > most_lost:
        raise InputError(
            f"Noise hides the classes of {data.train.source}. "
            f"List all the classes as data.categories.{label.name}."
        )
    if lost:
        source = data.train.source
        emit(Warned("Rows of classes that noise hides are left out.", f"{source} has {lost:,}."))
    train, *test = (rows.take(kept) for rows, kept in zip(data.parts, known, strict=True))
    return LocalData(train, test[0] if test and len(test[0]) else None, data.left_out)


@dataclass(frozen=True)
class _LiftedClasses(NamingThreshold):
    """A threshold that every offered class passes: it is public, or cleared its member's bar."""

    def passes(self, total: Total, is_class: bool) -> bool:
        return is_class or super().passes(total, is_class)

    def rows_in(self, total: Total, is_class: bool) -> int:
        return total.amount - (_COUNT_OFFSET * total.holders if is_class else 0)

    def is_mostly_rare(self, passing_rows: int, all_rows: int, is_class: bool) -> bool:
        return not is_class and super().is_mostly_rare(passing_rows, all_rows, is_class)


def _public_classes(draft: Schema) -> list[str]:
    """Give the usual names of classes, which are no secret."""
    return _PAIRED_CLASSES if tasks.named(draft.task).has_positive_class else _NUMBERED_CLASSES


def _noisy(
    spending: Spending, kind: str, values: list[Value], columns: int
) -> tuple[list[Value], float]:
    """Give the values with noisy counts, and the bar that a secret value must clear.

    A row adds one to a count in each of that many columns.
    """
    deviation = spending.multiplier(kind) * sqrt(columns)

    def draw(_: object) -> Doubles:
        exact = [value.rows for value in values]
        return np.asarray(exact + noise.gaussian(deviation, len(values)))

    counts = np.rint(spending.account.once(kind, 0, draw)).astype(int).tolist()
    # Values and classes each have half of the delta.
    chance = spending.account.plan.threshold_delta / 2 / columns
    # This allows for one row, and for the rounding.
    bar = 1.5 - deviation * float(scipy.special.ndtri(chance))
    return [value._replace(rows=rows) for value, rows in zip(values, counts, strict=True)], bar


def _one_spelling_each(values: list[Value]) -> list[Value]:
    """Keep each value's most frequent spelling, so that one member cannot count as two parties."""
    rising = sorted(values, key=lambda value: value.rows)
    return list({(value.column, value_key(value.spelling)): value for value in rising}.values())


def _run_of_numbers(counts: dict[str, int], deviation: float) -> dict[str, int]:
    """Give the run of numbers that best fits classes of one size, less any that is too rare.

    Classes are often numbered from 0 or 1, and stand out together where none does alone.
    """
    numbered = np.array([counts[name] for name in _NUMBERED_CLASSES])
    runs = [range(first, end) for first in (0, 1) for end in range(first + 2, len(numbered) + 1)]
    run = max(runs, key=lambda one: numbered[one].sum() / sqrt(len(one)))
    least = numbered[run].mean() - 3 * deviation
    return {
        str(number): int(numbered[number])
        for number in run
        if least < 0 or numbered[number] > least
    }


def _pair(counts: dict[str, int]) -> Found:
    """Give the likeliest of the usual pairs of classes."""
    by_key = {value_key(name): (rows, name) for name, rows in counts.items()}
    pairs = [[by_key[value_key(name)] for name in pair] for pair in _PAIRS]
    likeliest = max(pairs, key=lambda pair: sum(rows for rows, _ in pair))
    return Found({name: rows for rows, name in likeliest})
