"""The peers settle a turn's entry along a tree, if they are those of the last entry.

Those peers are the tree's members. Three times, what each has signed goes up to the root, and one
result comes down:

1. The claims go up, and the entry that they make comes down.
2. The receipts for that entry go up, and all of them come down.
3. The votes for it go up, and a quorum of them comes down.

A peer votes only once it knows from step 2 that every member has the same entry. Otherwise a cheat
could hand two branches different entries, and split the votes so that neither can ever stand.

A peer checks all that it is sent before it passes anything on, so a fault is the sender's own. One
that finds a fault, or misses a message, leaves the tree. Its parent and its children then miss a
message too, and `gossip` takes over. A peer waits for its children and then for its parent, and
neighbours that use the tree have the same one, so there is no deadlock.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from msgspec.json import encode

from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger.checks import MOST_CLAIM_BYTES, Checked, TurnChecks
from hanse.jobs.swarm.neighbours import N, Neighbours, PhaseMessage
from hanse.jobs.swarm.settings import MOST_PEERS
from hanse.ledger.entries import Hash
from hanse.ledger.rules import Unsound
from hanse.ledger.shared import Claim, Entry

PHASES = 6
"""Each of the three steps takes one phase on the way up, and one on the way down."""

T = TypeVar("T")


class Branch(PhaseMessage, frozen=True):
    """The claims, receipts or votes of the sender and of all below it, on their way up."""

    claims: Annotated[list[Claim], msgspec.Meta(max_length=MOST_PEERS)]


class Result(PhaseMessage, frozen=True):
    """The JSON of what the root has made of a step, on its way down."""

    text: Annotated[bytes, msgspec.Meta(max_length=(MOST_PEERS + 1) * MOST_CLAIM_BYTES)]


class Unsettled(Exception):
    """The tree cannot settle this turn."""


class Forged(Unsettled):
    """A neighbour has sent something that an honest peer would not have passed on."""


@dataclass(frozen=True)
class Place:
    """This is one peer's place in a tree of some `members`, whose root is the first by name."""

    members: list[str]
    parent: str | None
    children: list[str]
    nearby: set[str]
    """These are the peer itself, and those of its neighbours that are members."""

    @classmethod
    def of(cls, graph: Graph, members: list[str], me: str) -> "Place | None":
        """Give the peer's place, unless it is no member or the members are not connected."""
        parents = graph.tree_among(members)
        if me not in members or len(parents) < len(members) - 1:
            return None
        children = [name for name in graph.neighbours[me] if parents.get(name) == me]
        nearby = {me, *graph.neighbours[me]}.intersection(members)
        return cls(members, parents.get(me), children, nearby)


@dataclass
class Attempt:
    """One peer's try at settling one turn. If it fails, gossip goes on from how far it got."""

    neighbours: Neighbours
    checks: TurnChecks
    claim: Claim
    sign_receipt: Callable[[Hash], Claim]
    sign_vote: Callable[[Hash], Claim]
    entry: Entry | None = None
    receipt: Claim | None = None
    vote: Claim | None = None
    """Once the peer has voted for `entry`, it must vote for no other in this turn."""
    heard: list[list[Claim]] = field(default_factory=list)
    """These are the claims, receipts and votes that have come, whether valid or not."""

    def settle(self, place: Place) -> Checked:
        """Take the three steps and give the record, or raise `Unsettled`."""
        checks = self.checks
        entry, hashed = self._step(
            place, self.claim, checks.is_claim, checks.entry_of, checks.proposed
        )
        self.entry = entry
        self.heard.append(entry.claims)

        def is_receipt(one: Claim) -> bool:
            return one.entry == hashed and checks.is_receipt(one)

        self.receipt = self.sign_receipt(hashed)
        all_have_it = partial(checks.receipts, entry=hashed)
        self.heard.append(self._step(place, self.receipt, is_receipt, list, all_have_it))

        def is_vote(one: Claim) -> bool:
            return one.entry == hashed and checks.is_vote(one)

        def quorum_of(votes: list[Claim]) -> list[tuple[str, bytes]]:
            return [(vote.party, vote.signature) for vote in votes[: checks.quorum]]

        self.vote = self.sign_vote(hashed)
        stands = partial(checks.committed, entry=entry, hashed=hashed)
        return self._step(place, self.vote, is_vote, quorum_of, stands)

    def _step(
        self,
        place: Place,
        own: Claim,
        is_valid: Callable[[Claim], bool],
        combine: Callable[[list[Claim]], object],
        check: Callable[[bytes], T],
    ) -> T:
        """Pass up the branch's valid parts, which the root combines, and pass down the result.

        Give what `check` makes of that result.
        """
        parts = self._branch(place, own, is_valid)
        if place.parent:
            self.neighbours.tell([place.parent], Branch(self.neighbours.at, parts))
            text = self._hear(Result, [place.parent])[place.parent].text
        elif [part.party for part in parts] == place.members:
            self.neighbours.skip(1)
            text = encode(combine(parts))
        else:
            raise Unsettled
        try:
            result = check(text)
        except Unsound as fault:
            if not place.parent:
                raise Unsettled from None
            raise Forged(f"{place.parent} passed on a result that is not valid: {fault}.") from None
        self.neighbours.tell(place.children, Result(self.neighbours.at, text))
        return result

    def _branch(self, place: Place, own: Claim, is_valid: Callable[[Claim], bool]) -> list[Claim]:
        """Give the peer's own part and one of each peer below it, in the order of their names."""
        branches = self._hear(Branch, place.children)
        self.heard += (branch.claims for branch in branches.values())
        parts = {own.party: own}
        for child, branch in branches.items():
            for part in branch.claims:
                if not is_valid(part):
                    raise Forged(
                        f"{child} passed on something in {part.party}'s name that is not valid."
                    )
                parts.setdefault(part.party, part)
        return [parts[name] for name in sorted(parts)]

    def _hear(self, kind: type[N], senders: list[str]) -> dict[str, N]:
        messages = self.neighbours.hear(kind, senders)
        if len(messages) < len(senders):
            raise Unsettled
        return messages
