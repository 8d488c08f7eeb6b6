import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn

import hanse
from hanse.models.learner import Problem
from hanse.models.pytorch.neural import TorchLearner
from tests.support import CLEAR, clinics, job, simulate

MODULE = """
import torch
from torch import nn

class Awkward(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.norm = nn.BatchNorm1d(shape[0], momentum=None)
        self.frozen = nn.Linear(shape[0], 6).requires_grad_(False)
        self.frozen.weight.copy_(torch.linspace(-1, 1, 6 * shape[0]).reshape(6, -1).sin())
        self.first, self.tied, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(1, 1)
        self.tied.weight = self.first.weight
        self.last = nn.Linear(6, 2 * outputs)
        self.scale = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))
        self.register_buffer("seen", torch.tensor(0.0))
        self.register_buffer("mask", torch.tensor([True, False]))
        self.register_buffer("floor", torch.tensor(-torch.inf))

    def forward(self, x):
        if self.training:
            self.seen = self.seen + 1000 * len(x)
        hidden = self.tied(self.first(self.frozen(self.norm(x))).tanh())
        return self.scale * self.last(hidden.clamp(min=self.floor))
"""


@pytest.fixture
def own_code(monkeypatch):
    Path("mine").mkdir()
    Path("mine/own_models.py").write_text(MODULE)
    Path("mine/local.toml").write_text('allow_models = ["own_models:Awkward"]')
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own_models", raising=False)
    return job(model={"kind": "torch", "factory": "own_models:Awkward"})


def test_late_changes_leave_a_variance_positive(own_code):
    keys = CLEAR | {"strategy": {"kind": "fedbuff", "buffer": 1}, "training.rounds": 3}
    result = hanse.run(
        own_code, data=clinics(), overrides=keys, local="mine/local.toml", quiet=True
    )
    assert (load_file(result.folder / "a/model.safetensors")["norm.running_var"] > 0.1).all()


@pytest.mark.parametrize("protection", [{}, CLEAR])
def test_buffers_counters_and_frozen_and_tied_layers_survive(own_code, protection):
    keys = protection | {"training.batch_size": 30, "training.weight_decay": 0.01}
    result = hanse.run(
        own_code, data=clinics(), overrides=keys, local="mine/local.toml", quiet=True
    )
    state = load_file(result.folder / "a/model.safetensors")
    fresh = sys.modules["own_models"].Awkward((5,), 1)

    def layout(tensors):
        return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}

    assert layout(state) == layout(fresh.state_dict())
    for name in ("frozen.weight", "mask", "floor"):
        assert torch.equal(state[name], fresh.state_dict()[name])
    assert torch.equal(state["tied.weight"], state["first.weight"])
    assert state["scale"] != 1
    rows, batches = np.array([60, 70, 80]), np.array([2, 3, 3])
    assert state["norm.num_batches_tracked"] == 4 * round(rows @ batches / rows.sum())
    assert state["seen"] == pytest.approx(4 * 1000 * rows @ rows / rows.sum())
    assert len(result.predict(clinics()["a"])["probability"]) == 60


def test_neither_a_job_nor_a_model_imports_what_is_not_allowed(own_code, monkeypatch):
    monkeypatch.syspath_prepend("mine")
    with pytest.raises(hanse.InputError, match="has not allowed it"):
        hanse.run(own_code, data=clinics(), local={"allow_models": ["own_models:Other"]})
    assert "own_models" not in sys.modules

    hanse.run(own_code, data=clinics(), local="mine/local.toml", out="run", quiet=True)
    del sys.modules["own_models"]
    with pytest.raises(hanse.InputError, match="has not allowed it"):
        hanse.predict("run", clinics()["a"])
    assert "own_models" not in sys.modules


@pytest.mark.parametrize(
    ("model", "plain"),
    [
        ({"kind": "linear"}, nn.Linear(5, 1)),
        (
            {"kind": "mlp", "hidden": [7]},
            nn.Sequential(nn.Flatten(), nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 1)),
        ),
    ],
)
def test_a_saved_model_runs_in_plain_pytorch(model, plain):
    _, folder = simulate(clinics(), {"model": model})
    path, frame = folder / "a/model.safetensors", clinics()["a"]
    plain.load_state_dict(load_file(path))
    with safe_open(path, "pt") as file:
        columns = json.loads(file.metadata()["hanse"])["preprocessing"]["columns"]
    inputs = []
    for column in columns:
        cells = frame[column["name"]]
        if column["kind"] == "number":
            inputs.append((cells - column["mean"]) / column["deviation"])
        else:
            inputs += [cells == value for value in column["values"]]
    theirs = plain(torch.tensor(np.column_stack(inputs), dtype=torch.float32)).sigmoid()[:, 0]
    ours = hanse.predict(folder, frame)["probability"]
    np.testing.assert_allclose(theirs.detach(), ours, atol=1e-6)


def test_a_cnn_learns_digits():
    digits = load_digits()
    table = job(
        data={"task": "multiclass"},
        simulate={"parties": 3},
        model={"kind": "cnn", "channels": [8], "hidden": [32]},
        training={"rounds": 5, "batch_size": 16, "learning_rate": 0.1},
    )
    test = digits.images[1500:], digits.target[1500:]
    summary, folder = simulate(
        (digits.images[:1500], digits.target[:1500]), {}, table, test={None: test}
    )
    accuracy = np.mean(hanse.predict(folder, test[0])["prediction"] == test[1])
    assert summary["metrics"]["accuracy"] == accuracy > 0.8
    with pytest.raises(hanse.InputError, match=r"the model takes images of \(1, 8, 8\)"):
        hanse.predict(folder, np.zeros((2, 9, 9)))


def test_a_module_that_gives_probabilities_is_refused():
    with pytest.raises(hanse.InputError, match="must give logits"):
        TorchLearner(
            lambda: nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()), Problem("binary", (2,), 1), 0
        )
