import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch.nn import functional

import hanse
from hanse.models import building
from hanse.models.catalogue import Permit, Pretrained
from hanse.models.learner import Problem
from hanse.models.optimizers import OptimizerConfig
from tests.federation import Federation
from tests.pictures import class_folders, pictures, reviews, save_image_base, save_text_base
from tests.serving.support import asked, same, served
from tests.support import ROOT, slow, tensors, weights

LOCAL = {"allow_models": ["base"]}
GIVEN = {"local": LOCAL, "quiet": True}
TEXTS = {
    "kind": "horizontal",
    "data": {"task": "binary"},
    "simulate": {"parties": 3},
    "model": {"kind": "pretrained", "base": "base"},
    "training": {"rounds": 2, "batch_size": 8},
}
IMAGES = TEXTS | {"data": {"task": "binary", "image_size": 8}}


def rebuilt(folder):
    """Give the base with a run's tuning merged in, and its head, by plain transformers alone."""
    tuned = {name: torch.tensor(one) for name, one in tensors(folder).items()}
    network = transformers.AutoModel.from_pretrained("base").eval()
    state = network.state_dict()
    for name, tensor in tuned.items():
        own = name.removeprefix("backbone.network.")
        if own in state:
            state[own].copy_(tensor)
        elif ".lora_A." in name:
            weight = state[own.partition(".lora_A.")[0] + ".weight"]
            change = tuned[name.replace("lora_A", "lora_B")].flatten(1) @ tensor.flatten(1)
            assert change.any()
            weight += 64 / 8 * change.reshape(weight.shape)

    def head(features):
        scaled = 20**0.5 * functional.normalize(features - features.mean(1, keepdim=True))
        return functional.linear(scaled, tuned["head.weight"], tuned["head.bias"]).detach()

    return network, head


def learner(shape=(1,), **keys):
    model = Pretrained(base="base", **keys)
    return building.build(model, Problem("multiclass", shape, 3), 0, Permit(["base"]))


