"""The pages on scripts are followed as written, or with fewer parties where a start is slow."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import hanse
from hanse.core import seeds
from tests.own_scripts import test_flower
from tests.support import FLOWER_PYTHON, ROOT, needs_flower, tensors
from tests.test_docs import blocks, follow


def at_one_party(out, files):
    """Give the replacement that leaves a command with one party, and so with one slow start."""
    flags = f"--set 'parties={{north={{{files}}}}}' --set protection.kind=none"
    return {f"--out {out}": f"--out {out} {flags}"}


def saved(page, name):
    return next(body for lead, _, body in blocks(page) if f"`{name}`" in lead)


def write_digits():
    _, (_, _, dealing), *_ = blocks("docs/scripts.md")
    exec(dealing, {})


def test_the_plain_script_and_the_federated_one_differ_in_two_lines(capsys):
    diff = re.search(r"(?s)```diff\n(.*?)```", (ROOT / "docs/scripts.md").read_text())[1]
    added, removed = (re.findall(rf"(?m)^{sign}(.*\n)", diff) for sign in (r"\+", "-"))
    assert (added[0], len(added), len(removed)) == ("import hanse\n", 3, 2)
    federated = plain = saved("docs/scripts.md", "train.py")
    for new, old in zip(added, ["", *removed], strict=True):
        assert new in plain
        plain = plain.replace(new, old)
    assert "hanse" not in plain

    write_digits()
    models = []
    for script in (plain, federated):
        torch.manual_seed(0)
        exec(script, variables := {})
        models.append(variables["model"].state_dict())
    torch.testing.assert_close(*models, atol=0, rtol=0)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.slow
def test_with_plain_sgd_the_script_gives_the_built_in_trainers_model():
    """Both start from one seed and take whole batches, of columns that are already standardised."""
    write_digits()
    parts = {name: np.loadtxt(f"{name}.csv", delimiter=",") for name in ("north", "west")}
    random = np.random.default_rng(0)
    for part in parts.values():
        part[:, :-1] += random.normal(0, 0.1, part[:, :-1].shape)
    pooled = np.concatenate(list(parts.values()))[:, :-1]
    for name, part in parts.items():
        part[:, :-1] = (part[:, :-1] - pooled.mean(0)) / pooled.std(0)
        np.savetxt(f"{name}.csv", part, delimiter=",")
    seeded = f"torch.manual_seed({seeds.derive(0, 'model')})\nmodel = nn"
    changes = {"np.savetxt": "id(name) or print", "size=32": "size=1000", "model = nn": seeded}
    changes |= {
        'south.data = "south.csv"': "",
        "[parties]": "protection.min_parties = 2\n[parties]",
    }
    follow("docs/scripts.md", **changes)
    assert float(Path("run/north/script.log").read_text().split()[-1]) > 0.7

    names = [f"x{place:02}" for place in range(64)]
    built_in = {
        "kind": "horizontal",
        "data": {"task": "multiclass", "columns": [*names, "label"]},
        "model": {"kind": "mlp", "hidden": [32]},
        "protection": {"min_parties": 2},
        "training": {"rounds": 20, "batch_size": 1000, "learning_rate": 0.2},
    }
    hanse.run(built_in, data={name: f"{name}.csv" for name in parts}, out="own", quiet=True)
    pairs = zip(sorted(tensors("run").items()), sorted(tensors("own").items()), strict=True)
    gaps = np.concatenate([np.abs(found - own).ravel() for (_, found), (_, own) in pairs])
    assert np.median(gaps) < 1e-6
    assert gaps.max() < 1e-3  # Rounding can put a row on the other side of a ReLU's kink.


@pytest.mark.slow
def test_the_segmentation_page_runs():
    files = 'data="west_train.npz", test="west_test.npz"'
    follow("docs/segmentation.md", **at_one_party("segmented", files))
    summary = json.loads(Path("segmented/summary.json").read_text())
    assert summary["history"][0]["dice"] < 0.6 < 0.8 < summary["metrics"]["dice"]
    assert tensors("segmented")["down.1.num_batches_tracked"] == 8 * 6


@pytest.mark.slow
def test_the_page_on_lightning_and_the_hugging_face_trainer_runs(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_digits()
    Path("job.toml").write_text(saved("docs/scripts.md", "job.toml"))
    write_tiny_encoder(Path("tiny"))
    changes = {
        "sentence-transformers/all-MiniLM-L6-v2": "tiny",
        "2e-4": "2e-2",
        "rounds = 3": "rounds = 8",
        **at_one_party("lit", 'data="north.csv"'),
        **at_one_party("tuned", 'data="north.tsv"'),
    }
    follow("docs/trainers.md", **changes)

    layers = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    nn.ModuleDict({"layers": layers}).load_state_dict(load_file("lit/north/model.safetensors"))
    unseen = torch.tensor(np.loadtxt("south.csv", delimiter=",", dtype="float32"))
    assert (layers(unseen[:, :-1]).argmax(1) == unseen[:, -1]).float().mean() > 0.6
    for run in ("lit", "tuned"):
        summary = json.loads(Path(run, "summary.json").read_text())
        assert summary["warnings"] == []  # A round that trained nothing would have one.
    assert summary["history"][0]["loss"] > 0.5 > summary["history"][-1]["loss"]


def write_tiny_encoder(folder):
    """Write a BERT of one small layer, whose weights are all missing and so are drawn anew."""
    folder.mkdir()
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "card",
        "payment",
        "transfer",
        "password",
        "login",
        "account",
    ]
    (folder / "vocab.txt").write_text("\n".join(words))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": len(words)}
    config = {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 1, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({}, folder / "model.safetensors", {"format": "pt"})


@needs_flower
@pytest.mark.slow
def test_the_flower_page_runs():
    test_flower.write_app("with_client_fn")
    app = Path(shutil.move("app", "my-app"))
    (app / ".venv").symlink_to(FLOWER_PYTHON.parents[1])
    task = (app / "task.py").read_text()
    (app / "task.py").write_text(task.replace('context.node_config["data"]', '"../c.npy"'))
    follow("docs/flower.md", **{"parties = 3 }": "parties = 2 }\nprotection.min_parties = 2"})
    history = json.loads(Path("run/summary.json").read_text())["history"]
    assert history[0]["test_loss"] > 1.5 * history[-1]["test_loss"]
