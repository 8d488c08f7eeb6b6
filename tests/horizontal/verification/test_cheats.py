import msgspec
import numpy as np
import pytest

import hanse
from hanse.aggregation.aggregator import Aggregator
from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.crypto.identity import introduce
from hanse.jobs.horizontal.algorithms.fedavg import cheats
from hanse.jobs.horizontal.algorithms.fedavg.coordinator import rounds
from hanse.jobs.horizontal.algorithms.fedavg.schedules import Synchronous
from hanse.protocols.secure_aggregation.verification import evidence
from hanse.protocols.secure_aggregation.verification.evidence import Accusation, Signed
from hanse.protocols.secure_aggregation.verification.journal import StoryJournal
from tests.cheats import CHEATS, played, succeeds_undefended
from tests.federation import Federation
from tests.support import clinics, job, simulate, slow, under

QUANTISED = {"compression.kind": "quantise"}
PRIVATE = {"privacy.epsilon": 50, "privacy.unit": "party"}
SAMPLED = {"training.parties_per_round": 4, "strategy.kind": "fedadam"}


def verdict(*places, **options):
    with pytest.raises(RunError) as raised:
        hanse.verify(*places, **options)
    return str(raised.value)


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_works_without_the_defences_and_is_caught_with_them(cheat):
    assert succeeds_undefended(cheat)
    run = played(cheat)
    assert str(run.caught).startswith("coordinator broke the protocol")
    assert not run.stolen
    assert not list(run.folder.glob("[a-e]/model.safetensors"))
    # Nothing is opened after the cheat: each member gave up shares once for each honest sum.
    after = run.transcript[[f["type"] for *_, f in run.transcript].index("Train") :]
    honest_sums = 1 if cheat in ("split_story", "craft_model") else 2
    assert sum(fields["type"] == "Shares" for *_, fields in after) == 5 * honest_sums
    is_proven = "Proven: the coordinator cheated" in verdict(run.folder)
    assert is_proven == (cheat in ("split_story", "repeat_round"))


@pytest.mark.parametrize(
    ("cheat", "keys", "parties"),
    [
        ("craft_model", SAMPLED, 5),
        *(slow(cheat, {}, 3) for cheat in CHEATS),
        *(slow(cheat, keys, 4) for cheat in CHEATS[::3] for keys in (QUANTISED, PRIVATE)),
        slow("alter_sum", under("threshold"), 4),
        slow("repeat_round", under("threshold"), 4),
        slow("repeat_round", under("paillier"), 4),
    ],
)
def test_it_is_caught_beside_other_parts_too(cheat, keys, parties):
    run = played(cheat, keys, parties)
    assert run.caught
    assert not run.stolen


def test_a_member_does_not_resume_with_a_coordinator_that_it_has_caught():
    run = played("repeat_round", parties=4)
    again = played("repeat_round", parties=4, out=run.folder, resume=True)
    assert "cannot go on" in str(again.caught)
    assert not again.transcript.of("Masked")
    assert not played(None, parties=4, out=run.folder, force=True).caught


def test_a_model_that_leaves_out_an_opened_round_is_refused(monkeypatch):
    """The same model would give the same update again, for a sum under a new round's name."""
    sums, first = Synchronous.sums, []

    def rolled_back(schedule, request, tail):
        first.append(request)
        return sums(schedule, first[0]._replace(step=request.step, take_proof=lambda: None), tail)

    monkeypatch.setattr(Synchronous, "sums", rolled_back)
    assert "leaves out round 1" in str(played(None, parties=3).caught)


def test_a_model_is_not_trained_on_again_under_an_earlier_rounds_name(monkeypatch):
    """The coordinator calls round 1 void, takes round 2, and then goes back for round 1."""
    sums = Synchronous.sums

    def out_of_turn(schedule, request, tail):
        sums(schedule, request._replace(step=request.step + 1), tail)
        schedule.aggregator = Aggregator(schedule.pipeline.job.sums, schedule.pipeline.context)
        monkeypatch.setattr(schedule.aggregator, "has_begun", lambda topic: False)
        return sums(schedule, request, tail)

    monkeypatch.setattr(Synchronous, "sums", out_of_turn)
    run = played(None, parties=3)
    assert "for round 1 the model that it had sent for round 2" in str(run.caught)


