"""Claims and votes for the ledger go from every peer to every other, by all paths.

This gets round peers that fail, and each peer checks every signature. But its cost grows as the
square of the peers, so it is used only in a turn that `tree` has not settled.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated

import msgspec
from msgspec.structs import replace

from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage, Position
from hanse.jobs.swarm.settings import MOST_PEERS
from hanse.ledger.shared import Claim


class Gossip(PhaseMessage, frozen=True):
    """The claims that the sender has heard since its last message."""

    claims: Annotated[list[Claim], msgspec.Meta(max_length=2 * MOST_PEERS)]


def spread(
    neighbours: Neighbours, hops: int, known: Iterable[Claim], is_valid: Callable[[Claim], bool]
) -> dict[str, list[Claim]]:
    """Pass on the `known` claims and all that come. Give each peer's, or two if it signed two."""
    heard: dict[str, list[Claim]] = {}

    def sift(claims: Iterable[Claim]) -> list[Claim]:
        news = []
        for claim in claims:
            versions = heard.get(claim.party, [])
            if _is_news(claim, versions) and is_valid(claim):
                heard[claim.party] = [*versions, claim]
                news.append(claim)
        return news

    news = sift(known)
    messages: dict[str, Gossip] = {}
    for _ in range(hops):
        messages = neighbours.exchange(Gossip, partial(_gossip, news, messages))
        news = sift(claim for message in messages.values() for claim in message.claims)
    return heard


def _gossip(news: list[Claim], last: Mapping[str, Gossip], at: Position, to: str) -> Gossip | None:
    """Give the news for a neighbour, without the claims that it has just sent itself."""
    theirs = {claim.party: claim for claim in last[to].claims} if to in last else {}
    told = [claim for claim in news if claim != theirs.get(claim.party)]
    return Gossip(at, told) if told else None


def _is_news(claim: Claim, versions: list[Claim]) -> bool:
    """Say whether a claim is a peer's first, or a second that differs beyond its signature."""
    if len(versions) != 1:
        return not versions
    return replace(claim, signature=versions[0].signature) != versions[0]
