"""Slips that would otherwise give a wrong model, or a traceback, in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import hanse
from tests.support import CLEAR, clinics, job, patients, simulate, weights


def warnings(data, keys=None, **options):
    return " ".join(simulate(data, CLEAR | (keys or {}), **options)[0]["warnings"])


def changed(change):
    return {name: change(rows) for name, rows in clinics().items()}


def test_sound_data_gets_no_warning():
    assert warnings(clinics()) == ""


def test_a_value_that_is_not_declared():
    said = warnings(clinics(), {"data.categories.ward": ["east", "nroth", "west"]})
    assert "does not list 'north' for 'ward'" in said


def test_an_id_among_the_features():
    numbered = changed(lambda rows: rows.assign(PatientID=rows.index, case_index=rows.index))
    said = warnings(numbered)
    assert "Left out: 'PatientID', which only numbers the rows" in said
    assert "'case_index' is a feature, but looks like an id" in said


def test_a_test_set_that_is_the_training_set():
    assert "scores will flatter" in warnings(clinics(), test=clinics())


def test_parties_that_really_have_other_categories():
    data = clinics(2)
    data["b"]["ward"] = data["b"].ward.str[0]
    (warning, *_) = simulate(data, CLEAR | {"data.as_given": ["ward"]})[0]["warnings"]
    assert "Left out: 'ward'. A text value needs 10 rows and two parties" in warning


def test_images_on_another_scale(capsys):
    images, labels = np.random.default_rng(0).integers(256, size=(40, 5, 5)), np.arange(40) % 2
    data = {"a": (images.astype(np.uint8), labels), "b": (images, labels)}
    summary, folder = simulate(data, CLEAR)
    assert not summary["warnings"]
    hanse.predict(folder, images.astype(float))
    assert "another scale" in capsys.readouterr().err
    assert "another scale" in warnings(data | {"c": (images.astype(float), labels)})


def test_predictions_that_may_not_line_up(capsys):
    _, folder = simulate(clinics(), CLEAR | {"data.columns": list(patients(1))})
    Path("new.csv").write_text("40,1.5,east\n,,\n50,2,west\n")
    assert len(hanse.predict(folder, "new.csv")["prediction"]) == 2
    said = capsys.readouterr().err
    assert "taken to lack the label" in said
    assert "line 2: an empty row gets no answer" in said
    Path("new.csv").write_text("age,ward,sick\n40,east,no\n")
    with pytest.raises(hanse.InputError, match="has no column 'dose'"):
        hanse.predict(folder, "new.csv")


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.reset_index(names="Unnamed: 0"),
        lambda rows: rows.astype({"ward": "category", "age": pd.SparseDtype(int)}),
        lambda rows: rows.assign(age=pd.to_timedelta(rows.age, "s").astype("timedelta64[ms]")),
        lambda rows: rows.set_index("sick"),
        lambda rows: (rows.rename(columns={"sick": "y"}), rows.sick.rename("y")),
    ],
)
def test_frames_as_people_hold_them(change):
    plain, held = (simulate(data, CLEAR)[1] for data in (clinics(), changed(change)))
    np.testing.assert_array_equal(weights(held), weights(plain))


def test_intervals_are_categories():
    data = changed(lambda rows: rows.assign(age=pd.cut(rows.age, [0, 50, 99])))
    assert len(weights(simulate(data, CLEAR)[1])) == 2 + 1 + 3 + 1


def test_arguments_in_other_forms():
    inputs, labels = scipy.sparse.eye(30, 3, format="csr"), np.arange(30) % 2
    result = hanse.run(job(), data=dict.fromkeys((1, 2, 3), (inputs, labels)), quiet=True)
    assert len(hanse.predict(result, inputs.toarray())["prediction"]) == 30
    with pytest.raises(hanse.InputError, match="is a Series"):
        result.predict(patients(1).iloc[0])
    with pytest.raises(hanse.InputError, match="must be a dict"):
        hanse.run(job(), data=clinics(), overrides=["seed=1"])
