"""A peer from start to end. In each round it trains, averages with its neighbours, and signs.

It notes a turn on its disk before it sends or signs anything in it, and never takes one twice. So
no model is summed over two sets of peers, and no honest peer signs two versions.

A turn is a pair of numbers. `(7, 0)` is round 7. If that is the last round, `(7, 1)` is the
closing, and `(7, 2)` is a second closing for the sake of a peer that missed the first.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import msgspec

from hanse.core import storage
from hanse.core.errors import InputError, RunError, listing
from hanse.data.schema import Schema
from hanse.events import Began, Loaded, Misbehaved, Stepped, Warned
from hanse.jobs import bookkeeping, enrolment
from hanse.jobs.same_columns import model_checks, noisy_categories
from hanse.jobs.same_columns.faults import SimulatedFaults
from hanse.jobs.same_columns.local_training import DIVERGENCE_ADVICE, DpSgdTraining, LocalTraining
from hanse.jobs.same_columns.spending import Spending
from hanse.jobs.swarm import choosing, founding
from hanse.jobs.swarm.averaging import Averager, Call, Here, Hidden, Plain, Received
from hanse.jobs.swarm.founding import Founding
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger import entering
from hanse.jobs.swarm.ledger.copy import MOST_RECORDS, LedgerCopy
from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage
from hanse.jobs.swarm.own_model import OwnModel
from hanse.jobs.swarm.report import Concluded
from hanse.jobs.swarm.settings import Swarm
from hanse.kind import RoleContext
from hanse.ledger.shared import Claim, Turn
from hanse.models.learner import Learner, Weights
from hanse.net.channel import Absent
from hanse.preparation import cautions, labels
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import ring
from hanse.protocols.secure_aggregation.sums import OutOfRange
from hanse.training.global_model import Model

_FILE = "checkpoint.safetensors"
_LEDGER_BYTES = 2**25  # This has room for the records that a neighbour is sent in one turn.


class _Progress(storage.Stored, frozen=True, kw_only=True):
    """This is the header of a peer's checkpoint, which holds its weights and strategy's state."""

    turn: Turn
    trust: dict[str, float]
    behind: bool = False
    """This says that the peer has been away, and has taken no neighbour's model since."""


@dataclass(frozen=True)
class Setup:
    """This is all that one peer needs to take part: its job, its data and any simulated faults."""

    job: Swarm
    graph: Graph
    data: LocalData
    learners: Callable[[Schema], Learner]
    faults: SimulatedFaults
    absence: Callable[[int], int | None]
    """For a round that a simulated peer is to miss, this gives the one that it is back in, or 0."""


def take_part(context: RoleContext, setup: Setup) -> None:
    """Play one peer: found the swarm unless it has been founded, and then take the rounds."""
    job, data, me = setup.job, setup.data, context.identity.name
    founded = Founding.load(context.folder)
    is_new = not founded
    enrolment.alone(context, data.parts)
    train, held_out = choosing.split(job, me, data.train)

    def open_budget(schema: Schema) -> Spending | None:
        if not job.privacy:
            return None
        return Spending(job, context, schema, LocalData(train, data.test), scored=False)

    if founded:
        fewest = max(job.fewest_masked(setup.graph, me), 1)
        context.muster(lambda names: len(names) >= fewest)
    else:
        _await_all(context, job)
        context.emit(Began("Agreeing on the data"))
        founded = founding.found(context, job, setup.graph, data, open_budget)
    schema = founded.statistics.schema
    learner = setup.learners(schema)
    if not schema.image:
        model_checks.check_takes_tables(job)
    spending = open_budget(schema)
    if spending and spending.covers_categories:
        data = noisy_categories.trainable(job.data, schema, data, context.emit)
        train, held_out = choosing.split(job, me, data.train)
    context.emit(Loaded(len(data.train), data.test_rows, labels.counts(schema, data.train)))
    labels.announce(schema, context.emit)
    for caution in cautions.of_training(job.data, schema, data):
        context.emit(caution)

    training = LocalTraining(job, context, founded.statistics, learner)
    if spending:
        learner.check_private(True)
        training = DpSgdTraining(job, context, founded.statistics, learner, spending)
    model = OwnModel(job, training, schema, LocalData(train, data.test), held_out, setup.faults)
    _Peer(context, setup, founded, model, is_new).take_part()


