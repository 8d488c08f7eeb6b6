import numpy as np
import pytest
from scipy.stats import chisquare

from hanse import mpc
from hanse.crypto import ggm, lpn, stream
from hanse.crypto.garbled_circuits import blocks
from hanse.crypto.lattices import lattice, words
from hanse.net.channel import ProtocolError
from hanse.protocols.mpc import silent

OUTPUTS = silent.TREES << silent.DEPTH


def test_transfers_are_right_and_random_across_extensions_and_cost_under_two_bits():
    requests = (1, 1), (1000, 5), (0, 1), (OUTPUTS + 300_000, 1)

    def end(kind):
        def part(channel):
            own = kind(channel)
            before = channel.bytes_sent
            return [own.pads(*request) for request in requests], channel.bytes_sent - before

        return part

    (offered, sent), (received, answered) = mpc.together(
        end(mpc.SilentSender), end(mpc.SilentReceiver)
    )
    for (zeros, ones), (choices, pads) in zip(offered, received, strict=True):
        assert np.array_equal(pads, np.where(choices[:, None], ones, zeros))
    # Without the hash, every pair would differ by one offset. Without LPN, most choices are 0.
    assert len(np.unique(zeros ^ ones)) == len(zeros)
    assert chisquare(np.bincount(np.packbits(choices[: len(choices) // 8 * 8]))).pvalue > 1e-9
    assert not np.array_equal(choices[:1000], choices[OUTPUTS - silent._KEPT :][:1000])
    assert (8 * sent / len(choices) < 2, answered) == (True, 0)


def test_the_parameters_are_the_published_ones():
    assert (OUTPUTS, silent.SECRET_LENGTH, silent.TREES, lpn.LOCALITY) == (
        2_396_160,
        2**17,
        1170,
        10,
    )


def test_a_punctured_tree_has_every_leaf_but_one():
    sides = blocks.Permutation(bytes(16)), blocks.Permutation(bytes([1]) * 16)
    leaves, sums = ggm.grow(sides, blocks.random(32), 5)
    known = np.arange(32) >> np.arange(5)[:, None] & 1
    rebuilt, missing = ggm.regrow(
        sides, known, np.take_along_axis(sums, known[..., None, None], 2)[:, :, 0]
    )
    assert list(missing) == list(range(31, -1, -1))
    assert np.array_equal((rebuilt != leaves).any(axis=2), np.arange(32)[:, None] == missing)
    assert len(np.unique(leaves)) == leaves.size


def test_each_output_of_the_code_takes_ten_entries_from_all_over_the_secret():
    secret = np.zeros((128, 2), np.uint64)
    secret.view(np.uint8)[:] = np.packbits(np.eye(128, dtype=bool), axis=1)
    outputs = np.zeros((20_000, 2), np.uint64)
    lpn.add_encoding(outputs, secret, bytes(stream.SEED_BYTES))
    matrix = np.unpackbits(outputs.view(np.uint8), axis=1)
    assert np.bincount(matrix.sum(axis=1).astype(int)).argmax() == 10  # Entries can coincide.
    assert chisquare(matrix.sum(axis=0)).pvalue > 1e-6


def test_trees_of_another_size_are_refused():
    def short_sender(channel):
        mpc.SilentSender(channel)
        channel.send(silent.TreeSums(np.zeros(4, np.uint64), np.zeros(2, np.uint64)))

    with pytest.raises(ProtocolError, match="another size"):
        mpc.together(short_sender, lambda channel: mpc.SilentReceiver(channel).pads(1))


@pytest.mark.parametrize("ring", [lattice.INNER, lattice.WORDS.ring])
def test_words_are_encoded_and_decoded_as_big_integers_would_be(ring):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 300))
    values[0, :4] = 0, -1, -(2**63), 2**63 - 1
    exact = values.astype(object) * ring.modulus
    error = (ring.integers(words.encode(ring, values)) * 2**64 - exact) % (ring.modulus << 64)
    assert all(min(one, (ring.modulus << 64) - one) <= 2**63 for one in error.ravel())
    uniform = lattice.uniform(ring, bytes(stream.SEED_BYTES), 1)
    expected = (ring.integers(uniform) % ring.modulus << 64) // ring.modulus
    assert np.array_equal(words.decode(ring, uniform).view(np.uint64), expected.astype(np.uint64))
