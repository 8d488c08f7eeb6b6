"""The kinds of `[model]`, and which of them a machine can and may build."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import msgspec

from hanse.core import extras
from hanse.core.errors import InputError
from hanse.core.settings import Choice, Count, Positive
from hanse.models.boosting import Trees
from hanse.tasks import LABELLED, OBSERVED

Width = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
Layers = Annotated[tuple[Width, ...], msgspec.Meta(max_length=100)]

CNN_NEEDS_IMAGES = (
    "model.kind 'cnn' needs images. For a table, choose 'mlp' or 'linear'. If it lists image "
    "files, name the column of their paths as data.image."
)


class _ModelSettings(Choice, frozen=True, kw_only=True):
    """The keys that every kind of `[model]` has, which are those of a warm start."""

    start: str | None = None
    freeze: Count | tuple[Count, ...] | None = None
    pull: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None

    tasks: ClassVar[tuple[str, ...]] = LABELLED
    needs: ClassVar[tuple[tuple[str, str], ...]] = (("torch", "torch"),)
    """These are the modules that it imports, each with the extra that installs it."""

    @property
    def foreign(self) -> str | None:
        """The name of any code or weights that are not ours, which a machine must allow."""
        return None

    @property
    def layer_count(self) -> int | None:
        """The number of layers that have weights, if the settings alone tell it."""
        return None

    def bare(self) -> Self:
        """Return these settings without the keys that only training needs."""
        return msgspec.structs.replace(self, start=None, freeze=None, pull=None)

    def describe(self) -> str:
        """Return the keys that define the model, as JSON for a message."""
        keys = {k: v for k, v in msgspec.to_builtins(self.bare()).items() if v is not None}
        return msgspec.json.encode(keys).decode()


class Linear(_ModelSettings, frozen=True, tag="linear"):
    """A generalised linear model or Cox regression, which needs only NumPy."""

    l2: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    solver: Literal["newton", "sgd"] | None = None
    missing: Literal["mean", "drop"] | None = None
    rows_per_coefficient: Annotated[float, msgspec.Meta(ge=0, le=1000)] | None = None

    tasks = (*LABELLED, *OBSERVED)
    needs = ()

    def bare(self) -> Self:
        return type(self)()

    def refusals_outside_horizontal(self, has_exact_solver: bool) -> Iterator[str]:
        """Yield the refusals of keys that only a coordinator's exact fit has a use for."""
        if self.missing == "drop" or self.rows_per_coefficient is not None:
            yield 'model.missing and model.rows_per_coefficient are for kind = "horizontal".'
        if self.solver == "newton" and not has_exact_solver:
            yield "Peers train by SGD, with nobody to take Newton's steps. Remove model.solver."

    @property
    def layer_count(self) -> int:
        return 1


class Mlp(_ModelSettings, frozen=True, tag="mlp"):
    """A multilayer perceptron with ReLU activations."""

    hidden: Layers = (64,)

    @property
    def layer_count(self) -> int:
        return len(self.hidden) + 1


class Cnn(_ModelSettings, frozen=True, tag="cnn"):
    """A convolutional network for images."""

    channels: Layers = (32, 64)
    hidden: Layers = (512,)

    @property
    def layer_count(self) -> int:
        return len(self.channels) + len(self.hidden) + 1


class Lstm(_ModelSettings, frozen=True, tag="lstm"):
    """A recurrent language model over whole words."""

    embedding: Width = 64
    hidden: Width = 128

    tasks = ("next_word",)


class _FactorySettings(_ModelSettings, frozen=True):
    """A model that a user's function makes."""

    factory: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", self.factory):
            raise InputError(
                f'model.factory must look like "my_models:make", but is {self.factory!r}.'
            )

    @property
    def foreign(self) -> str:
        return self.factory


class Torch(_FactorySettings, frozen=True, tag="torch"):
    """A user's own PyTorch module."""

    tasks = (*LABELLED, "next_word")


class Own(_FactorySettings, frozen=True, tag="learner"):
    """A user's own learner, which needs no framework."""

    needs = ()


class OnBase(_ModelSettings, frozen=True):
    """A model that builds on a pretrained one, with the keys of its low-rank adapters."""

    base: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    alpha: Positive = 16.0
    targets: tuple[str, ...] = ()

    @property
    def foreign(self) -> str:
        return self.base


