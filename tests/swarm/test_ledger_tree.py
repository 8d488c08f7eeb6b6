"""The shared ledger and the founding along a tree: their cost, and what a failure or a cheat does.

In a ring of eight the tree is a - b - c - d - e on one side, and a - h - g - f on the other.
"""

from collections import Counter

import pytest
from msgspec.json import decode, encode
from msgspec.structs import replace

import hanse
from hanse import RunError
from hanse.jobs.same_columns.agreement import Columns
from hanse.jobs.swarm import founding, peer, relay
from hanse.jobs.swarm.founding import Founding
from hanse.jobs.swarm.ledger import entering
from hanse.jobs.swarm.ledger.gossip import Gossip
from hanse.jobs.swarm.ledger.tree import Proposal, Votes
from hanse.jobs.swarm.neighbours import Neighbours
from hanse.ledger import entries as ledger_entries
from hanse.ledger.shared import Claim
from hanse.net import wire
from tests.support import Transcript, patients, simulate, slow, strip_checksums
from tests.swarm.test_swarm import SWARM, entries

DECLARED = {"data.categories": {"ward": ["east", "north", "west"], "sick": ["no", "yes"]}}


def run(keys=None, names="abcdefgh", **options):
    data = {name: patients(30, seed) for seed, name in enumerate(names)}
    return simulate(data, DECLARED | {"training.rounds": 3} | (keys or {}), SWARM, **options)


def tamper(monkeypatch, cheat, victim, turn, change):
    """Have one peer pass what it tells another along the tree through `change(message, sign)`."""
    tell = Neighbours.tell

    def telling(neighbours, names, message):
        def sign(claim):
            founded = Founding.load(neighbours._context.folder)
            return entering.signed(claim, founded.signer(), founded.opening.entry.hash(), turn)

        for name in names:
            link = neighbours._context.identity.name, name, message.at[:2]
            told = change(message, sign) if link == (cheat, victim, turn) else message
            tell(neighbours, [name], told)

    monkeypatch.setattr(Neighbours, "tell", telling)


def turns(folder, party):
    return [tuple(entry["turn"]) for entry in entries(folder, party)]


def test_a_peer_sends_and_checks_no_more_among_more_peers(monkeypatch):
    checks, public = [], ledger_entries._public
    monkeypatch.setattr(ledger_entries, "_public", lambda key: checks.append(key) or public(key))
    sent, checked = [], []
    for count in (5, 15):
        transcript = Transcript()
        checks.clear()
        _, folder = run(names=[f"p{n:02}" for n in range(count)], tap=transcript)
        sent.append(max(Counter(sender for sender, *_ in transcript if sender > "p01").values()))
        checked.append(len(checks) / count)
    assert sent[1] <= sent[0]
    assert 2 * 5 < checked[1] <= 1.1 * checked[0]  # There are two neighbours, and five turns.
    assert "All 15 copies agree" in hanse.verify(folder)


def test_those_that_are_left_gossip_once_and_then_use_a_tree_again():
    transcript = Transcript()
    _, folder = run({"simulate.kill": {"fraction": 1 / 8, "round": 2}}, tap=transcript)
    gossiped = {tuple(f["at"][:2]) for *_, f in transcript.of("Gossip") if f["at"][2] > 7}
    assert gossiped == {(2, 0)}
    assert "Not there at the closing" in hanse.verify(folder)


@pytest.mark.parametrize("name", ["c", slow("a"), slow("e")])
@pytest.mark.parametrize("phase", [slow(3), 4, slow(5), 6])
def test_a_peer_that_dies_in_any_phase_of_the_tree_costs_no_entry(monkeypatch, name, phase):
    class Died(Exception):
        pass

    def telling(neighbours, names, message):
        if neighbours._context.identity.name == name and message.at >= (3, 1, phase):
            raise Died
        tell(neighbours, names, message)

    def taking_part(one):
        try:
            take_part(one)
        except Died:
            died.append(name)

    died, tell, take_part = [], Neighbours.tell, peer._Peer.take_part
    monkeypatch.setattr(Neighbours, "tell", telling)
    monkeypatch.setattr(peer._Peer, "take_part", taking_part)
    _, folder = run()
    assert died
    said = hanse.verify(*(folder / other for other in "abcdefgh" if other != name))
    assert "5 entries. All 7 copies agree" in said
    assert "EXPOSED" not in said


def test_a_peer_that_hands_down_two_claims_of_its_own_is_exposed(monkeypatch):
    def other_claim(message, sign):
        if not isinstance(message, Proposal):
            return message
        own, *others = message.claims
        other = sign(replace(decode(own, type=Claim), model="0" * 64))
        return replace(message, claims=[encode(other), *others])

    tamper(monkeypatch, "a", "b", (2, 0), other_claim)
    summary, folder = run()
    assert summary["warnings"] == ["a has signed two versions of round 2."]
    assert "EXPOSED, for signing two versions of one turn: 'a'." in hanse.verify(folder / "e")
    proof = strip_checksums(folder / "e/exposed.jsonl")
    proof.write_text(proof.read_text().replace('"party":"a"', '"party":"b"'))
    assert "EXPOSED" not in hanse.verify(folder / "e")


