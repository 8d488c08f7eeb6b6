"""A peer hears its neighbours' models: one by one in the clear, or as one masked sum.

Source. Lian et al., "Can Decentralized Algorithms Outperform Centralized Algorithms?" (2017).

1. Each peer says that it is there.
2. Each calls for the models of those that are.
3. Each sends the caller its weighted model, with a mask for every other one that was called. Those
   come from the two's seed, and cancel in the sum.

If one that was called then drops out, the masks do not cancel, and the caller keeps its own model
for that round. Nothing is ever unmasked or sent twice, so no share of a seed is needed.

Who learns what. The caller: the weighted sum, and with all but one of those called, that one's too.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Words
from hanse.core.errors import RunError
from hanse.crypto import stream
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.neighbours import Neighbours, Note, Position
from hanse.jobs.swarm.scribe import MOST_RECORDS
from hanse.jobs.swarm.settings import Masked, Swarm
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Record, Turn
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec


class Here(Note, frozen=True):
    ledger: Turn
    """Of its last entry."""
    current: bool
    """Whether it has a model to give, and not one from before it was away."""
    run: Hash
    """The hash of its ledger's opening."""


class Call(Note, frozen=True):
    called: list[str]
    records: Annotated[list[Record], msgspec.Meta(max_length=MOST_RECORDS)]
    """Of the ledger, that the other lacks."""


class Plain(Note, frozen=True):
    weights: Weights


class Hidden(Note, frozen=True):
    words: Words
    wide: bytes


@dataclass(frozen=True)
class Heard:
    """A model, or the weighted mean of several, with how much of it to take."""

    names: list[str]
    weight: float
    weights: Weights


@dataclass(frozen=True)
class Averager:
    job: Swarm
    graph: Graph
    me: str
    seeds: Mapping[str, bytes]

    def to_call(self, present: Mapping[str, Here]) -> list[str]:
        called = sorted(name for name, here in present.items() if here.current)
        return called if len(called) >= self.job.masks(self.graph, self.me) else []

    def swap(
        self, neighbours: Neighbours, own: Weights, called: list[str], calls: Mapping[str, Call]
    ) -> list[Heard]:
        def answer(at: Position, caller: str) -> Note | None:
            others = calls[caller].called if caller in calls else []
            if self.me not in others:
                return None
            return (
                self._hidden(at, own, caller, others)
                if self.job.masks(self.graph, caller)
                else Plain(at, own)
            )

        notes = neighbours.swap(Note, answer)
        if not self.job.masks(self.graph, self.me):
            plain = {n: one.weights for n, one in notes.items() if isinstance(one, Plain)}
            sound = (name for name in called if name in plain and _is_like(plain[name], own))
            return [Heard([name], self.graph.weight(self.me, name), plain[name]) for name in sound]
        parts = [one for name in called if isinstance(one := notes.get(name), Hidden)]
        with suppress(RunError, ValueError):  # a wrong part voids the sum, as a missing one does
            return (
                [self._opened(own, called, parts)] if called and len(parts) == len(called) else []
            )
        return []

    def _hidden(self, at: Position, own: Weights, caller: str, called: list[str]) -> Hidden | None:
        others = set(called) - {self.me}
        enough = len(others) == len(called) - 1 >= self.job.masks(self.graph, caller) - 1
        if not (enough and others <= set(self.graph.neighbours[caller])):
            return None
        share = self.graph.weight(self.me, caller) * (1 + len(self.graph.neighbours[caller]))
        summand = Summand(
            1, own.parameters * np.float32(share), totals=(own.buffers * share).tolist()
        )
        element = self._encoding(called).encode(summand)
        topic = msgspec.json.encode(("mask", at, caller, called)).decode()
        for other in others:
            element.mask(stream.derive(self.seeds[other], topic), 1 if self.me < other else -1)
        return Hidden(at, element.words, element.wide_to_bytes())

    def _opened(self, own: Weights, called: list[str], parts: list[Hidden]) -> Heard:
        count = len(called)
        order = SumSpec("a round", count, count, len(own.parameters), totals=len(own.buffers))
        total = Element.zero(order)
        for part in parts:
            total.add(part.words.reshape(total.words.shape), part.wide)
        opened = self._encoding(called).decode(total, order, called)
        weight = sum(self.graph.weight(self.me, name) for name in called)
        shares = weight * (1 + len(self.graph.neighbours[self.me]))
        buffers = np.array(opened.totals, np.float64) / shares
        return Heard(called, weight, Weights(opened.mean * np.float32(count / shares), buffers))

    def _encoding(self, called: list[str]) -> FixedPoint:
        assert isinstance(self.job.protection, Masked)
        return FixedPoint(len(called), len(called), self.job.protection.range)


def mixed(own: Weights, heard: list[Heard], keeps_own: bool) -> Weights:
    """One that has been away keeps nothing of its old model."""
    whole = sum(one.weight for one in heard)
    terms = [(1 - whole, own)] * (keeps_own or not whole) + [(h.weight, h.weights) for h in heard]
    total = sum(weight for weight, _ in terms)
    return Weights(
        sum((np.float32(w / total) * one.parameters for w, one in terms), np.float32(0)),  # type: ignore[arg-type]
        sum((w / total * one.buffers for w, one in terms), np.zeros_like(own.buffers)),
    )


def _is_like(theirs: Weights, own: Weights) -> bool:
    sizes = [(len(one.parameters), len(one.buffers)) for one in (theirs, own)]
    finite = np.isfinite(theirs.parameters).all() and np.isfinite(theirs.buffers).all()
    return sizes[0] == sizes[1] and bool(finite)
