"""Boosted trees across parties with the same columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit, softmax

import hanse
from benchmarks import horizontal_trees
from hanse import InputError, RunError
from hanse.core import storage
from hanse.jobs.horizontal.algorithms.trees import checkpoint
from hanse.jobs.horizontal.algorithms.trees.own_rows import WHOLE_ROW
from hanse.models.forest import Branch, NamedColumns, Threshold
from hanse.models.trees import Leaf
from hanse.training import forest_file
from tests.federation import Federation, until
from tests.serving.support import asked, same, served
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    flip,
    job,
    needs_shared_data,
    patients,
    simulate,
    slow,
    under,
)

MASKED = under("masked")


def trees(task="binary", label="sick", **model):
    model = {"kind": "trees", "trees": 2, "depth": 2, **model}
    return job(data={"label": label, "task": task}, model=model, training=None)


def forest(folder, party="coordinator"):
    return forest_file.read(Path(folder, party, "model.safetensors")).forest


def dealt(rows, parties=3):
    return {"abcde"[n]: rows.iloc[n::parties] for n in range(parties)}


def scored_patients(task, rows=1500):
    """Every value is common, so each has a bin of its own here and in XGBoost."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 6, (rows, 3)) * 1.0, columns=["age", "dose", "stay"])
    risk = table.age - 2 * (table.dose > 3) + table.stay / 3 + random.normal(size=rows)
    table.loc[(random.random(rows) < 0.3) & (risk > 3), "dose"] = np.nan
    labels = {"binary": (risk > 3) * 1, "multiclass": np.digitize(risk, [2, 4]), "regression": risk}
    return table.assign(y=labels[task], weight=random.choice([0.5, 1.5], rows))


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_trees_are_those_of_xgboost_on_the_pooled_rows(task):
    rows = scored_patients(task)
    keys = CLEAR | {"data.weight": "weight", "protection.min_rows": 1}
    summary, folder = simulate(dealt(rows), keys, trees(task, "y", trees=3))
    inputs, weights = rows[["age", "dose", "stay"]], rows.weight / rows.weight.mean()
    if task == "regression":
        objective = {"objective": "reg:squarederror"}
        start = np.average(rows.y, weights=weights)
    else:
        start = np.log(np.bincount(rows.y, weights))
        objective = {"objective": "multi:softprob", "num_class": 3}
    if task == "binary":
        objective, start = {"objective": "binary:logistic"}, np.diff(start)
    matrix = xgboost.DMatrix(
        inputs, rows.y, weight=weights, base_margin=np.tile(start, (len(rows), 1))
    )
    booster = xgboost.train(objective | {"max_depth": 2, "nthread": 1}, matrix, 3)
    theirs = booster.predict(matrix, output_margin=True)

    stored = forest_file.read(folder / "a/model.safetensors")
    columns = NamedColumns(len(rows), {n: inputs[n].to_numpy() for n in inputs}, {})
    answers = hanse.predict(folder, inputs)
    if task == "multiclass":
        ours = softmax(stored.forest.margins(columns), axis=1)
        np.testing.assert_allclose(ours, softmax(theirs, axis=1), atol=1e-3)
        assert (answers["prediction"] == theirs.argmax(axis=1)).all()
    elif task == "binary":
        np.testing.assert_allclose(answers["probability"], expit(theirs), atol=1e-3)
    else:
        np.testing.assert_allclose(answers["prediction"], theirs, atol=1e-3)
    gains = pd.Series(booster.get_score(importance_type="total_gain"))
    importance = {one["feature"]: one["gain"] for one in summary["importance"]}
    assert importance == pytest.approx((gains / gains.sum()).to_dict(), abs=2e-3)


