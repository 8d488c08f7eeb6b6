"""What each party keeps of a model by features, and predicting with both.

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
from hanse.data.schema import Schema
from hanse.data.sheet import Reading
from hanse.jobs.engines import Protection
from hanse.jobs.transfer.features.network import Network
from hanse.jobs.transfer.party import TransferParty
from hanse.jobs.transfer.products import TwoPartyProduct
from hanse.kind import StoredModel
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.outputs import Outputs

TRANSLATOR = "translator"
_MOST_ROWS = 2**14  # in one product
_SUREST = 0.99


class Share(StoredModel, frozen=True, kw_only=True):
    model: str
    """A name that the two shares have in common."""
    party: str
    target: str
    source: str
    protection: Protection
    reading: Reading
    schema: Schema
    salt: str


class PredictionRequest(Message, frozen=True):
    batches: Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class TargetModel:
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


def ask(pair: TwoPartyProduct, source: Channel, own: TargetModel, inputs: Matrix) -> Doubles:
    """The target's side. A score estimates 4 p - 2 and no log odds, so it is turned into those."""
    flat = (batch.reshape(len(batch), -1) for batch in compact.batches(inputs))
    mapped = np.vstack([own.network((batch - own.centre) * own.used) for batch in flat])
    starts, outputs = range(0, len(mapped), _MOST_ROWS), len(own.means)
    source.send(PredictionRequest(len(starts)))
    scores = np.vstack([pair.take(mapped[at : at + _MOST_ROWS].T, outputs) for at in starts])
    scores += own.means
    if outputs > 1:
        return scores
    chances = (scores + 2) / 4
    # Past the ends it goes on rising, so that rows keep their order.
    return np.asarray(logit(held := chances.clip(1 - _SUREST, _SUREST)) + chances - held)


def answer(pair: TwoPartyProduct, target: Channel, translator: Doubles) -> None:
    """The source's side."""
    for _ in range(target.receive(PredictionRequest).batches):
        pair.give(translator.T)
