"""PyTorch modules cross the link whole. The script's side runs in a thread here, to save time."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import hanse
from hanse.core import storage
from hanse.jobs.horizontal.algorithms.fedavg.scripts.trainer import ScriptTrainer
from hanse.models.learner import Weights
from hanse.net.channel import BrokenOff
from hanse.script.link import SOCKET_VARIABLE, ScriptLink
from hanse.script.session import Session
from hanse.script.tensors import ModelTensors


@contextmanager
def trainer_of(model, train, monkeypatch, wait=id):
    ours, theirs = socket.socketpair()
    monkeypatch.setenv(SOCKET_VARIABLE, str(theirs.detach()))
    process = SimpleNamespace(
        link=ScriptLink(ours), explaining_end=nullcontext, await_answer=wait, expect=id
    )
    with ThreadPoolExecutor(1) as pool, ours:
        pool.submit(lambda: [train() for _ in Session(model, 8).turns()])
        yield ScriptTrainer(process, lambda: None)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.first, self.norm, self.second = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, inputs):
        return self.second(self.norm(self.first(self.frozen(inputs))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_model_file_is_the_trained_modules_state_dict(dtype, monkeypatch, tmp_path):
    torch.manual_seed(0)
    model = Network().to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)

    def train():
        model(torch.randn(8, 4, dtype=dtype)).square().mean().backward()
        optimizer.step()

    with trainer_of(model, train, monkeypatch) as trainer:
        assert trainer.layout.sizes() == (16 + 4 + 4 + 4 + 4, 4 + 4 + 1)
        first = trainer.first_weights()
        update = trainer.train(first, 1, b"", should_score=False).update
        end = Weights(first.parameters + update.parameters, first.buffers + update.buffers)
        found = trainer.layout.state_dict(end, trainer.fixed)
    storage.write_tensors(tmp_path / "model", storage.Stored(), found)
    assert storage.checksum(tmp_path / "model")
    torch.testing.assert_close(load_file(tmp_path / "model"), model.state_dict(), atol=1e-6, rtol=0)
    assert update.parameters.any()
    assert found["norm.num_batches_tracked"] == 1


def test_rounding_to_bfloat16_is_not_taken_for_an_update(monkeypatch):
    model = {"weight": torch.ones(2, dtype=torch.bfloat16)}
    with trainer_of(model, lambda: model["weight"][0].add_(0.5), monkeypatch) as trainer:
        joint = Weights(np.full(2, 1.001, np.float32), np.zeros(0))
        assert trainer.train(joint, 1, b"", False).update.parameters.tolist() == [0.5, 0]


def test_an_update_that_comes_too_late_is_not_taken_for_the_next_rounds(monkeypatch):
    model = {"weight": np.zeros(1)}
    steps = iter([1, 10])
    wait = Mock(side_effect=[None, BrokenOff("It went on without us."), None, None])
    with trainer_of(model, lambda: model["weight"].fill(next(steps)), monkeypatch, wait) as trainer:
        joint = Weights(np.zeros(1, np.float32), np.zeros(0))
        with pytest.raises(BrokenOff):
            trainer.train(joint, 1, b"", False)
        assert trainer.train(joint, 2, b"", False).update.parameters.tolist() == [10]


def test_a_layer_that_is_unfrozen_in_mid_run_is_refused():
    model = Network()
    tensors = ModelTensors(model)
    tensors.check_unchanged()
    model.frozen.requires_grad_(True)
    with pytest.raises(hanse.InputError, match=r"'frozen\.bias' was frozen"):
        tensors.check_unchanged()


def test_batchnorms_statistics_are_found_in_a_list_with_no_names():
    state = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)).state_dict()
    entries = ModelTensors([tensor.numpy() for tensor in state.values()]).entries
    buffers = [list(state)[int(entry["name"])] for entry in entries if entry["role"] == "buffer"]
    assert buffers == ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
