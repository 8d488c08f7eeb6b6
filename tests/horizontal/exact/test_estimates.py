"""Exact models across parties, against statsmodels, lifelines and scikit-learn on pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.linear_model import LogisticRegression
from statsmodels.api import families

import hanse
from benchmarks.exact import CASES
from tests.exact import FORMULA, dealt, exact, fit, pooled_terms, visits
from tests.support import ROOT, needs_shared_data, sheet, slow

ROWS = visits(400)


def assert_equal(table, reference, error="standard_error", within=1e-6):
    names = pooled_terms(table)
    assert sorted(names) == sorted(reference.params.index)
    np.testing.assert_allclose(table["coefficient"], reference.params[names], rtol=within)
    np.testing.assert_allclose(table[error], reference.bse[names], rtol=within)


def pooled(task, rows=ROWS, **options):
    label = exact(task)["data"]["label"]
    if task == "regression":
        return smf.ols(f"{label} ~ {FORMULA}", rows).fit(**options)
    family = families.Poisson() if task == "count" else families.Binomial()
    exposure = rows["years"] if task == "count" else None
    model = smf.glm(f"{label} ~ {FORMULA}", rows, family=family, exposure=exposure)
    return model.fit(tol=1e-13, **options)


@pytest.mark.parametrize("task", ["regression", "binary", "count"])
def test_a_table_is_that_of_statsmodels(task):
    summary, table = fit(dealt(ROWS), exact(task))
    reference = pooled(task)
    assert_equal(table, reference)
    assert_equal(table, pooled(task, cov_type="HC0"), "robust_standard_error")
    names = pooled_terms(table)
    np.testing.assert_allclose(table[["low", "high"]], reference.conf_int().loc[names], rtol=1e-5)
    np.testing.assert_allclose(table["p_value"], reference.pvalues[names], rtol=1e-4)
    assert len(summary["history"]) < 10
    assert not summary["warnings"]


def test_ratios_and_reference_levels():
    _, folder = hanse_run(exact("binary"))
    table = sheet(folder, "a", "coefficients").set_index(["column", "value"])
    assert table.loc[("ward", "east"), ["coefficient", "note"]].tolist() == [0, "reference"]
    west = table.loc["ward", "west"]
    reference = pooled("binary")
    expected = [reference.params["ward[T.west]"], *reference.conf_int().loc["ward[T.west]"]]
    ratios = west[["odds_ratio", "ratio_low", "ratio_high"]].tolist()
    assert ratios == pytest.approx(np.exp(expected), rel=1e-6)
    page = (folder / "report.html").read_text()
    assert "Odds ratios with 95% intervals" in page
    assert f"{west['odds_ratio']:#.3g}" in page


def hanse_run(table, rows=ROWS, **options):
    result = hanse.run(table, data=dealt(rows), out="run", quiet=True, **options)
    return result, result.folder


def test_the_fit_does_not_depend_on_how_the_rows_are_split():
    _, even = fit(dealt(ROWS), exact("binary"))
    _, by_outcome = fit(dealt(ROWS.sort_values(["sick", "age"]), 5), exact("binary"))
    pd.testing.assert_frame_equal(even, by_outcome, rtol=1e-9)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_errors_are_clustered_by_id(task):
    rows = ROWS.assign(person=np.arange(len(ROWS)) // 4)
    summary, table = fit(dealt(rows, 4), exact(task, id="person"))
    reference = pooled(task, rows, cov_type="cluster", cov_kwds={"groups": rows["person"]})
    assert_equal(table, reference, "robust_standard_error")
    assert "clustered by 100 ids" in " ".join(summary["fit"]["method"])


def test_a_weight_is_as_that_many_rows():
    rows = ROWS.assign(times=1 + np.arange(len(ROWS)) % 3)
    _, table = fit(dealt(rows), exact("binary", weight="times"))
    assert_equal(table, pooled("binary", rows.loc[rows.index.repeat(rows["times"])]))


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_softmax_sets_each_class_against_the_first_that_is_listed(order):
    _, table = fit(dealt(ROWS), exact("multiclass", categories={"grade": order}))
    assert set(table["reference_class"]) == {order[0]}
    rows = ROWS.assign(grade=ROWS["grade"].map(order.index))
    reference = smf.mnlogit(f"grade ~ {FORMULA}", rows).fit(disp=False, tol=1e-13)
    for at, (_, own) in enumerate(table.groupby("class")):
        names = pooled_terms(own)
        np.testing.assert_allclose(own["coefficient"], reference.params[at][names], rtol=1e-6)
        np.testing.assert_allclose(own["standard_error"], reference.bse[at][names], rtol=1e-6)


@pytest.mark.parametrize(("task", "label"), [("binary", "sick"), ("multiclass", "grade")])
def test_a_penalty_is_on_the_scale_of_scikit_learn(task, label):
    result, _ = hanse_run(exact(task) | {"model": {"kind": "linear", "l2": 20}})
    numbers = ROWS[["age", "income"]]
    inputs = pd.concat(
        [(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(ROWS["ward"])], axis=1
    )
    reference = LogisticRegression(C=1 / 20, tol=1e-10).fit(inputs, ROWS[label])
    answers = pd.DataFrame(hanse.predict(result.folder, ROWS))
    assert answers["prediction"].astype(int).tolist() == reference.predict(inputs).tolist()
    logits = reference.coef_[-1] - (reference.coef_[0] if task == "multiclass" else 0)
    ages = [one for one in result.summary["coefficients"] if one["column"] == "age"]
    assert ages[-1]["coefficient"] * ROWS["age"].std(ddof=0) == pytest.approx(logits[0], rel=1e-5)


def test_a_count_is_predicted_for_its_exposure():
    result, _ = hanse_run(exact("count"))
    answers = hanse.predict(result.folder, ROWS)
    np.testing.assert_allclose(answers["prediction"], pooled("count").fittedvalues, rtol=1e-5)


def stratified(parts, columns, **options):
    rows = pd.concat([own.assign(party=name) for name, own in parts.items()], ignore_index=True)
    inputs = pd.get_dummies(rows[[*columns, "months", "died"]], drop_first=True, dtype=float)
    inputs["party"] = rows["party"]
    precision = {"precision": 1e-12, "r_precision": 1e-16}
    fitter = CoxPHFitter(**options)
    return fitter.fit(inputs, "months", "died", strata="party", fit_options=precision), rows


def test_cox_regression_is_that_of_lifelines():
    parts = dealt(ROWS)
    assert ROWS["months"][ROWS["died"] == 1].duplicated().mean() > 0.5
    result = hanse.run(exact("survival"), data=parts, test=ROWS, out="run", quiet=True)
    table = sheet(result.folder, "a", "coefficients").dropna(subset="standard_error")
    reference, _ = stratified(parts, ["age", "income", "ward"])
    np.testing.assert_allclose(table["coefficient"], reference.params_, rtol=1e-6)
    np.testing.assert_allclose(table["standard_error"], reference.standard_errors_, rtol=1e-6)
    np.testing.assert_allclose(table["hazard_ratio"], reference.hazard_ratios_, rtol=1e-6)
    risks = hanse.predict(result.folder, ROWS)["prediction"]
    expected = concordance_index(ROWS["months"], -np.asarray(risks), ROWS["died"])
    assert result.metrics["c_index"] == pytest.approx(expected, abs=1e-4)


def test_robust_errors_of_cox_regression_are_those_of_statsmodels():
    """Without ties, that is, where its residuals follow Breslow's rule."""
    rows = ROWS.assign(months=ROWS["months"] + np.arange(len(ROWS)) / 1000)
    parts = dealt(rows)
    _, table = fit(parts, exact("survival"))
    strata = np.repeat(range(len(parts)), [len(own) for own in parts.values()])
    model = smf.phreg(f"months ~ {FORMULA}", rows, status=rows["died"], strata=strata)
    reference = model.fit()
    scores = np.nan_to_num(model.score_residuals(reference.params))
    robust = np.sqrt(np.diag(reference.cov_params() @ scores.T @ scores @ reference.cov_params()))
    expected = pd.Series(robust, model.exog_names)[pooled_terms(table)]
    np.testing.assert_allclose(table["robust_standard_error"], expected, rtol=1e-5)


