import pytest

import hanse
from hanse.jobs.vertical import algorithms, sizes
from hanse.protocols import product
from hanse.runtime import job_file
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


@pytest.mark.parametrize("table", [trees(trees=20), linear()], ids=["trees", "linear"])
def test_paillier_suggests_the_lattice_engine_for_a_long_run(table):
    def advice(rows, keys):
        job = job_file.parse(table | {"parties": {"bank": {}, "bureau": {}}}, keys)
        vectors = algorithms.for_job(job).encrypted_vectors(outputs=1)
        return " ".join(sizes.after_matching(job, rows, vectors))

    assert '"lattice"' in advice(100_000, {})
    assert (
        advice(1000, {}) == advice(100_000, LATTICE) == advice(product.LATTICE_ROWS + 1, {}) == ""
    )
