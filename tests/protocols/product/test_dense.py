import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hanse.crypto.identity import introduce
from hanse.crypto.lattices.lattice import DENSE, Released
from hanse.net import wire
from hanse.net.channel import ProtocolError
from hanse.protocols.product import dense, dense_lattice
from tests.products import ENGINES, products
from tests.support import Transcript

EDGE = 2**dense.BITS
ONES = np.ones((20, 1), int)


def drawn(random, *shape):
    return random.integers(-EDGE, EDGE + 1, shape)


def whole(matrix, values):
    return (matrix.astype(object).T @ values.astype(object)).astype(float)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("coordinator", [None, "coordinator"])
def test_each_recipient_gets_its_product_with_the_sum_of_the_values(engine, coordinator):
    random = np.random.default_rng(0)
    matrices = {
        name: drawn(random, 30, width) for name, width in zip("abc", (2, 0, 1), strict=True)
    }
    values = {name: drawn(random, 30, 2) for name in "bc"}
    results = products(engine, matrices, values, coordinator)
    for name, matrix in matrices.items():
        np.testing.assert_array_equal(results[name], whole(matrix, values["b"] + values["c"]))


@pytest.mark.parametrize(
    ("engine", "rows", "width", "lanes"),
    [("paillier", 9, 4, 40), ("lattice", 8193, 70, 1), ("lattice", 3, 8200, 1)],
)
def test_shapes_that_take_several_ciphertexts(engine, rows, width, lanes):
    random = np.random.default_rng(1)
    matrix, values = drawn(random, rows, width), drawn(random, rows, lanes)
    result = products(engine, {"a": matrix}, {"b": values})["a"]
    np.testing.assert_array_equal(result, whole(matrix, values))


@pytest.mark.parametrize("engine", ENGINES)
def test_every_row_at_the_edge_does_not_spill(engine):
    edges = np.tile([EDGE, -EDGE], (64, 1))
    result = products(engine, {"a": edges}, {"b": edges})["a"]
    np.testing.assert_array_equal(result, np.array([[1, -1], [-1, 1]]) * 64 * EDGE**2)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.uint64])
def test_any_type_of_integer_will_do(engine, kind):
    values = np.full((20, 1), 127, kind)
    assert products(engine, {"a": values}, {"b": values})["a"] == 20 * 127**2


@pytest.mark.parametrize("value", [EDGE + 1, -EDGE - 1, 0.5])
def test_one_step_past_the_range_is_an_error(value):
    for matrix, values in ((ONES * value, ONES), (ONES, ONES * value)):
        with pytest.raises(Exception, match="the encrypted product takes"):
            products("clear", {"a": matrix}, {"b": values})


@pytest.mark.parametrize("engine", ["paillier", "lattice"])
def test_the_keys_holder_decrypts_nothing_but_a_mask(engine):
    key, shape = ENGINES[engine]().cipher.generate(), dense.Shape(20, 1, 1)
    public = ENGINES[engine]().cipher.read(key.public)
    vector = public.encrypt(ONES, shape, lambda: None)
    twice = [public.multiply(ONES, vector, shape, lambda: None) for _ in range(2)]
    opened = [key.open(masked, shape) for masked, _ in twice]
    assert opened[0] != opened[1]
    assert [unmask(raw).item() for (_, unmask), raw in zip(twice, opened, strict=True)] == [20, 20]


def test_a_paillier_product_leaves_with_fresh_randomness():
    """A mask leaves a ciphertext as it is modulo n, where the key's holder can test guesses."""
    cipher, shape = ENGINES["paillier"]().cipher, dense.Shape(20, 1, 1)
    key = cipher.generate()
    public = cipher.read(key.public)
    vector = public.encrypt(ONES, shape, lambda: None)
    twice = [public.multiply(ONES, vector, shape, lambda: None)[0] for _ in range(2)]
    modulus = key._key.public
    first, second = modulus.from_bytes(b"".join(twice))
    assert first % modulus.n != second % modulus.n


