"""Scorecards and the statistics of regressions, against statsmodels and scikit-learn."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from statsmodels.stats.outliers_influence import variance_inflation_factor

import hanse
from hanse.jobs.vertical.screening import evidence, noise
from hanse.jobs.vertical.settings import Vertical
from tests.pooled import holds, joined
from tests.support import (
    CLEAR,
    ENGINES_TWIN,
    Transcript,
    crash_at,
    disclosed,
    share,
    sheet,
    simulate,
    slow,
)


def applicants(rows=2500, seed=0):
    """`echo` alone looks risky, and beside `debt` is the opposite. `coin` says nothing."""
    random = np.random.default_rng(seed)
    income, debt, age, coin, spare = random.normal(size=(5, rows))
    echo = debt + 0.5 * spare
    trade = random.choice(["arts", "farm", "law"], rows)
    months = np.where(random.random(rows) < 0.1, -2, random.integers(0, 60, rows))
    risk = 2 * debt - echo - income + 0.4 * age**2 + 0.3 * age + (trade == "farm") + (months == -2)
    risk += random.logistic(size=rows) - 2
    table = pd.DataFrame(
        {"id": range(rows), "income": income, "age": age, "coin": coin, "late": risk > 0}
        | {"debt": debt, "echo": echo, "trade": trade, "months": months}
    ).round(3)
    return {"bank": table.iloc[:, :5], "bureau": table.iloc[:, [0, 5, 6, 7, 8]]}, risk


DATA, RISK = applicants()
ROWS = joined(DATA)


def job(kind="scorecard", task="binary", features=None, **model):
    data = {"id": "id", "label": "late", "label_holder": "bank", "task": task}
    table = {"kind": "vertical", "data": data, "model": {"kind": kind, "l2": 0, **model}}
    return table | ({"features": {"correlations": False, **features}} if features else {})


def of_all(folder, name, parties=DATA):
    each = (sheet(folder, party, name) for party in parties)
    return pd.concat([one for one in each if len(one)], ignore_index=True)


def intervals(card, column):
    return card[(card.column == column) & card.bin.str.startswith("[")]


def by_hand(card, rows):
    base, *lines = card.itertuples()
    return base.points + sum(line.points * holds(line.bin, rows[line.column]) for line in lines)


def weights_of_evidence(folder, rows=ROWS):
    """Give the inputs of all terms, the dropped ones too, going by each party's stored share."""
    found = {}
    for party in DATA:
        stored = share(folder, party)
        for column, one in zip(stored["schema"]["columns"], stored["encodings"], strict=True):
            values = rows[one["column"]]
            if "values" in column:
                cells = values.map(column["values"].index)
            else:
                cells = np.digitize(values, one["edges"])
            found[one["column"]] = np.array(one["values"])[cells]
    return pd.DataFrame(found)


def logit(inputs, labels=ROWS.late):
    return sm.Logit(np.asarray(labels), sm.add_constant(inputs - inputs.mean())).fit(disp=0)


def inflation(inputs):
    matrix = sm.add_constant(inputs).to_numpy(float)
    return [variance_inflation_factor(matrix, at) for at in range(1, matrix.shape[1])]


def stepwise(inputs, labels, level):
    """Select with a whole fit for each test. Give the terms that stay, and those that came back."""
    kept, returned = list(inputs), []
    while True:
        z = logit(inputs[kept], labels).tvalues.drop("const")
        if z.min() < level:
            kept.remove(z.idxmin())
            continue
        out = [name for name in inputs if name not in kept + returned]
        z = {name: logit(inputs[[*kept, name]], labels).tvalues[name] for name in out}
        if not (level and z and max(z.values()) > level):
            return set(kept), returned
        kept.append(max(z, key=z.get))
        returned.append(kept[-1])


