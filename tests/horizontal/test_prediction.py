import re
from pathlib import Path

import numpy as np
import pytest

import hanse
from tests.support import clinics, patients, simulate

NEW = patients(5, seed=7)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = {name: rows.assign(id=rows.index) for name, rows in clinics().items()}
    return simulate(data, {"data.id": "id"}, out=tmp_path_factory.mktemp("run"))[1]


def test_columns_are_matched_by_name_and_rows_keep_their_order(run):
    expected = hanse.predict(run, NEW)
    assert list(expected) == ["prediction", "probability"]
    shuffled = NEW[["ward", "dose", "age"]].assign(extra="x", ID=["007", "1", "9" * 19, "b", "b"])
    shuffled[::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    answers = hanse.predict(run, "new.csv")
    assert answers["id"].tolist() == ["b", "b", "9" * 19, "1", "007"]
    np.testing.assert_allclose(answers["probability"], expected["probability"][::-1], atol=1e-7)


def test_an_unseen_category_is_answered_as_a_blank_and_marked(run):
    answers = hanse.predict(run, NEW.iloc[[0, 0]].assign(ward=["south", None]))
    assert answers["note"].tolist() == ["unseen category in ward", ""]
    assert answers["probability"][0] == answers["probability"][1]


def test_a_missing_number_is_the_joint_mean(run):
    mean = np.mean(np.concatenate([rows.dose for rows in clinics().values()]))
    answers = hanse.predict(run, NEW.iloc[[0, 0]].assign(dose=[mean, None]))
    assert answers["probability"][0] == pytest.approx(answers["probability"][1])


def test_a_missing_column_is_named(run):
    NEW.drop(columns="dose").to_csv("new.csv", index=False)
    with pytest.raises(hanse.InputError, match="has no column 'dose'"):
        hanse.predict(run, "new.csv")


def test_a_partys_folder_or_its_file_is_enough(run):
    expected = hanse.predict(run, {"b": NEW})["probability"]
    for path in (run / "b", run / "b/model.safetensors"):
        np.testing.assert_array_equal(hanse.predict(path, NEW)["probability"], expected)


def test_files_with_no_header_may_lack_the_label():
    for name, rows in clinics().items():
        rows.to_csv(f"{name}.csv", header=False, index=False)
    _, folder = simulate({name: f"{name}.csv" for name in "abc"}, {"data.columns": list(NEW)})
    NEW.drop(columns="sick").to_csv("new.csv", header=False, index=False)
    expected = hanse.predict(folder, NEW)["probability"]
    np.testing.assert_array_equal(hanse.predict(folder, "new.csv")["probability"], expected)


def renumbered(content):
    return content.replace(b'format\\":1', b'format\\":9')


def of_a_later_release(content):
    """A later format may have a checksum that this release cannot work out."""
    return re.sub(rb'(?<="sha256":")\w{64}', b"0" * 64, renumbered(content))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-3], "is damaged"),
        (lambda content: content[:-1] + b"\x55", "checksum"),
        (renumbered, "checksum"),
        (of_a_later_release, "format 9.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(run, damage, message):
    Path("model.safetensors").write_bytes(damage((run / "a/model.safetensors").read_bytes()))
    with pytest.raises(hanse.InputError, match=message):
        hanse.predict(".", NEW)
