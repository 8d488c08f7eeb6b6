"""The parts together: over a crash, and over the network."""

import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.datasets import load_digits

import hanse
from hanse import RunError
from hanse.aggregation import aggregator
from hanse.core import seeds
from hanse.jobs.horizontal.algorithms.fedavg.member.handlers import Member
from hanse.jobs.horizontal.algorithms.fedavg.messages import Train
from hanse.models import building, catalogue
from hanse.models.learner import Problem, Weights
from hanse.protocols.secure_aggregation import sums
from hanse.training.parts import slices
from tests.federation import Federation
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    simulate,
    tensors,
    under,
    weights,
)

MLP = {"model": {"kind": "mlp", "hidden": [12]}}
MIXES = [
    CLEAR | {"strategy.kind": "scaffold", "compression.kind": "topk", "personal.kind": "ditto"},
    {"strategy.kind": "fedadam", "compression.kind": "quantise", "defence.group": 2},
    MLP | {"weak": {"fraction": 0.5}, "strategy": {"kind": "fedprox", "mixup": 0.2}},
    MLP | under("paillier") | {"strategy.kind": "fedyogi", "personal.kind": "layers"},
]


@pytest.mark.parametrize("keys", MIXES)
def test_a_mix_resumes_to_the_unbroken_run(keys):
    keys = keys | {"training.evaluate_every": 4}
    expected, unbroken = simulate(clinics(6), keys, tap=(transcript := Transcript()))
    with pytest.raises(RunError, match="the power failed"):
        simulate(clinics(6), keys, out="run", tap=crash_at(int(0.68 * len(transcript))))
    summary, _ = simulate(clinics(6), keys, out="run", resume=True)
    np.testing.assert_array_equal(weights("run", "a"), weights(unbroken, "a"))
    assert summary.get("personal") == expected.get("personal")
    assert summary.get("reputation") == expected.get("reputation")


def test_a_resume_between_a_rounds_groups_keeps_the_other_groups():
    keys = {"defence.group": 2, "training.rounds": 2}
    _, unbroken = simulate(clinics(8), keys)

    def power_fails(*_):
        journal = Path("run/coordinator/sums.jsonl")
        if journal.exists() and "round 2, group" in journal.read_text():
            raise OSError("the power failed")

    with pytest.raises(RunError, match="the power failed"):
        simulate(clinics(8), keys, out="run", tap=power_fails)
    simulate(clinics(8), keys, out="run", resume=True)
    np.testing.assert_array_equal(weights("run", "a"), weights(unbroken, "a"))


@pytest.mark.parametrize("keys", MIXES[:2])
@pytest.mark.slow
def test_a_mix_gives_the_simulations_model_over_the_network(keys):
    run = Federation(job(), clinics(6))
    results = run.together(overrides=keys)
    expected = hanse.run(run.job, overrides=keys, quiet=True)
    np.testing.assert_allclose(weights(results["b"], "b"), weights(expected), atol=1e-5)


def test_a_buffer_over_the_network_does_not_wait_for_a_member_that_hangs(monkeypatch):
    def hanging(self, *arguments, train=Member._train):
        while self._name == "c":
            self._coordinator.check()
            time.sleep(0.01)
        return train(self, *arguments)

    monkeypatch.setattr(Member, "_train", hanging)
    table = job(protection={"kind": "none"}, strategy={"kind": "fedbuff", "buffer": 2})
    results = Federation(table, clinics()).together()
    assert [entry["parties"] for entry in results["coordinator"].history] == [2] * 4
    assert results["c"].metrics["auc"] > 0.8


def test_a_buffer_takes_less_virtual_time_than_rounds_that_wait():
    keys = CLEAR | {"simulate.slow": {"fraction": 0.2, "factor": 10}, "simulate.dropout": 0.1}
    waiting, buffered = (
        simulate(clinics(5), keys | {"strategy.kind": kind})[0] for kind in ("fedavg", "fedbuff")
    )
    assert waiting["history"][-1]["virtual_time"] >= 30
    assert buffered["history"][-1]["virtual_time"] <= 4


