"""Federated averaging, and the local steps that all strategies share.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data" (2017):

    w <- w + sum over k of (n_k / n) * (w_k - w)

where party k reached w_k from w by local steps on its n_k rows. Every random choice depends only
on the seed, the round and the party, so a `Model` is all that the coordinator need keep.
"""

import hashlib
from math import ceil
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal, Training
from hanse.models.learner import Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.net import wire
from hanse.net.wire import Large
from hanse.training import sgd
from hanse.training.parts import State


class Model(Large, frozen=True):
    """All that one round hands to the next. Where it is encrypted, `sealed` stands for the rest."""

    weights: Weights = Weights(np.zeros(0, np.float32), np.zeros(0))
    clip: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0.0
    sealed: bytes = b""
    state: State = {}

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in wire.encode(self).parts:
            digest.update(part)
        return digest.hexdigest()


class Reveal(Large, frozen=True):
    ciphertext: bytes


def local_steps(training: Training, rows: int) -> int:
    return training.local_steps or (training.local_epochs or 1) * ceil(rows / training.batch_size)


def descent(
    job: Horizontal, schema: Schema, step: int, party: str, usual: float = 0
) -> OptimizerConfig:
    training = job.training
    default = usual or sgd.default_learning_rate(job.model, schema, training.optimizer)
    rate = (training.learning_rate or default) * training.learning_rate_decay ** (step - 1)
    seed = seeds.derive(job.seed, "train", step, party)
    config = OptimizerConfig(rate, seed=seed, optimizer=training.optimizer)
    return config.with_weight_decay(training.weight_decay)
