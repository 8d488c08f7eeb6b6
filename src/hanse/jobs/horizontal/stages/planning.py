"""Working out the folds, and refusing any that would single rows out. `folds` says why.

This comes before any sum over a fold. The parties agree on their columns and measure them, just as
the job itself will, so that opens nothing more.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import numpy as np

from hanse.aggregation.aggregator import Ready
from hanse.core.errors import InputError, listing
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Schema
from hanse.events import Warned
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting, Handlers, MemberContext, MemberSide, SumReply
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.stages import folds
from hanse.jobs.horizontal.stages.folds import TOO_FEW, OwnFolds, Plan, Rare
from hanse.jobs.horizontal.validation import coordinator as validation
from hanse.jobs.horizontal.validation import member as validation_member
from hanse.jobs.horizontal.validation import small_counts
from hanse.jobs.horizontal.validation.settings import ROWS_PER_INPUT
from hanse.jobs.validation.settings import FEWEST_ROWS
from hanse.kind import Emit
from hanse.net.wire import Message
from hanse.preparation import hold_out
from hanse.protocols.secure_aggregation.sums import Summand

# Moving the ids of rare traits can make others rare. Where that does not end, columns are at fault.
_MOST_PASSES = 20
_FULLEST = 3  # The first fold may have so many times the mean of the others' ids.
_FEWER_FOLDS = "Lower validation.folds"


class FindRare(Message, frozen=True):
    """The request to tell which traits too few ids of a fold have, once these have been moved."""

    rare: Rare


class CountFolds(Message, frozen=True):
    """The request for the number of ids in each fold."""

    rare: Rare


class Planned(Message, frozen=True):
    """The folds are fit to be played."""


def fewest_ids(job: Horizontal, schema: Schema) -> int:
    """Give the fewest ids that a fold may have."""
    inputs = 0 if schema.image else schema.size
    return job.validation_settings.fold_rows or max(FEWEST_ROWS, ROWS_PER_INPUT * inputs)


def lead(coordinator: CoordinatorContext, warn: Emit) -> Plan:
    """Play the coordinator's side, and give the plan."""
    aggregator, count = coordinator.aggregator, coordinator.job.validation_settings.folds
    coordinator.measure(coordinator.agree())
    statistics = coordinator.statistics
    aggregator.ask(Greeting(statistics), Ready)
    rare: Rare = {}
    if isinstance(count, int):
        _check_sizes(coordinator, rare)
        rare = _find_rare(coordinator, count)
    if rare:
        _check_sizes(coordinator, rare)
        warn(
            Warned(
                "Folds would single out the rare or missing values of "
                f"{_columns(statistics.schema, rare)}, so their rows are gathered in fewer folds."
            )
        )
    aggregator.ask(Planned(), Ready)
    return Plan(statistics, rare)


