"""This turns a model's outputs into the columns that `hanse predict` prints."""

from collections.abc import Mapping

import numpy as np

from hanse import tasks
from hanse.core.arrays import Array
from hanse.data.rows import Rows
from hanse.data.schema import UNSEEN, Category, Schema
from hanse.events import Warned
from hanse.kind import Emit
from hanse.preparation import labels


def unseen(schema: Schema, rows: Rows) -> dict[str, Array]:
    """Give a remark for each text column, with the rows that it is true of."""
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
    """Give the ids, the task's output columns, and a note on each row that a remark is true of."""
    predictions = tasks.named(schema.task).output_columns(outputs, schema.label_spec)
    columns = {**ids, **predictions, **(more or {})}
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