@pytest.mark.parametrize("engine", ["paillier", "lattice"])
def test_what_is_malformed_is_refused(engine):
    cipher, shape = ENGINES[engine]().cipher, dense.Shape(20, 1, 1)
    public = cipher.read((key := cipher.generate()).public)
    vector = public.encrypt(ONES, shape, lambda: None)
    for wrong in (vector[:-4], b"\xff" * len(vector)):
        with pytest.raises(ValueError, match="ciphertext"):
            public.multiply(ONES, wrong, shape, lambda: None)
    for read in (cipher.read, lambda raw: key.open(raw, shape)):
        with pytest.raises(ValueError, match=r"."):
            read(vector[:100])


def test_a_key_that_its_owner_did_not_sign_is_refused():
    identities = introduce("abc", b"job") | {"b": introduce("abc", b"job")["b"]}
    with pytest.raises(ProtocolError, match="b broke the protocol"):
        products("clear", {"a": ONES}, {"b": ONES}, identities=identities)


def test_the_coordinator_never_gets_a_vector():
    products("lattice", {"a": ONES}, {"b": ONES}, "c", transcript := Transcript())
    kinds = {fields["type"] for _, to, fields in transcript if to == "c"}
    assert kinds == {"Announcements", "MaskedProducts", "Multiplied"}


def test_the_paillier_key_does_not_open_the_values_that_it_sent():
    cipher, shape = ENGINES["paillier"]().cipher, dense.Shape(20, 1, 1)
    vector = cipher.read((key := cipher.generate()).public).encrypt(ONES, shape, lambda: None)
    assert len(key.open(vector, dense.Shape(20, 20 * 33, 1))) == len(vector)
    with pytest.raises(ValueError, match="another number of ciphertexts"):
        key.open(vector, shape)


def test_the_lattice_key_does_not_open_itself():
    """With a = -room and b = 0, every coefficient that is opened is one of the secret's."""
    key, ring = ENGINES["lattice"]().cipher.generate(), DENSE.ring
    a = np.zeros((1, ring.size), object)
    a[0, 0] = -DENSE.room
    whole_key = Released(1, np.zeros(ring.shape, np.uint32), ring.of(a))
    assert set(key._key.decrypt(whole_key, 1, 1).ravel()) == {-1, 0, 1}
    with pytest.raises(ValueError, match="malformed"):
        key.open(wire.encode(dense_lattice._Masked(whole_key)).whole, dense.Shape(300, 5, 1))


@pytest.mark.parametrize("coordinator", [None, "c"])
def test_each_lattice_product_has_a_key_of_its_own(coordinator, monkeypatch):
    monkeypatch.setattr(dense_lattice, "MOST_STRETCHES", 2)
    values = np.ones((20, dense_lattice.MOST_STRETCHES + 1), int)  # which takes two products
    products("lattice", {"a": ONES}, {"b": values}, coordinator, sent := Transcript())
    keys = [str(fields) for _, to, fields in sent.of("ProductKeys") if to == "a"]
    assert len(set(keys)) == len(keys) == len(sent.of("Vectors")) > 1


def test_a_coordinator_opens_only_what_every_party_has_announced(monkeypatch):
    announce = dense.Exchange._announce

    def wider_at_the_hub(exchange, coordinator, due):
        wide = msgspec.structs.replace(due, shape=dense.Shape(20, 999, 1))
        announce(exchange, coordinator, wide if exchange._circle.me == "a" else due)

    monkeypatch.setattr(dense.Exchange, "_announce", wider_at_the_hub)
    with pytest.raises(ProtocolError, match="announced different products"):
        products("clear", {"a": ONES}, {"b": ONES}, "c")


@given(arrays(np.int64, (2, 50, 3), elements=st.integers(-EDGE, EDGE)), st.integers(1, 128))
def test_the_product_in_the_clear_is_exact(both, senders):
    matrix, values = both[0], both[1] * senders
    expected = matrix.astype(object).T @ values.astype(object)
    np.testing.assert_array_equal(dense.exact(matrix, values), expected)
