"""The budget that `docs/lattice.md` states: against arithmetic, and against a measurement."""

import re
from math import log2, sqrt

import pytest

from hanse.crypto.lattice import DENSE, INNER, NOISE_BOUND, OUTER
from hanse.protocols.product import LATTICE_ROWS, dense
from hanse.protocols.product.histogram_lattice import SCALE
from tests.products import noise
from tests.support import ROOT

DEVIATION = sqrt(NOISE_BOUND / 2)
FRESH = 2 * DENSE.size + 1  # the terms of u e + e' s + e'', in a public-key encryption
FACTOR, TERMS = 2**dense.BITS, FRESH * LATTICE_ROWS * dense.MAX_SENDERS
# How many noise terms add up, the most that each is multiplied by, the flood, and the room.
KINDS = {
    "masked hint": (INNER.size + FRESH, 1, OUTER.flood_bits, OUTER.room),
    "sums": (LATTICE_ROWS, 1, OUTER.flood_bits, SCALE),
    "dense product": (TERMS + FRESH, FACTOR, DENSE.flood_bits, DENSE.room),
}


def documented(kind):
    """In bits: eight deviations, the worst case, the flood, and half of the room."""
    row = re.search(rf"(?im)^\| {kind} \|.*", (ROOT / "docs/lattice.md").read_text("utf-8"))[0]
    return [float(bits) for bits in re.findall(r"2\^([\d.]+)", row)[:4]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_budget_adds_up(kind):
    terms, factor, flood, room = KINDS[kind]
    usual, worst = 8 * DEVIATION * sqrt(terms) * factor, NOISE_BOUND * terms * factor
    bits = [log2(usual), log2(worst), flood, log2(room / 2)]
    assert documented(kind) == pytest.approx(bits, abs=0.051)
    assert usual * 2**40 < 2**flood
    assert worst + 2**flood < room / 2


def test_measured_noise_is_within_the_budget_at_the_largest_size():
    for kind, largest in noise(flooded=False).items():
        assert 0 < largest < 2 ** documented(kind)[0], kind


def test_all_that_is_released_is_flooded():
    for kind, largest in noise(flooded=True, rows=64).items():
        assert KINDS[kind][2] - 16 < log2(largest) < KINDS[kind][2] + 0.01, kind
