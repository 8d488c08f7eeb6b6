from fractions import Fraction

import numpy as np
import pytest
from scipy.fft import dct, idct

from hanse.protocols.secure_aggregation import sparse
from hanse.protocols.secure_aggregation.ring import FixedPoint
from hanse.protocols.secure_aggregation.sums import Sum
from hanse.training.parts.compression import (
    REACH,
    EntropyQuantiser,
    PackedQuantiser,
    RoundShape,
    TopK,
)
from tests.support import CLEAR, clinics, simulate

SIZE = 20_000
CHANGES = np.random.default_rng(0).standard_t(3, (10, SIZE)).astype("f4") / 100


def added(codec, summands):
    names, weights = [f"p{n}" for n in range(len(summands))], [one.weight for one in summands]
    vectors = [sparse.unpack(one.packed, SIZE) if one.packed else one.vector for one in summands]
    totals = list(map(sum, zip(*(one.totals for one in summands), strict=True)))
    counts = sum(one.counts for one in summands)
    total = Sum(names, sum(weights), np.average(vectors, 0, weights), counts, totals)
    return codec.decode(total), total


@pytest.mark.parametrize("bits", [0.25, 0.5, 4])
def test_rounding_takes_its_bits_and_is_unbiased(bits):
    codec = EntropyQuantiser(RoundShape(SIZE, 1, 1, 0, 1), bits)
    summands = [codec.encode(CHANGES[0], 1, {}, seed) for seed in range(40)]
    assert 8 * len(summands[0].packed) / SIZE == pytest.approx(bits, rel=0.25)
    one, many = (
        np.linalg.norm(added(codec, some)[0] - CHANGES[0]) for some in (summands[:1], summands)
    )
    assert many == pytest.approx(one / 40**0.5, rel=0.1)


def test_what_topk_leaves_out_is_sent_later():
    memory, sent = {}, []
    for step, change in enumerate(CHANGES):
        codec = TopK(0.05).codec(RoundShape(SIZE, 1, 1, step, 1), protected=False)
        sent.append(added(codec, [codec.encode(change, 1, memory, 0)])[0])
    assert np.count_nonzero(sent, axis=1).tolist() == [1000] * 10
    np.testing.assert_allclose(sum(sent) + memory["unsent"], CHANGES.sum(axis=0), atol=1e-6)
    assert np.abs(CHANGES[0])[sent[0] != 0].min() >= np.abs(CHANGES[0])[sent[0] == 0].max()


def test_under_a_protection_all_send_the_coordinates_of_the_round():
    codecs = [TopK(0.05).codec(RoundShape(SIZE, 10, 1, seed, 1), protected=True) for seed in (1, 2)]
    first, second = (
        added(c, [c.encode(one, 1, {}, n) for n, one in enumerate(CHANGES)])[0] for c in codecs
    )
    np.testing.assert_allclose(first[first != 0], CHANGES.mean(axis=0)[first != 0], atol=1e-7)
    assert np.count_nonzero(first) == 1000 > 10 * np.count_nonzero(first * second)


@pytest.mark.parametrize(("cohort", "in_a_word"), [(2, 8), (10, 5), (40, 4), (10_000, 2)])
def test_the_packed_quantiser_holds_a_whole_cohort_at_its_edge(cohort, in_a_word):
    codec = PackedQuantiser(RoundShape(SIZE, cohort, 1, 0, 1))
    spikes = np.zeros(SIZE)
    spikes[:16] = np.repeat([30, -30], 8)
    summand = codec.encode(idct(spikes, norm="ortho") * codec._signs(), 1, {}, 0)
    assert len(summand.counts) == SIZE // in_a_word
    FixedPoint(cohort, cohort, 1).encode(summand)
    total = Sum([""] * cohort, cohort, None, cohort * summand.counts, [Fraction(1)])
    turned = dct(codec.decode(total) * codec._signs(), norm="ortho")
    np.testing.assert_allclose(turned, spikes.clip(-4, 4), atol=1e-4)


def test_the_packed_quantiser_finds_its_range_and_then_gives_the_weighted_mean_without_bias():
    rows, state = np.arange(1, 11) ** 2, {}

    def mean(reach, seed):
        codec = PackedQuantiser(RoundShape(SIZE, 10, rows.mean(), seed, reach))
        pairs = enumerate(zip(CHANGES, rows, strict=True))
        result, total = added(codec, [codec.encode(*pair, {}, 10 * seed + n) for n, pair in pairs])
        codec.carry_over([total], state)
        return result

    exact = np.average(CHANGES, 0, rows)
    assert np.linalg.norm(mean(1e-4, 0)) < np.linalg.norm(exact) / 10
    found = np.mean([mean(float(state[REACH][0]), seed) for seed in range(8)], axis=0)
    assert found @ exact / (exact @ exact) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("keys", "fewer"),
    [
        (CLEAR | {"compression.kind": "quantise"}, 45),
        (CLEAR | {"compression": {"kind": "topk", "fraction": 0.02}}, 45),
        ({"compression.kind": "quantise"}, 3),
        ({"compression": {"kind": "topk", "fraction": 0.2}}, 3),
    ],
)
def test_a_job_learns_as_well_from_far_fewer_bytes(keys, fewer):
    clinics()["a"].to_csv("test.csv", index=False)
    model = {"model": {"kind": "mlp", "hidden": [300, 300]}, "training.rounds": 8}
    summary, _ = simulate(clinics(), model | keys | {"coordinator.test": "test.csv"})
    assert summary["parties"]["a"]["bytes_sent"] < 8 * 4 * 92_000 / fewer
    assert summary["metrics"]["auc"] > 0.85
