"""The encoding of messages as bytes.

A frame is the length of its head in 8 bytes, the head in MessagePack, and then the message's
arrays as bare little-endian bytes. The head holds, in place of each array, the offsets at which it
starts and ends after the head. So a model is never copied on its way out or in.

The receiver says which types it expects, and a frame's tag can only pick among those. An array
takes its element type from the receiver's declaration. So nothing that a sender writes chooses a
class, a type or a size to allocate.
"""

from dataclasses import dataclass
from functools import cached_property
from mmap import mmap
from typing import Any, get_args

import msgspec
import numpy as np

from hanse.core.arrays import Integers

USUAL_BYTES = 2**25
"""A message may be this large, unless it is `Large` or the receiver sets a limit of its own."""
HEAD_BYTES = 256
"""A message that is all arrays takes no more than this besides them."""
_WORD = 8  # Every array starts at a multiple of this, so that 64-bit numbers are aligned.

Raw = bytes | mmap


class Message(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """Everything that one party sends to another derives from this class.

    A message's arrays are not copied, so they must not change once it is sent.
    """


class Large(Message, frozen=True):
    """This kind of message grows with the rows or the model, and so may exceed `USUAL_BYTES`."""


@dataclass
class Frame:
    """Holds an encoded message in parts, which are joined only on demand."""

    kind: str
    """This is the name of the message's class."""
    parts: list[bytes | memoryview]
    message: Message | None = None
    """This is what was encoded, for a peer in the same thread."""

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def whole(self) -> bytes:
        return b"".join(self.parts)


def encode(message: Message) -> Frame:
    """Encode a message as a frame that refers to the memory of its arrays."""
    body: list[bytes | memoryview] = []

    def place(array: np.ndarray) -> tuple[int, int]:
        start = sum(map(len, body))
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
        body.extend([flat.view(np.uint8).data, bytes(-flat.nbytes % _WORD)])
        return start, start + flat.nbytes

    head = msgspec.msgpack.encode(message, enc_hook=place)
    padding = bytes(-len(head) % _WORD if body else 0)
    return Frame(type(message).__name__, [len(head).to_bytes(_WORD), head, padding, *body], message)


def length(message: Message, entries: int = 0, entry_bytes: int = 0) -> int:
    """Give the length of a frame, if the message's one empty list or dict had such entries."""
    return int(lengths(message, entries, entry_bytes))


def lengths(message: Message, entries: int | Integers, entry_bytes: int | Integers) -> Integers:
    """Do as `length`, for several numbers of entries, each with their `packed_length` in all."""
    _, empty_head, _, *body = encode(message).parts
    # MessagePack counts up to 15 entries within its first byte, and then takes two more or four.
    head = len(empty_head) + 2 * np.searchsorted([16, 2**16], entries, "right") + entry_bytes
    padding = -head % _WORD if body else 0
    return np.asarray(_WORD + head + padding + sum(map(len, body)))


def packed_length(value: object) -> int:
    """Give the bytes that a value with no arrays takes within a message."""
    return len(msgspec.msgpack.encode(value))


def decode(frame: Raw, expected: Any) -> Any:
    """Read a frame as the expected type or union of types, or raise `msgspec.DecodeError`."""
    length = int.from_bytes(frame[:_WORD])
    rest = memoryview(frame)[_WORD:]
    padding = -length % _WORD
    body = rest[length + padding :]
    used = [0]  # This collects the offset at which each array ends.

    def find(declared: Any, ends: object) -> np.ndarray:
        match ends:
            case [int(start), int(end)] if 0 <= start <= end <= len(body) and start % _WORD == 0:
                used.append(end)
                (element,) = get_args(get_args(declared)[1])
                # Even an empty view would keep the whole frame in memory.
                content = body[start:end] if start < end else b""
                return np.frombuffer(content, np.dtype(element).newbyteorder("<"))
        raise ValueError("Expected the place of an array")

    message = unpack(rest[:length], expected, dec_hook=find)
    if len(body) - max(used) >= _WORD:
        raise msgspec.DecodeError("Bytes are left over")
    return message


def unpack(raw: bytes | memoryview, expected: Any, **hooks: Any) -> Any:
    """Decode MessagePack from a peer. Any bad input raises `msgspec.DecodeError`."""
    try:
        return msgspec.msgpack.decode(raw, type=expected, **hooks)
    except (UnicodeDecodeError, RecursionError) as error:
        raise msgspec.DecodeError(type(error).__name__) from None
