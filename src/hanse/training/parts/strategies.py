"""`[strategy]`: how members train, and how the mean of their changes moves the model."""

from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Floats
from hanse.core.settings import Choice, Count, Positive, Share
from hanse.models.optimizers import OptimizerConfig
from hanse.training.parts import State

SHARED = "control"
"""The one entry of a strategy's state that members need."""


class FedAvg(Choice, frozen=True, tag="fedavg"):
    """McMahan et al. (2017). Its keys are for `augmentation`, and every strategy has them."""

    mixup: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0
    shift: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    flip: bool = False
    balance: bool = False

    def steer(self, plain: OptimizerConfig, start: Floats, drift: Floats | None) -> OptimizerConfig:
        """A member's steps. `drift` is SCAFFOLD's c_i - c, once there is a c."""
        return plain

    def move(self, change: Floats, state: State) -> Floats:
        """What to add to the weights. It may replace entries of the state."""
        return change


class FedProx(FedAvg, frozen=True, tag="fedprox"):
    """Li et al. (2020): members add mu / 2 |w - start|^2 to their loss."""

    mu: Positive = 0.01

    def steer(self, plain: OptimizerConfig, start: Floats, drift: Floats | None) -> OptimizerConfig:
        return plain.with_proximal_term(start, self.mu)


class Scaffold(FedAvg, frozen=True, tag="scaffold"):
    """Karimireddy et al. (2020), option II: members add c - c_i to each gradient, and then

        c_i <- c_i - c - change / (steps * rate).

    Here each change is scaled to the usual number of steps, and the controls are kept times those
    and the first round's rate. Then c follows from the mean change, and no second vector is sent.
    """

    def steer(self, plain: OptimizerConfig, start: Floats, drift: Floats | None) -> OptimizerConfig:
        return plain if drift is None else plain.with_offset(-drift)

    @staticmethod
    def shift_of(change: Floats, decay: float, state: State) -> Floats:
        """Of a member's control. That of the model moves by the mean, times the members' share."""
        return np.asarray(-change / decay - state.get(SHARED, 0), np.float32)


class FedAvgM(FedAvg, frozen=True, tag="fedavgm"):
    """Hsu et al. (2019): m <- momentum m + change."""

    learning_rate: Positive = 1.0
    momentum: Share = 0.7

    def move(self, change: Floats, state: State) -> Floats:
        state["momentum"] = self.momentum * state.get("momentum", 0) + change
        return self.learning_rate * state["momentum"]


class FedAdam(FedAvg, frozen=True, tag="fedadam"):
    """Reddi et al., "Adaptive Federated Optimization" (2021), algorithm 2."""

    learning_rate: Positive = 0.005
    momentum: Share = 0.9
    second_momentum: Share = 0.99
    tau: Positive = 1e-3

    def move(self, change: Floats, state: State) -> Floats:
        first = self.momentum * state.get("momentum", 0) + (1 - self.momentum) * change
        second, squares = state.get("variance", np.float32(self.tau**2)), np.square(change)
        second = second + (1 - self.second_momentum) * self._toward(squares, second)
        state.update(momentum=first, variance=second)
        return np.asarray(self.learning_rate * first / (np.sqrt(second) + self.tau))

    def _toward(self, squares: Floats, second: Floats | np.float32) -> Floats:
        return squares - second


class FedYogi(FedAdam, frozen=True, tag="fedyogi"):
    def _toward(self, squares: Floats, second: Floats | np.float32) -> Floats:
        return np.asarray(squares * np.sign(squares - second))


class FedBuff(FedAvg, frozen=True, tag="fedbuff"):
    """Nguyen et al. (2022). `schedules.Buffered` gathers its changes, and discounts late ones."""

    buffer: Count | None = None
    learning_rate: Positive = 1.0

    def move(self, change: Floats, state: State) -> Floats:
        return self.learning_rate * change


Strategy = FedAvg | FedProx | Scaffold | FedAvgM | FedAdam | FedYogi | FedBuff
