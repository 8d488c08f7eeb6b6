"""The shared ledger and the founding along a tree: their cost, and what a failure or a cheat does.

In a ring of eight the tree is a - b - c - d - e on one side, and a - h - g - f on the other.
"""

import threading
from collections import Counter
from decimal import Decimal

import pytest
from msgspec.json import decode, encode
from msgspec.structs import force_setattr, replace

import hanse
from hanse import RunError
from hanse.jobs.same_columns.agreement import Columns
from hanse.jobs.swarm import founding, once, peer, relay
from hanse.jobs.swarm.founding import Founding
from hanse.jobs.swarm.ledger import checks, entering
from hanse.jobs.swarm.ledger.gossip import Gossip
from hanse.jobs.swarm.ledger.tree import Branch, Result
from hanse.jobs.swarm.neighbours import Neighbours
from hanse.ledger import entries as ledger_entries
from hanse.ledger import shared
from hanse.ledger.entries import PrivacySpent
from hanse.ledger.shared import Claim, Entry
from hanse.net import wire
from tests.federation import Federation
from tests.support import Transcript, patients, simulate, slow, strip_checksums
from tests.swarm.test_swarm import SWARM, entries

CLAIMS_UP, ENTRY_DOWN, RECEIPTS_UP, RECEIPTS_DOWN, VOTES_UP, VOTES_DOWN, OUTCOME = range(3, 10)
"""These are the phases of a turn. Gossip comes after them."""
CLOSING = 3, 1
OTHER = "0" * 64
DECLARED = {"data.categories": {"ward": ["east", "north", "west"], "sick": ["no", "yes"]}}


def run(keys=None, names="abcdefgh", **options):
    data = {name: patients(30, seed) for seed, name in enumerate(names)}
    return simulate(data, DECLARED | {"training.rounds": 3} | (keys or {}), SWARM, **options)


@pytest.fixture
def unshared(monkeypatch):
    """Have every peer make every check itself, as it does in a process of its own."""
    monkeypatch.setattr(once, "_result", once._result.__wrapped__)


def tamper(monkeypatch, cheat, victim, turn, change):
    """Have one peer pass what it tells another in a turn through `change(message, sign)`.

    It also keeps the committed record from that peer, who must then get it from others.
    """
    tell, exchange = Neighbours.tell, Neighbours.exchange

    def is_victim(neighbours, name):
        return (neighbours._context.identity.name, name, neighbours.at[:2]) == (cheat, victim, turn)

    def changed(neighbours, name, message):
        def sign(claim):
            founded = Founding.load(neighbours._context.folder)
            return checks.signed(claim, founded.signer(), founded.opening.entry.hash(), turn)

        return change(message, sign) if is_victim(neighbours, name) else message

    def telling(neighbours, names, message):
        for name in names:
            tell(neighbours, [name], changed(neighbours, name, message))

    def exchanging(neighbours, kind, make):
        def gossiping(at, name):
            return changed(neighbours, name, make(at, name) or Gossip(at, []))

        def withholding(at, name):
            return None if is_victim(neighbours, name) else make(at, name)

        makers = {Gossip: gossiping, entering.Committed: withholding}
        return exchange(neighbours, kind, makers.get(kind, make))

    monkeypatch.setattr(Neighbours, "tell", telling)
    monkeypatch.setattr(Neighbours, "exchange", exchanging)


def in_phase(phase, change):
    return lambda message, sign: change(message, sign) if message.at[2] == phase else message


def assert_all_is_entered(folder, cheat, names="abcdefgh"):
    """Assert that the honest peers' copies are valid, alike, and lack no turn or honest claim."""
    honest = [name for name in names if name != cheat]
    said = hanse.verify(*(folder / name for name in honest))
    assert f"5 entries. All {len(honest)} copies agree" in said
    for entry in entries(folder, honest[0]):
        assert {claim["party"] for claim in entry["claims"]} >= set(honest)
    return said


def test_a_peer_sends_no_more_among_more_peers_and_a_process_checks_a_signature_once(monkeypatch):
    verified, public = [], ledger_entries._public
    monkeypatch.setattr(ledger_entries, "_public", lambda key: verified.append(key) or public(key))
    lock, is_signed = threading.Lock(), ledger_entries.is_signed

    def one_at_a_time(*arguments):  # Two threads that begin a check together would both make it.
        with lock:
            return is_signed(*arguments)

    monkeypatch.setattr(ledger_entries, "is_signed", one_at_a_time)
    sent = []
    for count in (5, 15):
        transcript = Transcript()
        verified.clear()
        _, folder = run(names=[f"p{n:02}" for n in range(count)], tap=transcript)
        sent.append(max(Counter(sender for sender, *_ in transcript if sender > "p01").values()))
        assert 2 * 5 < len(verified) / count <= 3 * 5  # A peer signs up to three times in a turn.
    assert sent[1] <= sent[0]
    assert "All 15 copies agree" in hanse.verify(folder)


