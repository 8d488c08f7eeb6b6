"""The peers of a swarm that this machine plays, made ready."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from hanse.core import seeds
from hanse.core.errors import InputError
from hanse.disclosure import Disclosure
from hanse.jobs.horizontal import builder
from hanse.jobs.same_columns import comparison, loading
from hanse.jobs.swarm import disclosure, peer
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import Inputs, LocalRoles
from hanse.models import catalogue
from hanse.simulation.faults import SimulatedFaults


def build_roles(job: Swarm, inputs: Inputs) -> LocalRoles:
    catalogue.check(job.model, inputs.permit)
    local = job.at_a_peer()
    held, learners = loading.load(local, inputs), builder.learners_of(local, inputs)
    graph = job.graph_of(job.parties or list(held.members))
    scripts = {} if inputs.party else builder.scripts(local, held)
    killed, parts = set() if inputs.party else _killed(job, held.members), {}
    for name, own in held.members.items():
        script, holding = (
            scripts.get(name, SimulatedFaults()),
            replace(own, test=held.shared_test or own.test),
        )
        away = _away(job, script, name in killed)
        parts[name] = peer.Part(job, graph, holding, learners, script, away)
    # The first speaks for the run, so it is one that is honest and stays.
    order = sorted(parts, key=lambda name: (name in killed, bool(parts[name].script.attack)))
    roles = {name: partial(peer.peer, part=parts[name]) for name in order}
    compare = partial(comparison.compare, job=local, holdings=held, learners=learners, start=None)
    rows = {name: part.holding.parts for name, part in parts.items()}
    return LocalRoles(roles, rows, disclosure.disclose(job, graph), compare)


def disclose(job: Swarm, inputs: Inputs) -> Disclosure:
    loading.check_given(local := job.at_a_peer(), inputs)
    return disclosure.disclose(job, job.graph_of(loading.names(local, inputs)))


def used(job: Swarm, inputs: Inputs) -> list[str]:
    return builder.used(job.at_a_peer(), inputs)


def _killed(job: Swarm, names: Collection[str]) -> set[str]:
    count = round(job.simulate.kill.fraction * len(names)) if job.simulate.kill else 0
    if count == len(names):
        raise InputError("simulate.kill.fraction leaves no peer. Lower it.")
    return set(seeds.generator(job.seed, "kill").permutation(sorted(names))[:count].tolist())


def _away(job: Swarm, script: SimulatedFaults, killed: bool) -> Callable[[int], int | None]:
    def away(step: int) -> int | None:
        if killed and (kill := job.simulate.kill) and kill.round <= step < (kill.back or step + 1):
            return kill.back or 0
        return None if script.outage(step) is None else step + 1

    return away
