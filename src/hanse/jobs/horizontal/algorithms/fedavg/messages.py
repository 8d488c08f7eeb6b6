"""What the coordinator says to the members during training.

In a round, the coordinator sends the model to some members. Each makes an update by the job's
pipeline and adds it to one sum, with a tail for the coordinator to read. The tail holds its loss,
or under `[privacy]` how much of its budget is gone. To save a second sum, each also scores the
model that it was sent and adds a few scalars, so a round's metrics arrive with the next round.
Last, every member is sent the final model, keeps it, scores it, and hears the joint score.
"""

from typing import Annotated, Literal

import msgspec

from hanse.core.settings import Count
from hanse.jobs.horizontal.member import Greeting
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.local_training import DIVERGENCE_ADVICE
from hanse.net.wire import Large, Message
from hanse.privacy.noisy_sum import FINEST_GRID
from hanse.protocols.secure_aggregation.sums import Receipt
from hanse.training.global_model import Model


class Begin(Greeting, frozen=True):
    """The rounds are about to begin, or to go on."""

    signature: str
    """This is the coordinator's `Learner.signature`, which each member's must equal."""
    lineage: Annotated[str, msgspec.Meta(max_length=32)]
    """This names the coordinator's journal of sums, as `Aggregator.lineage` says."""
    scored: bool
    """The members are to score the model, since the coordinator has no test rows."""
    grid: Annotated[float, msgspec.Meta(ge=0, le=FINEST_GRID)]
    """This is the coordinator's `RoundPipeline.grid`."""

    @property
    def members_score(self) -> bool:
        return self.scored


class Proof(msgspec.Struct, frozen=True):
    """What a model follows from, as `proofs` describes: the one before, and a round's sum."""

    previous: Model
    """This is left empty for a member that has kept it from its last round."""
    receipt: Receipt
    digest: str = ""
    signature: bytes = b""
    """The coordinator signs the hash of the model that it says these give."""


Basis = Annotated[int, msgspec.Meta(ge=0)]
"""This is the round that has given a model. It is zero for the first model."""


class Train(Large, frozen=True):
    """The request for a member's update in a round, and perhaps for its score of the model."""

    step: Count
    model: Model
    score: bool
    missed: dict[str, Count] = {}
    """A member's updates from this round on have not counted, so it should forget them."""
    basis: Basis = 0
    proof: Proof | None = None
    """With a proof, the model may be left empty."""


class Finish(Large, frozen=True):
    """The final model, which a member keeps and perhaps scores."""

    step: Count
    model: Model
    score: bool
    basis: Basis = 0
    proof: Proof | None = None


_Metric = Literal["accuracy", "auc", "rmse", "top_3", "perplexity", "return"]


class Outcome(Message, frozen=True):
    """The final model's joint score, which is the last message of a run."""

    step: Count
    metrics: dict[_Metric, float]
    rows: Count
    on: Literal["test", "training"]
    noise: Annotated[float, msgspec.Meta(ge=0, le=1)]
    swamped: list[_Metric]


def round_name(step: int) -> str:
    """Give the name of a round's sum, by which journals and tags know it."""
    return f"round {step}"


def model_name(basis: int) -> str:
    return f"the model after round {basis}"


def divergence_advice(job: Horizontal) -> str:
    if job.has_script and not job.simulate.attack:
        return "Lower the script's learning rate."
    return "That is simulate.attack at work." if job.simulate.attack else DIVERGENCE_ADVICE
