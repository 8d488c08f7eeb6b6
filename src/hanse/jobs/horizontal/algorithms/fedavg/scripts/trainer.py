"""A member's script as a trainer: Hanse's side of the requests that `script.link` lists."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.jobs.horizontal.algorithms.fedavg.scripts.layout import Layout, Tensor
from hanse.jobs.horizontal.algorithms.fedavg.scripts.process import ScriptProcess
from hanse.models.learner import Weights
from hanse.script.link import Fields, Metrics, Role


@dataclass(frozen=True)
class Trained:
    """What a script has made of one round."""

    update: Weights
    rows: int
    state: bytes
    metrics: Metrics
    scores: Metrics
    """These are of the joint model that the round began from."""


class ScriptTrainer:
    """Has a script train. Making one waits until the script has described its model."""

    def __init__(self, process: ScriptProcess, check_wanted: Callable[[], None]) -> None:
        """`check_wanted` is called during each wait, and may raise to give the answer up."""
        self._process = process
        self._link = process.link
        self._check_wanted = check_wanted
        self._owes_answer = False
        self._rehearsed: tuple[Weights, Trained] | None = None
        with process.explaining_end():
            process.await_answer(check_wanted)
            hello, _ = self._link.receive()
        self.layout = Layout(msgspec.convert(hello["tensors"], list[Tensor]))
        self.rows: int | None = hello["rows"]
        """A Flower app tells this number only when it has trained."""
        self.warnings: list[str] = hello["warnings"]

    def first_weights(self) -> Weights:
        with self._process.explaining_end():
            self._ask({"do": "first"}, "before the first round")
            self._link.receive()
            return self._receive_weights()

    def fixed(self, tensor: Tensor) -> bytes:
        """Give the bytes of a tensor that is never trained."""
        with self._process.explaining_end():
            self._ask({"do": "fixed", "name": tensor.name}, "after the last round")
            content = bytes(self._link.receive()[1])
        if not tensor.has_content(content):
            raise InputError(
                f"The script has changed the frozen tensor {tensor.name!r}, which no other party "
                "has heard of. Leave it as it is, or unfreeze it before hanse.rounds."
            )
        return content

    def rehearse(self, weights: Weights) -> int:
        """Train the first round ahead of time, and give its rows. The result is kept for it."""
        trained = self.train(weights, 1, b"", should_score=False)
        if trained.rows < 1:
            raise InputError("The app says that it has trained on no example. Give it some data.")
        self._rehearsed = weights, trained
        return trained.rows

    def train(self, weights: Weights, step: int, state: bytes, should_score: bool) -> Trained:
        rehearsed, self._rehearsed = self._rehearsed, None
        if rehearsed and step == 1 and _are_equal(rehearsed[0], weights):
            return rehearsed[1]
        with self._process.explaining_end():
            request = {"do": "train", "step": step, "score": should_score}
            self._ask(request, f"in round {step}", state, weights)
            self._owes_answer = True
            fields, new_state, end = self._receive_trained()
        update = self._change(weights, end)
        return Trained(update, fields["rows"], new_state, fields["metrics"], fields["scores"])

    def finish(self, weights: Weights, step: int, state: bytes, should_score: bool) -> Metrics:
        """Hand the final weights over, wait for the script's end, and give what it has reported."""
        with self._process.explaining_end():
            request = {"do": "finish", "step": step, "score": should_score}
            self._ask(request, "after the last round", state, weights)
        scores: Metrics = {}
        with suppress(EOFError, ConnectionError):
            while True:
                self._process.await_answer(self._check_wanted)
                scores |= self._link.receive()[0]["scores"]
        self._process.await_exit(self._check_wanted)
        return scores

    def _ask(
        self, request: Fields, when: str, state: bytes = b"", weights: Weights | None = None
    ) -> None:
        if self._owes_answer:  # The coordinator went on without that round's update.
            self._receive_trained()
        self._process.expect(when)
        self._link.send(request, state)
        if weights:
            self._link.send_values(weights.parameters)
            self._link.send_values(weights.buffers)

    def _receive_trained(self) -> tuple[Fields, bytes, Weights]:
        self._process.await_answer(self._check_wanted)
        self._owes_answer = False
        fields, state = self._link.receive()
        return fields, bytes(state), self._receive_weights()

    def _receive_weights(self) -> Weights:
        parameters, buffers = self.layout.sizes()
        return Weights(
            self._link.receive_values(parameters, np.float32),
            self._link.receive_values(buffers, np.float64),
        )

    def _change(self, start: Weights, end: Weights) -> Weights:
        """Turn the trained weights into their change, in place.

        That is measured from what the script held, which in bfloat16 is coarser than the joint
        weights. So those keep their finer digits, and small mean updates add up over the rounds.
        """
        self._subtract(end.parameters, start.parameters, "parameter")
        self._subtract(end.buffers, start.buffers, "buffer")
        return end

    def _subtract(self, trained: Array, sent: Array, role: Role) -> None:
        pairs = zip(self.layout.parts(trained, role), self.layout.parts(sent, role), strict=True)
        for (tensor, after), (_, before) in pairs:
            after -= tensor.cast(before).astype(after.dtype, copy=False)


def _are_equal(one: Weights, other: Weights) -> bool:
    has_same_parameters = np.array_equal(one.parameters, other.parameters)
    return has_same_parameters and np.array_equal(one.buffers, other.buffers)
