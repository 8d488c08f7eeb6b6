from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

import hanse
from tests.federation import Federation
from tests.support import CLEAR, ROOT, Transcript, needs_shared_data, sheet, simulate

CURVES = {
    "kind": "horizontal",
    "data": {"task": "survival", "label": "died", "time": "days"},
    "statistics": {"by": "arm"},
}


def trial(rows, arms=2, dropping=0.5):
    """Follow-up stops at 6, and some rows leave before that."""
    random = np.random.default_rng(0)
    arm = np.arange(rows) % arms
    death = random.exponential(6 + arm)
    leaving = np.minimum(random.exponential(6 / dropping, rows), 6)
    died = (death <= leaving).astype(int)
    return pd.DataFrame({"arm": arm, "days": np.minimum(death, leaving), "died": died, "x": death})


def split(pooled):
    return {"a": pooled[:40], "b": pooled[40:150], "c": pooled[150:]}


def held_against_lifelines(pooled, curves, by="arm"):
    """Give each point with an end beside lifelines' estimate, and the rows truly at risk."""
    parts = []
    for group, curve in curves.dropna().groupby("group"):
        rows = pooled if group == "(all)" else pooled[pooled[by] == group]
        fitted = KaplanMeierFitter().fit(rows.days, rows.died)
        expected = fitted.survival_function_.join(fitted.confidence_interval_).asof(
            curve.time.values
        )
        curve[["true_survival", "true_lower", "true_upper"]] = expected.to_numpy()
        left = [(rows.days > start).sum() if start else len(rows) for start in curve.start]
        so_far = [rows.died[rows.days <= time].sum() for time in curve.time]
        assert curve.events.cumsum().tolist() == so_far
        parts.append(curve.assign(true_at_risk=left))
    return pd.concat(parts)


def test_on_times_with_enough_events_each_the_curves_and_the_test_are_lifelines():
    pooled = trial(1500, arms=3).assign(days=lambda rows: np.ceil(rows.days))
    transcript = Transcript()
    summary, folder = simulate(split(pooled), table=CURVES, tap=transcript)
    points = held_against_lifelines(pooled, sheet(folder, "a", "survival"))
    assert points.time.tolist() == [1, 2, 3, 4, 5, 6] * 3
    for name in ("survival", "lower", "upper", "at_risk"):
        assert points[name].tolist() == pytest.approx(points[f"true_{name}"].tolist(), rel=1e-8)
    expected = multivariate_logrank_test(pooled.days, pooled.arm, pooled.died)
    test = sheet(folder, "coordinator", "log_rank").iloc[0]
    assert [test.statistic, test.p_value] == pytest.approx(
        [expected.test_statistic, expected.p_value]
    )

    assert transcript.of("Measure")[0][2]["schema"]["columns"][-1]["name"] == "days"
    for view, hub in zip(summary["disclosure"]["views"], (True, False), strict=True):
        received = {fields["type"] for _, to, fields in transcript if (to == "coordinator") == hub}
        disclosed = {message for fact in view["learns"] for message in fact["messages"]}
        assert received <= disclosed <= received | {"BreakOff"}


@pytest.mark.parametrize(("dropping", "keys"), [(1, {}), (0.05, {}), (0.5, {"statistics": None})])
def test_on_exact_times_no_cell_is_small_and_the_curves_are_near_lifelines(dropping, keys):
    pooled = trial(400, dropping=dropping)
    summary, folder = simulate(split(pooled), CLEAR | keys, CURVES)
    curves = sheet(folder, "a", "survival")
    assert curves.events.min() >= 5
    assert not curves.censored.between(1, 4).any()
    assert curves.events.sum() + curves.censored.sum() == 400
    points = held_against_lifelines(pooled, curves)
    assert len(points) > 15
    assert (points.at_risk - points.true_at_risk).abs().max() < 5
    for name in ("survival", "lower", "upper"):
        assert (points[name] - points[f"true_{name}"]).abs().max() < 0.01
    if not keys:
        expected = multivariate_logrank_test(pooled.days, pooled.arm, pooled.died).test_statistic
        assert abs(summary["survival"]["log_rank"]["statistic"] ** 0.5 - expected**0.5) < 0.15


