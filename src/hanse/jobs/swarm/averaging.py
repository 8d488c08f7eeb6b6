"""Gossip averaging: a peer gets its neighbours' models, one by one or as one masked sum.

Source. Lian et al., "Can Decentralized Algorithms Outperform Centralized Algorithms?" (2017).

1. Each peer says that it is there.
2. Each calls for the models of those that are.
3. Each sends the caller its weighted model, masked against every other peer that was called, as
   `secure_aggregation.pairwise_sum` does.

If one that was called then drops out, the masks do not cancel, and the caller keeps its own model
for that round. Nothing is ever unmasked or sent twice, so no share of a seed is needed.

Who learns what. The caller learns the weighted sum. With all but one of those that it called, it
could learn that one's model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Words
from hanse.core.errors import RunError
from hanse.crypto import stream
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger.copy import MOST_RECORDS
from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage, Position
from hanse.jobs.swarm.settings import MaskedAveraging, Swarm
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Record, Turn
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation import pairwise_sum
from hanse.protocols.secure_aggregation.ring import FixedPoint
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec


class Here(PhaseMessage, frozen=True):
    """The message of step 1."""

    ledger: Turn
    """This is the turn of the last entry in the sender's ledger."""
    current: bool
    """This says that the sender's model is not stale, as it is after the sender has been away."""
    run: Hash
    """This is the hash of the opening of the sender's ledger."""


class Call(PhaseMessage, frozen=True):
    """The message of step 2."""

    called: list[str]
    records: Annotated[list[Record], msgspec.Meta(max_length=MOST_RECORDS)]
    """These are records of the ledger that the recipient lacks."""


class Plain(PhaseMessage, frozen=True):
    """A model in the clear."""

    weights: Weights


class Hidden(PhaseMessage, frozen=True):
    """A weighted model under masks."""

    words: Words
    wide: bytes


@dataclass(frozen=True)
class Received:
    """A neighbour's model, or the weighted mean of several, with how much of it to take."""

    names: list[str]
    weight: float
    weights: Weights


@dataclass(frozen=True)
class Averager:
    """One peer's side of step 3, as a sender and as a caller."""

    job: Swarm
    graph: Graph
    me: str
    seeds: Mapping[str, bytes]
    """The peer shares one of these with each peer that it has a neighbour in common with."""

    def to_call(self, present: Mapping[str, Here]) -> list[str]:
        """Give the neighbours whose models are current, or none if they are too few for masks."""
        called = sorted(name for name, here in present.items() if here.current)
        return called if len(called) >= self.job.fewest_masked(self.graph, self.me) else []

    def exchange(
        self, neighbours: Neighbours, own: Weights, called: list[str], calls: Mapping[str, Call]
    ) -> list[Received]:
        """Send the model to those that have called for it, and give what the called have sent."""

        def answer(at: Position, caller: str) -> PhaseMessage | None:
            summed = calls[caller].called if caller in calls else []
            if self.me not in summed:
                return None
            if self.job.fewest_masked(self.graph, caller):
                return self._masked(at, own, caller, summed)
            return Plain(at, own)

        answers = neighbours.exchange(PhaseMessage, answer)
        if self.job.fewest_masked(self.graph, self.me):
            return self._sum_of(own, called, answers)
        return [
            Received([name], self.graph.weight(self.me, name), message.weights)
            for name in called
            if isinstance(message := answers.get(name), Plain) and _is_like(message.weights, own)
        ]

    def _masked(self, at: Position, own: Weights, caller: str, called: list[str]) -> Hidden | None:
        """Mask the model for a caller.

        Give `None` if the caller names too few peers, one twice, or one that is not its neighbour.
        """
        others = set(called) - {self.me}
        neighbours = self.graph.neighbours[caller]
        is_enough = len(called) >= self.job.fewest_masked(self.graph, caller)
        if not (is_enough and len(others) == len(called) - 1 and others <= set(neighbours)):
            return None
        share = self.graph.weight(self.me, caller) * (1 + len(neighbours))
        buffers = (own.buffers * share).tolist()
        summand = Summand(1, own.parameters * np.float32(share), totals=buffers)
        topic = msgspec.json.encode(("mask", at, caller, called)).decode()
        seeds = {other: stream.derive(self.seeds[other], topic) for other in others}
        added = [seed for other, seed in seeds.items() if self.me < other]
        subtracted = [seed for other, seed in seeds.items() if self.me > other]
        return Hidden(at, *pairwise_sum.masked(self._encoding(called), summand, added, subtracted))

    def _sum_of(
        self, own: Weights, called: list[str], answers: Mapping[str, PhaseMessage]
    ) -> list[Received]:
        """Open the sum of those that were called. A missing or a wrong summand makes it void."""
        parts = {
            name: (message.words, message.wide)
            for name in called
            if isinstance(message := answers.get(name), Hidden)
        }
        count = len(called)
        if not called or len(parts) < count:
            return []
        spec = SumSpec("a round", count, count, len(own.parameters), totals=len(own.buffers))
        try:
            total = pairwise_sum.opened(self._encoding(called), spec, parts, called)
        except RunError:
            return []
        weight = sum(self.graph.weight(self.me, name) for name in called)
        shares = weight * (1 + len(self.graph.neighbours[self.me]))
        buffers = np.array(total.totals, np.float64) / shares
        return [Received(called, weight, Weights(total.mean * np.float32(count / shares), buffers))]

    def _encoding(self, called: list[str]) -> FixedPoint:
        assert isinstance(self.job.protection, MaskedAveraging)
        return FixedPoint(len(called), len(called), self.job.protection.range)


def averaged(own: Weights, received: list[Received], keeps_own: bool) -> Weights:
    """Give the weighted mean. A peer that has been away keeps nothing of its old model."""
    taken = sum(one.weight for one in received)
    terms = [(one.weight, one.weights) for one in received]
    if keeps_own or not taken:
        terms.insert(0, (1 - taken, own))
    total = sum(weight for weight, _ in terms)
    parameters = np.zeros_like(own.parameters)
    buffers = np.zeros_like(own.buffers)
    for weight, model in terms:
        parameters += np.float32(weight / total) * model.parameters
        buffers += weight / total * model.buffers
    return Weights(parameters, buffers)


def _is_like(theirs: Weights, own: Weights) -> bool:
    """Say whether a neighbour's model is finite, and has the size of one's own."""
    sizes = [(len(one.parameters), len(one.buffers)) for one in (theirs, own)]
    is_finite = np.isfinite(theirs.parameters).all() and np.isfinite(theirs.buffers).all()
    return sizes[0] == sizes[1] and bool(is_finite)
