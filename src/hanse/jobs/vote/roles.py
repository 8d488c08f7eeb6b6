"""A run of a vote: agree on the classes, train local models, and answer any first query."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.core.errors import InputError, listing
from hanse.data import limits, spreadsheet
from hanse.data.rows import Rows
from hanse.data.schema import Category, Schema
from hanse.data.text import value_key
from hanse.events import Began, Loaded, Scored, Stepped, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.vote import polling, voter_file
from hanse.jobs.vote.classifiers import Classifier, OwnClassifier, TrainedClassifier
from hanse.jobs.vote.polling import Poller
from hanse.jobs.vote.queries import Query
from hanse.jobs.vote.settings import Vote, VoteRules
from hanse.kind import RoleContext, Table
from hanse.ledger.entries import Line
from hanse.ledger.keeper import Keeper
from hanse.ledger.keeping import Post
from hanse.models.learner import Learner
from hanse.net.channel import BrokenOff, broadcast, gather
from hanse.net.wire import Message
from hanse.outputs import Outputs
from hanse.preparation import categories, cautions, columns, inspection, labels, withheld
from hanse.preparation.local_data import LocalData
from hanse.training.standalone import StandaloneTraining

Values = Annotated[list[str], msgspec.Meta(max_length=limits.CATEGORIES)]


class AskClasses(Message, frozen=True):
    """The request for the classes that a voter knows."""


class Classes(Message, frozen=True):
    """The classes that a voter knows, unless the job declares them."""

    values: Values
    rare: Annotated[int, msgspec.Meta(ge=0, le=limits.CATEGORIES)] = 0
    """The voter has this many more classes, each in too few rows to be named."""


class Agreed(Message, frozen=True):
    """The classes of the vote. `other` is the one that stands for any rare ones."""

    values: Values
    other: str | None


@dataclass(frozen=True)
class Voter:
    """This is what one party brings to a vote: rows to train on, a model, or neither."""

    job: Vote
    rules: VoteRules
    own: Rows | OwnClassifier | None
    learners: Callable[[Schema], Learner]
    drops: Callable[[], bool] = lambda: False
    left_out: int = 0
    """This many of its rows were left out, since the query has their ids."""

    def rows(self, query: Rows | None = None) -> list[Rows]:
        """Give the data that must not change during the run."""
        return [rows for rows in (self.own, query) if isinstance(rows, Rows)]

    def classes(self) -> Classes:
        """Give the classes that the party's rows or its model have."""
        job, own = self.job, self.own
        if isinstance(own, Rows):
            return Classes(*categories.common_classes(job.data, job.label, LocalData(own)))
        return Classes(own.classes if own and not job.data.declared(job.label) else [])

    def prepare(self, context: RoleContext, label: Category) -> Poller:
        """Train the party's model or check the one that it brings, and write its model file."""
        classifier: Classifier | None
        if isinstance(self.own, Rows):
            classifier = self._train(context, self.own, label)
        else:
            classifier = self.own
            if classifier:
                _check_classes(context.identity.name, classifier, label)
        voter_file.save(context, self.job, self.rules, label, classifier)
        return Poller(context, self.rules, label, classifier, context.folder)

    def _train(self, context: RoleContext, own: Rows, label: Category) -> TrainedClassifier:
        job = self.job
        rows = own.without(self.rules.unsent)
        schema = replace(columns.standardised(job.data, rows, not job.parties), label=label)
        context.emit(Loaded(len(own), 0, labels.counts(schema, own)))
        draft = Schema(job.data.task, [], None, labels.undecided(job.data, job.label))
        withheld.tell(context, LocalData(own), draft, schema)
        if left_out := inspection.row_numbers(job.data, rows, columns.candidates(job.data, rows)):
            context.emit(Warned(inspection.left_out_notice(left_out)))
        for caution in cautions.of_training(job.data, schema, LocalData(own, None, self.left_out)):
            context.emit(caution)
        context.emit(Began("Training its own model"))
        learner = self.learners(schema)
        weights = StandaloneTraining(job, schema, learner).from_scratch(schema.examples(own))
        return TrainedClassifier(schema, learner, weights)


def _check_classes(party: str, classifier: OwnClassifier, label: Category) -> None:
    """Refuse a party's own model if it knows a class that the vote does not have."""
    known = set(map(value_key, label.values))
    if strange := [name for name in classifier.classes if value_key(name) not in known]:
        raise InputError(
            f"The model of {party} knows {listing(strange)}, which data.categories does not list."
        )


