"""Finding a label's classes, and a text column's values, across files and parties."""

from collections.abc import Iterable, Sized
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema import OTHER, UNSEEN, Category, Number, Schema
from hanse.data.text import value_key, value_order
from hanse.events import Positive
from hanse.kind import Emit
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data

Values = TypeVar("Values", bound=Sized)

_OPPOSITES = {"no": "yes", "yes": "no", "false": "true", "true": "false", "0": "1"}
_MANY_CLASSES = 20  # A label with fewer values is taken for classes, whatever they look like.
_OR_NUMBERS = " or 'regression'"
_EVIDENT = ("no", "yes"), ("false", "true"), ("0", "1")
"""In these pairs of classes, anyone takes the second for the positive one."""


def own_classes(data: Data, name: str, local_data: LocalData) -> list[str]:
    """List a party's classes. There are none for a numeric label, or if the job declares them."""
    if not tasks.named(data.task).has_classes or data.declared(name):
        return []
    classes = union(_classes_in(data, name, rows) for rows in local_data.parts)
    return within_limit(classes, name, local_data.train.source)


def check_classes(data: Data, name: str, local_data: LocalData) -> None:
    """Refuse a label that has blanks, or does not look like the classes of the job's task."""
    own_classes(data, name, local_data)


def undecided(data: Data, name: str) -> Number | Category:
    """Give the label as the job has it, with no values if its classes are yet to be agreed on."""
    is_settled = not tasks.named(data.task).has_classes or data.declared(name)
    return label(data, name, []) if is_settled else Category(name, [])


def counts(schema: Schema, rows: Rows) -> dict[str, int]:
    """Count the rows of each class. A numeric label has none."""
    if not isinstance(schema.label, Category):
        return {}
    each = np.bincount(schema.label_values(rows), minlength=len(schema.label.values))
    return dict(zip(schema.label.values, each.tolist(), strict=True))


def label(data: Data, name: str, found: list[str]) -> Number | Category:
    """Make the label from the declared classes and those found, with the positive class last."""
    if not tasks.named(data.task).has_classes:
        return Number(name)
    declared = data.declared(name) or []
    others = [one for one in union([found]) if value_key(one) not in map(value_key, declared)]
    classes = sorted([*declared, *others], key=value_order)
    within_limit(classes, name, "all parties together")
    if len(classes) < 2:
        raise InputError(f"The label {name!r} has only {listing(classes) or 'blanks'} to learn.")
    if tasks.named(data.task).has_positive_class and len(classes) > 2:
        raise InputError(
            f"data.task is {data.task!r}, but the parties' labels are {listing(classes)}. Have all "
            f"write the two classes in the same way{_or_another_task(data)}."
        )
    if data.positive is not None:
        (positive,) = Category(name, classes).look_up([str(data.positive)])
        if positive == UNSEEN:
            raise InputError(f"data.positive must be one of the labels {listing(classes)}.")
        classes.append(classes.pop(positive))
    return Category(name, classes)


def with_rare(data: Data, name: str, common: list[str], rare: int) -> Number | Category:
    """Make a label of the common classes, and of `rare` more that are too rare to be named."""
    if len(common) < (1 if rare else 2):
        found = f"only {listing(common)} is" if common else "no class is"
        raise InputError(
            f"Of the label {name!r}, {found} common enough to be named, and it takes two to learn. "
            f"If it has rarer classes, list them all as data.categories.{name}."
        )
    if not rare:
        return label(data, name, common)
    if not tasks.named(data.task).has_positive_class:
        return category(name, common, catch_all=True)
    if len(common) + rare > 2:
        raise InputError(
            f"data.task is {data.task!r}, but the parties' labels are {listing(common)} and {rare} "
            f"rarer. Have all write the two classes in the same way{_or_another_task(data)}."
        )
    return _binary_with_one_named(data, name, common[0])


def category(name: str, values: Iterable[str], catch_all: bool) -> Category:
    """Make a column of these values. With `catch_all` it takes any value, as "other"."""
    listed = union([values, [OTHER] if catch_all else []])
    other = next(one for one in listed if value_key(one) == OTHER) if catch_all else None
    return Category(name, listed, other)


