"""Opens the job's PyTorch module to an attacker, who needs gradients by its inputs."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from hanse.auditing.attacks.knowledge import PublicKnowledge
from hanse.models.learner import Weights
from hanse.models.pytorch import generators
from hanse.models.pytorch.neural import TorchLearner


class AttackedModule:
    """Holds the job's module at given weights, in training mode but with dropout off."""

    def __init__(self, public: PublicKnowledge, weights: Weights) -> None:
        assert isinstance(public.learner, TorchLearner)
        self._learner = public.learner
        self._shape = public.schema.shape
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
        """Return the loss's gradient by the parameters, which can itself be differentiated."""
        loss = self._learner.loss(self._outputs(inputs), targets)
        return torch.autograd.grad(loss, self.parameters, create_graph=True, materialize_grads=True)

    def follows_inputs(self) -> bool:
        """Say whether the outputs have a gradient by the inputs."""
        rows = torch.zeros(2, *self._shape, requires_grad=True)
        total = self._outputs(rows).sum()
        return torch.autograd.grad(total, rows, allow_unused=True)[0] is not None

    def first_dense(self) -> tuple[slice, slice] | None:
        """Locate the weight and bias of a trained dense layer that takes a whole row as it is."""
        rows, calls = self._traced()
        for layer, given in calls:
            plain = given.shape == rows.flatten(1).shape and (given == rows.flatten(1)).all()
            if plain and self._places.keys() >= {id(layer.weight), id(layer.bias)}:
                return self._places[id(layer.weight)], self._places[id(layer.bias)]
        return None

    def last_bias(self) -> slice | None:
        """Locate the bias of the last dense layer, if it is trained."""
        _, calls = self._traced()
        return self._places.get(id(calls[-1][0].bias)) if calls else None

    def _outputs(self, inputs: Tensor) -> Tensor:
        with generators.unseeded():  # Dropout that is no layer of its own is still on.
            return self._learner.outputs(inputs)

    def _traced(self) -> tuple[Tensor, list[tuple[nn.Linear, Tensor]]]:
        """Run made-up rows through the module, and return them with each dense layer's input."""
        rows = torch.randn(2, *self._shape, generator=torch.Generator())
        calls = []
        hooks = [
            layer.register_forward_pre_hook(lambda layer, given: calls.append((layer, given[0])))
            for layer in self._module.modules()
            if isinstance(layer, nn.Linear)
        ]
        self._outputs(rows)
        for hook in hooks:
            hook.remove()
        return rows, calls
