"""`simulate.coordinator`: a coordinator that cheats once, for the members to catch.

- `alter_sum` reverses half of a round's mean update.
- `craft_model` sends weights that no round has given, to be sent updates that are made from those.
- `repeat_round` takes a round's sum again without one member, whose update is the difference.
- `split_story` tells members different stories of who dropped out, to unmask one update.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle

import msgspec
import numpy as np

from hanse.aggregation.protections.base import SecureAggregation
from hanse.aggregation.request import SumRequest
from hanse.aggregation.summation import SumContext
from hanse.core import seeds
from hanse.core.arrays import Array, Floats, Integers
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.fedavg.schedules import RoundPlan, Synchronous
from hanse.net.channel import Channel
from hanse.protocols.secure_aggregation.mask_graph import SumPlan
from hanse.protocols.secure_aggregation.masked_sum import Collector
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import (
    Sum,
    SumConfig,
    Summand,
    SumSpec,
    TooFew,
)
from hanse.protocols.secure_aggregation.verification import tags
from hanse.training.global_model import Model

_ROUND = 2  # A cheat waits for a round whose model has come from a sum, if the job has one.
_CRAFTING = 0.1  # A crafted model has each weight moved by about this much.


@dataclass(frozen=True)
class Stolen:
    """One member's own input, as a cheat has worked it out. An audit is shown this."""

    victim: str
    step: int
    vector: Floats
    counts: Integers


@dataclass
class Cheating(Synchronous):
    """Gathers rounds as usual, but for one. The job's seed decides whom and what the cheat hits."""

    _has_cheated: bool = False

    def sums(self, plan: RoundPlan, tail: Summand) -> list[Sum]:
        job = self.pipeline.job
        if self._has_cheated or plan.step < min(_ROUND, job.training.rounds):
            return super().sums(plan, tail)
        self._random = seeds.generator(job.seed, "cheat")
        cheat = job.simulate.coordinator
        self.pipeline.context.emit(Warned(f"The coordinator tries {cheat} in round {plan.step}."))
        if cheat == "craft_model":
            totals = super().sums(self._crafted(plan), tail)
        elif cheat == "split_story":
            self._split_story(plan, tail)
            totals = super().sums(plan, tail)
        else:
            totals = super().sums(plan, tail)
        if cheat == "alter_sum":
            totals[0] = self._altered(totals[0], len(totals[0].counts) - len(tail.counts))
        elif cheat == "repeat_round":
            self._repeat(plan, tail, totals[0])
        self._has_cheated = True
        return totals

    def requests(self, plan: RoundPlan, tail: Summand) -> list[SumRequest]:
        """Send a crafted model's proof whole, since no member has kept its crafted earlier one."""
        requests = super().requests(plan, tail)
        if self.pipeline.job.simulate.coordinator != "craft_model":
            return requests
        return [_without_sequel(request) for request in requests]

    def _altered(self, total: Sum, counts: int) -> Sum:
        """Change a sum, and its receipt to match. Only the tag is beyond the coordinator."""
        signs = np.where(self._random.permutation(len(total.mean)) % 2, 1, -1)
        extra = self._random.integers(1, 3, counts)
        receipt = total.receipt
        if receipt and (part := receipt.sections[0]):
            vector = (part.vector.view(np.int32) * signs).astype(np.uint32)
            forged = msgspec.structs.replace(
                part, vector=vector, counts=(part.counts + extra).astype(np.uint32)
            )
            receipt = msgspec.structs.replace(receipt, sections=[forged])
        more = np.pad(extra, (0, len(total.counts) - counts))
        mean = (total.mean * signs).astype(np.float32)
        return replace(total, mean=mean, counts=total.counts + more, receipt=receipt)

    def _crafted(self, plan: RoundPlan) -> RoundPlan:
        """Move the model, and the one before it alike, so that the true sum still links the two."""
        shift = self._random.normal(0, _CRAFTING, len(plan.model.weights.parameters))

        def moved(model: Model) -> Model:
            parameters = (model.weights.parameters + shift).astype(np.float32)
            weights = msgspec.structs.replace(model.weights, parameters=parameters)
            return msgspec.structs.replace(model, weights=weights)

        proof = plan.take_proof()
        if proof:
            proof = msgspec.structs.replace(proof, previous=moved(proof.previous))
        return plan._replace(model=moved(plan.model), take_proof=lambda: proof)

    def _repeat(self, plan: RoundPlan, tail: Summand, whole: Sum) -> None:
        victim = str(self._random.choice(whole.parties))
        rest = [name for name in whole.parties if name != victim]
        members, spec = self._invited(plan, tail, rest)
        protection = self.pipeline.job.protection
        with suppress(TooFew):
            less = protection.summation(self._lax).collect(members, spec, lambda names: None)
            weighted: Array = whole.mean.astype(np.float64) * whole.weight - less.mean * less.weight
            vector = (weighted / (whole.weight - less.weight)).astype(np.float32)
            stolen = Stolen(victim, plan.step, vector, whole.counts - less.counts)
            self.pipeline.context.notice(stolen)

    def _split_story(self, plan: RoundPlan, tail: Summand) -> None:
        members, spec = self._invited(plan, tail)
        protection = self.pipeline.job.protection
        assert isinstance(protection, SecureAggregation)
        config = self._lax.config(protection.range)
        victim = str(self._random.choice(list(members)))

        with suppress(TooFew):
            found = split_story(members, spec, config, victim)
            stolen = Stolen(victim, plan.step, found.mean, found.counts)
            self.pipeline.context.notice(stolen)

    def _invited(
        self, plan: RoundPlan, tail: Summand, names: Sequence[str] = ()
    ) -> tuple[dict[str, Channel], SumSpec]:
        """Ask for a round's first sum behind the back of the coordinator's own journal."""
        first: SumRequest = self.requests(plan, tail)[0]
        names = names or first.invite(set(self.aggregator.names))
        message, _ = first.compose_messages()
        self.aggregator.tell(message, names)
        channels = {name: self.pipeline.context.channels[name] for name in names}
        return channels, self.aggregator.spec_of(first, attempt=0)

    @property
    def _lax(self) -> SumContext:
        """The context of a coordinator that will open a sum over however few."""
        context, policy = self.pipeline.context, self.pipeline.job.sums

        def plan(cohort: int) -> SumPlan:
            planned = policy.plan(cohort)
            needs_all = planned.min_parties == cohort
            return _NeedingAll(**vars(planned)) if needs_all else replace(planned, min_parties=1)

        return SumContext(context.identity, context.folder, plan)


