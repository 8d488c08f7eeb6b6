"""Which members are weak, slow or hostile, and who is in which sum of a round."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hanse.core import seeds
from hanse.core.errors import InputError, suggestion
from hanse.jobs.horizontal.settings import Horizontal
from hanse.training.parts import State
from hanse.training.parts.reputation import Reputation


@dataclass(frozen=True)
class MemberSampler:
    """It follows from the job and the members' names, so every party has the same."""

    job: Horizontal
    members: Sequence[str]  # in order

    @cached_property
    def weak(self) -> set[str]:
        keys = self.job.weak
        for name in set(keys.parties if keys else ()).difference(self.members):
            raise InputError(f"weak.parties names {name!r}. {suggestion(name, self.members)}")
        return set(keys.parties) | self._some("weak", keys.fraction) if keys else set()

    @cached_property
    def hostile(self) -> set[str]:
        attack = self.job.simulate.attack
        return self._some("attack", attack.fraction) if attack else set()

    def duration(self, name: str) -> float:
        """Of a turn on the virtual clock, where the usual one takes 1."""
        slow = self.job.simulate.slow
        return slow.factor if slow and name in self._slow else 1.0

    def cohort(self, weak: bool = False) -> int:
        """How many a sum is planned for."""
        return self.job.sum_sizes(len(self.members))[weak]

    def reputation(self, state: State) -> Reputation:
        job, everyone, group = self.job, len(self.members), self.job.group or 1
        needed = max(3 * group, job.training.quorum or 0, job.buffer(everyone))
        return Reputation.of(self.members, group, everyone - needed, state)

    def select(
        self,
        step: int,
        present: Collection[str],
        state: State,
        weak: bool = False,
        most: int | None = None,
    ) -> list[str]:
        """The round's members of one width, and then its spares. For one who is away, the next in
        the draw comes. Under `[privacy]` each turn costs, so all take theirs in a fixed order."""
        job, standing = self.job, self.reputation(state)
        count = self.cohort(weak) if job.weak else job.cohort(len(self.members))
        random = seeds.generator(job.seed, "select", *[step] * (not job.privacy))
        order = random.permutation(len(self.members))
        if job.privacy:
            order = np.roll(order, -(step - 1) * count)[:count]
        elif standing.strikes.any():  # a draw by weights, as in Efraimidis and Spirakis (2006)
            order = np.argsort(random.exponential(size=len(order)) / standing.scores)
        names = (self.members[at] for at in order[~standing.shut_out[order]])
        drawn = [name for name in names if name in present and (name in self.weak) == weak]
        drawn = drawn[:most]
        invited = sorted(drawn[:count]) + drawn[count:][: job.training.spare_parties]
        return sorted(invited, key=self.duration)

    def grouped(self, step: int, names: Sequence[str]) -> list[list[str]]:
        """At random. Those who are left over sit the round out."""
        size, order = (
            self.cohort(),
            seeds.generator(self.job.seed, "group", step).permutation(names),
        )
        return [sorted(order[at - size : at].tolist()) for at in range(size, len(order) + 1, size)]

    @cached_property
    def _slow(self) -> set[str]:
        return self._some("slow", self.job.simulate.slow.fraction if self.job.simulate.slow else 0)

    def _some(self, purpose: str, fraction: float) -> set[str]:
        order = seeds.generator(self.job.seed, purpose).permutation(len(self.members))
        return {self.members[at] for at in order[: round(fraction * len(order))]}
