"""How the coordinator gathers a round's sums: from members who start together, or as they come."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import sqrt

from msgspec.structs import replace as replaced

from hanse import seeds
from hanse.horizontal.cohort import Cohort, Team
from hanse.horizontal.fedavg import Model
from hanse.horizontal.parts.strategies import FedBuff
from hanse.horizontal.recipes import Averaging
from hanse.horizontal.training import Train
from hanse.net.channel import BrokenOff, Lost
from hanse.protocols import clear_sum, ring
from hanse.protocols.clear_sum import Clear
from hanse.protocols.sums import Sum, Summand, TooFew

MAX_VOID_ROUNDS = 10


@dataclass
class Together:
    """One sum. Or one for each width, or for each group that a defence is to compare."""

    recipe: Averaging
    cohort: Cohort
    clock: float

    def sums(self, request: Train, tail: Summand) -> list[Sum]:
        """Raises `TooFew` if the round is void."""
        recipe, step = self.recipe, request.step
        later = (f"round {step + ahead + 1}" for ahead in range(MAX_VOID_ROUNDS))
        # If it counted now, it would sum the inputs of that later round over other parties.
        if not self.cohort.has_begun(f"round {step}") and any(map(self.cohort.has_begun, later)):
            raise TooFew("it was void before the resume")
        totals = self.cohort.sums(self._teams(request, tail))
        if recipe.job.defence and len(totals) < 3:
            raise TooFew(f"a defence needs three changes to compare, and has {len(totals)}")
        self.clock += max(recipe.lineup.duration(name) for one in totals for name in one.parties)
        return totals

    def close(self) -> None:
        pass

    def _teams(self, request: Train, tail: Summand) -> list[Team]:
        lineup, model, step, teams = self.recipe.lineup, request.model, request.step, []
        for recipe in self.recipe.widths:
            order = recipe.order(model, step).beside(tail)
            shown = replaced(request, model=recipe.for_members(model))
            invite = partial(lineup.select, step, state=model.state, weak=recipe.weak)
            collect = recipe.summation(model, None).collect
            teams.append(Team(shown, order, invite, collect, shown.model))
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


def _among(names: list[str], present: set[str]) -> list[str]:
    return sorted(present.intersection(names))


@dataclass
class Buffered:
    """`fedbuff`. So many members are always at work, and a round is the next few to answer. In a
    simulation, those are the ones that the virtual clock has first."""

    recipe: Averaging
    cohort: Cohort
    clock: float
    _busy: dict[str, tuple[float, int]] = field(
        default_factory=dict
    )  # when due, and from which step

    def sums(self, request: Train, tail: Summand) -> list[Sum]:
        recipe, step, strategy = self.recipe, request.step, self.recipe.job.strategy
        assert isinstance(strategy, FedBuff)
        shown = replaced(request, model=recipe.for_members(request.model))
        order, arrived = recipe.order(request.model, step).beside(tail), list[Sum]()
        wanted = strategy.buffer or max(order.cohort // 2, 3 if recipe.job.defence else 1)
        asked: set[str] = set()  # twice in one step, a member would send the same change
        while len(arrived) < wanted:
            self._fill(shown, request.model, asked, wanted)
            if not self._busy:
                raise TooFew(f"only {len(arrived)} of the {wanted} for a buffer answered")
            due, most = sorted(self._busy, key=self._busy.__getitem__), ring.most_bytes(order)
            channel = self.cohort.next_answer(due, Clear, most)
            self.clock, since = self._busy.pop(channel.peer)
            with suppress(BrokenOff, Lost):
                one = clear_sum.read(channel, channel.receive(Clear, most=most), order)
                arrived.append(replace(one, mean=one.mean / sqrt(1 + step - since)))
                asked.add(channel.peer)
        return arrived

    def close(self) -> None:
        self.cohort.dismiss(self._busy)

    def _fill(self, request: Train, model: Model, asked: set[str], fewest: int) -> None:
        lineup, step = self.recipe.lineup, request.step
        busy = self._busy
        here = self.cohort.present(lambda names: len(names) >= fewest, lambda n: busy.pop(n, None))
        drawn = lineup.select(step, here - busy.keys() - asked, model.state)
        drawn = (
            seeds.generator(lineup.job.seed, "fill", step, len(asked)).permutation(drawn).tolist()
        )
        self.cohort.tell(request, names := drawn[: lineup.cohort() - len(busy)])
        self._busy |= {name: (self.clock + lineup.duration(name), step) for name in names}
        asked.update(names)
