"""The label holder has several rows for an id, and the others one."""

from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import hanse
from hanse import InputError
from tests.serving.support import asked, same, served
from tests.support import (
    CLEAR,
    LATTICE,
    ROOT,
    Transcript,
    linear,
    needs_shared_data,
    simulate,
    slow,
    trees,
)

PEOPLE = 120


def shop(counts, seed=0):
    """Give a bank with so many loans for each person, and two others with a row for each."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(random.integers(9, size=(PEOPLE, 2)), columns=["debt", "age"])
    people["id"] = [f"p{n:03}" for n in range(PEOPLE)]
    loans = people.loc[people.index.repeat(counts)].sample(frac=1, random_state=seed)
    loans["income"] = random.integers(9, size=len(loans))
    loans["risk"] = loans.debt - loans.age / 2 - loans.income + random.normal(size=len(loans))
    loans = loans.assign(late=loans.risk > -2, band=0)
    parts = {"bureau": people[["id", "debt"]], "telecom": people[["id", "age"]]}
    return {"bank": loans.drop(columns=["debt", "age"]), **parts}, loans


COUNTS = np.random.default_rng(1).geometric(0.4, PEOPLE)
DATA, JOINED = shop(COUNTS)


@pytest.mark.usefixtures("unrounded")
def test_regression_on_shares_equals_the_pooled_join_in_training_prediction_and_serving():
    summary, folder = simulate(DATA, table=linear("regression"), compare=True)
    assert (summary["aligned_rows"], summary["aligned_ids"]) == (COUNTS.sum(), PEOPLE)
    inputs = JOINED[["debt", "age", "income"]]
    expected = LinearRegression().fit(inputs, JOINED.risk).predict(inputs)
    found = hanse.predict(folder, DATA)
    assert found["id"].tolist() == JOINED.id.tolist()
    np.testing.assert_allclose(found["prediction"], expected, atol=0.02)
    assert summary["metrics"] == pytest.approx(summary["comparison"]["pooled"], rel=1e-3)
    with served(folder, {name: DATA[name] for name in ("bureau", "telecom")}) as client:
        same(
            asked(client, DATA["bank"][["id", "income"]][:40]),
            {k: v[:40] for k, v in found.items()},
        )


@pytest.mark.parametrize("keys", [CLEAR, slow({})], ids=["twin", "shares"])
def test_trees_equal_those_of_the_table_with_a_row_for_each_loan(keys):
    loans = JOINED.assign(id=[f"loan{n:04}" for n in range(len(JOINED))])
    flat = {name: loans[rows.columns] for name, rows in DATA.items()}
    (summary, folder), (expected, other) = (
        simulate(DATA, keys, trees()),
        simulate(flat, CLEAR, trees()),
    )
    assert summary["metrics"] == expected["metrics"]
    ours, theirs = hanse.predict(folder, DATA), hanse.predict(other, flat)
    assert np.array_equal(ours["probability"], theirs["probability"])
    lacking = hanse.predict(folder, DATA | {"telecom": DATA["telecom"][1:]})
    assert np.array_equal(lacking["note"] != "", JOINED.id == "p000")


@pytest.mark.parametrize("table", [slow(linear("regression", epochs=1)), trees(trees=1, depth=1)])
def test_a_partner_is_sent_the_same_whoever_has_the_rows(table):
    def seen_by_bureau(counts):
        data = shop(counts)[0]
        # With no column at the bank, the bureau owns every split, whatever the labels are.
        data = {"bank": data["bank"].drop(columns="income"), "bureau": data["bureau"]}
        simulate(data, table=table, tap=(transcript := Transcript()))
        told = [fields for _, to, fields in transcript if to == "bureau"]
        in_the_clear = [one for one in told if one["type"] in ("Size", "JoinedRows")]
        return in_the_clear, [(one["type"], len(one.get("words", ""))) for one in told]

    assert seen_by_bureau(COUNTS) == seen_by_bureau(COUNTS[::-1])


def test_whole_ids_are_held_out_and_a_scorecard_counts_rows():
    table = linear(kind="scorecard") | {"features": {"min_bin_rows": 20}}
    summary, folder = simulate(DATA, CLEAR | {"data.test_fraction": 0.25}, table)
    assert summary["metrics"]["auc"] > 0.85
    bins = pd.read_csv(folder / "bank/bins.csv")
    assert set(bins.groupby("party").rows.sum()) == {COUNTS.sum() - summary["scored_on"]["rows"]}


def test_a_partner_gives_one_table_and_the_label_holder_a_test_file_or_a_date():
    is_late = DATA["bank"].id >= "p090"
    data = DATA | {"bank": DATA["bank"][~is_late]}
    by_file, _ = simulate(data, CLEAR, linear(), test={"bank": DATA["bank"][is_late]})
    dated = DATA | {"bank": DATA["bank"].assign(day=np.where(is_late, "2024-06-01", "2023-06-01"))}
    keys = CLEAR | {"data.test_from": {"column": "day", "date": "2024-01-01"}}
    by_date, _ = simulate(dated, keys, linear())
    assert by_file["scored_on"] == {"rows": is_late.sum(), "set": "test"}
    assert by_date["metrics"] == by_file["metrics"]


def test_repeats_are_refused_where_they_would_show_and_at_a_partner():
    with pytest.raises(InputError, match="would learn how many rows each id has"):
        simulate(DATA, LATTICE, trees())
    with pytest.raises(InputError, match="of bureau, row 121: the id 'p000' is also on row 1"):
        simulate(DATA | {"bureau": pd.concat([DATA["bureau"]] * 2)}, CLEAR, trees())


def test_a_key_of_two_columns():
    def split(rows):
        return rows.assign(branch=rows.id.str[:3], id=rows.id.str[3:])

    data = {name: split(rows) for name, rows in DATA.items()}
    summary, folder = simulate(data, CLEAR | {"data.id": ["branch", "id"]}, linear())
    assert summary["metrics"] == pytest.approx(simulate(DATA, CLEAR, linear())[0]["metrics"])
    assert (folder / "bureau/matched_ids.csv").read_text().startswith("branch,id\np00,0\n")


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (str.upper, r"in upper case\. Letter case counts"),
        (lambda one: sha256(one.encode()).hexdigest(), r"are SHA-256 hashes.*sha256\(id\)"),
    ],
)
def test_a_hint_says_why_nothing_matched(change, hint):
    data = DATA | {"bureau": DATA["bureau"].assign(id=DATA["bureau"].id.map(change))}
    with pytest.raises(InputError, match=f"No ids are common.*{hint}"):
        simulate(data, CLEAR, trees())


@needs_shared_data
@pytest.mark.slow
def test_films_equal_the_pooled_join():
    keys = {"model.kind": "linear", "data.ignore": ["film"], "data.categorical": []}
    result = hanse.run(ROOT.parent / "shared/jobs/films.toml", overrides=keys, quiet=True)
    files = ROOT.parent / "shared/data/parties/films"
    network = pd.read_csv(files / "network.csv.gz")
    train, test = (
        pd.read_csv(files / f"{n}.csv.gz").merge(network) for n in ("channel", "channel_test")
    )
    columns = network.columns.drop("user")
    errors = (
        LinearRegression().fit(train[columns], train.rating).predict(test[columns]) - test.rating
    )
    assert result.summary["aligned_rows"] == len(train) == 18_283
    assert result.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
