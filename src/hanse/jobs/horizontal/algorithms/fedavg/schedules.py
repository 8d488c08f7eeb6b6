"""How the coordinator gathers a round's sums: from members that start together, or as they come."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from math import sqrt
from typing import NamedTuple

from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.request import SumRequest
from hanse.core import seeds
from hanse.core.arrays import Doubles
from hanse.jobs.horizontal.algorithms.fedavg import proofs
from hanse.jobs.horizontal.algorithms.fedavg.messages import Proof, Train, round_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.net.channel import BrokenOff, Lost
from hanse.protocols.secure_aggregation import clear_sum, ring
from hanse.protocols.secure_aggregation.clear_sum import Clear
from hanse.protocols.secure_aggregation.sums import Section, Sum, Summand, TooFew
from hanse.training.global_model import Model
from hanse.training.parts.compression import TopK
from hanse.training.parts.defences import FEWEST_COMPARED
from hanse.training.parts.strategies import Scaffold

MAX_VOID_ROUNDS = 10
"""A run stops once this many rounds in a row have had too few members."""


class RoundPlan(NamedTuple):
    """What a round asks of the members, from which a schedule makes their `Train` requests."""

    step: int
    model: Model
    score: bool
    basis: int
    take_proof: Callable[[], Proof | None]
    """This gives the model's proof, from memory the first time and after that from the disk."""


@dataclass
class Schedule(ABC):
    pipeline: RoundPipeline
    aggregator: Aggregator
    clock: float
    """This is the virtual time of a simulation with slow members."""
    missed: dict[str, int]
    """For each member whose latest updates have not counted, this is the round of the first."""

    @abstractmethod
    def sums(self, plan: RoundPlan, tail: Summand) -> list[Sum]:
        """Gather a round, in which summands end in such a tail. Raises `TooFew` if it is void."""

    @abstractmethod
    def close(self) -> None:
        """Dismiss any member that is still at work when the last round is over."""

    def _mark_counted(self, totals: list[Sum]) -> None:
        for total in totals:
            for name in total.parties:
                del self.missed[name]


class Synchronous(Schedule):
    """A round is one sum, or one for each width, or one for each group that a defence compares."""

    def sums(self, plan: RoundPlan, tail: Summand) -> list[Sum]:
        job, step = self.pipeline.job, plan.step
        has_begun = self.aggregator.has_begun
        later = (round_name(step + ahead + 1) for ahead in range(MAX_VOID_ROUNDS))
        # A later round was opened from this same model, so this one was void before a resume. It
        # must stay void, or the same summands would be summed again over other members.
        if not has_begun(round_name(step)) and any(map(has_begun, later)):
            raise TooFew("it was void before the resume")
        requests = self.requests(plan, tail)
        totals = self.aggregator.sums(requests, lambda name: self.missed.setdefault(name, step))
        # A round whose groups were opened must count, or the next would open the same inputs.
        if job.defence and not job.group and len(totals) < FEWEST_COMPARED:
            raise TooFew(f"a defence needs three changes to compare, and has {len(totals)}")
        sampler = self.pipeline.sampler
        self.clock += max(sampler.duration(name) for total in totals for name in total.parties)
        self._mark_counted(totals)
        return totals

    def close(self) -> None:
        """No member is at work between rounds."""

    def requests(self, plan: RoundPlan, tail: Summand) -> list[SumRequest]:
        """Give the request for each width of the model, or for each group."""
        job = self.pipeline.job
        model = plan.model
        step = plan.step
        # Under these, a member's next update depends on which of its last have counted.
        has_memory = isinstance(job.strategy, Scaffold) or isinstance(job.compression, TopK)
        missed = dict(self.missed) if has_memory else {}
        most = self.aggregator.most_invited
        requests = []
        for pipeline in self.pipeline.widths:
            spec = pipeline.spec(model, step)
            if job.verifies_rounds:
                spec = spec.tagged([Section.whole(spec.counts, spec.totals)])
            spec = self.aggregator.fitted_to(spec.beside(tail), most)
            sent = pipeline.for_members(model)
            message = Train(step, sent, plan.score, missed, plan.basis)
            invite = partial(
                self.pipeline.sampler.select,
                step,
                state=model.state,
                narrow=pipeline.is_narrow,
                most=most,
            )
            collect = pipeline.collector(model)
            compose = partial(proofs.with_proof, pipeline, message, plan.take_proof)
            requests.append(SumRequest(message, spec, invite, collect, sent.digest, compose))
        return self._by_group(requests[0], step) if job.group else requests

    def _by_group(self, whole: SumRequest, step: int) -> list[SumRequest]:
        """Split a round's request into one for each group.

        A group whose sum has been opened stays as it was, and its members join no other. The rest
        keep their groups too, so that a resume gives the same model, unless the draw has changed.
        """
        sampler, aggregator = self.pipeline.sampler, self.aggregator
        size = sampler.cohort()
        count = sampler.job.round_size(len(sampler.members)) // size
        topics = [f"{whole.spec.topic}, group {number}" for number in range(count)]
        opened = {one: names for one in topics if (names := aggregator.members_of_opened(one))}
        drawn = whole.invite(
            aggregator.await_present(lambda names: len(names) >= FEWEST_COMPARED * size)
        )
        groups = dict(zip(topics, sampler.grouped(step, sorted(drawn)), strict=False))
        if not all(set(names) <= set(groups.get(topic, ())) for topic, names in opened.items()):
            free = sorted(set(drawn).difference(*opened.values()))
            unopened = [topic for topic in topics if topic not in opened]
            groups = dict(zip(unopened, sampler.grouped(step, free), strict=False))
        return [
            replace(whole, spec=replace(whole.spec, topic=topic), invite=partial(_among, names))
            for topic, names in (groups | opened).items()
        ]


