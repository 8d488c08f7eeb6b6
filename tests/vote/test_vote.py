from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import hanse
from hanse import InputError, RunError
from hanse.crypto.sealing import SealingKey
from hanse.jobs.vote import queries
from hanse.protocols.mpc import plurality, tunnel
from tests.federation import Federation
from tests.support import Transcript, clinics, patients, simulate

JOB = {"kind": "vote", "data": {"label": "sick"}}
CLASSES = ["p", "q", "r", "s", "t"]


@dataclass
class Column:
    """It votes as the query's column says."""

    at: int
    classes_ = CLASSES

    def predict(self, rows):
        return np.array(CLASSES)[rows[:, self.at].astype(int)]


def scripted(ballots, model=Column, voters=None, **keys):
    names = "abcdefg"[: voters or ballots.shape[1]]
    local = {"parties": {name: {"model": model(at)} for at, name in enumerate(names)}}
    job = {"kind": "vote", "data": {"task": "multiclass"}, "parties": {name: {} for name in names}}
    run = hanse.run(job, test=ballots, local=local, overrides=keys, quiet=True)
    answers = pd.read_csv(min(run.folder.glob("*/predictions.csv"))).prediction
    return run, np.searchsorted(CLASSES, answers)


@pytest.mark.parametrize(
    ("roles", "weights"),
    [
        ({}, [1, 1, 1, 1]),
        ({"asker": "b", "talliers": ["d", "a"], "weights": {"a": 3, "c": 2, "d": 0}}, [3, 1, 2, 0]),
        ({"weights": dict.fromkeys("abcd", 1000)}, [1000] * 4),
    ],
)
def test_the_answer_is_the_clear_plurality_for_every_set_of_ballots(roles, weights):
    ballots = np.stack(np.meshgrid(*[range(5)] * 4), axis=-1).reshape(-1, 4)
    expected = np.array([np.bincount(row, weights).argmax() for row in ballots])
    run, winners = scripted(ballots, vote=roles)
    np.testing.assert_array_equal(winners, expected)
    assert run.predict(ballots[::50])["prediction"].tolist() == [CLASSES[n] for n in expected[::50]]
    hanse.verify(run)


@dataclass
class Sure:
    """It reads its probabilities from the query, for classes in an order of its own."""

    at: int
    classes_ = ("r", "p", "q")

    def predict_proba(self, rows):
        return rows[:, 3 * self.at : 3 * self.at + 3][:, [2, 0, 1]]

    def predict(self, rows):
        return np.array(self.classes_)[self.predict_proba(rows).argmax(axis=1)]


@pytest.mark.parametrize("weights", [[1, 1, 1, 1], [2, 1, 1, 2], [1000, 1000, 999, 1]])
def test_a_tie_goes_to_the_most_confidence_and_confidence_never_outweighs_a_vote(weights):
    random = np.random.default_rng(0)
    levels = random.multinomial(255, random.dirichlet([0.7] * 3, (900, 4)))  # rows, voters, classes
    levels = levels[(np.diff(np.sort(levels)) > 0).all(axis=(1, 2))]
    votes = np.array([np.bincount(row, weights, 3) for row in levels.argmax(axis=2)])
    confidence = np.einsum("v,rvc->rc", weights, levels)
    expected = np.where(votes == votes.max(axis=1, keepdims=True), confidence, -1).argmax(axis=1)
    assert (expected != votes.argmax(axis=1)).any()
    assert (expected != confidence.argmax(axis=1)).any()
    roles = {"weights": dict(zip("abcd", weights, strict=True))}
    _, winners = scripted(levels.reshape(-1, 12) / 255, Sure, 4, vote=roles)
    np.testing.assert_array_equal(winners, expected)


def test_trained_models_give_the_same_answers_whichever_class_comes_first():
    data, query = clinics(4, rows=20), patients(400, 9)
    answers = [
        hanse.predict(simulate(data, {"data.positive": last}, JOB)[1], query)["prediction"]
        for last in ("yes", "no")
    ]
    assert (answers[0] != answers[1]).mean() < 0.005


def test_under_privacy_a_tie_favours_no_class_and_confidence_counts_for_nothing():
    sure_of_p, barely_q = [1, 0, 0], [0.49, 0.51, 0]
    rows = np.array([sure_of_p * 2 + barely_q * 2] * 2000)
    _, winners = scripted(rows, Sure, 4, privacy={"epsilon": 12_000, "answers": 2000})
    assert (winners == 0).mean() == pytest.approx((winners == 1).mean(), abs=0.12)


