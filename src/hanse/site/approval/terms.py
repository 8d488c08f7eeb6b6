"""Reads from a job's settings what the rules judge it by. No data is read for that."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.settings import JointTraining
from hanse.jobs.swarm.settings import Swarm
from hanse.jobs.vote.settings import Vote
from hanse.kind import Job
from hanse.protocols.secure_aggregation import mask_graph
from hanse.runtime import job_file
from hanse.runtime.job_file import Table
from hanse.site.approval import keys
from hanse.site.approval.review import NO_MODEL, Cost, Request, ReviewedTerms
from hanse.training.settings import Training


def of(job: Any, table: Table, request: Request) -> ReviewedTerms:
    """Describe a job, as `table` has it written, for the site that is asked."""
    party = request.party
    is_prediction = bool(request.model)
    settings = job_file.agreed(job)
    datasets = job.datasets()
    uncovered = next(_outside_the_noise(job, party, is_prediction), None)
    cost = None
    if not uncovered:
        # A vote has paid in advance for all its later answers.
        cost = Cost(0.0, 0.0) if is_prediction else Cost(job.privacy.epsilon, job.privacy.delta)
    contacts = job.contacts()
    for name, contact in contacts.items():
        table_of = name if name == COORDINATOR else f"parties.{name}"
        if contact.attestation:
            settings[f"{table_of}.attestation"] = msgspec.to_builtins(contact.attestation)
    return ReviewedTerms(
        settings=settings,
        kind=job.kind,
        model=job.model.kind if job.model else NO_MODEL,
        protection="ballot" if isinstance(job, Vote) else _protection(job),
        members={name: datasets.get(name) for name in sorted(job.parties) if job.trains_at(name)},
        fewest_parties=_fewest_parties(job),
        weakened=dict(chain(_weakened(job, table, settings), _weakened_at_times(job, request))),
        attestations={name: contacts[name].attestation for name in _linked(job, party)},
        cost=cost,
        uncovered=uncovered,
    )


def _linked(job: Job, party: str) -> list[str]:
    """Name the parties that a party connects to, and so verifies."""
    leader, *others = job.contacts()
    pairs = job.mesh([leader, *others]) or [(leader, other) for other in others]
    return [name for pair in pairs if party in pair for name in pair if name != party]


def _protection(job: Any) -> str:
    return str(getattr(job, "protected_by", job.protection.kind))


def _fewest_parties(job: Any) -> int:
    """Give the fewest parties whose data may make up something that is opened."""
    if isinstance(job, Vote):
        return job.rules(sorted(job.parties)).fewest
    if isinstance(job, Horizontal):
        members = len(job.trainers)
        if job.protection.needs_enclave:
            return job.protection.fewest_summands
        if not job.protected:
            return job.round_size(members)
        sizes = job.sum_sizes(members - 1 if job.leaves_parties_out else members)
        try:
            return min(job.sums.plan(size).min_parties for size in sizes if size)
        except ValueError:
            return min(sizes)  # The job's own check refuses so small a sum.
    if isinstance(job, Swarm) and job.is_masked:
        graph = job.graph_of(job.parties)
        return min(max(job.fewest_masked(graph, peer), 1) for peer in graph.peers) + 1
    return len(job.parties)


def _weakened(job: Any, table: Table, settings: Table) -> Iterator[tuple[str, str]]:
    """Yield each key that makes the job weaker than it would be without, and what it does."""
    left_out = set(job_file.left_out(table, job))
    given = {key: value for key, value in settings.items() if key not in left_out}
    for key, (least, effect) in keys.LEAST.items():
        value = given.get(key)
        if value is not None and value < (_default(job, table, key) if least is None else least):
            yield key, effect
    for key, (most, effect) in keys.MOST.items():
        if given.get(key, most) > most:
            yield key, effect
    for key, effect in keys.RISKY.items():
        under = [value for name, value in settings.items() if f"{name}.".startswith(f"{key}.")]
        if any(under):
            yield key, effect


def _weakened_at_times(job: Any, request: Request) -> Iterator[tuple[str, str]]:
    """Do as `_weakened`, for keys that weaken only some jobs, or only for some sites."""
    party = request.party
    found = []
    if isinstance(job, Horizontal) and job.protected and not job.protection.verifies:
        found.append("protection.verify")
    steps = job.training.local_steps if isinstance(job, JointTraining) else None
    if steps and not job.privacy and steps * job.training.batch_size < Training().batch_size:
        found.append("training.local_steps")
    is_asker = isinstance(job, Vote) and party == job.vote.asker
    if is_asker and party in job.datasets() and party != request.submitter:
        found.append("vote.asker")
    yield from ((key, keys.AT_TIMES[key]) for key in found)
    if isinstance(job, Swarm) and job.is_masked:
        graph = job.graph_of(job.parties)
        if not all(job.fewest_masked(graph, peer) for peer in graph.peers):
            yield "protection.min_parties", "gives some peers their neighbours' models in the clear"


def _default(job: Any, table: Table, key: str) -> float:
    """Give the value that a safeguard would have if the job set no safeguard in its table."""
    if isinstance(job, Swarm):
        return mask_graph.FEWEST - 1
    if isinstance(job, Vote):
        return max(len(job.rules(sorted(job.parties)).weights) // 2 + 1, 2)
    protection = table.get("protection", {}).items()
    kept = {name: value for name, value in protection if f"protection.{name}" not in keys.LEAST}
    try:
        usual = job_file.agreed(job_file.parse(table | {"protection": kept}, {})).get(key)
    except InputError:
        usual = None
    # A job that has no default, such as one of two members, is held to the least that any has.
    least = {"protection.min_parties": mask_graph.FEWEST, "protection.threshold": 2}
    return float(least.get(key, 0) if usual is None else usual)


def _outside_the_noise(job: Any, party: str, is_prediction: bool) -> Iterator[str]:
    """Yield each way in which a job shows something of a party's rows that no epsilon bounds."""
    is_voter = isinstance(job, Vote) and party != job.vote.asker
    if is_prediction and not is_voter:
        yield "A joint prediction shows something of each row that it is for."
    if isinstance(job, Vote) and not is_voter:
        yield "The asker of a vote sends its rows to the voters."
    if not isinstance(job, JointTraining | Vote):
        yield f"The model of a {job.kind} job is not differentially private, even with [privacy]."
    if not job.privacy:
        yield "The job has no noise. Set privacy.epsilon."
    if not job.trains_at(party):
        yield "The scores of a party that only tests have no noise."
    if isinstance(job, Vote) and not job.data.declared(job.label):
        yield "Each voter's classes are shown with no noise. List them in data.categories."
    if isinstance(job, Swarm) and job.choice:
        yield "The rows that a peer chooses by have no noise. Remove [choice]."
    if isinstance(job, JointTraining) and job.privacy:
        if job.privacy.unit != "row":
            yield 'The budget is counted for each row. Set privacy.unit = "row".'
        if job.data.test_fraction and not job.splits_each:
            yield "One row could change which others are held out. Remove data.split_by."
        if job.privacy.scales == "exact":
            yield "The columns' means and deviations have no noise. Remove privacy.scales."
        if job.noise == "coordinator":
            yield "The coordinator sees sums with no noise. Remove privacy.noise."
        if isinstance(job, Horizontal) and job.agrees_words:
            yield "The words that members agree on have no noise."
