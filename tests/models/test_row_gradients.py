import numpy as np
import pytest
import torch
from torch import nn

from hanse.core.errors import InputError
from hanse.models.learner import Problem
from hanse.models.linear import LinearLearner
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch.neural import TorchLearner

RANDOM = np.random.default_rng(0)
INPUTS, LABELS = RANDOM.normal(size=(9, 4)).astype("f4"), RANDOM.integers(0, 3, 9)


class Recurrent(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.cell = nn.GRU(1, 3, batch_first=batch_first)
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.cell(x[..., None])[0][:, -1]


def around(layer):
    return lambda: nn.Sequential(nn.Linear(4, 6), layer, nn.Tanh(), nn.Linear(6, 3))


def convolved():
    first = nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(2, 1)), nn.MaxPool2d(2), nn.Linear(3, 4)
    return nn.Sequential(*first, nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(6, 3))


def learner(make, shape=(4,)):
    problem = Problem("multiclass", shape, 3)
    return TorchLearner(make, problem, 0) if make else LinearLearner(problem)


@pytest.mark.parametrize(
    "make", [None, around(nn.GroupNorm(2, 6)), around(nn.ReLU()), Recurrent, convolved]
)
def test_the_clipped_sum_is_that_of_plain_steps_on_single_rows(make):
    inputs = RANDOM.normal(size=(9, 2, 7, 6)).astype("f4") if make is convolved else INPUTS
    model = learner(make, inputs.shape[1:])
    model.check_private(by_row=True)
    start = model.train(model.initial(), [(inputs, LABELS)], OptimizerConfig(0.5))[0]
    rows = [[(inputs[[at]], LABELS[[at]])] for at in range(9)]
    steps = np.array(
        [start.parameters - model.train(start, r, OptimizerConfig(1))[0].parameters for r in rows]
    )
    lengths = np.linalg.norm(steps, axis=1)
    expected = np.minimum(1, (clip := float(np.median(lengths))) / lengths) @ steps
    np.testing.assert_allclose(model.clipped(start, (inputs, LABELS), clip), expected, atol=1e-4)


@pytest.mark.parametrize("make", [None, around(nn.Identity()), around(nn.ReLU())])
@pytest.mark.parametrize("value", [1e30, np.inf])
def test_a_wild_row_adds_no_more_than_the_clip(make, value):
    model, inputs = learner(make), INPUTS.copy()
    inputs[0] = value
    with np.errstate(all="ignore"):
        sums = [model.clipped(model.initial(), (inputs[n:], LABELS[n:]), 1) for n in (0, 1)]
    assert np.linalg.norm(sums[0] - sums[1]) <= 1 + 1e-5


@pytest.mark.parametrize(
    ("make", "by_row", "said"),
    [
        (around(nn.BatchNorm1d(6)), True, "'1'.*BatchNorm1d, mixes the rows.*GroupNorm"),
        (around(nn.BatchNorm1d(6)), False, "keeps statistics.*track_running_stats=False"),
        (lambda: Recurrent(batch_first=False), True, "depends on the other rows.*batch_first"),
        (around(nn.Softmax(dim=0)), True, "depends on the other rows"),
    ],
)
def test_a_layer_that_noise_would_not_cover_is_refused_with_the_fix(make, by_row, said):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=said):
        learner(make).check_private(by_row)