def test_a_default_card_is_monotone_adds_up_exactly_and_has_statsmodels_statistics():
    summary, folder = simulate(DATA, CLEAR, job())
    card, table = of_all(folder, "scorecard"), of_all(folder, "coefficients").set_index("column")
    for column in ("income", "age", "debt"):
        lines = intervals(card, column)
        sign = 1 if column == "income" else -1
        assert (sign * lines.points.diff().dropna() >= 0).all()
        assert (sign * lines.woe.diff().dropna() < 0).all()
        assert lines.rows.tolist() == [holds(one, ROWS[column]).sum() for one in lines.bin]
    assert card.points.dtype == np.int64
    answers = hanse.predict(folder, DATA, reasons=1)
    np.testing.assert_array_equal(answers["points"], by_hand(card, ROWS))
    odds = 1 / answers["probability"] - 1
    np.testing.assert_allclose(answers["points"], 600 + 20 * np.log2(odds / 50))

    inputs = weights_of_evidence(folder)
    assert logit(inputs).params["echo"] < 0
    assert table.note["echo"] == "dropped: wrong sign"
    kept = table[table.note.isna()]
    assert set(kept.index[1:]) == stepwise(inputs, ROWS.late, 0)[0] == set(card.column[1:])
    fit = logit(inputs[kept.index[1:]])
    assert (abs(kept.coefficient.to_numpy() - fit.params) < 0.05 * fit.bse).all()
    np.testing.assert_allclose(kept.standard_error, fit.bse, rtol=0.005)
    np.testing.assert_allclose(kept.p_value, fit.pvalues, atol=0.02)
    np.testing.assert_allclose(kept.variance_inflation[1:], inflation(inputs[kept.index[1:]]), 0.01)
    assert not summary["warnings"]

    # Of equal points, the first on the sheets comes first, and so the bank's before the bureau's.
    own = [name for name in card.column[1:].unique() if name in DATA["bank"]]
    parts = pd.DataFrame(
        {name: by_hand(card[card.column.isin(["(base)", name])], ROWS) for name in own}
    )
    parts -= card.points[0]
    parts["other parties"] = answers["points"] - card.points[0] - parts.sum(axis=1)
    lowest = parts.idxmin(axis=1).where(parts.min(axis=1) < 0, "")
    assert answers["reason_1"].tolist() == lowest.tolist()

    page = hanse.report(folder).read_text("utf-8")
    assert page.count('class="number points"') == len(sheet(folder, "bank", "scorecard")) - 1
    assert "echo" not in page


def test_equal_points_go_in_the_order_of_the_sheets_when_a_partner_is_named_apart():
    _, folder = simulate(DATA, CLEAR, job(points_to_double=3))
    card = of_all(folder, "scorecard")
    points = pd.DataFrame(
        {
            name if name in DATA["bank"] else f"bureau: {name}": (
                by_hand(card[card.column.isin(["(base)", name])], ROWS) - card.points[0]
            )
            for name in card.column[1:].unique()
        }
    )
    places = np.argsort(points.to_numpy(), axis=1, kind="stable")[:, :3]
    lowest = np.take_along_axis(points.to_numpy(), places, axis=1)
    assert ((lowest[:, 0] == lowest[:, 1]) & (lowest[:, 0] < 0)).sum() > 100
    expected = np.where(lowest < 0, points.columns.to_numpy()[places], "")
    local = {"parties": {"bureau": {"reasons": "columns"}}}
    answers = hanse.predict(folder, DATA, reasons=3, local=local)
    assert np.array_equal(np.transpose([answers[f"reason_{at}"] for at in (1, 2, 3)]), expected)


def test_the_page_gives_merged_categories_one_line_with_their_joint_rate():
    trade = ROWS.trade.mask(ROWS.index < 30, "mime").mask(ROWS.index >= 2470, "clown")
    data = {"bank": ROWS[["id", "late"]].assign(trade=trade), "bureau": ROWS[["id", "debt"]]}
    page = hanse.report(simulate(data, CLEAR, job())[1]).read_text("utf-8")
    line = re.search(r"<th>clown; mime</th>(.*?)</tr>", page.split("Scorecard of")[1], re.DOTALL)
    assert f">{ROWS.late[trade.isin(['clown', 'mime'])].mean():.1%}<" in line[1]


@pytest.mark.parametrize("keys", [CLEAR, ENGINES_TWIN])
def test_the_fallback_of_a_card_has_no_wrong_sign(keys):
    data = {"bank": ROWS[["id", "late", "debt", "echo"]], "bureau": ROWS[["id", "income"]]}
    _, folder = simulate(data, keys, job())
    along_echo = pd.DataFrame({"id": range(9), "debt": 0.0, "echo": np.linspace(-2, 2, 9)})
    risk = hanse.predict(folder, {"bank": along_echo}, without=["bureau"])["probability"]
    assert (np.diff(risk) >= 0).all()