def test_every_protection_and_split_gives_the_same_model_and_sends_what_is_disclosed():
    rows = patients(240).assign(trade=lambda rows: rows.age // 12 * 7 % 5)
    rows.loc[::9, "dose"] = np.nan
    found = []
    for parties, keys in ((3, {"protection.keeper": "b"}), (4, MASKED), (2, CLEAR)):
        transcript = Transcript()
        keys = keys | {"data.categorical": ["trade"]}
        summary, folder = simulate(dealt(rows, parties), keys, trees(), tap=transcript)
        found.append((forest(folder, "a"), summary["importance"], summary["metrics"]))
        for view, hub in zip(summary["disclosure"]["views"], (True, False), strict=True):
            received = {one["type"] for _, to, one in transcript if (to == "coordinator") == hub}
            disclosed = {message for fact in view["learns"] for message in fact["messages"]}
            assert received == disclosed - {"BreakOff"}
        # Masked words are uniform, so half of them are huge. Sums of gradients never are.
        sent = b"".join(fields["words"] for *_, fields in transcript.of("Addend"))
        huge = (np.abs(np.frombuffer(sent, "<i8")) > 2**62).mean()
        assert huge == (0 if parties == 2 else pytest.approx(0.5, abs=0.08))
        # Only with no keeper do the members' first words add up, to the number of rows.
        first = [np.frombuffer(one["words"], "<i8") for *_, one in transcript.of("Addend")]
        assert (np.sum(first[:parties], axis=0)[0] == 240 * WHOLE_ROW) == (parties != 3)
        on_shares = {sender for sender, *_ in transcript.of("Padded")}
        assert on_shares == ({"coordinator", "b"} if parties == 3 else set())
    assert found[0] == found[1] == found[2]
    assert found[0][2]["auc"] > 0.8


def test_categories_are_grouped_and_an_unseen_one_goes_with_the_missing():
    trade = np.tile(list("abcdef"), 60)
    rows = pd.DataFrame({"trade": trade, "sick": np.isin(trade, ["b", "e"])})
    _, folder = simulate(dealt(rows, 5), CLEAR, trees(trees=1, depth=1))
    ((root, _, _),) = forest(folder).trees
    assert (root.rule.right, root.rule.missing_left) == (["b", "e"], True)
    answers = hanse.predict(folder, pd.DataFrame({"trade": ["a", "new", None, "e"]}))
    assert answers["prediction"].tolist()[:3] == [answers["prediction"][0]] * 3
    assert answers["probability"][3] > answers["probability"][1] == answers["probability"][0]


@pytest.mark.parametrize("visits", [1, 3])
def test_no_leaf_holds_fewer_than_min_rows_people(visits):
    def smallest_leaf(min_rows):
        people = patients(150).assign(id=range(150))
        data = {name: pd.concat([some] * visits) for name, some in dealt(people).items()}
        keys = CLEAR | {"protection.min_rows": min_rows, "data.id": "id"}
        _, folder = simulate(data, keys, trees(trees=1, depth=6, min_child_weight=0))
        return np.unique(hanse.predict(folder, people)["probability"], return_counts=True)[1].min()

    assert smallest_leaf(1) < 5
    assert 5 <= smallest_leaf(5) < 10


def test_a_tree_of_under_min_rows_drawn_rows_says_nothing():
    _, folder = simulate(clinics(), CLEAR, trees(row_fraction=0.01))
    assert forest(folder).trees == [[Leaf(0)], [Leaf(0)]]


def edges_of(values, bins):
    rows = pd.DataFrame({"x": values, "sick": np.arange(len(values)) % 2})
    keys = CLEAR | {"data.as_given": True}
    _, folder = simulate(dealt(rows), keys, trees(trees=1, bins=bins))
    return checkpoint.begun(folder / "coordinator", print).outset.edges["x"].starts


def test_bins_are_near_the_quantiles_of_a_skewed_column_and_no_edge_is_a_rows_value():
    values = np.random.default_rng(0).lognormal(3, 2.5, 4000)
    starts = edges_of(values, 8)
    assert not np.isin(starts, values).any()
    shares = np.diff(np.searchsorted(np.sort(values), [0, *starts, np.inf])) / len(values)
    np.testing.assert_allclose(shares, 1 / 8, atol=0.035)


def test_a_rare_flag_gets_a_bin_unless_it_is_under_min_rows():
    assert edges_of((np.arange(3000) < 20) * 1.0, 4) == [1.0]
    assert edges_of((np.arange(3000) < 4) * 1.0, 4) == []


def test_sampling_and_early_stopping_keep_the_best_trees():
    model = {"trees": 30, "depth": 4, "learning_rate": 1, "early_stopping": 2}
    model |= {"column_fraction": 0.7, "gradient_sampling": {"top": 0.4, "rest": 0.3}}
    test = {"coordinator": patients(200, seed=9)}
    summary, folder = simulate(clinics(rows=100), CLEAR, trees(**model), test=test)
    losses = [entry["test_loss"] for entry in summary["history"]]
    assert len(forest(folder).trees) == summary["steps"] == np.argmin(losses) + 1 == len(losses) - 2
    chances = hanse.predict(folder, test["coordinator"])["probability"]
    right = np.where(test["coordinator"].sick == "yes", chances, 1 - chances)
    assert min(losses) == pytest.approx(-np.log(right).mean(), abs=1e-5)


def test_a_run_resumes_after_a_crash_or_damage_and_can_be_taken_further():
    table = trees(trees=3, row_fraction=0.8)
    _, whole = simulate(clinics(), MASKED, table, tap=(transcript := Transcript()))
    frames = len(transcript.of("Addend")) - 3  # A step takes nine, and the importance three.
    with pytest.raises(RunError, match="power"):
        simulate(
            clinics(),
            MASKED | {"model.trees": 2},
            table,
            "run",
            tap=crash_at(frames - 12, "Addend"),
        )
    assert len(checkpoint.steps(Path("run/coordinator"))) == 1
    simulate(clinics(), MASKED | {"model.trees": 2}, table, "run", resume=True)
    flip("run/coordinator/steps.jsonl", -20)
    summary, _ = simulate(clinics(), MASKED, table, "run", resume=True)
    assert forest("run", "b") == forest(whole)
    assert len(summary["history"]) == 3
    assert "All 4 copies agree" in hanse.verify("run")


def test_the_model_is_compared_reported_and_served():
    data = clinics(rows=100)
    keys = MASKED | {"data.test_fraction": 0.3}
    table = trees() | {"parties": {name: {} for name in data}}
    result = hanse.run(table, data=data, overrides=keys, compare=True, quiet=True)
    compared = result.summary["comparison"]
    assert compared["pooled"] == pytest.approx(result.summary["metrics"])
    assert compared["alone"].keys() == data.keys()
    assert compared["alone"]["a"] != compared["pooled"]
    assert "shares of the trees' gain" in hanse.report(result).read_text("utf-8")
    with served(result) as client:
        same(asked(client, data["a"][:5]), result.predict(data["a"][:5]))


def test_a_model_file_whose_tree_loops_is_refused():
    _, folder = simulate(clinics(), CLEAR, trees(trees=1))
    path = folder / "a/model.safetensors"
    stored = forest_file.read(path)
    stored.forest.trees[0][0] = Branch(Threshold("age", 1.0, True), 0)
    storage.write_tensors(path, stored, {})
    with pytest.raises(InputError, match="a tree is malformed"):
        forest_file.read(path)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"privacy.epsilon": 1}, r"\[privacy\] does not go with trees: .* no noise"),
        ({"training.rounds": 3}, r"\[training\] does not go with trees"),
        ({"strategy.kind": "fedprox"}, r"\[strategy\] does not go with trees"),
        ({"simulate.dropout": 0.1}, "every sum needs every member"),
        ({"model.local_trees": 1}, "no party has columns of its own"),
        ({"algorithm.kind": "fedavg"}, "cannot grow trees"),
        (under("paillier"), "Trees cannot run under paillier"),
        ({"protection.keeper": "p9"}, "protection.keeper 'p9' is not a member"),
        ({"model": {"kind": "linear"}, **under("shares")}, "only trees run on shares"),
        *(
            ({"kind": kind}, "model.kind cannot be 'trees'")
            for kind in ("swarm", "vote", "transfer")
        ),
    ],
)
def test_what_trees_cannot_do_is_refused_with_the_reason(keys, said):
    with pytest.raises(InputError, match=said):
        hanse.explain(trees() | {"parties": {f"p{n}": {} for n in range(4)}}, overrides=keys)


