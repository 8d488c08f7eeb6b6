"""Making ready the parties of a horizontal job that this machine plays."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR
from hanse.data.rows import Rows
from hanse.disclosure import Disclosure
from hanse.jobs.horizontal import checks, disclosure
from hanse.jobs.horizontal.algorithm import Participants
from hanse.jobs.horizontal.job import HorizontalJob
from hanse.jobs.horizontal.stages import coordinator as stages_coordinator
from hanse.jobs.horizontal.stages import member as stages_member
from hanse.jobs.same_columns import loading
from hanse.kind import Crowd, Inputs, LocalRoles, RoleContext
from hanse.models import catalogue
from hanse.preparation.local_data import LocalData
from hanse.simulation.pool import DealtParties


def build_roles(job: HorizontalJob, inputs: Inputs) -> LocalRoles:
    if job.model:
        catalogue.check(job.model, inputs.permit)
    job.protection.check_installed()
    if job.has_script:
        from hanse.jobs.horizontal.algorithms.fedavg.scripts import roles as script_roles

        scripts = script_roles.build(job, inputs, disclose(job, inputs))
        return replace(scripts, not_inline=job.not_inline)
    data = loading.load(job, inputs)
    participants = _named(job, inputs) if inputs.party else _loaded(data)
    if strangers := sorted(inputs.prices.keys() - set(participants.members)):
        advice = suggestion(strangers[0], participants.members)
        raise InputError(f"The local file has a price for {strangers[0]!r}. {advice}")
    statement = _checked_disclosure(job, inputs, participants)
    roles = job.chosen_algorithm.roles(job, inputs, data)

    def take_part(own: LocalData, context: RoleContext) -> None:
        stages_member.take_part(context, job, own, roles, inputs.permit)

    def play_member(name: str, context: RoleContext) -> None:
        take_part(data.members[name], context)

    played: dict[str, Callable[[RoleContext], None]] = {}
    rows: dict[str, Sequence[Rows]] = {}
    if inputs.plays(COORDINATOR):
        played[COORDINATOR] = partial(
            stages_coordinator.lead, job=job, roles=roles, test=data.shared_test
        )
        rows[COORDINATOR] = [data.shared_test] if data.shared_test else []
    played |= {name: partial(play_member, name) for name in data.members}
    for name, test in loading.load_test_only(job, inputs).items():
        stages_member.check_tester(job, test)
        played[name] = partial(stages_member.only_test, job=job, rows=test, permit=inputs.permit)
        rows[name] = [test]
    every_party = ChainMap(rows, _PartsOfEach(data.members))  # type: ignore[arg-type]
    built = LocalRoles(played, every_party, statement, roles.compare, roles.start, job.not_inline)
    if not isinstance(data.members, DealtParties):
        return built
    pooled, crowd = data.members.pooled, None
    if roles.turn and not job.not_a_crowd(len(data.members)):
        counts = pooled.training_rows.tolist(), pooled.held_out_rows.tolist()
        crowd = Crowd(partial(take_part, pooled), roles.greeting, roles.turn, *counts)
    return replace(built, crowd=crowd, pooled_rows={min(data.members): pooled.parts, **rows})


@dataclass(frozen=True)
class _PartsOfEach(Mapping[str, Sequence[Rows]]):
    """Gives each member's tables only when they are asked for, since they may be cut from one."""

    members: Mapping[str, LocalData]

    def __getitem__(self, name: str) -> Sequence[Rows]:
        return self.members[name].parts

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def disclose(job: HorizontalJob, inputs: Inputs) -> Disclosure:
    """A job with named parties is explained without their data, as a privacy officer has it."""
    participants = (
        _named(job, inputs) if job.parties or job.has_script else _loaded(loading.load(job, inputs))
    )
    return _checked_disclosure(job, inputs, participants)


def _checked_disclosure(
    job: HorizontalJob, inputs: Inputs, participants: Participants
) -> Disclosure:
    checks.check_hidden(job, len(participants.members))
    if job.leaves_parties_out:
        checks.check_without_one(job, len(participants.members))
    job.chosen_algorithm.check(job, inputs, participants)
    return disclosure.disclose(job, job.chosen_algorithm, participants)


def _named(job: HorizontalJob, inputs: Inputs) -> Participants:
    loading.check_given(job, inputs)
    testers = loading.testers(job, inputs)
    return Participants(
        members=loading.names(job, inputs),
        testers=len(job.trainers) if None in testers else len(testers),
        has_shared_test=loading.shared_test_source(job, inputs) is not None,
    )


def _loaded(data: loading.JobData) -> Participants:
    if isinstance(data.members, DealtParties):
        testers = int((data.members.pooled.held_out_rows > 0).sum())
    else:
        testers = sum(1 for own in data.members.values() if own.test)
    return Participants(list(data.members), testers, bool(data.shared_test))
