"""A peer's part in the shared ledger: it keeps a copy, and agrees with the others on each entry.

1. The peers try to settle the entry along a `tree`.
2. Each tells its neighbours which entry that has given it, if any.
3. A peer that has none, or whose neighbour has not the same, turns to `gossip`.

A record from the tree is taken with most of its signatures unchecked. Before a peer gossips it
checks them all, and drops the records from the first that fails.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError, RunError
from hanse.crypto.identity import Identity, point
from hanse.events import Booked, Warned
from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger import gossip, tree
from hanse.jobs.swarm.neighbours import Neighbours, PhaseMessage
from hanse.kind import RoleContext
from hanse.ledger import entries, rules, shared
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Chain, Claim, Entry, Exposure, Record, Turn

MOST_RECORDS = 64
"""A neighbour that lacks records is sent at most this many in one turn."""


class Outcome(PhaseMessage, frozen=True):
    """The message of step 2."""

    entry: Hash | None


MESSAGES = gossip.Gossip, tree.Votes, Outcome


def signed(claim: Claim, key: ec.EllipticCurvePrivateKey, run: str, turn: Turn) -> Claim:
    return replace(claim, signature=entries.sign(key, claim.text(run, turn)))


def opening(
    entry: Entry, votes: Mapping[str, Claim], identity: Identity, watched: Iterable[str]
) -> Record:
    """Give the ledger's first record. Raises `ValueError` unless some peers' parts are valid.

    As in a round, those that are `watched` are the peer itself and its neighbours.
    """
    record = shared.standing(entry, votes, 2 * len(identity.roster) // 3 + 1)
    claims = {claim.party: claim for claim in entry.claims}
    if not (record and claims.keys() == votes.keys() == identity.roster.keys()):
        raise ValueError("the ledger's opening is not the same for all")
    chain = Chain()
    chain.take(record)
    for name in watched:
        is_certified = claims[name].identity == point(identity.roster[name])
        is_vouched_for = is_certified and shared.opens_afresh(claims[name], entry.job)
        vote = Claim(party=name, entry=chain.hashes[0], signature=votes[name].signature)
        if not (is_vouched_for and chain.is_signed_afresh(vote, entry.turn)):
            raise ValueError(f"the ledger's opening is not as {name} signed it")
    return record


class SharedLedger:
    """One peer's copy of the ledger, and its part in adding to it."""

    def __init__(
        self, context: RoleContext, first: Record, key: ec.EllipticCurvePrivateKey, graph: Graph
    ) -> None:
        self._context = context
        self._key = key
        self._graph = graph
        self._last_place: tree.Place | None = None
        self.chain = Chain()
        path = context.folder / entries.FILE
        self._path = path
        self._journal = storage.Journal(path, Record, signed=True)
        try:
            held = path.exists() and list(rules.records(path, Record, self.chain.add, torn=True))
        except storage.Damaged as error:
            advice = "Move it aside and resume, and the neighbours will send it again."
            raise InputError(f"{error} {advice}") from None
        if not held:
            self.chain.take(first)
            self._journal.append(first)

    def after(self, turn: Turn) -> list[Record]:
        """Give the first records that come after a turn, for a neighbour that lacks them."""
        return [record for record in self.chain.records if record.entry.turn > turn][:MOST_RECORDS]

    def catch_up(self, records: list[Record]) -> None:
        """Append a neighbour's later records if they are valid. They may replace our last one."""
        records = [record for record in records if record.entry.turn > self.chain.turn]
        if not records:
            return
        with suppress(ValueError):
            chain = self.chain.until(records[0].entry.previous)
            extends = chain.hashes == self.chain.hashes
            for record in records:
                chain.add(record)
            self.chain = chain
            if extends:
                self._journal.append(*records)
            else:
                self._rewrite()

    def enter(
        self, neighbours: Neighbours, turn: Turn, claim: Claim, ledgers: Mapping[str, Turn]
    ) -> bool:
        """Agree on a turn's entry, and say whether a quorum signed it. Call this once in a turn.

        `ledgers` has the neighbours that are there, each with the turn at which its ledger ends.
        """
        attempt = self._try_tree(neighbours, turn, claim, ledgers)
        settled = attempt.vote.entry if attempt.vote and attempt.record else None
        outcomes = neighbours.exchange(Outcome, lambda at, _: Outcome(at, settled))
        if attempt.record and all(outcome.entry == settled for outcome in outcomes.values()):
            self.chain.take(attempt.record, settled)
            self._journal.append(attempt.record)
        else:
            self._check_taken()
            self._gossip(attempt)
        stands = self.chain.turn == turn
        if stands and turn[1]:
            self._context.emit(Booked(len(self.chain.hashes), self.chain.hashes[-1]))
        return stands

    def _try_tree(
        self, neighbours: Neighbours, turn: Turn, claim: Claim, ledgers: Mapping[str, Turn]
    ) -> tree.Attempt:
        """Take step 1, and give how far it got."""
        run = self.chain.hashes[0]

        def vote_for(entry: Hash) -> Claim:
            return signed(Claim(party=claim.party, entry=entry), self._key, run, turn)

        own = signed(claim, self._key, run, turn)
        attempt = tree.Attempt(neighbours, self.chain, turn, own, vote_for)
        last_phase = neighbours.at[2] + tree.PHASES
        try:
            attempt.settle(self._place(ledgers), partial(self._entry, turn))
        except tree.Unsettled as error:
            if isinstance(error, tree.Forged):
                self._context.emit(Warned(f"In the ledger of round {turn[0]}, {error}"))
            neighbours.skip(last_phase - neighbours.at[2])
        return attempt

    def _place(self, ledgers: Mapping[str, Turn]) -> tree.Place:
        """Give the peer's place in the tree of the last entry's peers.

        Raise `Unsettled` if a neighbour has come or gone since, or its ledger ends elsewhere.
        """
        me, place = self._context.identity.name, self._last_place
        members = [claim.party for claim in self.chain.records[-1].entry.claims]
        if not place or place.members != members:
            place = self._last_place = tree.Place.of(self._graph, members, me)
        expected = set(self._graph.neighbours[me]).intersection(members)
        if not place or ledgers != dict.fromkeys(expected, self.chain.turn):
            raise tree.Unsettled
        return place

    def _entry(self, turn: Turn, claims: list[Claim]) -> Entry:
        return Entry(
            kind="closing" if turn[1] else "step",
            previous=self.chain.hashes[-1],
            job=self._context.identity.job.hex(),
            turn=turn,
            claims=claims,
        )

    def _check_taken(self) -> None:
        """Check the records that came along the tree, and keep those before any that fails."""
        try:
            self.chain.check_taken()
        except rules.Unsound as fault:
            if not self.chain.records:
                raise RunError(f"A peer has forged the ledger's opening: {fault}.") from None
            self._rewrite()
            dropped = f"The ledger's entries after round {self.chain.turn[0]} are dropped"
            self._context.emit(Warned(f"{dropped}, since a peer has forged the first: {fault}."))

    def _gossip(self, attempt: tree.Attempt) -> None:
        """Take step 3, beginning with all that came along the tree, and append what stands."""
        claims = self._spread(attempt, attempt.own)
        heard = self._entry(attempt.turn, [claims[name] for name in sorted(claims)])
        vote = attempt.vote or attempt.vote_for(heard.hash())
        votes = self._spread(attempt, vote)
        for entry in filter(None, (attempt.entry, heard)):
            if record := shared.standing(entry, votes, self.chain.quorum):
                self.catch_up([record])

    def _spread(self, attempt: tree.Attempt, own: Claim) -> dict[str, Claim]:
        """Gossip claims or votes, and give each peer's. One that signed two is exposed instead."""
        turn = attempt.turn

        def is_valid(claim: Claim) -> bool:
            is_of_this_phase = bool(claim.entry) == bool(own.entry)
            return is_of_this_phase and self.chain.is_signed(claim, turn)

        known = own, *attempt.heard()
        heard = gossip.spread(attempt.neighbours, self._graph.hops, known, is_valid)
        for name, versions in heard.items():
            if len(versions) > 1:
                proof = Exposure(turn=turn, claims=(versions[0], versions[1]))
                shared.exposures(self._path).append(proof)
                self._context.emit(Warned(f"{name} has signed two versions of round {turn[0]}."))
        return {name: versions[0] for name, versions in heard.items() if len(versions) == 1}

    def _rewrite(self) -> None:
        storage.write(self._path, b"".join(map(rules.as_text, self.chain.records)))
