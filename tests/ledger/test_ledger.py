import json
import shutil
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

import hanse
from hanse import InputError, RunError
from hanse.crypto import merkle
from hanse.crypto.identity import introduce
from hanse.ledger import rules
from hanse.ledger.entries import Line, PaymentBudget, Record
from hanse.ledger.keeper import Keeper
from tests.federation import Federation
from tests.support import CLEAR, clinics, job, lenders, linear, simulate, trees, under

PAID = job(
    incentives={"budget": 10, "prices": [1, 2]},
    data={"label": "sick", "test_fraction": 0.2},
    training={"rounds": 3, "parties_per_round": 2},
    protection={"kind": "none"},
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return simulate(clinics(), table=PAID, out=tmp_path_factory.mktemp("paid"))[1]


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished, "run"))


def lines(path):
    return Path(path).read_bytes().splitlines(keepends=True)


def fails(*places, at, **options):
    with pytest.raises(RunError, match=f"entry {at}:"):
        hanse.verify(*places, **options)


@given(st.lists(st.binary(max_size=3), min_size=1, max_size=20, unique=True))
def test_a_proof_holds_for_its_leaf_alone(leaves):
    tree = merkle.Tree(leaves)
    for at, leaf in enumerate(leaves):
        assert merkle.root(leaf, tree.proof(at)) == tree.root
        assert merkle.root(leaf + b"!", tree.proof(at)) != tree.root


@pytest.mark.parametrize("party", ["coordinator", "a"])
def test_any_edit_is_caught_at_its_entry(run, party):
    path, random = run / party / "ledger.jsonl", np.random.default_rng(0)
    whole = path.read_bytes()
    hanse.verify(path)
    for at in random.choice(len(whole), 150).tolist():
        other = b"0" if whole[at : at + 1] != b"0" else b"1"
        for edit in (other, b"", b" " + whole[at : at + 1]):
            path.write_bytes(whole[:at] + edit + whole[at + 1 :])
            fails(path, at=whole[:at].count(b"\n") + 1)


@pytest.mark.parametrize("party", ["coordinator", "a"])
def test_any_removal_reordering_or_truncation_is_caught_at_its_entry(run, party):
    path = run / party / "ledger.jsonl"
    entries = lines(path)
    assert len(entries) == 5
    for at, text in enumerate(entries):
        before, after = entries[:at], entries[at + 1 :]
        record = json.loads(text)
        bare, fewer = record | {"lines": [], "proof": []}, record | {"lines": record["lines"][1:]}
        cut = (msgspec.json.encode(one) + b"\n" for one in (bare, fewer) if one != record)
        edits = [before, before + after, *([*before, one, *after] for one in cut)]
        for edited in edits + [[*before, after[0], text, *after[1:]] for _ in after[:1]]:
            path.write_bytes(b"".join(edited))
            fails(run, at=at + 1)
        path.write_bytes(b"".join([*before, text, text, *after]))
        fails(run, at=at + 2)
    path.unlink()
    fails(run, at=1)


def test_the_other_valid_form_of_a_signature_is_an_edit(run):
    *before, last = lines(path := run / "a/ledger.jsonl")
    record = msgspec.json.decode(last, type=Record)
    mirrored = ec.SECP256R1().group_order - int.from_bytes(record.signature[32:])
    record = msgspec.structs.replace(
        record, signature=record.signature[:32] + mirrored.to_bytes(32)
    )
    path.write_bytes(b"".join([*before, rules.as_text(record)]))
    fails(path, at=5)


def test_a_run_taken_further_cannot_be_cut_back_and_copies_show_where_they_part(run):
    shutil.copytree(run, "fork")
    for folder in ("run", "fork"):
        simulate(clinics(), {"training.rounds": 4}, PAID, folder, resume=True)
        assert "8 entries" in hanse.verify(folder)
    with pytest.raises(RunError, match=r"diverge at entry 6: run/a/.*opening.*fork/b/"):
        hanse.verify("run/a", "fork/b")
    for path in run.glob("*/ledger.jsonl"):
        path.write_bytes(b"".join(lines(path)[:5]))
    with pytest.raises(
        RunError, match=r"(?s)entry 5: .*is not the model.*entry 6: the ledger does"
    ):
        hanse.verify(run)


def test_another_model_or_anothers_copy_or_other_pay_is_caught(run):
    summary = json.loads((run / "summary.json").read_text())
    summary["payments"]["c"] += 1
    (run / "summary.json").write_text(json.dumps(summary))
    shutil.copy(simulate(clinics())[1] / "a/model.safetensors", run / "a")
    shutil.copy(run / "c/ledger.jsonl", run / "b")
    with pytest.raises(RunError, match=r"(?s)is not the model.*the copy of c.*other pay for c"):
        hanse.verify(run)


def test_a_members_copy_has_no_line_of_another(run):
    records = list(map(json.loads, lines(run / "a/ledger.jsonl")))
    assert {line["party"] for record in records for line in record["lines"]} == {"a"}
    assert all(len(record["entry"]["parties"]) == 2 for record in records[1:-1])
    assert all(line["signature"] for record in records[1:] for line in record["lines"])
    with pytest.raises(InputError, match="no lines of 'b'"):
        hanse.statement(run / "a", party="b")