def test_a_first_model_that_the_seed_does_not_give_is_refused():
    with pytest.raises(RunError, match=r"coordinator broke.*first model"):
        played("craft_model", {"training.rounds": 1}, parties=3)


def test_a_model_that_travels_beside_its_proof_must_follow_from_it(monkeypatch):
    sums = Synchronous.sums

    def moved(schedule, request, tail):
        weights = request.model.weights
        weights = msgspec.structs.replace(weights, parameters=weights.parameters * np.float32(1.01))
        model = msgspec.structs.replace(request.model, weights=weights)
        return sums(schedule, request._replace(model=model), tail)

    monkeypatch.setattr(Synchronous, "sums", moved)
    assert "does not follow from the sum" in str(played(None, QUANTISED, parties=3).caught)


def test_a_member_cannot_make_up_a_proof_against_an_honest_coordinator():
    """It has true stories of other rounds and of another run, and can sign with keys of its own."""
    keys = {"simulate.dropout": 0.3, "training.rounds": 4}
    run, other = played(None, keys), played(None, {"training.rounds": 4})
    stories = [one for r in (run, other) for one in StoryJournal(r.folder / "a").signed.values()]
    assert len({one.claim.parties for one in stories}) > 1
    changed = msgspec.structs.replace(stories[0].claim, parties=b"\xc0")
    edited = msgspec.structs.replace(stories[0], text=evidence.text(changed))
    forger = introduce(["a", "coordinator"], b"job")
    own = forger["coordinator"].sign(edited.text)
    resigned = Signed.of(forger["a"], "coordinator", changed, own)
    evidence.accuse(forger["a"], run.folder / "a", "coordinator", "it cheated\nProven: it did")
    path = run.folder / "a" / evidence.FILE
    exhibits = [*stories, edited, resigned]
    finding = storage.read_record(path, Accusation).finding
    storage.write_record(path, Accusation(finding=finding, exhibits=exhibits))
    lines = verdict(run.folder).splitlines()
    assert "the members' word, and no proof" in lines[-1]
    assert not any(line.startswith("Proven") for line in lines)


@pytest.mark.slow
def test_over_a_network_every_party_names_the_coordinator_and_certificates_back_the_proof(
    monkeypatch,
):
    monkeypatch.setattr(rounds, "Synchronous", cheats.Cheating)  # `join` plays no fault.
    run = Federation(job(simulate={"coordinator": "repeat_round"}), clinics(4))
    for future in [run.join(name) for name in run.names]:
        with pytest.raises(RunError, match="coordinator broke the protocol"):
            future.result(120)
    accuser = next(path.parent for path in run.folder.glob("*/*/evidence.json"))
    assert "Proven: the coordinator cheated" in verdict(accuser, job=run.job)
    strangers = Federation(run.table, clinics(4), folder=run.folder / "others")
    assert "Nothing is proven" in verdict(accuser, job=strangers.job)


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (job(model=None, training=None), {}),
        (job(), under("none")),
        (job(), under("threshold")),
        (job(kind="swarm"), {}),
    ],
)
def test_a_cheat_that_cannot_be_played_is_refused(table, keys):
    with pytest.raises(InputError, match=r"simulate\.coordinator"):
        simulate(clinics(4), keys | {"simulate.coordinator": "split_story"}, table)


@pytest.mark.parametrize("keys", [{}, slow({"protection.verify": False})])
def test_an_audit_tries_each_cheat(keys):
    table = job(parties={name: {} for name in "abcd"})
    audit = hanse.audit(table, data=clinics(4), overrides=keys, attacks=["cheats"], quiet=True)
    attack = audit.summary["attacks"]["cheats"]
    unnoticed = [one["seen"].split()[-1] for one in attack["findings"] if one["leak"]]
    assert len(attack["findings"]) == 4
    assert unnoticed == (["alter_sum", "craft_model"] if keys else [])
    assert [one["leak"] for one in attack["unprotected"]["findings"]] == [True, True]
