"""From a model's outputs to the columns that `hanse predict` prints."""

import re
from collections.abc import Mapping

import numpy as np

from hanse.core.arrays import Array
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Number, Schema
from hanse.events import Warned
from hanse.kind import Emit
from hanse.preparation import labels

OFFERS = "prediction", "second", "third"


def unseen(schema: Schema, rows: Rows) -> dict[str, Array]:
    """A remark for each text column, and the rows that it is true of."""
    texts = (column for column in schema.columns if isinstance(column, Category))
    return {f"unseen category in {c.name}": c.indices(rows) == UNSEEN for c in texts}


def table(
    schema: Schema,
    outputs: Array,
    ids: Mapping[str, Array],
    remarks: Mapping[str, Array],
    protection: str,
    emit: Emit,
    more: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    columns = {**ids, **_predictions(schema, outputs), **(more or {})}
    labels.announce(schema, emit)
    if protection == "none":
        emit(Warned("This model was trained with no protection."))
    notes = np.full(len(outputs), "", dtype=object)
    for remark, marked in remarks.items():
        if marked.any():
            notes[marked] = [f"{note}; {remark}" if note else remark for note in notes[marked]]
            columns["note"] = notes
            emit(Warned(f"{marked.sum():,} of the rows are answered with a note: {remark}."))
    return columns


def classes(label: Category) -> Array:
    whole = all(re.fullmatch(r"-?[0-9]{1,15}", value) for value in label.values)
    return np.array(label.values, object).astype(np.int64 if whole else object)


def _predictions(schema: Schema, outputs: Array) -> dict[str, Array]:
    if schema.task == "next_word":
        return dict(zip(OFFERS, outputs.T, strict=True))
    label, first = schema.label, outputs[:, 0].astype(np.float64)
    if isinstance(label, Number):
        return {"prediction": label.mean + label.deviation * first}
    assert label
    if schema.task == "multiclass":
        return {"prediction": classes(label)[outputs.argmax(axis=1)]}
    probability = np.exp(-np.logaddexp(0, -first))
    return {"prediction": classes(label)[(first > 0).astype(int)], "probability": probability}
