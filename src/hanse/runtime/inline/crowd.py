"""Members that are too many to make. Each is made only when it is sampled.

Whatever the leader asks of all of them, one stand-in answers. It plays the members' own role on
their pooled rows. A sampled member joins as one does that comes back to a run under way: it is
greeted, and then has its turn.
"""

from collections.abc import Callable, Sequence

from hanse.kind import Crowd
from hanse.net import wire
from hanse.net.inline import ForEach, Item
from hanse.protocols.secure_aggregation.sums import Invitation
from hanse.runtime.inline.members import Coroutine, Members, Role

_MOST_KEPT = 1000
"""So many made members take some tens of megabytes, beside their rows. The leader is not told when
they are dropped, so this must be more than any job has whose members keep a model in memory."""


class SampledMembers(Members):
    """Sends a turn to the member that it is for, and every other request to the stand-in."""

    def __init__(
        self,
        leader: str,
        names: Sequence[str],
        role_of: Callable[[str], Role],
        crowd: Crowd,
        stand_in: Role,
    ) -> None:
        super().__init__(leader, names, role_of)
        self._crowd = crowd
        self._stand_in = Coroutine(names[0], leader, stand_in, self._answer_for_all)
        self._stand_in.channel.stands_in = True
        self._greeting: Item | None = None
        self._sampled: set[str] = set()
        """The last request to each of these members was for that member alone."""

    def end_step(self) -> None:
        """Drop the made members once they are many. Any that is sampled again is made anew."""
        if len(self._made) > _MOST_KEPT:
            self.finish()
            super().close()

    def close(self) -> None:
        super().close()
        self._stand_in.close()

    def newly_sent(self) -> dict[str, int]:
        if sent := self._stand_in.channel.bytes_sent:
            self._stand_in.channel.bytes_sent = 0
            for channel in self.channels.values():
                channel.count(received=sent)
        return super().newly_sent()

    def _deliver(self, name: str, item: Item) -> None:
        belongs_to_last = isinstance(item, str | Invitation)
        if isinstance(item, self._crowd.turn):
            self._sampled.add(name)
        elif not belongs_to_last:
            self._sampled.discard(name)
        if name in self._sampled:
            super()._deliver(name, item)
        elif name == self._stand_in.name:  # All the others are sent the same.
            if isinstance(item, self._crowd.greeting):
                self._greeting = item
            self.finish()  # What members have yet to answer comes before the stand-in's answer.
            self._send(self._stand_in, item)

    def _make(self, name: str) -> Coroutine:
        """Make a member and greet it. The stand-in has answered that greeting for it already."""
        assert self._greeting
        member = super()._make(name)
        member.inbox.append(self._greeting)
        member.resume()
        self.channels[name].transport.inbox.pop()
        member.channel.bytes_sent = 0
        return member

    def _await(self, name: str) -> None:
        self._run_due(self._made.get(name) if name in self._sampled else self._stand_in, name)

    def _answer_for_all(self, item: Item) -> None:
        if not isinstance(item, ForEach):
            for channel in self.channels.values():
                channel.transport.inbox.append(item)
            return
        lengths = list(map(wire.length, item.answers))
        for channel, choice in zip(self.channels.values(), item.choices, strict=True):
            channel.transport.inbox.append(item.answers[choice])
            channel.count(received=lengths[choice])
