"""Making ready the peers of a swarm that this machine plays."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from hanse.core import seeds
from hanse.core.errors import InputError
from hanse.disclosure import Disclosure
from hanse.jobs.same_columns import comparison, faults, loading, model_checks
from hanse.jobs.same_columns.faults import SimulatedFaults
from hanse.jobs.swarm import disclosure, peer
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import Inputs, LocalRoles
from hanse.models import catalogue
from hanse.training.learner_pool import LearnerPool


def build_roles(job: Swarm, inputs: Inputs) -> LocalRoles:
    catalogue.check(job.model, inputs.permit)
    model_checks.check_before_reading(job, inputs)
    data = loading.load(job, inputs)
    learners = LearnerPool(job.seed, inputs.permit)
    graph = job.graph_of(job.parties or data.members)
    planned = {} if inputs.party else faults.planned(job, data)
    killed = set() if inputs.party else _killed(job, data.members)
    setups = {}
    for name, own in data.members.items():
        own_faults = planned.get(name, SimulatedFaults())
        setups[name] = peer.Setup(
            job,
            graph,
            replace(own, test=data.shared_test or own.test),
            partial(learners, job.model),
            own_faults,
            partial(_absence, job, own_faults, name in killed),
        )
    # The first peer's events are shown as the run's, so it is one that is honest and stays.
    names = sorted(setups, key=lambda name: (name in killed, bool(setups[name].faults.attack)))
    return LocalRoles(
        roles={name: partial(peer.take_part, setup=setups[name]) for name in names},
        rows={name: setup.data.parts for name, setup in setups.items()},
        disclosure=disclosure.disclose(job, graph),
        compare=partial(comparison.compare, job=job, data=data, learners=learners),
    )


def disclose(job: Swarm, inputs: Inputs) -> Disclosure:
    loading.check_given(job, inputs)
    model_checks.check_before_reading(job, inputs)
    names = loading.names(job, inputs)
    _killed(job, names)  # This refuses a simulation that would leave no peer.
    return disclosure.disclose(job, job.graph_of(names))


def _killed(job: Swarm, names: Collection[str]) -> set[str]:
    """Draw the peers that `simulate.kill` stops."""
    count = round(job.simulate.kill.fraction * len(names)) if job.simulate.kill else 0
    if count == len(names):
        raise InputError("simulate.kill.fraction leaves no peer. Lower it.")
    return set(seeds.generator(job.seed, "kill").permutation(sorted(names))[:count].tolist())


def _absence(job: Swarm, own_faults: SimulatedFaults, is_killed: bool, step: int) -> int | None:
    """Say whether a simulated peer misses a round.

    Give `None` if it is there, or else the round in which it is back, which is 0 for never.
    """
    kill = job.simulate.kill
    if is_killed and kill and kill.round <= step < (kill.back or step + 1):
        return kill.back or 0
    return None if own_faults.dropout(step) is None else step + 1