def test_voters_that_drop_out_are_left_out_down_to_the_minimum(monkeypatch):
    monkeypatch.setattr("hanse.jobs.vote.polling.MOST_ROWS", 10)
    ballots = np.random.default_rng(0).integers(0, 5, (60, 7))
    run, winners = scripted(ballots, simulate={"dropout": 0.2}, vote={"min_voters": 3})
    lines = pd.DataFrame(hanse.statement(run)).query("kind == 'step'")
    assert 18 <= len(lines) < 42
    for step, voted in lines.groupby("step").party:
        rows = slice(10 * step - 10, 10 * step)
        counted = ballots[rows, ["abcdefg".index(name) for name in voted]]
        assert winners[rows].tolist() == [np.bincount(row).argmax() for row in counted]
    with pytest.raises(RunError, match=r"did not vote, which leaves \d of the 7"):
        scripted(ballots, simulate={"dropout": 0.2}, vote={"min_voters": 7})


def test_each_role_gets_what_is_disclosed_and_only_voters_see_rows():
    query = patients(50, 9).assign(id=[f"ID-{n:05}" for n in range(50)], note="PRIVATE")
    data = {name: rows.assign(note="", id=range(len(rows))) for name, rows in clinics(4).items()}
    keys = {"data": {"label": "sick", "id": "id", "ignore": ["note"]}, "vote.weights.a": 0}
    summary, _ = simulate(data, keys, JOB, test={None: query}, tap=(transcript := Transcript()))
    asker, voter, tallier = (
        {message for fact in view["learns"] for message in fact["messages"]}
        for view in summary["disclosure"]["views"]
    )
    got = {
        name: {f["type"] for _, to, f in transcript if to == name} for name in summary["parties"]
    }
    assert (got["coordinator"] | {"BreakOff"}, got["c"], got["b"] | got["a"]) == (
        asker,
        voter,
        voter | tallier,
    )
    assert "Query" not in got["a"]
    assert list(transcript.of("Query")[0][2]["columns"]) == ["age", "dose", "ward"]
    assert not any(word in str(transcript) for word in ("ID-000", "PRIVATE"))
    assert summary["metrics"]["accuracy"] > 0.7


def test_an_asker_that_changes_what_it_passes_on_is_caught(monkeypatch):
    def relay(speaker, listener):
        turn = speaker.receive(tunnel.Passed)
        listener.send(tunnel.Passed(turn.sealed[::-1], turn.last))
        listener.receive(tunnel.Passed)

    monkeypatch.setattr(tunnel, "relay", relay)
    with pytest.raises(RunError, match="coordinator broke the protocol: it changed"):
        scripted(np.zeros((2, 3), int))


def test_no_ballot_is_sealed_to_a_key_that_the_asker_has_swapped(monkeypatch):
    convene = plurality.convene

    def swapped(*arguments):
        poll = convene(*arguments)
        own = plurality.Key(SealingKey.generate().public, poll.keys[0].signature)
        return plurality.Poll(poll.topic, (own, poll.keys[1]))

    monkeypatch.setattr(plurality, "convene", swapped)
    with pytest.raises(RunError, match=r"coordinator broke the protocol.*signature"):
        scripted(np.zeros((2, 3), int))


def test_a_tallier_does_not_count_too_few(monkeypatch):
    ask = plurality.ask
    monkeypatch.setattr(plurality, "ask", lambda t, r, p, all, n: ask(t, r, p, {"c": all["c"]}, n))
    with pytest.raises(RunError, match="too few ballots"):
        scripted(np.zeros((2, 3), int))


def test_noise_has_its_odds_and_the_budget_ends_the_answers():
    rows, epsilon = 6000, 1.0
    privacy = {"epsilon": epsilon * rows, "answers": rows}
    run, winners = scripted(np.zeros((rows, 3), int), privacy=privacy)
    each = max(epsilon, (2 * ((np.log(1e5) + rows) ** 0.5 - np.log(1e5) ** 0.5) ** 2 / rows) ** 0.5)
    draws = np.random.default_rng(0).exponential(2 / each, (2, 100_000, 5)).sum(axis=0)
    expected = ((draws + np.array([3, 0, 0, 0, 0])).argmax(axis=1) == 0).mean()
    assert (winners == 0).mean() == pytest.approx(expected, abs=0.035)
    assert run.summary["epsilon"] == pytest.approx(rows)
    (run.folder / "coordinator/answered.jsonl").unlink()  # the talliers keep count too
    with pytest.raises(InputError, match="0 of its 6,000 answers left"):
        run.predict(np.zeros((1, 3)))


