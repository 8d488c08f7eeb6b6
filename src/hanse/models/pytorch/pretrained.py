"""Fine-tuning a pretrained backbone of images or text, under a new linear head."""

import hashlib
from functools import partial
from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hanse import tasks
from hanse.core.arrays import Array, Floats
from hanse.core.compact import Matrix
from hanse.core.errors import InputError
from hanse.models.catalogue import Permit, Pretrained
from hanse.models.learner import Batch, Problem, Weights
from hanse.models.pytorch import row_gradients
from hanse.models.pytorch.backbones import Backbone, ImageBackbone, TextBackbone
from hanse.models.pytorch.bases import Base
from hanse.models.pytorch.modules import ModuleLearner

BASE_DIGEST = "base_sha256"
"""A model file holds only what was tuned, and under this name the hash of the base that it fits."""

_PREDICTION_BATCH = 32


class Classifier(nn.Module):
    """A backbone and a linear head. It takes a NumPy array of images or of texts."""

    def __init__(self, backbone: Backbone, width: int, problem: Problem) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, problem.outputs)
        self._length = _feature_length(problem)
        # A random head would send random gradients into the backbone, and spoil what it knows.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Array) -> Tensor:
        features = self.backbone(inputs)
        centred = features - features.mean(dim=1, keepdim=True)
        outputs: Tensor = self.head(self._length * functional.normalize(centred))
        return outputs


class PretrainedLearner(ModuleLearner):
    """Only the head and the tuned part of the backbone are trained, sent and saved."""

    _module: Classifier
    _max_gradient_norm = 1.0  # This is customary in fine-tuning.

    def __init__(self, model: Pretrained, problem: Problem, seed: int, permit: Permit) -> None:
        self._task = tasks.supervised(problem.task)
        make = partial(_classifier, model, Base(model.base, permit), problem)
        super().__init__(make, seed, permit.device)

    def signature(self) -> str:
        shapes = [(name, tuple(tensor.shape)) for name, tensor in self._state().items()]
        return hashlib.sha256(self._module.backbone.digest() + ascii(shapes).encode()).hexdigest()

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        self._set_weights(weights)
        outputs = np.empty((len(inputs), self._module.head.out_features), np.float32)
        with torch.no_grad():
            for at in range(0, len(inputs), _PREDICTION_BATCH):
                rows = slice(at, at + _PREDICTION_BATCH)
                outputs[rows] = self._module(inputs[rows]).numpy(force=True)
        return outputs

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        self._set_weights(weights)
        inputs, targets = batch
        losses = (self._batch_loss((inputs[[at]], targets[[at]])) for at in range(len(targets)))
        return row_gradients.clipped_one_by_one(losses, self._parameters, clip)

    def check_private(self, by_row: bool) -> None:
        """Accept every base, since a backbone neither mixes rows nor keeps statistics of them."""

    def _check_module(self) -> None:
        """Do nothing, since the backbone has already been tried, to find the head's width."""

    def _batch_loss(self, batch: Batch) -> Tensor:
        return self._task.torch_loss(self._module(batch[0]), self._tensor(batch[1]))

    def _state(self) -> dict[str, Tensor]:
        named = self._module.named_parameters()
        tuned = {name: one.detach() for name, one in named if one.requires_grad}
        digest = torch.tensor(list(self._module.backbone.digest()), dtype=torch.uint8)
        return tuned | {BASE_DIGEST: digest}

    def _load(self, state: dict[str, Tensor]) -> None:
        own = self._state()
        if BASE_DIGEST not in state or not torch.equal(state[BASE_DIGEST], own[BASE_DIGEST]):
            raise ValueError(
                "it was tuned on other weights, or with another tokenizer, than model.base has "
                "here. Put the base of that time in a folder of that name, beside the --local file."
            )
        if state.keys() != own.keys():
            raise ValueError("other layers were tuned in it")
        self._module.load_state_dict(state, strict=False)


def _feature_length(problem: Problem) -> float:
    """Give the length to which features are scaled, so that one learning rate suits every job.

    The head's steps are stable while the rate times the squared length times the loss's curvature
    is under 2. The rate is 0.2 by default, and the curvature starts at about one over the number
    of classes. For a numeric label it is 1. Model files depend on these lengths.
    """
    if not tasks.named(problem.task).has_classes:
        return 2.0
    return min(sqrt(10 * max(problem.outputs, 2)), 20.0)


def _classifier(model: Pretrained, base: Base, problem: Problem) -> Classifier:
    backbone: Backbone
    probe: Array
    if len(problem.shape) == 3:
        backbone = ImageBackbone(model, base)
        probe = np.zeros((1, *problem.shape), np.float32)
        tried = f"an image of {problem.shape}, which data.image_size can change"
    else:
        backbone = TextBackbone(model, base)
        probe = np.array(["a text"], object)
        tried = "a text"
    try:
        with torch.no_grad():
            width = backbone(probe).shape[1]
    except Exception as error:
        raise InputError(f"model.base {model.base!r} fails on {tried}: {error}") from error
    return Classifier(backbone, width, problem)
