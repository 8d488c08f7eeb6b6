"""Jobs under `paillier`, `threshold` and `ckks`, against the same jobs in the clear."""

from pathlib import Path

import numpy as np
import pytest

import hanse
from hanse import InputError, RunError
from tests.support import CLEAR, Transcript, clinics, crash_at, job, simulate, under, weights

KEYS = {"training.evaluate_every": 4}
NUMERIC = {"data": {"label": "dose", "task": "regression"}}


def run(keys, out=None, **options):
    return simulate(clinics(), KEYS | keys, out=out, **options)


@pytest.mark.parametrize(
    ("kind", "keys", "error"),
    [("paillier", {}, 1e-6), ("threshold", {}, 1e-6), ("ckks", NUMERIC, 2e-3)],
)
def test_a_run_that_crashes_and_resumes_gives_the_clear_runs_model(kind, keys, error):
    expected, clear = run(keys | CLEAR)
    with pytest.raises(RunError, match="the power failed"):
        run(keys | under(kind), "run", tap=crash_at(8, "Train"))
    summary, folder = run(keys | under(kind), "run", resume=True)
    for member in "abc":
        np.testing.assert_allclose(weights(folder, member), weights(clear), atol=error)
    assert summary["metrics"] == pytest.approx(expected["metrics"], abs=10 * error)
    assert summary["protection"] == kind


def test_under_paillier_no_model_reaches_the_coordinator_and_members_predict():
    def found(keys):
        """Whether the model of two rounds, or the final one, is in what it saw or stored."""
        run(keys, "all", tap=(transcript := Transcript()), force=True)
        seen = b"".join(path.read_bytes() for path in Path("all/coordinator").glob("*.*"))
        seen += str(transcript).encode()
        sought = weights("all", "a")[1:3].tobytes()
        return sought in seen or repr(sought)[2:-1].encode() in seen

    assert found({})
    assert not found(under("paillier"))
    assert not Path("all/coordinator/model.safetensors").exists()
    assert Path("all/a/keys.safetensors").stat().st_mode & 0o077 == 0
    assert len(hanse.predict("all", clinics()["a"])["probability"]) == 60


def test_under_ckks_members_get_no_weights_until_the_end_and_logistic_loss_ranks_as_well():
    keys = under("ckks", key_holder="c") | {"simulate.dropout": 0.1}
    summary, folder = run(keys, "run", tap=(transcript := Transcript()))
    assert not any(f["model"]["weights"]["parameters"] for *_, f in transcript.of("Train"))
    assert [to for _, to, _ in transcript.of("Reveal")] == ["c"]
    assert summary["metrics"]["auc"] == pytest.approx(run(CLEAR)[0]["metrics"]["auc"], abs=0.02)
    with pytest.raises(InputError, match="rounds are fixed by the keys, at 4"):
        run(keys | {"training.rounds": 5}, folder, resume=True)


def test_under_ckks_small_steps_on_a_wide_model_are_kept_or_refused():
    inputs = np.random.default_rng(0).normal(size=(4, 50, 60))
    data = {name: (rows, rows.sum(axis=1)) for name, rows in zip("abcd", inputs, strict=True)}
    keys = {"data": {"task": "regression"}, "training.rounds": 2}
    clear, hidden = (weights(simulate(data, keys | kind)[1]) for kind in (CLEAR, under("ckks")))
    assert np.linalg.norm(hidden - clear) < 0.05 * np.linalg.norm(clear)
    with pytest.raises(InputError, match="would be lost in rounding"):
        run(under("ckks") | {"training": {"rounds": 2, "learning_rate": 1e-8}})


@pytest.mark.parametrize("rate", [1.8, 50])
def test_under_ckks_divergence_is_an_error_and_not_a_wrong_model(rate):
    with pytest.raises(RunError, match=r"diverged.*learning_rate"):
        run(under("ckks") | NUMERIC | {"training": {"rounds": 8, "learning_rate": rate}})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            under("paillier") | {"coordinator.test": "t.csv"},
            "coordinator.test does not go with .*paillier",
        ),
        (under("paillier", key_bits=1024), "key_bits"),
        (under("threshold", threshold=1), "one member could decrypt alone"),
        (under("threshold", threshold=4), "protection.threshold"),
        (under("ckks") | {"model.kind": "mlp"}, "must be an affine map"),
        (under("ckks") | {"data.task": "multiclass"}, "must be an affine map"),
        (under("ckks") | {"training.rounds": 53}, "the limit is 52"),
        (under("ckks") | {"training.tolerance": 0.1}, "tolerance does not go with .*ckks"),
        (under("ckks") | {"privacy.epsilon": 1}, "needs updates that members can read"),
        (under("ckks", key_holder="coordinator"), "must be one of 'a', 'b', 'c'"),
        (under("threshold") | {"parties": {}, "simulate.parties": 101}, "the limit is 100"),
    ],
)
def test_a_mix_that_cannot_hold_is_refused_with_the_reason(keys, said):
    with pytest.raises(InputError, match=said):
        hanse.explain(job(parties={name: {} for name in "abc"}), overrides=keys)