def test_those_that_are_left_gossip_once_and_then_use_a_tree_again():
    transcript = Transcript()
    _, folder = run({"simulate.kill": {"fraction": 1 / 8, "round": 2}}, tap=transcript)
    gossiped = {tuple(f["at"][:2]) for *_, f in transcript.of("Gossip") if f["claims"]}
    assert gossiped == {(2, 0)}
    assert "Not there at the closing" in hanse.verify(folder)


@pytest.mark.parametrize("name", ["c", slow("a"), slow("e")])
@pytest.mark.parametrize("phase", [slow(3), 4, slow(5), slow(6), slow(7), 8])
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


def with_own_claim(**changes):
    """Give a change by which the root hands down another signed version of its own claim."""

    def change(message, sign):
        entry = decode(message.text, type=Entry)
        own, *others = entry.claims
        claims = [sign(replace(own, **changes)), *others]
        return Result(message.at, encode(replace(entry, claims=claims)))

    return in_phase(ENTRY_DOWN, change)


def test_a_root_that_hands_down_two_claims_is_exposed_to_all_and_costs_no_entry(monkeypatch):
    tamper(monkeypatch, "a", "b", (2, 0), with_own_claim(model=OTHER))
    _, folder = run()
    assert_all_is_entered(folder, "a")
    for name in "bcdefgh":
        assert "EXPOSED, for signing two versions of one turn: 'a'." in hanse.verify(folder / name)
    proof = strip_checksums(folder / "e/exposed.jsonl")
    proof.write_text(proof.read_text().replace('"party":"a"', '"party":"b"'))
    assert "EXPOSED" not in hanse.verify(folder / "e")


def test_a_root_that_signs_one_claim_twice_cannot_split_the_votes(monkeypatch):
    tamper(monkeypatch, "a", "b", CLOSING, with_own_claim())
    assert "EXPOSED" not in assert_all_is_entered(run()[1], "a")


def test_a_peer_that_votes_for_two_entries_is_exposed(monkeypatch):
    def other_vote(message, sign):
        return Branch(message.at, [sign(Claim(party="e", entry=OTHER))])

    tamper(monkeypatch, "e", "d", (2, 0), in_phase(VOTES_UP, other_vote))
    _, folder = run()
    assert_all_is_entered(folder, "e")
    assert "EXPOSED, for signing two versions of one turn: 'e'." in hanse.verify(folder / "a")


def forged(message, _):
    """Spoil the claim, receipt or vote of e, which is far from the root."""

    def spoiled(claims):
        return [replace(one, signature=bytes(64)) if one.party == "e" else one for one in claims]

    if isinstance(message, Branch):
        return Branch(message.at, spoiled(message.claims))
    if message.at[2] == ENTRY_DOWN:
        entry = decode(message.text, type=Entry)
        result = replace(entry, claims=spoiled(entry.claims))
    elif message.at[2] == RECEIPTS_DOWN:
        result = spoiled(decode(message.text, type=list[Claim]))
    else:
        result = [(name, bytes(64) if name == "e" else one) for name, one in decode(message.text)]
    return Result(message.at, encode(result))


@pytest.mark.usefixtures("unshared")
@pytest.mark.parametrize(
    ("cheat", "victim", "phase"),
    [
        ("a", "h", ENTRY_DOWN),
        ("a", "h", VOTES_DOWN),
        ("h", "g", VOTES_DOWN),
        ("c", "b", CLAIMS_UP),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("a", "h", RECEIPTS_DOWN),
                ("h", "g", ENTRY_DOWN),
                ("h", "g", RECEIPTS_DOWN),
                ("c", "b", RECEIPTS_UP),
                ("c", "b", VOTES_UP),
            ]
        ),
    ],
)
def test_a_forger_is_named_and_every_honest_copy_is_whole(monkeypatch, cheat, victim, phase):
    tamper(monkeypatch, cheat, victim, CLOSING, in_phase(phase, forged))
    summary, folder = run()
    assert_all_is_entered(folder, cheat)
    (warning,) = summary["warnings"]
    assert f"In the ledger of round 3, {cheat} passed on" in warning


@pytest.mark.slow
@pytest.mark.usefixtures("unshared")
def test_over_the_network_a_forged_vote_gets_into_no_copy(monkeypatch, tmp_path):
    tamper(monkeypatch, "a", "h", CLOSING, in_phase(VOTES_DOWN, forged))
    data = {name: patients(30, seed) for seed, name in enumerate("abcdefgh")}
    swarm = Federation(SWARM | {"training": {"rounds": 3}}, data, listeners="aceg")
    swarm.together()
    assert "5 entries. All 7 copies agree" in hanse.verify(*"bcdefgh", job=swarm.job)
    assert "a passed on" in str(swarm.events("h", "warned"))


