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

_LONGEST = 1000  # steps of an episode, in an environment that sets no limit


@dataclass(frozen=True)
class Episode:
    observations: Doubles  # one more than there are actions
    actions: Integers
    rewards: Doubles
    terminated: bool
    """If not, it was cut short, and would have gone on."""
    whole: bool


@contextmanager
def opened(name: str, physics: Physics) -> Iterator[Environment]:
    """A column of `physics` is an argument of the environment, or else a number that it holds."""
    plain = _make(name, {})
    accepted = {name_key(key): key for key in inspect.signature(type(plain.unwrapped)).parameters}
    held = {k: v for k, v in vars(plain.unwrapped).items() if isinstance(v, int | float)}
    numbers = {name_key(key): key for key in held if not key.startswith("_")}
    arguments, attributes = {}, {}
    for column, value in physics.items():
        if (key := name_key(column)) in accepted:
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
        vars(inner := environment.unwrapped).update(attributes)
        if isinstance(inner, CartPoleEnv):  # which works these out only once
            inner.total_mass = inner.masspole + inner.masscart
            inner.polemass_length = inner.masspole * inner.length
            vars(inner).update(attributes)
        yield environment


def spaces(name: str) -> tuple[int, range]:
    """How many numbers an observation has, and the actions."""
    with _make(name, {}) as environment:
        actions, observations = environment.action_space, environment.observation_space
    if not (isinstance(actions, gymnasium.spaces.Discrete) and observations.is_np_flattenable):
        raise InputError(
            f"A policy takes a fixed number of observations, and chooses among a few actions. "
            f"{name} has the observations {observations}, and the actions {actions}."
        )
    return gymnasium.spaces.flatdim(observations), range(actions.start, actions.start + actions.n)


def play(
    environment: Environment, choose: Callable[[Doubles], int], seed: int, most: int | None = None
) -> Episode:
    space, first = environment.observation_space, getattr(environment.action_space, "start", 0)
    seen = [np.asarray(gymnasium.spaces.flatten(space, environment.reset(seed=seed)[0]), float)]
    actions, rewards, terminated, truncated = list[int](), [], False, False
    while not (terminated or truncated or len(actions) == most):
        actions.append(choose(seen[-1]))
        observation, reward, terminated, truncated, _ = environment.step(first + actions[-1])
        seen.append(np.asarray(gymnasium.spaces.flatten(space, observation), float))
        rewards.append(float(reward))
    if not (np.isfinite(seen).all() and np.isfinite(rewards).all()):
        raise InputError("The environment gives numbers that are not finite. Check its physics.")
    whole = terminated or truncated
    return Episode(np.array(seen), np.array(actions), np.array(rewards), terminated, whole)


def _make(name: str, arguments: Mapping[str, Any]) -> Environment:
    try:
        environment = gymnasium.make(name, disable_env_checker=True, **arguments)
    except Exception as error:
        raise InputError(f"Cannot make model.environment {name!r}: {error}") from error
    if environment.spec and environment.spec.max_episode_steps:
        return environment
    return gymnasium.wrappers.TimeLimit(environment, _LONGEST)


def _typed(value: float | str) -> float | str:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    return int(value) if value.is_integer() else value