def asker(context: RoleContext, voter: Voter, query: Rows | None) -> None:
    """Play the asker, which leads the run and keeps its ledger."""
    job, channels = voter.job, context.channels
    ledger = bookkeeping.keeper(context, job)
    context.muster(lambda names: True)
    register = enrolment.Register(context, voter.rows(query), exempt=channels.keys())
    register.enrol(channels)
    broadcast(channels.values(), AskClasses())
    known = dict(gather(channels, Classes))
    label = _agreed(job, known | {context.identity.name: voter.classes()})
    truth = _truth(job, label, query) if query else None
    agreed = Agreed(label.values, label.other)
    broadcast(channels.values(), agreed)
    poller = voter.prepare(context, label)
    polls = 0

    def greet(names: list[str]) -> None:
        register.enrol(names)
        broadcast((channels[name] for name in names), agreed)

    if query:
        winners, polls = _put_to_vote(context, poller, ledger, query, greet)
        _write_answers(context, voter_file.table(voter.rules, label, query, winners))
        if truth is not None:
            accuracy = float(np.average(winners == truth, weights=query.weights))
            context.emit(Scored(polls, {"accuracy": accuracy}, len(query), "test"))
        greet(context.muster(lambda names: True))
    else:
        poller.convene(greet)
    present = [name for name in channels if channels[name].connected]
    if absent := sorted(channels.keys() - present):
        context.emit(
            Warned(f"The run ends without {listing(absent)}, which may have no model file.")
        )
    ledger.close(polls, present, bookkeeping.model_hash(context))
    bookkeeping.announce(context, ledger)


def _put_to_vote(
    context: RoleContext,
    poller: Poller,
    ledger: Keeper,
    query: Rows,
    greet: Callable[[list[str]], None],
) -> tuple[Integers, int]:
    """Give each row's winning class, and the number of polls. Each poll is a step in the ledger."""
    context.emit(Began("Voting"))
    batches = []
    started = time.perf_counter()
    for step, (winners, voters) in enumerate(poller.ask(query, greet), 1):
        batches.append(winners)
        ledger.enter("step", step, [Line(party=name) for name in voters])
        now = time.perf_counter()
        context.emit(Stepped(step, now - started, len(voters)))
        started = now
    return np.concatenate(batches), len(batches)


def _write_answers(context: RoleContext, answers: Table) -> None:
    Outputs(context.folder).write("predictions.csv", spreadsheet.as_text(answers).encode())


def other(context: RoleContext, voter: Voter) -> None:
    """Play a party other than the asker, which may vote, tally, or both."""
    channel = context.channels[voter.rules.asker]
    ledger = bookkeeping.copy(context, voter.job)
    poller: Poller | None = None
    while not ledger.complete:
        with suppress(BrokenOff):
            request = channel.receive_any(
                enrolment.Enrol, AskClasses, Agreed, Post, *polling.REQUESTS
            )
            if isinstance(request, enrolment.Enrol):
                enrolment.answer(context, voter.rows(), channel, request)
            elif isinstance(request, AskClasses):
                channel.send(voter.classes())
            elif isinstance(request, Agreed):
                channel.require(len(request.values) > 1, "it has too few classes")
                channel.require(request.other in (None, *request.values), "its other is no class")
                label = Category(voter.job.label, request.values, request.other)
                poller = voter.prepare(context, label)
            elif isinstance(request, Post):
                ledger.answer(request)
            elif isinstance(request, Query) and voter.drops():
                channel.break_off()
            else:
                channel.require(poller, "it polls before the classes are agreed")
                assert poller
                poller.answer(request)
    bookkeeping.announce(context, ledger)


def _agreed(job: Vote, known: Mapping[str, Classes]) -> Category:
    """Give the vote's classes, from those that each party knows.

    Parties that one data set was dealt to may each lack some. Named parties that differ have most
    likely spelled a class in two ways, so they are refused.
    """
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
    """Describe a party's classes, for an error message."""
    return listing(classes.values) + (f" and {classes.rare} rarer" if classes.rare else "")


def _truth(job: Vote, label: Category, query: Rows) -> np.ndarray | None:
    """Give each query row's true class, if the query has labels."""
    if not job.is_scored(query):
        return None
    return Schema(job.data.task, [], None, label).targets(query)