class Lora(OnBase, frozen=True, tag="lora"):
    """Low-rank adapters on a pretrained language model."""

    tasks = ("next_word",)
    needs = ("torch", "lora"), ("transformers", "lora"), ("peft", "lora")


class Pretrained(OnBase, frozen=True, tag="pretrained"):
    """A pretrained model of images or text under a new linear head, fine-tuned to learn a label."""

    alpha: Positive = 64.0
    """With less, the head's gradient dwarfs the adapters', and SGD hardly moves them."""
    tune: Literal["lora", "full"] = "lora"
    last_blocks: Annotated[int, msgspec.Meta(ge=0, le=10_000)] | None = None
    tokens: Annotated[int, msgspec.Meta(ge=4, le=100_000)] = 256

    needs = ("torch", "pretrained"), ("transformers", "pretrained"), ("peft", "pretrained")
    image_size: ClassVar[int] = 224  # Most models are pretrained at ImageNet's customary size.

    def __post_init__(self) -> None:
        if self.freeze:
            raise InputError(
                "A pretrained model is frozen by blocks. In place of model.freeze, set "
                "model.last_blocks to the number of blocks to tune, or to 0 for only the head."
            )
        if self.targets and not self.has_adapters:
            raise InputError("model.targets names layers for LoRA, which is not in use. Remove it.")

    @property
    def has_adapters(self) -> bool:
        return self.tune == "lora" and self.last_blocks != 0


class Policy(_ModelSettings, frozen=True, tag="policy"):
    """A policy for a Gymnasium environment."""

    environment: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    features: Annotated[int, msgspec.Meta(ge=0, le=2000)] = 0
    steps: Annotated[int, msgspec.Meta(ge=2, le=100_000)] = 1000
    discount: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.995
    episodes: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 10

    tasks = ("reinforcement",)
    needs = (("gymnasium", "rl"),)

    @property
    def foreign(self) -> str | None:
        """A name with a colon is foreign, because Gymnasium imports what comes before that."""
        return self.environment if ":" in self.environment else None


class JointTrees(Trees, frozen=True, tag="trees"):
    """Boosted trees over the rows of several parties. They have no warm start."""

    start: ClassVar[None] = None
    freeze: ClassVar[None] = None
    pull: ClassVar[None] = None
    foreign: ClassVar[None] = None
    layer_count: ClassVar[None] = None
    tasks: ClassVar[tuple[str, ...]] = "binary", "multiclass", "regression"
    needs: ClassVar[tuple[tuple[str, str], ...]] = ()

    def bare(self) -> Self:
        return self

    def describe(self) -> str:
        return msgspec.json.encode({"kind": self.kind}).decode()


class OwnTraining(_ModelSettings, frozen=True):
    """A model that only a user's own training code knows, which each member runs as a process."""

    path_key: ClassVar[str]
    """This key holds the path of that code."""

    tasks = ("script",)
    needs = ()

    @property
    def path(self) -> str:
        return str(getattr(self, self.path_key))


class Script(OwnTraining, frozen=True, tag="script"):
    """A Python script that loops over `hanse.rounds`."""

    script: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]

    path_key = "script"


class Flower(OwnTraining, frozen=True, tag="flower"):
    """The folder of a Flower app."""

    app: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    run_config: dict[str, bool | int | float | str] | None = None

    path_key = "app"


Classic = Linear | Mlp | Cnn | Torch | Own
"""These are the kinds that can learn a label."""
Model = Classic | Lstm | Lora | Pretrained | Policy | JointTrees | Script | Flower


@dataclass(frozen=True)
class Permit:
    """The foreign models that this machine's owner allows, a folder of theirs to look in, and
    where networks are to run."""

    factories: Collection[str] = ()
    folder: Path | None = None
    device: str = "cpu"
    scripts: Collection[str] = ()
    """These are the entries of `allow_scripts`."""
    python: str | None = None


def check(model: Model, permit: Permit) -> None:
    """Refuse, without importing anything, a model that cannot or may not be built here."""
    if model.foreign and model.foreign not in permit.factories:
        what = "comes from elsewhere" if isinstance(model, OnBase) else "is code"
        raise InputError(
            f"The model {model.foreign!r} {what}, and this machine has not allowed it. If you "
            f'trust it, put allow_models = ["{model.foreign}"] in a file, and give that as --local.'
        )
    for module, extra in model.needs:
        extras.require(module, extra, f"model.kind {model.kind!r}")
