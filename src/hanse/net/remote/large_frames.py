"""Frames that are too large for one packet, on their way out and in.

Incoming chunks collect in a temporary file, so all peers can upload at once while only the message
being handled is in memory. A party in an enclave keeps them in memory instead, since its disk is
its host's.
"""

import mmap
import tempfile
from collections import deque
from pathlib import Path
from typing import IO

from hanse.net.channel import Expectation
from hanse.net.remote.packets import CHUNK_BYTES, Offer
from hanse.net.wire import Frame


class Upload:
    """Holds a large outgoing frame, until the peer has fetched all its chunks."""

    def __init__(self, frame: Frame) -> None:
        self.offer: Offer | None = Offer(frame.kind, len(frame))
        """This is `None` once the offer has been sent."""
        self.fetched = False
        self.chunks = deque(
            memoryview(part)[start : start + CHUNK_BYTES]
            for part in frame.parts
            for start in range(0, len(part), CHUNK_BYTES)
        )


class Download:
    """Holds a large incoming frame. It has a file once we have asked for its chunks."""

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.file: IO[bytes] | mmap.mmap | None = None
        self.received = 0

    @property
    def is_complete(self) -> bool:
        return self.received == self.offer.size

    def objection(self, wanted: Expectation, max_bytes: int) -> str | None:
        """Say why the role must not fetch this frame, if there is a reason."""
        size = self.offer.size
        if self.offer.kind not in wanted.kinds:
            return f"its message is {self.offer.kind}, and not {' or '.join(wanted.kinds)}"
        if size > max_bytes:
            return f"its message of {size:,} bytes is over network.max_message_mb"
        if wanted.max_bytes and size > wanted.max_bytes:
            return f"its message of {size:,} bytes is too large"
        return None

    def make_room(self, spool: Path | None, in_enclave: bool) -> None:
        """Open the file that the chunks go to."""
        if in_enclave:
            self.file = mmap.mmap(-1, self.offer.size)  # No file lies behind this memory.
        else:
            self.file = tempfile.TemporaryFile(dir=spool)  # noqa: SIM115

    def contents(self) -> mmap.mmap:
        """Map the complete frame into memory, and close its file."""
        assert self.file
        if isinstance(self.file, mmap.mmap):
            return self.file
        with self.file as file:
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
