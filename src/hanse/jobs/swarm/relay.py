"""How the peers reach each other while a swarm is founded, when all of them are there.

Nothing is flooded, since that grows as the square of the peers. One peer's word goes down a tree of
shortest paths, a sum goes up one, and what only nearby peers need goes two hops.
"""

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256

import msgspec

from hanse.core.errors import InputError, RunError
from hanse.crypto.identity import Identity
from hanse.jobs.swarm.averaging import Here
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.once import once_per_process
from hanse.net import wire
from hanse.net.channel import Channel, M, broadcast
from hanse.net.wire import Large

Signed = tuple[bytes, bytes]
"""This is an encoded message, and its author's signature."""


class Flood(Large, frozen=True):
    """Signed messages that the sender passes on, by their authors."""

    items: dict[str, Signed]


class _Said(Large, frozen=True):
    """This has each encoded message once, with the peers that have said it and their signatures."""

    groups: list[tuple[bytes, list[tuple[str, bytes]]]]


class Relay:
    """One peer's side. All peers must make the same calls, in the same order."""

    def __init__(self, identity: Identity, channels: Mapping[str, Channel], graph: Graph) -> None:
        self.identity = identity
        self._channels = channels
        self._graph = graph
        self._me = identity.name
        self._topics = 0

    def new_topic(self) -> str:
        """Give a name for the next exchange, which is the same at every peer."""
        self._topics += 1
        return f"exchange {self._topics}"

    def all_gather(self, own: M) -> dict[str, M]:
        """Give every peer's signed message, by way of the first peer."""
        topic = self.new_topic()
        raw, signature = self._signed(topic, own)
        said = self.pool(_Said([(raw, [(self._me, signature)])]), _merged)
        # The run is the hash of the ledger's opening, which has the keys that this check uses.
        subject = "said", self.identity.context(topic), wire.encode(said).whole
        once_per_process(subject, lambda: self._check_authors(topic, said))
        try:
            groups = [(wire.decode(one, type(own)), authors) for one, authors in said.groups]
        except msgspec.DecodeError:
            raise RunError(f"Some peer's message is not {type(own).__name__}.") from None
        by_name = {name: message for message, authors in groups for name, _ in authors}
        return {name: by_name[name] for name in self._graph.peers}

    def _check_authors(self, topic: str, said: _Said) -> None:
        """Stop unless every peer is quoted once, and has signed what it is quoted as saying."""
        names = sorted(name for _, authors in said.groups for name, _ in authors)
        if names != self._graph.peers:
            raise RunError("What some peer said was lost or doubled on its way to the others.")
        for raw, authors in said.groups:
            for name, signature in authors:
                try:
                    self.identity.verify(name, signature, topic, raw)
                except ValueError:
                    changed = f"What {name} said was changed on its way to the others."
                    raise RunError(changed) from None

    def pool(self, own: M, combine: Callable[[dict[str, M]], M]) -> M:
        """Do as `all_reduce`, and stop unless every neighbour was told the same result.

        So all honest peers go on with one result, unless cheats cut the graph between them.
        """
        result = self.all_reduce(own, combine)
        digest = sha256(wire.encode(result).whole).digest()
        # This needs no signature, since it is not passed on.
        broadcast(self._channels.values(), Flood({self._me: (digest, b"")}))
        for peer, channel in self._channels.items():
            if self._receive_one(channel, peer)[0] != digest:
                raise RunError(f"Some peer has told {peer} and {self._me} different things.")
        return result

    def swap_nearby(self, own: M, authors: Iterable[str]) -> dict[str, M]:
        """Send a signed message two hops. Give those of some `authors`, which are that near."""
        topic, around = self.new_topic(), self._graph.neighbours
        broadcast(self._channels.values(), Flood({self._me: self._signed(topic, own)}))
        direct = {peer: self._receive_one(one, peer) for peer, one in self._channels.items()}
        for peer, channel in self._channels.items():
            further = direct.keys() - {peer, *around[peer]}
            channel.send(Flood({name: direct[name] for name in sorted(further)}))
        passed_on = {peer: self._receive(channel) for peer, channel in self._channels.items()}
        messages = {}
        for author in authors:
            if author in direct:
                sender, item = self._channels[author], direct[author]
            else:
                sender = self._channels[min(passed_on.keys() & around[author])]
                item = self._item(sender, passed_on[sender.peer], author)
            messages[author] = self._opened(sender, topic, author, item, type(own))
        return messages

    def gather_at(self, root: str, own: M) -> dict[str, M]:
        """Send a signed message up to one peer. It gets every peer's, and the others get none."""
        topic = self.new_topic()
        items = {self._me: self._signed(topic, own)}
        branches = {child: self._receive(child) for child in self._children(root)}
        parents = self._graph.tree(root)
        if self._me != root:
            items |= {name: item for branch in branches.values() for name, item in branch.items()}
            self._channels[parents[self._me]].send(Flood(items))
            return {}
        messages = {root: own}
        for author in parents:
            child = author
            while parents[child] != root:
                child = parents[child]
            sender = self._channels[child]
            item = self._item(sender, branches[sender], author)
            messages[author] = self._opened(sender, topic, author, item, type(own))
        return messages

    def announce(self, own: M) -> M:
        """Send a signed message to all other peers, which call `hear`."""
        flood = Flood({self._me: self._signed(self.new_topic(), own)})
        broadcast(self._children(self._me), flood)
        return own

    def hear(self, author: str, kind: type[M]) -> M:
        """Take what another peer announces, and pass it on."""
        parent = self._channels[self._graph.tree(author)[self._me]]
        item = self._receive_one(parent, author)
        message = self._opened(parent, self.new_topic(), author, item, kind)
        broadcast(self._children(author), Flood({author: item}))
        return message

    def all_reduce(self, own: M, combine: Callable[[dict[str, M]], M]) -> M:
        """Combine all peers' messages on their way to the first peer, which announces the result.

        `combine` gets this peer's own message, and what each of its children has combined.
        """
        root, topic, kind = self._graph.peers[0], self.new_topic(), type(own)
        parts = {self._me: own}
        for child in self._children(root):
            item = self._receive_one(child, child.peer)
            parts[child.peer] = self._opened(child, topic, child.peer, item, kind)
        combined = combine(parts)
        if self._me == root:
            return self.announce(combined)
        parent = self._channels[self._graph.tree(root)[self._me]]
        parent.send(Flood({self._me: self._signed(topic, combined)}))
        return self.hear(root, kind)

    def _children(self, root: str) -> list[Channel]:
        parents = self._graph.tree(root)
        return [one for name, one in self._channels.items() if parents.get(name) == self._me]

    def _signed(self, topic: str, message: wire.Message) -> Signed:
        raw = wire.encode(message).whole
        return raw, self.identity.sign(topic, raw)

    def _opened(self, sender: Channel, topic: str, author: str, item: Signed, kind: type[M]) -> M:
        raw, signature = item
        with sender.blamed():
            self.identity.verify(author, signature, topic, raw)
            message: M = wire.decode(raw, kind)
        return message

    def _receive_one(self, channel: Channel, author: str) -> Signed:
        return self._item(channel, self._receive(channel), author)

    def _item(self, sender: Channel, items: Mapping[str, Signed], author: str) -> Signed:
        sender.require(author in items, f"it did not pass on what {author} said")
        return items[author]

    def _receive(self, channel: Channel) -> Mapping[str, Signed]:
        flood: Flood | Here = channel.receive_any(Flood, Here)
        if isinstance(flood, Here):
            raise InputError(
                f"{channel.peer} is in the rounds, and {self._me} has no record of those. "
                "Give it the right --out, or start every peer afresh with --force."
            )
        return flood.items


def _merged(parts: Mapping[str, _Said]) -> _Said:
    groups: dict[bytes, list[tuple[str, bytes]]] = {}
    for part in parts.values():
        for raw, authors in part.groups:
            groups.setdefault(raw, []).extend(authors)
    return _Said(list(groups.items()))
