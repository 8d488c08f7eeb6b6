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
from hanse.models.gradients import GradientLearner, NamedArrays
from hanse.models.learner import Batch, Weights
from hanse.models.reinforcement import environments
from hanse.models.reinforcement.environments import Episode, Physics

MAX_PARAMETERS = 4000  # Each step solves a linear system of this size.
_GAE_LAMBDA = 0.98  # Near 1, the advantages lean little on a baseline that is only a rough fit.
_DAMPING = 1e-5  # This keeps the Fisher matrix invertible, which a softmax's is not.


class PolicyLearner(GradientLearner):
    """A policy that trains on rows of physics, and predicts actions for observations."""

    def __init__(self, model: Policy) -> None:
        self._model = model
        observations, actions = environments.spaces(model.environment)
        self._actions = len(actions)
        size = (observations + model.features + 1) * self._actions
        if size > MAX_PARAMETERS:
            raise InputError(
                f"The policy has {size:,} weights, and the limit is {MAX_PARAMETERS:,}."
            )
        # This sequence is evenly spread, and unlike a library's generator it can never change.
        steps = np.arange(1, (observations + 1) * model.features + 1) ** 2 * (5**0.5 - 1) / 2
        self._frequencies = (2 * (steps % 1) - 1).reshape(observations + 1, model.features)
        weight = np.zeros((self._actions, observations + model.features))
        super().__init__({"weight": weight, "bias": np.zeros(self._actions)})

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        logits = self._features(inputs[:]) @ _matrix(self._named(weights.parameters)).T
        return np.asarray(logits, np.float32)

    def assess(self, weights: Weights, inputs: Array) -> Doubles:
        """Measure the mean return of the likeliest actions, always from the same starts."""
        matrix = _matrix(self._named(weights.parameters))
        returns = []

        def best(observation: Doubles) -> int:
            return int((matrix @ self._features(observation)).argmax())

        for physics in inputs:
            with environments.opened(self._model.environment, physics) as environment:
                played = (
                    environments.play(environment, best, n) for n in range(self._model.episodes)
                )
                returns.append([np.mean([episode.rewards.sum() for episode in played])])
        return np.array(returns)

    def _gradient(
        self, parameters: NamedArrays, batch: Batch, random: np.random.Generator
    ) -> tuple[float, NamedArrays]:
        """The loss is the return, negated."""
        matrix = _matrix(parameters)
        returns = []
        directions = []
        for physics in batch[0]:
            episodes = self._rollouts(matrix, physics, random)
            whole = [episode for episode in episodes if episode.whole] or episodes
            returns.append(np.mean([episode.rewards.sum() for episode in whole]))
            directions.append(self._natural_gradient(matrix, episodes))
        gradient = -np.mean(directions, axis=0)
        return -float(np.mean(returns)), {"weight": gradient[:, :-1], "bias": gradient[:, -1]}

    def _rollouts(
        self, matrix: Doubles, physics: Physics, random: np.random.Generator
    ) -> list[Episode]:
        episodes = []
        left = self._model.steps
        draws = iter(random.gumbel(size=(left, self._actions)))

        def sample(observation: Doubles) -> int:
            return int((matrix @ self._features(observation) + next(draws)).argmax())

        with environments.opened(self._model.environment, physics) as environment:
            while left:
                episodes.append(
                    environments.play(environment, sample, int(random.integers(2**31)), left)
                )
                left -= len(episodes[-1].actions)
        return episodes

    def _natural_gradient(self, matrix: Doubles, episodes: Sequence[Episode]) -> Doubles:
        """Return the natural gradient, scaled so that a rate of r is a KL divergence of r^2 / 2."""
        features = self._features(np.concatenate([one.observations[:-1] for one in episodes]))
        slopes = -softmax(features @ matrix.T, axis=1)
        slopes[np.arange(len(slopes)), np.concatenate([one.actions for one in episodes])] += 1
        scores = (slopes[:, :, None] * features[:, None, :]).reshape(len(slopes), -1)
        fisher = scores.T @ scores / len(scores) + _DAMPING * np.eye(matrix.size)
        gradient = scores.T @ self._advantages(episodes) / len(scores)
        direction = np.linalg.solve(fisher, gradient)
        return np.asarray(direction / np.sqrt(gradient @ direction + 1e-12)).reshape(matrix.shape)

    def _advantages(self, episodes: Sequence[Episode]) -> Doubles:
        discount = self._model.discount
        observations = np.concatenate([episode.observations for episode in episodes])
        mean = observations.mean(axis=0)
        deviation = observations.std(axis=0) + 1e-8
        bases = []
        for episode in episodes:
            scaled = (episode.observations - mean) / deviation
            times = np.vander(np.arange(len(scaled)) / self._model.steps, 4)
            bases.append(np.hstack([scaled, scaled**2, times]))
        returns = np.concatenate(
            [_discounted_sums(episode.rewards, discount) for episode in episodes]
        )
        fit = np.linalg.lstsq(np.vstack([basis[:-1] for basis in bases]), returns)[0]
        parts = []
        for episode, basis in zip(episodes, bases, strict=True):
            values = basis @ fit
            if episode.terminated:
                values[-1] = 0
            td_errors = episode.rewards + discount * values[1:] - values[:-1]
            parts.append(_discounted_sums(td_errors, discount * _GAE_LAMBDA))
        advantages = np.concatenate(parts)
        return np.asarray((advantages - advantages.mean()) / (advantages.std() + 1e-6))

    def _features(self, observations: Array) -> Doubles:
        waves = np.sin(2 * observations @ self._frequencies[:-1] + np.pi * self._frequencies[-1])
        one = np.ones((*observations.shape[:-1], 1))
        return np.concatenate([observations, waves, one], axis=-1)


def _discounted_sums(values: Doubles, discount: float) -> Doubles:
    """Return, for each step, the discounted sum of the values from that step on."""
    return np.asarray(lfilter([1], [1, -discount], values[::-1])[::-1])


def _matrix(parameters: NamedArrays) -> Doubles:
    return np.column_stack([parameters["weight"], parameters["bias"]]).astype(np.float64)
