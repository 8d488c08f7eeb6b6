"""One encrypted product, with all of its parties, and the lattice engine's noise in it."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

from hanse.crypto.identity import introduce
from hanse.crypto.lattices import lattice
from hanse.crypto.lattices.polynomials import centred
from hanse.net import threads
from hanse.net.memory import Network
from hanse.protocols.circle import Circle
from hanse.protocols.product import LATTICE_ROWS, dense, engines, histogram_lattice
from hanse.protocols.product.histogram import VALUE_BITS, Indicators, no_noise

ENGINES = {
    "clear": engines.clear,
    "paillier": partial(engines.paillier, 2048),
    "lattice": engines.lattice,
}


def histograms(engine, matrix, rows, values, groups, columns, tap=None, times=1, noise=no_noise):
    engine = ENGINES[engine]()

    def ask(channels):
        asker = engine.asker(channels, {"holder": matrix.widths}, matrix.bins.shape[1])
        asker.share(rows, values)
        return [asker.ask(groups, {"holder": columns})["holder"] for _ in range(times)][-1]

    def answer(channels):
        answerer = engine.answerer(channels["asker"], matrix)
        answerer.accept()
        for _ in range(times):
            answerer.answer(noise)

    parts = {"asker": ask, "holder": answer}
    return threads.play(Network([("asker", "holder")], tap), parts)["asker"]


def products(engine, matrices, values, coordinator=None, tap=None, identities=None):
    """Each party that has a matrix gets a product. The first of those is the hub."""
    cipher, parties = ENGINES[engine]().cipher, list(matrices | values)
    hub, *others = everyone = [*parties, *filter(None, [coordinator])]
    identities = identities or introduce(everyone, b"job")
    rows, lanes = next(iter(values.values())).shape
    shape = dense.Shape(rows, max(matrix.shape[1] for matrix in matrices.values()), lanes)

    def part(me, channels):
        if me == coordinator:
            return dense.coordinate(channels[hub], identities[me], cipher)
        circle = Circle(me, hub, channels)
        exchange = dense.Exchange(circle, identities[me], cipher, parties, coordinator)
        matrix = matrices.get(me, np.zeros((rows, 0), int))
        result = exchange.product(list(values), list(matrices), shape, matrix, values.get(me))
        exchange.close()
        return result

    network = Network([(hub, other) for other in others], tap)
    return threads.play(network, {name: partial(part, name) for name in everyone})


@contextmanager
def listening(flooded):
    """Gives lists that fill with the noise in each decryption, and in each histogram's sums."""
    decrypted, summed = [], []
    phase, integers = lattice.SecretKey.phase, histogram_lattice.centred

    def spy_on_phase(key, *released):
        result = phase(key, *released)
        decrypted.extend((result % key._scheme.room - key._scheme.room // 2).ravel())
        return result

    def spy_on_sums(scaled, modulus):
        result = integers(scaled, modulus)
        (rings,) = (one for one in histogram_lattice.RINGS if one.inner.modulus == modulus)
        summed.extend(centred(result, rings.scale).ravel())
        return result

    def middle(modulus, *shape):
        """Stand in for a mask or a flood. This keeps the rounding right, and hides no noise."""
        return np.full(shape, modulus // 2, object)

    with (
        patch.object(lattice, "masks", lattice.masks if flooded else middle),
        patch.object(lattice.SecretKey, "phase", spy_on_phase),
        patch.object(histogram_lattice, "centred", spy_on_sums),
    ):
        yield decrypted, summed


def noise(flooded, rows=LATTICE_ROWS):
    """The largest of each kind, with every value at the edge of its range. Checks the sums too."""
    random, everyone = np.random.default_rng(0), np.arange(rows)
    matrix = Indicators(np.uint8([everyone * 0, everyone % 2]), np.array([1, 2]))
    edges = np.tile([2**VALUE_BITS, -(2**VALUE_BITS)], (rows, 1))
    with listening(flooded) as (hint, summed):
        (sums,) = histograms("lattice", matrix, everyone, edges, [everyone], np.arange(2))
    np.testing.assert_array_equal(sums, np.outer([rows, rows // 2, rows // 2], edges[0]))

    values = random.choice([-(2**dense.BITS), 2**dense.BITS], (rows, 1))
    with listening(flooded) as (packed, _):
        product = products("lattice", {"a": np.hstack([values, -values])}, {"b": values})["a"]
    assert product.tolist() == [[rows << 2 * dense.BITS], [-rows << 2 * dense.BITS]]
    found = {"masked hint": hint, "sums": summed, "dense product": packed}
    return {name: max(map(abs, each)) for name, each in found.items()}