@pytest.mark.parametrize("keys", [CLEAR, ENGINES_TWIN])
def test_whole_points_are_disclosed_in_place_of_the_usual_rounding(keys):
    def said(**model):
        table = job(**model) | {"parties": {"bank": {}, "bureau": {}}}
        return " ".join(hanse.explain(table, overrides=keys).split())

    assert "whole points, of which 80 double the odds" in said(points_to_double=80)
    assert "1/32" not in said()
    assert "whole points" not in said(whole_points=False)


def test_a_card_can_keep_its_zigzags_wrong_signs_and_fractions():
    table = job(monotone=False, drop_wrong_signs=False, whole_points=False)
    _, folder = simulate(DATA, CLEAR, table)
    card = of_all(folder, "scorecard")
    assert len(intervals(card, "age")) == 10
    assert not evidence.is_monotone(intervals(card, "age").points)
    assert of_all(folder, "coefficients").set_index("column").coefficient["echo"] < 0
    assert (card.points % 1).any()


def test_edges_special_values_and_trends_are_the_jobs():
    features = {
        "edges": {"AGE": [-1, 0, 1, 9], "debt": [-1, 0, 1]},
        "special": {"months": [-2, -7]},
    }
    trends = {"income": "increasing", "debt": "either"}
    summary, folder = simulate(DATA, CLEAR, job(features=features, monotone=trends))
    card = of_all(folder, "scorecard")
    assert intervals(card, "age").bin.tolist() == ["[-inf, -1)", "[-1, 0)", "[0, 1)", "[1, inf)"]
    assert len(intervals(card, "debt")) == 4
    assert "income" not in set(card.column)  # Its risk only falls, so all of its bins are one.
    special = card.set_index("bin").loc["(special) -2"]
    assert special.rows == (ROWS.months == -2).sum()
    assert special.points < intervals(card, "months").points.min() - 10
    assert intervals(card, "months").rows.sum() == (ROWS.months >= 0).sum()
    warnings = " ".join(summary["warnings"])
    for said in "'age' has no edge at 9", "no bin of its own for -7", "over the edges of 'age'":
        assert said in warnings

    is_special = ROWS.months == -2
    points = by_hand(card, ROWS.assign(months=np.where(is_special, np.inf, ROWS.months)))
    found = hanse.predict(folder, DATA)["points"]
    np.testing.assert_array_equal(found, points + special.points * is_special)


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_stepwise_selection_is_that_of_refitting_with_statsmodels(seed):
    data, _ = applicants(1200, seed)
    _, folder = simulate(data, CLEAR, job(stepwise={"max_p_value": 0.01}))
    table = of_all(folder, "coefficients").set_index("column")[1:]
    rows = joined(data)
    kept, _ = stepwise(weights_of_evidence(folder, rows), rows.late, 2.5758)
    assert set(table.index[table.note.isna()]) == kept
    assert table.p_value.max() < 0.01
    assert "coin" in kept or table.note["coin"] == "dropped: not significant"


def returning():
    """`most` has the lowest z beside the weak columns that it sums up, and outlasts them."""
    random = np.random.default_rng(59)
    weak = pd.DataFrame(random.integers(0, 2, (900, 5)), columns=[*"abcde"])
    late = 0.17 * weak.sum(axis=1) + random.logistic(size=900) > 0
    bank = pd.DataFrame({"id": range(900), "late": late, "most": (weak.sum(axis=1) > 2) * 1})
    return {"bank": bank, "bureau": weak.assign(id=range(900))}


@pytest.mark.slow
def test_a_term_comes_back_once_it_is_significant():
    data = returning()
    _, folder = simulate(data, CLEAR, job(stepwise={}))
    rows = joined(data)
    kept, returned = stepwise(weights_of_evidence(folder, rows), rows.late, 1.96)
    assert returned
    assert set(of_all(folder, "scorecard").column[1:]) == kept


COUNTS = st.lists(st.tuples(st.integers(0, 60), st.integers(10, 60)), min_size=2, max_size=12)


@given(COUNTS, st.sampled_from(["increasing", "decreasing"]))
def test_pooled_rates_are_isotonic_and_follow_from_what_an_owner_could_be_shown(pairs, trend):
    counts = np.array([(min(pair), pair[1]) for pair in pairs])
    shown = np.column_stack([counts[:, 0].clip(3, counts[:, 1] - 3), counts[:, 1]])
    weights = evidence.shown_weights(counts, len(counts), trend)
    np.testing.assert_array_equal(weights, evidence.shown_weights(shown, len(counts), trend))
    isotonic = IsotonicRegression(increasing=trend == "increasing")
    rates = isotonic.fit_transform(
        range(len(counts)), np.divide(*shown.T), sample_weight=shown[:, 1]
    )
    odds = np.exp(weights) * shown[:, 0].sum() / np.diff(shown.sum(axis=0))
    np.testing.assert_allclose(odds / (1 + odds), rates)


