import threading

import pytest

from hanse.core.errors import RunError
from hanse.net import threads, wire
from hanse.net.channel import BrokenOff, Closed, ProtocolError
from hanse.net.memory import Network


class Ping(wire.Message, frozen=True):
    number: int


class Pong(wire.Message, frozen=True):
    pass


def pair():
    network = Network([("a", "b")])
    return network, network.channels("a")["b"], network.channels("b")["a"]


def test_a_link_counts_bytes_and_outlives_a_dropout():
    _, a, b = pair()
    a.drop_after(1)
    a.send(Ping(1))
    assert a.bytes_sent == len(wire.encode(Ping(1)))
    with pytest.raises(BrokenOff):
        a.send(Ping(2))
    a.send(Ping(3))
    assert b.receive(Ping) == Ping(1)
    with pytest.raises(BrokenOff):
        b.receive(Ping)
    assert b.receive(Ping) == Ping(3)


def test_a_message_out_of_turn_names_its_sender():
    _, a, b = pair()
    a.send(Pong())
    with pytest.raises(ProtocolError, match="a broke the protocol: its message is not Ping"):
        b.receive(Ping)


def test_what_was_sent_before_leaving_still_arrives():
    network, a, b = pair()
    a.send(Ping(1))
    network.leave("a")
    assert b.receive(Ping) == Ping(1)
    with pytest.raises(Closed, match="a has left"):
        b.receive(Ping)


def test_one_failure_stops_everyone_and_is_the_one_reported():
    parts = {
        "a": lambda channels: channels["b"].receive(Ping),
        "b": lambda channels: channels["a"].receive(Ping),
        "c": lambda channels: 1 / 0,
    }
    with pytest.raises(RunError, match="c failed: ZeroDivisionError"):
        threads.play(Network([("a", "b"), ("a", "c")]), parts)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("party")]
