import tracemalloc
import weakref
from contextlib import suppress
from mmap import mmap

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hanse.core.arrays import Floats, Words
from hanse.net import wire


class Sample(wire.Message, frozen=True):
    floats: Floats
    words: Words
    names: dict[str, int]


FRAME = wire.encode(Sample(np.ones(3, "f4"), np.ones(2, "u4"), {"a": 1})).whole
HEAD = {"type": "Sample", "floats": [0, 8], "words": [8, 16], "names": {}}


def framed(head):
    packed = msgspec.msgpack.encode(head)
    return len(packed).to_bytes(8) + packed + bytes(-len(packed) % 8 + 16)


@given(arrays(st.sampled_from(["<f4", ">f4"]), st.integers(0, 40)), arrays("u4", 6))
def test_arrays_survive_whatever_their_byte_order_or_stride(floats, words):
    copy = wire.decode(wire.encode(Sample(floats, words[::2], {})).whole, Sample)
    np.testing.assert_array_equal(copy.floats, floats)
    np.testing.assert_array_equal(copy.words, words[::2])


def test_an_empty_array_does_not_keep_its_frame_in_memory():
    """A kept model hands its empty buffers on from round to round, long after their message."""
    content = wire.encode(Sample(np.ones(3, "f4"), np.ones(0, "u4"), {})).whole
    frame = mmap(-1, len(content))
    frame.write(content)
    words, watched = wire.decode(frame, Sample).words, weakref.ref(frame)
    del frame
    assert watched() is None
    assert (words.dtype, words.shape) == (np.uint32, (0,))


@given(st.integers(0, len(FRAME) - 1), st.binary(max_size=6), st.integers(0, 6))
def test_a_mangled_frame_is_refused_or_has_the_declared_types(at, inserted, removed):
    with suppress(msgspec.DecodeError):
        message = wire.decode(FRAME[:at] + inserted + FRAME[at + removed :], Sample)
        assert (message.floats.dtype, message.words.dtype) == (np.float32, np.uint32)


@pytest.mark.parametrize(
    "change",
    [
        {"type": "os.system"},
        {"path": "/etc/passwd"},
        {"words": [0, 8]},
        *({"floats": at} for at in (b"1234", [1], [0, 3], [4, 8], [-8, 16], [8, 0], [0, 2**40])),
    ],
)
def test_a_sender_cannot_choose_a_class_a_field_or_a_size(change):
    assert len(wire.decode(framed(HEAD), Sample).words) == 2
    with pytest.raises(msgspec.DecodeError):
        wire.decode(framed(HEAD | change), Sample)


@given(st.binary(max_size=60), st.integers(0, 2**64 - 1) | st.integers(0, 60))
def test_noise_is_refused(noise, length):
    with pytest.raises(msgspec.DecodeError):
        wire.decode(length.to_bytes(8) + noise, Sample)


@pytest.mark.parametrize(
    "names", [b"\xdf\xff\xff\xff\xff", b"\xdd\xff\xff\xff\xff", b"\x91" * 10**5], ids=len
)
@pytest.mark.parametrize("field", ["names", "floats", "unknown"])
def test_a_claimed_length_or_depth_allocates_nothing(field, names):
    head = b"\x82" + b"".join(map(msgspec.msgpack.encode, ("type", "Sample", field))) + names
    tracemalloc.start()
    with pytest.raises(msgspec.DecodeError):
        wire.decode(len(head).to_bytes(8) + head, Sample)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_an_array_is_copied_neither_out_nor_in():
    floats = np.ones(5, "f4")
    frame = wire.encode(Sample(floats, np.ones(1, "u4"), {}))
    assert any(np.shares_memory(floats, np.frombuffer(part, "u1")) for part in frame.parts)
    copy = wire.decode(frame.whole, Sample)
    assert np.shares_memory(copy.words, np.frombuffer(frame.whole, "u1"))
    assert copy.words.flags.aligned