@pytest.mark.parametrize("kind", ["masked", "threshold"])
@pytest.mark.parametrize("covered_up", [False, True])
def test_members_notice_a_coordinator_that_hands_one_another_model(kind, covered_up, monkeypatch):
    """It may name the others' model in the sum's topic, or to each member that one's own.

    This holds even where members cannot verify the model itself.
    """

    def two_faced(self, message, names, tell=aggregator.Aggregator.tell):
        if not isinstance(message, Train):
            return tell(self, message, names)
        old = message.model.weights
        other = replace(message.model, weights=Weights(old.parameters + 1, old.buffers))
        tell(self, replace(message, model=other), ["a"])
        return tell(self, message, [name for name in names if name != "a"])

    def invited(coordinator, size, config):
        invitation = coordinator.receive(sums.Invitation)
        return (
            replace(invitation, topic=invitation.topic[:-64] + config.model)
            if config.model
            else invitation
        )

    monkeypatch.setattr(aggregator.Aggregator, "tell", two_faced)
    if covered_up:
        monkeypatch.setattr(sums, "invited", invited)
    said = "sent members different models" if covered_up else "its sum is for another model"
    with pytest.raises(RunError, match=f"coordinator broke the protocol.*{said}"):
        simulate(clinics(), under(kind) | {"protection.verify": False})


@pytest.mark.parametrize("model", [catalogue.Mlp((8, 6)), catalogue.Cnn((4, 6), (8,))])
def test_a_slice_computes_what_the_whole_does_with_all_else_at_zero(model):
    problem = Problem("multiclass", (1, 8, 8), 3)
    narrow, wide = (
        building.build(one, problem, 0, catalogue.Permit())
        for one in (slices.Weak(0.5, ("a",)).narrowed(model), model)
    )
    whole, images = np.zeros(wide.sizes()[0], "f4"), load_digits().images[:5, None].astype("f4")
    whole[slices.indices_in_whole(narrow, wide)] = (part := narrow.initial()).parameters
    found = wide.predict(Weights(whole, np.zeros(0)), images)
    np.testing.assert_allclose(found, narrow.predict(part, images), atol=1e-5)


def test_each_weight_is_averaged_over_those_that_have_it():
    parts = [(np.ones(3), 1, slice(None)), (np.array([5.0]), 3, np.array([1]))]
    assert slices.averaged(parts, 3).tolist() == [1, 4, 1]


def test_a_weak_member_receives_and_sends_only_its_slice():
    keys = {"model": {"kind": "mlp", "hidden": [100]}, "weak": {"width": 0.25, "parties": ["b"]}}
    summary, _ = simulate(clinics(), CLEAR | keys, tap=(transcript := Transcript()))
    received = {to: len(f["model"]["weights"]["parameters"]) for _, to, f in transcript.of("Train")}
    sent = {(name, len(f["vector"])) for name, _, f in transcript.of("Clear") if f["vector"]}
    assert set(received.items()) == sent == {("a", 4 * 701), ("b", 4 * 176), ("c", 4 * 701)}
    assert summary["metrics"]["auc"] > 0.8


def test_private_layers_never_move_the_joint_model_and_each_party_is_better_off():
    data = clinics(4, 200)
    for name in "ab":
        data[name]["sick"] = np.where(data[name].sick == "yes", "no", "yes")
    keys = MLP | {"personal.kind": "layers", "data.test_fraction": 0.3, "training.rounds": 10}
    result = hanse.run(job(), data=data, overrides=keys, quiet=True)
    start = building.build(
        catalogue.Mlp((12,)),
        Problem("binary", (5,), 1),
        seeds.derive(0, "model"),
        catalogue.Permit(),
    ).initial()
    np.testing.assert_array_equal(tensors(result)["3.weight"].ravel(), start.parameters[-13:-1])
    personal = result.summary["personal"]
    assert personal["own"]["worst_tenth"] > 0.6 > personal["joint"]["mean"]
    assert "worst tenth" in Path(result, "report.html").read_text().lower()
    answers = hanse.predict(Path(result, "a/personal.safetensors"), data["a"])["prediction"]
    assert (answers == data["a"].sick).mean() > 0.7


@pytest.mark.parametrize(
    "more", [{"strategy.kind": "scaffold"}, {"compression.kind": "quantise", "defence.group": 2}]
)
def test_row_privacy_goes_with_strategies_compression_and_defences(more):
    keys = {"privacy": {"epsilon": 50, "scales": "exact"}, "personal.epochs": 1, **more}
    summary, _ = simulate({name: patients(200, n) for n, name in enumerate("abcdef")}, keys)
    assert summary["personal"]["joint"]["mean"] > 0.7
    assert 0 < summary["epsilon"] <= 50
