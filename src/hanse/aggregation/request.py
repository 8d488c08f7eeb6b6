"""What the coordinator asks of the members for one sum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hanse.aggregation.summation import Collect
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import SumSpec


class Sequel(NamedTuple):
    """A shorter form of a request, for members that still have the last one of its type.

    A member is sure to have that only if it has added to its sum, and has not been greeted since.
    """

    after: str
    """This is the topic of that sum."""
    message: Message


@dataclass(frozen=True)
class SumRequest:
    """A request for one secure sum: what members are sent, and whom to invite."""

    message: Message
    spec: SumSpec
    invite: Callable[[set[str]], list[str]] = sorted
    """This picks the members to invite, from among those that are present."""
    collect: Collect | None = None
    """This takes the place of the protection's usual sum."""
    model_digest: Callable[[], str] | None = None
    """This hashes the model that is sent with the request. The hash is bound into the masks."""
    compose: Callable[[], tuple[Message, Sequel | None]] | None = None
    """This adds a large part to `message`, each time that members are invited. So that part need
    not stay in memory while the sum is collected."""

    def compose_messages(self) -> tuple[Message, Sequel | None]:
        """Make the whole message to send, and any shorter form of it. This may read the disk."""
        return self.compose() if self.compose else (self.message, None)
