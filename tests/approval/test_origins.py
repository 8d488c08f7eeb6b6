"""The same rows draw on one privacy budget, under whatever names they are registered."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from hanse.core import settings
from hanse.machine import Local
from hanse.site import wording
from hanse.site.approval import Approvals, JobRefused, origins
from hanse.site.approval.review import Cost
from tests.approval.support import NOISY, OneSite
from tests.support import ROOT, patients

CARDIO = {"parties.a.dataset": "cardio"}


def _spent():
    """Give a site that has spent 3 of the 4 that its data set `heart` has."""
    site = OneSite(approve="auto", epsilon=4)
    site.consider(NOISY)
    site.admit()
    return site


def _register(site, **files):
    datasets = {name: {"data": file} for name, file in files.items()}
    site.configure({"datasets": datasets}, approve="auto", epsilon=4)


def _updated():
    patients(300, 7).to_csv("heart.csv", index=False)
    return "./heart.csv"


def _linked():
    Path("link.csv").symlink_to(_updated())
    return "link.csv"


def _moved():
    return str(Path("heart.csv").rename("moved.csv"))


def _exported_again():
    rows = pd.read_csv("heart.csv")
    pd.concat([rows[10:], patients(10, 7)]).sample(frac=1, random_state=0).to_parquet("new.parquet")
    return "new.parquet"


@pytest.mark.parametrize("source", [_updated, _linked, _moved, _exported_again])
def test_a_new_name_for_the_same_rows_has_no_new_budget(source):
    site = _spent()
    _register(site, cardio=source())
    verdict = site.consider(NOISY | CARDIO)
    assert "too little of it is left" in verdict.told
    assert "heart" not in verdict.told
    assert "same source as 'heart'" in verdict.reasons[1]
    assert site.consider({"privacy.epsilon": 1} | CARDIO).status == "approved"
    site.admit()
    (budget,) = site.approvals.budgets()
    assert (budget.dataset, budget.spent.epsilon, budget.shared_with) == ("cardio", 4, ["heart"])
    assert "cardio (also heart)" in wording.budgets([budget])


def test_other_rows_have_their_own_budget():
    site = _spent()
    patients(200, 7).to_csv("other.csv", index=False)
    _register(site, heart="heart.csv", cardio="other.csv")
    assert site.consider(NOISY | CARDIO).status == "approved"


def test_a_budget_follows_a_new_file_and_then_a_new_name():
    site = _spent()
    patients(200, 7).to_csv("2025.csv", index=False)
    _register(site, heart="2025.csv")
    site.consider({"privacy.epsilon": 0.5})
    site.admit()
    _register(site, cardio="2025.csv")
    assert site.consider({"privacy.epsilon": 1} | CARDIO).status == "rejected"


def test_a_copy_with_no_limit_is_held_to_that_of_the_original_before_any_job():
    site = OneSite()
    shutil.copy("heart.csv", "copy.csv")
    datasets = {"heart": {"data": "heart.csv", "epsilon": 4}, "cardio": {"data": "copy.csv"}}
    site.configure({"datasets": datasets}, approve="auto")
    assert "noise must cover" in site.consider(CARDIO).told
    assert site.consider(NOISY | CARDIO).status == "approved"
    assert site.consider(NOISY).status == "rejected"
    assert [one.limit.epsilon for one in site.approvals.budgets()] == [4]


def test_a_name_that_is_pointed_at_spent_rows_after_its_approval_cannot_start():
    site = _spent()
    patients(200, 7).to_csv("other.csv", index=False)
    _register(site, cardio="other.csv")
    site.consider(NOISY | CARDIO)
    _register(site, cardio="heart.csv")
    with pytest.raises(JobRefused, match="too little"):
        site.admit()


def test_a_slip_that_no_job_has_started_with_leaves_no_link():
    site = _spent()
    _register(site, heart="heart.csv", cardio="heart.csv")
    site.consider({"privacy.epsilon": 1} | CARDIO)
    site.approvals.withdraw(site.last.request.id)
    patients(200, 7).to_csv("other.csv", index=False)
    _register(site, heart="heart.csv", cardio="other.csv")
    assert site.consider(NOISY | CARDIO).status == "approved"


SERVER = "postgresql://ada:secret@127.0.0.1/ward"


@pytest.mark.parametrize(
    ("one", "other", "is_shared"),
    [
        ({"table": "heart"}, {"table": "lung"}, False),
        ({"table": "heart"}, {"table": "public.Heart"}, True),
        ({"table": "heart"}, {"query": "select * from heart where age > 60"}, True),
        ({}, {"data": "postgres://bob@127.0.0.1:5432/ward?sslmode=require"}, True),
        ({}, {"data": "postgresql://ada:secret@127.0.0.1/billing"}, False),
        ({"data": "a.xlsx", "sheet": "2024"}, {"data": "a.xlsx", "sheet": "2025"}, False),
        ({"data": "a.xlsx", "sheet": "2024"}, {"data": "a.xlsx", "sheet": 1}, True),
        ({"data": "a.db"}, {"data": "sqlite:///a.db"}, True),
        ({"data": "a.csv"}, {"data": "b.csv", "test": "a.csv"}, True),
    ],
)
def test_tables_and_sheets_are_apart_unless_one_name_could_read_the_others(one, other, is_shared):
    datasets = {"one": {"data": SERVER} | one, "other": {"data": SERVER} | other}
    found = list(origins.registered(settings.parse({"datasets": datasets}, Local), Path()))
    assert ("other" in origins.linked("one", found)) == is_shared
    assert "secret" not in str(found)


def test_a_stored_budget_follows_a_copy_of_its_file():
    shutil.copytree(ROOT / "tests/stored/site-2", "stored")
    local = settings.parse({"datasets": {"cardio": {"data": "heart.csv"}}}, Local)
    (budget,) = Approvals(Path("stored"), local, Path("stored")).budgets()
    assert (budget.spent, budget.shared_with) == (Cost(3, 1e-5), ["heart"])


def test_jobs_from_before_origins_were_kept_are_found_by_their_rows():
    site = _spent()
    with closing(sqlite3.connect("site/approvals.sqlite")) as database:
        database.executescript("DROP TABLE origins; PRAGMA user_version = 1")
    _register(site, cardio="heart.csv")
    assert site.consider(NOISY | CARDIO).status == "rejected"
