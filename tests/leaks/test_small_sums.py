"""Sums of two members, and published cells of a few rows."""

import numpy as np
import pytest

import hanse
from hanse.jobs.same_columns import faults
from tests.support import PAIR, clinics, job, simulate, under

STATISTICS = job(model=None, training=None, data=None)
PATH = {"graph": {"kind": "listed", "edges": [["a", "b"], ["b", "c"]]}}
SWARM = {"kind": "swarm", "data": {"label": "sick"}, "training": {"rounds": 1}}


@pytest.mark.parametrize(
    ("table", "parties", "keys"),
    [
        (job(), 2, {}),
        (job(), 2, under("paillier")),
        (job(), 2, under("threshold")),
        (job(), 4, {"training.parties_per_round": 2}),
        (STATISTICS, 2, {}),
        (SWARM, 2, {}),
        (SWARM, 3, PATH),
    ],
)
def test_a_sum_of_two_is_refused_until_the_job_asks_for_it(table, parties, keys):
    data = clinics(parties)
    for attempt in (hanse.explain, hanse.run):
        with pytest.raises(hanse.InputError, match=r"protection\.min_parties = 2"):
            attempt(table, data=data, overrides=keys)
    summary, _ = simulate(data, keys | PAIR, table)
    assert summary["status"] == "finished"
    assert summary["disclosure"]["warnings"]


@pytest.mark.parametrize(("keys", "parties"), [({}, 0), (PAIR, 2)])
def test_a_round_that_one_of_three_has_left_is_void(keys, parties, monkeypatch):
    def outage(job, party, messages):
        return lambda step: 0 if (party, step) == ("a", 2) else None

    monkeypatch.setattr(faults, "dropouts", outage)
    assert [one["parties"] for one in simulate(clinics(), keys)[0]["history"]] == [3, parties, 3, 3]


def test_three_parties_get_no_warning():
    summary, _ = simulate(clinics(), {"data.test_fraction": 0.2})
    assert summary["warnings"] == summary["disclosure"]["warnings"] == []


def test_no_published_cell_has_under_five_rows():
    data = {name: rows.assign(scar=np.nan) for name, rows in clinics().items()}
    data["a"].loc[0, ["dose", "ward", "scar"]] = 11.0, "isle", 3.25
    keys = {"data.categories.ward": ["east", "isle", "north", "west"]}

    def smallest(statistics):
        return min(min(column["counts"]) for column in statistics.values() if any(column["counts"]))

    fine = simulate(data, keys | {"protection.min_rows": 1}, STATISTICS)[0]["statistics"]
    assert (smallest(fine), fine["scar"]["mean"]) == (1, 3.25)
    statistics = simulate(data, keys, STATISTICS)[0]["statistics"]
    assert smallest(statistics) >= 5
    assert "scar" not in statistics
    assert {sum(column["counts"]) for column in statistics.values()} == {210}
