"""`[strategy]`: how members take their steps, and how the mean update moves the global model."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Floats
from hanse.core.compatibility import Option, Part, Property
from hanse.core.settings import Count, Positive, Share
from hanse.models.optimizers import OptimizerConfig
from hanse.training.parts import READABLE_TRAINING, State

CONTROL = "control"
"""This entry of a state is SCAFFOLD's control variate: the model's c, or a member's own c_i."""


class Strategy(Option, frozen=True):
    """A strategy has a hook on each side of a round, and the keys that `augmentation` reads."""

    mixup: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0
    shift: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    flip: bool = False
    balance: bool = False

    table = "strategy"
    needs = READABLE_TRAINING

    def client_optimizer(
        self, plain: OptimizerConfig, start: Floats, drift: Floats | None
    ) -> OptimizerConfig:
        """Adjust a member's steps from `start`. `drift` is SCAFFOLD's c_i - c, once there is c."""
        return plain

    def server_step(self, mean_update: Floats, state: State) -> Floats:
        """Give what to add to the global weights. This may replace entries of the state."""
        return mean_update

    def parts(self) -> Iterator[Part]:
        yield from super().parts()
        for key in ("mixup", "shift", "flip"):
            if getattr(self, key):
                yield Part(f"strategy.{key}", [Property.LABELS], [Property.PLAIN_TRAINING])
        if self.balance:
            yield Part("strategy.balance", [Property.CLASSES], [Property.PLAIN_TRAINING])


class FedAvg(Strategy, frozen=True, tag="fedavg"):
    """The model moves by the mean update, as in McMahan et al. (2017)."""

    rules_out = ()


class FedProx(Strategy, frozen=True, tag="fedprox"):
    """Members add mu / 2 |w - start|^2 to their loss, as in Li et al. (2020)."""

    mu: Positive = 0.01

    needs = (*READABLE_TRAINING, Property.EACH_STEP)
    rules_out = ()

    def client_optimizer(
        self, plain: OptimizerConfig, start: Floats, drift: Floats | None
    ) -> OptimizerConfig:
        return plain.with_proximal_term(start, self.mu)


class Scaffold(Strategy, frozen=True, tag="scaffold"):
    """Members add c - c_i to each gradient, as in option II of Karimireddy et al. (2020).

    After its steps a member sets c_i <- c_i - c - update / (steps * rate). Here each update is
    scaled to the usual number of steps, and the controls are stored times that number and the first
    round's rate. Then c follows from the mean update, and no second vector is sent.
    """

    needs = (
        *READABLE_TRAINING,
        Property.EACH_STEP,
        Property.PLAIN_SGD,
        Property.SUMMED_STEPS,
        Property.UNROUNDED_UPDATES,
        Property.PLAIN_MEAN,
        Property.SAME_WEIGHTS,
    )
    rules_out = (Property.WHOLE_UPDATES,)

    def client_optimizer(
        self, plain: OptimizerConfig, start: Floats, drift: Floats | None
    ) -> OptimizerConfig:
        return plain if drift is None else plain.with_offset(-drift)

    @staticmethod
    def control_change(update: Floats, decay: float, state: State) -> Floats:
        """Give the change in a member's c_i. The model's c moves by its mean over all rows."""
        return np.asarray(-update / decay - state.get(CONTROL, 0), np.float32)


class FedAvgM(Strategy, frozen=True, tag="fedavgm"):
    """The server steps with momentum, as in Hsu et al. (2019)."""

    learning_rate: Positive = 1.0
    momentum: Share = 0.7

    rules_out = (Property.MEAN_IS_STEP,)

    def server_step(self, mean_update: Floats, state: State) -> Floats:
        state["momentum"] = self.momentum * state.get("momentum", 0) + mean_update
        return self.learning_rate * state["momentum"]


class _Adaptive(Strategy, frozen=True):
    """This is algorithm 2 of Reddi et al., "Adaptive Federated Optimization" (2021)."""

    learning_rate: Positive = 0.005
    momentum: Share = 0.9
    second_momentum: Share = 0.99
    tau: Positive = 1e-3

    rules_out = (Property.MEAN_IS_STEP,)

    def server_step(self, mean_update: Floats, state: State) -> Floats:
        first = self.momentum * state.get("momentum", 0) + (1 - self.momentum) * mean_update
        second = state.get("variance", np.float32(self.tau**2))
        change = self._second_moment_change(np.square(mean_update), second)
        second = second + (1 - self.second_momentum) * change
        state.update(momentum=first, variance=second)
        return np.asarray(self.learning_rate * first / (np.sqrt(second) + self.tau))

    def _second_moment_change(self, squares: Floats, second: Floats | np.float32) -> Floats:
        raise NotImplementedError


class FedAdam(_Adaptive, frozen=True, tag="fedadam"):
    """The second moment is a moving average of the squared updates."""

    def _second_moment_change(self, squares: Floats, second: Floats | np.float32) -> Floats:
        return squares - second


class FedYogi(_Adaptive, frozen=True, tag="fedyogi"):
    """The second moment moves toward the squared update, by a step in proportion to that square."""

    def _second_moment_change(self, squares: Floats, second: Floats | np.float32) -> Floats:
        return np.asarray(squares * np.sign(squares - second))


class FedBuff(Strategy, frozen=True, tag="fedbuff"):
    """A round averages whichever updates arrive first, as in Nguyen et al. (2022).

    `fedavg.schedules.Buffered` gathers those, and discounts the stale ones.
    """

    buffer: Count | None = None
    learning_rate: Positive = 1.0

    needs = (*READABLE_TRAINING, Property.SINGLE_UPDATES)
    rules_out = (Property.SYNCHRONOUS, Property.FIXED_TURNS)

    def server_step(self, mean_update: Floats, state: State) -> Floats:
        return self.learning_rate * mean_update


AnyStrategy = FedAvg | FedProx | Scaffold | FedAvgM | FedAdam | FedYogi | FedBuff
