"""The link between Hanse and the script that it has started, which is a pair of sockets.

A message is a JSON object and some bytes, each after its length. Where it carries weights, they
follow as bare 32-bit parameters and then 64-bit buffers, so neither side needs a second copy.

| Hanse sends | The script answers |
|---|---|
| | Its `rows`, and an `TensorLayout` for each of its `tensors` |
| `first` | Its weights |
| `fixed`, with a `name` | The bytes of that tensor |
| `train`, with the `step`, a state and weights | Its `rows` and metrics, a state and weights |
| `finish`, with the same | Any number of messages with metrics, until it ends |
"""

import json
import socket
from collections.abc import Callable
from typing import Any, Literal, TypedDict

import numpy as np

from hanse.core.arrays import Array

SOCKET_VARIABLE = "HANSE_LINK"
"""This environment variable holds the number of the script's socket."""
PARTY_VARIABLE = "HANSE_PARTY"
"""This environment variable holds the fields of the script's `Party`, as JSON."""
FLOWER_VARIABLE = "HANSE_FLOWER"
"""This one holds the `run_config` and `node_config` that override a Flower app's own."""
_LENGTH_BYTES = 8

Role = Literal["parameter", "buffer", "fixed", "tied"]
Fields = dict[str, Any]
Metrics = dict[str, tuple[float, int]]
"""Each metric has its value, and the number of rows that it stands for."""


class TensorLayout(TypedDict):
    """Describes one tensor of a model."""

    name: str
    dtype: str
    shape: list[int]
    role: Role
    identity: str
    """This is the hash of a fixed tensor, or the name of the tensor that a tied one is."""


class ScriptLink:
    """One end of the link. It raises `EOFError` or `ConnectionError` if the other has gone."""

    def __init__(self, end: socket.socket, on_silence: Callable[[], None] = lambda: None) -> None:
        """`on_silence` is called whenever the socket times out, and may raise to stop waiting."""
        self._socket = end
        self._on_silence = on_silence

    def send(self, fields: Fields, content: bytes = b"") -> None:
        for part in (json.dumps(fields).encode(), content):
            self._write(len(part).to_bytes(_LENGTH_BYTES, "big"))
            self._write(part)

    def receive(self) -> tuple[Fields, bytearray]:
        return json.loads(self._read_part()), self._read_part()

    def send_values(self, values: Array) -> None:
        self._write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def receive_values(self, count: int, dtype: type[np.floating]) -> Array:
        values = np.empty(count, dtype)
        self._fill(values.view(np.uint8).data)
        return values

    def _write(self, content: bytes | memoryview) -> None:
        left = memoryview(content)
        while left:
            try:
                left = left[self._socket.send(left) :]
            except TimeoutError:
                self._on_silence()

    def _read_part(self) -> bytearray:
        length = bytearray(_LENGTH_BYTES)
        self._fill(memoryview(length))
        part = bytearray(int.from_bytes(length, "big"))
        self._fill(memoryview(part))
        return part

    def _fill(self, room: memoryview) -> None:
        while room:
            try:
                count = self._socket.recv_into(room)
            except TimeoutError:
                self._on_silence()
                continue
            if not count:
                raise EOFError("The other end of the link has gone.")
            room = room[count:]
