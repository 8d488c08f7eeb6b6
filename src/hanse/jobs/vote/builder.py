"""The parties of a vote that this machine plays, made ready."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from hanse.core import seeds, storage
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.disclosure import Disclosure
from hanse.events import Compared, Warned
from hanse.jobs.horizontal import builder
from hanse.jobs.same_columns import loading
from hanse.jobs.vote import disclosure, roles, seats
from hanse.jobs.vote.judges import OwnClassifier
from hanse.jobs.vote.settings import Charter, Vote
from hanse.kind import MODEL_FILE, Emit, Inputs, LocalRoles, RoleContext
from hanse.models import catalogue
from hanse.preparation import hold_out, local_data
from hanse.preparation.local_data import LocalData
from hanse.training.learner_pool import LearnerPool


def build_roles(job: Vote, inputs: Inputs) -> LocalRoles:
    charter, asker = _charter(job, inputs), job.vote.asker
    owned, query = _named(job, charter, inputs) if job.parties else _dealt(job, inputs)
    if any(isinstance(own, Rows) for own in owned.values()):
        catalogue.check(job.model, inputs.permit)
    if inputs.plays(asker) and (source := _query(job, inputs)) is not None:
        query = local_data.read_test(source, replace(charter.reading, needs=()), asker)
    learners, parts = (
        LearnerPool(job.seed, inputs.permit),
        dict[str, Callable[[RoleContext], None]](),
    )
    rows: dict[str, list[Rows]] = {}
    for name in filter(inputs.plays, (asker, *charter.others)):
        own = owned.get(name) if name in charter.weights else None
        member = _apart(roles.Member(job, charter, own, partial(learners, job.model)), query)
        rows[name] = member.rows(query if name == asker else None)
        if name == asker:
            parts[name] = partial(roles.asker, member=member, query=query)
        else:
            drops = _drops(job, name, 0 if inputs.party else job.simulate.dropout)
            parts[name] = partial(roles.other, member=replace(member, drops=drops))
    return LocalRoles(
        parts, rows, disclosure.disclose(charter), partial(_alone, job, inputs, query)
    )


def disclose(job: Vote, inputs: Inputs) -> Disclosure:
    return disclosure.disclose(_charter(job, inputs))


def _charter(job: Vote, inputs: Inputs) -> Charter:
    local_data.check_owners([*inputs.data, *inputs.models], job.parties)
    tested = {*inputs.test, *(name for name, files in job.parties.items() if files.test)}
    for name in tested - {None, job.vote.asker}:
        raise InputError(f"Test rows are the asker's query, and {name} is not vote.asker.")
    return job.charter(loading.names(job.dealing(), replace(inputs, test={})))


def _named(
    job: Vote, charter: Charter, inputs: Inputs
) -> tuple[Mapping[str, Rows | OwnClassifier], None]:
    owned: dict[str, Rows | OwnClassifier] = {}
    for name in filter(inputs.plays, charter.weights):
        files, bare = job.parties[name], replace(inputs, test={})
        if name in inputs.models:
            owned[name] = OwnClassifier.load(name, inputs, charter.texts)
        elif files.data or name in inputs.data:
            owned[name] = local_data.read(
                name, type(files)(data=files.data), bare, charter.reading
            ).train
        else:
            raise InputError(
                f"{name} has no data to train on, and no model in the local file. If it is not to "
                f"vote, set vote.weights.{name} = 0."
            )
    return owned, None


def _dealt(job: Vote, inputs: Inputs) -> tuple[Mapping[str, Rows | OwnClassifier], Rows | None]:
    members, bundled = loading.deal(job.dealing(), inputs)
    return {name: one.train for name, one in members.items()}, bundled


def _apart(member: roles.Member, query: Rows | None) -> roles.Member:
    """A query with labels is scored, so its ids are kept out of training."""
    if not (isinstance(member.own, Rows) and query and member.job.is_scored(query)):
        return member
    kept = hold_out.apart(member.job.data, LocalData(member.own), query)
    return replace(member, own=kept.train, left_out=kept.left_out)


def _query(job: Vote, inputs: Inputs) -> object:
    asker = job.vote.asker
    path = job.coordinator.test if asker == COORDINATOR else job.parties[asker].test
    return inputs.test.get(asker, inputs.test.get(None, inputs.path(path or job.simulate.test)))


def _drops(job: Vote, name: str, chance: float) -> Callable[[], bool]:
    random = seeds.generator(job.seed, "dropout", name)
    return lambda: random.random() < chance


def _alone(job: Vote, inputs: Inputs, query: Rows | None, run: Path, emit: Emit) -> None:
    if not query or name_key(job.label) not in query.names:
        raise InputError("--compare needs a query with labels. The run itself has finished.")
    seat, _ = storage.read_tensors(run / job.vote.asker / MODEL_FILE, seats.Seat)
    truth = Schema(job.data.task, [], None, seat.label).targets(query)
    for name in seat.charter.weights:
        judge = seats.judge(run / name / MODEL_FILE, inputs)
        assert judge
        try:
            right = judge.verdict(query.without(seat.charter.unsent), seat.label).votes == truth
            emit(Compared(name, {"accuracy": float(right.mean())}))
        except InputError as error:
            emit(Warned(f"{name} has no score of its own. {error}"))


def used(job: Vote, inputs: Inputs) -> list[str]:
    return builder.used(job.dealing(), inputs)
