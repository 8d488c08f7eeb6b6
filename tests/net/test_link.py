"""Two ends of a connection, with the packets between them moved by the test."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.core.arrays import Words
from hanse.core.errors import RunError
from hanse.net import wire
from hanse.net.channel import Absent, BrokenOff, Channel, Expectation, Lost, ProtocolError, gather
from hanse.net.remote import packets
from hanse.net.remote.link import Link, LinkContext
from hanse.net.remote.packets import CHUNK_BYTES
from hanse.net.settings import Timing


class Load(wire.Message, frozen=True):
    words: Words


class Other(wire.Message, frozen=True):
    words: Words


def load(size, kind=Load):
    return kind(np.arange(size // 4, dtype="u4"))


def home(leads, **timing):
    return LinkContext(Timing(**timing), leads, None, lambda text: None, lambda parties: None)


def pair(leader=None, name="member"):
    ends = Link(name, leader or home(True)), Link("leader", home(False))
    return [Channel(end.peer, end) for end in ends]


def move(source, sink, most=10**6):
    """Pass on what is ready to go, and give the packets."""
    moved = []
    while len(moved) < most and (packet := source.transport._next_packet()):
        sink.transport.hear(packets.encode(packet))
        moved.append(packet)
    return moved


def deliver(source, sink):
    move(source, sink)
    with sink.transport.news:
        sink.transport.ready(Expectation(("Load",)))
    return move(sink, source) + move(source, sink)


@given(st.integers(0, 3), st.integers(-60, 20))
def test_a_frame_of_any_size_arrives_whole(chunks, more):
    leader, member = pair()
    leader.send(sent := load(max(chunks * CHUNK_BYTES + more, 0)))
    leader.send(load(8))
    assert all(len(packets.encode(p)) < CHUNK_BYTES + 20 for p in deliver(leader, member))
    np.testing.assert_array_equal(member.receive(Load).words, sent.words)
    assert len(member.receive(Load).words) == 2


def test_a_large_frame_waits_until_it_is_asked_for_and_signals_overtake_it():
    leader, member = pair()
    leader.send(load(10 * CHUNK_BYTES))
    assert [type(packet) for packet in move(leader, member)] == [packets.Offer]
    leader.transport.signal(packets.Waiting(["x"]))
    assert move(leader, member) == [packets.Waiting(["x"])]


@pytest.mark.parametrize(
    ("message", "most", "said"),
    [
        (load(CHUNK_BYTES, Other), None, "its message is Other, and not Load"),
        (load(CHUNK_BYTES), 1000, "its message of 524,.* bytes is too large"),
        (load(2 * 10**6), None, "its message of .* is over network.max_message_mb"),
        (load(2000), 1000, "its message is too large"),
    ],
)
def test_an_unwanted_frame_is_never_fetched(message, most, said):
    leader, member = pair(home(True, max_message_mb=1))
    member.send(message)
    move(member, leader)
    with pytest.raises(ProtocolError, match=f"member broke the protocol: {said}"):
        leader.receive(Load, most=most)
    assert not move(leader, member)


def test_only_a_message_that_grows_with_the_data_may_be_large():
    class Bulk(wire.Large, frozen=True):
        pass

    for kind, fetched in ((Load, False), (Bulk, True)):
        leader, member = pair(home(True, deadline=0.1))
        leader.transport.hear(packets.encode(packets.Offer(kind.__name__, 10**8)))
        with pytest.raises(Absent if fetched else ProtocolError):
            leader.receive(kind)
        assert move(leader, member) == [packets.Fetch()] * fetched


def test_a_member_cannot_lay_the_blame_on_another():
    leader, _ = pair()
    leader.transport.hear(packets.encode(packets.Farewell("protocol", "other")))
    with pytest.raises(RunError, match="since member failed"):
        leader.check()


def test_our_own_frame_over_the_limit_names_the_setting():
    with pytest.raises(RunError, match=r"Raise network\.max_message_mb"):
        pair(home(True, max_message_mb=1))[0].send(load(2 * 10**6))


@pytest.mark.parametrize(
    "sent",
    [
        [packets.Chunk(memoryview(b"unasked"))],
        [packets.Offer("Load", 10**6), packets.Chunk(memoryview(b"unasked"))],
        [packets.Offer("Load", 10**6)] * 2,
        [packets.Fetch()],
        [packets.Dismissed()],
        [packets.Dismiss(late=False)],
        [packets.Whole(bytes(CHUNK_BYTES))] * 9,
        [packets.Whole(b"")] * 70_000,
    ],
    ids=range(8),
)
def test_packets_out_of_turn_end_the_link(sent):
    leader, _ = pair()
    for packet in sent:
        leader.transport.hear(packets.encode(packet))
    with pytest.raises(ProtocolError, match="member broke the protocol: it sent out of turn"):
        leader.check()
    assert list(leader.transport.speak()) == [
        packets.encode(packets.Farewell("protocol", "member"))
    ]


@pytest.mark.parametrize("size", [8, 3 * CHUNK_BYTES])
@pytest.mark.parametrize("moved", range(5))
def test_a_late_answer_is_never_taken_for_the_next(size, moved):
    leader, member = pair()
    member.send(load(size))
    move(member, leader, min(moved, 1))
    with leader.transport.news:
        leader.transport.ready(Expectation(("Load",)))
    move(leader, member)
    move(member, leader, moved - 1)
    leader.dismiss()
    leader.send(load(4))
    move(member, leader, 1)
    move(leader, member)
    with pytest.raises(BrokenOff):
        member.send(load(12))
    assert len(member.receive(Load).words) == 1
    member.send(load(16))
    move(member, leader)
    assert len(leader.receive(Load).words) == 4


def test_gathering_passes_over_the_lost_and_dismisses_the_late():
    hub = home(True, deadline=0.1)
    pairs = {name: pair(hub, name) for name in ("late", "lost", "prompt")}
    pairs["lost"][0].transport.end(Lost("cut"))
    pairs["prompt"][1].send(load(8))
    move(*reversed(pairs["prompt"]))
    assert list(dict(gather({name: ends[0] for name, ends in pairs.items()}, Load))) == ["prompt"]
    assert move(*pairs["late"]) == [packets.Dismiss(late=True)]
    with pytest.raises(Absent, match=r"prompt is connected, but .* raise network\.deadline"):
        pairs["prompt"][0].receive(Load)


SOUND = [
    packets.Beat(),
    packets.Whole(wire.encode(load(8)).whole),
    packets.Offer("Load", 30),
    packets.Chunk(memoryview(bytes(15))),
    packets.Fetch(),
    packets.Dismiss(late=True),
    packets.Dismissed(),
    packets.Waiting(["a"]),
    packets.Farewell("failure", "a"),
]


@st.composite
def mangled(draw, sound):
    raw = packets.encode(draw(st.sampled_from(sound)))
    at = draw(st.integers(0, len(raw)))
    return draw(st.sampled_from([raw, raw[:at] + draw(st.binary(max_size=5)) + raw[at + 1 :]]))


@given(st.lists(mangled(SOUND), max_size=8), st.integers(0, 1))
def test_any_packets_give_a_message_or_a_named_error(raws, side):
    channel = pair()[side]
    for raw in raws:
        channel.transport.hear(raw)
        with channel.transport.news:
            channel.transport.ready(Expectation(("Load",)))
    channel.transport.end(Lost(f"{channel.peer} is gone"))
    try:
        outcome = channel.receive(Load).words.dtype.name
    except RunError as error:
        outcome = str(error)
    assert outcome.startswith(("uint32", channel.peer, "The run stopped, since"))


HELLO = packets.Hello(packets.PROTOCOL, {"seed": "1"}, bytes(32))


@given(mangled([HELLO]))
def test_a_mangled_greeting_agrees_or_is_refused(raw):
    try:
        outcome = packets.greeting(raw, HELLO).terms
    except ValueError as error:
        outcome = str(error).isprintable()
    assert outcome in (True, HELLO.terms)


def test_another_release_is_told_by_its_version_whatever_else_it_sends():
    with pytest.raises(ValueError, match=f"it speaks protocol 9, and this Hanse {HELLO.protocol}"):
        packets.greeting(msgspec.msgpack.encode({"protocol": 9, "terms": 7}), HELLO)


@pytest.mark.parametrize("dismissed", [False, True])
def test_a_sender_of_small_frames_waits_for_a_slow_reader(dismissed):
    leader, member = pair()
    for _ in range(40):
        member.send(load(CHUNK_BYTES // 2))
    assert len(move(member, leader)) == 16
    if dismissed:
        leader.receive(Load)
        leader.dismiss()
        move(leader, member)
        with pytest.raises(BrokenOff):
            member.check()
        for _ in range(40):
            member.send(load(CHUNK_BYTES // 2))
    for _ in range(40):
        move(leader, member)
        move(member, leader)
        assert len(leader.receive(Load).words) == CHUNK_BYTES // 8
