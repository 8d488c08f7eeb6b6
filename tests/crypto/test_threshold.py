from functools import reduce
from itertools import combinations

import numpy as np
import pytest

from hanse.aggregation.protections import Threshold
from hanse.crypto.lattices import threshold
from hanse.crypto.lattices.lattice import JOINT
from hanse.crypto.lattices.polynomials import centred

RING, SEED, MOST = JOINT.ring, bytes(32), Threshold.most_parties
VALUES = np.random.default_rng(0).integers(-(2**51), 2**51, JOINT.size)


def joint_key(parties, needed, points):
    parts, shares = zip(
        *(threshold.deal(SEED, needed, points) for _ in range(parties)), strict=True
    )
    held = {point: reduce(RING.add, (own[point] for own in shares)) for point in points}
    return threshold.public_key(SEED, parts), held


def opened(ciphertext, shares, points, masks=lambda point: []):
    terms = (threshold.partial(shares[p], p, points, ciphertext[:, 1], masks(p)) for p in points)
    return threshold.decode(reduce(RING.subtract, terms, ciphertext[:, 0]))


@pytest.fixture(scope="module")
def five():
    return joint_key(5, 3, range(1, 6))


def test_any_three_of_five_decrypt_and_no_two_do(five):
    key, shares = five
    total = RING.add(threshold.encrypt(key, VALUES), threshold.encrypt(key, VALUES[::-1]))
    for size in (2, 3):
        for points in combinations(shares, size):
            assert ((opened(total, shares, points) == VALUES + VALUES[::-1]) == (size == 3)).all()


def test_a_masked_term_is_of_no_use_without_its_partner(five):
    key, shares = five
    ciphertext, signs = threshold.encrypt(key, VALUES), {1: +1, 2: -1}
    both = opened(ciphertext, shares, [1, 2, 3], lambda p: [(SEED, signs[p])] if p < 3 else [])
    one = opened(ciphertext, shares, [1, 2, 3], lambda p: [(SEED, +1)] if p == 1 else [])
    assert (both == VALUES).all()
    assert (one != VALUES).all()


def test_the_noise_of_the_most_parties_lies_far_below_the_flood_and_the_floods_fit():
    key, shares = joint_key(MOST, 1, [1])
    total = reduce(RING.add, (threshold.encrypt(key, VALUES) for _ in range(MOST)))
    exact = RING.subtract(total[:, 0], RING.products(total[:, 1:], shares[1][None, None])[:, 0])
    error = centred(RING.integers(RING.restore(exact)), JOINT.room)
    assert 0 < np.abs(error).max() < 2 ** (threshold.FLOOD_BITS - 60)
    assert JOINT.room // 2 > (MOST + 1) << threshold.FLOOD_BITS
    assert (opened(total, shares, [1]) == MOST * VALUES).all()


def test_200_encryptions_of_0_and_1_all_differ(five):
    bits = np.repeat(np.arange(200, dtype=np.int8) % 2, JOINT.size)
    ciphertexts = threshold.encrypt(five[0], bits)
    assert len({one[part, :, :4].tobytes() for one in ciphertexts for part in (0, 1)}) == 400
    assert opened(ciphertexts[:2], five[1], [2, 4, 5])[:: JOINT.size].tolist() == [0, 1]
