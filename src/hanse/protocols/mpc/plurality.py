"""A secure plurality vote: an asker learns the class with the most votes, and nothing else.

1. Each of two talliers publishes a signed key.
2. Each voter splits its ballots into two additive shares, and seals one to each tallier.
3. The asker passes those on. Each tallier adds up its shares, and any noise of its own.
4. The talliers evaluate a garbled circuit that adds their sums and finds the largest.
5. Each sends the asker its share of the answer.

A ballot has a number for each class: a whole vote for the class that the voter picks, and in every
class the voter's confidence, as a fraction of a vote. All confidences together stay below one vote,
so they decide only between classes that tie. With noise there are no confidences, as they would
need noise of their own. The noise is drawn in fractions of a vote instead, and so breaks ties at
random.

Assumes. Everyone follows these steps: nothing checks that a ballot holds just one vote. The two
talliers do not collude, for together they could read every ballot.

Who learns what. The asker: each row's winner, and not whether there was a tie. The asker and the
talliers: who voted, and on how many rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import RunError
from hanse.crypto import additive, stream
from hanse.crypto.garbled_circuits.circuits import Circuit, to_bits
from hanse.crypto.identity import Identity
from hanse.crypto.sealing import SealingKey, seal
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Large, Message
from hanse.protocols.mpc import garbled, tunnel

LEVELS = 255
"""A confidence is rounded to a whole number from 0 to this, which is one byte's range."""


@dataclass(frozen=True)
class Rules:
    """What all parties agree on before a vote. The first tallier garbles, and the second
    evaluates."""

    talliers: tuple[str, str]
    classes: int
    weights: Mapping[str, int]
    """How many votes each voter has."""
    fewest: int
    """The fewest ballots that a tallier agrees to count."""
    most_noise: int = 0
    """The most noise that one tallier adds to a count, in votes."""

    @property
    def full_confidence(self) -> int:
        """What full confidence adds to a count. With noise, it adds nothing."""
        return 0 if self.most_noise else LEVELS

    @property
    def vote(self) -> int:
        """What one vote adds to a count. It is more than all confidences together can add."""
        return LEVELS + 1 if self.most_noise else LEVELS * sum(self.weights.values()) + 1

    @property
    def bits(self) -> int:
        """The width of a share, which holds the largest possible count."""
        ballots = sum(self.weights.values()) * (self.vote + self.full_confidence)
        return (ballots + 2 * self.most_noise * self.vote).bit_length()

    @property
    def word(self) -> np.dtype[np.generic]:
        """The smallest integer type that holds a share."""
        return np.dtype(np.min_scalar_type((1 << self.bits) - 1)).newbyteorder("<")


class Convene(Message, frozen=True):
    """The asker's request that a tallier open a poll."""

    topic: str
    rows: int


class Key(Message, frozen=True):
    """A tallier's signed sealing key for one poll."""

    public: bytes
    signature: bytes


class Poll(Message, frozen=True):
    """The talliers' keys, which the asker passes to the voters."""

    topic: str
    keys: tuple[Key, Key]


class Sealed(Message, frozen=True):
    """A secret that is sealed to one tallier, and signed by its sender."""

    share: bytes
    signature: bytes


class Ballot(Large, frozen=True):
    """A voter's two shares, one for each tallier."""

    shares: tuple[Sealed, Sealed]


class Box(Large, frozen=True):
    """The shares that are meant for one tallier, by voter."""

    poll: Poll
    shares: dict[str, Sealed]


class Introduction(Message, frozen=True):
    """The key of the talliers' tunnel, which the evaluator seals to the garbler."""

    key: Sealed


class Half(Large, frozen=True):
    """One tallier's XOR share of the winners."""

    bits: bytes


def convene(talliers: list[Channel], topic: str, rows: int) -> Poll:
    """Run the asker's side of step 1."""
    broadcast(talliers, Convene(topic, rows))
    first, second = (tallier.receive(Key) for tallier in talliers)
    return Poll(topic, (first, second))


def cast(
    identity: Identity, rules: Rules, poll: Poll, votes: Integers, confidence: Doubles
) -> Ballot:
    """Make a voter's ballot, which is step 2. `confidence` is rows x classes, from 0 to 1.

    Raise `ValueError` if a key in the poll is not signed by its tallier.
    """
    chosen = votes[:, None] == np.arange(rules.classes)
    fractions = np.rint(np.nan_to_num(confidence).clip(0, 1) * rules.full_confidence)
    ballots = rules.weights[identity.name] * (rules.vote * chosen + fractions.astype(np.int64))
    shares = (one.astype(rules.word).tobytes() for one in additive.split(ballots, 2, rules.bits))
    first, second = (
        _seal(identity, rules, poll, to, "ballot", one) for to, one in enumerate(shares)
    )
    return Ballot((first, second))


