import numpy as np
import pytest
import torch
from torch import nn

from hanse import InputError
from hanse.data.schema import Category, Number, Schema
from hanse.models import building, catalogue, output_range
from hanse.models.gradients import OwnLearner
from hanse.models.learner import Problem
from hanse.models.pytorch.language import WordLearner
from hanse.models.pytorch.neural import TorchLearner
from hanse.training.learner_pool import LearnerPool


class Ending(nn.Module):
    def __init__(self, body, last):
        super().__init__()
        self.body, self.last = body, last

    def forward(self, rows):
        return self.last(self.body(rows))


def check(task, make):
    problem = Problem(task, (2,), 3 if task == "multiclass" else 1)
    learner = TorchLearner(make, problem, 0)
    output_range.check(learner, problem)
    return learner


class Radial(nn.Module):
    """Its outputs vanish once its centres are far from the rows."""

    def __init__(self):
        super().__init__()
        self.heights = nn.Parameter(torch.zeros(3))
        self.centres = nn.Parameter(torch.randn(3, 2))

    def forward(self, rows):
        return torch.exp(-torch.cdist(rows, self.centres).square()) @ self.heights


def deep(outputs):
    hidden = (layer for _ in range(40) for layer in (nn.Linear(8, 8), nn.ReLU()))
    return nn.Sequential(nn.Linear(2, 8), *hidden, nn.Linear(8, outputs))


@pytest.mark.parametrize("body", [lambda outputs: nn.Linear(2, outputs), deep])
@pytest.mark.parametrize(
    ("task", "outputs", "last"),
    [
        ("binary", 1, torch.sigmoid),
        ("binary", 1, lambda x: 1 / (1 + torch.exp(-x[:, 0]))),
        ("binary", 1, torch.relu),
        ("binary", 1, nn.functional.logsigmoid),
        ("binary", 2, lambda x: x.softmax(1)),
        ("multiclass", 3, lambda x: x.softmax(1)),
        ("multiclass", 3, torch.sigmoid),
        ("regression", 1, torch.sigmoid),
        ("regression", 1, nn.functional.softplus),
    ],
)
def test_squashed_outputs_are_refused_however_they_are_written(task, outputs, last, body):
    with pytest.raises(InputError, match=r"must give (logits|a standardised number)"):
        check(task, lambda: Ending(body(outputs), last))


@pytest.mark.parametrize(
    ("task", "make"),
    [
        ("binary", lambda: deep(1)),
        ("binary", Radial),
        ("binary", lambda: Ending(nn.Linear(2, 1), lambda x: x / 500)),
        ("binary", lambda: nn.Sequential(nn.Linear(2, 1), nn.Sigmoid(), nn.Linear(1, 1))),
        ("binary", lambda: Ending(nn.Linear(2, 1), lambda x: x * torch.sigmoid(x) - 3)),
        ("binary", lambda: Ending(nn.Linear(2, 2), lambda x: x.log_softmax(1))),
        ("multiclass", lambda: Ending(nn.Linear(2, 3), lambda x: x.log_softmax(1))),
        ("regression", lambda: nn.Linear(2, 1, bias=False)),
    ],
)
def test_a_sound_module_passes_and_keeps_its_weights(task, make):
    module = make()
    before = torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()
    np.testing.assert_array_equal(check(task, lambda: module).initial().parameters, before)


def test_a_language_model_and_a_learner_in_numpy_are_tried_too():
    problem = Problem("next_word", (1,), 1, ("a", "b"))
    words = WordLearner(lambda: Ending(nn.Embedding(4, 4), lambda x: x.softmax(-1)), ["a", "b"], 0)
    with pytest.raises(InputError, match="must give logits"):
        output_range.check(words, problem)

    class Probabilities:
        def start(self, random):
            return {"slopes": np.zeros(2)}

        def outputs(self, parameters, inputs):
            return 1 / (1 + np.exp(-inputs @ parameters["slopes"]))

        def gradient(self, parameters, inputs, targets):
            return 0.0, parameters

    problem = Problem("binary", (2,), 1)
    with pytest.raises(InputError, match="must give logits"):
        output_range.check(OwnLearner(Probabilities(), problem, 0), problem)


def test_such_a_model_is_refused_for_training_and_a_stored_one_still_opens(monkeypatch):
    monkeypatch.setattr(nn, "squashed", lambda: Ending(nn.Linear(1, 1), torch.sigmoid), False)
    model, permit = catalogue.Torch("torch.nn:squashed"), catalogue.Permit(("torch.nn:squashed",))
    schema = Schema("binary", [Number("x")], label=Category("y", ["0", "1"]))
    with pytest.raises(InputError, match="must give logits"):
        LearnerPool(0, permit)(model, schema)
    assert building.build(model, Problem("binary", (1,), 1), 0, permit).sizes() == (2, 0)
