"""Builds the learner that a `[model]` describes. An extra is imported only when it is needed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hanse.core.errors import HanseError, InputError
from hanse.models import catalogue, factories, output_range
from hanse.models.catalogue import (
    CNN_NEEDS_IMAGES,
    Cnn,
    JointTrees,
    Linear,
    Lora,
    Lstm,
    Mlp,
    Model,
    Own,
    Permit,
    Policy,
    Pretrained,
    Torch,
)
from hanse.models.gradients import OwnLearner
from hanse.models.learner import Learner, Problem
from hanse.models.linear import LinearLearner


def build(model: Model, problem: Problem, seed: int, permit: Permit) -> Learner:
    """Build the learner, if this machine can and may. The seed decides its first weights."""
    catalogue.check(model, permit)
    match model:
        case Linear():
            return LinearLearner(problem)
        case Own():
            own = _call_factory(model.factory, problem.shape, problem.outputs, permit.folder)
            return OwnLearner(own, problem, seed)
        case catalogue.OwnTraining():
            raise InputError(
                "Only the script that trained this model knows how to apply it. Its "
                "model.safetensors is a state dict, which your own code can load."
            )
        case Policy():
            from hanse.models.reinforcement.policy import PolicyLearner

            return PolicyLearner(model)
        case Lora():
            from hanse.models.pytorch.adapters import AdapterLearner

            return AdapterLearner(model, problem, seed, permit)
        case JointTrees():
            raise InputError("Trees have no weights to train. Choose another model.kind.")
        case Pretrained():
            from hanse.models.pytorch.pretrained import PretrainedLearner

            return PretrainedLearner(model, problem, seed, permit)
    return _build_network(model, problem, seed, permit)


def build_for_training(model: Model, problem: Problem, seed: int, permit: Permit) -> Learner:
    """Build a model, and refuse a user's own if no training could make it right."""
    learner = build(model, problem, seed, permit)
    if isinstance(model, Torch | Own):
        output_range.check(learner, problem)
    return learner


def _build_network(
    model: Mlp | Cnn | Lstm | Torch, problem: Problem, seed: int, permit: Permit
) -> Learner:
    from hanse.models.pytorch import language, modules, neural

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
        raise InputError(CNN_NEEDS_IMAGES)
    if not model.foreign:
        modules.check_size(make)
    if problem.words:
        return language.WordLearner(make, problem.words, seed, permit.device)
    learner_class = neural.MlpLearner if isinstance(model, Mlp) else neural.TorchLearner
    return learner_class(make, problem, seed, permit.device)


def _call_factory(name: str, shape: tuple[int, ...], outputs: int, folder: Path | None) -> Any:
    try:
        return factories.call(name, folder, shape=shape, outputs=outputs)
    except HanseError:
        raise
    except Exception as error:
        advice = "It may take the arguments shape (a tuple) and outputs."
        if isinstance(error, ImportError):
            advice = "Its module must be installed, or lie beside the --local file."
        raise InputError(
            f"model.factory {name!r} failed: {type(error).__name__}: {error}. {advice}"
        ) from error
