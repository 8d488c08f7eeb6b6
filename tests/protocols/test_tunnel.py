from functools import partial

from hanse.net import threads
from hanse.net.memory import Network
from hanse.protocols.mpc import tunnel
from hanse.protocols.mpc.plurality import Half
from tests.support import Transcript


def test_the_same_turn_never_looks_the_same_to_the_relay():
    said, transcript = Half(b"the same words"), Transcript()

    def talk(peer, speaks, channels):
        heard = []
        with tunnel.opened(channels["relay"], peer, bytes(32), speaks) as other:
            for _ in range(2):
                if speaks:
                    other.send(said)
                heard.append(other.receive(Half))
                if not speaks:
                    other.send(said)
        return heard

    parts = {
        "relay": lambda channels: tunnel.relay(channels["a"], channels["b"]),
        "a": partial(talk, "b", True),
        "b": partial(talk, "a", False),
    }
    heard = threads.play(Network([("relay", "a"), ("relay", "b")], transcript), parts)
    assert heard["a"] == heard["b"] == [said, said]
    turns = {fields["sealed"] for *_, fields in transcript.of("Passed")}
    assert len(turns) == 4
    assert not any(said.bits in turn for turn in turns)
