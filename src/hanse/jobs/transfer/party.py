"""Every method of transfer sees a party through `TransferParty`."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Array, Integers
from hanse.core.compact import Compact
from hanse.core.errors import InputError, listing
from hanse.data.schema import Examples, Schema
from hanse.events import Warned
from hanse.jobs.transfer import products
from hanse.jobs.transfer.handover.relations import captions
from hanse.jobs.transfer.products import TwoPartyProduct
from hanse.jobs.transfer.settings import Transfer
from hanse.jobs.transfer.tables import TransferTable
from hanse.kind import RoleContext
from hanse.models.catalogue import Model
from hanse.net.channel import Channel
from hanse.training.learner_pool import LearnerPool
from hanse.training.standalone import StandaloneTraining

_FEW_ROWS = 5
"""An input in which fewer common rows than this differ is taken to single them out."""


@dataclass(frozen=True)
class TransferParty:
    """This is the source or the target, with its rows and its channel to the other."""

    job: Transfer
    context: RoleContext
    table: TransferTable
    learners: LearnerPool

    @property
    def other(self) -> Channel:
        (channel,) = self.context.channels.values()
        return channel

    def product_with_other(self) -> TwoPartyProduct:
        return TwoPartyProduct(self.context, self.job.target, self.job.protection)

    def trainer(self, schema: Schema, model: Model | None = None) -> StandaloneTraining:
        """Prepare training at this party alone, of the job's model or of another."""
        job = replace(self.job, model=model) if model else self.job
        # A model that is to carry over to other rows, or has few of its own, needs a firm penalty.
        learner = self.learners(job.model, schema)
        return StandaloneTraining(job, schema, learner, exact_l2=schema.size)

    def dense_inputs(self) -> Array:
        """Give the inputs of all its rows as one matrix, for a method that needs them so."""
        rows = self.table.rows
        inputs = self.table.schema.inputs(self.table.rows)
        if isinstance(inputs, Compact) and len(rows) * inputs.width > products.MOST_ENTRIES:
            raise InputError(
                f"With an input for each category, {rows.source} makes {len(rows):,} by "
                f"{inputs.width:,} numbers, and this method's limit is {products.MOST_ENTRIES:,} "
                "in all. Group categories, or put a column of many in data.ignore."
            )
        return inputs[:].reshape(len(rows), -1)

    def usable_inputs(self, common: Integers) -> Array:
        """Mark the inputs to use. One that singles out a few common rows would show them."""
        schema = self.table.schema
        inputs = schema.inputs(self.table.rows.take(common))[:].reshape(len(common), -1)
        differing = np.array(
            [len(one) - np.unique(one, return_counts=True)[1].max() for one in inputs.T]
        )
        if rare := [
            name
            for name, count in zip(captions(schema), differing, strict=True)
            if 0 < count < _FEW_ROWS
        ]:
            self.context.emit(
                Warned(
                    f"Under {_FEW_ROWS} common rows differ in {listing(rare)}, so that is left out."
                )
            )
        return np.asarray(differing >= _FEW_ROWS)

    def examples(self, schema: Schema) -> Examples:
        """Give the party's labelled training rows, which may be none."""
        if not self.table.labelled.any():
            return Examples(np.zeros((0, *schema.shape), np.float32), np.zeros(0, np.int64))
        return schema.examples(self.table.rows.take(self.table.labelled))
