"""The audit's attacks on the sums of an exact fit."""

import numpy as np
import pytest

import hanse
from tests.exact import dealt, exact, visits
from tests.support import CLEAR, slow


def audited(rows, table, keys, *attacks):
    keys = keys | CLEAR  # Masks do not change a sum, and the audit then runs only once.
    found = hanse.audit(table, data=dealt(rows), overrides=keys, attacks=attacks, quiet=True)
    return found.summary


@pytest.mark.parametrize(("keys", "recovered"), [({}, 0), ({"protection.min_rows": 1}, 3)])
def test_rows_that_a_column_marks_out_are_read_only_if_the_job_allows_the_term(keys, recovered):
    rows = visits(240).assign(rare=np.isin(np.arange(240), [7, 90, 200])).astype({"rare": int})
    table = exact("binary", features=["age", "income", "ward", "rare"])
    attack = audited(rows, table, keys, "marked_rows")["attacks"]["marked_rows"]
    assert (attack["recovered"], attack["leak"]) == (recovered, bool(recovered))


@pytest.mark.parametrize(("rows", "columns", "is_solved"), [(160, 12, True), slow(4000, 0, False)])
def test_a_list_of_people_is_solved_unless_the_rows_outnumber_the_sums(rows, columns, is_solved):
    more = {f"x{n}": np.random.default_rng(n).normal(size=rows) for n in range(columns)}
    table = exact("binary", features=["age", "income", "ward", *more])
    summary = audited(visits(rows).assign(**more), table, {}, "sums")
    alone, listed = summary["attacks"]["sums"]["findings"]
    assert listed["auc"] > 0.99 if is_solved else listed["auc"] < 0.65
    assert alone["auc"] < 0.7
    assert "can solve the sums for who those are" in " ".join(summary["disclosure"]["limits"])


@pytest.mark.parametrize("task", ["multiclass", slow("regression"), slow("count"), "survival"])
def test_every_attack_runs_or_says_why_not(task):
    summary = audited(visits(160), exact(task), {})
    assert "sums" in summary["attacks"]
    assert ("membership" in summary["attacks"]) == (task in ("multiclass", "regression"))
    assert "first_layer" in summary["not_run"]
