"""No id is both trained and tested on, in any kind of job."""

import numpy as np
import pandas as pd
import pytest

from hanse import InputError
from hanse.core import seeds
from hanse.data import sources
from hanse.data.reading import Reading
from hanse.jobs.same_columns import loading
from hanse.jobs.swarm import choosing
from hanse.jobs.transfer import tables
from hanse.kind import Inputs
from hanse.preparation import hold_out
from hanse.preparation.settings import Data
from hanse.runtime import job_file
from tests.support import CLEAR, clinics, job, lenders, linear, patients, simulate, trees, weights

NAMED = {"data": {"label": "sick", "id": "id"}}
FRACTION = {"data.test_fraction": 0.25}
TRANSFER = {
    "kind": "transfer",
    "data": NAMED["data"] | {"source": "a"},
    "method": {"kind": "parameters"},
    "parties": {"a": {}, "b": {}},
}


def visits(people, prefix="p", seed=0):
    """Each person has four equal rows of noise, and a label that only memory can tell."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(people, 60))).add_prefix("x")
    rows = rows.assign(id=[f"{prefix}{n}" for n in rows.index], sick=rows.index % 2)
    return pd.concat([rows] * 4, ignore_index=True)


def named(rows, prefix):
    return rows.assign(id=[f"{prefix}{n}" for n in range(len(rows))])


def parsed(table, keys):
    return job_file.parse(job_file.read(table)[0], keys)


def as_rows(frame):
    return sources.read(frame, Reading(id="id"), "a")[0]


@pytest.mark.parametrize("kind", ["horizontal", "swarm"])
def test_labels_that_are_noise_score_as_noise(kind):
    data = {name: visits(40, name, seed) for seed, name in enumerate("abc")}
    keys = FRACTION | {"training.rounds": 20, "training.learning_rate": 0.5}
    summary, _ = simulate(data, CLEAR | keys, job(kind=kind, **NAMED))
    assert [summary["parties"][name]["test_rows"] for name in "abc"] == [40] * 3
    assert summary["metrics"]["auc"] < 0.65


@pytest.mark.parametrize(("people", "parties"), [(40, 3), (8, 32)])
def test_an_id_that_is_dealt_to_several_parties_is_held_out_at_all_or_none(people, parties):
    settings = parsed(job(**NAMED, simulate={"parties": parties}), FRACTION)
    members = loading.load(settings, Inputs(data={None: visits(people)})).members.values()
    trained = [key for one in members for key in one.train.ids]
    tested = [key for one in members if one.test for key in one.test.ids]
    assert not set(trained) & set(tested)
    assert all(len(one.train) for one in members)
    assert len(trained) + len(tested) == 4 * people
    assert len(tested) == (people if parties == 3 else 0)


def test_a_transfer_and_a_swarms_choice_hold_whole_ids_out():
    data = {"a": visits(20, "a"), "b": visits(20, "b")}
    held = tables.read_all(parsed(TRANSFER, FRACTION), Inputs(data=data))["b"].local_data
    swarm = parsed(job(kind="swarm", **NAMED, choice={}, simulate={"parties": 3}), CLEAR)
    for train, test in (held.parts, choosing.split(swarm, "b", as_rows(data["b"]))):
        assert len(train) + len(test) == 80
        assert not set(train.ids) & set(test.ids)


@pytest.mark.parametrize("ids", [range(30), [""] * 30])
def test_rows_that_share_no_id_are_drawn_one_by_one(ids):
    held = hold_out.draw(
        Data(), as_rows(patients(30).assign(id=ids)), 7, seeds.generator(0, "test")
    )
    assert set(np.flatnonzero(held)) == set(seeds.generator(0, "test").permutation(30)[:7])


@pytest.mark.parametrize(
    ("table", "keys", "tester", "trainer"),
    [
        (job(**NAMED), CLEAR, "b", "b"),
        (job(**NAMED), CLEAR, None, "a"),
        (job(kind="swarm", **NAMED), CLEAR, "b", "b"),
        (TRANSFER, {}, "b", "b"),
        (TRANSFER, {}, "b", "a"),
        ({"kind": "vote", **NAMED}, {}, None, "a"),
    ],
    ids=["own", "coordinator's", "swarm", "target", "source", "vote"],
)
def test_a_run_is_what_it_would_be_without_the_test_ids(table, keys, tester, trainer):
    count = 2 if table is TRANSFER else 3
    data = {name: named(rows, name) for name, rows in clinics(count).items()}
    test = {tester: data[trainer][:20]}
    summary, folder = simulate(data, keys, table, test=test)
    clean, other = simulate(data | {trainer: data[trainer][20:]}, keys, table, test=test)
    model = "b" if table is TRANSFER else trainer
    np.testing.assert_array_equal(weights(folder, model), weights(other, model))
    (said,) = set(summary["warnings"]) - set(clean["warnings"])
    assert f"leaves out 20 of the rows of the data of {trainer}" in said


def test_a_query_with_no_labels_takes_nothing_from_training():
    data = {name: named(rows, name) for name, rows in clinics().items()}
    query = {None: data["a"].drop(columns="sick")}
    summary, _ = simulate(data, {}, {"kind": "vote", **NAMED}, test=query)
    assert summary["parties"]["a"]["rows"] == len(data["a"])


@pytest.mark.parametrize("table", [trees(), linear()], ids=["trees", "linear"])
def test_a_vertical_job_keeps_test_ids_out_and_takes_one_table_for_both(table):
    data = lenders(400)
    tested = data["bank"].id >= "ID-00300"
    test = data | {"bank": data["bank"][tested]}
    summary, _ = simulate(data, CLEAR, table, test=test, compare=True)
    clean, _ = simulate(
        data | {"bank": data["bank"][~tested]}, CLEAR, table, test=test, compare=True
    )
    for key in ("metrics", "comparison", "aligned_rows", "aligned_test_rows"):
        assert summary[key] == clean[key]
    (said,) = set(summary["warnings"]) - set(clean["warnings"])
    assert "leaves out 100 of the rows" in said
    assert "flatter" not in str(clean["warnings"])


def test_a_job_with_only_test_ids_is_refused():
    data = {name: named(rows, name) for name, rows in clinics().items()}
    with pytest.raises(InputError, match=r"no row is left to train on.*data\.split_by"):
        simulate(data, CLEAR, job(**NAMED), test=data)
    with pytest.raises(InputError, match="no row is left to train on"):
        simulate(lenders(), CLEAR, trees(), test=lenders())


def test_a_job_may_split_by_row_where_its_ids_only_number_each_files_rows():
    data, test = (
        {name: rows.assign(n=rows.index) for name, rows in clinics(rows=count).items()}
        for count in (60, 20)
    )
    by_id, by_row = (
        simulate(data, CLEAR | {"data.id": "n", "data.split_by": by}, test=test)[0]["parties"]["a"]
        for by in ("id", "row")
    )
    assert (by_id["rows"], by_row["rows"]) == (40, 60)
