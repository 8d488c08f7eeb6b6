"""A script's side of the link: it describes its model, and then does as Hanse asks."""

import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hanse.core.errors import InputError
from hanse.script.link import SOCKET_VARIABLE, Metrics, ScriptLink
from hanse.script.tensors import ModelTensors


@dataclass
class Turn:
    """A round that the script is to train. What is left in it at the end goes back to Hanse."""

    step: int
    state: bytes
    """Hanse keeps this on disk from one turn to the next."""
    should_score: bool
    """Hanse would like to hear how the joint model does."""
    rows: int | None = None
    metrics: Metrics = field(default_factory=dict)
    """These are reported with the update."""
    scores: Metrics = field(default_factory=dict)
    """These are of the joint model, as it was before this turn."""


class Session:
    """The conversation with the Hanse that has started this process. A process has only one."""

    final: Turn | None = None
    """Once the model holds the final weights, this has the last step and state."""

    def __init__(self, model: Any, rows: int | None, warnings: Sequence[str] = ()) -> None:
        """`rows` is `None` where only training tells that number."""
        self._tensors = ModelTensors(model)
        self._rows = rows
        if SOCKET_VARIABLE not in os.environ:
            raise InputError("A script can call hanse.rounds only once, and in its main process.")
        end = socket.socket(fileno=int(os.environ.pop(SOCKET_VARIABLE)))
        end.set_inheritable(False)
        end.setblocking(True)  # The script may have set a default timeout.
        self._link = ScriptLink(end)
        self._link.send({"rows": rows, "tensors": self._tensors.entries, "warnings": warnings})

    def turns(self) -> Iterator[Turn]:
        """Yield each turn with the joint weights in the model, and end with the final ones."""
        link, tensors = self._link, self._tensors
        while True:
            request, content = link.receive()
            if request["do"] == "first":
                link.send({})
                tensors.send(link)
                continue
            if request["do"] == "fixed":
                link.send({}, tensors.content(request["name"]))
                continue
            tensors.receive(link)
            turn = Turn(request["step"], bytes(content), request["score"], self._rows)
            if request["do"] == "finish":
                self.final = turn
                return
            yield turn
            tensors.check_unchanged()
            link.send(
                {"rows": turn.rows, "metrics": turn.metrics, "scores": turn.scores}, turn.state
            )
            tensors.send(link)

    def report_final(self, scores: Metrics) -> None:
        """Tell Hanse how the final model does."""
        self._link.send({"scores": scores})
