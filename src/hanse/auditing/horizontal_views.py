"""What the coordinator and one member make of all that reaches them: updates to attack."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np

from hanse.arrays import Array, Doubles, Floats
from hanse.auditing.attacks.knowledge import Public, Update
from hanse.horizontal import fedavg
from hanse.horizontal.fedavg import Model
from hanse.horizontal.settings import Horizontal
from hanse.horizontal.training import Finish, Train
from hanse.models.learner import Weights
from hanse.net.wire import Message
from hanse.protocols.clear_sum import Clear
from hanse.protocols.masked_sum import Masked, OwnSeed
from hanse.protocols.ring import Element
from hanse.protocols.sums import Sum, Summand

MESSAGES, SUMS = 10, 3
"""How many of each are attacked. They are the first, since a young model gives most away."""
_CIPHERTEXTS = {"Ciphertexts": "ciphertexts", "Encrypted": "words", "Change": "ciphertext"}


@dataclass
class Seen:
    step: int
    parties: list[str]
    start: Weights
    values: Array
    """A change of the weights, if they are floats. Otherwise they are on some other scale."""
    rows: int = 0  # that the parties hold, if it is told


@dataclass
class Coordinator:
    messages: list[Seen] = field(default_factory=list)
    sums: list[Seen] = field(default_factory=list)
    summed: dict[int, list[str]] = field(default_factory=dict)
    _round: Train | None = None

    def see(self, source: str, thing: object) -> None:
        if isinstance(thing, Train):
            self._round = thing
        elif self._round:
            self._in_round(self._round.step, self._round.model, source, thing)

    def _in_round(self, step: int, model: Model, source: str, thing: object) -> None:
        if isinstance(thing, Sum):
            self.summed[step], self._round = thing.parties, None
            if len(self.sums) < SUMS and not thing.sealed:
                values = thing.mean if len(thing.mean) else thing.counts
                self.sums.append(Seen(step, thing.parties, model.weights, values.copy()))
        elif isinstance(thing, OwnSeed):  # which leaves only the masks of pairs
            for seen in self.messages:
                if (seen.step, seen.parties) == (step, [source]):
                    Element(seen.values.view(np.uint32), 0, 0).mask(thing, -1)
        elif len(self.messages) < MESSAGES and (sent := _input(thing)) is not None:
            rows = thing.weight if isinstance(thing, Clear) and len(thing.vector) else 0
            self.messages.append(Seen(step, [source], model.weights, sent.copy(), rows))


@dataclass
class Member:
    """The model's change over a round is the sum, of which it knows its own part."""

    changes: list[tuple[Seen, Summand]] = field(default_factory=list)
    _step: int = 0
    _last: tuple[int, Weights] | None = None
    _own: Summand = field(default_factory=Summand)

    def see(self, source: str, thing: object) -> None:
        if isinstance(thing, Train | Finish):
            self._step = thing.step + isinstance(thing, Finish)
        elif isinstance(thing, Summand):
            self._own = thing
        elif isinstance(thing, Model) and len(self.changes) < SUMS:
            if self._last and self._last[0] == self._step - 1:
                step, start = self._last
                change = thing.weights.parameters - start.parameters
                self.changes.append((Seen(step, [], start, change), self._own))
            self._last = self._step, thing.weights


def best_placed(job: Horizontal, members: Sequence[str]) -> str:
    """The first member that is in two rounds running. All are sent the model after the last."""
    steps = range(1, job.training.rounds + 1)
    invited = (set(fedavg.select(job, members, step, set(members))) for step in steps)
    pairs = pairwise(chain(invited, [set(members)]))
    return next(min(first & second) for first, second in pairs if first & second)


def update(job: Horizontal, public: Public, seen: Seen, usual_rows: int) -> Update:
    """`usual_rows` are those of a party, if the role is not told."""
    rows, learner = seen.rows or usual_rows, public.learner
    start = seen.start if len(seen.start.parameters) else learner.initial()
    descent = fedavg.descent(job, public.schema, seen.step, "")
    steps, values = (
        fedavg.local_steps(job.training, rows),
        np.resize(seen.values, len(start.parameters)),
    )
    if values.dtype.kind == "f":
        decay = 1 - (1 - descent.learning_rate * descent.weight_decay) ** steps
        gradient = -(values + decay * start.parameters) / (descent.learning_rate * steps)
    else:
        gradient = _unit(np.median(values) - values)
    each = min(rows, steps * job.training.batch_size)
    return Update(seen.step, seen.parties, start, gradient, each * len(seen.parties))


def _input(thing: object) -> Array | None:
    """A member's input to a round. A ciphertext is read as the numbers that its bytes make."""
    if isinstance(thing, Clear):
        return thing.vector if len(thing.vector) else thing.counts
    if isinstance(thing, Masked):
        return thing.words.view(np.int32)
    if isinstance(thing, Message) and (name := _CIPHERTEXTS.get(type(thing).__name__)):
        raw = memoryview(getattr(thing, name))
        return np.frombuffer(raw, np.int32, min(raw.nbytes // 4, 2**22))
    return None


def _unit(values: Doubles) -> Floats:
    return (values / (np.linalg.norm(values) or 1)).astype(np.float32)
