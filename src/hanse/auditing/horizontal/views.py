"""Turns all that reaches the coordinator and the members into updates that can be attacked."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from hanse.auditing.attacks.knowledge import ObservedUpdate, PublicKnowledge
from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.settings import COORDINATOR
from hanse.jobs.horizontal.algorithms.fedavg.messages import Finish, Train
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.local_training import optimizer_config
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation import sparse
from hanse.protocols.secure_aggregation.clear_sum import Clear
from hanse.protocols.secure_aggregation.masked_sum import Masked, OwnSeed
from hanse.protocols.secure_aggregation.ring import Element
from hanse.protocols.secure_aggregation.sums import Sum, Summand
from hanse.training.global_model import Model

# An audit attacks this many single messages, and this many sums, to bound its time.
_MESSAGES = 10
_SUMS = 3
_CIPHERTEXTS = {"Ciphertexts": "ciphertexts", "Encrypted": "words", "Change": "ciphertext"}
"""This names the field that holds the ciphertext, in each class of encrypted message."""


@dataclass
class Observation:
    """Holds what one role saw of some parties' update in one round."""

    step: int
    parties: list[str]
    start: Weights
    values: Array
    """Floats are a change of the weights. Integers are on some other scale."""
    rows: int = 0
    """The parties hold this many rows. It is 0 if the role is not told."""


@dataclass
class MostExposed:
    """Keeps the few observations that are to be attacked.

    They are those of the fewest rows and then the earliest, since a model gives most away early in
    training.
    """

    limit: int
    _kept: dict[tuple[int, ...], Observation] = field(default_factory=dict)

    def offer(self, rank: tuple[int, ...], make: Callable[[], Observation]) -> None:
        """Keep an observation if its rank is among the lowest. Only then is `make` called."""
        if rank not in self._kept and (len(self._kept) < self.limit or rank < max(self._kept)):
            self._kept[rank] = make()
            self._kept = dict(sorted(self._kept.items())[: self.limit])

    def __iter__(self) -> Iterator[Observation]:
        return iter(self._kept.values())


