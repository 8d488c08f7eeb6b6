from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

import hanse
from hanse.jobs.horizontal.algorithms.table_one import comparisons
from tests.federation import Federation
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    sheet,
    simulate,
    slow,
    under,
)

TABLE = job(model=None, training=None, data=None, statistics={"by": "sick"})
QUARTILES = ["lower_quartile", "median", "upper_quartile"]


def split(pooled):
    return {"a": pooled[:40], "b": pooled[40:150], "c": pooled[150:]}


def table_of(pooled, keys=None):
    summary, folder = simulate(split(pooled), CLEAR | (keys or {}), TABLE)
    table = pd.read_csv(folder / "a/table1.csv", dtype={"level": str, "group": str})
    return summary, table.fillna({"level": ""}).set_index(["column", "level", "group"]).sort_index()


@pytest.mark.parametrize("keys", [{}, slow(under("paillier"))])
def test_the_table_is_that_of_the_pooled_rows_and_its_messages_are_disclosed(keys):
    pooled = patients(400).assign(income=np.random.default_rng(0).lognormal(10, 2, 400))
    pooled.loc[::9, ["dose", "ward"]] = None
    transcript = Transcript()
    summary, folder = simulate(split(pooled), keys, TABLE, tap=transcript)
    assert (
        len({Path(folder, one, "table1.csv").read_text() for one in ("a", "c", "coordinator")}) == 1
    )
    table = sheet(folder, "b", "table1").fillna({"level": ""})
    table = table.set_index(["column", "level", "group"]).sort_index()

    groups = dict(list(pooled.groupby("sick")))
    for group, rows in {"(all)": pooled, **groups}.items():
        assert table.loc["sick", "", group]["count"] == len(rows)
        for name in ("age", "dose", "income"):
            own, values = table.loc[name, "", group], rows[name].dropna()
            expected = [len(values), values.mean(), values.std()]
            assert own[["count", "mean", "deviation"]].tolist() == pytest.approx(expected, rel=1e-8)
            quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf")
            assert own[QUARTILES].tolist() == [float(f"{one:.3g}") for one in quartiles]
        for name in ("dose", "ward"):
            missing = table.loc[name, "(missing)", group]["percent"]
            assert missing == pytest.approx(100 * rows[name].isna().mean())
        for level, count in rows.ward.value_counts().items():
            own = table.loc["ward", level, group][["count", "percent"]].tolist()
            assert own == pytest.approx([count, 100 * count / rows.ward.count()])

    no, yes = (rows.dose.dropna() for rows in groups.values())
    dose = table.loc["dose", "", "yes"]
    assert dose["p_value"] == pytest.approx(stats.ttest_ind(no, yes, equal_var=False).pvalue)
    difference = abs(no.mean() - yes.mean()) / np.sqrt((no.var() + yes.var()) / 2)
    assert dose["standardised_difference"] == pytest.approx(difference)
    crossed = stats.chi2_contingency(pd.crosstab(pooled.ward, pooled.sick), correction=False)
    assert table.loc["ward", "east", "no"]["p_value"] == pytest.approx(crossed.pvalue)

    for view, hub in zip(summary["disclosure"]["views"], (True, False), strict=True):
        received = {fields["type"] for _, to, fields in transcript if (to == "coordinator") == hub}
        disclosed = {message for fact in view["learns"] for message in fact["messages"]}
        assert received <= disclosed <= received | {"BreakOff"}
    assert hanse.verify(folder)


def test_more_groups_are_compared_by_welchs_anova_without_the_rows_that_have_none():
    pooled = patients(400).assign(arm=np.arange(400) % 3 + 1.0, huge=lambda rows: rows.age + 1e9)
    pooled.loc[:29, "arm"] = np.nan
    _, table = table_of(pooled, {"statistics.by": "arm", "data.features": ["huge"]})
    assert table.loc["arm"]["count"].tolist() == [400, 30, 124, 123, 123]
    arms = [rows.age for _, rows in pooled.groupby("arm")]
    assert table.loc["huge", "", "2"]["p_value"] == pytest.approx(anova_oneway(arms).pvalue, 1e-5)
    assert table.loc["huge", "", "2"]["median"] == pytest.approx(1e9 + arms[1].median(), abs=5)


def test_the_difference_in_categories_is_that_of_yang_and_dalton():
    counts = np.array([[30, 10], [20, 25], [0, 15], [9, 40]])
    one, other = (counts / counts.sum(axis=0)).T[:, 1:]
    covariance = sum(np.diag(shares) - np.outer(shares, shares) for shares in (one, other)) / 2
    expected = np.sqrt((one - other) @ np.linalg.solve(covariance, one - other))
    assert comparisons.of_categories(counts).standardised_difference == pytest.approx(expected)
    thin = comparisons.of_categories(np.array([[0, 6], [40, 30]]))
    assert thin.p_value == pytest.approx(stats.fisher_exact([[0, 6], [40, 30]]).pvalue)