def _binary_with_one_named(data: Data, name: str, common: str) -> Number | Category:
    """Make a binary label of which only the common class may be named.

    The rare class is named by the job, or by being the opposite of the common one, if it can be.
    """
    key = value_key(common)
    is_positive = key == value_key(str(data.positive) if data.positive is not None else "1")
    if data.positive is not None and not is_positive:
        return label(data, name, [common, str(data.positive)])
    if opposite := _OPPOSITES.get(key):
        rare = _in_the_case_of(common, opposite)
        return replace(label(data, name, [common, rare]), other=rare)
    other = f"not {common}"
    return Category(name, [other, common] if is_positive else [common, other], other)


def _in_the_case_of(example: str, word: str) -> str:
    if example.istitle():
        return word.title()
    return word.upper() if example.isupper() else word


def positive(schema: Schema) -> Positive | None:
    """Give the positive class, if the label is binary and this party knows it."""
    if tasks.named(schema.task).has_positive_class and isinstance(schema.label, Category):
        return Positive(schema.label.name, schema.label.values[-1])
    return None


def announce(schema: Schema, emit: Emit) -> None:
    """Emit the positive class, if there is one."""
    if found := positive(schema):
        emit(found)


def require_positive(data: Data, label: Number | Category) -> None:
    """Refuse a scorecard whose positive class is neither set nor evident.

    Points fall with the odds of the positive class, so a wrong guess turns them upside down.
    """
    assert isinstance(label, Category)
    if not _knows_positive(data, label):
        raise InputError(
            f"A scorecard must be told which of {listing(label.values)} is the risk. Set "
            "data.positive to the class that is to get fewer points, such as those who default."
        )


def require_event(data: Data, label: Category) -> None:
    """Refuse a survival model if it is neither set nor evident which class is the event."""
    if not _knows_positive(data, label):
        named = listing(value for value in label.values if value != label.other)
        too_rare = " and a value too rare to name" if label.other else ""
        raise InputError(
            f"{label.name!r} has {named}{too_rare}. Set data.positive to the value that means "
            "that the event happened."
        )


def _knows_positive(data: Data, label: Category) -> bool:
    return data.positive is not None or tuple(map(value_key, label.values)) in _EVIDENT


def _or_another_task(data: Data, more: str = "") -> str:
    """Suggest the tasks that take more than two values. No other task takes a time."""
    return "" if data.time else f", or set data.task to 'multiclass'{more}"


def _classes_in(data: Data, label: str, rows: Rows) -> list[str]:
    """List the classes in some rows, and check that they look like classes.

    They are checked before they leave, since a wrong task would send out every row's target.
    """
    codes, classes = rows.categories(label)
    if (codes < 0).any():
        raise rows.unlabelled(label, codes < 0)
    counts = np.bincount(codes)
    if tasks.named(data.task).has_positive_class and len(classes) > 2:
        raise rows.fault(
            int(np.argmax(codes == counts.argmin())),
            f"data.task is {data.task!r}, but {label!r} has the values {listing(classes)}, the "
            f"rarest of them here. Correct it{_or_another_task(data, _OR_NUMBERS)}.",
        )
    numbers = np.nan_to_num(rows.cells[name_key(label)].numbers, posinf=0, neginf=0)
    has_fractions = (numbers % 1).any()
    is_mostly_distinct = len(classes) > 0.9 * len(rows)
    if len(classes) >= _MANY_CLASSES and (has_fractions or is_mostly_distinct):
        raise InputError(
            f"{rows.source}: the label {label!r} does not look like classes. Set data.task to "
            "'regression', or list the classes in data.categories."
        )
    return classes


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    """Sort the values of all lists, and keep the first spelling of each."""
    spellings: dict[str, str] = {}
    for values in lists:
        for value in values:
            spellings.setdefault(value_key(value), value)
    return sorted(spellings.values(), key=value_order)


def within_limit(
    values: Values, column: str | None, where: str, most: int = limits.CATEGORIES
) -> Values:
    """Give the values back, unless they are more categories than a column may have."""
    if len(values) > most:
        raise InputError(
            f"The column {column!r} has {len(values):,} categories in {where}, and the limit is "
            f"{most:,}. Group them, or put it in data.ignore."
        )
    return values
