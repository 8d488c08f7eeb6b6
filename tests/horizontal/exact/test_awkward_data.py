"""Exact models of data that has no plain optimum, or too few rows to hide behind its sums."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.datasets import load_breast_cancer

import hanse
from hanse import InputError
from tests.exact import FORMULA, dealt, exact, fit, pooled_terms, visits
from tests.support import CLEAR, sheet, simulate

ROWS = visits(300)


def with_column(task, name):
    return exact(task, features=["age", "income", "ward", name])


def notes(folder):
    table = sheet(folder, "a", "coefficients").dropna(subset="note").fillna("")
    return dict(zip(table["column"] + table["value"].astype(str), table["note"], strict=True))


def test_a_collinear_column_is_named_and_the_rest_is_as_without_it():
    rows = ROWS.assign(year_of_birth=2020 - ROWS["age"])
    summary, folder = simulate(dealt(rows), None, with_column("binary", "year_of_birth"))
    assert notes(folder)["year_of_birth"] == "left out: collinear with 'age'"
    assert "determine them: 'year_of_birth'" in " ".join(summary["warnings"])
    table = sheet(folder, "a", "coefficients").dropna(subset="standard_error")
    _, without = fit(dealt(ROWS), exact("binary"))
    for key in "coefficient", "standard_error":
        np.testing.assert_allclose(table[key], without[key], rtol=1e-7)


@pytest.mark.parametrize("task", ["binary", "multiclass", "count", "survival"])
def test_only_the_terms_that_separate_get_a_penalty(task):
    label = exact(task)["data"]["label"]
    rows = ROWS.assign(immune=((ROWS[label] == 0) & (ROWS.index % 3 == 0)).astype(int))
    summary, table = fit(dealt(rows), with_column(task, "immune"))
    assert set(table.dropna(subset="note")["column"]) == {"immune"}
    assert table["coefficient"].abs().max() < 15
    assert "separated by 'immune'" in " ".join(summary["warnings"])
    assert "had not converged" not in " ".join(summary["warnings"])


def test_classes_that_separate_wholly_give_a_finite_model():
    rows = ROWS.assign(sick=(ROWS["age"] > 50).astype(int))
    summary, table = fit(dealt(rows), exact("binary"))
    assert "separated by 'age'" in " ".join(summary["warnings"])
    assert table.set_index("column")["odds_ratio"]["age"] < 2
    assert summary["metrics"]["auc"] > 0.999


def test_many_columns_that_separate_only_together_all_get_the_penalty():
    rows = load_breast_cancer(as_frame=True).frame[::2]
    table = exact("binary") | {"data": {"label": "target"}}
    summary, found = fit(dealt(rows), table, CLEAR)
    _, penalised = fit(dealt(rows), table, CLEAR | {"model.l2": 1})
    np.testing.assert_allclose(found["coefficient"], penalised["coefficient"], rtol=1e-6)
    assert "separate wholly" in summary["fit"]["method"][0]


def test_a_strong_effect_is_not_taken_for_separation():
    noise = np.random.default_rng(1).logistic(size=len(ROWS))
    rows = ROWS.assign(sick=(ROWS["age"] - 50 + 1.5 * noise > 0).astype(int))
    summary, table = fit(dealt(rows), exact("binary"))
    reference = smf.logit(f"sick ~ {FORMULA}", rows).fit(disp=False, tol=1e-13)
    expected = reference.params[pooled_terms(table)]
    np.testing.assert_allclose(table["coefficient"], expected, rtol=1e-6)
    assert not summary["warnings"]


def test_a_perfect_fit_has_no_error():
    _, table = fit(dealt(ROWS.assign(cost=3 * ROWS["age"] + 7)), exact("regression"))
    assert table["coefficient"].tolist() == pytest.approx([7, 3, 0, 0, 0], abs=1e-5)
    assert table["standard_error"].max() < 1e-5


def test_a_column_that_is_one_value_at_each_party_has_no_hazard_ratio():
    parts = {name: rows.assign(beds=ord(name)) for name, rows in dealt(ROWS).items()}
    _, folder = simulate(parts, None, with_column("survival", "beds"))
    assert notes(folder)["beds"] == "left out: never varies within a party"


@pytest.mark.parametrize(
    ("marked", "keys", "is_kept"),
    [(9, {}, False), (10, {}, True), (30, {"data.id": "person"}, False)],
)
@pytest.mark.parametrize("blanks", [0, 150])
def test_a_column_that_marks_out_few_people_stays_out_of_the_sums(marked, keys, is_kept, blanks):
    rare = pd.Series(ROWS.index < marked, dtype=float).mask(ROWS.index >= len(ROWS) - blanks)
    rows = ROWS.assign(rare=rare, person=ROWS.index // 5)
    summary, folder = simulate(dealt(rows), keys | CLEAR, with_column("binary", "rare"))
    assert ("Under 10 people set 'rare' apart" in " ".join(summary["warnings"])) != is_kept
    assert ("too few rows differ" in notes(folder).get("rare", "")) != is_kept


def test_levels_that_are_nested_in_others_are_found_among_many_rows():
    rows = visits(6000)
    county = rows["ward"] + np.where(rows.index % 150 == 0, " hills", " plain")
    _, table = fit(dealt(rows.assign(county=county)), with_column("binary", "county"), CLEAR)
    assert len(table) == 3 + 5
    assert table["standard_error"].between(1e-7, 5).all()


def test_a_rare_and_a_common_term_that_both_separate_leave_the_rest_alone():
    rows = visits(3000)
    well = rows.index[rows["sick"] == 0]
    rows = rows.assign(many=rows.index.isin(well[:900]) * 1, few=rows.index.isin(well[-10:]) * 1)
    _, table = fit(dealt(rows), exact("binary", features=["age", "many", "few"]), CLEAR)
    assert set(table.dropna(subset="note")["column"]) == {"many", "few"}


def test_a_shift_between_parties_leaves_a_hazard_ratio_as_it_is():
    shifted = {
        name: rows.assign(age=rows["age"] + 3000 * at)
        for at, (name, rows) in enumerate(dealt(ROWS).items())
    }
    tables = [
        fit(parts, exact("survival", as_given=True), CLEAR)[1] for parts in (shifted, dealt(ROWS))
    ]
    np.testing.assert_allclose(tables[0]["coefficient"], tables[1]["coefficient"], rtol=1e-6)


def test_complete_cases_say_how_many_rows_are_lost_and_to_which_level():
    table = exact("binary", categories={"ward": ["west", "east"]})
    summary, _ = simulate(dealt(ROWS), {"model.missing": "drop"} | CLEAR, table)
    lost = (ROWS["ward"][:100] == "north").sum()
    assert f"{lost} of the 100 training rows" in " ".join(summary["warnings"])
    assert "does not list 'north'" in " ".join(summary["warnings"])


def test_under_three_rows_a_coefficient_are_refused_until_the_job_allows_it():
    wide = ROWS[:36].assign(**{f"x{n}": np.sin(np.arange(36) * (n + 1)) for n in range(12)})
    table = exact("regression", features=["age", *(f"x{n}" for n in range(12))])
    with pytest.raises(InputError, match=r"14 coefficients for 36 rows.*per_coefficient = 2\.5"):
        simulate(dealt(wide), None, table)
    summary, lines = fit(dealt(wide), table, {"model.rows_per_coefficient": 2.5})
    assert len(lines) == 14
    assert "can spell out whole rows" in " ".join(summary["disclosure"]["warnings"])


def test_too_few_rounds_are_named():
    summary, _ = fit(dealt(ROWS), exact("count"), {"training.rounds": 2})
    assert "had not converged after 2 rounds" in " ".join(summary["warnings"])


@pytest.mark.parametrize(
    ("task", "cells", "message"),
    [
        ("count", {"calls": -1}, "'calls'"),
        ("count", {"calls": 0.5}, "'calls' is a count"),
        ("count", {"years": 0}, "'years'"),
        ("survival", {"months": -3}, "'months'"),
        ("survival", {"months": np.nan}, "'months'"),
    ],
)
def test_an_impossible_outcome_is_refused_by_its_column(task, cells, message):
    rows = ROWS.astype({"calls": float})
    rows.loc[5, list(cells)] = list(cells.values())
    with pytest.raises(InputError, match=message):
        simulate(dealt(rows), None, exact(task))


def test_survival_with_no_event_is_refused():
    with pytest.raises(InputError, match="'died'"):
        simulate(dealt(ROWS.assign(died=0)), None, exact("survival"))


def test_counts_that_vary_too_much_point_to_the_robust_errors():
    rows = ROWS.assign(calls=ROWS["calls"] * 10)
    summary, _ = fit(dealt(rows), exact("count"))
    assert "vary far more than Poisson" in " ".join(summary["warnings"])


def test_a_ratio_is_shown_for_a_difference_that_its_column_can_have():
    rows = ROWS.assign(age=ROWS["age"] / 10_000)
    result = hanse.run(exact("binary"), data=dealt(rows), quiet=True)
    _, in_years = fit(dealt(ROWS), exact("binary"))
    of_a_decade = in_years.set_index("column")["odds_ratio"]["age"] ** 10
    page = " ".join(re.sub("<[^>]+>", " ", (result.folder / "report.html").read_text()).split())
    assert re.search(rf"age, per 0.001 \S+ \S+ {of_a_decade:.3g} ", page)
