"""Each party keeps a share of a model by features, and prediction takes both.

The source encrypts the translator, and the target forms its rows' scores from that, masks them and
has them decrypted. So the source learns only how many rows there are. The scores are linear in the
translator, so from as many rows as there are outputs the target could work it out.
"""

import secrets
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np
from scipy.special import logit

from hanse.core import compact, storage
from hanse.core.arrays import Array, Doubles
from hanse.core.compact import Matrix
from hanse.data.reading import Reading
from hanse.data.schema import Schema
from hanse.jobs.engines import Encryption
from hanse.jobs.transfer.features.network import Network
from hanse.jobs.transfer.party import TransferParty
from hanse.jobs.transfer.products import TwoPartyProduct
from hanse.kind import StoredModel
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.outputs import Outputs

TRANSLATOR = "translator"
_MOST_ROWS = 2**14
"""One product scores at most so many rows."""
_SUREST = 0.99
"""A probability is clipped to this before its logit is taken, since an estimate can pass 1."""


class Share(StoredModel, frozen=True, kw_only=True):
    """This is the header of one party's share."""

    model: str
    """The two shares have this name in common."""
    party: str
    target: str
    source: str
    protection: Encryption
    reading: Reading
    schema: Schema
    salt: str


class PredictionRequest(Message, frozen=True):
    """The target says how many products its rows take."""

    batches: Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class TargetModel:
    """This holds the tensors of the target's share."""

    network: Network
    centre: Doubles
    used: Array
    means: Doubles

    @classmethod
    def of(cls, tensors: storage.Tensors) -> "TargetModel":
        layers = [tensors[f"layer.{at}"] for at in range(len(tensors) - 3)]
        return cls(Network(layers), tensors["centre"], tensors["used"], tensors["means"])

    def tensors(self) -> storage.Tensors:
        layers = {f"layer.{at}": layer for at, layer in enumerate(self.network.layers)}
        return layers | {"centre": self.centre, "used": self.used, "means": self.means}


def save(party: TransferParty, model: str, tensors: storage.Tensors) -> None:
    job = party.job
    share = Share(
        kind=job.kind,
        model=model,
        party=party.context.identity.name,
        target=job.target,
        source=job.source,
        protection=job.protection,
        reading=replace(job.reading(), needs=()),
        schema=party.table.schema,
        salt=secrets.token_hex(16),
    )
    Outputs(party.context.folder).write_model(share, tensors)


def ask(product: TwoPartyProduct, source: Channel, model: TargetModel, inputs: Matrix) -> Doubles:
    """Compute the margins of rows, as the target.

    A score estimates 4 p - 2 and no log odds, so it is turned into those.
    """
    flat = (batch.reshape(len(batch), -1) for batch in compact.batches(inputs))
    mapped = np.vstack([model.network((batch - model.centre) * model.used) for batch in flat])
    starts = range(0, len(mapped), _MOST_ROWS)
    outputs = len(model.means)
    source.send(PredictionRequest(len(starts)))
    scores = np.vstack([product.multiply(mapped[at : at + _MOST_ROWS].T, outputs) for at in starts])
    scores += model.means
    if outputs > 1:
        return scores
    chances = (scores + 2) / 4
    # Past the ends it goes on rising, so that rows keep their order.
    clipped = chances.clip(1 - _SUREST, _SUREST)
    return np.asarray(logit(clipped) + chances - clipped)


def answer(product: TwoPartyProduct, target: Channel, translator: Doubles) -> None:
    """Send the encrypted translator for each of the target's batches, as the source."""
    for _ in range(target.receive(PredictionRequest).batches):
        product.send_values(translator.T)
