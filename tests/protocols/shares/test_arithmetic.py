"""Each step on shares, against NumPy and against the clear twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hanse import mpc
from hanse.net.channel import ProtocolError
from hanse.protocols.product.histogram import Indicators
from hanse.protocols.shares import functions, matrices, secure
from hanse.protocols.shares.histograms import Histograms
from hanse.protocols.shares.join import Join
from hanse.protocols.shares.matrices import TallMatrix
from tests.support import Transcript

TWO, THREE = ["a", "b"], ["a", "b", "c"]
RANDOM = np.random.default_rng(0)


def words(*shape, bits=63):
    return RANDOM.integers(-(2**bits), 2**bits - 1, shape, endpoint=True)


def with_edges(count, bits):
    edges = [0, -1, 1, -(2**bits), 2**bits - 1]
    return np.concatenate([edges, words(count, bits=bits), words(count, bits=bits // 3)])


def shared(joint, values):
    """A feeder's input is split at random, as a keeper's is not."""
    if values.dtype == bool:
        return joint.input_bits("c", values, values.shape)
    return joint.input("c", values, values.shape)


def computed(function, *arguments):
    """Give the result on shares, once the twin has given the very same."""

    def program(joint):
        result = function(joint, *(shared(joint, one) for one in arguments))
        return (joint.open_bits if result.dtype == bool else joint.open)(result, "a")

    on_shares, twin = (mpc.compute(program, THREE, clear)["a"] for clear in (False, True))
    assert np.array_equal(on_shares, twin)
    return on_shares


@pytest.mark.parametrize("bits", [1, 3, 4, 5, 17, 39, 62])
def test_signs(bits):
    values = with_edges(500, bits)
    assert np.array_equal(computed(lambda joint, x: joint.is_negative(x, bits), values), values < 0)


@pytest.mark.parametrize("shift", [1, 4, 13, 31, 62])
def test_truncation_is_exact(shift):
    values = with_edges(500, 62)
    assert np.array_equal(
        computed(lambda joint, x: joint.truncate(x, shift), values), values >> shift
    )


@pytest.mark.parametrize("bits", [1, 9, 31, 62])
def test_products_wrap_as_words_do(bits):
    factors = with_edges(100, bits)
    lanes = words(len(factors), 3)
    product = computed(lambda joint, x, y: joint.multiply(x, y, bits), factors, lanes)
    assert np.array_equal(product, factors[:, None] * lanes)


def test_bits_select_numbers_and_each_other():
    one, other, values = words(7, 50) < 0, words(7, 50) < 0, words(7, 50, 2)
    assert np.array_equal(computed(mpc.Computation.select, one, values), one[..., None] * values)
    assert np.array_equal(computed(mpc.Computation.both, one, other[0]), one & other[0])
    assert np.array_equal(computed(mpc.Computation.negated, one), ~one)


@pytest.mark.parametrize("entries", [1, 5, 64, 65, 256, 700])
def test_tables(entries):
    table, indices = words(entries, 2, 2), np.arange(3 * entries) % entries
    assert np.array_equal(
        computed(lambda joint, x: joint.look_up(x, table), indices), table[indices]
    )


def test_large_arrays_go_in_pieces(monkeypatch):
    monkeypatch.setattr(secure, "_WORDS_AT_ONCE", 700)
    values = words(333, bits=20)
    squares = computed(lambda joint, x: joint.truncate(joint.multiply(x, x, 20), 9), values)
    assert np.array_equal(squares, values**2 >> 9)


@settings(max_examples=8)
@given(st.lists(st.integers(-(2**20), 2**20 - 1), min_size=1, max_size=30))
def test_argmax_and_clip(numbers):
    values = np.array([numbers, numbers[::-1]])

    def program(joint, x):
        return np.column_stack([mpc.argmax(joint, x, 20), mpc.clip(joint, x, -5, 900, 20)])

    expected = np.column_stack([values.argmax(axis=1), values.clip(-5, 900)])
    assert np.array_equal(computed(program, values), expected)


@pytest.mark.parametrize("bits", [9, 17, 33, 45])
def test_logarithms(bits):
    values = np.exp2(RANDOM.uniform(0, bits, 2000)).astype(np.int64)
    values = np.concatenate([values, [1, 2, 3, 2**bits - 1]])
    logs = computed(lambda joint, x: mpc.log2(joint, x, bits), values) / 2**functions.LOG_BITS
    assert np.abs(logs - np.log2(values)).max() < 2**-14


def test_powers_stop_at_both_ends():
    exponents = words(3000, bits=22)
    exact = np.exp2((exponents / 2**functions.LOG_BITS).clip(max=functions.POWER_WIDTH))
    assert np.allclose(computed(mpc.exp2, exponents), exact, rtol=2e-5, atol=0.6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 5, 6), (1, 9000, 1), (3, 2, 9000), (40, 50, 61)])
def test_matrix_products(shape):
    left, right = words(*shape[:2], bits=62), words(*shape[1:])
    product = computed(lambda joint, x, y: mpc.matmul(joint, x, y, 62), left, right)
    assert np.array_equal(product, left @ right)


def test_an_inverse_is_right_where_it_exists_and_bounded_where_it_does_not():
    basis = np.linalg.qr(RANDOM.normal(size=(5, 5)))[0]
    eigenvalues = np.array([1, 0.3, 1e-2, 1e-3, 0])
    matrix = np.rint(basis * eigenvalues @ basis.T * 2**matrices.INVERSE_BITS).astype(np.int64)
    found = computed(lambda joint, x: matrices.scaled_inverse(joint, x, 14), matrix)
    diagonal = np.diag(basis.T @ found @ basis) / 2 ** (matrices.INVERSE_BITS - 14)
    assert diagonal == pytest.approx([1, 1 / 0.3, 100, 1000, 2**14], rel=1e-3)


@pytest.mark.parametrize("widths", [{"a": 2, "b": 3}, {"a": 0, "b": 1, "c": 2}])
@pytest.mark.parametrize("clear", [False, True])
def test_products_with_all_parties_columns(widths, clear, monkeypatch):
    monkeypatch.setattr(matrices, "_ENTRIES_AT_ONCE", 600)
    blocks = {party: words(130, width) for party, width in widths.items()}
    whole = np.hstack(list(blocks.values()))
    weights, values = words(2, whole.shape[1], 2), words(2, 130, 2)

    def program(joint):
        matrix = TallMatrix.of_parties(
            joint, blocks[joint.me], widths, Join.one_to_one(len(blocks[joint.me]))
        )
        w, v = (
            joint.input("a", one[0], one[0].shape) + joint.input("b", one[1], one[1].shape)
            for one in (weights, values)
        )
        results = matrix.times(w), matrix.transposed_times(v), matrix.weighted_grams(v)
        return [joint.open(result, "b") for result in results]

    product, transposed, grams = mpc.compute(program, list(widths), clear)["b"]
    assert np.array_equal(product, whole @ weights.sum(axis=0))
    assert np.array_equal(transposed, whole.T @ values.sum(axis=0))
    assert np.array_equal(grams, [whole.T * lane @ whole for lane in values.sum(axis=0).T])


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("columns", [([0], [0, 1], [0]), ([], [1], []), ([0], [], [0])])
def test_histograms_of_every_partys_bins(clear, columns):
    widths = {"a": np.array([3]), "b": np.array([2, 70]), "c": np.array([5])}
    bins = {p: np.uint8([RANDOM.integers(0, w, 5000) for w in some]) for p, some in widths.items()}
    asked = {party: np.array(some, np.int64) for party, some in zip(THREE, columns, strict=True)}
    values = words(5000, 2)

    def program(joint):
        histograms = Histograms(joint, Indicators(bins[joint.me], widths[joint.me]), widths)
        return joint.open(histograms.sums(shared(joint, values), asked), "c")

    expected = [
        values[bins[party][column] == at].sum(axis=0)
        for party, some in asked.items()
        for column in some
        for at in range(widths[party][column])
    ]
    assert np.array_equal(mpc.compute(program, THREE, clear)["c"], expected)


@pytest.mark.parametrize("owner", THREE)
@pytest.mark.parametrize("reader", THREE)
def test_a_number_reaches_only_the_party_that_it_is_opened_to(owner, reader):
    secret, frames = words(4), []

    def program(joint):
        values = joint.input(owner, secret if joint.me == owner else None, (4,))
        return joint.open(values, reader)

    results = mpc.compute(program, THREE, tap=lambda *sent: frames.append(sent))
    assert [party for party in THREE if results[party].any()] == [reader]
    assert np.array_equal(results[reader], secret)
    assert {to for _, to, frame in frames if secret.tobytes() in frame} <= {reader}


def test_all_that_a_keeper_receives_and_holds_looks_uniform_even_for_zeros():
    transcript = Transcript()

    def program(joint):
        zeros = joint.constant(np.zeros(4000, int))
        signs = joint.is_negative(zeros, 16)
        numbers = [
            joint.truncate(zeros, 8),
            joint.select(signs & False, zeros),
            joint.multiply(zeros, zeros, 4),
            joint.look_up(zeros, np.arange(1, 200) * 0x9E3779B97F4A7C1),
            joint.cross_term(zeros[:1, None], zeros[None], 0),
        ]
        return [np.packbits(signs), *numbers]

    held = mpc.compute(program, TWO, tap=transcript)
    sent = [fields[key] for *_, fields in transcript.of("Padded") for key in ("bits", "words")]
    for raw in [*filter(None, sent), *(one.tobytes() for each in held.values() for one in each)]:
        bits = np.unpackbits(np.frombuffer(raw, np.uint8))
        assert abs(bits.mean() - 0.5) < 3.5 / np.sqrt(len(bits))  # This is seven deviations.


def test_keepers_at_different_steps_notice():
    with pytest.raises(ProtocolError, match=r"another step|too large"):
        mpc.compute(lambda joint: joint.truncate(np.zeros(50 + 9 * (joint.me == "a"), int), 4), TWO)


def test_the_twin_refuses_a_number_that_is_wider_than_was_said():
    with pytest.raises(ValueError, match="does not fit in 8 bits"):
        mpc.compute(lambda joint: joint.is_negative(joint.constant([256]), 8), TWO, clear=True)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda joint: joint.constant([0.9]), "only whole numbers"),
        (lambda joint: joint.look_up(np.zeros(1, int), np.array([0.5])), "only whole numbers"),
        (lambda joint: joint.select(np.array([2]), np.array([1])), "must be booleans"),
        (lambda joint: joint.open(np.array([1]), "z"), "'z' is not a party"),
        (lambda joint: joint.truncate(np.array([1]), 63), "from 1 to 62"),
    ],
)
def test_what_shares_cannot_hold_is_refused(call, said):
    with pytest.raises(ValueError, match=said):
        mpc.compute(call, TWO, clear=True)


@pytest.mark.parametrize("counts", [[1, 1, 1], [9], [1, 1, 2], [40, 1, 1, 3], [1, 2, 7, 1, 1, 30]])
def test_a_join_copies_each_id_to_its_rows_and_adds_them_up(counts):
    id_of_row = np.repeat(np.arange(len(counts)), counts)
    of_ids, of_rows = words(len(counts), 2), words(len(id_of_row), 2, bits=40)

    def join(joint):
        return Join.of(id_of_row) if joint.me == "a" else Join(len(id_of_row), len(counts))

    copied = computed(lambda joint, x: join(joint).expand(joint, x), of_ids)
    assert np.array_equal(copied, of_ids[id_of_row])
    bits = computed(lambda joint: join(joint).input_bits(joint, "b", of_ids > 0, 2))
    assert np.array_equal(bits, of_ids[id_of_row] > 0)
    sums = computed(lambda joint, x: join(joint).collect(joint, x), of_rows)
    assert np.array_equal(sums, [of_rows[id_of_row == one].sum(0) for one in range(len(counts))])
