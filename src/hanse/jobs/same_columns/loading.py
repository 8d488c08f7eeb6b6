"""Give each party its rows: from its own files, or dealt out of one data set."""

import re
from dataclasses import dataclass, replace

import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR, check_party_names
from hanse.data import prose, sources
from hanse.data.rows import Rows
from hanse.data.splits import ByColumn, Dirichlet, Shards
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import Inputs
from hanse.preparation import hold_out, local_data
from hanse.preparation.local_data import LocalData
from hanse.tasks import LABELLED


@dataclass(frozen=True)
class JobData:
    members: dict[str, LocalData]
    shared_test: Rows | None
    """Test rows that the coordinator holds. If there are any, the members score nothing."""


def load(job: Horizontal, inputs: Inputs) -> JobData:
    held = _shared_out(job, inputs)
    if job.data.task in LABELLED:
        return held

    def taken(rows: Rows) -> Rows:
        return prose.cut(rows, job.text.length) if job.text else rows.without(job.left_out)

    members = {
        name: LocalData(taken(own.train), own.test and taken(own.test), own.left_out)
        for name, own in held.members.items()
    }
    return JobData(members, taken(held.shared_test) if held.shared_test else None)


def _shared_out(job: Horizontal, inputs: Inputs) -> JobData:
    check_given(job, inputs)
    if job.parties:
        reading, bundled = job.reading(), None
        members = {
            name: local_data.read(name, files, inputs, reading)
            for name, files in job.parties.items()
            if inputs.plays(name)
        }
    else:
        members, bundled = deal(job, inputs)
        job.check_size(len(members))
    shared = None if job.data.test_fraction or not job.model else bundled
    source = shared_test_source(job, inputs)
    if source is not None and inputs.plays(COORDINATOR):
        shared = local_data.read_test(source, job.reading(), COORDINATOR)
    if shared:
        members = {
            name: hold_out.apart(job.data, LocalData(own.train), shared)
            for name, own in members.items()
        }
    if shared and job.hides_model:  # only members can read it, so they share the test rows out
        hands = zip(
            members.items(), np.array_split(np.arange(len(shared)), len(members)), strict=True
        )
        members = {n: replace(own, test=shared.take(at) or None) for (n, own), at in hands}
        return JobData(dict(sorted(members.items())), None)
    members = dict(sorted(members.items()))
    if not job.model:
        members = {name: LocalData(own.train) for name, own in members.items()}
    elif not shared:
        members = _held_out(job, members)
    return JobData(members, shared)


def names(job: Horizontal, inputs: Inputs) -> list[str]:
    """Of the members. Only a split by column needs the data for that."""
    count = job.simulate.parties
    return sorted(job.parties or (_numbered(count) if count else load(job, inputs).members))


def check_given(job: Horizontal, inputs: Inputs) -> None:
    if COORDINATOR in inputs.data:
        raise InputError("The coordinator holds no training rows. Test rows are given as its test.")
    local_data.check_owners(
        [*inputs.data, *(inputs.test.keys() - {COORDINATOR, None})], job.parties
    )
    if inputs.test and not job.model:
        raise InputError("Test rows need a model. Add [model] to the job.")
    if job.parties and job.hides_model and shared_test_source(job, inputs) is not None:
        raise InputError("Under paillier the coordinator cannot score. Give the members test rows.")
    if shared_test_source(job, inputs) is not None and testers(job, inputs):
        raise InputError("Test rows are the coordinator's or the parties': give only one of them.")


def shared_test_source(job: Horizontal, inputs: Inputs) -> sources.Source | None:
    path = job.coordinator.test or job.simulate.test
    return inputs.test.get(COORDINATOR, inputs.test.get(None, inputs.path(path)))


def testers(job: Horizontal, inputs: Inputs) -> list[str | None]:
    """The parties that are set up to hold test rows. `None` stands for all of them."""
    if job.data.test_fraction:
        return [None]
    return [name for name, files in job.parties.items() if files.test or name in inputs.test]


def _held_out(job: Horizontal, members: dict[str, LocalData]) -> dict[str, LocalData]:
    """Dealing may have spread an id's rows over several parties."""
    fraction = job.data.test_fraction
    dealt = {} if job.parties else {name: own.train for name, own in members.items()}
    if fraction and not job.splits_each and hold_out.share_ids(job.data, dealt):
        return hold_out.split_together(job.data, dealt, fraction, seeds.generator(job.seed, "test"))
    return {name: _held_out_at(job, name, own) for name, own in members.items()}


def _held_out_at(job: Horizontal, name: str, own: LocalData) -> LocalData:
    count = round(len(own.train) * job.data.test_fraction)
    if own.test or not count:
        return hold_out.apart(job.data, own, own.test)
    if job.splits_each:
        held = hold_out.draw_each(job.data, own.train, job.data.test_fraction, job.seed)
        return own if held.all() else hold_out.split(own.train, held)
    held = hold_out.draw(job.data, own.train, count, seeds.generator(job.seed, "test", name))
    return hold_out.split(own.train, held)


def deal(job: Horizontal, inputs: Inputs) -> tuple[dict[str, LocalData], Rows | None]:
    split, parties, reading = job.simulate.split, job.simulate.parties, job.reading()
    if (source := inputs.data.get(None, inputs.path(job.simulate.data))) is None:
        raise InputError("simulate.data must be set: it is the data set to deal out.")
    by_column = isinstance(split, ByColumn)
    if isinstance(split, ByColumn):
        reading = replace(reading, needs=(*reading.needs, split.column))
    rows, test = sources.read(source, reading, "the simulation")

    if parties is None:
        assert isinstance(split, ByColumn)
        groups = split.groups(rows)
        called = [re.sub(r"[^\w-]+|^-", "_", value)[:64] for value in groups]
        check_party_names(called)
        hands = list(groups.values())
    else:
        if parties > len(rows):
            raise InputError(f"simulate.parties is {parties}, but there are {len(rows)} rows.")
        features = rows if by_column else rows.without([reading.label or "", *job.data.ignore])
        hands = split.deal(features, _groups(job, rows), parties, seeds.generator(job.seed, "deal"))
        called = _numbered(parties)
    dealt = zip(called, hands, strict=True)
    return {name: LocalData(rows.take(np.sort(hand))) for name, hand in dealt}, test


def _numbered(parties: int) -> list[str]:
    return [f"party_{index + 1:0{len(str(parties))}}" for index in range(parties)]


def _groups(job: Horizontal, rows: Rows) -> Integers:
    """The labels that a split skews by. A numeric target is cut into tenths."""
    if not isinstance(job.simulate.split, Shards | Dirichlet):
        return np.zeros(len(rows), np.int64)
    if not (label := job.reading().label):
        raise InputError(f"simulate.split {job.simulate.split.kind!r} needs data.label.")
    if job.data.task == "regression":
        return rows.numbers(label).argsort().argsort() * 10 // len(rows)
    return rows.categories(label)[0]
