"""The target may be told only some of the source's text values and classes.

A value needs `MIN_VALUE_ROWS` rows at the source. That of a feature must also be one that the
target has, which the source finds out by private set intersection. The rest count as "other".
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from hanse.core.words import name_key
from hanse.data.schema import Category, Number, Schema
from hanse.data.text import value_key
from hanse.kind import RoleContext
from hanse.net.channel import Channel
from hanse.preparation import categories, labels, withheld
from hanse.preparation.categories import MIN_VALUE_ROWS, Value
from hanse.preparation.local_data import LocalData
from hanse.preparation.settings import Data
from hanse.protocols.psi import intersection

_FEW_VALUES = 20
"""A column with at most so many values is not taken for a list of names."""


def label(data: Data, name: str, local_data: LocalData) -> Number | Category:
    """Give the source's label, without the name of any rare class."""
    common, rare = categories.common_classes(data, name, local_data)
    return labels.with_rare(data, name, common, rare) if rare else labels.label(data, name, common)


def shared(
    context: RoleContext, target: Channel, data: Data, own_schema: Schema, local_data: LocalData
) -> Schema:
    """Give the source's schema with only the values that both parties have."""
    draft = _draft(data, own_schema)
    columns = categories.undecided(draft)
    values = categories.own_values(draft, local_data)
    common = [value for value in values if value.rows >= MIN_VALUE_ROWS]
    (overlap,) = intersection.lead({target.peer: target}, _items(columns, common), "dh").values()
    overlap.reveal(np.zeros(0, np.int64))
    both = [value for value, place in zip(common, overlap.places[:-1], strict=True) if place >= 0]

    decided: dict[str, Number | Category | None] = {}
    for place, column in enumerate(columns):
        every, kept = ([one for one in some if one.column == place] for some in (values, both))
        mostly_rare = 2 * sum(one.rows for one in kept) < sum(one.rows for one in every)
        decided[column.name] = None
        if kept and not (mostly_rare and len(every) > _FEW_VALUES):
            spellings = [one.spelling for one in kept]
            decided[column.name] = labels.category(column.name, spellings, len(kept) < len(every))
    schema = replace(
        own_schema, columns=list(filter(None, (decided.get(c.name, c) for c in own_schema.columns)))
    )
    withheld.tell(context, local_data, draft, schema)
    return schema


def compare(source: Channel, data: Data, own_schema: Schema, local_data: LocalData) -> None:
    """Answer the source's private set intersection of text values, as the target."""
    draft = _draft(data, own_schema)
    items = _items(categories.undecided(draft), categories.own_values(draft, local_data))
    intersection.respond(source, items, "dh")


def _draft(data: Data, own_schema: Schema) -> Schema:
    texts = [one for one in own_schema.columns if isinstance(one, Category)]
    return Schema(
        own_schema.task, [Category(c.name, []) for c in texts if not data.declared(c.name)]
    )


def _items(columns: Sequence[Category], values: Sequence[Value]) -> list[str]:
    """Give the items to intersect, and an empty one, since neither set may be empty."""
    pairs = ((name_key(columns[one.column].name), value_key(one.spelling)) for one in values)
    return [*map(repr, pairs), ""]