def test_shares_stay_the_default_when_another_key_of_the_protection_is_set():
    table = trees() | {"parties": {f"p{n}": {} for n in range(4)}}
    said = " ".join(hanse.explain(table, overrides={"protection.min_rows": 8}).split())
    assert "no histogram is opened" in said
    assert "each leaf of 8 rows or more" in said
    assert "sees the summed histograms" in " ".join(hanse.explain(table, overrides=MASKED).split())


@pytest.mark.parametrize(("keys", "leaks"), [slow({}, False), (MASKED, True)])
def test_histograms_show_who_is_in_the_data_unless_they_are_on_shares(keys, leaks):
    table = trees(trees=2, depth=3) | {"parties": {name: {} for name in "abc"}}
    random = np.random.default_rng(0)
    data = {
        name: rows.assign(**{f"x{n}": random.normal(size=len(rows)) for n in range(6)})
        for name, rows in clinics(rows=100).items()
    }
    audit = hanse.audit(table, data=data, overrides=keys, attacks=["histograms"], quiet=True)
    attack = audit.summary["attacks"]["histograms"]
    assert attack["leak"] == leaks
    assert attack["unprotected"]["leak"]
    assert attack["unprotected"]["auc"] > 0.9


@pytest.mark.slow
def test_over_a_network_a_cut_line_costs_nothing_but_time():
    data, table = clinics(), trees(trees=6)
    table["protection"] = {"min_parties": 3}
    _, simulated = simulate(data, CLEAR, trees(trees=6))
    with Federation(table, data) as run, run.relay() as relay:
        options = {"coordinator": {"local": relay.local}}
        futures = [run.join(name, **options.get(name, {})) for name in run.names]
        until(lambda: run.events("coordinator", "stepped"))
        relay.cut(0.5)
        for future in futures:
            future.result(120)
    assert len([one for one in run.events("b", "began") if one["activity"] == "Growing trees"]) > 1
    assert all(forest(name, name) == forest(simulated) for name in run.names)
    assert "All 4 copies agree" in hanse.verify(*run.names, job=run.job)


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize("name", ["adult", "bank_marketing", "california_housing"])
def test_default_trees_are_as_good_as_pooled_xgboost(name):
    pooled = horizontal_trees.xgboost_at_our_defaults
    ours, theirs = horizontal_trees.errors(name, 0, pooled, {"kind": "masked"})
    assert ours < 1.02 * theirs if name == "california_housing" else ours > theirs - 0.005
