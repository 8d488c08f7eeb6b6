"""A script's rounds, under each part of a job that needs only whole updates."""

import json
from pathlib import Path

import numpy as np
import pytest

import hanse
from hanse.runtime import job_file
from hanse.runtime.backends import Simulated
from hanse.runtime.play import Options, play
from tests.federation import Federation
from tests.own_scripts import support
from tests.own_scripts.support import ALLOWED, by_hand, job, run, vector, write_script
from tests.support import Transcript, disclosed, slow, tensors


@pytest.fixture(autouse=True)
def _data_and_script(_in_a_scratch_folder):
    support.write_data()
    write_script()


def recorded(table):
    transcript = Transcript()
    inputs = job_file.inputs(Path(), ALLOWED, {}, {})
    options = Options("test", backend=Simulated(transcript))
    summary = play(job_file.parse(table, {}), inputs, Path("run"), options)
    coordinator, member, *_ = summary["disclosure"]["views"]
    received = {(to == "coordinator", fields["type"]) for _, to, fields in transcript}
    assert {kind for leads, kind in received if leads} <= disclosed(coordinator)
    assert {kind for leads, kind in received if not leads} <= disclosed(member)
    return summary, transcript


def test_a_masked_run_is_pooled_descent_with_its_metrics_and_its_ledger():
    write_script(
        before='model["mask"] = np.array([True, False])',
        within='round.report(**{"size<b>": len(y), "step": round, "nan": float("nan")})',
        after='party.report(bias=model["b"])\nnp.save(party.folder / "final", model["w"])',
    )
    result = run()
    expected, losses = by_hand()
    for party in ("coordinator", "a", "b", "c"):
        np.testing.assert_allclose(vector(party), expected, atol=1e-6)
        assert tensors("run", party)["mask"].tolist() == [True, False]
    np.testing.assert_array_equal(np.load("run/b/final.npy"), tensors("run")["w"])
    assert (tensors("run")["b"].shape, tensors("run")["w"].dtype) == ((), np.float64)

    np.testing.assert_allclose([entry["loss"] for entry in result.history], losses, rtol=1e-5)
    assert [(one["step"], one["reported_step"]) for one in result.history] == [
        (1, 0),
        (2, 1),
        (3, 2),
    ]
    assert result.history[0]["size_b_"] == pytest.approx((20**2 + 60**2 + 120**2) / 200)
    assert "nan" not in result.history[0]
    assert result.metrics == {"bias": pytest.approx(expected[-1], abs=1e-6)}
    assert "bias" in str(result)
    assert "size_b_" in Path("run/report.html").read_text()
    assert Path("run/a/script.log").read_text().count("loss") == 3
    assert "3 rounds" in " ".join(str(result).split())
    hanse.verify("run")
    with pytest.raises(hanse.InputError, match="state dict"):
        hanse.predict("run", np.zeros((1, 4)))


@pytest.mark.parametrize(
    "kind", ["none", "masked", slow("paillier"), slow("threshold"), slow("enclave")]
)
def test_each_protection_gives_that_model_and_sends_only_what_it_discloses(kind):
    write_script(
        before='model["mask"] = np.array([True])',
        within='if party.name == "a": round.report(own=12.5)',
    )
    summary, transcript = recorded(job(protection={"kind": kind}))
    np.testing.assert_allclose(vector(), by_hand()[0], atol=1e-4)
    assert summary["history"][-1]["loss"] == pytest.approx(by_hand()[1][-1], rel=1e-3)
    # The mean of a metric that one member has is that member's own.
    assert summary["metrics"].get("own") == (12.5 if kind == "none" else None)
    assert any("'own'" in text for text in summary["warnings"]) == (kind != "none")
    assert bool(transcript.of("Clear")) == (kind in ("none", "enclave"))
    assert Path("run/coordinator/model.safetensors").exists() == (kind != "paillier")
    if kind in ("masked", "threshold"):
        # Each member has kept the model before, though the metrics were summed in between.
        proofs = filter(None, (fields["proof"] for *_, fields in transcript.of("Train")))
        assert [proof["previous"]["weights"]["parameters"] for proof in proofs] == [b""] * 6


def test_scripts_that_draw_their_own_first_weights_start_alike_at_the_same_spread():
    write_script(
        before='model["drawn"] = np.random.default_rng(party.index).normal(40, 2, 4000)\n'
        'model["shared"] = np.linspace(-0.5, 0.5, 9)',
        within='np.save(party.folder / "seen", model["drawn"])',
    )
    run(overrides={"training.rounds": 1})
    drawn = tensors("run")["drawn"]
    assert (drawn.mean(), drawn.std()) == pytest.approx((40, 2), abs=0.1)
    for index, name in enumerate("abc"):
        np.testing.assert_array_equal(np.load(f"run/{name}/seen.npy"), drawn)
        own = np.random.default_rng(index).normal(40, 2, 4000)
        assert np.corrcoef(own, drawn)[0, 1] == pytest.approx(3**-0.5, abs=0.05)
    np.testing.assert_allclose(tensors("run")["shared"], np.linspace(-0.5, 0.5, 9), atol=1e-6)


