"""The rounds of training: what `leader` and `member` say to each other.

In a round, the coordinator sends the model to some members. Each makes an update of it by the job's
recipe, and adds that to one sum, with a tail for the coordinator to read: its loss, or under
`[privacy]` how much of its budget is gone. To save a second sum, each also scores the model that it
was sent and adds a few scalars: so a round's metrics arrive with the next round. Last, every member
is sent the final model, keeps it, scores it, and hears the joint score.
"""

from typing import Annotated, Literal

import msgspec

from hanse.core.settings import Count
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.net.wire import Large, Message
from hanse.privacy.noisy_sum import FINEST_GRID
from hanse.training.global_model import Model

ADVICE = "Lower training.learning_rate, to a tenth for a start."


def advice(job: Horizontal) -> str:
    return "That is simulate.attack at work." if job.simulate.attack else ADVICE


class Begin(Message, frozen=True):
    census: JointStatistics
    signature: str
    lineage: Annotated[str, msgspec.Meta(max_length=32)]
    scored: bool  # whether the members are to score the model
    grid: Annotated[float, msgspec.Meta(ge=0, le=FINEST_GRID)]


class Train(Large, frozen=True):
    step: Count
    model: Model
    score: bool
    missed: dict[str, Count] = {}
    """From which round on a member's changes have not counted, so that it can forget them."""


class Finish(Large, frozen=True):
    step: Count
    model: Model
    score: bool


class Outcome(Message, frozen=True):
    step: Count
    metrics: dict[Literal["accuracy", "auc", "rmse", "top_3", "perplexity", "return"], float]
    rows: Count
    on: Literal["test", "training"]
    noise: Annotated[float, msgspec.Meta(ge=0, le=1)]
