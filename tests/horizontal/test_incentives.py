import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import hanse
from hanse import InputError, RunError
from hanse.jobs.horizontal.algorithms.fedavg.payments import accounts
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracts import ContractPipeline
from tests.federation import Federation
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    simulate,
    slow,
    under,
    weights,
)

TERMS = {"budget": 120, "prices": {"a": 1, "b": 2, "c": 4, "d": 9}}
CONTRACTS = job(incentives=TERMS, data={"label": "sick", "test_fraction": 0.2})
MEASURED = job(incentives={"kind": "contribution", "budget": 100}, protection={"kind": "none"})


def digits(parties):
    inputs, labels = load_digits(return_X_y=True)
    hands = np.array_split(np.random.default_rng(0).permutation(1500), parties)
    data = {f"p{n:02}": (inputs[at], labels[at]) for n, at in enumerate(hands)}
    return data, {None: (inputs[1500:], labels[1500:])}


def priced(**prices):
    return {"parties": {name: {"privacy_price": price} for name, price in prices.items()}}


@pytest.mark.parametrize(
    "keys",
    [CLEAR, {}, {"incentives.information": "complete"}, under("paillier"), under("threshold")],
)
def test_each_is_paid_its_contract_for_each_turn(keys):
    transcript = Transcript()
    summary, folder = simulate(clinics(4), keys, CONTRACTS, tap=transcript)
    assert [(one["theta"], one["members"]) for one in summary["contracts"]] == [
        (1, 1),
        (2, 1),
        (4, 1),
        (9, 1),
    ]
    lines = pd.DataFrame(hanse.statement(folder))
    for name, contract in zip("abcd", summary["contracts"], strict=True):
        own, rho = pd.DataFrame(hanse.statement(folder, party=name)), contract["rho"]
        assert own.equals(lines[lines.party == name].reset_index(drop=True))
        assert own.balance.tolist() == [Decimal(str(contract["pay"])) * n for n in (1, 2, 3, 4, 4)]
        assert summary["payments"][name] == float(own.balance[3])
        assert float(own.epsilon[3]) == pytest.approx(4 * rho + 4 * (rho * np.log(1e5)) ** 0.5)
    assert 479.9999 < lines.pay.sum() <= 480
    assert summary["epsilon"] == float(lines.epsilon.max())
    assert "within the budget" in hanse.verify(folder)
    disclosed = str(summary["disclosure"]["views"])
    assert all(f"'{fields['type']}'" in disclosed for *_, fields in transcript)


def test_an_update_has_the_noise_of_its_contract_whatever_the_seed():
    keys = CLEAR | {"model": {"kind": "mlp", "hidden": [900]}, "incentives.budget": 0.01}
    keys |= {
        "incentives.clip": 3,
        "training": {"rounds": 1, "learning_rate": 1e-3, "batch_size": 50},
    }
    transcript = Transcript()
    for _ in range(2):
        summary, _ = simulate(clinics(4), keys, CONTRACTS, tap=transcript)
    for name, rows, contract in zip("ad", (48, 50), summary["contracts"][::3], strict=True):
        sent = (f["vector"] for sender, _, f in transcript.of("Clear") if sender == name)
        first, second = (np.frombuffer(raw, "<f4") / 1e-3 for raw in sent if raw)
        assert first.var() == pytest.approx(2 * 3**2 / (contract["rho"] * rows**2), rel=0.1)
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@pytest.mark.parametrize("by", ["equal", "rho"])
def test_the_model_takes_the_mean_step(by):
    transcript, keys = Transcript(), {"incentives.weights": by, "training.rounds": 1}
    summary, folder = simulate(clinics(4), CLEAR | keys, CONTRACTS, tap=transcript)
    sent = {who: f["vector"] for who, _, f in transcript.of("Clear") if f["vector"]}
    rho = [one["rho"] if by == "rho" else 1 for one in summary["contracts"]]
    mean = np.average([np.frombuffer(sent[name], "<f4") for name in "abcd"], 0, rho)
    np.testing.assert_allclose(weights(folder), np.roll(mean, 1), atol=3e-5)


def test_who_stays_out_gets_no_model_and_no_pay():
    summary, folder = simulate(clinics(4), CLEAR | {"incentives.single": "median"}, CONTRACTS)
    assert summary["payments"] == {"a": 240, "b": 240, "c": 0, "d": 0, "coordinator": 0}
    assert sorted(path.parent.name for path in folder.glob("*/model.*")) == [
        "a",
        "b",
        "coordinator",
    ]
    hanse.verify(folder)
    with pytest.raises(RunError, match=r"2 of the 4 members are in.*need 3"):
        simulate(clinics(4), {"incentives.single": "median"}, CONTRACTS)


