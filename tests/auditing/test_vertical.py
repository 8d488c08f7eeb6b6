import numpy as np
import pytest

import hanse
from tests.support import ENGINES_TWIN, LATTICE, PAILLIER, lenders, linear, slow, trees


def audit(table, keys, rows=400, attacks=()):
    data = dict(list(lenders(rows).items())[:2])
    return hanse.audit(table, attacks=attacks, data=data, overrides=keys, quiet=True)


def aucs(attack):
    return {finding["seen"]: finding["auc"] for finding in attack["findings"]}


@pytest.mark.parametrize("task", ["binary", slow("multiclass"), slow("regression")])
@pytest.mark.parametrize("model", [trees, linear])
def test_encryption_leaves_a_feature_holder_a_guess_where_the_clear_gives_the_labels(model, task):
    attack = audit(model(task), LATTICE, attacks="label_guess").summary["attacks"]["label_guess"]
    assert len(attack["findings"]) == 1
    assert 0.53 < attack["auc"] < 0.88 < attack["unprotected"]["auc"]
    assert "in the clear" in attack["unprotected"]["seen"]


def test_gradient_sampling_shows_under_paillier():
    keys = PAILLIER | {"model.gradient_sampling": {"top": 0.2, "rest": 0.1}, "model.trees": 2}
    attack = audit(trees(), keys, 200, "label_guess").summary["attacks"]["label_guess"]
    assert aucs(attack)["which rows are sampled"] > 0.6
    assert "shares" in attack["advice"]


def test_enough_sums_give_every_bin_away_as_explain_warns_and_noise_hides_them():
    keys = ENGINES_TWIN | {"model": {"kind": "trees", "trees": 30, "depth": 3, "bins": 8}}
    result = audit(trees(), keys | {"privacy.epsilon": 1}, 200, "bin_guess")
    attack = result.summary["attacks"]["bin_guess"]
    assert attack["unprotected"]["accuracy"] > 0.97
    assert attack["accuracy"] < 0.8
    assert attack["baseline"] == pytest.approx(np.mean([b for _, b in attack["columns"].values()]))
    assert "debt" in (result.folder / "report.html").read_text()
    assert "may work out each row's bin" in " ".join(
        hanse.explain(trees(), data=lenders(200), overrides=keys).split()
    )


def test_columns_that_are_drawn_for_some_trees_only_are_guessed_too():
    keys = ENGINES_TWIN | {
        "model.column_fraction": 0.4,
        "model.row_fraction": 0.7,
        "model.local_trees": 1,
    }
    attacks = audit(trees(trees=4), keys).summary["attacks"]
    assert attacks["bin_guess"]["columns"].keys() == {"debt", "trade"}
    assert attacks["label_guess"]["auc"] > 0.9
