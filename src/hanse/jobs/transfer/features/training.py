"""Training by features, from both sides. In each step:

1. The source encrypts its matrix. The target forms its own gradient and the loss from that, masks
   them uniformly, has the source decrypt them, and steps.
2. The same the other way round, for the source's gradient.

Who learns what. Each party: its own gradient, summed over the rows, and the rough size of the
other's matrix. The target: the loss. A gradient is an equation for each input, so each side is held
to a tenth as many inputs as there are common rows, and the source blurs its labels once.
"""

import hashlib
import secrets
import time
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, log2
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Array, Doubles, Integers
from hanse.events import Began, Scored, Stepped, Trained, Warned
from hanse.jobs.transfer import products, projection
from hanse.jobs.transfer.features import loss, shares
from hanse.jobs.transfer.features.loss import Side, Source, Target
from hanse.jobs.transfer.features.network import Network
from hanse.jobs.transfer.party import Party
from hanse.jobs.transfer.products import Pair
from hanse.jobs.transfer.settings import Features
from hanse.models.catalogue import Mlp
from hanse.net.wire import Message
from hanse.privacy import noise
from hanse.training import standalone


class Frequencies(Message, frozen=True):
    """The mean of each class's code."""

    values: Doubles


class Turn(Message, frozen=True):
    stiffness: Annotated[int, msgspec.Meta(ge=-200, le=200)]
    """Of the sender's d x d matrix, in half powers of two."""


class Onward(Message, frozen=True):
    pass


class Settled(Message, frozen=True):
    model: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


@dataclass(frozen=True)
class Opened:
    """A last layer's gradient, which is the matrix, transposed, times the other's."""

    matrix: Doubles
    gradient: Doubles


@dataclass(frozen=True)
class Common:
    """All of the target's inputs for the common rows."""

    inputs: Doubles


@dataclass(frozen=True)
class Taught:
    """The labels of the common rows."""

    labels: Array


def learn(party: Party, keys: Features, common: Integers) -> standalone.Metrics:
    """The target's side."""
    site, source, own, schema = party.site, party.other, party.own, party.own.schema
    means = source.receive(Frequencies).values
    source.require(len(means) == schema.outputs and (abs(means) <= 2).all(), "its means are wrong")
    order = np.concatenate([common, np.flatnonzero(own.labelled)])
    coded = loss.coded(party.examples(schema).targets, schema.outputs) - means
    (inputs, centre), used = _centred(party), party.crowded(common)
    inputs = inputs * used
    basis = projection.basis(inputs, projection.most_inputs(len(common), keys.rows_per_input))
    taken = inputs[order] if basis is None else inputs[order] @ basis
    side = Target(keys, _network(party, taken.shape[1], len(common)), taken, len(common), coded)
    site.notice(Common(inputs[common]))
    pair, losses = party.pair(), [np.inf]

    site.emit(Began("Training", keys.steps))
    for step in range(1, keys.steps + 1):
        started = time.perf_counter()
        source.send(Onward())
        stiffness, joint = source.receive(Turn).stiffness, _take(party, pair, side)
        # The product is of degree 2 in the last layer for the d x d matrices, and else of degree 1.
        square = np.append(-side.matrix()[: schema.outputs], 1)[:, None]
        whole = (joint[-1] * side.network.layers[-1]).sum() + pair.take(square, 1).item()
        losses.append(float(whole + side.alone()[0]) / len(side.inputs))
        side.step(joint, 2 ** (stiffness / 2))
        source.send(_turn(side))
        _give(pair, side)
        site.emit(Stepped(step, time.perf_counter() - started, 2, losses[-1]))
        if abs(losses[-2] - losses[-1]) <= keys.tolerance * losses[-1]:
            break
    else:
        site.emit(Warned(f"The loss had not settled by step {step}. Raise method.steps."))

    source.send(settled := Settled(secrets.token_hex(8)))
    share = shares.OfTarget(side.network.before(basis), centre, used, means)
    shares.save(party, settled.model, share.tensors())
    if not (test := own.holding.test):
        source.send(shares.Asking(0))
        return {}
    site.emit(Began("Scoring"))
    metrics = standalone.scored(schema, shares.ask(pair, source, share, schema.inputs(test)), test)
    site.emit(Scored(step, metrics, len(test), "test"))
    return metrics


