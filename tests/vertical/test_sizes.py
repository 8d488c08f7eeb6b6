import pytest

import hanse
from hanse.jobs.vertical import sizes
from hanse.protocols import product, shares
from tests.support import LATTICE, Transcript, lenders, linear, simulate, trees


@pytest.mark.parametrize(
    ("limit", "most", "said"),
    [
        ("LATTICE_ROWS", 290, "room for 290 training rows, and the parties have 291"),
        ("LATTICE_BINS", 20, "limit is 20. Lower model.bins"),
    ],
)
def test_a_table_too_large_for_the_lattice_is_refused_before_any_hint(
    monkeypatch, limit, most, said
):
    monkeypatch.setattr(product, limit, most)
    with pytest.raises(hanse.InputError, match=said):
        simulate(lenders(), LATTICE, trees(), tap=(transcript := Transcript()))
    assert not transcript.of("Hint")


@pytest.mark.parametrize(
    ("home", "limit", "most", "table", "said"),
    [
        (shares, "MOST_ROWS", 290, trees(), "on shares has room for 290 training rows"),
        (product, "LATTICE_BINS", 20, trees(), "limit on shares is 20. Lower model.bins"),
        (sizes, "MOST_CELLS", 5000, trees(), "the limit for model.depth is 2"),
        (sizes, "MOST_MARGINS", 800, trees("multiclass"), "limit is 800 rows times outputs"),
        (sizes, "MOST_WEIGHTS", 17, linear("multiclass"), "18 weights.*limit on shares is 17"),
        (sizes, "MOST_INPUTS", 2000, linear(), "9 inputs.*limit on shares is 6"),
    ],
)
def test_a_table_too_large_for_shares_is_refused_before_any_step(
    monkeypatch, home, limit, most, table, said
):
    monkeypatch.setattr(home, limit, most)
    with pytest.raises(hanse.InputError, match=said):
        simulate(lenders(), {}, table, tap=(transcript := Transcript()))
    assert not transcript.of("Hint") + transcript.of("Padded")
