"""The privacy budget of each data set, over all jobs.

Jobs compose by adding their epsilons and their deltas. That bound holds even when each job and its
epsilon are chosen in the light of earlier results (Rogers et al., "Privacy Odometers and Filters",
2016), which the tighter theorem of advanced composition does not.
"""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from sqlite3 import Connection

import msgspec

from hanse.core.errors import listing
from hanse.machine import Local
from hanse.site.approval import origins, sketches
from hanse.site.approval.origins import Origin
from hanse.site.approval.review import Cost, Review
from hanse.site.approval.rules import Precedent
from hanse.site.approval.store import CHARGED, RESERVED, WITHDRAWN

NOTHING = Cost(0.0, 0.0)


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """Where one data set's budget stands."""

    dataset: str
    limit: Cost | None
    spent: Cost
    """This is the sum over the jobs that have started, whether or not they finished."""
    reserved: Cost
    """This is the sum over the jobs that are approved and have not started."""
    jobs: int
    """So many jobs with noise have started."""
    jobs_without_noise: int
    """So many jobs have started that no epsilon bounds."""
    shared_with: list[str] = []
    """These other names, in use or not, have rows of the same origin. Their jobs count here too."""

    def allows(self, cost: Cost) -> bool:
        """Say whether a further job of that cost stays within the limit."""
        if self.limit is None:
            return True
        after = total([self.spent, self.reserved, cost])
        return after.epsilon <= self.limit.epsilon and after.delta <= self.limit.delta


class Accounts:
    """Works out the budgets within one transaction, as they would be with a job's origins known.

    The local file's paths start from `folder`.
    """

    def __init__(
        self, database: Connection, local: Local, folder: Path, review: Review | None = None
    ) -> None:
        self._database = database
        self._local = local
        self._id = review.request.id if review else ""
        present = {*origins.registered(local, folder), *(self._by_rows(review) if review else ())}
        self._of_job = [one for one in present if review and one.dataset == review.dataset]
        stored = database.execute("SELECT DISTINCT dataset, place, part FROM origins")
        self._origins = present | {Origin(*row) for row in stored}

    def budget(self, dataset: str) -> Budget:
        """Give a data set's budget, less what the job itself has taken of it."""
        names = origins.linked(dataset, self._origins)
        rows = self._database.execute(
            "SELECT dataset, epsilon, delta, started FROM cases "
            "WHERE id != ? AND approval IS NOT NULL AND started != ?",
            (self._id, WITHDRAWN),
        )
        jobs = [job for name, *job in rows if name in names]
        noisy = [(Cost(*cost), stage) for *cost, stage in jobs if cost[0] is not None]
        spent = [cost for cost, stage in noisy if stage == CHARGED]
        return Budget(
            dataset=dataset,
            limit=self._limit(names),
            spent=total(spent),
            reserved=total(cost for cost, stage in noisy if stage == RESERVED),
            jobs=len(spent),
            jobs_without_noise=sum(stage == CHARGED for *_, stage in jobs) - len(spent),
            shared_with=sorted(names - {dataset}),
        )

    def all(self) -> list[Budget]:
        """Give each budget once: those of the registered data sets, then any that a job used."""
        query = "SELECT DISTINCT dataset FROM cases WHERE started = ? AND dataset != '' ORDER BY 1"
        used = [name for (name,) in self._database.execute(query, (CHARGED,))]
        found: list[Budget] = []
        for name in [*sorted(self._local.datasets), *used]:
            if not any(name in (one.dataset, *one.shared_with) for one in found):
                found.append(self.budget(name))
        return found

    def keep_origins(self) -> None:
        """Store where the job's rows come from, so that its cost outlasts the data set's name."""
        self._database.executemany(
            "INSERT OR IGNORE INTO origins VALUES (?, ?, ?, ?)",
            [(self._id, *one) for one in self._of_job],
        )

    def _limit(self, names: set[str]) -> Cost | None:
        """Give the lowest limit that the local file sets for any of some names."""
        policy = self._local.policy
        own = [one.epsilon for name, one in self._local.datasets.items() if name in names]
        limits = [epsilon or policy.epsilon for epsilon in own or [None]]
        lowest = min(filter(None, limits), default=None)
        return Cost(lowest, policy.delta) if lowest else None

    def _by_rows(self, review: Review) -> Iterator[Origin]:
        """Link a job's data set to each other name under which a job has had nearly its rows."""
        own = {sketch for one in review.points if one.usage for sketch in one.usage.sketches}
        if not (review.dataset and own):
            return
        for name, theirs in self._sketches_beside(review.dataset).items():
            if any(sketches.are_alike(one, other) for one in own for other in theirs):
                yield origins.through(review.dataset, name)

    def _sketches_beside(self, dataset: str) -> Mapping[str, set[bytes]]:
        found: dict[str, set[bytes]] = {}
        for (stored,) in self._database.execute("SELECT precedent FROM precedents GROUP BY digest"):
            precedent = msgspec.json.decode(stored, type=Precedent)
            if precedent.dataset and precedent.dataset != dataset:
                found.setdefault(precedent.dataset, set()).update(precedent.sketches)
        return found


def cost_of(review: Review) -> Cost | None:
    """Give what all of a request's points spend together, unless one has no bound."""
    costs = [point.cost for point in review.points if point.cost]
    return total(costs) if len(costs) == len(review.points) else None


def refusals(budget: Budget, review: Review) -> Iterator[tuple[str, str | None]]:
    """Yield why a budget does not allow a job: in words for other sites, and then for this one."""
    if not budget.limit:
        return
    cost = cost_of(review)
    named = f"The data set {budget.dataset!r} has a privacy budget"
    shared = _sharing(budget)
    if cost is None:
        why = next(point.uncovered for point in review.points if not point.cost)
        yield f"{named}, so noise must cover its rows. {why}", shared or None
    elif cost != NOTHING and not budget.allows(cost):
        taken = total([budget.spent, budget.reserved])
        advice = (
            f"It costs epsilon {cost.epsilon:g} and delta {cost.delta:g}. Other jobs have taken "
            f"{taken.epsilon:g} of {budget.limit.epsilon:g}, and {taken.delta:g} of "
            f"{budget.limit.delta:g}."
        )
        yield f"{named}, and too little of it is left for this job.", f"{advice} {shared}".strip()


def _sharing(budget: Budget) -> str:
    """Say which other names draw on a budget, if any do. Other sites are not told that."""
    if not budget.shared_with:
        return ""
    return (
        f"{budget.dataset!r} has rows from the same source as {listing(budget.shared_with)}, so "
        "they share one budget."
    )


def total(costs: Iterable[Cost]) -> Cost:
    """Add costs as the decimals that they were written as, so that 0.1 three times is 0.3."""
    each = list(costs)
    epsilon = sum(Fraction(repr(cost.epsilon)) for cost in each)
    delta = sum(Fraction(repr(cost.delta)) for cost in each)
    return Cost(float(epsilon), float(delta))