def test_with_the_job_a_ledger_signed_afresh_is_caught():
    run = Federation(job(), clinics(2))
    run.together()
    assert "All 3 copies agree" in hanse.verify(*run.names, job=run.job)
    forged = hanse.run(run.job, quiet=True)
    assert "Anyone could have made its keys" in hanse.verify(forged)
    fails(forged, at=1, job=run.job)
    fails("a", at=1, job=run.job, overrides={"seed": 1})

    Path("a.key").unlink(), Path("a.crt").unlink(), hanse.keygen("a")
    run.table["training"]["rounds"] = 5
    run.together(resume=True)
    assert "keys of its certificates" in hanse.verify(*run.names, job=run.job)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([("step", 1, 6), ("step", 1, 1)], "pays a twice"),
        ([("step", 1, 11)], "overspends the round"),
        ([("step", 1, -1)], "charges a"),
        ([("step", 1, 6), ("forfeit", 1, -7)], "what it was not owed"),
        ([("forfeit", 1, 0), ("step", 2, 1)], "a free rider"),
        ([("shares", 1, 21)], "overspends the budget"),
        ([("shares", 1, 0)], "the job has no budget"),
        ([("forfeit", 1, 0)], "the job does not look for"),
    ],
)
def test_sums_that_are_wrong_do_not_pass_however_they_are_signed(steps, said):
    identity = introduce(["keeper", "a"], bytes(32))["keeper"]
    payment_budget = PaymentBudget(step_budget=Decimal(10), run_budget=Decimal(20), forfeits=True)
    payment_budget = PaymentBudget() if "the job" in said else payment_budget
    keeper = Keeper(Path(), identity, {}, payment_budget)
    *sound, last = ((kind, n, [Line(party="a", pay=Decimal(pay))]) for kind, n, pay in steps)
    for entry in sound:
        keeper.enter(*entry)
    with pytest.raises(rules.Unsound, match=said):
        keeper.enter(*last)


def test_a_copy_that_has_lost_its_end_is_made_whole_in_several_posts(run, monkeypatch):
    monkeypatch.setattr("hanse.ledger.keeper._MAX_NAMES", 20)
    (run / "a/ledger.jsonl").unlink()
    (run / "b/ledger.jsonl").write_bytes((run / "b/ledger.jsonl").read_bytes()[:-700])
    simulate(clinics(), {"training.rounds": 4}, PAID, run, resume=True)
    assert "All 4 copies agree" in hanse.verify(run)


def test_a_member_refuses_a_keeper_that_has_rewritten_the_past(run):
    shutil.copy(
        simulate(clinics(), table=PAID)[1] / "coordinator/ledger.jsonl", run / "coordinator"
    )
    with pytest.raises(RunError, match="differs from what it has signed before"):
        simulate(clinics(), {"training.rounds": 4}, PAID, run, resume=True)


@pytest.mark.parametrize(
    ("table", "keys", "entries", "models"),
    [
        (job(), {"simulate.dropout": 0.3, "privacy.epsilon": 5}, 6, 4),
        (job(), under("paillier"), 6, 3),
        (job(), CLEAR | {"strategy.kind": "fedbuff"}, 6, 4),
        (job(model=None, training=None), {}, 2, 0),
        (trees(), CLEAR, 5, 3),
        (linear(epochs=2), CLEAR | {"coordinator": {}}, 4, 3),
        (trees() | {"model": None}, {}, 2, 0),
    ],
)
def test_every_run_has_one(table, keys, entries, models):
    data = lenders() if table["kind"] == "vertical" else clinics()
    summary, folder = simulate(data, keys, table)
    said = hanse.verify(folder)
    assert f"{entries} entries" in said
    assert (f"as it names them: {models}." if models else "No model file") in said
    assert "Not signed" not in said
    held = [json.loads(text)["entry"] for text in lines(min(folder.glob("*/ledger.jsonl")))]
    assert [len(e.get("parties", [])) for e in held[1:-1]] == [
        e["parties"] + ("coordinator" in keys) for e in summary["history"]
    ]
    assert float(held[-1].get("spent", {}).get("epsilon", 0)) == summary.get("epsilon", 0)
    assert all(a["previous"] != b["previous"] for a, b in pairwise(held[1:]))


@pytest.mark.parametrize("table", [trees(), linear()])
def test_a_vertical_job_shares_its_budget_by_the_gain(table):
    data = lenders(600)
    data["telecom"]["score"] = np.random.default_rng(0).normal(size=len(data["telecom"]))
    summary, folder = simulate(data, CLEAR | {"incentives.budget": 50}, table)
    found = summary["contribution"]
    assert list(found["parties"])[-1] == "telecom"
    for name, one in found["parties"].items():
        assert summary["payments"][name] == pytest.approx(50 * one["share"], abs=0.2)
    assert "owed 50.000000 in all" in hanse.verify(folder)