def test_missing_values_are_the_mean_or_a_level_unless_complete_cases_are_asked_for():
    rows = ROWS.assign(
        age=ROWS["age"].mask(ROWS.index % 7 == 0), ward=ROWS["ward"].mask(ROWS.index % 11 == 0)
    )
    summary, table = fit(dealt(rows), exact("binary"))
    filled = rows.fillna({"age": rows["age"].mean(), "ward": "z"})
    assert_equal(table.replace("(missing)", "z"), pooled("binary", filled))
    assert "'age' counts as its column's mean" in " ".join(summary["fit"]["method"])

    summary, table = fit(dealt(rows), exact("binary"), {"model.missing": "drop"})
    assert_equal(table, pooled("binary", rows.dropna()))
    assert f"on {len(rows.dropna())} rows" in summary["fit"]["method"][0]


def test_a_column_in_vast_units_loses_no_digits():
    rows = ROWS.assign(income=ROWS["income"] + 1e9)
    _, table = fit(dealt(rows), exact("regression"))
    slopes = table[table["column"] != "(intercept)"]
    expected = pooled("regression").params[pooled_terms(slopes)]
    np.testing.assert_allclose(slopes["coefficient"], expected, rtol=1e-6)


@needs_shared_data
@pytest.mark.parametrize("name", list(map(slow, CASES)))
def test_real_data_gives_the_pooled_table(name):
    gaps = CASES[name](ROOT.parent / "shared")
    assert gaps.rounds < 15
    assert max(gaps.coefficients, gaps.errors) < 1e-6