def ask(
    talliers: list[Channel], rules: Rules, poll: Poll, ballots: Mapping[str, Ballot], rows: int
) -> Integers:
    """Run the asker's side of steps 3 to 5, and return each row's winning class."""
    for at, tallier in enumerate(talliers):
        tallier.send(Box(poll, {name: ballot.shares[at] for name, ballot in ballots.items()}))
    talliers[0].send(talliers[1].receive(Introduction))
    tunnel.relay(talliers[1], talliers[0])
    width = _width(rules.classes)
    halves = []
    for tallier in talliers:
        packed = np.frombuffer(tallier.receive(Half).bits, np.uint8)
        tallier.require(len(packed) == -(-rows * width // 8), "it answered for other rows")
        halves.append(np.unpackbits(packed, count=rows * width).reshape(rows, width))
    winners = (halves[0] ^ halves[1]) @ (1 << np.arange(width))
    if winners.max() >= rules.classes:
        raise RunError("The talliers' answer is no class: one of them sent a wrong share.")
    return np.asarray(winners)


class Tallier:
    """A tallier's side of one poll. Making one publishes its key."""

    def __init__(self, asker: Channel, identity: Identity, rules: Rules, asked: Convene) -> None:
        self._asker = asker
        self._identity = identity
        self._rules = rules
        self.asked = asked
        self._key = SealingKey.generate()
        public = self._key.public
        asker.send(Key(public, identity.sign(asked.topic, "tally key", public)))

    def count(self, box: Box, noise: Array) -> None:
        """Run steps 3 to 5: add up the shares and the noise, and send a share of the winners."""
        asker = self._asker
        rules = self._rules
        shape = (self.asked.rows, self._rules.classes)
        voters = box.shares.keys()
        asker.require(voters <= rules.weights.keys(), "it passed on a stranger's ballot")
        asker.require(len(voters) >= rules.fewest, "it asked to count too few ballots")
        total = noise.astype(np.uint64)
        with asker.blamed():
            for name, sealed in box.shares.items():
                share = np.frombuffer(self._open(name, "ballot", sealed), rules.word).reshape(shape)
                total = additive.combine([total, share.astype(np.uint64)], rules.bits)

        garbler, evaluator = rules.talliers
        garbles = self._identity.name == garbler
        if garbles:
            with asker.blamed():
                key = self._open(evaluator, "tunnel", asker.receive(Introduction).key)
        else:
            key = stream.new_seed()
            with asker.blamed():
                asker.send(Introduction(_seal(self._identity, rules, box.poll, 0, "tunnel", key)))
        side = garbled.garble if garbles else garbled.evaluate
        peer = evaluator if garbles else garbler
        with tunnel.opened(asker, peer, key, speaks=not garbles) as other:
            half = side(other, circuit(rules.classes, rules.bits), to_bits(total, rules.bits))
        asker.send(Half(np.packbits(half).tobytes()))

    def _open(self, sender: str, purpose: str, sealed: Sealed) -> bytes:
        identity = self._identity
        parts = (self.asked.topic, purpose, self._identity.name)
        identity.verify(sender, sealed.signature, *parts, sealed.share)
        return self._key.open(sealed.share, identity.context(*parts, sender))


@cache
def circuit(classes: int, bits: int) -> Circuit:
    """Build the argmax circuit: from two shares of each class's count to the first largest
    class."""
    made = Circuit([classes * bits] * 2)
    first, second = np.arange(2 * classes * bits).reshape(2, classes, bits).tolist()
    counts = map(made.add, first, second)
    best = next(counts)
    winner = made.constant(0, _width(classes))
    for index, count in enumerate(counts, 1):
        better = made.greater(count, best)
        best = made.choose(better, count, best)
        winner = made.choose(better, made.constant(index, len(winner)), winner)
    made.outputs = winner
    return made


def _seal(
    identity: Identity, rules: Rules, poll: Poll, to: int, purpose: str, raw: bytes
) -> Sealed:
    """Seal and sign a secret for tallier number `to`, after verifying that tallier's key."""
    tallier = rules.talliers[to]
    key = poll.keys[to]
    identity.verify(tallier, key.signature, poll.topic, "tally key", key.public)
    sealed = seal(raw, key.public, identity.context(poll.topic, purpose, tallier, identity.name))
    return Sealed(sealed, identity.sign(poll.topic, purpose, tallier, sealed))


def _width(classes: int) -> int:
    """Return the number of bits in a class's index."""
    return (classes - 1).bit_length()