@pytest.mark.slow
def test_a_pipeline_votes_beside_trained_models_over_the_network_and_one_may_be_away():
    data, query = clinics(4), patients(40, 9)
    encode = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    brought = make_pipeline(encode, LogisticRegression(max_iter=999))
    brought.fit(data["c"].drop(columns="sick"), data["c"].sick)
    local = {"parties": {"c": {"model": brought}}}
    table = JOB | {"vote": {"weights": {"c": 9}, "min_voters": 3}}
    run = Federation(table, data, wait=2)
    run.together(local=local)
    query.iloc[:, ::-1].to_csv("query.csv", index=False)

    def predict(name, *rows):
        own = {"job": run.job, "party": name, "key": f"{name}.key", "local": local}
        return run.pool.submit(hanse.predict, name, *rows, **own)

    others, answers = [predict(name) for name in "abc"], predict("coordinator", "query.csv")
    assert answers.result(30)["prediction"].tolist() == brought.predict(query).tolist()
    assert [one.result(30) for one in others] == [{}] * 3
    hanse.verify(*run.names, job=run.job)


def test_a_model_is_named_in_the_local_file_and_one_that_fails_abstains():
    Path("classifiers_here.py").write_text(
        "class M:\n  predict = lambda self, rows: ['maybe'] * len(rows)"
    )
    Path("local.toml").write_text('parties.c.model = "classifiers_here:M"')
    run = hanse.run(JOB, data=clinics(), test=patients(9), local="local.toml", quiet=True)
    assert "c cannot vote. Its model answers 'maybe'" in str(run.summary["warnings"])
    with pytest.raises(InputError, match="Name it again"):
        hanse.predict(run, patients(3))


def test_a_model_gets_truth_values_and_declared_text_as_such():
    rows = pd.DataFrame({"flag": [True, False] * 3, "ward": ["1", "1", "2", "2", "3a", "3a"]})
    model = make_pipeline(OneHotEncoder(), LogisticRegression(C=99)).fit(rows, list("ynnnyy"))
    job = JOB | {"parties": {name: {} for name in "abc"}}
    local = {"parties": {name: {"model": model} for name in "abc"}}
    run = hanse.run(job, local=local, overrides={"data.categorical": ["ward"]}, quiet=True)
    assert run.predict(rows[:4])["prediction"].tolist() == list("ynnn")


def test_under_privacy_a_failing_model_does_not_show_and_an_answer_is_paid_for_once():
    ballots, privacy = np.array([[0, 0, 0, 99]] * 40), {"epsilon": 1, "delta": 1e-6, "answers": 50}
    run, winners = scripted(ballots, privacy=privacy)
    assert [entry["parties"] for entry in run.history] == [4]
    assert run.predict(ballots)["prediction"].tolist() == [CLASSES[n] for n in winners]


def test_a_query_keeps_blanks_and_rows_that_are_all_blank():
    from hanse.data import sources
    from hanse.data.reading import Reading
    from hanse.net import wire

    frame = pd.DataFrame({"id": [1, 2, 3], "n": [1.5, None, 2], "t": ["x", None, "7"]})
    rows, _ = sources.read(frame, Reading(id="id"), "a")
    poll = plurality.Poll("", (plurality.Key(b"", b""),) * 2)
    opened = wire.decode(wire.encode(queries.Query.of(poll, rows)).whole, queries.Query).opened()
    np.testing.assert_equal(opened.numbers("n"), rows.numbers("n"))
    np.testing.assert_equal(opened.categories("t"), rows.categories("t"))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "disagree on the classes: b has 'no', 'yes'; c has 'N', 'Y'"),
        ({"data.categories.sick": ["no", "yes"]}, "is not among the classes"),
        ({"vote.talliers": ["a", "a"]}, "two different parties"),
        ({"vote": {"asker": "a", "talliers": ["a", "b"]}}, "not the asker"),
        ({"vote.asker": "z"}, "names 'z'"),
        ({"vote.min_voters": 4}, "needs 4 voters"),
        ({"data.task": "regression"}, "among classes"),
        ({"parties.b.test": "q.csv"}, "b is not vote.asker"),
        ({"parties.d": {}}, "set vote.weights.d = 0"),
    ],
)
def test_refusals(keys, said):
    data = clinics()
    data["c"]["sick"] = data["c"].sick.map({"yes": "Y", "no": "N"})
    with pytest.raises(InputError, match=said):
        simulate(data, keys, JOB)