def _without_sequel(request: SumRequest) -> SumRequest:
    whole, _ = request.compose_messages()
    return replace(request, message=whole, compose=None)


class _NeedingAll(SumPlan):
    """The plan of a sum that members take to need them all, and the coordinator does not."""

    @property
    def dropouts(self) -> int:
        return self.cohort - 1


def split_story(
    members: Mapping[str, Channel], spec: SumSpec, config: SumConfig, victim: str
) -> Sum:
    """Read one member's input, from members that believe whatever they are told.

    The victim is relayed as few parcels as it will accept, and so masks with only those senders.
    Some members are told that such a sender has dropped out, and return their shares of its pair
    seed. All are told that the victim has delivered, and return their shares of its own seed.
    """
    collector = Collector.begin(members, spec, config)
    if collector.teller.session.may_start_over:  # A thin graph has no pair seeds to give away.
        collector = collector.start_over(list(collector.graph))
    teller = collector.teller
    plan = teller.session.plan
    graph = collector.graph
    if victim not in graph:
        teller.survivors([])
    few = sorted(graph[victim])[: plan.threshold - 1 if plan.complete else plan.threshold]
    if teller.session.is_fixed:
        few = sorted(graph[victim])
    inputs = dict(collector.inputs({**graph, victim: set(few)}))

    # Each of those senders is declared lost to as many holders as it takes, who are taken in turn.
    lost: dict[str, set[str]] = {name: set() for name in inputs}
    lost[victim] = set(inputs) - {victim, *few} if plan.complete else graph[victim] - set(few)
    holders = cycle(sorted(inputs.keys() - {victim}))
    for sender in few:
        told = 0
        for _, holder in zip(range(len(inputs) - 1), holders, strict=False):
            if holder in graph[sender]:
                lost[holder].add(sender)
                told += 1
            if told == plan.threshold:
                break
    listeners = {name: members[name] for name in inputs}
    signatures: dict[str, bytes] = {}
    for name, member in listeners.items():
        signatures |= teller.tell(sorted(inputs.keys() - lost[name]), {name: member})
    if signatures:
        listeners = {name: members[name] for name in signatures}
        teller.show(signatures, listeners)
    returned = collector.shares(listeners)
    if victim not in inputs:
        raise TooFew("the victim has dropped out")

    element = Element.zero(tags.with_room(spec))
    element.add(inputs[victim].words, inputs[victim].wide)
    element.mask(collector.seed(victim, returned, is_own_seed=True), -1)
    for sender in few:
        of_pair_seed = {name: shares for name, shares in returned.items() if sender in lost[name]}
        seed = collector.seed(sender, of_pair_seed, is_own_seed=False)
        collector.cancel_pair_masks(element, sender, seed, [victim])
    return FixedPoint(plan.cohort, spec.capacity, config.limit).decode(element, spec, [victim])
