"""How the peers agree on a turn's entry in their ledger.

1. They try to settle the entry along a `tree`.
2. Each tells its neighbours whether that has given it a record.
3. A peer that has none, or has a neighbour with none, turns to `gossip`: first of the claims and
   receipts, and then of the votes. It begins with all that came along the tree.
4. They tell each other again, and pass the record on to those that still have none.

One cheat cannot cost the entry, if the others are a quorum and reach each other in time. If any of
them has a record after step 1, step 4 brings it to the rest. If none has, all gossip, hear the
same, and so vote the same. If one has voted on the tree, the receipts bring all to that entry.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import chain

from cryptography.hazmat.primitives.asymmetric import ec

from hanse.crypto.identity import Identity, point
from hanse.events import Booked, Warned
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger import checks, gossip, tree
from hanse.jobs.swarm.ledger.copy import LedgerCopy
from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage, Position
from hanse.kind import RoleContext
from hanse.ledger import shared
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Claim, Entry, Exposure, Record, Turn


class Outcome(PhaseMessage, frozen=True):
    """The message of step 2, and the first of step 4."""

    has_record: bool


class Committed(PhaseMessage, frozen=True):
    """The turn's record, for a neighbour that has none in step 4."""

    record: Record


MESSAGES = tree.Branch, tree.Result, Outcome, gossip.Gossip, Committed


def opening(entry: Entry, votes: Mapping[str, Claim], identity: Identity) -> Record:
    """Give the ledger's first record. Raises `ValueError` unless it stands with the job's keys."""
    certified = {name: point(key) for name, key in identity.roster.items()}
    record = shared.standing(entry, votes, shared.quorum(len(certified)))
    if not record or {claim.party: claim.identity for claim in entry.claims} != certified:
        raise ValueError("the ledger's opening is not the same for all")
    try:
        return checks.opening(record).record
    except ValueError as fault:
        raise ValueError(f"the ledger's opening is not valid, as {fault}") from None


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
        lacking = self._lacking(neighbours, turn)
        if lacking or copy.turn != turn:
            self._gossip(attempt)
            self._pass_on_record(neighbours, turn)
        stands = copy.turn == turn
        if stands and turn[1]:
            self._context.emit(Booked(len(copy), copy.chain.hashes[-1]))
        return stands

    def _try_tree(
        self, neighbours: Neighbours, turn: Turn, claim: Claim, ledgers: Mapping[str, Turn]
    ) -> tree.Attempt:
        """Take step 1, append any record that it gives, and say how far it got."""
        run = self._copy.run

        def sign(purpose: str, entry: Hash) -> Claim:
            return checks.signed(Claim(party=claim.party, entry=entry), self._key, purpose, turn)

        attempt = tree.Attempt(
            neighbours,
            checks.TurnChecks(self._copy.chain, turn),
            checks.signed(claim, self._key, run, turn),
            sign_receipt=partial(sign, checks.receipts_of(run)),
            sign_vote=partial(sign, run),
        )
        last_phase = neighbours.at[2] + tree.PHASES
        try:
            self._copy.append(attempt.settle(self._place(ledgers)))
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
        if not place or ledgers != dict.fromkeys(place.nearby, self._copy.turn):
            raise tree.Unsettled
        return place

    def _lacking(self, neighbours: Neighbours, turn: Turn) -> set[str]:
        """Tell the neighbours whether this peer has the turn's record. Give those that have not."""
        has_record = self._copy.turn == turn
        outcomes = neighbours.exchange(Outcome, lambda at, _: Outcome(at, has_record))
        return {name for name, outcome in outcomes.items() if not outcome.has_record}

    def _gossip(self, attempt: tree.Attempt) -> None:
        """Take step 3, and append the entry that stands, if one does."""
        turn_checks = attempt.checks

        def is_claim_or_receipt(one: Claim) -> bool:
            return turn_checks.is_receipt(one) if one.entry else turn_checks.is_claim(one)

        own = [attempt.claim, attempt.receipt] if attempt.receipt else [attempt.claim]
        known = chain(own, *attempt.heard)
        heard = gossip.spread(attempt.neighbours, self._graph.hops, known, is_claim_or_receipt)
        claims = [versions for versions in heard if not versions[0].entry]
        receipts = [versions for versions in heard if versions[0].entry]
        gossiped = turn_checks.entry_of(self._undisputed(claims, turn_checks.turn))

        vote = attempt.vote or attempt.sign_vote(self._received(receipts) or gossiped.hash())
        known = chain([vote], *attempt.heard)
        heard = gossip.spread(attempt.neighbours, self._graph.hops, known, turn_checks.is_vote)
        votes = {one.party: one for one in self._undisputed(heard, turn_checks.turn)}
        for entry in filter(None, (attempt.entry, gossiped)):
            if record := shared.standing(entry, votes, turn_checks.quorum):
                self._copy.catch_up([record])

    def _received(self, receipts: list[list[Claim]]) -> Hash | None:
        """Give the entry that a quorum has had from the tree, since some may have voted for it."""
        counts = Counter(versions[0].entry for versions in receipts if len(versions) == 1)
        quorum = self._copy.chain.quorum
        return next((entry for entry, count in counts.items() if count >= quorum), None)

    def _undisputed(self, heard: list[list[Claim]], turn: Turn) -> list[Claim]:
        """Give the claims or votes that have one version, and expose those who signed two."""
        for versions in heard:
            first, last = versions[0], versions[-1]
            if gossip.conflict(first, last):
                shared.exposures(self._copy.path).append(Exposure(turn=turn, claims=(first, last)))
                exposed = f"{first.party} has signed two versions of round {turn[0]}."
                self._context.emit(Warned(exposed))
        return [versions[0] for versions in heard if len(versions) == 1]

    def _pass_on_record(self, neighbours: Neighbours, turn: Turn) -> None:
        """Take step 4: wait for the record unless the peer has it, and then send it on."""
        copy = self._copy
        lacking = self._lacking(neighbours, turn)

        def record_for(at: Position, name: str) -> Committed | None:
            is_due = copy.turn == turn and name in lacking
            return Committed(at, copy.chain.records[-1]) if is_due else None

        for _ in range(self._graph.hops):
            if copy.turn == turn and not lacking:
                return
            messages = neighbours.exchange(Committed, record_for)
            if copy.turn == turn:
                return
            for message in messages.values():
                copy.catch_up([message.record])
