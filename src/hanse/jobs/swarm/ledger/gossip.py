"""Claims, receipts and votes for the ledger go from every peer to every other, by all paths.

This gets round peers that fail or cheat. But its messages grow as the square of the peers, so it is
used only in a turn that `tree` has not settled.

A peer takes a neighbour's own signature from that neighbour only in the first hop. So whatever a
lone cheat signs either reaches no honest peer, or has time to reach them all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Annotated

import msgspec
from msgspec.structs import replace

from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage, Position
from hanse.jobs.swarm.settings import MOST_PEERS
from hanse.ledger.shared import Claim

_MOST_OF_A_PEER = 6  # These are three versions of its claim, and three of its receipt.


class Gossip(PhaseMessage, frozen=True):
    """The claims that the sender has heard since its last message."""

    claims: Annotated[list[Claim], msgspec.Meta(max_length=_MOST_OF_A_PEER * MOST_PEERS)]


def spread(
    neighbours: Neighbours, hops: int, known: Iterable[Claim], is_valid: Callable[[Claim], bool]
) -> list[list[Claim]]:
    """Pass on the `known` claims and all that come. Give the versions of each, by peers' names.

    What names an entry is kept apart from what does not. An honest peer has one version of either.
    """
    heard: dict[tuple[str, bool], list[Claim]] = {}

    def sift(claims: Iterable[Claim]) -> list[Claim]:
        news = []
        for claim in claims:
            subject = claim.party, bool(claim.entry)
            versions = heard.get(subject, [])
            if _is_news(claim, versions) and is_valid(claim):
                heard[subject] = [*versions, claim]
                news.append(claim)
        return news

    news = sift(known)
    messages: dict[str, Gossip] = {}
    for hop in range(hops):
        messages = neighbours.exchange(Gossip, partial(_gossip, news, messages))
        news = sift(_in_time(messages, hop))
    return [heard[subject] for subject in sorted(heard)]


def conflict(one: Claim, other: Claim) -> bool:
    """Say whether two versions differ in more than their signatures."""
    return replace(one, signature=other.signature) != other


def _gossip(news: list[Claim], last: Mapping[str, Gossip], at: Position, to: str) -> Gossip | None:
    """Give the news for a neighbour, without the claims that it has just sent itself."""
    theirs = set(last[to].claims) if to in last else set()
    told = [claim for claim in news if claim not in theirs]
    return Gossip(at, told) if told else None


def _in_time(messages: Mapping[str, Gossip], hop: int) -> Iterator[Claim]:
    for sender, message in messages.items():
        yield from (claim for claim in message.claims if hop == 0 or claim.party != sender)


def _is_news(claim: Claim, versions: list[Claim]) -> bool:
    """Say whether a claim is a peer's first version, its second, or the first that conflicts.

    A second that differs only in its signature proves nothing, but it would make another entry.
    """
    if claim in versions:
        return False
    if len(versions) < 2:
        return True
    return conflict(claim, versions[0]) and not conflict(versions[-1], versions[0])
