"""A member that has just trained on a model is sent the next one's proof without it."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Condition
from types import SimpleNamespace
from unittest import mock

import msgspec
import numpy as np
import pytest

from hanse import RunError
from hanse.aggregation.aggregator import Aggregator, Ready
from hanse.aggregation.policy import SumPolicy
from hanse.aggregation.protections.clear import Clear
from hanse.aggregation.request import Sequel, SumRequest
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint, proofs
from hanse.jobs.horizontal.algorithms.fedavg.messages import Train
from hanse.jobs.horizontal.algorithms.fedavg.schedules import Synchronous
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import SumSpec, TooFew
from hanse.protocols.secure_aggregation.verification import tags
from hanse.runtime.inline import crowd
from hanse.training.global_model import Model
from tests.cheats import Played, played
from tests.support import weights

SAMPLED = {"training.parties_per_round": 4, "training.rounds": 4, "strategy.kind": "fedadam"}


@pytest.fixture
def sent_the_earlier_model(monkeypatch):
    """Whether each request with a proof had the earlier model, by its member and round."""
    found, see = {}, Played.see

    def watch(run, party, source, thing):
        if isinstance(thing, Train) and thing.proof and party != "coordinator":
            found[party, thing.step] = len(thing.proof.previous.weights.parameters) > 0
        see(run, party, source, thing)

    monkeypatch.setattr(Played, "see", watch)
    return found


def test_only_a_member_that_sat_the_last_round_out_is_sent_its_model(
    sent_the_earlier_model, monkeypatch
):
    run = played(None, SAMPLED)
    sat_out = {
        (party, step): (party, step - 1) not in run.updates
        for party, step in run.updates
        if step > 1
    }
    assert sent_the_earlier_model == sat_out
    assert set(sat_out.values()) == {True, False}

    monkeypatch.setattr(proofs, "_MOST_KEEPING", 0)
    with_none_kept = played(None, SAMPLED)
    assert all(sent_the_earlier_model.values())
    assert np.array_equal(weights(run.folder, "a"), weights(with_none_kept.folder, "a"))


@pytest.mark.parametrize(("parties_per_round", "fault"), [(4, "has left out the model"), (5, None)])
def test_a_coordinator_may_leave_out_only_a_model_that_the_member_has(
    parties_per_round, fault, monkeypatch
):
    sums = Synchronous.sums

    def never_sending_it(schedule, request, tail):
        proof = request.take_proof()
        proof = proof and msgspec.structs.replace(proof, previous=Model())
        return sums(schedule, request._replace(take_proof=lambda: proof), tail)

    monkeypatch.setattr(Synchronous, "sums", never_sending_it)
    run = played(None, SAMPLED | {"training.parties_per_round": parties_per_round})
    assert fault in str(run.caught) if fault else not run.caught


def test_an_inline_run_drops_no_member_that_keeps_a_model():
    assert proofs._MOST_KEEPING < crowd._MOST_KEPT


def test_a_retried_round_gets_its_proof_from_the_checkpoint(monkeypatch):
    expected = played(None, SAMPLED)
    with_proof, were_read = proofs.with_proof, []

    def as_on_a_second_attempt(pipeline, request, take_proof):
        first = take_proof()
        whole, sequel = with_proof(pipeline, request, take_proof)
        if first:
            were_read.append(whole.proof.receipt is not first.receipt)
        return whole, sequel

    monkeypatch.setattr(proofs, "with_proof", as_on_a_second_attempt)
    run = played(None, SAMPLED)
    assert not run.caught
    assert were_read == [True] * 3
    assert np.array_equal(weights(run.folder, "a"), weights(expected.folder, "a"))


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"junk")])
def test_a_checkpoint_that_is_lost_before_a_retry_stops_the_run_with_the_remedy(spoil, tmp_path):
    played(None, SAMPLED, out=tmp_path / "run")
    folder = tmp_path / "run/coordinator"
    checkpoints = checkpoint.Checkpoints(folder, step=4)
    assert checkpoints.take_proof()
    spoil(max(folder.glob("checkpoint-*")))
    with pytest.raises(RunError, match=r"during the run\. Start every party again with --resume"):
        checkpoints.take_proof()
    progress, _ = checkpoint.latest(folder, lambda event: None)
    assert progress.step == 3


def test_the_coordinator_lets_go_of_a_proof_that_it_has_sent(monkeypatch):
    sent, were_freed = [], []
    with_proof, decoded = proofs.with_proof, tags.decoded

    def sending(*arguments):
        whole, sequel = with_proof(*arguments)
        sent[:] = [weakref.ref(whole.proof.receipt.sections[0].vector)] if whole.proof else []
        return whole, sequel

    def opening(*arguments):
        were_freed.extend(vector() is None for vector in sent)
        sent.clear()
        return decoded(*arguments)

    def saving_at_once(writer, *arguments, save=checkpoint.Checkpoints.save):
        save(writer, *arguments)
        writer.close()
        writer._disk = ThreadPoolExecutor(1)

    monkeypatch.setattr(proofs, "with_proof", sending)
    monkeypatch.setattr(tags, "decoded", opening)
    monkeypatch.setattr(checkpoint.Checkpoints, "save", saving_at_once)
    played(None, SAMPLED)
    assert were_freed == [True] * 3


class Turn(Message, frozen=True):
    is_short: bool


class Rounds:
    """An aggregator of three members, whose sums go as a test says."""

    def __init__(self):
        self.returned = []
        self.channels = {name: mock.MagicMock(peer=name, bytes_sent=0) for name in "abc"}
        for channel in self.channels.values():
            channel.transport.configure_mock(deadline=None, news=Condition())
        context = SimpleNamespace(
            channels=self.channels, folder=Path(), guards_sweep=False, muster=self._muster
        )
        self.aggregator = Aggregator(SumPolicy(Clear()), context)
        self.aggregator.greet(Ready(), resumed=False)

    def _muster(self, enough):
        returned, self.returned = self.returned, []
        return returned

    def sum(self, request, sequel=None, topic="aside", invited="abc", delivered="abc"):
        def collect(members, spec, approve):
            approve(list(delivered))
            return SimpleNamespace(parties=list(delivered))

        with suppress(TooFew):
            spec = SumSpec(topic, 3, 3)
            self.aggregator.sum(
                SumRequest(
                    request, spec, lambda _: [*invited], collect, None, lambda: (request, sequel)
                )
            )

    def play(self, step, basis, **members):
        """Play a round, and give the members whose last request was the short one."""
        self.sum(Turn(False), Sequel(f"round {basis}", Turn(True)), f"round {step}", **members)
        last = {name: one.transport.put.call_args.args[0] for name, one in self.channels.items()}
        return "".join(name for name, frame in last.items() if frame.message == Turn(True))


def test_a_member_that_has_come_back_is_sent_the_model():
    rounds = Rounds()
    rounds.play(1, basis=0)
    rounds.returned = ["b"]
    assert rounds.play(2, basis=1) == "ac"
    assert rounds.play(3, basis=2) == "abc"


def test_a_member_whose_input_did_not_arrive_is_sent_the_model():
    rounds = Rounds()
    rounds.play(1, basis=0, delivered="ac")
    assert rounds.play(2, basis=1) == "ac"


def test_a_member_of_a_void_round_has_let_the_model_go():
    rounds = Rounds()
    rounds.play(1, basis=0)
    rounds.play(2, basis=1, invited="ab", delivered="a")
    assert rounds.play(3, basis=1) == "c"


def test_a_sum_of_something_else_leaves_members_their_model():
    rounds = Rounds()
    rounds.play(1, basis=0)
    rounds.sum(Ready())
    assert rounds.play(2, basis=1) == "abc"