def test_a_group_that_is_followed_for_less_long_does_not_pass_for_one_at_less_risk():
    pooled = trial(600, arms=1).assign(arm=np.arange(600) % 10 == 0)
    is_cut = pooled.arm & (pooled.days > 1)
    pooled.loc[is_cut, ["days", "died"]] = 1, 0
    summary, _ = simulate(split(pooled), CLEAR, CURVES)
    expected = multivariate_logrank_test(pooled.days, pooled.arm, pooled.died).p_value
    assert summary["survival"]["log_rank"]["p_value"] == pytest.approx(expected, abs=0.05)


def test_a_group_with_no_event_has_a_flat_curve_and_one_with_a_few_joins_another():
    pooled = trial(400, arms=4)
    pooled.loc[pooled.arm == 2, "died"] = 0
    pooled.loc[(pooled.arm == 3) & (pooled.index > 3), "died"] = 0
    pooled.loc[3, "died"] = 1
    summary, _ = simulate(split(pooled), CLEAR, CURVES)
    curves = dict(summary["survival"]["curves"])
    assert list(curves) == ["1", "2", "0 or 3"]
    assert {point["survival"] for point in curves["2"][:-1]} == {1}
    assert summary["survival"]["log_rank"]["p_value"] < 1e-6


@pytest.mark.parametrize(
    ("keys", "changes", "said"),
    [
        ({"privacy.epsilon": 3}, {}, r"\[privacy\] cannot cover survival curves"),
        ({"data.weight": "x"}, {}, "Each row counts once"),
        ({"statistics.by": "died"}, {}, "has another use for"),
        ({}, {"days": lambda rows: rows.days - 0.5}, "must be zero or more"),
        ({}, {"died": lambda rows: (rows.index % 100 == 0) * 1}, "under 5 events in all"),
    ],
)
def test_what_cannot_be_drawn_is_refused(keys, changes, said):
    with pytest.raises(hanse.InputError, match=said):
        simulate(split(trial(300).assign(**changes)), CLEAR | keys, CURVES)


@pytest.mark.slow
def test_the_curves_are_the_same_over_the_network_and_are_drawn():
    data = split(trial(200).replace({"arm": {0: "_<i>", 1: "$b$"}}))
    simulated = hanse.run(CURVES, data=data, out="simulated", quiet=True)
    Federation(CURVES, data).together()
    assert Path("c/c/survival.csv").read_text() == Path("simulated/a/survival.csv").read_text()
    assert ">_&lt;i&gt;</text>" in Path("simulated/report.html").read_text()
    assert "Log-rank test: chi-squared" in str(simulated)


@pytest.mark.slow
@needs_shared_data
def test_the_cancer_regions():
    files = sorted((ROOT.parent / "shared/data/parties/cancer").glob("region_*.csv"))
    data, by = {path.stem: pd.read_csv(path) for path in files}, "treatment_or_therapy_yes"
    summary, folder = simulate(data, {"statistics.by": by, "data.id": "pid"}, CURVES)
    pooled = pd.concat(data.values())
    points = held_against_lifelines(pooled, sheet(folder, "region_0", "survival"), by)
    assert (points.survival - points.true_survival).abs().max() < 0.03
    expected = multivariate_logrank_test(pooled.days, pooled[by], pooled.died).test_statistic
    assert summary["survival"]["log_rank"]["statistic"] == pytest.approx(expected, rel=0.02)


def test_rows_that_are_followed_to_the_end_are_at_risk_to_the_end():
    pooled = trial(3000, dropping=1e-9)
    _, folder = simulate(split(pooled), CLEAR, CURVES)
    points = held_against_lifelines(pooled, sheet(folder, "a", "survival"))
    assert points.time.max() == 6
    np.testing.assert_allclose(points.survival, points.true_survival, atol=1e-9)
