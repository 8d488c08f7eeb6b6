import os

import numpy as np
import pytest
from scipy.stats import kstest

from hanse.protocols.secure_aggregation.counting import hidden_counts
from hanse.protocols.secure_aggregation.counting.hidden_counts import (
    MODULUS,
    Blinding,
    CountComparison,
)


def members(count, seed=None):
    seed = seed or os.urandom(32)
    return [Blinding(seed, place, count) for place in range(count)]


def dealt(counts, parties):
    return np.random.default_rng(0).multinomial(counts, np.ones(parties) / parties).T


def summed(blindings, parts, offset):
    padded = [one.padded(part, offset) for one, part in zip(blindings, parts, strict=True)]
    return np.array([sum(column) % MODULUS for column in zip(*padded, strict=True)], np.uint64)


@pytest.mark.parametrize(("parties", "rows"), [(2, 1), (3, 15), (3, 16), (40, 2**31)])
def test_a_comparison_is_right_for_every_pair_near_the_ends(parties, rows):
    values = np.unique(np.r_[0:17, rows - 2 : rows + 1, rows // 2].clip(0, rows))
    counts, thresholds = (one.ravel() for one in np.meshgrid(values, values))
    blindings = members(parties)
    offset_counts = summed(blindings, dealt(counts, parties), offset=True)
    comparison = CountComparison(offset_counts, thresholds, rows, parties)
    shares = comparison.shares().reshape(parties, len(counts), -1)
    total = sum(map(Blinding.compared, blindings, shares))
    assert total.max() < 2**32
    assert comparison.at_least(total).tolist() == (counts >= thresholds).tolist()


def test_a_test_shows_whether_a_count_is_small_and_not_which_it_is():
    counts = np.tile([3, 5], 2000)
    values, questions = np.tile(np.arange(1, 5), 4000), np.repeat(np.arange(4000), 4)
    parts = zip(members(3, bytes(32)), dealt(counts, 3), strict=True)
    total = sum(one.tested(np.repeat(part, 4), values, questions) for one, part in parts)
    assert hidden_counts.any_zero(total, questions, 3).tolist() == (counts < 5).tolist()
    residues = (total % hidden_counts.prime(3)).reshape(-1, 4)
    assert (residues[::2] == 0).mean(axis=0) == pytest.approx([0.25] * 4, abs=0.04)
    assert kstest(residues[residues > 0] / hidden_counts.prime(3), "uniform").pvalue > 1e-4


def test_a_sum_without_a_member_or_of_different_requests_is_noise():
    counts = np.arange(100)
    blindings, parts = members(3), dealt(counts, 3)
    assert summed(blindings, parts, offset=False).tolist() == counts.tolist()
    assert summed(blindings[:2], parts[:2], offset=False).min() > 2**32
    assert summed([*blindings[:2], members(3)[2]], parts, offset=False).min() > 2**32
