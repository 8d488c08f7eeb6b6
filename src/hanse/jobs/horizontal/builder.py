"""The parties of a horizontal job that this machine plays, made ready."""

from dataclasses import replace
from functools import partial

from hanse.aggregation.protections import Ckks
from hanse.core import extras, seeds
from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Schema
from hanse.disclosure import Disclosure
from hanse.jobs.horizontal import disclosure, roles, vocabulary
from hanse.jobs.horizontal.algorithms.fedavg.sampling import MemberSampler
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import comparison, loading
from hanse.kind import Inputs, LocalRoles
from hanse.models import catalogue
from hanse.models.learner import Learner
from hanse.preparation import used_columns
from hanse.protocols.secure_aggregation import masked_sum
from hanse.simulation.faults import ALLIES, Outage, SimulatedFaults
from hanse.training.learner_pool import LearnerPool
from hanse.training.warm_start import WarmStart

_MESSAGES = {"masked": masked_sum.MESSAGES, "threshold": 4, "paillier": 2}
"""The most that a member sends in a round, if that is more than one."""


def build_roles(job: Horizontal, inputs: Inputs) -> LocalRoles:
    if job.model:
        catalogue.check(job.model, inputs.permit)
    if isinstance(job.protection, Ckks):
        extras.require("tenseal", "ckks", "protection.kind 'ckks'")
    held, learners = loading.load(job, inputs), learners_of(job, inputs)
    for name in inputs.prices.keys() - (everyone := job.parties or held.members).keys():
        raise InputError(f"The local file has a price for {name!r}. {suggestion(name, everyone)}")
    parts, start = {}, WarmStart.load(job.model, inputs) if inputs.plays(COORDINATOR) else None
    if inputs.plays(COORDINATOR):
        test, words = held.shared_test, vocabulary.given(job, inputs, start)
        parts[COORDINATOR] = partial(
            roles.coordinator, job=job, test=test, learners=learners, start=start, words=words
        )
    scripted = {} if inputs.party else scripts(job, held)
    for name, holding in held.members.items():
        script = scripted.get(name, SimulatedFaults())
        parts[name] = partial(
            roles.member,
            job=job,
            holding=holding,
            learners=learners,
            script=script,
            price=_price(job, inputs, name),
        )
    compare = partial(comparison.compare, job=job, holdings=held, learners=learners, start=start)
    said = disclose(job, inputs) if inputs.party else _disclose_loaded(job, held)
    rows = {name: holding.parts for name, holding in held.members.items()}
    if inputs.plays(COORDINATOR):
        rows[COORDINATOR] = [held.shared_test] if held.shared_test else []
    return LocalRoles(
        parts, rows, said, compare if job.model else None, start.path if start else None
    )


def disclose(job: Horizontal, inputs: Inputs) -> Disclosure:
    """A job with named parties is explained without their data, as a privacy officer has it."""
    if not job.parties:
        return _disclose_loaded(job, loading.load(job, inputs))
    loading.check_given(job, inputs)
    testers = loading.testers(job, inputs)
    return disclosure.disclose(
        job,
        names=sorted(job.parties),
        testers=len(job.parties) if None in testers else len(testers),
        shared_test=loading.shared_test_source(job, inputs) is not None,
    )


def used(job: Horizontal, inputs: Inputs) -> list[str]:
    dealt = {"": inputs.data.get(None, inputs.path(job.simulate.data))}
    given = used_columns.tables(job.parties, inputs) or dealt
    reading = job.reading() if job.model else replace(job.reading(), label=None)
    return used_columns.in_common(job.data, reading, given, job.left_out)


def _disclose_loaded(job: Horizontal, held: loading.JobData) -> Disclosure:
    testers = sum(1 for holding in held.members.values() if holding.test)
    return disclosure.disclose(job, list(held.members), testers, bool(held.shared_test))


def _price(job: Horizontal, inputs: Inputs, name: str) -> float | None:
    """A real party is never signed up at a price that the job only supposes."""
    if inputs.party and job.contracts and not (job.contracts.assigns or name in inputs.prices):
        raise InputError(
            f"{name} picks a contract by its own price for privacy. Put privacy_price = NUMBER "
            f"under [parties.{name}] in a file, and give that as --local."
        )
    return inputs.prices.get(name)


def scripts(job: Horizontal, held: loading.JobData) -> dict[str, SimulatedFaults]:
    hostile = MemberSampler(job, list(held.members)).hostile
    allies = [held.members[name].train for name in sorted(hostile)[:ALLIES]]
    return {
        name: SimulatedFaults(
            _outage(job, name), job.simulate.attack if name in hostile else None, allies
        )
        for name in held.members
    }


def _outage(job: Horizontal, party: str) -> Outage:
    """A party drops out of a round once at most, so it is back if that round must be repeated."""
    messages = _MESSAGES.get(job.protection.kind, 1)
    last_step = 0

    def in_round(step: int) -> int | None:
        nonlocal last_step
        if not job.simulate.dropout or step == last_step:
            return None
        last_step, random = step, seeds.generator(job.seed, "dropout", step, party)
        return int(random.integers(messages)) if random.random() < job.simulate.dropout else None

    return in_round


def learners_of(job: Horizontal, inputs: Inputs) -> roles.Learners:
    shared = LearnerPool(job.seed, inputs.permit)

    def learner(schema: Schema, narrow: bool = False) -> Learner:
        assert job.model
        if narrow and job.weak and isinstance(job.model, catalogue.Mlp | catalogue.Cnn):
            return shared(job.weak.narrowed(job.model), schema)
        return shared(job.model, schema)

    return learner
