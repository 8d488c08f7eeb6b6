"""Runs on shares, held against what `hanse explain` says of them."""

import re

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.jobs.vertical.screening import noise
from hanse.protocols.shares.computation import Computation
from tests.support import (
    LATTICE,
    Transcript,
    disclosed,
    lenders,
    linear,
    share,
    sheet,
    simulate,
    slow,
    trees,
)

DATA = lenders(150)
PAIR = {name: DATA[name] for name in ("bank", "bureau")}


def explained(table, **options):
    return " ".join(hanse.explain(table, **options).split())


@pytest.mark.parametrize(
    ("table", "data", "opened"),
    [
        # A level opens its owners and splits. Two losses, three gains and 147 totals follow.
        (trees(trees=2, depth=1), PAIR, 2 * (2 + 4) + 2 + 3 + 147),
        slow(trees(trees=2, depth=1), DATA, None),
        slow(linear(kind="scorecard"), DATA, None),
    ],
)
def test_each_role_receives_only_what_is_disclosed_and_the_estimate_is_near(
    table, data, opened, monkeypatch
):
    counts, sizes, open_, transcript = [], [], Computation.open, Transcript()

    def counted(joint, shares, to):
        counts.append(shares.size * (joint.me == to))
        return open_(joint, shares, to)

    def tap(sender, recipient, frame):
        sizes.append(len(frame))
        transcript(sender, recipient, frame)

    monkeypatch.setattr(Computation, "open", counted)
    summary, _ = simulate(data, {}, table, tap=tap)
    for view, names in zip(summary["disclosure"]["views"], (["bank"], list(data)[1:]), strict=True):
        kinds = {fields["type"] for _, to, fields in transcript if to in names}
        assert kinds - {"Basis", "Choices", "Corrections"} <= disclosed(view)
    assert all("bank" in (sender, to) for sender, to, _ in transcript)
    assert not opened or 147 < sum(counts) <= opened
    if "features" not in summary:
        megabytes = float(re.search(r"([\d.]+) MB of traffic", summary["disclosure"]["cost"])[1])
        assert 0.5 < megabytes * 1e6 / sum(sizes) < 2


@pytest.mark.parametrize(
    ("table", "parties", "said"),
    [
        (trees(), 2, "nobody sees gradients, histograms or leaves"),
        (linear(), 2, "Of two parties, a total shows bank the other's part of the score"),
        (linear(), 3, "bank and bureau, who keep the secret shares, do not collude"),
        (linear() | {"protection": {"keeper": "telecom"}}, 3, "could read the data of 'bureau'"),
        (trees() | {"features": {}}, 2, "with noise of about 2 rows"),
        (trees() | {"protection": {"kind": "none"}}, 2, "NO PROTECTION"),
    ],
)
def test_explain_states_what_stays_visible(table, parties, said):
    assert said in explained(table | {"parties": {name: {} for name in list(DATA)[:parties]}})


def test_explain_estimates_from_the_tables_that_are_here():
    job = trees() | {"parties": {name: {} for name in PAIR}}
    assert "of traffic" not in explained(job)
    assert "The data of 'bank' is not here" in explained(job, data={"bureau": DATA["bureau"]})
    few, many = (
        float(re.search(r"([\d.]+) MB", explained(job, data=PAIR, overrides={"model.trees": n}))[1])
        for n in (2, 20)
    )
    assert 4 * few < many < 10 * few


def nearly_alike(person_is_late):
    """Two columns put the same rows in their first bin, but for person 0."""
    late = np.arange(400) % 3 == 1
    late[0] = person_is_late
    one = (np.arange(400) < 200).astype(int)
    other = np.where(np.arange(400) == 0, 0, one)
    return {
        "bank": pd.DataFrame({"id": range(400), "late": late}),
        "bureau": pd.DataFrame({"id": range(400), "one": one, "other": other}),
    }


@pytest.mark.slow
def test_screenings_counts_cannot_be_differenced_down_to_a_person():
    job = trees() | {"model": None, "features": {"correlations": False}}

    def differences(keys, runs):
        for _ in range(runs):
            _, folder = simulate(nearly_alike(True), keys | {"data.ignore": []}, job)
            bins = sheet(folder, "bank", "bins")
            yield bins.positives[1] - bins.positives[3]

    assert set(map(abs, differences(LATTICE, 1))) == {1}
    assert 1.3 < np.std(list(differences({}, 25))) < 5  # It is 2.9, where the person makes 1.


def test_a_feature_holder_cannot_take_the_noise_out_of_its_weights_and_a_resume_keeps_it(
    monkeypatch,
):
    for_bins = noise.CountNoise.for_bins
    monkeypatch.setattr(
        noise.CountNoise,
        "for_bins",
        lambda own, purpose, *size: for_bins(own, purpose, *size) * (purpose != "counts"),
    )
    table = trees(trees=1, depth=1) | {
        "features": {"encode": "woe", "min_bin_rows": 10, "correlations": False}
    }
    exact = share(simulate(PAIR, LATTICE, table)[1], "bureau")["encodings"]
    noisy = share(simulate(PAIR, {}, table, "run")[1], "bureau")["encodings"]
    assert noisy != exact
    simulate(PAIR, {"model.trees": 2}, table, "run", resume=True)
    assert share("run", "bureau")["encodings"] == noisy
