"""`[training]`, in jobs that train one model in rounds."""

from collections.abc import Iterator
from math import ceil
from typing import Annotated

import msgspec

from hanse.core.compatibility import Part, Property
from hanse.core.errors import InputError
from hanse.core.settings import Count, Positive, Settings, Share
from hanse.models.optimizers import OptimizerName

_STEP_KEYS = (
    *("local_epochs", "local_steps", "batch_size", "optimizer", "learning_rate"),
    *("learning_rate_decay", "tolerance", "patience", "evaluate_every"),
)


class Training(Settings, frozen=True):
    rounds: Count = 50
    parties_per_round: Count | None = None
    spare_parties: Annotated[int, msgspec.Meta(ge=0)] = 0
    quorum: Count | None = None
    local_epochs: Count | None = None
    local_steps: Count | None = None
    batch_size: Count = 32
    optimizer: OptimizerName = "sgd"
    learning_rate: Positive | None = None
    learning_rate_decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    weight_decay: Share = 0.0
    tolerance: Share = 0.0
    patience: Count = 5
    evaluate_every: Count = 1

    def __post_init__(self) -> None:
        if self.local_epochs and self.local_steps:
            raise InputError("Set training.local_epochs or training.local_steps, not both.")

    def steps_for(self, rows: int) -> int:
        """Give the number of steps that a party with so many rows takes in a round."""
        return self.local_steps or (self.local_epochs or 1) * ceil(rows / self.batch_size)

    def step_keys(self) -> list[str]:
        """Name the keys that are set and that only tune SGD's steps."""
        return [key for key in self._set_keys() if key.partition(".")[2] in _STEP_KEYS]

    def round_keys(self) -> list[str]:
        """Name the other keys that are set, but for `rounds`."""
        return [
            key for key in self._set_keys() if key not in (*self.step_keys(), "training.rounds")
        ]

    def _set_keys(self) -> list[str]:
        default = Training()
        keys = self.__struct_fields__
        return [f"training.{key}" for key in keys if getattr(self, key) != getattr(default, key)]

    def parts(self) -> Iterator[Part]:
        """Yield the keys that do not go with every other setting."""
        if self.spare_parties:
            yield Part("training.spare_parties", [Property.SYNCHRONOUS], [Property.NO_SPARES])
        if self.quorum:
            yield Part("training.quorum", [Property.SYNCHRONOUS, Property.ONE_SUM], rules_out=())
        if self.tolerance:
            yield Part("training.tolerance", [Property.LOSS], rules_out=())
        if self.local_epochs:
            yield Part("training.local_epochs", rules_out=[Property.ONE_GRADIENT])
        if self.local_steps and self.local_steps > 1:
            yield Part(
                "training.local_steps above 1",
                rules_out=[Property.ONE_GRADIENT],
                undo="remove training.local_steps",
            )
        if self.optimizer != "sgd":
            yield Part(
                f'training.optimizer = "{self.optimizer}"',
                rules_out=[Property.PLAIN_SGD],
                undo='set training.optimizer = "sgd"',
            )
