import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import hanse
from hanse import InputError
from hanse.jobs.vertical.algorithms import fallback
from tests.support import CLEAR, ENGINES_TWIN, clinics, lenders, linear, simulate, trees


@pytest.mark.parametrize("table", [trees(trees=8), trees(trees=8, early_stopping=2), linear()])
def test_without_all_it_is_the_model_alone_and_those_who_remain_still_count(table):
    data = lenders(1500)
    common = {name: rows[rows.id > "ID-00010"] for name, rows in data.items()}
    train = {name: rows[rows.id < "ID-01000"] for name, rows in common.items()}
    test = {name: rows[rows.id >= "ID-01000"] for name, rows in common.items()}
    summary, folder = simulate(train, ENGINES_TWIN, table, test=test)

    def auc(*without):
        table = hanse.predict(folder, {n: test[n] for n in test.keys() - without}, without=without)
        assert set(table["parties"]) == {" ".join(sorted(test.keys() - without))}
        return roc_auc_score(test["bank"].late == "yes", table["probability"])

    alone = summary["comparison"]["alone"]["bank"]["auc"]
    assert auc("bureau", "telecom") == pytest.approx(alone, abs=2e-3)
    for name in ("bureau", "telecom"):
        assert auc(name) == pytest.approx(summary["without"][name]["auc"], abs=2e-3)
        assert alone < auc(name) < summary["metrics"]["auc"]
    assert "Without telecom" in hanse.report(folder).read_text()


def test_only_a_feature_holder_can_be_done_without():
    _, folder = simulate(data := lenders(), ENGINES_TWIN, trees())
    with pytest.raises(InputError, match="'bank' is no feature holder"):
        hanse.predict(folder, data, without=["bank"])
    with pytest.raises(InputError, match="for vertical models"):
        hanse.predict(simulate(clinics(), CLEAR)[1], clinics()["a"], without=["b"])


def alike(partners, rows):
    """Make a rare label, and one column at each party. The columns have much in common."""
    random = np.random.default_rng(0)
    columns = 0.8 * random.normal(size=rows) + 0.6 * random.normal(size=(partners + 1, rows))
    risk = 2.5 * columns.mean(axis=0) + random.logistic(size=rows)
    names = ["bank", *(f"partner{n}" for n in range(partners))]
    data = {
        name: pd.DataFrame({"id": range(rows), "x": x})
        for name, x in zip(names, columns, strict=True)
    }
    data["bank"]["late"] = (risk > 4).astype(int)
    return data


def trained(data, kind):
    keys = {"id": "id", "label": "late", "label_holder": "bank"}
    return simulate(data, ENGINES_TWIN, {"kind": "vertical", "data": keys, "model": {"kind": kind}})


@pytest.mark.parametrize(
    ("kind", "partners", "absent"),
    [("scorecard", 2, [1]), ("linear", 3, [0, 2])],
)
def test_without_some_parties_the_risk_is_still_calibrated(kind, partners, absent):
    data = alike(partners, rows=6000 // partners * 2)
    without = [f"partner{n}" for n in absent]
    _, folder = trained(data, kind)
    risk, late = hanse.predict(folder, data, without=without)["probability"], data["bank"].late
    assert risk.mean() == pytest.approx(late.mean(), rel=0.05)
    refitted = LogisticRegression(C=1e9).fit(logit(risk)[:, None], late)
    assert refitted.coef_[0, 0] == pytest.approx(1, abs=0.08)


def test_each_row_gets_the_fallback_for_the_parties_that_it_lacks():
    data = alike(2, rows=900)
    _, folder = trained(data, "linear")
    asked = data | {"partner0": data["partner0"][300:], "partner1": data["partner1"][100:600]}
    risk = hanse.predict(folder, asked)["probability"]
    for rows, without in (
        (slice(0, 100), ["partner0", "partner1"]),
        (slice(100, 300), ["partner0"]),
        (slice(300, 600), []),
        (slice(600, 900), ["partner1"]),
    ):
        expected = hanse.predict(folder, data, without=without)["probability"]
        np.testing.assert_allclose(risk[rows], expected[rows])


def test_among_many_parties_the_sets_of_one_size_share_a_blend():
    random = np.random.default_rng(0)
    alone, *parts = 0.5 * random.normal(size=(9, 3000, 1)) + 0.3 * random.normal(size=(3000, 1))
    labels = (alone + sum(parts) + random.logistic(size=alone.shape) > 5)[:, 0].astype(int)
    added = dict(zip("abcdefgh", parts, strict=True))
    blends = fallback.fit(alone, added, labels, random)
    assert len(blends) == 8 + 6
    blend = fallback._blend_without(blends, ["a", "c", "f"])
    risk = expit(blend.of(alone, sum(added[name] for name in "bdegh")))
    assert risk.mean() == pytest.approx(labels.mean(), rel=0.1)


def test_a_blend_of_several_classes_finds_the_weights_that_made_the_labels():
    random = np.random.default_rng(0)
    alone, added = random.normal(size=(2, 20_000, 3))
    labels = (0.5 * alone + 1.5 * added + [0, 1, -1] + random.gumbel(size=alone.shape)).argmax(1)
    _, blend = fallback.fit(alone, {"a": added, "b": np.zeros_like(added)}, labels, random)
    assert blend.absent == ["b"]
    found = [blend.alone, blend.added, *np.diff(blend.start)]
    assert found == pytest.approx([0.5, 1.5, 1, -2], abs=0.06)