def teach(party: Party, keys: Features, labels: Array, common: Integers) -> None:
    """The source's side."""
    site, target, outputs = party.site, party.other, party.own.schema.outputs
    site.notice(Taught(party.own.schema.targets(party.own.rows)[common]))
    order = np.concatenate([common, np.setdiff1d(np.arange(len(labels)), common)])
    coded, classes = loss.coded(labels, outputs), max(outputs, 2)
    if party.job.privacy:  # so that each is its true code on average
        lied = noise.chance_of_lying(classes, party.job.privacy.epsilon)
        coded = (coded - lied * (4 / classes - 2)) / (1 - lied)
    target.send(Frequencies(means := coded.mean(axis=0).clip(-2, 2)))
    inputs, most = _centred(party)[0], projection.most_inputs(len(common), keys.rows_per_input)
    network = _network(party, inputs.shape[1], len(common))
    blur = _blur(inputs, coded, keys.noise)[:, common]
    side = Source(keys, network, inputs[order], len(common), coded[order] - means, blur, most)
    has_hidden_layers = len(network.layers) > 1
    widest = products.MOST_ENTRIES if has_hidden_layers else most + 1  # with the bias
    pair, step = party.pair(), 0

    site.emit(Began("Training", keys.steps))
    while isinstance(asked := target.receive_any(Onward, Settled), Onward):
        target.require(step < keys.steps, "it takes more steps than the job has")
        step, started = step + 1, time.perf_counter()
        target.send(_turn(side))
        _give(pair, side, widest)
        pair.give(np.append(side.matrix()[:outputs], side.alone()[0])[:, None], widest=1)
        stiffness = target.receive(Turn).stiffness
        side.step(_take(party, pair, side), 2 ** (stiffness / 2))
        site.emit(Trained(step, seconds=time.perf_counter() - started))

    shares.save(party, asked.model, {shares.TRANSLATOR: side.translator()})
    shares.answer(pair, target, side.translator())


def _blur(inputs: Doubles, coded: Doubles, deviation: float) -> Doubles:
    """Noise for each row's label, and for its representation. The rows themselves are its key."""
    key = hashlib.sha256(inputs.tobytes() + coded.tobytes()).digest()
    return noise.keyed_gaussian(key, deviation, 2 * coded.size).reshape(2, *coded.shape)


def _give(pair: Pair, side: Side, widest: int = products.MOST_ENTRIES) -> None:
    matrix = side.matrix()
    if len(side.network.layers) > 1:
        pair.give(matrix.reshape(-1, 1))
    pair.give(matrix, widest)


def _take(party: Party, pair: Pair, side: Side) -> list[Doubles]:
    *hidden, last = side.network.mixed(side.inputs, side.mixing())
    layers, gradient = side.network.layers, []
    if hidden:
        ends = np.cumsum([layer.size for layer in layers[:-2]], dtype=int)
        parts = np.split(pair.take(np.hstack(hidden), 1), ends)
        gradient = [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=False)]
    gradient.append(pair.take(last, layers[-1].shape[1]))
    party.site.notice(Opened(last, gradient[-1]))
    return gradient


def _turn(side: Side) -> Turn:
    square = side.matrix()[: side.labels.shape[1]]
    return Turn(ceil(2 * log2(max(2 * np.linalg.norm(square, 2), 2.0**-40)) + 1e-3))


def _network(party: Party, inputs: int, common: int) -> Network:
    model, schema = party.job.model, party.own.schema
    sizes = [inputs, *(model.hidden if isinstance(model, Mlp) else ()), schema.outputs]
    weights = sum((a + 1) * b for a, b in pairwise(sizes[:-1]))
    rows = common + 2 * schema.outputs
    products.check_size(rows, max(len(party.own.rows), *sizes))
    products.check_size(max(sizes), max(sizes))
    products.check_size(rows * schema.outputs, weights)
    return Network.initial(sizes, seeds.generator(party.job.seed, party.site.identity.name))


def _centred(party: Party) -> tuple[Doubles, Doubles]:
    inputs = party.written_out()
    return inputs - (centre := inputs.mean(axis=0, dtype=np.float64)), centre
