import pytest

import hanse
from hanse.auditing.cells import differencing
from hanse.jobs.horizontal.algorithms.cells.counting import CellCounter
from hanse.protocols.secure_aggregation.counting.hidden_counts import Blinding, prime
from tests.support import clinics, job, slow

STATISTICS = job(model=None, training=None, data={"features": ["dose", "ward"]})
SURVIVAL = {"data": {"task": "survival", "label": "sick", "time": "age"}, "statistics.by": "ward"}


def audited(keys):
    result = hanse.audit(STATISTICS, data=clinics(), overrides=keys, quiet=True)
    return result.summary["attacks"]["small_cells"]


@pytest.mark.parametrize("keys", [{}, slow({"statistics.by": "sick"}), slow(SURVIVAL)])
def test_small_cells_are_read_only_with_no_protection(keys):
    attack = audited(keys)
    assert not attack["leak"]
    assert attack["unprotected"]["leak"]
    assert attack["unprotected"]["accuracy"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["opens what it tries", "has no blinding"])
def test_the_attack_finds_a_protocol_that_is_at_fault(fault, monkeypatch):
    def opening(counter, questions):
        return [bool((counter.open(cells) < 5).any()) for cells in questions]

    if fault == "opens what it tries":
        monkeypatch.setattr(CellCounter, "has_short", opening)
    else:
        monkeypatch.setattr(Blinding, "_blinded", lambda self, shares, _: shares % prime(3))
    assert audited({})["leak"]


def test_a_cell_is_found_as_all_rows_less_two_groups():
    groups = [frozenset({(stratum, 0, 1)}) for stratum in range(3)]
    counts = {groups[0]: 40, groups[1]: 30, frozenset().union(*groups): 72}
    assert differencing.small_cells(counts, 5) == {groups[2]: 2}
