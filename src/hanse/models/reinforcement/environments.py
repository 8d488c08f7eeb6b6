"""A Gymnasium environment with one party's physics, and episodes in it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from hanse.core.arrays import Doubles, Integers
from hanse.core.errors import InputError, suggestion
from hanse.core.words import name_key

Physics = Mapping[str, float | str]
Environment = gymnasium.Env[Any, Any]

_DEFAULT_EPISODE_STEPS = 1000  # This ends an episode in an environment that sets no limit.


@dataclass(frozen=True)
class Episode:
    """One trajectory in an environment."""

    observations: Doubles  # There is one more of these than there are actions.
    actions: Integers
    rewards: Doubles
    terminated: bool
    """An episode that has not terminated was cut short, and would have gone on."""
    whole: bool
    """A whole episode was ended by its environment, and not by the caller's limit."""


@contextmanager
def opened(name: str, physics: Physics) -> Iterator[Environment]:
    """Open the environment. Each key of `physics` names an argument of it or a numeric field."""
    plain = _make(name, {})
    accepted = {name_key(key): key for key in inspect.signature(type(plain.unwrapped)).parameters}
    held = {k: v for k, v in vars(plain.unwrapped).items() if isinstance(v, int | float)}
    numbers = {name_key(key): key for key in held if not key.startswith("_")}
    arguments = {}
    attributes = {}
    for column, value in physics.items():
        key = name_key(column)
        if key in accepted:
            arguments[accepted[key]] = _typed(value)
        elif key not in numbers:
            advice = suggestion(column, [*accepted.values(), *numbers.values()])
            raise InputError(f"{name} has no setting {column!r}. {advice} Or see data.ignore.")
        elif isinstance(value, str):
            raise InputError(f"The setting {column!r} of {name} must be a number, not {value!r}.")
        else:
            attributes[numbers[key]] = value
    if arguments:
        plain.close()
    with _make(name, arguments) if arguments else plain as environment:
        inner = environment.unwrapped
        vars(inner).update(attributes)
        if isinstance(inner, CartPoleEnv):  # It derives these two only when it is made.
            inner.total_mass = inner.masspole + inner.masscart
            inner.polemass_length = inner.masspole * inner.length
            vars(inner).update(attributes)
        yield environment


def spaces(name: str) -> tuple[int, range]:
    """Return how many numbers an observation has, and the range of the actions."""
    with _make(name, {}) as environment:
        actions = environment.action_space
        observations = environment.observation_space
    if not (isinstance(actions, gymnasium.spaces.Discrete) and observations.is_np_flattenable):
        raise InputError(
            f"A policy takes a fixed number of observations, and chooses among a few actions. "
            f"{name} has the observations {observations}, and the actions {actions}."
        )
    return gymnasium.spaces.flatdim(observations), range(actions.start, actions.start + actions.n)


def play(
    environment: Environment, choose: Callable[[Doubles], int], seed: int, most: int | None = None
) -> Episode:
    """Play one episode, of up to `most` steps. `choose` maps an observation to an action."""
    space = environment.observation_space
    first = getattr(environment.action_space, "start", 0)
    observations = [
        np.asarray(gymnasium.spaces.flatten(space, environment.reset(seed=seed)[0]), float)
    ]
    actions: list[int] = []
    rewards = []
    terminated = truncated = False
    while not (terminated or truncated or len(actions) == most):
        actions.append(choose(observations[-1]))
        observation, reward, terminated, truncated, _ = environment.step(first + actions[-1])
        observations.append(np.asarray(gymnasium.spaces.flatten(space, observation), float))
        rewards.append(float(reward))
    if not (np.isfinite(observations).all() and np.isfinite(rewards).all()):
        raise InputError("The environment gives numbers that are not finite. Check its physics.")
    whole = terminated or truncated
    return Episode(np.array(observations), np.array(actions), np.array(rewards), terminated, whole)


def _make(name: str, arguments: Mapping[str, Any]) -> Environment:
    try:
        environment = gymnasium.make(name, disable_env_checker=True, **arguments)
    except Exception as error:
        raise InputError(f"Cannot make model.environment {name!r}: {error}") from error
    if environment.spec and environment.spec.max_episode_steps:
        return environment
    return gymnasium.wrappers.TimeLimit(environment, _DEFAULT_EPISODE_STEPS)


def _typed(value: float | str) -> float | str:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    return int(value) if value.is_integer() else value
