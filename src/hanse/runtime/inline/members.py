"""The members of an inline run, each of which plays its own role as a coroutine.

The coordinator's role runs as an ordinary function. Whenever it waits for a member, that member
runs until it waits in turn. One that is about to train stops there too, so that several can train
as one stack.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from greenlet import getcurrent, greenlet

from hanse.core import workers
from hanse.core.errors import HanseError, RunError
from hanse.models.learner import Weights
from hanse.net.inline import InlineChannel, InlineTransport, Item
from hanse.training.learner_pool import Waiting

Role = Callable[[InlineChannel], None]
"""Plays one member, given its channel to the leader."""

_MOST_WAITING = 128
_WAITING_VALUES = 2**25
"""So many members may wait to train, with so many weights in all. The same code runs much faster
for one member after another than in turn with their arithmetic."""
_STACK_VALUES = 1_200_000  # A stack of more weights than this outgrows the cache, and is slower.


class Coroutine:
    """One member's role, which can be left and taken up again."""

    def __init__(self, name: str, leader: str, role: Role, deliver: Callable[[Item], None]) -> None:
        self.name = name
        self.inbox: list[Item] = []
        self.channel = InlineChannel(leader, InlineTransport(deliver, pause, self.inbox))
        self._greenlet = greenlet(workers.with_this_cluster(lambda *_: role(self.channel)))

    def resume(self, trained: tuple[Weights, float] | None = None) -> Waiting | None:
        """Run the role until it waits for a message or ends, or give what it waits to train."""
        if self._greenlet.dead:
            return None
        try:
            waiting: Waiting | None = self._greenlet.switch(trained)
        except HanseError:
            raise
        except Exception as error:
            raise RunError(f"{self.name} failed: {type(error).__name__}: {error}") from error
        return waiting

    def close(self) -> None:
        self._greenlet.throw()


def pause(waiting: Waiting | None = None) -> Any:
    """Go back from a member to the leader, and give what the member is later resumed with."""
    leader = getcurrent().parent
    assert leader is not None
    return leader.switch(waiting)


class Members:
    """Makes each member when it is first sent something, and runs it when it is waited for."""

    def __init__(self, leader: str, names: Sequence[str], role_of: Callable[[str], Role]) -> None:
        self._leader = leader
        self._role_of = role_of
        self._made: dict[str, Coroutine] = {}
        self._due: dict[Coroutine, None] = {}
        """These members have something in their inboxes, in the order in which it came."""
        self.channels = {
            name: InlineChannel(
                name, InlineTransport(partial(self._deliver, name), partial(self._await, name), [])
            )
            for name in names
        }
        """These are the leader's ends of the links."""

    def end_step(self) -> None:
        """Take note that the leader has finished a step. Only a crowd has anything to do then."""

    def finish(self) -> None:
        """Let every member deal with all that it has been sent."""
        while self._due:
            self._run(next(iter(self._due)))

    def close(self) -> None:
        """End the roles, wherever they have got to."""
        self._due.clear()
        for member in self._made.values():
            self._count_sent(member)
            member.close()
        self._made.clear()

    def newly_sent(self) -> dict[str, int]:
        """Give the bytes of each member that has sent any since this was last called."""
        for member in self._made.values():
            self._count_sent(member)
        found = {}
        for name, channel in self.channels.items():
            if channel.counted_for_peer:
                found[name] = channel.counted_for_peer
                channel.counted_for_peer = 0
        return found

    def _count_sent(self, member: Coroutine) -> None:
        """Move the count of what a member has sent to the leader's end, which outlives it."""
        self.channels[member.name].count(received=member.channel.bytes_sent)
        member.channel.bytes_sent = 0

    def _deliver(self, name: str, item: Item) -> None:
        self._send(self._made.get(name) or self._make(name), item)

    def _send(self, member: Coroutine, item: Item) -> None:
        member.inbox.append(item)
        self._due[member] = None

    def _make(self, name: str) -> Coroutine:
        answers = self.channels[name].transport.inbox
        self._made[name] = Coroutine(name, self._leader, self._role_of(name), answers.append)
        return self._made[name]

    def _await(self, name: str) -> None:
        self._run_due(self._made.get(name), name)

    def _run_due(self, member: Coroutine | None, name: str) -> None:
        if not (member and member in self._due):
            raise RunError(f"{self._leader} waits for {name}, which has nothing to answer.")
        self._run(member)

    def _run(self, first: Coroutine) -> None:
        """Run a member. If it is to train, run the next few as well, and train them together."""
        del self._due[first]
        waiting = first.resume()
        if not waiting:
            return
        paused = [(first, waiting)]
        size = min(_WAITING_VALUES // waiting.values, _MOST_WAITING)
        while self._due and len(paused) < size:
            member = next(iter(self._due))
            del self._due[member]
            if waiting := member.resume():
                paused.append((member, waiting))
        while paused:
            resumed = [(member, member.resume(trained)) for member, trained in _trained(paused)]
            paused = [(member, again) for member, again in resumed if again]


def _trained(
    paused: Iterable[tuple[Coroutine, Waiting]],
) -> list[tuple[Coroutine, tuple[Weights, float]]]:
    """Train those together whose steps are alike, and give each member's result."""
    groups: dict[Hashable, list[tuple[Coroutine, Waiting]]] = {}
    for member, waiting in paused:
        groups.setdefault(waiting.likeness, []).append((member, waiting))
    results: list[tuple[Coroutine, tuple[Weights, float]]] = []
    for group in groups.values():
        size = max(_STACK_VALUES // group[0][1].values, 1)
        for first in range(0, len(group), size):
            members, calls = zip(*group[first : first + size], strict=True)
            trained = calls[0].learner.train_stack([call.turn for call in calls])
            results += zip(members, trained, strict=True)
    return results