class Views:
    """Collects the observations of the coordinator and the members.

    Each observation comes from one role's view alone. Only the choice among them draws on `held`,
    which is each member's number of rows.
    """

    def __init__(self, job: Horizontal, held: Mapping[str, int]) -> None:
        self.messages = MostExposed(_MESSAGES)
        """These are single members' messages, as the coordinator gets them."""
        self.sums = MostExposed(_SUMS)
        """These are the sums that the coordinator opens."""
        self.changes = MostExposed(_SUMS)
        """These are changes of the model as a member sees them, less its own part."""
        self._used = {name: rows_used(job, rows) for name, rows in held.items()}
        self._usual = sum(held.values()) / len(held)
        self._sent = Counter[str]()
        self.scores: Sum | None = None
        """This is the sum of the members' evaluations of the final model."""
        self._round: Train | None = None
        self._summed: dict[int, list[str]] = {}
        self._steps: dict[str, int] = {}
        self._turns: dict[tuple[str, int], tuple[Weights, Summand]] = {}
        self._lock = Lock()

    def see(self, party: str, source: str, thing: object) -> None:
        with self._lock:
            if party != COORDINATOR:
                self._at_member(party, thing)
            elif isinstance(thing, Train | Finish):
                self._round = thing if isinstance(thing, Train) else None
                self._turns = {k: v for k, v in self._turns.items() if k[1] >= thing.step - 1}
            elif isinstance(thing, Sum) and not self._round:
                self.scores = thing
            elif self._round:
                self._at_coordinator(self._round.step, self._round.model.weights, source, thing)

    def _at_coordinator(self, step: int, start: Weights, source: str, thing: object) -> None:
        if isinstance(thing, Sum):
            summed = self._summed.setdefault(step, [])
            summed.extend(thing.parties)
            if not thing.sealed and len(thing.parties) > 1:
                values = thing.mean if len(thing.mean) else thing.counts
                rank = self._rows(thing.parties), step, len(summed)
                self.sums.offer(
                    rank, lambda: Observation(step, thing.parties, start, values.copy())
                )
        elif isinstance(thing, OwnSeed):
            # The seed removes a member's self-mask, which leaves only the pairwise masks.
            for seen in self.messages:
                if (seen.step, seen.parties) == (step, [source]):
                    Element(seen.values.view(np.uint32), 0, 0).mask(thing, -1)
        elif isinstance(thing, Clear | Masked) or type(thing).__name__ in _CIPHERTEXTS:
            self._sent[source] += 1
            told = (
                thing.weight
                if isinstance(thing, Clear) and (thing.packed or len(thing.vector))
                else 0
            )
            rank = self._sent[source], self._used[source], self._sent.total()
            self.messages.offer(
                rank, lambda: Observation(step, [source], start, _input(thing, start).copy(), told)
            )

    def _at_member(self, name: str, thing: object) -> None:
        """Recover the others' part of a round from the model's change, less the member's own
        part."""
        if isinstance(thing, Train | Finish):
            self._steps[name] = thing.step + 1 if isinstance(thing, Finish) else thing.step
        elif isinstance(thing, Summand):
            turn = name, self._steps[name]
            if turn in self._turns:
                self._turns[turn] = self._turns[turn][0], thing
        elif isinstance(thing, Model):
            step = self._steps[name] - 1
            self._turns[name, step + 1] = thing.weights, Summand()
            summed = self._summed.get(step, [])
            rest = [one for one in summed if one != name]
            if (name, step) in self._turns and rest:
                start, own = self._turns[name, step]
                share = 0.0
                if name in summed:
                    share = min(own.weight / self._usual / len(summed), 0.999)

                def others() -> Observation:
                    change = thing.weights.parameters - start.parameters
                    return Observation(
                        step, rest, start, (change - share * own.vector) / (1 - share)
                    )

                if len(own.vector) == len(thing.weights.parameters):
                    self.changes.offer((self._rows(rest), step), others)

    def _rows(self, parties: Sequence[str]) -> int:
        return sum(self._used[name] for name in parties)


def rows_used(job: Horizontal, rows: int) -> int:
    """Return how many of a party's rows its local training uses in one round."""
    return min(rows, job.training.steps_for(rows) * job.training.batch_size)


def update(
    job: Horizontal, public: PublicKnowledge, seen: Observation, usual_rows: int
) -> ObservedUpdate:
    """Read an observation as a gradient, by undoing the learning rate and the weight decay.

    A party is taken to hold `usual_rows`, if the role was not told how many.
    """
    rows = seen.rows or usual_rows
    learner = public.learner
    start = seen.start if len(seen.start.parameters) else learner.initial()
    descent = optimizer_config(job, public.schema, seen.step, "")
    steps = job.training.steps_for(rows)
    values = np.resize(seen.values, len(start.parameters))
    if values.dtype.kind == "f":
        decay = 1 - (1 - descent.learning_rate * descent.weight_decay) ** steps
        gradient = -(values + decay * start.parameters) / (descent.learning_rate * steps)
    else:
        gradient = _unit(np.median(values) - values)
    return ObservedUpdate(
        seen.step, seen.parties, start, gradient, rows_used(job, rows) * len(seen.parties)
    )


def _input(message: object, start: Weights) -> Array:
    """Return a member's input to a round. A ciphertext's bytes are read as numbers."""
    if isinstance(message, Clear):
        vector = (
            sparse.unpack(message.packed, len(start.parameters))
            if message.packed
            else message.vector
        )
        return vector if len(vector) else message.counts
    if isinstance(message, Masked):
        return message.words.view(np.int32)
    raw = memoryview(getattr(message, _CIPHERTEXTS[type(message).__name__]))
    return np.frombuffer(raw, np.int32, min(raw.nbytes // 4, 2**22))


def _unit(values: Doubles) -> Floats:
    return (values / (np.linalg.norm(values) or 1)).astype(np.float32)
