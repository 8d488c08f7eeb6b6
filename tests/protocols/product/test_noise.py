"""The budget that `docs/lattice.md` states: against arithmetic, and against a measurement."""

import re
from math import log2, sqrt

import pytest

from hanse.crypto.lattices.lattice import DENSE, NOISE_BOUND
from hanse.protocols.product import LATTICE_ROWS, dense
from hanse.protocols.product.histogram_lattice import FLOOD_BITS, RINGS
from tests.products import noise
from tests.support import ROOT

DEVIATION = sqrt(NOISE_BOUND / 2)
FRESH = 2 * DENSE.size + 1  # the terms of u e + e' s + e'', in a public-key encryption
FACTOR, TERMS = 2**dense.BITS, FRESH * LATTICE_ROWS * dense.MAX_SENDERS
WIDE = RINGS[-1]
# How many noise terms add up, the most that each is multiplied by, and the room for them.
KINDS = {
    "masked hint": (WIDE.inner.size + FRESH, 1, WIDE.outer.room),
    "sums": (LATTICE_ROWS, 1, WIDE.scale / 2),
    "dense product": (TERMS + FRESH, FACTOR, DENSE.room),
}


def documented(kind):
    """Give the docs' figures in bits: eight deviations, the worst case, and the room."""
    row = re.search(rf"(?im)^\| {kind} \|.*", (ROOT / "docs/lattice.md").read_text("utf-8"))[0]
    return [float(bits) for bits in re.findall(r"2\^([\d.]+)", row)[:3]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_budget_adds_up(kind):
    terms, factor, room = KINDS[kind]
    usual, worst = 8 * DEVIATION * sqrt(terms) * factor, NOISE_BOUND * terms * factor
    assert documented(kind) == pytest.approx([log2(usual), log2(worst), log2(room)], abs=0.051)
    assert usual * 2**40 < room


@pytest.mark.parametrize("rings", RINGS, ids=["inner", "wide"])
def test_the_flood_is_40_bits_above_the_noise_and_leaves_the_sums_exact(rings):
    assert 8 * DEVIATION * sqrt(rings.most_rows) * 2**40 < 2**FLOOD_BITS
    assert NOISE_BOUND * rings.most_rows + 2**FLOOD_BITS + 1 < rings.scale / 2


@pytest.mark.slow
def test_measured_noise_is_within_the_budget_at_the_largest_size():
    for kind, largest in noise(flooded=False).items():
        assert 0 < largest < 2 ** documented(kind)[0], kind


def test_the_sums_are_flooded_and_a_release_fills_its_room():
    wanted = {"masked hint": 59, "sums": FLOOD_BITS, "dense product": 119}
    for kind, largest in noise(flooded=True, rows=64).items():
        assert wanted[kind] - 16 < log2(largest) < wanted[kind] + 0.01, kind
