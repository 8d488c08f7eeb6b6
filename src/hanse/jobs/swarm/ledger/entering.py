"""How the peers agree on a turn's entry in their ledger.

1. They try to settle the entry along a `tree`.
2. Each tells its neighbours which entry that has given it, if any.
3. A peer that has none, or whose neighbour has not the same, turns to `gossip`. It begins with all
   that came along the tree, so the entry is not lost and any double signature shows.
"""

from collections.abc import Iterable, Mapping

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from hanse.crypto.identity import Identity, point
from hanse.events import Booked, Warned
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger import gossip, tree
from hanse.jobs.swarm.ledger.copy import LedgerCopy, Signers
from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage
from hanse.kind import RoleContext
from hanse.ledger import entries, shared
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Claim, Entry, Exposure, Record, Turn


class Outcome(PhaseMessage, frozen=True):
    """The message of step 2."""

    entry: Hash | None


MESSAGES = gossip.Gossip, tree.Proposal, tree.Votes, Outcome


def signed(claim: Claim, key: ec.EllipticCurvePrivateKey, run: str, turn: Turn) -> Claim:
    return replace(claim, signature=entries.sign(key, claim.text(run, turn)))


def opening(
    entry: Entry, votes: Mapping[str, Claim], identity: Identity, watched: Iterable[str]
) -> Record:
    """Give the ledger's first record. Raises `ValueError` unless some peers' parts are valid.

    As in a round, those that are `watched` are the peer itself and its neighbours.
    """
    signers = Signers.of(entry)
    record = shared.standing(entry, votes, signers.quorum)
    names = [claim.party for claim in entry.claims]
    if not (record and names == sorted(votes) == sorted(identity.roster)):
        raise ValueError("the ledger's opening is not the same for all")
    for name in watched:
        claim, certified = entry.claims[names.index(name)], point(identity.roster[name])
        text = claim.text(entry.job, entry.turn)
        is_vouched_for = entries.is_signed_afresh(certified, claim.signature, text)
        vote = Claim(party=name, entry=signers.run, signature=votes[name].signature)
        has_voted = signers.have_signed(vote, entry.turn)
        if not (claim.identity == certified and is_vouched_for and has_voted):
            raise ValueError(f"the ledger's opening is not as {name} signed it")
    return record


class Signer:
    """Plays one peer's part in adding to the ledger."""

    def __init__(
        self, context: RoleContext, copy: LedgerCopy, key: ec.EllipticCurvePrivateKey, graph: Graph
    ) -> None:
        self._context = context
        self._copy = copy
        self._key = key
        self._graph = graph
        self._last_place: tree.Place | None = None

    def enter(
        self, neighbours: Neighbours, turn: Turn, claim: Claim, ledgers: Mapping[str, Turn]
    ) -> bool:
        """Agree on a turn's entry, and say whether a quorum signed it. Call this once in a turn.

        `ledgers` has this peer and the neighbours that are there, each with the turn at which it
        has said that its ledger ends.
        """
        copy = self._copy
        attempt = self._try_tree(neighbours, turn, claim, ledgers)
        settled = attempt.record.hash if attempt.record else None
        outcomes = neighbours.exchange(Outcome, lambda at, _: Outcome(at, settled))
        if attempt.record and all(outcome.entry == settled for outcome in outcomes.values()):
            copy.take(attempt.record)
        else:
            self._gossip(attempt)
        stands = copy.turn == turn
        if stands and turn[1]:
            self._context.emit(Booked(len(copy), copy.head))
        return stands

    def _try_tree(
        self, neighbours: Neighbours, turn: Turn, claim: Claim, ledgers: Mapping[str, Turn]
    ) -> tree.Attempt:
        """Take step 1, and give how far it got."""
        signers = self._copy.signers

        def vote_for(entry: Hash) -> Claim:
            return signed(Claim(party=claim.party, entry=entry), self._key, signers.run, turn)

        own = signed(claim, self._key, signers.run, turn)
        attempt = tree.Attempt(neighbours, signers, turn, own, vote_for)
        last_phase = neighbours.at[2] + tree.PHASES
        try:
            attempt.settle(self._place(ledgers), self._entry(turn, []))
        except tree.Unsettled as error:
            if isinstance(error, tree.Forged):
                self._context.emit(Warned(f"In the ledger of round {turn[0]}, {error}"))
            neighbours.skip(last_phase - neighbours.at[2])
        return attempt

    def _place(self, ledgers: Mapping[str, Turn]) -> tree.Place:
        """Give the peer's place in the tree of the last entry's peers.

        Raise `Unsettled` if a neighbour has come or gone since, or the ledgers end differently.
        """
        place, members = self._last_place, self._copy.members
        if not place or place.members != members:
            place = tree.Place.of(self._graph, members, self._context.identity.name)
            self._last_place = place
        if not place or ledgers != dict.fromkeys(place.watched, self._copy.turn):
            raise tree.Unsettled
        return place

    def _entry(self, turn: Turn, claims: list[Claim]) -> Entry:
        return Entry(
            kind="closing" if turn[1] else "step",
            previous=self._copy.head,
            job=self._context.identity.job.hex(),
            turn=turn,
            claims=claims,
        )

    def _gossip(self, attempt: tree.Attempt) -> None:
        """Take step 3, and append the entry that stands, if one does."""
        claims = self._spread(attempt, attempt.own)
        heard = self._entry(attempt.turn, [claims[name] for name in sorted(claims)])
        votes = self._spread(attempt, attempt.vote or attempt.vote_for(heard.hash()))
        for entry in filter(None, (tree.read(attempt.entry, Entry), heard)):
            if record := shared.standing(entry, votes, self._copy.signers.quorum):
                self._copy.catch_up([record])

    def _spread(self, attempt: tree.Attempt, own: Claim) -> dict[str, Claim]:
        """Gossip claims or votes, and give each peer's. One that signed two is exposed instead."""
        turn, chain = attempt.turn, self._copy.checked()

        def is_valid(claim: Claim) -> bool:
            is_of_this_phase = bool(claim.entry) == bool(own.entry)
            return is_of_this_phase and chain.is_signed(claim, turn)

        known = own, *attempt.heard()
        heard = gossip.spread(attempt.neighbours, self._graph.hops, known, is_valid)
        for name, versions in heard.items():
            if len(versions) > 1:
                proof = Exposure(turn=turn, claims=(versions[0], versions[1]))
                shared.exposures(self._copy.path).append(proof)
                self._context.emit(Warned(f"{name} has signed two versions of round {turn[0]}."))
        return {name: versions[0] for name, versions in heard.items() if len(versions) == 1}
