"""All parties score rows on shares here, and only the label holder is opened the rounded total.

Every party goes through all of the label holder's rows, in an order that the label holder keeps
secret. So a feature holder cannot tell which rows another lacks. The second keeper turns the total
of any row that it lacks into zero.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Array, Doubles, Words, slices
from hanse.crypto import stream
from hanse.jobs.vertical.algorithms.base import ScoringLink, ScoringRequest
from hanse.jobs.vertical.algorithms.on_shares.losses import MARGIN_BITS
from hanse.jobs.vertical.bins import Feature
from hanse.jobs.vertical.shares import Share
from hanse.net.channel import Channel
from hanse.net.wire import Large
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import rounded

_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Batch:
    """This is what one party brings to the scoring of some rows."""

    features: Sequence[Feature]
    values: Doubles
    """These are columns x rows, and are NaN in the rows that the party lacks."""
    known: Array
    """The party has these rows."""
    lacking: Mapping[str, Array] = field(default_factory=dict)
    """The label holder knows that these rows are lacking at these parties."""

    @classmethod
    def whole(cls, features: Sequence[Feature], values: Doubles) -> "Batch":
        return cls(features, values, np.ones(values.shape[1], bool))

    def __len__(self) -> int:
        return len(self.known)

    def part(self, rows: slice | Array) -> "Batch":
        lacking = {party: lacks[rows] for party, lacks in self.lacking.items()}
        return Batch(self.features, self.values[:, rows], self.known[rows], lacking)


Total = Callable[[Computation, Share, Batch], Shares]
"""This gives the shared part of a model's margins, as rows x outputs."""


class BatchPlan(Large, frozen=True):
    """The label holder tells a feature holder how the next rows are to be scored."""

    parties: list[str]
    """These take part. If there are none, nothing follows."""
    begins: bool
    """A new computation is set up for these rows, and otherwise the last one goes on."""
    rows: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    places: Words
    """This is where each of the feature holder's rows stands among all."""


def lead(total: Total, share: Share, request: ScoringRequest) -> Doubles:
    """Give the rounded total of each row, or zero where the second keeper has no part in it."""
    link = request.link
    present = [name for name in share.feature_holders if name in request.holders]
    parties = [share.party, *present] if share.keeper in present else []
    begins = not link.joint or list(link.joint.parties) != parties
    order = np.argsort(stream.secret_words(len(request)))
    places = np.argsort(order).astype(np.uint32)
    for name, holder in request.holders.items():
        holder.send(BatchPlan(parties, begins, len(request), places[request.known_rows[name]]))
    if not parties:
        link.joint = None
        return np.zeros((len(request), share.outputs))

    joint = _computation(share, link, request.holders, parties, begins)
    lacking = {name: request.positions_at(name) < 0 for name in share.feature_holders}
    batch = Batch(request.features, request.values, np.ones(len(request), bool), lacking)
    totals = [
        opened(total, joint, share, batch.part(order[rows]))
        for rows in slices(len(order), _ROWS_AT_ONCE)
    ]
    return np.concatenate(totals)[places]


def follow(
    total: Total,
    share: Share,
    link: ScoringLink,
    label_holder: Channel,
    features: Sequence[Feature],
    values: Doubles,
) -> None:
    """Take a feature holder's part in `lead`, with the values of the rows that it has."""
    plan = label_holder.receive(BatchPlan)
    if not plan.parties:
        return
    present = [name for name in share.feature_holders if name in plan.parties]
    has_all = {share.party, share.keeper} <= set(present)
    valid = has_all and plan.parties == [share.label_holder, *present]
    label_holder.require(valid, "it scores with other parties than the model's")
    goes_on = link.joint and list(link.joint.parties) == plan.parties
    label_holder.require(plan.begins or goes_on, "it goes on with what never began")
    label_holder.require(plan.rows <= link.most_rows, "it scores too many rows at once")
    distinct = len(np.unique(plan.places[plan.places < plan.rows]))
    label_holder.require(distinct == len(plan.places) == values.shape[1], "it scores other rows")

    joint = _computation(share, link, {share.label_holder: label_holder}, plan.parties, plan.begins)
    for rows in slices(plan.rows, _ROWS_AT_ONCE):
        own = (rows.start <= plan.places) & (plan.places < rows.stop)
        places = plan.places[own] - rows.start
        count = rows.stop - rows.start
        batch = Batch(features, np.full((len(values), count), np.nan), np.zeros(count, bool))
        batch.values[:, places] = values[:, own]
        batch.known[places] = True
        opened(total, joint, share, batch)


def opened(total: Total, joint: Computation, share: Share, batch: Batch) -> Doubles:
    """Open a batch's rounded totals to the label holder, in the label's own unit."""
    known = joint.input_bits(share.keeper, batch.known, (len(batch),))
    steps = rounded(joint, total(joint, share, batch), MARGIN_BITS - share.total_bits)
    return (
        np.ldexp(joint.open(joint.select(known, steps), joint.first), -share.total_bits)
        * share.unit
    )


def _computation(
    share: Share,
    link: ScoringLink,
    channels: Mapping[str, Channel],
    parties: Sequence[str],
    begins: bool,
) -> Computation:
    if begins or not link.joint:
        second_keeper = None if share.protection == "none" else share.keeper
        link.joint = Computation.begin(link.identity, dict(channels), parties, second_keeper)
    return link.joint
