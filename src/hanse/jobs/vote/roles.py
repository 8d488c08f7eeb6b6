"""A run of a vote: agree on the classes, train at home, and answer any first query."""

import io
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core.errors import InputError, listing
from hanse.data import limits, spreadsheet
from hanse.data.rows import Rows
from hanse.data.schema import Category, Schema
from hanse.data.text import value_key
from hanse.events import Began, Loaded, Scored, Stepped, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.vote import polling, seats
from hanse.jobs.vote.judges import Classifier, OwnClassifier, TrainedClassifier
from hanse.jobs.vote.polling import Chamber
from hanse.jobs.vote.queries import Query
from hanse.jobs.vote.settings import Charter, Vote
from hanse.kind import RoleContext
from hanse.ledger.entries import Line
from hanse.ledger.keeping import Post
from hanse.models.learner import Learner
from hanse.net.channel import BrokenOff, broadcast, gather
from hanse.net.wire import Message
from hanse.outputs import Outputs
from hanse.preparation import categories, columns, hold_out, labels, withheld
from hanse.preparation.local_data import LocalData
from hanse.training.standalone import StandaloneTraining

Values = Annotated[list[str], msgspec.Meta(max_length=limits.CATEGORIES)]


class Roll(Message, frozen=True):
    pass


class Classes(Message, frozen=True):
    """The classes that a voter knows, unless the job declares them."""

    values: Values
    rare: Annotated[int, msgspec.Meta(ge=0, le=limits.CATEGORIES)] = 0
    """How many more it has, in too few rows to be named."""


class Agreed(Message, frozen=True):
    values: Values
    other: str | None


@dataclass(frozen=True)
class Member:
    """What one party brings."""

    job: Vote
    charter: Charter
    own: Rows | OwnClassifier | None
    learners: Callable[[Schema], Learner]
    drops: Callable[[], bool] = lambda: False
    left_out: int = 0
    """How many of its rows were left out, since the query has their ids."""

    def rows(self, query: Rows | None = None) -> list[Rows]:
        """The data that must not change under the run."""
        return [rows for rows in (self.own, query) if isinstance(rows, Rows)]

    def classes(self) -> Classes:
        job, own = self.job, self.own
        if isinstance(own, Rows):
            return Classes(*categories.common_classes(job.data, job.label, LocalData(own)))
        return Classes(own.classes if own and not job.data.declared(job.label) else [])

    def seated(self, site: RoleContext, label: Category) -> Chamber:
        job, own = self.job, self.own
        judge: Classifier | None
        if isinstance(own, Rows):
            rows = own.without(self.charter.unsent)
            schema = replace(columns.standardised(job.data, rows), label=label)
            site.emit(Loaded(len(own), 0, labels.counts(schema, own)))
            draft = Schema(job.data.task, [], None, labels.undecided(job.data, job.label))
            withheld.tell(site, LocalData(own), draft, schema)
            if self.left_out:
                site.emit(Warned(hold_out.notice(own.source, self.left_out)))
            site.emit(Began("Training its own model"))
            learner = self.learners(schema)
            weights = StandaloneTraining(job, schema, learner).from_scratch(schema.examples(own))
            judge = TrainedClassifier(schema, learner, weights)
        else:
            judge, known = own, set(map(value_key, label.values))
            if own and (strange := [one for one in own.classes if value_key(one) not in known]):
                raise InputError(
                    f"The model of {site.identity.name} knows {listing(strange)}, which "
                    "data.categories does not list."
                )
        seats.save(site, job, self.charter, label, judge)
        return Chamber(site, self.charter, label, judge, site.folder)


