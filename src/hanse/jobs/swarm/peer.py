"""A peer from start to end. In each round it trains, averages with its neighbours, and signs.

It notes a turn on its disk before it sends or signs anything in it, and never takes one twice. So
no model is summed over two sets of peers, and no honest peer signs two versions.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil

import msgspec
import numpy as np

from hanse import evaluation
from hanse.core import seeds, storage
from hanse.core.errors import InputError, RunError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Began, Loaded, Misbehaved, Scored, Stepped, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.horizontal.algorithms.fedavg.messages import ADVICE
from hanse.jobs.horizontal.algorithms.fedavg.noisy_pipeline import PrivateRows
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.same_columns import noisy_categories
from hanse.jobs.same_columns.spending import Spending
from hanse.jobs.swarm import averaging, choosing, founding
from hanse.jobs.swarm.averaging import Averager, Call, Heard, Here, Hidden, Plain
from hanse.jobs.swarm.founding import Founded
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.neighbours import Neighbours, Note
from hanse.jobs.swarm.report import Concluded
from hanse.jobs.swarm.scribe import MOST_RECORDS, Gossip, Scribe
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import RoleContext
from hanse.ledger.shared import Claim, Turn
from hanse.models.learner import Learner, Weights
from hanse.net.channel import Absent
from hanse.preparation import cautions, hold_out, labels
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import OutOfRange
from hanse.simulation.faults import SimulatedFaults
from hanse.training import model_file
from hanse.training.global_model import Model
from hanse.training.parts import State

_FILE = "checkpoint.safetensors"
_LEDGER_BYTES = 2**25


class _Progress(storage.Stored, frozen=True, kw_only=True):
    turn: Turn
    trust: dict[str, float]
    behind: bool = False
    """Whether it has been away, and has taken no neighbour's model since."""


@dataclass(frozen=True)
class Part:
    """What a peer brings."""

    job: Swarm
    graph: Graph
    holding: LocalData
    learners: Callable[[Schema], Learner]
    script: SimulatedFaults
    away: Callable[[int], int | None]
    """In a simulation: for a round that it is to miss, the one in which it is back, or 0."""


def peer(site: RoleContext, part: Part) -> None:
    job, holding, founded = part.job.at_a_peer(), part.holding, Founded.load(site.folder)
    me = site.identity.name
    enrolment.alone(site, holding.parts)
    train, held_out = _divided(part.job, me, holding.train)

    def spending(schema: Schema) -> Spending | None:
        trained = LocalData(train, holding.test)
        return Spending(job, site, schema, trained, scored=False) if job.privacy else None

    if fresh := not founded:
        _await_all(site, part.job)
        site.emit(Began("Agreeing on the data"))
    else:
        site.muster(lambda names: len(names) >= max(part.job.masks(part.graph, me), 1))
    founded = founded or founding.found(site, job, part.graph, holding, spending)
    schema, learner = founded.census.schema, part.learners(founded.census.schema)
    account = spending(schema)
    if account and account.covers_categories:
        holding = noisy_categories.trainable(job.data, schema, holding, site.emit)
        part = replace(part, holding=holding)
        train, held_out = _divided(part.job, me, holding.train)
    site.emit(Loaded(len(holding.train), holding.test_rows, labels.counts(schema, holding.train)))
    labels.announce(schema, site.emit)
    for caution in cautions.of_training(job.data, schema, holding):
        site.emit(Warned(caution))
    if account:
        learner.check_private(True)
        recipe: RoundPipeline = PrivateRows(job, site, founded.census, learner, account)
    else:
        recipe = RoundPipeline(job, site, founded.census, learner)
    _Peer(site, part, founded, recipe, train, held_out, fresh).take_part()


