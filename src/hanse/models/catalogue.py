"""The kinds of `[model]`, and the only place where a name from a job leads to an import."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import msgspec

from hanse.core import extras
from hanse.core.errors import HanseError, InputError
from hanse.core.settings import Choice, Count, Positive
from hanse.models import output_range
from hanse.models.gradients import OwnLearner
from hanse.models.learner import Learner, Problem
from hanse.models.linear import LinearLearner
from hanse.tasks import LABELLED

Width = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
Layers = Annotated[tuple[Width, ...], msgspec.Meta(max_length=100)]


class _Kind(Choice, frozen=True, kw_only=True):
    start: str | None = None
    freeze: Count | tuple[Count, ...] | None = None
    pull: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None

    tasks: ClassVar[tuple[str, ...]] = LABELLED
    needs: ClassVar[tuple[tuple[str, str], ...]] = (("torch", "torch"),)
    """Modules, each with the extra that brings it."""

    @property
    def foreign(self) -> str | None:
        """The name of any code or weights that are not ours, which a machine must allow."""
        return None

    def bare(self) -> Self:
        """Without what only training needs."""
        return msgspec.structs.replace(self, start=None, freeze=None, pull=None)

    def told(self) -> str:
        keys = {k: v for k, v in msgspec.to_builtins(self.bare()).items() if v is not None}
        return msgspec.json.encode(keys).decode()


class Linear(_Kind, frozen=True, tag="linear"):
    needs = ()


class Mlp(_Kind, frozen=True, tag="mlp"):
    hidden: Layers = (64,)


class Cnn(_Kind, frozen=True, tag="cnn"):
    channels: Layers = (32, 64)
    hidden: Layers = (512,)


class Lstm(_Kind, frozen=True, tag="lstm"):
    embedding: Width = 64
    hidden: Width = 128

    tasks = ("next_word",)


class _Factory(_Kind, frozen=True):
    factory: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", self.factory):
            raise InputError(
                f'model.factory must look like "my_models:make", but is {self.factory!r}.'
            )

    @property
    def foreign(self) -> str:
        return self.factory


class Torch(_Factory, frozen=True, tag="torch"):
    tasks = (*LABELLED, "next_word")


class Own(_Factory, frozen=True, tag="learner"):
    needs = ()


class Lora(_Kind, frozen=True, tag="lora"):
    base: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    rank: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8
    alpha: Positive = 16.0
    targets: tuple[str, ...] = ()

    tasks = ("next_word",)
    needs = ("torch", "lora"), ("transformers", "lora"), ("peft", "lora")

    @property
    def foreign(self) -> str:
        return self.base


class Policy(_Kind, frozen=True, tag="policy"):
    environment: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    features: Annotated[int, msgspec.Meta(ge=0, le=2000)] = 0
    steps: Annotated[int, msgspec.Meta(ge=2, le=100_000)] = 1000
    discount: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.995
    episodes: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 10

    tasks = ("reinforcement",)
    needs = (("gymnasium", "rl"),)

    @property
    def foreign(self) -> str | None:
        """Gymnasium imports whatever comes before a colon."""
        return self.environment if ":" in self.environment else None


Classic = Linear | Mlp | Cnn | Torch | Own
"""Those that can learn a label."""
Model = Classic | Lstm | Lora | Policy


@dataclass(frozen=True)
class Permit:
    """The foreign models that this machine's owner allows, a folder of theirs to look in, and
    where networks are to run."""

    factories: Collection[str] = ()
    folder: Path | None = None
    device: str = "cpu"


def check(model: Model, permit: Permit) -> None:
    """Refuse, without importing anything, a model that cannot or may not be built here."""
    if model.foreign and model.foreign not in permit.factories:
        what = "comes from elsewhere" if isinstance(model, Lora) else "is code"
        raise InputError(
            f"The model {model.foreign!r} {what}, and this machine has not allowed it. If you "
            f'trust it, put allow_models = ["{model.foreign}"] in a file, and give that as --local.'
        )
    for module, extra in model.needs:
        extras.require(module, extra, f"model.kind {model.kind!r}")


def build(model: Model, problem: Problem, seed: int, permit: Permit) -> Learner:
    check(model, permit)
    match model:
        case Linear():
            return LinearLearner(problem)
        case Own():
            own = _call_factory(model.factory, problem.shape, problem.outputs, permit.folder)
            return OwnLearner(own, problem, seed)
        case Policy():
            from hanse.models.policy import PolicyLearner

            return PolicyLearner(model)
        case Lora():
            from hanse.models.adapters import AdapterLearner

            return AdapterLearner(model, problem, seed, permit)
    return _network(model, problem, seed, permit)


def build_for_training(model: Model, problem: Problem, seed: int, permit: Permit) -> Learner:
    """Build a model, and refuse a user's own if no training could make it right."""
    learner = build(model, problem, seed, permit)
    if isinstance(model, _Factory):
        output_range.check(learner, problem)
    return learner


def _network(
    model: Mlp | Cnn | Lstm | Torch, problem: Problem, seed: int, permit: Permit
) -> Learner:
    from hanse.models import language, modules, neural

    outputs = len(problem.words) + language.FIRST_WORD if problem.words else problem.outputs
    make: Callable[[], Any]
    if isinstance(model, Torch):
        make = partial(_call_factory, model.factory, problem.shape, outputs, permit.folder)
    elif isinstance(model, Lstm):
        make = partial(language.Lstm, outputs, model.embedding, model.hidden)
    elif isinstance(model, Mlp):
        make = partial(neural.mlp, problem, model.hidden)
    elif len(problem.shape) == 3:
        make = partial(neural.cnn, problem, model.channels, model.hidden)
    else:
        raise InputError("model.kind 'cnn' needs images. For a table, choose 'mlp' or 'linear'.")
    if not model.foreign:
        modules.check_size(make)
    if problem.words:
        return language.WordLearner(make, problem.words, seed, permit.device)
    kind = neural.MlpLearner if isinstance(model, Mlp) else neural.TorchLearner
    return kind(make, problem, seed, permit.device)


def _call_factory(name: str, shape: tuple[int, ...], outputs: int, folder: Path | None) -> Any:
    module, _, function = name.partition(":")
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that it shadows nothing that is installed
    try:
        factory: Callable[..., Any] = getattr(importlib.import_module(module), function)
        offered = {"shape": shape, "outputs": outputs}
        accepted = inspect.signature(factory).parameters
        return factory(**{key: value for key, value in offered.items() if key in accepted})
    except HanseError:
        raise
    except Exception as error:
        advice = "It may take the arguments shape (a tuple) and outputs."
        if isinstance(error, ImportError):
            advice = "Its module must be installed, or lie beside the --local file."
        raise InputError(
            f"model.factory {name!r} failed: {type(error).__name__}: {error}. {advice}"
        ) from error
