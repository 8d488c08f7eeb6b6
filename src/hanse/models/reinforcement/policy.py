"""A policy that each party improves from episodes in its own environments.

The policy is a softmax of a linear map, of the observation and of any fixed random features of it
(Rajeswaran et al., "Towards Generalization and Simplicity in Continuous Control", 2017). It
follows the natural gradient (Kakade, 2001), with advantages by GAE (Schulman et al., 2016) against
a baseline that is fitted afresh to each batch. So only the policy outlasts a step.
"""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.compact import Matrix
from hanse.core.errors import InputError
from hanse.models.catalogue import Policy
from hanse.models.gradients import GradientLearner, Named
from hanse.models.learner import Batch, Weights
from hanse.models.reinforcement import environments
from hanse.models.reinforcement.environments import Episode, Physics

MAX_PARAMETERS = 4000  # each step solves a system of that size
_TRACE, _DAMPING = 0.98, 1e-5


class PolicyLearner(GradientLearner):
    """It trains on rows of physics, and predicts for observations."""

    def __init__(self, model: Policy) -> None:
        self._model = model
        observations, actions = environments.spaces(model.environment)
        self._actions = len(actions)
        if (size := (observations + model.features + 1) * self._actions) > MAX_PARAMETERS:
            raise InputError(
                f"The policy has {size:,} weights, and the limit is {MAX_PARAMETERS:,}."
            )
        # An evenly spread sequence, which unlike a library's generator can never change.
        steps = np.arange(1, (observations + 1) * model.features + 1) ** 2 * (5**0.5 - 1) / 2
        self._waves = (2 * (steps % 1) - 1).reshape(observations + 1, model.features)
        weight = np.zeros((self._actions, observations + model.features))
        super().__init__({"weight": weight, "bias": np.zeros(self._actions)})

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        logits = self._features(inputs[:]) @ _matrix(self._named(weights.parameters)).T
        return np.asarray(logits, np.float32)

    def assess(self, weights: Weights, inputs: Array) -> Doubles:
        """The mean return of the likeliest actions, always from the same starts."""
        matrix, returns = _matrix(self._named(weights.parameters)), []

        def best(observation: Doubles) -> int:
            return int((matrix @ self._features(observation)).argmax())

        for physics in inputs:
            with environments.opened(self._model.environment, physics) as world:
                played = (environments.play(world, best, n) for n in range(self._model.episodes))
                returns.append([np.mean([episode.rewards.sum() for episode in played])])
        return np.array(returns)

    def _gradient(
        self, parameters: Named, batch: Batch, random: np.random.Generator
    ) -> tuple[float, Named]:
        """The loss is the return, negated."""
        matrix, returns, directions = _matrix(parameters), [], []
        for physics in batch[0]:
            episodes = self._explore(matrix, physics, random)
            whole = [episode for episode in episodes if episode.whole] or episodes
            returns.append(np.mean([episode.rewards.sum() for episode in whole]))
            directions.append(self._natural(matrix, episodes))
        descent = -np.mean(directions, axis=0)
        return -float(np.mean(returns)), {"weight": descent[:, :-1], "bias": descent[:, -1]}

    def _explore(
        self, matrix: Doubles, physics: Physics, random: np.random.Generator
    ) -> list[Episode]:
        episodes, left = [], self._model.steps
        draws = iter(random.gumbel(size=(left, self._actions)))

        def sample(observation: Doubles) -> int:
            return int((matrix @ self._features(observation) + next(draws)).argmax())

        with environments.opened(self._model.environment, physics) as world:
            while left:
                episodes.append(environments.play(world, sample, int(random.integers(2**31)), left))
                left -= len(episodes[-1].actions)
        return episodes

    def _natural(self, matrix: Doubles, episodes: Sequence[Episode]) -> Doubles:
        """Scaled so that a step of rate r moves the policy by a KL divergence of r^2 / 2."""
        features = self._features(np.concatenate([one.observations[:-1] for one in episodes]))
        slopes = -softmax(features @ matrix.T, axis=1)
        slopes[np.arange(len(slopes)), np.concatenate([one.actions for one in episodes])] += 1
        scores = (slopes[:, :, None] * features[:, None, :]).reshape(len(slopes), -1)
        fisher = scores.T @ scores / len(scores) + _DAMPING * np.eye(matrix.size)
        gradient = scores.T @ self._advantages(episodes) / len(scores)
        direction = np.linalg.solve(fisher, gradient)
        return np.asarray(direction / np.sqrt(gradient @ direction + 1e-12)).reshape(matrix.shape)

    def _advantages(self, episodes: Sequence[Episode]) -> Doubles:
        discount, seen = self._model.discount, np.concatenate([e.observations for e in episodes])
        middle, spread = seen.mean(axis=0), seen.std(axis=0) + 1e-8
        bases = []
        for episode in episodes:
            scaled = (episode.observations - middle) / spread
            times = np.vander(np.arange(len(scaled)) / self._model.steps, 4)
            bases.append(np.hstack([scaled, scaled**2, times]))
        returns = np.concatenate([_ahead(episode.rewards, discount) for episode in episodes])
        fit = np.linalg.lstsq(np.vstack([basis[:-1] for basis in bases]), returns)[0]
        parts = []
        for episode, basis in zip(episodes, bases, strict=True):
            values = basis @ fit
            values[-1] *= not episode.terminated
            surprises = episode.rewards + discount * values[1:] - values[:-1]
            parts.append(_ahead(surprises, discount * _TRACE))
        advantages = np.concatenate(parts)
        return np.asarray((advantages - advantages.mean()) / (advantages.std() + 1e-6))

    def _features(self, observations: Array) -> Doubles:
        waves = np.sin(2 * observations @ self._waves[:-1] + np.pi * self._waves[-1])
        one = np.ones((*observations.shape[:-1], 1))
        return np.concatenate([observations, waves, one], axis=-1)


def _ahead(values: Doubles, fading: float) -> Doubles:
    """At each step, the sum of what is still to come."""
    return np.asarray(lfilter([1], [1, -fading], values[::-1])[::-1])


def _matrix(parameters: Named) -> Doubles:
    return np.column_stack([parameters["weight"], parameters["bias"]]).astype(np.float64)