class _Peer:
    def __init__(
        self,
        site: RoleContext,
        part: Part,
        founded: Founded,
        recipe: RoundPipeline,
        train: Rows,
        held_out: Rows | None,
        fresh: bool,
    ) -> None:
        job, schema, learner = part.job, founded.census.schema, recipe.learner
        self._site, self._part, self._job, self._recipe = site, part, job, recipe
        self._me, self._schema = site.identity.name, schema
        self._examples = part.script.poisoned(schema.examples(train), schema)
        self._scored = schema.examples(part.holding.test or train)
        self._spending = recipe.spending if isinstance(recipe, PrivateRows) else None
        paid_for = self._spending.account.plan.steps if self._spending else job.training.rounds
        self._rounds = min(job.training.rounds, paid_for)
        self._chooser = None
        if job.choice and held_out:
            self._chooser = choosing.Chooser(
                job.choice, schema.task, learner, schema.examples(held_out)
            )
        most = 4 * learner.sizes()[0] + 48 * learner.sizes()[1] + _LEDGER_BYTES
        kinds = Here, Call, Plain, Hidden, Gossip
        self._neighbours = Neighbours(
            site, kinds, most, fresh, job.network.rejoin, self._is_strange
        )
        self._averager = Averager(job, part.graph, self._me, founded.seeds)
        self._scribe = Scribe(site, founded.opening, founded.signer(), part.graph.hops)

        self._weights, self._state, self._lonely = learner.initial(), State(), 0
        self._turn, self._trust = (0, 0), dict.fromkeys(site.channels, 1.0)
        self._behind = False
        if (path := site.folder / _FILE).exists():
            progress, tensors = storage.read_tensors(path, _Progress)
            self._weights = Weights(tensors.pop("parameters"), tensors.pop("buffers"))
            self._state = tensors
            self._turn, self._trust = progress.turn, progress.trust
            self._behind = progress.behind
        elif len(self._scribe.chain.records) > 1:
            raise storage.Damaged(f"{path} is missing, and no peer may take a turn twice.")

    def take_part(self) -> None:
        site, neighbours, turn = self._site, self._neighbours, self._after(self._turn)
        site.emit(Began("Training", self._rounds, self._turn[0]))
        if attack := self._part.script.attack:
            site.emit(Misbehaved(attack.kind))
        if turn[1] > 1:
            _await(site, self._job, self._missed_the_closing())
        while True:
            if not turn[1] and (back := self._part.away(turn[0])) is not None:
                if not back:
                    return site.emit(Concluded({}, self._trust))
                neighbours.leave_until(turn := self._after((min(back, self._rounds + 1) - 1, 0)))
            elif not neighbours.begin(turn):
                return self._finish_alone()
            elif (later := self._take(turn)) is None:
                return None
            else:
                turn = later

    def _missed_the_closing(self) -> set[str]:
        """The neighbours that are not in the ledger's closing, or all if it has none."""
        last = self._scribe.chain.records[-1].entry
        signers = {claim.party for claim in last.claims} if last.kind == "closing" else set()
        return self._site.channels.keys() - signers

    def _take(self, turn: Turn) -> Turn | None:
        """Gives the turn to take next, unless this was the last."""
        neighbours, last, started = self._neighbours, self._turn[0], time.perf_counter()
        current = turn[0] <= last + 2  # after one round away, a model is still good
        if turn[1] and self._behind:
            current = False
        present = self._greet(current)
        if neighbours.among_strangers:
            return turn  # which it has not begun, so it can wait for a neighbour of its own run
        if (later := neighbours.latest()) > turn:
            return min(later, (self._rounds, max(later[1], 1)))

        start, loss, sent = self._weights, None, self._weights
        if trains := current and not turn[1]:
            sent, loss = self._train(turn[0])
        self._behind |= not current
        self._save(turn)
        called = self._averager.to_call(present) if not (turn[1] and current) else []
        calls = self._call(present, called)
        try:
            heard = self._averager.swap(neighbours, sent, called, calls)
        except OutOfRange as error:
            raise RunError(
                f"Round {turn[0]}: {self._me} cannot mask its model, since {error}. {ADVICE} If "
                "such weights are right, raise protection.range."
            ) from None
        heard = self._average(start if trains else None, heard, current)
        self._lonely += not (heard or turn[1])
        self._behind &= not heard
        if self._behind and turn[1] == 1 and neighbours.has_clock:
            raise RunError(
                f"{self._me} missed the last rounds, and too few neighbours had a model for it. "
                "Have its neighbours join again with --resume, and then it too."
            )
        if not (heard or current):
            back = f"{self._me} is back in round {turn[0]}, but too few neighbours had a model"
            self._site.emit(Warned(f"{back} for it. It keeps its own of round {last}."))
        if turn[1]:
            self._finish(turn)
            return None

        names = sorted(name for one in heard for name in one.names)
        self._enter(turn, Model(self._weights).digest(), names)
        if turn[0] % self._job.training.evaluate_every == 0 and turn[0] < self._rounds:
            self._score(turn[0])
        self._site.emit(Stepped(turn[0], time.perf_counter() - started, 1 + len(names), loss))
        return self._after(turn)

    def _greet(self, current: bool) -> dict[str, Here]:
        run, ledger = self._scribe.chain.hashes[0], self._scribe.chain.turn
        return self._neighbours.swap(Here, lambda at, _: Here(at, ledger, current, run))

    def _is_strange(self, note: Note) -> bool:
        return isinstance(note, Here) and note.run != self._scribe.chain.hashes[0]

    def _call(self, present: dict[str, Here], called: list[str]) -> dict[str, Call]:
        lacking = {name: self._scribe.after(here.ledger) for name, here in present.items()}
        calls = self._neighbours.swap(Call, lambda at, to: Call(at, called, lacking.get(to, [])))
        for call in calls.values():
            self._scribe.catch_up(call.records)
        return calls

    def _train(self, step: int) -> tuple[Weights, float | None]:
        """Gives the model that it sends, and its loss."""
        start, recipe = self._weights, self._recipe
        change, loss = recipe.change(Model(start), step, self._examples, {})
        if not np.isfinite(change.parameters).all():
            raise RunError(f"Training diverged at {self._me} in round {step}. {ADVICE}")
        if self._spending:
            self._spending.report(step, self._spending.account.epsilon())
        sent = self._part.script.sent(change, recipe, Model(start), step, self._state)
        buffers = start.buffers + change.buffers if len(change.buffers) else start.buffers
        self._weights = Weights(start.parameters + change.parameters, buffers)
        return Weights(start.parameters + sent.parameters, buffers), loss

    def _average(self, start: Weights | None, heard: list[Heard], current: bool) -> list[Heard]:
        """Gives those that it has taken. `start` is where any training of this turn began."""
        own, defence = self._weights, self._job.defence
        if self._chooser:
            heard = self._chooser.chosen(own, heard, self._trust)
        if defence and len(heard) < 2:
            heard = []  # of two models, no defence can tell which is poisoned
        mean, origin = averaging.mixed(own, heard, keeps_own=current), (start or own).parameters
        change = mean.parameters - origin
        if defence and heard:
            models = [own] * (current or len(heard) < 3) + [one.weights for one in heard]
            change = defence.centre(np.array([one.parameters for one in models]) - origin)
        if start:
            change = self._recipe.strategy.move(change, self._state)
        self._weights = Weights(origin + change, mean.buffers)
        return heard

    def _finish(self, turn: Turn) -> None:
        self._save(turn)
        self._conclude()
        for _ in range(self._job.training.rounds // MOST_RECORDS):
            self._call(self._greet(current=True), [])
        if not self._enter(turn, bookkeeping.model(self._site), []):
            advice = "Have them all join again with --resume."
            self._site.emit(
                Warned(f"The ledger has no closing, as too few peers signed one. {advice}")
            )

    def _finish_alone(self) -> None:
        if strangers := sorted(self._neighbours.strangers):
            raise InputError(
                f"{self._site.folder} is of another run than the folders of {listing(strangers)}. "
                "Resume with the right --out, or start every peer afresh with --force."
            )
        last = f"after round {self._turn[0]}. Go on with --resume when some are back"
        self._site.emit(Warned(f"{self._me} has no neighbour left, and ends {last}."))
        self._conclude()

    def _conclude(self) -> None:
        if self._lonely > max(self._rounds // 4, 1):
            alone = f"{self._me} took no neighbour's model in {self._lonely:,} rounds"
            self._site.emit(Warned(f"{alone}, so its own may be far from theirs."))
        tensors = self._recipe.learner.export(self._weights)
        model_file.save(self._site.folder, self._job, self._schema, self._turn[0], tensors)
        self._part.script.own_up(self._recipe, self._weights, self._examples)
        self._site.emit(Concluded(self._score(self._turn[0]), self._trust))

    def _enter(self, turn: Turn, model: str | None, averaged: list[str]) -> bool:
        spent = bookkeeping.privacy(self._spending.spent if self._spending else None)
        claim = Claim(party=self._me, model=model, averaged=averaged, spent=spent)
        return self._scribe.enter(self._neighbours, turn, claim)

    def _score(self, step: int) -> dict[str, float]:
        tally = evaluation.tally(self._schema, self._recipe.learner, self._weights, [self._scored])
        metrics = evaluation.score(self._schema, tally)
        self._site.emit(
            Scored(step, metrics, tally.rows, "test" if self._part.holding.test else "training")
        )
        return metrics

    def _after(self, turn: Turn) -> Turn:
        return (turn[0] + 1, 0) if turn[0] < self._rounds else (turn[0], turn[1] + 1)

    def _save(self, turn: Turn) -> None:
        self._turn, tensors = turn, self._state | msgspec.structs.asdict(self._weights)
        progress = _Progress(turn=turn, trust=self._trust, behind=self._behind)
        storage.write_tensors(self._site.folder / _FILE, progress, tensors)


def _divided(job: Swarm, name: str, rows: Rows) -> tuple[Rows, Rows | None]:
    """The rows to train on, and those to choose by."""
    if not job.choice:
        return rows, None
    count = min(ceil(job.choice.validation_fraction * len(rows)), choosing.MOST_ROWS)
    held = hold_out.draw(job.data, rows, count, seeds.generator(job.seed, "choice", name))
    if job.at_a_peer().splits_each:
        held = hold_out.draw_each(job.data, rows, job.choice.validation_fraction, ~job.seed)
    if not held.any():
        raise InputError(f"[choice] holds rows out, and {name} has only one row, or one id.")
    parts = hold_out.split(rows, held)
    assert parts.test
    return parts.train, parts.test.take(np.arange(min(len(parts.test), choosing.MOST_ROWS)))


def _await_all(site: RoleContext, job: Swarm) -> None:
    if absent := _await(site, job, set(site.channels)):
        late = f"{listing(absent)} did not come within {job.network.wait:g} s (network.wait)."
        raise Absent(absent[0], late)


def _await(site: RoleContext, job: Swarm, wanted: set[str]) -> list[str]:
    """Wait up to `network.wait` for some neighbours, and give those that have not come."""
    absent: list[str] = []
    for _ in range(ceil(job.network.wait / job.network.rejoin)):
        site.muster(wanted.issubset)
        if not (absent := sorted(name for name in wanted if not site.channels[name].connected)):
            break
    return absent
