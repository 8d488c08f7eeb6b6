from functools import partial

import numpy as np
import pytest
from gmpy2 import mpz
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from hanse.crypto.lattices.lattice import INNER
from hanse.crypto.paillier import PublicKey
from hanse.net.channel import ProtocolError
from hanse.protocols.paillier_bulk import Packing
from hanse.protocols.product import LATTICE_ROWS
from hanse.protocols.product.histogram import NOISE_ROWS, VALUE_BITS, Indicators
from tests.products import ENGINES
from tests.products import histograms as multiply
from tests.support import Transcript, slow

EDGE = 2**VALUE_BITS


def one_bin(rows):
    return Indicators(np.zeros((1, rows), np.uint8), np.array([1]))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("size", "width"), [(30, 3), slow(1300, 60)])
def test_it_is_the_matrix_product(engine, size, width):
    random = np.random.default_rng(0)
    size *= 7 if engine == "lattice" else 1  # so that it spans several polynomials
    widths = random.integers(1, 9, width)
    matrix = Indicators(random.integers(widths[:, None], size=(width, size), dtype="u1"), widths)
    rows, columns = np.flatnonzero(random.random(size) < 0.9), np.arange(1, width)
    values = random.integers(-EDGE, EDGE + 1, (size, 2))
    groups = np.split(rows, [1, 5])
    dense = np.hstack([np.eye(widths[c], dtype=np.int64)[matrix.bins[c]] for c in columns])
    sums = multiply(engine, matrix, rows, values[rows], groups, columns)
    np.testing.assert_array_equal(sums, [dense[group].T @ values[group] for group in groups])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size", [63, 64])
def test_every_row_and_the_most_noise_at_the_edge_do_not_spill(engine, size):
    rows, values = np.arange(size), np.tile([EDGE, -EDGE], (size, 1))
    noise = partial(np.full, fill_value=NOISE_ROWS * values[0])
    sums = multiply(engine, one_bin(size), rows, values, [rows], np.array([0]), noise=noise)
    assert sums.tolist() == [[((size + NOISE_ROWS) * values[0]).tolist()]]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("value", [EDGE + 1, -EDGE - 1, 0.5])
def test_a_value_past_the_range_is_an_error(engine, value):
    rows = np.arange(1)
    with pytest.raises(Exception, match="the encrypted product takes"):
        multiply(engine, one_bin(1), rows, np.array([[0, value]]), [rows], rows)


@pytest.mark.parametrize("engine", ["clear", "paillier"])
@pytest.mark.parametrize(
    ("groups", "column", "fault"),
    [
        ([[0, 9]], 0, "rows that do not exist"),
        ([[2]], 0, "rows with no value"),
        ([[0, 1], [1]], 0, "overlap"),
        ([[0]], 1, "columns that do not exist"),
    ],
)
def test_an_unsound_question_is_refused(engine, groups, column, fault):
    with pytest.raises(ProtocolError, match=f"asker broke the protocol: .*{fault}"):
        multiply(engine, one_bin(3), np.arange(2), np.ones((2, 2), int), groups, np.array([column]))


def test_the_same_sum_never_leaves_as_the_same_ciphertext():
    rows, transcript = np.arange(1), Transcript()
    multiply("paillier", one_bin(1), rows, np.ones((1, 2), int), [rows], rows, transcript, times=2)
    seen = transcript.of("EncryptedValues") + transcript.of("EncryptedSums")
    assert len({fields["ciphertexts"] for *_, fields in seen}) == 3


def test_under_the_lattice_a_group_is_hidden_among_all_rows_and_afresh():
    rows, transcript = np.arange(5000), Transcript()
    values, groups = np.ones((5000, 2), int), [rows[:1], rows[1:]]
    multiply("lattice", one_bin(5000), rows, values, groups, rows[:1], transcript, times=2)
    hidden = [np.frombuffer(f["words"], "<u4") for *_, f in transcript.of("HiddenValues")]
    assert [len(words) for words in hidden] == [5000 * 2 * 4] * 4
    for words in (*hidden, hidden[0] - hidden[2].astype(int)):
        fractions = words.reshape(-1, 4) % INNER.primes / INNER.primes
        assert kstest(fractions.ravel(), "uniform").pvalue > 1e-9
    assert len({fields["words"] for *_, fields in transcript.of("FloodedSums")}) == 4


def test_a_table_past_the_noise_budget_is_an_error():
    rows = np.arange(1)
    with pytest.raises(Exception, match="takes up to 2,097,152 rows"):
        multiply("lattice", one_bin(LATTICE_ROWS + 1), rows, np.ones((1, 2), int), [rows], rows)


@given(st.integers(1, 2**25), st.data())
def test_packing_keeps_signed_sums_apart(rows, data):
    packing = Packing(PublicKey(mpz(2**2047 + 1)), VALUE_BITS + rows.bit_length() + 1, 2)
    sums = st.integers(-rows * EDGE, rows * EDGE) | st.sampled_from([-rows * EDGE, rows * EDGE])
    lanes = data.draw(st.lists(sums, min_size=2 * packing.cells, max_size=2 * packing.cells))
    assert abs(packing.pack(lanes)) < 2**2046
    assert packing.unpack(packing.pack(lanes)) == lanes