def test_the_server_takes_its_step_on_parameters_and_not_on_running_statistics():
    write_script(
        before='model |= {"bn.running_var": np.ones(1), "bn.count": np.array(0)}',
        within='model["bn.running_var"] += 100\nmodel["bn.count"] += 2',
    )
    run(support.alone(strategy={"kind": "fedavgm", "learning_rate": 0.5, "momentum": 0}))
    np.testing.assert_allclose(vector(), by_hand(3, "a", lambda mean: mean / 2)[0], atol=1e-6)
    found = tensors("run")
    assert (found["bn.running_var"], found["bn.count"].dtype, found["bn.count"]) == (301, int, 6)


def test_party_level_privacy_clips_adds_noise_and_keeps_metrics_at_home():
    write_script(before='model["idle"] = np.zeros(5000)')
    privacy = {"epsilon": 8, "unit": "party", "clip": 0.01}
    summary, transcript = recorded(job(privacy=privacy))
    assert 7.5 < summary["epsilon"] <= 8
    plan = json.loads(Path("run/a/privacy/plan.json").read_text())
    least = plan["releases"]["round"]["multiplier"] * 0.01 / 3 * 3**0.5
    assert least * 0.95 < tensors("run")["idle"].std() < least * 2
    assert np.abs(vector() - by_hand(0)[0]).max() < 0.1 < np.abs(vector() - by_hand()[0]).max()
    assert summary["metrics"] == {}
    assert transcript.of("MetricNames") == transcript.of("CountRows") == []
    assert all("loss" not in entry for entry in summary["history"])


@pytest.mark.parametrize(
    ("before", "within"),
    [
        ('model["bn.running_mean"] = np.zeros(2)', ""),
        slow('model["seen"] = np.array(0)', 'model["seen"] += len(y)'),
    ],
)
def test_privacy_refuses_buffers_that_its_noise_would_miss(before, within):
    write_script(before, within)
    with pytest.raises(hanse.InputError, match="GroupNorm"):
        run(support.alone(privacy={"epsilon": 8, "unit": "party"}))


CLEAR = {"protection": {"kind": "none"}}
ATTACK = {"attack": {"kind": "sign_flip", "scale": 10, "fraction": 0.3}}


@pytest.mark.parametrize(
    "tables",
    [
        slow({"compression": {"kind": "quantise"}}),
        slow({"compression": {"kind": "topk", "fraction": 0.5}} | CLEAR),
        slow({"defence": {"kind": "median"}, "simulate": ATTACK} | CLEAR),
        slow({"strategy": {"kind": "fedbuff", "buffer": 2}} | CLEAR),
        slow({"protection": {"min_parties": 2}, "simulate": {"dropout": 0.2}}),
    ],
)
def test_other_parts_of_a_round_still_come_near_the_pooled_fit(tables):
    result = run(job(training={"rounds": 20}, **tables))
    np.testing.assert_allclose(vector(), by_hand(200)[0], atol=0.5)
    assert result.metrics["loss"] < 1.5
    hanse.verify("run")


def test_a_crash_is_named_and_a_resume_goes_on_from_its_round():
    write_script(
        within='print("in", round.number)\n'
        'if round.number == 3 and party.name == "b" and not os.path.exists("mended"): 1 / 0'
    )
    with pytest.raises(hanse.RunError, match=r"(?s)train.py at b crashed in round 3.*ZeroDivision"):
        run()
    Path("mended").touch()
    result = run(resume=True)
    np.testing.assert_allclose(vector(), by_hand()[0], atol=1e-6)
    np.testing.assert_allclose([one["loss"] for one in result.history], by_hand()[1], rtol=1e-5)
    lines = Path("run/b/script.log").read_text().splitlines()
    assert [line[3:] for line in lines if line.startswith("in ")] == ["1", "2", "3", "3"]
    hanse.verify("run")


@pytest.mark.slow
def test_a_resume_refuses_other_data_and_another_model():
    run(support.alone())
    further = {"overrides": {"training.rounds": 4}, "resume": True}
    for before, refusal in [("x, y = x[1:], y[1:]", "20 rows"), ("model['v'] = 0.0", "differs")]:
        write_script(before)
        with pytest.raises(hanse.InputError, match=refusal):
            run(support.alone(), **further)
    support.write_data({"a": 21})
    with pytest.raises(hanse.InputError, match="data of a has changed"):
        run(support.alone(), **further)


@pytest.mark.slow
def test_over_the_network_the_model_is_the_same():
    federation = Federation(job(data={}, coordinator={}, protection={"min_parties": 3}), {})
    results = federation.together(local=ALLOWED)
    expected, losses = by_hand()
    for name, result in results.items():
        np.testing.assert_allclose(vector(name, out=name), expected, atol=1e-6)
        assert result.metrics["loss"] == pytest.approx(losses[-1], rel=1e-5)
    hanse.verify(*results)
