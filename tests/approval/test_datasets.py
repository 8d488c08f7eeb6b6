"""A job may name a data set that the local file registers, in place of a path."""

import tomllib
from pathlib import Path

import pytest

import hanse
from hanse import InputError
from hanse.runtime import job_file
from tests.approval.support import submitted
from tests.support import clinics, job, patients, weights

NAMES = "abc"


def _registered(**more):
    for name, rows in clinics().items():
        rows.rename(columns={"age": "Alter"}).to_csv(f"{name}.csv", index=False)
    rename = {"rename": {"Alter": "age"}}
    return {"datasets": {name: {"data": f"{name}.csv", **rename, **more} for name in NAMES}}


def _job(**tables):
    return job(parties={name: {"dataset": name} for name in NAMES}, **tables)


def test_a_run_on_data_sets_gives_the_model_of_a_run_on_the_same_rows():
    hanse.run(_job(), local=_registered(), out="named", quiet=True)
    hanse.run(job(), data=clinics(), out="given", quiet=True)
    assert weights("named").tolist() == weights("given").tolist()


def test_a_party_checks_its_own_data_set_and_all_can_explain_without_any():
    table = submitted(members=NAMES)
    patients(77).to_csv("heart.csv", index=False)
    local = {"datasets": {"heart": {"data": "heart.csv"}}}
    assert "b: 77 rows from heart.csv" in str(hanse.check(table, party="b", local=local))
    assert "every column that all parties have" in hanse.explain(table)
    (problem,) = hanse.check(
        table, party="b", local={"datasets": {"hearts": {"data": "x"}}}
    ).problems
    assert "no such data set. Did you mean 'hearts'?" in problem


@pytest.mark.parametrize("name", ["heart", "Herz 2024.1"])
def test_a_check_suggests_lines_for_the_data_set_and_they_mend_it(name):
    rows = patients(77).astype({"age": object})
    rows.loc[5, "age"] = "unbekannt"
    rows.to_csv("heart.csv", index=False)
    table = submitted({"parties.b.dataset": name}, members=NAMES)

    def suggested(local):
        said = str(hanse.check(table, party="b", local=local))
        return tomllib.loads(said.partition("# In the local file")[2])

    registered = {"data": "heart.csv"}
    lines = suggested({"datasets": {name: registered}})
    assert lines == {"datasets": {name: {"missing": {"age": ["unbekannt"]}}}}
    mended = {"datasets": {name: registered | lines["datasets"][name]}}
    assert not hanse.check(table, party="b", local=mended).problems
    # The party's own key would override the data set's, so that is the one to change.
    overridden = {"datasets": {name: registered}, "parties": {"b": {"missing": ["?"]}}}
    assert list(suggested(overridden)) == ["parties"]


def test_simulated_parties_never_share_one_data_set_in_silence():
    patients(77).to_csv("heart.csv", index=False)
    with pytest.raises(InputError, match="would have the same rows"):
        hanse.run(submitted(members=NAMES), local={"datasets": {"heart": {"data": "heart.csv"}}})


@pytest.mark.parametrize(
    ("keys", "party", "takes_data", "test"),
    [
        ({}, "a", True, "test.csv"),
        ({"data.test_fraction": 0.2}, "a", True, None),
        ({"model": None}, "a", True, None),
        ({"coordinator.dataset": "heart"}, "a", True, None),
        ({"coordinator.dataset": "heart"}, "coordinator", False, "test.csv"),
        ({"validation.test_only": ["a"]}, "a", False, "test.csv"),
    ],
)
def test_a_data_sets_test_rows_are_taken_only_where_the_job_can_use_them(
    keys, party, takes_data, test
):
    local = {"datasets": {"heart": {"data": "heart.csv", "test": "test.csv"}}}
    settings = job_file.parse(submitted(), keys)
    inputs = job_file.inputs(Path(), local, {}, {}, party, settings)
    assert inputs.data == ({party: Path("heart.csv")} if takes_data else {})
    assert inputs.test.get(party) == (test and Path(test))


def test_the_fingerprint_covers_the_names_of_data_sets():
    def fingerprint(keys):
        return job_file.fingerprint(job_file.agreed(job_file.parse(submitted(), keys)))

    assert fingerprint({}) != fingerprint({"parties.c.dataset": "lung"})
    with pytest.raises(InputError, match="takes the place of its data"):
        fingerprint({"parties.c.data": "lung.csv"})
