import numpy as np
import pandas as pd
import pytest

import hanse
from hanse import InputError
from tests.support import CLEAR, Transcript, clinics, patients, simulate, tensors, weights


def test_other_orders_spellings_and_categories_give_the_pooled_model():
    a, b = patients(80).query("ward != 'west'"), patients(80, seed=1).query("ward != 'east'")
    keys = {"training.batch_size": 1000}
    as_saved = b[b.columns[::-1]].assign(sick=b.sick.str.upper()).rename(columns=str.title)
    federated = simulate({"a": a, "b": as_saved, "c": (c := patients(80, 2))}, keys)[1]
    pooled = simulate({"all": pd.concat([a, b, c])}, keys | CLEAR)[1]
    assert tensors(federated)["weight"].shape == (1, 5)
    np.testing.assert_allclose(weights(federated), weights(pooled), atol=1e-6)


def test_a_column_may_be_blank_at_one_party_or_at_all():
    data = {name: rows.assign(unused="?") for name, rows in clinics().items()}
    data["a"]["ward"] = data["b"]["dose"] = "NA"
    summary, folder = simulate(data)
    assert tensors(folder)["weight"].shape == (1, 5)
    assert summary["warnings"] == ["No party has a value in 'unused', so that is left out."]


def test_a_column_that_few_have_is_left_out_and_its_values_stay_home():
    data, transcript = clinics(), Transcript()
    data["b"]["doctor"] = "Doctor Who"
    summary, folder = simulate(data, tap=transcript)
    assert "'doctor' is only at 'b'" in summary["warnings"][0]
    assert "Doctor Who" not in str(transcript)
    np.testing.assert_array_equal(weights(folder), weights(simulate(clinics())[1]))


@pytest.mark.parametrize(
    ("no", "yes", "positive"),
    [("no", "yes", None), (0, 1, None), (False, True, None), (9, 10, None), ("well", "ill", "ILL")],
)
def test_the_last_label_is_positive_unless_the_job_says(no, yes, positive):
    data = {
        n: rows.assign(sick=rows.sick.map({"no": no, "yes": yes})) for n, rows in clinics().items()
    }
    _, folder = simulate(data, {"data.positive": positive})
    np.testing.assert_array_equal(weights(folder), weights(simulate(clinics())[1]))


def test_a_party_may_hold_only_one_class():
    data = clinics()
    data["a"] = data["a"].query("sick == 'yes'")
    _, folder = simulate(data)
    assert set(hanse.predict(folder, data["b"])["prediction"]) == {"no", "yes"}


def test_declared_categories_are_never_sent_by_a_member():
    declared = {"ward": ["east", "north", "west", "south"], "sick": ["no", "yes"]}
    transcript = Transcript()
    _, folder = simulate(clinics(), {"data.categories": declared}, tap=transcript)
    assert tensors(folder)["weight"].shape == (1, 6)
    assert not transcript.of("Sketch")


def test_codes_become_categories_when_asked():
    data = {name: rows.assign(ward=rows.age % 4) for name, rows in clinics().items()}
    data["b"]["ward"] = data["b"].ward.astype(float)
    assert tensors(simulate(data, {"data.categorical": ["ward"]})[1])["weight"].shape == (1, 6)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda b: b.drop(columns="dose"), {}, "'dose' is missing at 'b'"),
        (lambda b: b.assign(ward=1), {}, "'ward' holds numbers at 'b' but text at 'a', 'c'"),
        (lambda b: b.assign(sick=b.age % 2), {}, "labels are '0', '1', 'no', 'yes'"),
        (lambda b: b.assign(sick=b.sick.where(b.index != 4)), {}, "row 5: the label 'sick' is mis"),
        (lambda b: b.assign(sick=b.sick.where(b.index != 6, "yse")), {}, "row 7: data.task is"),
        (lambda b: b.assign(dose=b.dose.where(b.index != 1, np.inf)), {}, "row 2: inf in column"),
        (lambda b: b, {"data.ignore": ["wards"]}, "'wards', which no party has. Did you mean"),
        (lambda b: b, {"data.ignore": ["age", "dose", "ward"]}, "no column in common"),
        (lambda b: b, {"data.positive": "maybe"}, "data.positive must be one of"),
        (lambda b: b, {"data.task": "regression"}, "is not a number, and column 'sick'"),
        (lambda b: b, {"model.kind": "cnn"}, "needs images"),
        (
            lambda b: patients(2002).assign(ward=[f"w{n // 2}" for n in range(2002)]),
            {},
            "1,001 categories in the data of b, and the limit is 1,000",
        ),
    ],
)
def test_data_that_does_not_agree_is_refused(change, keys, message):
    data = clinics()
    with pytest.raises(InputError, match=message):
        simulate(data | {"b": change(data["b"])}, keys)


def test_one_class_in_all_is_refused():
    with pytest.raises(InputError, match="only 'yes' is common enough"):
        simulate({name: rows.assign(sick="yes") for name, rows in clinics().items()})


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_wrong_task_does_not_send_out_the_targets(task):
    transcript = Transcript()
    with pytest.raises(InputError, match="'regression'"):
        simulate(clinics(), {"data.label": "dose", "data.task": task}, tap=transcript)
    assert not transcript.of("Description")