def test_the_budget_holds_when_members_are_cheaper_than_the_job_supposes():
    local = priced(b=0.5, c=0.5, d=0.5)
    run = hanse.run(CONTRACTS, data=clinics(4), overrides=CLEAR, local=local, quiet=True)
    fitting = int(120 // run.summary["contracts"][0]["pay"])
    assert [entry["parties"] for entry in run.history] == [fitting] * 4
    assert fitting < 4


def test_a_menu_that_nobody_signs():
    with pytest.raises(InputError, match="Nobody has signed"):
        hanse.run(CONTRACTS, data=clinics(4), local=priced(a=10, b=10, c=10, d=10), quiet=True)


def test_over_the_network_a_price_stays_at_home():
    run = Federation(CONTRACTS | {"protection": {"kind": "none"}}, clinics(4))
    with pytest.raises(InputError, match="privacy_price = NUMBER"):
        run.join("a").result()
    prices = {"a": 1.23456, "b": 3.45678, "c": 3.45678, "d": 98.7654}
    futures = {name: run.join(name, local=priced(**{name: prices[name]})) for name in prices}
    leader = run.join("coordinator").result(60).summary
    for name, place in (("a", 1), ("b", 2), ("d", None)):
        own = futures[name].result(60).summary
        pay = 0 if place is None else 4 * leader["contracts"][place]["pay"]
        assert own["payments"] == {name: pytest.approx(pay)}
        assert ("epsilon" in own) == bool(pay)
    assert leader["signers"] == 3
    assert not any(b"3.45678" in p.read_bytes() for p in Path("coordinator").rglob("*.*"))
    assert "keys of its certificates" in hanse.verify("coordinator", "a", "d", job=run.job)


@pytest.mark.parametrize("kind", ["Train", "Clear", "Post", "Countersigned"])
@pytest.mark.parametrize("frame", [slow(7), 17])
def test_a_resume_pays_nobody_twice(kind, frame):
    keys = CLEAR | {"training.rounds": 6}
    with pytest.raises(RunError, match="the power failed"):
        simulate(clinics(4), keys, CONTRACTS, "run", tap=crash_at(frame, kind))
    for path in sorted(Path("run/coordinator").glob("checkpoint-*"))[-1:]:
        path.unlink()
    summary, _ = simulate(clinics(4), keys, CONTRACTS, "run", resume=True)
    for name, contract in zip("abcd", summary["contracts"], strict=True):
        assert summary["payments"][name] == pytest.approx(6 * contract["pay"])
        assert len(Path("run", name, "privacy/spent.jsonl").read_text().splitlines()) == 6
    hanse.verify("run")


def test_a_member_does_not_sign_for_less_than_its_contract(monkeypatch):
    line = accounts.Line
    monkeypatch.setattr(accounts, "Line", lambda pay, **rest: line(pay=pay / 2, **rest))
    with pytest.raises(RunError, match=r"coordinator broke the protocol: its line.*is not true"):
        simulate(clinics(4), CLEAR, CONTRACTS)


@pytest.mark.parametrize("exact_up_to", [6, 0])
def test_values_add_up_to_the_gain_and_shuffled_labels_come_last(exact_up_to):
    data, test = clinics(4, 200), patients(500, 9)
    data["b"]["sick"] = np.random.default_rng(0).permutation(data["b"]["sick"])
    keys = {"incentives.exact_up_to": exact_up_to, "training.rounds": 2}
    simulate(data, keys, MEASURED, "run", {None: test})
    summary, _ = simulate(
        data, keys | {"training.rounds": 3}, MEASURED, "run", {None: test}, resume=True
    )
    found, final = summary["contribution"], hanse.predict("run", test)["probability"]
    assert found["gain"] == pytest.approx(np.log(2) - log_loss(test["sick"], final), abs=1e-6)
    assert list(found["parties"])[-1] == "b"
    assert all(bool(one["error"]) != bool(exact_up_to) for one in found["parties"].values())
    good = {name: max(one["value"], 0) for name, one in found["parties"].items()}
    for name, value in good.items():
        assert summary["payments"][name] == pytest.approx(
            100 * value / sum(good.values()), abs=2e-6
        )
    assert "owed 100.000000 in all" in hanse.verify("run")


@pytest.mark.parametrize("sends", ["zeros", "noise", "replay"])
@pytest.mark.parametrize(
    "terms", [{"budget": 100, "privacy_price": [1, 2], "clip": 5}, MEASURED["incentives"]]
)
def test_free_riders_are_shut_out_unpaid(sends, terms):
    (data, test), transcript = digits(6), Transcript()
    keys = {"data": {"task": "multiclass"}, "training": {"rounds": 8, "batch_size": 64}}
    keys |= {"incentives": terms, "simulate.attack": {"kind": "free_ride", "sends": sends}}
    summary, folder = simulate(data, keys, MEASURED, test=test, tap=transcript)
    (rider,) = (name for name, party in summary["parties"].items() if "attack" in party)
    assert list(summary["free_riders"]) == [rider]
    assert [name for name in data if not summary["payments"][name]] == [rider]
    models = Counter(to for _, to, fields in transcript if fields["type"] in ("Train", "Finish"))
    assert models[rider] == summary["free_riders"][rider]["step"] < 8
    assert not (folder / rider / "model.safetensors").exists()
    assert f"as free riders: '{rider}'" in hanse.verify(folder / rider)
    assert any(f"has taken {rider}" in warning for warning in summary["warnings"])


def test_a_crash_just_after_a_forfeit_resumes():
    (data, test), keys = digits(6), {"data": {"task": "multiclass"}, "training.rounds": 6}
    keys |= {"simulate.attack.kind": "free_ride", "incentives.exact_up_to": 0}
    with pytest.raises(RunError, match="the power failed"):
        simulate(data, keys, MEASURED, "run", test, crash_at(4 * 6 + 1, "Train"))
    Path("run/coordinator/checkpoint-0000000004.safetensors").unlink()
    summary, _ = simulate(data, keys, MEASURED, "run", test, resume=True)
    assert [entry["parties"] for entry in summary["history"]] == [6, 6, 6, 6, 5, 5]


def test_members_with_few_rows_are_not_accused_for_their_noise():
    (data, test), terms = digits(8), {"budget": 2000, "prices": [20], "clip": 3}
    data |= {name: tuple(part[:3] for part in data[name]) for name in ("p00", "p01")}
    keys = {"data": {"task": "multiclass"}, "training": {"rounds": 10, "batch_size": 128}}
    assert "free_riders" not in simulate(data, keys | {"incentives": terms}, MEASURED, test=test)[0]


def test_epsilon_counts_updates_that_were_lost():
    summary, folder = simulate(clinics(4), CLEAR | {"simulate.dropout": 0.4}, CONTRACTS)
    own, rho = hanse.statement(folder, party="a"), summary["contracts"][0]["rho"]
    assert len(own["step"]) < 5
    assert float(own["epsilon"][-1]) == pytest.approx(4 * rho + 4 * (rho * np.log(1e5)) ** 0.5)


@pytest.mark.parametrize("lost", ["pick", "spent"])
def test_a_connection_lost_at_the_menu_or_the_closing_is_waited_for(lost, monkeypatch):
    run = Federation(CONTRACTS | {"incentives": TERMS | {"information": "complete"}}, clinics(4))
    method, cuts = getattr(ContractPipeline, lost), []

    def cutting(pipeline, *arguments, **named):
        if not cuts and (
            lost == "pick" or (pipeline.context.folder / "model.safetensors").exists()
        ):
            cuts.append(lost), relay.cut()
        return method(pipeline, *arguments, **named)

    monkeypatch.setattr(ContractPipeline, lost, cutting)
    with run.relay() as relay:
        summary = run.together(local=relay.local)["coordinator"].summary
    assert (cuts[0], summary["signers"]) == (lost, 4)
    assert "All 5 copies agree" in hanse.verify(*run.names)


@pytest.mark.slow
def test_honest_members_are_not_accused_as_a_small_model_settles():
    data = clinics(4) | {"e": patients(3000, 7), "f": patients(9, 8).assign(sick="no")}
    keys = {"training": {"rounds": 150, "batch_size": 3000, "learning_rate": 3}}
    keys["incentives"] = {"kind": "contribution", "exact_up_to": 0, "permutations": 4}
    assert "free_riders" not in simulate(data, keys, MEASURED, test={None: patients(20)})[0]


@pytest.mark.as_shipped
def test_a_menu_needs_no_data():
    terms = {"budget": 20_000, "prices": [20, 40, 45, 100], "members": [30, 5, 40, 25]}
    plan = hanse.menu(job(simulate={"parties": 100}, incentives=terms), out="menu.html")
    assert [round(one["utility"], 2) for one in plan["groups"]] == [146.72, 89.78, 75.54, 0]
    assert plan["expected_cost"] == pytest.approx(4 * 20_000)
    assert Path("menu.html").read_text().count("<svg") == 3
    json.dumps(plan)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"incentives.budget": 0}, "incentives.budget cannot be 0"),
        ({"incentives.prices.a": -1}, "incentives.prices cannot be"),
        ({"incentives.prices": {"a": 1}}, "must name each of"),
        ({"incentives.privacy_price": [1, 2]}, "or else incentives.prices"),
        ({"incentives": {"budget": 1, "privacy_price": [0, 1]}}, "privacy_price cannot be"),
        ({"incentives": {"budget": 1, "prices": [1], "members": [3]}}, "come to 3"),
        ({"incentives.free_riders": True}, "free_riders .* each member's update on its own"),
        (
            {"incentives": {"kind": "contribution"}},
            "contribution.* each member's update on its own",
        ),
        (CLEAR | {"incentives": {"kind": "contribution"}}, "rows of the coordinator's"),
        ({"privacy.epsilon": 1}, "only noise is that of a contract"),
        ({"training.local_epochs": 1}, "one gradient from each member"),
        ({"data.test_fraction": 0}, "Give test rows"),
    ],
)
def test_refusals(keys, said):
    with pytest.raises(InputError, match=said):
        simulate(clinics(4), keys, CONTRACTS)
