import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hanse
from tests.federation import Federation
from tests.pictures import COLOURS, class_folders, pictures, zipped
from tests.serving.support import same, served
from tests.support import CLEAR, Transcript, simulate, slow, weights

JOB = {
    "kind": "horizontal",
    "data": {"task": "multiclass", "image_size": 8},
    "model": {"kind": "cnn", "channels": [4], "hidden": []},
    "training": {"rounds": 2, "batch_size": 8},
}
DEALT = JOB | {"simulate": {"parties": 3}}


def encoded(content):
    return base64.b64encode(content).decode()


def test_a_folder_trains_predicts_and_serves_as_its_arrays_do():
    table = class_folders("photos")
    arrays = pictures(36)
    _, from_files = simulate("photos", table=DEALT)
    _, from_arrays = simulate(arrays, table=DEALT)
    np.testing.assert_allclose(weights(from_files), weights(from_arrays), atol=1e-6)

    expected = hanse.predict(from_arrays, arrays[0])
    assert (expected["prediction"] == arrays[1]).all()
    for folder, source in ((from_files, "photos"), (from_arrays, table)):
        answers = hanse.predict(folder, source)
        assert answers["file"][-1].endswith("red/035.png")
        assert (answers["prediction"] == arrays[1]).all()
    assert list(hanse.predict(from_files, "photos/red/035.png")["prediction"]) == ["red"]

    rows = [{"image": encoded(Path(path).read_bytes())} for path in table.path]
    large = io.BytesIO()
    Image.new("1", (8000, 8000)).save(large, "PNG")
    with served(from_files) as client:
        same(client.post("/predict/batch", json={"rows": rows}).json()["answers"], expected)
        for row, message in (
            ({}, "either `image` or `pixels`"),
            ({"image": encoded(table.path[0].encode())}, "is not a PNG or JPEG image"),
            ({"image": encoded(large.getvalue())}, "beyond 50,000,000 pixels"),
        ):
            refusal = client.post("/predict", json=row)
            assert refusal.status_code == 422
            assert message in refusal.json()["error"]


def test_no_files_name_and_no_other_column_leaves_a_party():
    tables = {
        name: class_folders(f"{name}_patients", 12, seed).assign(diagnosis_age=50)
        for seed, name in enumerate("abc")
    }
    transcript = Transcript()
    simulate(tables, CLEAR | {"data.image": "path"}, JOB, tap=transcript)
    sent = repr(transcript)
    assert "green" in sent
    assert not any(secret in sent for secret in (".png", "patients", "diagnosis_age"))


def test_check_describes_images_and_names_a_broken_one():
    class_folders("photos")
    found = hanse.check(DEALT, data=zipped("photos.zip", "photos"))
    assert not found.problems
    assert "3 x 8 x 8" in str(found)
    Path("photos/red/030.png").write_text("lost")
    (problem,) = hanse.check(DEALT, data="photos").problems
    assert "photos/red/030.png is not a PNG" in problem


def test_a_run_is_not_resumed_on_other_images():
    class_folders("photos")
    given = {"data": "photos", "out": "run", "quiet": True}
    hanse.run(DEALT, **given)
    shutil.copy("photos/red/030.png", "photos/red/031.png")
    with pytest.raises(hanse.HanseError, match="changed"):
        hanse.run(DEALT, resume=True, overrides={"training.rounds": 3}, **given)


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy": {"flip": True, "shift": 1}, "data.test_fraction": 0.2},
        slow({"privacy.epsilon": 8, "data.categories.label": COLOURS}),
        slow({"model": {"kind": "linear"}, "simulate.split.kind": "features"}),
        slow({"validation.folds": 2, "validation.fold_rows": 10}),
        slow({"kind": "swarm", "data.categories.label": COLOURS}),
    ],
)
def test_other_parts_of_a_job_take_files_as_they_take_arrays(keys):
    class_folders("photos")
    runs = [
        hanse.run(DEALT, data=data, overrides=keys, compare=True, quiet=True)
        for data in ("photos", pictures(36))
    ]
    if "privacy.epsilon" in keys:  # Noise differs from run to run.
        assert runs[0].summary["epsilon"] == runs[1].summary["epsilon"]
        return
    assert runs[0].metrics == pytest.approx(runs[1].metrics, abs=1e-5)
    pooled = [run.summary["comparison"]["pooled"] for run in runs]
    assert pooled[0] == pytest.approx(pooled[1], abs=1e-5)


@pytest.mark.slow
def test_parties_on_a_network_train_the_simulations_model():
    tables = {name: class_folders(f"{name}_photos", 12, seed) for seed, name in enumerate("abc")}
    federation = Federation(JOB | {"data": JOB["data"] | {"image": "path"}}, tables)
    federation.together()
    hanse.run(federation.job, out="simulated", quiet=True)
    np.testing.assert_allclose(weights("a", "a"), weights("simulated"), atol=1e-6)