class _Peer:
    """Takes one peer's turns, in step with its neighbours."""

    def __init__(
        self, context: RoleContext, setup: Setup, founded: Founding, model: OwnModel, is_new: bool
    ) -> None:
        job = setup.job
        self._setup = setup
        self._job = job
        self._context = context
        self._me = context.identity.name
        self._model = model
        affordable = model.spending.account.plan.steps if model.spending else job.training.rounds
        self._rounds = min(job.training.rounds, affordable)

        parameters, buffers = len(model.weights.parameters), len(model.weights.buffers)
        most_bytes = 4 * parameters + ring.SLOT_BYTES * buffers + _LEDGER_BYTES
        kinds = Here, Call, Plain, Hidden, *entering.MESSAGES
        self._neighbours = Neighbours(
            context, kinds, most_bytes, is_new, job.network.rejoin, self._is_strange
        )
        self._averager = Averager(job, setup.graph, self._me, founded.seeds)
        self._ledger = LedgerCopy(context, founded.opening)
        self._signer = entering.Signer(context, self._ledger, founded.signer(), setup.graph)
        self._ledgers: dict[str, Turn] = {}
        """At the last greeting, the peer and its neighbours said that their ledgers end here."""

        self._turn = (0, 0)
        self._behind = False
        self._lonely_rounds = 0
        self._restore()

    def _restore(self) -> None:
        """Go on from the peer's checkpoint, if it has one."""
        path = self._context.folder / _FILE
        if path.exists():
            progress, tensors = storage.read_tensors(path, _Progress)
            self._model.weights = Weights(tensors.pop("parameters"), tensors.pop("buffers"))
            self._model.state = tensors
            self._turn = progress.turn
            self._model.trust = progress.trust
            self._behind = progress.behind
        elif len(self._ledger) > 1:
            raise storage.Damaged(f"{path} is missing, and no peer may take a turn twice.")

    def take_part(self) -> None:
        """Take turn after turn, until the ledger is closed or no neighbour is left."""
        context, neighbours = self._context, self._neighbours
        context.emit(Began("Training", self._rounds, self._turn[0]))
        if attack := self._setup.faults.attack:
            context.emit(Misbehaved(attack.kind))
        turn: Turn | None = self._after(self._turn)
        if turn and turn[1] > 1:  # The run has ended, and is being closed again.
            _await(context, self._job, self._missed_the_closing())
        while turn:
            step, closing = turn
            back = None if closing else self._setup.absence(step)
            if back == 0:  # The simulation stops this peer for good.
                context.emit(Concluded({}, self._model.trust))
                return
            if back:
                turn = self._after((min(back, self._rounds + 1) - 1, 0))
                neighbours.leave_until(turn)
            elif neighbours.begin(turn):
                turn = self._take(turn)
            else:
                self._finish_alone()
                return

    def _missed_the_closing(self) -> set[str]:
        """Give the neighbours that are not in the ledger's closing, or all if it has none."""
        is_closed = self._ledger.turn[1] > 0
        signers = set(self._ledger.members if is_closed else ())
        return self._context.channels.keys() - signers

    def _take(self, turn: Turn) -> Turn | None:
        """Take a turn, and give the one to take next, unless this was the last."""
        started = time.perf_counter()
        step, closing = turn
        neighbours = self._neighbours
        last_step = self._turn[0]
        # After one round away, a model is still good.
        current = step <= last_step + 2 and not (closing and self._behind)
        present = self._greet(current)
        if neighbours.among_strangers:
            return turn  # It has not begun the turn, so it can wait for a neighbour of its own run.
        later = neighbours.latest()
        if later > turn:  # The neighbours have gone on, so skip ahead, at most to the closing.
            return min(later, (self._rounds, max(later[1], 1)))

        trains = current and not closing
        start = self._model.weights if trains else None
        sent, loss = self._model.train(step) if trains else (self._model.weights, None)
        self._behind |= not current
        self._save(turn)
        called = [] if closing and current else self._averager.to_call(present)
        offered = self._exchange(step, sent, present, called)
        received = self._model.average(start, offered, current)
        if received:
            self._behind = False
        else:
            self._note_no_model(turn, last_step, current)
        if closing:
            self._finish(turn)
            return None

        names = sorted(name for model in received for name in model.names)
        self._enter(turn, Model(self._model.weights).digest(), names)
        if step % self._job.training.evaluate_every == 0 and step < self._rounds:
            self._model.score(step)
        self._context.emit(Stepped(step, time.perf_counter() - started, 1 + len(names), loss))
        return self._after(turn)

    def _exchange(
        self, step: int, own: Weights, present: dict[str, Here], called: list[str]
    ) -> list[Received]:
        """Take steps 2 and 3 of `averaging`, and give the models that have come."""
        calls = self._call(present, called)
        try:
            return self._averager.exchange(self._neighbours, own, called, calls)
        except OutOfRange as error:
            raise RunError(
                f"Round {step}: {self._me} cannot mask its model, since {error}. "
                f"{DIVERGENCE_ADVICE} If such weights are right, raise protection.range."
            ) from None

    def _note_no_model(self, turn: Turn, last_step: int, current: bool) -> None:
        """Count a round in which no neighbour's model was taken. A stale peer warns, or stops."""
        step, closing = turn
        if not closing:
            self._lonely_rounds += 1
        if self._behind and closing == 1 and self._neighbours.has_clock:
            raise RunError(
                f"{self._me} missed the last rounds, and too few neighbours had a model for it. "
                "Have its neighbours join again with --resume, and then it too."
            )
        if not current:
            back = f"{self._me} is back in round {step}, but too few neighbours had a model"
            self._context.emit(Warned(f"{back} for it. It keeps its own of round {last_step}."))

    def _greet(self, current: bool) -> dict[str, Here]:
        """Take step 1 of `averaging`, and give the neighbours that are there."""
        run, ledger = self._ledger.run, self._ledger.turn
        present = self._neighbours.exchange(Here, lambda at, _: Here(at, ledger, current, run))
        self._ledgers = {self._me: ledger} | {name: here.ledger for name, here in present.items()}
        return present

    def _is_strange(self, message: PhaseMessage) -> bool:
        return isinstance(message, Here) and message.run != self._ledger.run

    def _call(self, present: dict[str, Here], called: list[str]) -> dict[str, Call]:
        """Take step 2 of `averaging`. The calls also carry any records that a ledger lacks."""
        lacking = {name: self._ledger.after(here.ledger) for name, here in present.items()}
        calls = self._neighbours.exchange(
            Call, lambda at, to: Call(at, called, lacking.get(to, []))
        )
        for call in calls.values():
            self._ledger.catch_up(call.records)
        return calls

    def _finish(self, turn: Turn) -> None:
        """Write the model file, and sign the ledger's closing."""
        self._save(turn)
        self._conclude()
        # A neighbour may lack more records than one call carries, so call until it can have all.
        for _ in range(self._job.training.rounds // MOST_RECORDS):
            self._call(self._greet(current=True), [])
        if not self._enter(turn, bookkeeping.model_hash(self._context), []):
            advice = "Have them all join again with --resume."
            self._context.emit(
                Warned(f"The ledger has no closing, as too few peers signed one. {advice}")
            )

    def _finish_alone(self) -> None:
        """End with the model as it is, since no neighbour of this run is left."""
        if strangers := sorted(self._neighbours.strangers):
            raise InputError(
                f"{self._context.folder} is of another run than the folders of "
                f"{listing(strangers)}. Resume with the right --out, or start every peer afresh "
                "with --force."
            )
        last = f"after round {self._turn[0]}. Go on with --resume when some are back"
        self._context.emit(Warned(f"{self._me} has no neighbour left, and ends {last}."))
        self._conclude()

    def _conclude(self) -> None:
        """Write the model file, and emit the final scores."""
        if self._lonely_rounds > max(self._rounds // 4, 1):
            alone = f"{self._me} took no neighbour's model in {self._lonely_rounds:,} rounds"
            self._context.emit(Warned(f"{alone}, so its own may be far from theirs."))
        self._model.write(self._turn[0])
        self._context.emit(Concluded(self._model.score(self._turn[0]), self._model.trust))

    def _enter(self, turn: Turn, model: str | None, averaged: list[str]) -> bool:
        """Claim the model's hash in the ledger, and say whether a quorum signed the entry."""
        spending = self._model.spending
        spent = bookkeeping.privacy_spent(spending.spent if spending else None)
        claim = Claim(party=self._me, model=model, averaged=tuple(averaged), spent=spent)
        return self._signer.enter(self._neighbours, turn, claim, self._ledgers)

    def _after(self, turn: Turn) -> Turn:
        """Give the next turn, which is the next round, or after the last round the next closing."""
        return (turn[0] + 1, 0) if turn[0] < self._rounds else (turn[0], turn[1] + 1)

    def _save(self, turn: Turn) -> None:
        self._turn = turn
        tensors = self._model.state | msgspec.structs.asdict(self._model.weights)
        progress = _Progress(turn=turn, trust=self._model.trust, behind=self._behind)
        storage.write_tensors(self._context.folder / _FILE, progress, tensors)


def _await_all(context: RoleContext, job: Swarm) -> None:
    if absent := _await(context, job, set(context.channels)):
        late = f"{listing(absent)} did not come within {job.network.wait:g} s (network.wait)."
        raise Absent(absent[0], late)


def _await(context: RoleContext, job: Swarm, wanted: set[str]) -> list[str]:
    """Wait up to `network.wait` for some neighbours, and give those that have not come."""
    absent: list[str] = []
    for _ in range(ceil(job.network.wait / job.network.rejoin)):
        context.muster(wanted.issubset)
        absent = sorted(name for name in wanted if not context.channels[name].connected)
        if not absent:
            break
    return absent
