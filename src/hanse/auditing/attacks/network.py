"""The job's PyTorch module as an attacker holds it: open to gradients of its inputs."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from hanse.auditing.attacks.knowledge import Public
from hanse.models.learner import Weights
from hanse.models.pytorch.neural import TorchLearner


class Network:
    def __init__(self, public: Public, weights: Weights) -> None:
        assert isinstance(public.learner, TorchLearner)
        self._learner, self._shape = public.learner, public.schema.shape
        self._module = self._learner.opened(weights).train()
        for layer in self._module.modules():
            if isinstance(layer, nn.modules.dropout._DropoutNd):
                layer.eval()
        self.parameters = [one for one in self._module.parameters() if one.requires_grad]
        ends = [0, *accumulate(map(torch.numel, self.parameters))]
        self._places = {
            id(one): slice(*ends[at : at + 2]) for at, one in enumerate(self.parameters)
        }

    def gradient(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        loss = self._learner.loss(self._learner.outputs(inputs), targets)
        return torch.autograd.grad(loss, self.parameters, create_graph=True, materialize_grads=True)

    def follows_inputs(self) -> bool:
        """Whether a gradient leads back to them."""
        rows = torch.zeros(2, *self._shape, requires_grad=True)
        total = self._learner.outputs(rows).sum()
        return torch.autograd.grad(total, rows, allow_unused=True)[0] is not None

    def first_dense(self) -> tuple[slice, slice] | None:
        """The weight and the bias of a trained layer that takes a whole row as it is."""
        rows, calls = self._traced()
        for layer, given in calls:
            plain = given.shape == rows.flatten(1).shape and (given == rows.flatten(1)).all()
            if plain and self._places.keys() >= {id(layer.weight), id(layer.bias)}:
                return self._places[id(layer.weight)], self._places[id(layer.bias)]
        return None

    def last_bias(self) -> slice | None:
        _, calls = self._traced()
        return self._places.get(id(calls[-1][0].bias)) if calls else None

    def _traced(self) -> tuple[Tensor, list[tuple[nn.Linear, Tensor]]]:
        """Made-up rows, and what each dense layer is given for them."""
        rows, calls = torch.randn(2, *self._shape, generator=torch.Generator()), []
        hooks = [
            layer.register_forward_pre_hook(lambda layer, given: calls.append((layer, given[0])))
            for layer in self._module.modules()
            if isinstance(layer, nn.Linear)
        ]
        self._learner.outputs(rows)
        for hook in hooks:
            hook.remove()
        return rows, calls