def asker(site: RoleContext, member: Member, query: Rows | None) -> None:
    job, channels, ledger = member.job, site.channels, bookkeeping.keeper(site, member.job)
    site.muster(lambda names: True)
    register = enrolment.Register(site, member.rows(query), exempt=channels.keys())
    register.enrol(channels)
    broadcast(channels.values(), Roll())
    known = dict(gather(channels, Classes))
    label = _agreed(job, known | {site.identity.name: member.classes()})
    truth = _truth(job, label, query) if query else None
    broadcast(channels.values(), agreed := Agreed(label.values, label.other))
    chamber, parts, started = member.seated(site, label), [], time.perf_counter()

    def greet(names: list[str]) -> None:
        register.enrol(names)
        broadcast((channels[name] for name in names), agreed)

    if query:
        site.emit(Began("Voting"))
        for step, (winners, voters) in enumerate(chamber.ask(query, greet), 1):
            parts.append(winners)
            ledger.enter("step", step, [Line(party=name) for name in voters])
            site.emit(Stepped(step, -started + (started := time.perf_counter()), len(voters)))
        winners, text = np.concatenate(parts), io.StringIO()
        spreadsheet.write(seats.table(member.charter, label, query, winners), text)
        Outputs(site.folder).write("predictions.csv", text.getvalue().encode())
        if truth is not None:
            accuracy = float((winners == truth).mean())
            site.emit(Scored(len(parts), {"accuracy": accuracy}, len(query), "test"))
        greet(site.muster(lambda names: True))
    else:
        chamber.convene(greet)
    present = [name for name in channels if channels[name].connected]
    if absent := sorted(channels.keys() - present):
        site.emit(Warned(f"The run ends without {listing(absent)}, which may have no seat."))
    ledger.close(len(parts), present, bookkeeping.model(site))
    bookkeeping.announce(site, ledger)


def other(site: RoleContext, member: Member) -> None:
    channel, ledger = site.channels[member.charter.asker], bookkeeping.copy(site, member.job)
    chamber: Chamber | None = None
    while not ledger.complete:
        with suppress(BrokenOff):
            request = channel.receive_any(enrolment.Enrol, Roll, Agreed, Post, *polling.REQUESTS)
            if isinstance(request, enrolment.Enrol):
                enrolment.answer(site, member.rows(), channel, request)
            elif isinstance(request, Roll):
                channel.send(member.classes())
            elif isinstance(request, Agreed):
                channel.require(len(request.values) > 1, "it has too few classes")
                channel.require(request.other in (None, *request.values), "its other is no class")
                label = Category(member.job.label, request.values, request.other)
                chamber = member.seated(site, label)
            elif isinstance(request, Post):
                ledger.answer(request)
            elif isinstance(request, Query) and member.drops():
                channel.break_off()
            else:
                channel.require(chamber, "it polls before the classes are agreed")
                assert chamber
                chamber.answer(request)
    bookkeeping.announce(site, ledger)


def _agreed(job: Vote, known: Mapping[str, Classes]) -> Category:
    """Parties that one data set was dealt to may each lack classes. For others that is a slip."""
    named = labels.union(one.values for one in known.values())
    counts = {
        len(one.values) + one.rare: name for name, one in known.items() if one.values or one.rare
    }
    if job.parties and counts and (len(counts) > 1 or len(named) > max(counts)):
        sets = {frozenset(map(value_key, one.values)): name for name, one in known.items()}
        some = dict.fromkeys([*counts.values(), *(sets[key] for key in sets if key)])
        told = "; ".join(f"{name} has {_told(known[name])}" for name in sorted(some)[:4])
        raise InputError(
            f"The parties disagree on the classes: {told}. Spell them alike, and if some parties "
            f"lack a class, list them all as data.categories.{job.label}."
        )
    if not (counts or job.data.declared(job.label)):
        raise InputError(f"No model names its classes. List them as data.categories.{job.label}.")
    if rare := max([0, *(count - len(named) for count in counts)]):
        label = labels.with_rare(job.data, job.label, named, rare)
    else:
        label = labels.label(job.data, job.label, named)
    assert isinstance(label, Category)
    return label


def _told(classes: Classes) -> str:
    return listing(classes.values) + (f" and {classes.rare} rarer" if classes.rare else "")


def _truth(job: Vote, label: Category, query: Rows) -> np.ndarray | None:
    if not job.is_scored(query):
        return None
    return Schema(job.data.task, [], None, label).targets(query)
