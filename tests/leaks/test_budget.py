"""Under `[privacy]`, counts of rows and categories are inside the budget."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import hanse
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs
from hanse.privacy import accountant
from hanse.privacy.accountant import Release
from hanse.runtime import job_file
from tests.support import CLEAR, Transcript, clinics, job, patients, share, simulate

ROW = {"privacy.epsilon": 2, "training.rounds": 1}


def plan(folder, party):
    return json.loads((folder / party / "privacy/plan.json").read_text())


def test_no_member_sends_its_true_count_of_rows():
    data, transcript = clinics(8, rows=600), Transcript()
    summary, folder = simulate(data, ROW | CLEAR, tap=transcript)
    weights = {by: f["weight"] for by, _, f in transcript.of("Clear") if f["vector"]}
    assert weights == {name: plan(folder, name)["rows"][0] for name in data}
    assert summary["scored_on"]["rows"] == sum(weights.values())
    errors = [weights[name] - len(rows) for name, rows in data.items()]
    deviation = plan(folder, "a")["releases"]["rows"]["multiplier"]
    assert deviation / 6 < np.sqrt(np.mean(np.square(errors))) < 3 * deviation


def test_where_the_unit_is_a_party_the_rows_are_an_estimate():
    keys = {"privacy": {"epsilon": 10**6, "unit": "party"}, "simulate.parties": 5}
    runs = (simulate(patients(3000), keys | {"training.rounds": 1})[0] for _ in range(3))
    estimates = {summary["scored_on"]["rows"] for summary in runs}
    assert estimates != {3000}
    assert all(2000 < rows < 4500 for rows in estimates)


def test_one_more_row_does_not_decide_whether_a_value_is_known():
    """With no noise, a value of nine rows shows whether a tenth person has it."""
    data = clinics(rows=800)
    for name in "ab":
        data[name].loc[:4, "ward"] = "isle"

    def known(keys):
        columns = share(simulate(data, keys)[1], "c")["preprocessing"]["columns"]
        return next(one["values"] for one in columns if one["name"] == "ward")

    assert known({"training.rounds": 1}) == ["east", "isle", "north", "west"]
    assert known(ROW) == ["east", "north", "other", "west"]


def test_the_usual_classes_are_found_in_few_rows_at_each_member():
    digits = patients(1000).assign(sick=np.arange(1000) % 10)
    keys = {"privacy.epsilon": 4, "data.task": "multiclass", "simulate.parties": 10}
    _, folder = simulate(digits, CLEAR | ROW | keys)
    classes = share(folder, "coordinator")["preprocessing"]["label"]["values"]
    assert set(classes) >= set("0123456789")


def test_classes_that_noise_hides_must_be_declared():
    data = {n: rows.replace({"yes": "cat", "no": "dog"}) for n, rows in clinics(rows=20).items()}
    keys = ROW | {"privacy.epsilon": 0.5, "privacy.scales": "exact", "data.ignore": ["ward"]}
    with pytest.raises(hanse.InputError, match=r"data\.categories\.sick"):
        simulate(data, keys)


@pytest.mark.as_shipped
def test_the_epsilon_for_a_replaced_row_is_that_of_a_gaussian_of_twice_the_distance():
    release = accountant.calibrate(Release(1), (), 8, 1e-5)
    distance = 2 / release.multiplier

    def delta(epsilon):  # Balle and Wang (2018)
        shift = epsilon / distance
        return norm.cdf(distance / 2 - shift) - np.exp(epsilon) * norm.cdf(-distance / 2 - shift)

    exact = brentq(lambda epsilon: delta(epsilon) - 1e-5, 1, 50)
    assert accountant.epsilon_replaced((release,), 1e-5) == pytest.approx(exact, rel=2e-3)
    almost_all = Release(release.multiplier, rate=1 - 1e-9)
    assert accountant.epsilon_replaced((almost_all,), 1e-5) == pytest.approx(exact, rel=5e-3)
    assert exact == pytest.approx(19.1, abs=0.05)


def test_a_run_reports_that_epsilon():
    result = hanse.run(job(), data=clinics(rows=600), overrides=ROW, quiet=True)
    assert 2 < result.summary["epsilon_replaced"] < 5
    assert "being replaced" in str(result)


def test_a_class_that_noise_hides_stops_the_run_unless_it_has_next_to_no_rows():
    keys = ROW | {"data.task": "multiclass", "privacy.epsilon": 1}
    data = {n: rows.replace({"yes": "cat", "no": "dog"}) for n, rows in clinics(rows=900).items()}
    data["a"].loc[:3, "sick"] = "emu"
    summary, _ = simulate(data, keys)
    assert summary["parties"]["a"]["rows"] == 896
    assert "Rows of classes that noise hides are left out." in summary["warnings"]
    data["a"].loc[:19, "sick"] = "emu"
    with pytest.raises(hanse.InputError, match=r"data\.categories\.sick"):
        simulate(data, keys)


@pytest.mark.parametrize("id", [None, "id"])
def test_one_more_row_moves_no_other_between_training_and_test(id):
    rows = patients(400).assign(dose=1.0, age=lambda t: t.age // 20, id=range(400))
    data = {"label": "sick", "test_fraction": 0.25} | ({"id": id} if id else {})
    table = job(data=data, privacy={"epsilon": 1}, parties={name: {} for name in "abc"})

    def held_out(frame):
        frame = frame if id else frame.drop(columns="id")
        inputs = Inputs(data=dict.fromkeys("abc", frame))
        test = loading.load(job_file.parse(table, {}), inputs).members["a"].test
        return Counter(map(str, test.ids if id else test.records()))

    whole, without_one = held_out(rows), held_out(rows[1:])
    assert 70 < whole.total() < 130
    assert without_one <= whole
    assert (whole - without_one).total() <= 1
