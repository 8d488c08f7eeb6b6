import numpy as np
import pytest

from hanse import InputError
from tests.support import CLEAR, clinics, patients, share, simulate, tensors, under, weights

MLP = {"kind": "mlp", "hidden": [5, 4]}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    data = {"x": patients(400, 7), "y": patients(400, 8), "z": patients(400, 9)}
    return simulate(data, {"model": MLP}, out=tmp_path_factory.mktemp("earlier"))[1]


def run(earlier, keys=None, data=None, **model):
    return simulate(
        data or clinics(), {"model": MLP | {"start": str(earlier), **model}, **(keys or {})}
    )[1]


def test_it_begins_as_the_earlier_model_with_its_scales(earlier):
    folder = run(earlier, CLEAR | {"training.learning_rate": 1e-12})
    assert share(folder, "a")["preprocessing"] == share(earlier, "x")["preprocessing"]
    np.testing.assert_array_equal(weights(folder), weights(earlier))
    assert str(earlier) not in (folder / "summary.json").read_text()


@pytest.mark.parametrize(
    "keys",
    [
        {"strategy.kind": "fedadam"},
        {"privacy.epsilon": 9},
        {"privacy": {"epsilon": 9, "unit": "party"}},
        under("paillier"),
    ],
)
def test_frozen_layers_stay_to_the_bit(earlier, keys):
    before, after = tensors(earlier), tensors(run(earlier, keys, freeze=[1, 3], pull=0.1), "a")
    assert sorted(name for name in before if (before[name] != after[name]).any()) == [
        "3.bias",
        "3.weight",
    ]


def test_a_pull_keeps_it_near(earlier):
    free, pulled = (weights(run(earlier, pull=pull)) - weights(earlier) for pull in (0, 10))
    assert np.linalg.norm(pulled) < np.linalg.norm(free) / 2


def test_another_label_gets_a_new_last_layer(earlier):
    data = {name: rows.assign(sick=rows.age // 20) for name, rows in clinics().items()}
    folder = run(earlier, {"data.task": "multiclass"}, data, freeze=2)
    assert tensors(folder)["5.weight"].shape == (3, 4)
    np.testing.assert_array_equal(tensors(folder)["3.weight"], tensors(earlier)["3.weight"])


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ({"freeze": 3}, "must leave a layer to train"),
        ({"hidden": [5]}, r"model.start is .*\[5,4\].*\[5\]"),
        ({"start": "absent"}, "must be a finished run"),
        ({"start": None, "freeze": 1}, "Give model.start"),
    ],
)
def test_refusals(earlier, model, said):
    with pytest.raises(InputError, match=said):
        run(earlier, **model)


def test_a_run_does_not_replace_its_own_start(earlier):
    with pytest.raises(InputError, match="which this run would replace"):
        simulate(clinics(), {"model": MLP | {"start": str(earlier / "x")}}, out=earlier, force=True)


def test_a_column_that_the_model_takes_is_named_if_it_is_gone(earlier):
    data = {name: rows.drop(columns="dose") for name, rows in clinics().items()}
    with pytest.raises(InputError, match="takes 'dose'"):
        run(earlier, data=data)