def test_a_peer_that_votes_for_two_entries_is_exposed(monkeypatch):
    def other_vote(message, sign):
        if not isinstance(message, Votes):
            return message
        vote = sign(Claim(party="e", entry="0" * 64))
        return Votes(message.at, vote.entry, [("e", vote.signature)])

    tamper(monkeypatch, "e", "d", (2, 0), other_vote)
    summary, folder = run()
    assert summary["warnings"] == ["e has signed two versions of round 2."]
    assert "EXPOSED, for signing two versions of one turn: 'e'." in hanse.verify(folder / "a")
    assert (2, 0) in turns(folder, "a")


def spoiled(name):
    """Give a change that spoils this peer's claim."""

    def change(message, _):
        if not isinstance(message, Gossip):
            return message
        claims = [replace(c, model="0" * 64) if c.party == name else c for c in message.claims]
        return replace(message, claims=claims)

    return change


@pytest.mark.parametrize(("cheat", "victim", "name"), [("e", "d", "e"), ("c", "b", "e")])
def test_a_claim_that_is_not_as_signed_gets_into_no_copy(monkeypatch, cheat, victim, name):
    tamper(monkeypatch, cheat, victim, (2, 0), spoiled(name))
    summary, folder = run()
    assert f"passed on a signature that is not {name}'s" in summary["warnings"][0]
    assert "All 8 copies agree" in hanse.verify(folder)
    assert "0" * 64 not in (folder / "a/ledger.jsonl").read_text()


@pytest.mark.parametrize("junk", [b"]", slow(b"{}\n")])
def test_a_far_claim_that_cannot_be_read_gets_into_no_copy(monkeypatch, junk):
    def unreadable(message, _):
        if not isinstance(message, Proposal):
            return message
        return replace(message, claims=[*message.claims[:2], junk, *message.claims[3:]])

    tamper(monkeypatch, "a", "h", (2, 0), unreadable)
    _, folder = run()
    assert "All 8 copies agree" in hanse.verify(folder)


def far_vote_spoiled(message, _):
    """Spoil the vote of b, which no peer on the tree's other side checks."""
    if not isinstance(message, Votes):
        return message
    signatures = [(name, bytes(64) if name == "b" else one) for name, one in message.signatures]
    return replace(message, signatures=signatures)


def test_a_forged_vote_that_far_peers_have_stored_does_not_verify(monkeypatch):
    tamper(monkeypatch, "a", "h", (3, 1), far_vote_spoiled)
    _, folder = run()
    assert "5 entries" in hanse.verify(folder / "c")
    with pytest.raises(RunError, match=r"g/ledger\.jsonl, entry 5: it is not as b signed it"):
        hanse.verify(folder)


def test_a_forged_vote_is_dropped_and_made_good_once_the_peers_gossip(monkeypatch):
    tamper(monkeypatch, "a", "h", (1, 0), far_vote_spoiled)
    away = {"training.rounds": 8, "simulate.kill": {"fraction": 1 / 8, "round": 2, "back": 3}}
    summary, folder = run(away)
    assert "entries after round 0 are dropped" in str(summary["warnings"])
    assert "All 8 copies agree" in hanse.verify(folder)


@pytest.mark.parametrize(
    ("told", "said"),
    [("abcdefgh", "What e said was changed"), ("h", "Some peer has told . and . different things")],
)
def test_the_first_peer_cannot_misquote_the_columns_of_another(monkeypatch, told, said):
    def announcing(one, own):
        if not isinstance(own, relay._Said):
            return announce(one, own)
        ((raw, names),) = own.groups
        lie = wire.encode(Columns(["age", "dose", "ward", "sick", "more"], None)).whole
        changed = relay._Said([(raw, [name for name in names if name != "e"]), (lie, ["e"])])
        topic = one.new_topic()
        for child in one._children("a"):
            message = changed if child.peer in told else own
            child.send(relay.Flood({"a": one._signed(topic, message)}))
        return changed

    announce = relay.Relay.announce
    monkeypatch.setattr(relay.Relay, "announce", announcing)
    with pytest.raises(RunError, match=said):
        run()


@pytest.mark.parametrize("field", ["key", "entry"])
def test_an_opening_with_a_bad_signature_stops_the_signers_neighbours(monkeypatch, field):
    def pooling(founders, own):
        is_spoiled = own.party == "e" and getattr(own, field)
        return pooled(founders, replace(own, signature=bytes(64)) if is_spoiled else own)

    def opening(entry, votes, identity, watched):  # The cheat does not check itself.
        return honest(entry, votes, identity, [] if identity.name == "e" else watched)

    pooled, honest = founding._Founders._pooled, entering.opening
    monkeypatch.setattr(founding._Founders, "_pooled", pooling)
    monkeypatch.setattr(entering, "opening", opening)
    with pytest.raises(RunError, match="the ledger's opening is not as e signed it"):
        run()