def test_a_text_model_learns_and_answers_as_plain_transformers_does():
    save_text_base("base")
    test = reviews(40, 1)
    keys = {"training.rounds": 4}
    run = hanse.run(TEXTS, data=reviews(120), test=test, overrides=keys, out="run", **GIVEN)
    assert run.metrics["accuracy"] > 0.9
    network, head = rebuilt("run")
    tokenizer = transformers.AutoTokenizer.from_pretrained("base")
    each = (network(torch.tensor([tokenizer(text).input_ids])) for text in test.text)
    expected = head(torch.cat([one.last_hidden_state.mean(1) for one in each])).sigmoid()
    answers = hanse.predict("run", list(test.text), local=LOCAL)
    np.testing.assert_allclose(answers["probability"], expected[:, 0], atol=1e-4)
    with served("run", local=LOCAL) as client:
        same(asked(client, test), answers)
        for text in ("", "good " * 500):
            assert client.post("/predict", json={"text": text}).status_code == 200
    hanse.verify("run")

    save_text_base("base", seed=1)
    with pytest.raises(hanse.InputError, match="tuned on other weights"):
        hanse.predict("run", test, local=LOCAL)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("resnet", {}),
        slow("resnet", {"model.tune": "full"}),
        slow("vit", {"model.tune": "full", "model.last_blocks": 1, "training.optimizer": "adamw"}),
    ],
)
def test_an_image_model_learns_and_answers_as_plain_transformers_does(kind, keys):
    save_image_base("base", kind=kind)
    table = class_folders("photos")
    table["label"] = table.label == "red"
    run = hanse.run(IMAGES, data=table, overrides=keys, out="run", **GIVEN)
    assert run.metrics["auc"] > 0.9
    network, head = rebuilt("run")
    pixels = (pictures(36)[0] / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    inputs = torch.tensor(pixels).float().permute(0, 3, 1, 2)
    if kind == "vit":
        features = network(inputs, interpolate_pos_encoding=True).last_hidden_state.mean(1)
    else:
        features = network(inputs).pooler_output.flatten(1)
    expected = head(features).sigmoid()[:, 0]
    np.testing.assert_allclose(run.predict("photos")["probability"], expected, atol=1e-4)


def test_a_number_is_learned_at_the_default_rate():
    save_text_base("base")
    rows = reviews(120)
    rows["label"] = 100 + 10 * (rows.label == "like")
    keys = {"data.task": "regression", "training.rounds": 4}
    run = hanse.run(TEXTS, data=rows, overrides=keys, **GIVEN)
    assert run.metrics["rmse"] < 0.7 * rows.label.std()


def test_only_what_is_tuned_is_sent_and_saved():
    save_text_base("base")
    head = 16 * 3 + 3
    base = transformers.AutoModel.from_pretrained("base", add_pooling_layer=False)
    block = sum(map(torch.numel, base.encoder.layer[1].parameters()))
    for keys, size in (
        ({"last_blocks": 0}, 0),
        ({"tune": "full"}, base.num_parameters()),
        ({"tune": "full", "last_blocks": 1}, block),
        ({"rank": 2, "last_blocks": 1}, 6 * 2 * (16 + 16)),
        ({"rank": 2, "targets": ("query",)}, 2 * 2 * (16 + 16)),
    ):
        one = learner(**keys)
        assert one.sizes() == (size + head, 0)
        saved = one.export(one.initial())
        assert sum(tensor.size for tensor in saved.values()) == size + head + 32
        assert "last_blocks" not in keys or not any("layer.0" in name for name in saved)


def test_a_rows_clipped_gradient_depends_on_no_other_row_despite_batch_norm():
    save_image_base("base")
    one = learner((3, 8, 8), tune="full")
    inputs = pictures(3)[0].transpose(0, 3, 1, 2).astype(np.float32) / 255
    batch = inputs, np.arange(3)
    start, _ = one.train(one.initial(), [batch], OptimizerConfig(0.01))
    np.testing.assert_allclose(
        one.predict(start, inputs[:1]), one.predict(start, inputs)[:1], atol=1e-5
    )
    # A step of rate 1 on one row is its gradient, clipped to length 1.
    rows = [(inputs[[at]], np.array([at])) for at in range(3)]
    steps = [one.train(start, [row], OptimizerConfig(1.0))[0].parameters for row in rows]
    expected = sum(start.parameters - step for step in steps)
    np.testing.assert_allclose(one.clipped(start, batch, 1.0), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.base": "other"}, "has not allowed it"),
        ({"model.freeze": 1}, "model.last_blocks"),
        ({"model.last_blocks": 3}, "has 2 blocks"),
        ({"model.targets": ["query", "absent"]}, "names 'absent'.*end in 'dense'"),
        ({"text.column": "body"}, "no column 'body'.*text.column"),
        ({"text.words": 9}, "only text.column"),
        ({"data.features": ["text"]}, "Remove data.features"),
        ({"strategy.mixup": 0.2}, "cannot be blended"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    save_text_base("base")
    with pytest.raises(hanse.InputError, match=message):
        hanse.run(TEXTS, data=reviews(60), overrides=keys, **GIVEN)


def test_a_base_must_be_whole_safe_and_of_the_datas_kind():
    save_text_base("base")
    with pytest.raises(hanse.InputError, match="is no model of images"):
        learner((3, 8, 8))
    config = json.loads(Path("base/config.json").read_text())
    Path("base/config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(hanse.InputError, match=r"no weights for 'encoder\.layer\.2"):
        learner()
    Path("base/model.safetensors").rename("base/pytorch_model.bin")
    with pytest.raises(hanse.InputError, match=r"Cannot load.*safetensors"):
        learner()


def test_a_stored_model_still_predicts_and_its_run_verifies():
    shutil.copytree(ROOT / "tests/stored/pretrained-1", ".", dirs_exist_ok=True)
    answers = pd.DataFrame(hanse.predict("run", "rows.csv", local=LOCAL))
    pd.testing.assert_frame_equal(
        answers, pd.read_csv("expected.csv"), check_dtype=False, atol=1e-5
    )
    hanse.verify("run")


@pytest.mark.slow
def test_a_networked_run_and_a_resumed_one_give_the_simulations_model(monkeypatch):
    save_text_base("base")
    data = {name: reviews(30, seed) for seed, name in enumerate("abc")}
    job = TEXTS | {"simulate": {}, "model": TEXTS["model"] | {"tune": "full"}}
    federation = Federation(job, data)
    hanse.run(federation.job, out="simulated", **GIVEN)
    hanse.run(federation.job, out="resumed", overrides={"training.rounds": 1}, **GIVEN)
    hanse.run(federation.job, out="resumed", resume=True, **GIVEN)
    np.testing.assert_array_equal(weights("resumed"), weights("simulated"))

    lock = threading.Lock()  # These parties are threads, and share PyTorch's random state.

    def build_in_turn(*arguments):
        with lock:
            return building.build(*arguments)

    monkeypatch.setattr(building, "build_for_training", build_in_turn)
    federation.together(local=LOCAL)
    np.testing.assert_allclose(weights("a", "a"), weights("simulated"), atol=1e-5)