def _among(names: list[str], present: set[str]) -> list[str]:
    return sorted(present.intersection(names))


@dataclass(frozen=True)
class _Pending:
    """A member's work under way: when it is due, and the round and buffers that it began from."""

    due: float
    step: int
    buffers: Doubles


@dataclass
class Buffered(Schedule):
    """FedBuff keeps a fixed number of members at work, and a round is the next few to answer.

    In a simulation, those are the ones that the virtual clock has first.
    """

    _busy: dict[str, _Pending] = field(default_factory=dict)

    def sums(self, plan: RoundPlan, tail: Summand) -> list[Sum]:
        pipeline, busy = self.pipeline, self._busy
        spec = pipeline.spec(plan.model, plan.step).beside(tail)
        most_bytes = ring.most_bytes(spec)
        wanted = pipeline.job.buffer_size(pipeline.member_count)
        arrived: list[Sum] = []
        asked: set[str] = set()  # A member that is asked twice in a round would repeat its update.
        while len(arrived) < wanted:
            self._put_to_work(plan, asked, wanted)
            if not busy:
                raise TooFew(f"only {len(arrived)} of the {wanted} for a buffer answered")
            soonest = sorted(busy, key=lambda name: (busy[name].due, busy[name].step))
            channel = self.aggregator.next_answer(soonest, Clear, most_bytes)
            turn = busy.pop(channel.peer)
            self.clock = turn.due
            with suppress(BrokenOff, Lost):
                update = clear_sum.read(channel, channel.receive(Clear, most=most_bytes), spec)
                arrived.append(_discounted(update, turn, plan))
                asked.add(channel.peer)
        self._mark_counted(arrived)
        return arrived

    def close(self) -> None:
        self.aggregator.dismiss(self._busy)

    def _put_to_work(self, plan: RoundPlan, asked: set[str], fewest: int) -> None:
        """Send the model to idle members, until a full cohort is at work."""
        sampler, busy = self.pipeline.sampler, self._busy
        step, model = plan.step, plan.model
        present = self.aggregator.await_present(
            lambda names: len(names) >= fewest, on_return=lambda name: busy.pop(name, None)
        )
        idle = sampler.select(step, present - busy.keys() - asked, model.state)
        drawn = seeds.generator(sampler.job.seed, "fill", step, len(asked)).permutation(idle)
        names = drawn[: sampler.cohort() - len(busy)].tolist()
        missed = {name: self.missed[name] for name in names if name in self.missed}
        self.aggregator.tell(Train(step, self.pipeline.for_members(model), False, missed), names)
        for name in names:
            busy[name] = _Pending(self.clock + sampler.duration(name), step, model.weights.buffers)
            self.missed.setdefault(name, step)
        asked.update(names)


def _discounted(update: Sum, turn: _Pending, now: RoundPlan) -> Sum:
    """Let a stale update count for less. Buffers are measured, so they end as the member's did."""
    drift = (update.weight * (turn.buffers - now.model.weights.buffers)).tolist()
    totals = [
        total + Fraction(more) for total, more in zip_longest(update.totals, drift, fillvalue=0)
    ]
    staleness = now.step - turn.step
    return replace(update, mean=update.mean / sqrt(1 + staleness), totals=totals)