@pytest.mark.slow
def test_a_merge_does_not_turn_on_one_persons_label(monkeypatch):
    """Without noise, person 0 alone decides whether the first two bins are merged."""
    for_bins = noise.CountNoise.for_bins
    monkeypatch.setattr(
        noise.CountNoise,
        "for_bins",
        lambda own, purpose, *size: for_bins(own, purpose, *size) * (purpose != "counts"),
    )
    monkeypatch.setattr(Vertical, "screens_with_noise", True)

    def is_merged(is_late):
        late = np.arange(300) % 100 < np.repeat([20, 21, 70], 100)
        late[99] = is_late
        data = {
            "bank": pd.DataFrame({"id": range(300), "late": late}),
            "bureau": pd.DataFrame({"id": range(300), "debt": np.arange(300) // 100}),
        }
        _, folder = simulate(data, CLEAR, job(epochs=1))
        return len(share(folder, "bureau")["encodings"][0]["edges"]) == 1

    right = [is_merged(is_late) == is_late for is_late in (True, False) * 20]
    assert np.mean(right) < 0.85
    monkeypatch.setattr(Vertical, "screens_with_noise", False)
    assert (is_merged(True), is_merged(False)) == (True, False)


@pytest.mark.parametrize("task", ["binary", "regression", slow("multiclass")])
def test_a_plain_regressions_statistics_are_statsmodels(task):
    labels = {"binary": RISK > 0, "regression": 40 * RISK, "multiclass": np.digitize(RISK, [-2, 0])}
    data = DATA | {"bank": DATA["bank"].assign(late=labels[task])}
    _, folder = simulate(data, CLEAR, job("linear", task))
    ours, theirs = (sheet(folder, party, "coefficients") for party in DATA)
    # Only the label holder knows the names of the classes.
    table = pd.concat([ours, theirs.set_axis(ours.columns[: theirs.shape[1]], axis=1)])
    numbers = table[table.value.isna()].set_index("column")
    levels = table[table.value.isin(["arts", "farm", "law"])]
    dummies = pd.get_dummies(ROWS.trade, dtype=float)
    inputs = ROWS[numbers.index[1:]].join(dummies.iloc[:, 1:])
    family = {"binary": sm.Logit, "regression": sm.OLS, "multiclass": sm.MNLogit}[task]
    fit = family(labels[task], sm.add_constant(inputs - inputs.mean())).fit(disp=0)

    # A level is set against the mean of all rows, and a class against the mean of all classes.
    contrasts = np.eye(len(fit.params))[: len(numbers)]
    of_levels = (np.eye(3) - dummies.mean().to_numpy())[:, 1:]
    contrasts = np.vstack([contrasts, np.pad(of_levels, ((0, 0), (len(numbers), 0)))])
    if task == "multiclass":
        contrasts = np.kron((np.eye(3) - 1 / 3)[:, 1:], contrasts)
    errors = np.sqrt(np.diag(contrasts @ np.asarray(fit.cov_params()) @ contrasts.T))
    ours = pd.concat([numbers, levels]).filter(like="standard_error")
    np.testing.assert_allclose(ours.to_numpy().T.ravel(), errors, rtol=0.005)
    np.testing.assert_allclose(numbers.variance_inflation[1:], inflation(inputs)[:-2], rtol=0.01)
    np.testing.assert_allclose(levels.variance_inflation, 1, atol=0.02)
    if task != "multiclass":
        np.testing.assert_allclose(numbers.p_value, fit.pvalues[:-2], atol=0.02)


@pytest.mark.slow
def test_repeated_columns_are_marked_and_a_partner_of_repeated_ids_gets_no_inflation():
    bank = pd.concat([DATA["bank"], DATA["bank"][:500]]).assign(twice=lambda rows: 2 * rows.age)
    _, folder = simulate(DATA | {"bank": bank}, CLEAR, job("linear"))
    ours = sheet(folder, "bank", "coefficients").set_index("column")
    assert set(ours.note.dropna().index) == {"age", "twice"}
    theirs = sheet(folder, "bureau", "coefficients").set_index("column")
    assert theirs.variance_inflation.isna().all()
    assert theirs.standard_error["debt"] > 0


@pytest.mark.slow
def test_shares_give_the_twins_card_with_a_feeder_and_open_only_what_is_disclosed(monkeypatch):
    monkeypatch.setattr(noise.CountNoise, "_draw", lambda own, why, n, size: np.zeros(n, np.int64))
    data, _ = applicants(400)
    data["telecom"] = data["bureau"][["id", "echo", "months"]]
    data["bureau"] = data["bureau"].drop(columns=["echo", "months"])
    table, transcript = job(stepwise={}, points_to_double=500), Transcript()
    summary, folder = simulate(data, {}, table, tap=transcript)
    _, clear = simulate(data, CLEAR, table)
    for name in ("scorecard", "coefficients"):
        pd.testing.assert_frame_equal(of_all(folder, name, data), of_all(clear, name, data))
    assert sheet(folder, "telecom", "coefficients").note.notna().all()
    assert list(sheet(folder, "telecom", "scorecard")) == list(sheet(folder, "bureau", "scorecard"))
    points = by_hand(of_all(folder, "scorecard", data), joined(data))
    np.testing.assert_array_equal(hanse.predict(folder, data)["points"], points)
    for view, names in zip(summary["disclosure"]["views"], (["bank"], list(data)[1:]), strict=True):
        kinds = {fields["type"] for _, to, fields in transcript if to in names}
        assert kinds - {"Basis", "Choices", "Corrections"} <= disclosed(view)
    assert "positives" not in sheet(folder, "bureau", "scorecard")


@pytest.mark.slow
def test_a_selection_resumes_to_the_same_card():
    summary, unbroken = simulate(DATA, CLEAR, job(stepwise={}))
    simulate(DATA, CLEAR, job(stepwise={}, epochs=summary["steps"] - 1), "run")
    with pytest.raises(hanse.RunError):
        simulate(DATA, CLEAR, job(stepwise={}), "run", resume=True, tap=crash_at(4, "SharedWords"))
    for _ in range(2):
        simulate(DATA, CLEAR, job(stepwise={}), "run", resume=True)
        for name in ("scorecard", "coefficients"):
            pd.testing.assert_frame_equal(of_all("run", name), of_all(unbroken, name))


@pytest.mark.parametrize("owner", ["bureau", "bank"])
def test_under_encryption_a_wrong_sign_is_dropped_and_its_owner_fits_its_other_terms_again(owner):
    data = DATA
    if owner == "bank":
        data = {"bank": ROWS[["id", "late", "debt", "echo"]], "bureau": DATA["bank"].iloc[:, :4]}
    summary, folder = simulate(data, ENGINES_TWIN, job())
    card, table = of_all(folder, "scorecard"), of_all(folder, "coefficients").set_index("column")
    assert not any("wrong sign" in warning for warning in summary["warnings"])
    assert table.note["echo"] == "dropped: wrong sign"
    assert "echo" not in set(card.column)
    np.testing.assert_array_equal(hanse.predict(folder, data)["points"], by_hand(card, ROWS))
    kept = table[table.note.isna()].coefficient[1:]
    assert (kept > 0).all()
    inputs = weights_of_evidence(folder)[kept.index]
    fit = sm.OLS(ROWS.late.astype(float), sm.add_constant(inputs)).fit()
    scaled = kept * fit.params["income"] / kept["income"]
    assert (abs(scaled - fit.params[1:]) < 0.5 * fit.bse[1:]).all()
    assert table.standard_error.isna().all()
    assert evidence.is_monotone(intervals(of_all(folder, "scorecard"), "age").points)


@pytest.mark.parametrize(
    ("table", "keys", "said"),
    [
        (job(stepwise={}), ENGINES_TWIN, "Remove model.stepwise"),
        (job(points_to_double=501), CLEAR, "model.whole_points = false"),
        (job(features={"edges": {"age": [2, 1]}}), CLEAR, "features.edges.age must rise"),
        (job(features={"edges": {"aeg": [1]}}), CLEAR, "features.edges names 'aeg'"),
        (job(features={"special": {"trade": [1]}}), CLEAR, "at bureau is no column of numbers"),
        (job(monotone={"late": "either"}), CLEAR, "at bank is no column of numbers"),
    ],
)
def test_settings_that_cannot_apply_are_refused(table, keys, said):
    with pytest.raises(hanse.InputError, match=re.escape(said)):
        simulate(DATA, keys, table)
