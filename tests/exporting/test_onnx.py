import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hanse
from hanse.cli.commands import app
from tests.support import CLEAR, job, lenders, patients, simulate, slow, trees


def rows_of(count, seed):
    """Add a constant, a huge number, rare text, codes, blanks and marks for missing to patients."""
    random = np.random.default_rng(seed)
    rows = patients(count, seed).assign(flat=2.5, grade=random.integers(1, 4, count))
    rows["prediction"] = 1e9 + rows.age * random.random(count)
    rows["band"] = np.digitize(rows.age + 10 * rows.dose + random.normal(0, 15, count), [90, 110])
    rows["years"] = random.uniform(1, 3, count)
    rows["cost"] = 100 + rows.age * rows.dose
    rows.loc[::11, ["dose", "ward"]] = None
    rows.loc[3::13, "age"] = -999
    rows.loc[5, "ward"] = f"isle {seed}"
    return rows


def trained(label, task, model, **data):
    ignore = [one for one in ("sick", "band", "cost") if one != label]
    keys = {"label": label, "task": task, "ignore": ignore, "categorical": ["grade"]}
    table = job(data=keys | {"missing": [-999, "unknown"]} | data, model=model, training=None)
    rounds = {"training.rounds": 8} if model["kind"] == "mlp" else {}
    parties = {name: rows_of(120, seed) for seed, name in enumerate("ab")}
    return simulate(parties, CLEAR | rounds, table)[1]


def answers(path, feed):
    """Run the file as a program with no Hanse would."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = {}
    for one in session.get_inputs():
        column = feed[one.name.removesuffix("_input")]
        if one.type == "tensor(string)":
            inputs[one.name] = column.fillna("").astype(str).to_numpy(object)
        else:
            inputs[one.name] = np.asarray(column, "f8" if one.type == "tensor(double)" else "f4")
    names = [one.name for one in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True)), session.get_modelmeta()


def assert_same(found, expected):
    for name in expected.keys() - {"note"}:
        if expected[name].dtype.kind == "f":
            scale = np.abs(expected[name]).max()
            assert found[name] == pytest.approx(expected[name], rel=0, abs=2e-6 * scale)
        else:
            assert found[name].tolist() == expected[name].tolist()
    assert len(set(expected.get("probability", expected["prediction"]))) > 1


LINEAR, MLP = {"kind": "linear"}, {"kind": "mlp", "hidden": [16, 8]}
TREES = {"kind": "trees", "trees": 6, "depth": 4}


@pytest.mark.parametrize(
    ("label", "task", "model", "keys"),
    [
        ("sick", "binary", LINEAR, {"positive": "no"}),
        ("band", "multiclass", LINEAR, {}),
        ("cost", "regression", LINEAR, {}),
        ("band", "count", LINEAR, {"exposure": "years"}),
        slow("band", "count", LINEAR, {}),
        ("sick", "survival", LINEAR, {"time": "years"}),
        ("band", "multiclass", TREES, {}),
        slow("sick", "binary", TREES, {}),
        slow("cost", "regression", TREES, {}),
        slow("band", "multiclass", MLP, {}),
        slow("cost", "regression", MLP, {}),
    ],
)
def test_onnx_predicts_from_raw_columns_as_hanse_does(label, task, model, keys):
    folder = trained(label, task, model, **keys)
    new = rows_of(200, seed=9)
    new.loc[20:30, "prediction"] = np.nan
    new.loc[:5, "ward"] = ["EAST", "North", "moon", "unknown", "N/A", "other"]
    new["grade"] = new.grade.astype(float).where(new.index != 7, 9)
    expected = hanse.predict(folder, new)
    found, about = answers(hanse.export(folder, out="new/model.onnx"), new)
    assert_same(found, expected)
    assert found["unseen"].tolist() == (expected["note"] != "").tolist()
    assert np.flatnonzero(found["unseen"]).tolist() == [2, 7]
    if task == "multiclass":
        classes = np.array(json.loads(about.custom_metadata_map["classes"]), int)
        assert (
            classes[found["probabilities"].argmax(axis=1)].tolist() == found["prediction"].tolist()
        )


@pytest.mark.parametrize(
    "model", [LINEAR, slow({"kind": "cnn", "channels": [4, 4], "hidden": [8]})]
)
def test_onnx_predicts_from_images(model):
    images = np.random.default_rng(0).integers(0, 200, (90, 3, 7, 5), np.uint8)
    labels = np.arange(90) % 2
    images[labels == 1, 0] += 50
    keys = CLEAR | {"simulate.parties": 2, "training.rounds": 10, "training.batch_size": 16}
    _, folder = simulate((images, labels), keys, job(data=None, model=model))
    found, _ = answers(hanse.export(folder, out="model.onnx"), {"images": images / 255})
    assert_same(found, hanse.predict(folder, images))


def test_only_an_earlier_export_is_replaced():
    folder = trained("sick", "binary", LINEAR)
    for _ in range(2):
        app(["export", str(folder), "--out", "model.onnx"], standalone_mode=False)
    assert "probability" in answers("model.onnx", rows_of(9, 0))[0]
    Path("mine.onnx").write_text("my own")
    for out, said in (("mine.onnx", "not a model that Hanse exported"), ("a.csv", "end in .onnx")):
        with pytest.raises(hanse.InputError, match=said):
            hanse.export(folder, out=out)
    assert Path("mine.onnx").read_text() == "my own"


@pytest.mark.slow
def test_a_model_that_is_in_parts_is_refused():
    _, folder = simulate(lenders(60), CLEAR, trees(trees=1, depth=1))
    with pytest.raises(hanse.InputError, match="of the kind 'vertical'"):
        hanse.export(folder, out="model.onnx")
