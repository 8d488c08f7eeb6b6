import numpy as np
import pytest

from hanse.aggregation.protections.ckks import ROUNDS_BY_PRECISION
from hanse.crypto.lattices import ckks

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module", params=[(8, 14), (3, 19), (4, 28)])
def keyed(request):
    scheme = ckks.Scheme(request.param[0], 6, request.param[1])
    return scheme, *map(scheme.load, ("SecretKey", "PublicKey", "GaloisKeys"), scheme.generate())


def test_maps_agree_with_numpy_to_the_stated_depth_and_one_more_is_an_error(keyed):
    scheme, secret, public, rotations = keyed
    hidden = scheme.encrypt(public, plain := RANDOM.normal(size=6))
    for change in RANDOM.normal(0, 0.1, (scheme._maps, 6, 6)):
        total = scheme.begin(hidden)
        scheme.add(total, scheme.multiply(public, rotations, change, hidden))
        hidden, plain = scheme.end(total), plain + change @ plain
    shown = scheme.decrypt(secret, scheme.load("Ciphertext", ckks.write(hidden)))
    np.testing.assert_allclose(shown[:6], plain, atol=5e-3)
    assert not (shown * 2**12 % 1).any()
    with pytest.raises(ValueError, match=r"all of its . maps"):
        scheme.multiply(public, rotations, np.eye(6), hidden)


def test_a_product_is_fresh_each_time_even_of_nothing(keyed):
    scheme, secret, public, rotations = keyed
    hidden = scheme.encrypt(public, np.ones(6, np.int64))
    products = [scheme.multiply(public, rotations, np.zeros((6, 6)), hidden) for _ in range(2)]
    assert ckks.write(products[0]) != ckks.write(products[1])
    assert not scheme.decrypt(secret, products[0]).any()


def test_what_is_malformed_or_too_deep_for_128_bits_is_refused(keyed):
    scheme, _, public, _ = keyed
    raw = ckks.write(scheme.encrypt(public, np.ones(6)))
    for bad in (b"", raw[:-9], ckks.write(public)):
        with pytest.raises(ValueError, match="malformed"):
            scheme.load("Ciphertext", bad)
    with pytest.raises(ValueError, match="no ring has room"):
        ckks.Scheme(ROUNDS_BY_PRECISION[scheme._bits] + 1, 4, scheme._bits)
