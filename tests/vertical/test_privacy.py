"""Vertical jobs under `[privacy]`. Noise has no seed, so each bound is some six deviations wide."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hanse import InputError, RunError
from hanse.jobs.vertical.algorithms.regression.noise import LabelNoise, with_noise_rows
from hanse.models.ridge import Block, RidgeTargets
from hanse.privacy.settings import PrivacyBudget
from hanse.protocols.product.dense import BITS
from tests.support import (
    CLEAR,
    ENGINES_TWIN,
    LATTICE,
    Transcript,
    crash_at,
    lenders,
    linear,
    screening,
    simulate,
    slow,
    strip_checksums,
    trees,
)

SMALL, LARGE = lenders(150), lenders(1000)
FAINT, USUAL = {"privacy.epsilon": 10**6}, {"privacy.epsilon": 2}


def multiplier(folder, party, kind):
    plan = json.loads(Path(folder, party, "privacy/plan.json").read_text())
    return plan["releases"][kind]["multiplier"]


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        slow(trees(), LATTICE),
        (trees("regression"), CLEAR),
        (linear(), LATTICE),
        slow(linear("multiclass") | {"coordinator": {}}, LATTICE),
        (linear("regression"), LATTICE | {"data.ranges.risk": [-12, 12]}),
    ],
)
@pytest.mark.slow
def test_faint_noise_changes_little_and_strong_noise_does_no_great_harm(table, keys):
    exact = simulate(LARGE, CLEAR, table)[0]["metrics"]
    faint = simulate(LARGE, keys | FAINT, table, tap=(transcript := Transcript()))[0]
    assert faint["metrics"] == pytest.approx(exact, rel=0.04)
    said = {m for v in faint["disclosure"]["views"] for f in v["learns"] for m in f["messages"]}
    assert {fields["type"] for *_, fields in transcript} <= said

    usual = simulate(LARGE, keys | USUAL, table)[0]
    assert 1.5 < usual["epsilon"] <= 2
    assert usual["metrics"].get("accuracy", 1) > 0.5
    assert usual["metrics"].get("rmse", 0) < LARGE["bank"].risk.std()


def test_a_feature_holders_sums_have_the_stated_variance():
    def first_sums(keys):
        table, transcript = trees("multiclass", trees=1, depth=1, bins=255), Transcript()
        _, folder = simulate(data, ENGINES_TWIN | keys, table, tap=transcript)
        return np.frombuffer(
            b"".join(f["sums"] for *_, f in transcript.of("ClearSums")), "i8"
        ), folder

    wide = np.random.default_rng(0).normal(size=(4, len(LARGE["bureau"])))
    data = {
        "bank": LARGE["bank"],
        "bureau": LARGE["bureau"][["id"]].assign(**dict(zip("wxyz", wide, strict=True))),
    }
    (exact, _), (noisy, folder) = first_sums({}), first_sums(USUAL)
    expected = multiplier(folder, "bureau", "level") * 2**28 * 2 * 4**0.5
    assert (noisy - exact).std() == pytest.approx(expected, rel=0.06)
    assert (noisy != exact).all()


def test_a_gradients_noise_is_the_stated_multiple_of_what_one_label_can_change():
    """Every input is at the edge, so that the bound is reached."""
    party, inputs = SimpleNamespace(context=SimpleNamespace(folder=Path(), emit=print)), 1500
    label_noise, labels = (
        LabelNoise(party, PrivacyBudget(epsilon=2), inputs, 1, 0),
        np.arange(50) % 2,
    )
    matrix = with_noise_rows(np.full((50, inputs), 2**BITS), inputs, 0).astype(float)
    nothing = Block(np.zeros((50, 0)), 1, BITS)

    def gradient(labels):
        values = label_noise.first_epoch(
            nothing, RidgeTargets.of("binary", labels, 1).within(0, 1), inputs
        )[1]
        assert np.abs(values).max() <= 2**BITS
        return matrix.T @ values

    noise, other = gradient(labels), gradient(np.append(1, labels[1:]))
    expected = multiplier(".", "", "gradient") / 0.8**0.5 * np.linalg.norm(other - noise)
    assert noise.std() == pytest.approx(expected, rel=0.11)
    assert len(set(noise.ravel() % 2**BITS)) > 0.9 * inputs


def test_a_crash_costs_a_tree_but_never_more_than_the_budget():
    keys = CLEAR | USUAL | {"model.depth": 1}
    with pytest.raises(RunError, match="the power failed"):
        simulate(SMALL, keys, trees(), "run", tap=crash_at(3, "ClearSums"))
    summary, _ = simulate(SMALL, keys, trees(), "run", resume=True)
    assert summary["steps"] == 2
    assert 1.99 < summary["epsilon"] <= 2
    assert "A feature holder's privacy budget was spent by tree 2." in summary["warnings"]


def test_a_resumed_regression_sends_the_same_noise_again_but_only_for_the_same_rows():
    with pytest.raises(RunError, match="the power failed"):
        simulate(SMALL, LATTICE | USUAL, linear(), "run", tap=crash_at(2, "OpenedProducts"))
    shutil.copytree("run", "other")
    enrolled = strip_checksums("other/bureau/checkpoint.json")
    enrolled.write_text(re.sub(r'"token":\d+', '"token":1', enrolled.read_text()))
    with pytest.raises(RunError, match="more than its privacy budget"):
        simulate(SMALL, LATTICE | USUAL, linear(), "other", resume=True)
    assert simulate(SMALL, LATTICE | USUAL, linear(), "run", resume=True)[0]["epsilon"] <= 2
    assert len(Path("run/bank/privacy/spent.jsonl").read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("table", "keys", "said"),
    [
        (screening(), {}, "exact counts and correlations"),
        (linear(kind="scorecard"), {}, "exact counts and correlations"),
        (linear(batch_size=100), {}, "one gradient over all rows"),
        (linear(), CLEAR, "residuals travel in the clear"),
        (linear("regression"), {}, "Give its range in data.ranges"),
        (trees(), {"privacy.unit": "party"}, "privacy.unit"),
        (trees(trees=10_000), CLEAR | {"privacy.epsilon": 0.01}, "more than the sums have room"),
    ],
)
def test_a_mix_that_would_void_the_promise_is_refused_with_the_reason(table, keys, said):
    with pytest.raises(InputError, match=said):
        simulate(SMALL, LATTICE | USUAL | keys, table)