def test_no_figure_describes_a_few_rows_by_difference_either():
    pooled = patients(400).assign(flag=0, cost=0.0, scar=np.nan, arm=["x", "y", "z", "z"] * 100)
    sick = pooled.index[(pooled.sick == "yes") & (pooled.index > 150)]
    well = pooled.index[pooled.sick == "no"]
    pooled.loc[[*sick[:2], *well[:30]], ["flag", "ward"]] = 1, "isle"
    pooled.loc[[*sick[:2], *well[:30]], "cost"] = np.arange(32) + 100.0
    pooled.loc[[*sick[:3], *well[:30]], "scar"] = np.arange(33) + 0.5
    pooled.loc[sick[0], "age"] = np.nan
    keys = {"data.categories.ward": ["east", "isle", "north", "west"]}

    _, fine = table_of(pooled, keys | {"protection.min_rows": 1})
    assert sorted(fine["count"][fine["count"].between(1, 4)]) == [1, 1, 2, 2, 3]
    assert fine.loc["cost", "", "yes"]["mean"] == pytest.approx(201 / (pooled.sick == "yes").sum())

    summary, table = table_of(pooled, keys)
    assert not table["count"].between(1, 4).any()
    by_group = table.drop("(all)", level="group")
    assert by_group.loc["ward"]["count"].sum() == 400
    assert sum(" or " in level for level in table.loc["ward"].index.unique("level")) == 1
    assert by_group.loc[["flag", "scar", "age"], "count"].isna().all()
    assert by_group.loc[["cost", "scar"], "mean"].isna().all()
    assert table.loc["flag", "1", "(all)"]["count"] == 32
    means = pooled.groupby("sick").age.mean()
    assert by_group.loc["age", ""]["mean"].tolist() == means.round(1).tolist()
    withheld = [one["name"] for one in summary["table1"]["columns"] if one.get("withheld")]
    assert withheld == ["cost", "flag", "scar"]


def test_a_few_rows_with_no_group_join_the_smallest():
    pooled = patients(400)[["age"]].assign(arm=["x"] + ["y", "z", "z"] * 133)
    pooled.loc[[0, 200], "arm"] = None
    summary, _ = table_of(pooled, {"statistics.by": "arm"})
    assert dict(summary["table1"]["groups"]) == {"z": 265, "y or (missing)": 135}
    assert "pools values" in summary["table1"]["cautions"][0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"privacy.epsilon": 3}, r"\[privacy\] cannot cover Table 1"),
        ({"data.weight": "dose"}, "Each row counts once"),
        ({"model.kind": "linear"}, "for a job with no model"),
        ({"data.ignore": ["Sick"]}, "which the job ignores"),
        ({"statistics.by": "ill"}, "has no column 'ill'"),
        ({"statistics.by": "dose"}, "most of whose values are rare"),
        ({"protection.min_rows": 110, "data.categories.sick": ["no", "yes"]}, "needs two groups"),
    ],
)
def test_what_cannot_be_tabled_is_refused(keys, said):
    with pytest.raises(hanse.InputError, match=said):
        simulate(clinics(), CLEAR | keys, TABLE)


@pytest.mark.slow
def test_a_run_that_is_cut_off_in_its_search_begins_again():
    with pytest.raises(hanse.RunError, match="the power failed"):
        simulate(clinics(), table=TABLE, out="run", tap=crash_at(8, "Compare"))
    simulate(clinics(), table=TABLE, out="run", resume=True)
    _, unbroken = simulate(clinics(), CLEAR, TABLE)
    assert Path("run/b/table1.csv").read_text() == (unbroken / "b/table1.csv").read_text()
    assert hanse.verify("run")


@pytest.mark.slow
def test_the_table_is_the_same_over_the_network_and_names_stay_text():
    data = {name: rows.rename(columns={"age": "=<b>"}) for name, rows in clinics().items()}
    table = TABLE | {"data": {}}
    simulated = hanse.run(table, data=data, out="simulated", quiet=True)
    Federation(table, data).together()
    written = Path("simulated/a/table1.csv").read_text()
    assert Path("c/c/table1.csv").read_text() == written
    assert "\n'=<b>," in written
    assert "=&lt;b&gt;, mean (SD)" in Path("simulated/report.html").read_text()
    assert "=<b>, median" in str(simulated)


def test_missing_values_that_join_a_category_are_not_tested_as_if_they_were_it():
    pooled = patients(600).assign(smoker=np.where(np.arange(600) % 5, "no", "yes"))
    for outcome, missing in ("no", 2), ("yes", 100):
        pooled.loc[pooled.index[pooled.sick == outcome][:missing], "smoker"] = None
    _, table = table_of(pooled)
    assert "yes or (missing)" in table.loc["smoker"].index
    assert table.loc["smoker", "p_value"].isna().all()
    assert table.loc["ward", "p_value"].notna().any()


def test_the_table_has_the_order_of_the_jobs_features():
    _, folder = simulate(split(patients(300)), CLEAR | {"data.features": ["Ward", "age"]}, TABLE)
    assert list(sheet(folder, "a", "table1")["column"].unique())[-2:] == ["ward", "age"]