def _find_rare(coordinator: CoordinatorContext, count: int) -> Rare:
    schema, members = coordinator.statistics.schema, coordinator.aggregator.names
    columns = folds.trait_columns(schema)
    small = [TOO_FEW] * (len(columns) * count)
    joint = validation.Joint(coordinator.job, coordinator.context, coordinator.aggregator, members)
    rare: Rare = {}
    for attempt in range(_MOST_PASSES):
        request, topic = FindRare(rare), f"the folds, attempt {attempt + 1}"
        total = joint.add_up(request, topic, small_counts.size(small), is_blinded=True)
        by_fold = np.reshape(small_counts.are_small(total, small, len(members)), (-1, count))
        is_rare = by_fold.any(axis=1)
        halved = {one: (rare.get(one, count) + 1) // 2 for one in np.flatnonzero(is_rare).tolist()}
        found = rare | halved
        if found == rare:
            return rare
        if any(columns[trait] is schema.label for trait in found):
            raise InputError(
                "A fold would have only one or two rows of some class, and its sums could single "
                f"them out. {_FEWER_FOLDS}, or merge rare classes."
            )
        rare = found
    raise _too_many_rare(schema, rare)


def _check_sizes(coordinator: CoordinatorContext, rare: Rare) -> None:
    job, schema = coordinator.job, coordinator.statistics.schema
    count = job.validation_settings.folds
    assert isinstance(count, int)
    sizes = coordinator.aggregate(CountFolds(rare), counts=count).counts
    needed = fewest_ids(job, schema)
    if rare and sizes[0] > _FULLEST * sizes[1:].mean():
        raise _too_many_rare(schema, rare)
    if sizes.min() < needed:
        fewer = _FEWER_FOLDS if sizes.sum() > 2 * needed else "Remove validation.folds"
        raise InputError(
            f"One of the {count} folds would have {sizes.min():,} {_units(job)}, and its sums "
            f"could single them out: it needs {needed:,}. {fewer}, use fewer columns, or accept "
            "that with validation.fold_rows."
        )


def _too_many_rare(schema: Schema, rare: Rare) -> InputError:
    return InputError(
        f"Too many rows have a value that folds would single out, in {_columns(schema, rare)}. "
        f"{_FEWER_FOLDS}, merge rare values, or leave such columns out."
    )


def _columns(schema: Schema, traits: Iterable[int]) -> str:
    """Name the columns of some traits, from the one that has most of them."""
    columns = folds.trait_columns(schema)
    return listing(name for name, _ in Counter(columns[one].name for one in traits).most_common())


def _units(job: Horizontal) -> str:
    return "ids" if job.data.id and job.data.split_by == "id" else "rows"


def join(member: MemberContext, greeting: Greeting, warn: Emit) -> MemberSide:
    """Play a member's side. One that is to be left out as a whole judges its own rows."""
    if member.job.leaves_parties_out:
        _check_own(member, warn)
    return _Planner(member)


def _check_own(member: MemberContext, warn: Emit) -> None:
    job = member.job
    rows = member.data.train
    schema = member.statistics.schema
    persons = hold_out.persons(job.data, rows)
    needed = fewest_ids(job, schema)
    if persons.max() + 1 < needed:
        raise InputError(
            f"{rows.source} has {persons.max() + 1:,} {_units(job)}, and sums without "
            f"{member.name} could single them out: it needs {needed:,}. Give validation.folds a "
            "number, use fewer columns, or accept that with validation.fold_rows."
        )
    counts = folds.count_ids(schema, rows, persons, np.zeros_like(persons), 1)
    if rare := np.flatnonzero(np.isin(counts, TOO_FEW)).tolist():
        said = f"Sums without {member.name} can show the rows of a value that is rare there."
        warn(Warned(said, private=f"It has such values in {_columns(schema, rare)}."))


class _Planner(MemberSide):
    def __init__(self, member: MemberContext) -> None:
        self._member = member
        self._is_finished = False
        count = member.job.validation_settings.folds
        self._folds = None
        if isinstance(count, int):
            schema = member.statistics.schema
            self._folds = OwnFolds(member.job, member.name, member.data.train, schema, count)

    def handlers(self) -> Handlers:
        if not self._folds:
            return {Planned: self._finish}
        return {
            FindRare: partial(self._find_rare, self._folds),
            CountFolds: partial(self._count, self._folds),
            Planned: self._finish,
        }

    @property
    def is_finished(self) -> bool:
        return self._is_finished

    def _find_rare(self, own: OwnFolds, request: FindRare) -> SumReply:
        counts = own.trait_counts(request.rare).ravel().tolist()
        small = [TOO_FEW] * len(counts)
        members = self._member.context.identity.all_but(COORDINATOR)
        return validation_member.blinded(self._member, counts, small, members)

    def _count(self, own: OwnFolds, request: CountFolds) -> SumReply:
        member = self._member
        summation = member.job.sums.summation(member.context)
        return SumReply(Summand(counts=own.sizes(request.rare)), member.member_count, summation)

    def _finish(self, planned: Planned) -> Ready:
        self._is_finished = True
        return Ready()
