"""How the coordinator gathers a round's sums: from members who start together, or as they come."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from math import sqrt

from hanse.aggregation.aggregator import Aggregator, SumRequest
from hanse.core import seeds
from hanse.core.arrays import Doubles
from hanse.jobs.horizontal.algorithms.fedavg.messages import Train
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.net.channel import BrokenOff, Lost
from hanse.protocols.secure_aggregation import clear_sum, ring
from hanse.protocols.secure_aggregation.clear_sum import Clear
from hanse.protocols.secure_aggregation.sums import Sum, Summand, TooFew

MAX_VOID_ROUNDS = 10


@dataclass
class Together:
    """One sum. Or one for each width, or for each group that a defence is to compare."""

    recipe: RoundPipeline
    cohort: Aggregator
    clock: float
    missed: dict[str, int]
    """For each member whose latest changes have not counted, the round of the first of those."""

    def sums(self, request: Train, tail: Summand) -> list[Sum]:
        """Raises `TooFew` if the round is void."""
        recipe, step = self.recipe, request.step
        later = (f"round {step + ahead + 1}" for ahead in range(MAX_VOID_ROUNDS))
        # If it counted now, it would sum the inputs of that later round over other parties.
        if not self.cohort.has_begun(f"round {step}") and any(map(self.cohort.has_begun, later)):
            raise TooFew("it was void before the resume")
        totals = self.cohort.sums(
            self._teams(request, tail), lambda name: self.missed.setdefault(name, step)
        )
        # A round whose groups were opened must count, or the next would open the same inputs.
        if recipe.job.defence and not recipe.job.group and len(totals) < 3:
            raise TooFew(f"a defence needs three changes to compare, and has {len(totals)}")
        self.clock += max(recipe.lineup.duration(name) for one in totals for name in one.parties)
        return _counted(totals, self.missed)

    def close(self) -> None:
        pass

    def _teams(self, request: Train, tail: Summand) -> list[SumRequest]:
        lineup, model, step, teams = self.recipe.lineup, request.model, request.step, []
        missed, room = dict(self.missed) if lineup.job.carries_over else {}, self.cohort.room
        for recipe in self.recipe.widths:
            order = self.cohort.within(recipe.order(model, step).beside(tail), room)
            shown = Train(step, recipe.for_members(model), request.score, missed)
            invite = partial(lineup.select, step, state=model.state, weak=recipe.weak, most=room)
            collect = recipe.summation(model, None).collect
            teams.append(SumRequest(shown, order, invite, collect, shown.model))
        if not self.recipe.job.group:
            return teams

        # A group whose sum has been opened stays as it was, and its members join no other.
        (team,), count = teams, lineup.job.cohort(len(lineup.members)) // lineup.cohort()
        topics = [f"{team.order.topic}, group {number}" for number in range(count)]
        fixed = {topic: names for topic in topics if (names := self.cohort.opened(topic))}
        drawn = team.invite(self.cohort.present(lambda names: len(names) >= 3 * lineup.cohort()))
        free = sorted(set(drawn).difference(*fixed.values()))
        fresh = zip((t for t in topics if t not in fixed), lineup.grouped(step, free), strict=False)
        return [
            replace(team, order=replace(team.order, topic=topic), invite=partial(_among, names))
            for topic, names in (fixed | dict(fresh)).items()
        ]


def _counted(totals: list[Sum], missed: dict[str, int]) -> list[Sum]:
    for name in (name for total in totals for name in total.parties):
        del missed[name]
    return totals


def _among(names: list[str], present: set[str]) -> list[str]:
    return sorted(present.intersection(names))


@dataclass(frozen=True)
class _Turn:
    due: float
    step: int
    buffers: Doubles  # that it started from


@dataclass
class Buffered:
    """`fedbuff`. So many members are always at work, and a round is the next few to answer. In a
    simulation, those are the ones that the virtual clock has first."""

    recipe: RoundPipeline
    cohort: Aggregator
    clock: float
    missed: dict[str, int]
    _busy: dict[str, _Turn] = field(default_factory=dict)

    def sums(self, request: Train, tail: Summand) -> list[Sum]:
        recipe, busy = self.recipe, self._busy
        order, arrived = recipe.order(request.model, request.step).beside(tail), list[Sum]()
        wanted, most = recipe.job.buffer(recipe.everyone), ring.most_bytes(order)
        asked: set[str] = set()  # twice in one step, a member would send the same change
        while len(arrived) < wanted:
            self._fill(request, asked, wanted)
            if not busy:
                raise TooFew(f"only {len(arrived)} of the {wanted} for a buffer answered")
            soonest = sorted(busy, key=lambda name: (busy[name].due, busy[name].step))
            channel = self.cohort.next_answer(soonest, Clear, most)
            self.clock = (turn := busy.pop(channel.peer)).due
            with suppress(BrokenOff, Lost):
                one = clear_sum.read(channel, channel.receive(Clear, most=most), order)
                arrived.append(_brought_up(one, turn, request))
                asked.add(channel.peer)
        return _counted(arrived, self.missed)

    def close(self) -> None:
        self.cohort.dismiss(self._busy)

    def _fill(self, request: Train, asked: set[str], fewest: int) -> None:
        lineup, busy, step, model = self.recipe.lineup, self._busy, request.step, request.model
        here = self.cohort.present(lambda names: len(names) >= fewest, lambda n: busy.pop(n, None))
        idle = lineup.select(step, here - busy.keys() - asked, model.state)
        drawn = seeds.generator(lineup.job.seed, "fill", step, len(asked)).permutation(idle)
        names = drawn[: lineup.cohort() - len(busy)].tolist()
        missed = {name: self.missed[name] for name in names if name in self.missed}
        self.cohort.tell(Train(step, self.recipe.for_members(model), False, missed), names)
        for name in names:
            busy[name] = _Turn(self.clock + lineup.duration(name), step, model.weights.buffers)
            self.missed.setdefault(name, step)
        asked.update(names)


def _brought_up(one: Sum, turn: _Turn, now: Train) -> Sum:
    """A late change counts for less. Buffers are measured, so they end as the member's did."""
    since = one.weight * (turn.buffers - now.model.weights.buffers)
    totals = [a + Fraction(b) for a, b in zip_longest(one.totals, since.tolist(), fillvalue=0)]
    return replace(one, mean=one.mean / sqrt(1 + now.step - turn.step), totals=totals)