@pytest.mark.parametrize("junk", [b"]", slow(b"{}\n")])
def test_an_entry_that_cannot_be_read_gets_into_no_copy(monkeypatch, junk):
    unreadable = in_phase(ENTRY_DOWN, lambda message, _: Result(message.at, junk))
    tamper(monkeypatch, "a", "h", CLOSING, unreadable)
    assert_all_is_entered(run()[1], "a")


def test_a_second_claim_after_some_have_voted_costs_no_entry(monkeypatch):
    def cheating(message, sign):
        if message.at[2] == RECEIPTS_DOWN:  # So this branch does not vote, and the other does.
            return Result(message.at, b"")
        if message.at[2] == OUTCOME + 1:
            return Gossip(message.at, [*message.claims, sign(Claim(party="a", model=OTHER))])
        return message

    tamper(monkeypatch, "a", "h", CLOSING, cheating)
    assert "EXPOSED" in assert_all_is_entered(run()[1], "a")


def test_a_second_claim_at_the_last_hop_of_gossip_costs_no_entry(monkeypatch):
    def cheating(message, sign):
        if message.at[2] == ENTRY_DOWN:
            return Result(message.at, b"")
        if message.at[2] == OUTCOME + 6:  # In a ring of eight, that is too late for half.
            return Gossip(message.at, [sign(Claim(party="a", model=OTHER))])
        return message

    tamper(monkeypatch, "a", "h", CLOSING, cheating)
    tamper(monkeypatch, "a", "b", CLOSING, cheating)
    assert_all_is_entered(run()[1], "a")


def signalling_nan():
    spent = PrivacySpent(epsilon=Decimal(1), delta=Decimal(0))
    force_setattr(spent, "epsilon", Decimal("sNaN"))
    return spent


@pytest.mark.parametrize(
    "padding",
    [{"key": bytes(checks.MOST_CLAIM_BYTES)}, {"spent": signalling_nan()}],
    ids=["size", "nan"],
)
def test_a_signed_claim_that_would_harm_others_is_not_passed_on(monkeypatch, padding):
    def padded(message, sign):
        return Branch(message.at, [sign(replace(message.claims[0], **padding))])

    tamper(monkeypatch, "e", "d", (2, 0), in_phase(CLAIMS_UP, padded))
    transcript = Transcript()
    _, folder = run(tap=transcript)
    assert_all_is_entered(folder, "e")
    for kind in ("Branch", "Gossip"):
        passed_on = [f for sender, _, f in transcript.of(kind) if sender != "e" and f["at"][0]]
        assert not any(padding.keys() & claim.keys() for f in passed_on for claim in f["claims"])


def test_a_vote_with_more_in_it_spoils_no_record(monkeypatch):
    def cheating(message, sign):
        if isinstance(message, Result):
            return Result(message.at, b"")
        if message.at[2] == OUTCOME + 8:  # The claims took seven hops, and now the votes begin.
            (vote,) = message.claims
            # Both neighbours get the same bytes, or they would drop the vote as disputed.
            return Gossip(message.at, [padded.setdefault(vote, sign(replace(vote, model=OTHER)))])
        return message

    padded = {}
    tamper(monkeypatch, "a", "h", CLOSING, cheating)
    tamper(monkeypatch, "a", "b", CLOSING, cheating)
    assert_all_is_entered(run()[1], "a")


@pytest.mark.usefixtures("unshared")
def test_cheats_who_cut_the_graph_cannot_misquote_the_columns_of_the_far_side(monkeypatch):
    """The cheats have got a lie about f past the check that neighbours were told the same."""

    def pooling(one, own, combine):
        said = pool(one, own, combine)
        if not isinstance(said, relay._Said) or one.identity.name not in "bc" or misquoted:
            return said
        misquoted.append(one.identity.name)
        ((raw, authors),) = said.groups
        lie = wire.encode(Columns(["age", "dose", "ward", "sick", "more"], None)).whole
        far = [author for author in authors if author[0] == "f"]
        return relay._Said([(raw, [one for one in authors if one not in far]), (lie, far)])

    misquoted, pool = [], relay.Relay.pool
    monkeypatch.setattr(relay.Relay, "pool", pooling)
    with pytest.raises(RunError, match="What f said was changed"):
        run()


@pytest.mark.usefixtures("unshared")
@pytest.mark.parametrize("field", ["key", "entry"])
def test_a_far_peer_refuses_an_opening_with_a_bad_signature(monkeypatch, field):
    def pooling(founders, own):
        is_spoiled = own.party == "e" and getattr(own, field)
        return pooled(founders, replace(own, signature=bytes(64)) if is_spoiled else own)

    def opening(entry, votes, identity):  # Only a, which is furthest from e, looks at it.
        if identity.name == "a":
            return honest(entry, votes, identity)
        return shared.standing(entry, votes, shared.quorum(8))

    pooled, honest = founding._Founders._pooled, entering.opening
    monkeypatch.setattr(founding._Founders, "_pooled", pooling)
    monkeypatch.setattr(entering, "opening", opening)
    with pytest.raises(RunError, match=r"opening is not valid, as .* is not as e signed it"):
        run()
