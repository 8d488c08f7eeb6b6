import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.protocols.secure_aggregation import sparse


@given(st.lists(st.just(0) | st.integers(-(2**24), 2**24), min_size=1), st.integers(0, 70_000))
def test_a_vector_comes_back_exactly(levels, zeros):
    levels = np.pad(levels, (zeros, 3))
    np.testing.assert_array_equal(sparse.unpack(sparse.pack(levels, 0.5), len(levels)), levels / 2)


def test_it_takes_little_more_than_the_entropy():
    shares = np.array([0.005, 0.03, 0.93, 0.03, 0.005])
    levels = np.random.default_rng(0).choice(5, 200_000, p=shares) - 2
    assert 8 * len(sparse.pack(levels, 1)) / len(levels) < 1.05 * -shares @ np.log2(shares)


@given(st.binary(max_size=60))
def test_any_bytes_give_a_vector_of_the_size_or_an_error(raw):
    for packed in (raw, bytes(4) + zlib.compress(raw)):
        try:
            assert len(sparse.unpack(packed, 300)) == 300
        except ValueError as error:
            assert "its packed vector" in str(error)  # noqa: PT017


def test_one_that_is_longer_or_would_swell_is_refused():
    for packed in (sparse.pack(np.ones(11, int), 1), bytes(4) + zlib.compress(bytes(10**7))):
        with pytest.raises(ValueError, match="its packed vector"):
            sparse.unpack(packed, 10)
