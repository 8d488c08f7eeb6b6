"""A member that has just trained on a model is sent the next one's proof without it."""

import msgspec
import numpy as np
import pytest

from hanse.jobs.horizontal.algorithms.fedavg import proofs
from hanse.jobs.horizontal.algorithms.fedavg.messages import Train
from hanse.jobs.horizontal.algorithms.fedavg.schedules import Synchronous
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
        proof = request.proof and msgspec.structs.replace(request.proof, previous=Model())
        return sums(schedule, msgspec.structs.replace(request, proof=proof), tail)

    monkeypatch.setattr(Synchronous, "sums", never_sending_it)
    run = played(None, SAMPLED | {"training.parties_per_round": parties_per_round})
    assert fault in str(run.caught) if fault else not run.caught
