"""A person is asked about two jobs whose results, taken from each other, would be of a few."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hanse.site.approval import JobRefused, sketches, usage
from tests.approval.support import NOISY, OneSite
from tests.pictures import class_folders, pictures, save
from tests.support import patients


def _dated():
    rows = patients(200).assign(seen=pd.date_range("2024-01-01", periods=200))
    rows.loc[:2, "dose"] = np.nan
    rows.loc[5, "age"] = 97
    return rows


def _from(day):
    return {"data.test_from": {"column": "seen", "date": day}}


IGNORED = {"data.ignore": ["seen"]}


@pytest.mark.parametrize(
    ("first", "second", "gap"),
    [
        (_from("2024-06-01"), _from("2024-06-02"), 1),
        (_from("2024-06-01"), _from("2024-06-05") | {"data.features": ["age"]}, 4),
        (IGNORED, IGNORED | {"data.test_fraction": 0.01}, 2),
        (IGNORED, IGNORED | {"model.missing": "drop"}, 3),
        (IGNORED, IGNORED | {"data.missing": {"age": [97]}}, 1),
        (_from("2024-06-01"), _from("2024-05-01"), None),
        (IGNORED, IGNORED | {"data.test_fraction": 0.2, "model.l2": 3}, None),
        (IGNORED, {"data.features": ["age"]}, None),
    ],
)
def test_settings_that_pick_out_a_few_rows_are_noticed(first, second, gap):
    site = OneSite(rows=_dated(), approve="auto")
    assert site.consider(first).status == "approved"
    verdict = site.consider(second)
    assert not site.last.problems
    assert verdict.status == ("waiting" if gap else "approved")
    if gap:
        assert f"job job-1 by about {gap}." in verdict.reasons[0]
        assert verdict.told == ""


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[1:].sample(frac=1, random_state=0)[rows.columns[::-1]],
        lambda rows: rows.assign(age=[55, *rows["age"][1:]]),
        lambda rows: rows[:-2].assign(height=1.5 + rows["age"] / 100),
    ],
)
def test_a_file_that_has_changed_by_a_few_rows_is_asked_about_once(change):
    site = OneSite(approve="auto")
    site.consider()
    change(patients(200)).to_csv("heart.csv", index=False)
    assert site.consider().status == "waiting"
    site.approve()
    assert site.consider({"model.l2": 1}).status == "approved"


def test_a_change_between_approval_and_start_is_noticed():
    site = OneSite(approve="auto")
    site.consider()
    site.consider()
    patients(200)[1:].to_csv("heart.csv", index=False)
    with pytest.raises(JobRefused, match="Submit it again"):
        site.admit()


def test_another_name_for_nearly_the_same_rows_is_noticed():
    patients(200)[3:].to_csv("fewer.csv", index=False)
    local = {"datasets": {name: {"data": f"{name}.csv"} for name in ("heart", "fewer")}}
    site = OneSite(local=local, approve="auto")
    site.consider()
    assert "by about 3." in site.consider({"parties.a.dataset": "fewer"}).reasons[0]


def test_members_that_differ_by_a_few_are_noticed():
    site = OneSite(approve="auto")
    site.consider(members="abcdef")
    assert "only in 'f'" in site.consider().reasons[0]
    assert "only in 'c'" in site.consider({"parties.c.dataset": "x"}, members="abcdef").reasons[0]
    assert site.consider(members="abc").status == "approved"


def test_of_two_waiting_jobs_the_second_is_shown_as_close_once_the_first_is_approved():
    site = OneSite()
    site.consider()
    site.consider(members="abcd")
    site.approve()
    assert "job job-2 only in 'e'" in site.approvals.case("job-1").verdict.reasons[0]


def test_a_range_does_not_cover_a_few_rows():
    site = OneSite()
    site.consider({"data.test_fraction": 0.2})
    site.approve(**{"data.test_fraction": [0, 0.5]})
    assert site.consider({"data.test_fraction": 0}).status == "approved"
    assert site.consider({"data.test_fraction": 0.01}).status == "waiting"


def test_under_a_budget_noise_takes_the_place_of_a_person():
    site = OneSite(approve="auto", epsilon=8)
    site.consider(NOISY)
    assert site.consider(NOISY, members="abcd").status == "approved"


@pytest.mark.parametrize("seed", range(5))
def test_a_sketch_never_overstates_a_difference_and_never_misses_one(seed):
    random = np.random.default_rng(seed)
    hashes = random.integers(0, 2**64, 50_000, np.uint64)
    for gap in 1, 2, 10, 100, 5000:
        removed = int(random.integers(gap + 1))
        one, other = hashes[removed:], random.permutation(hashes[: len(hashes) - gap + removed])
        found = sketches.distance(usage.sketch(one), usage.sketch(other))
        assert 0.8 * min(gap, 1000) <= found <= gap


def test_a_folder_of_images_is_reviewed_and_compared_like_any_rows():
    class_folders(Path("photos"))
    site = OneSite(local={"datasets": {"heart": {"data": "photos"}}}, approve="auto")
    table = {"data": {"task": "multiclass", "image_size": 8}, "model": {"kind": "linear"}}
    assert site.consider(table=table).status == "approved"
    first = min(Path("photos").rglob("*.png"))
    save(first, pictures(1, seed=5)[0][0])
    assert "rows differ from those of job job-1" in site.consider(table=table).reasons[0]
