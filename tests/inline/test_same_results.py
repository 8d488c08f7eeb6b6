"""The inline backend gives the model, the figures and the bytes that threads give."""

import pytest

from hanse.simulation import settings
from tests import support
from tests.federation import Federation
from tests.inline.twins import assert_same_model, bytes_sent, course, play
from tests.support import CLEAR, patients, sweep

DEALT = {"simulate.parties": 6}
SAMPLED = DEALT | {"training.parties_per_round": 4}
MLP = {"model": {"kind": "mlp", "hidden": [5]}, "training.batch_size": 16}
EXACT = DEALT | {"training": {}}
DESCRIBED = EXACT | {"model": None}
PARTY_NOISE = {"privacy": {"epsilon": 8, "unit": "party", "clip": 1.0, "scales": "exact"}}

MIXES = {
    "masked": SAMPLED,
    "clear": SAMPLED | CLEAR | {"data.test_fraction": 0.2},
    "unverified": SAMPLED | {"protection.verify": False},
    "dropouts": DEALT | {"simulate.dropout": 0.3, "training.rounds": 12, "data.test_fraction": 0.2},
    "spares": SAMPLED | {"simulate.dropout": 0.3, "training.spare_parties": 1},
    "clear spares": SAMPLED | CLEAR | {"simulate.dropout": 0.3, "training.spare_parties": 1},
    "mlp": SAMPLED | MLP | {"simulate.split": {"kind": "quantity"}},
    "regression": SAMPLED | {"data.label": "dose", "data.task": "regression"},
    "multiclass": SAMPLED | MLP | CLEAR | {"data.label": "ward", "data.task": "multiclass"},
    "adam": SAMPLED | MLP | {"training.optimizer": "adam"},
    "momentum": SAMPLED | {"training.optimizer": "momentum", "training.weight_decay": 0.01},
    "fedprox": SAMPLED | MLP | {"strategy.kind": "fedprox"},
    "fedadam": SAMPLED | {"strategy.kind": "fedadam"},
    "scaffold": SAMPLED | {"strategy.kind": "scaffold", "simulate.dropout": 0.2},
    "fedbuff": SAMPLED | CLEAR | {"strategy.kind": "fedbuff", "simulate.slow": {"fraction": 0.3}},
    "quantised": SAMPLED | MLP | {"compression.kind": "quantise"},
    "top k": SAMPLED | MLP | CLEAR | {"compression.kind": "topk"},
    "groups": {"simulate.parties": 9, "defence.kind": "median"},
    "attack": DEALT | CLEAR | {"defence.kind": "median", "simulate.attack.kind": "sign_flip"},
    "weak": DEALT | MLP | {"weak.fraction": 0.5},
    "ditto": SAMPLED | {"personal.kind": "ditto"},
    "row noise": SAMPLED
    | {"privacy.epsilon": 8, "data.categories": {"sick": ["no", "yes"]}, "data.ignore": ["ward"]},
    "party noise": SAMPLED | PARTY_NOISE,
    "coordinator's noise": SAMPLED | CLEAR | PARTY_NOISE | {"privacy.noise": "coordinator"},
    "exact": EXACT,
    "exact in the clear": EXACT | CLEAR | {"data.test_fraction": 0.2},
    "statistics": DESCRIBED,
    "table one": DESCRIBED | {"statistics.by": "sick"},
}
CROWDS = [
    "masked",
    "clear",
    "dropouts",
    "spares",
    "regression",
    "multiclass",
    "scaffold",
    "fedbuff",
    "top k",
    "groups",
]


def both(data, keys, **options):
    return (play(backend, data, keys, **options) for backend in ("threads", "inline"))


@pytest.mark.parametrize("mix", sweep(MIXES, "dropouts", "clear spares", "exact", "party noise"))
def test_every_figure_is_as_on_threads(mix):
    threads, inline = both(patients(300), MIXES[mix])
    if MIXES[mix].get("model", True):
        assert_same_model()
    assert bytes_sent(inline) == bytes_sent(threads)
    assert course(inline) == course(threads)
    assert sorted(inline["warnings"]) == sorted(threads["warnings"])
    differing = {"seconds", "history", "warnings", "ledger", "disclosure"}
    assert {key: inline.get(key) for key in threads.keys() - differing} == {
        key: threads[key] for key in threads.keys() - differing
    }


@pytest.fixture
def small_crowds(monkeypatch):
    """Have a handful of members played as a crowd, and made anew for each round."""
    monkeypatch.setattr("hanse.runtime.inline.crowd._MOST_KEPT", 0)
    monkeypatch.setattr("hanse.jobs.horizontal.algorithms.fedavg.proofs._MOST_KEEPING", 0)
    return lambda: monkeypatch.setattr(settings, "MOST_HELD_APART", 1)


def assert_crowd_is_as_threads(data, keys, become_crowds, **options):
    threads = play("threads", data, keys, **options)
    become_crowds()
    inline = play("inline", data, keys, **options)
    assert "own_score" not in inline["parties"]["party_1"]
    assert_same_model()
    assert bytes_sent(inline) == bytes_sent(threads)
    assert course(inline)[:-1] == course(threads)[:-1]
    assert inline["metrics"] == pytest.approx(threads["metrics"])
    for name, party in threads["parties"].items():
        assert party["rows"] == inline["parties"][name]["rows"]
    return threads, inline


@pytest.mark.parametrize("mix", sweep(CROWDS, "dropouts", "clear"))
def test_a_crowd_is_as_on_threads(mix, small_crowds):
    threads, inline = assert_crowd_is_as_threads(patients(300), MIXES[mix], small_crowds)
    assert list(figures_in(inline["validation"])) == pytest.approx(
        list(figures_in(threads["validation"])), rel=1e-5
    )


def figures_in(thing):
    if isinstance(thing, dict | list | tuple):
        for part in thing.values() if isinstance(thing, dict) else thing:
            yield from figures_in(part)
    elif isinstance(thing, float | int):
        yield thing


@pytest.mark.parametrize("quirk", sweep(["sparse", "spellings", "ids", "row numbers"], "sparse"))
def test_a_crowd_agrees_on_the_columns_that_its_members_would(quirk, small_crowds):
    data, keys = patients(90), SAMPLED | CLEAR
    if quirk == "sparse":  # One column is empty at most members, and a value is at only one.
        data["rare"] = data.dose.where(data.index < 7)
        data["town"] = ["Aa"] * 78 + ["Bb"] * 12
        data["site"] = [f"s{n // 15}" for n in range(90)]
        keys |= {"simulate.split": {"kind": "column", "column": "site"}}
    if quirk == "spellings":
        data.loc[::5, "ward"] = data.ward.str.upper()
    if quirk == "ids":
        data["person"] = data.index // 2
        keys |= {"data.id": "person", "data.test_fraction": 0.2}
    if quirk == "row numbers":  # No member has rows enough to tell that it numbers them.
        data["idx"] = data.index
    assert_crowd_is_as_threads(data, keys, small_crowds)


@pytest.mark.slow
def test_a_crowd_with_the_coordinators_test_rows_is_as_on_threads(small_crowds):
    assert_crowd_is_as_threads(patients(300), SAMPLED, small_crowds, test={None: patients(80, 1)})


@pytest.mark.slow
def test_named_parties_are_as_on_a_network():
    joined = Federation(support.job(), support.clinics()).together()
    inline = play("inline", support.clinics(), support.PAIR)  # A federation of three sets this.
    assert_same_model(joined["coordinator"].folder)
    assert bytes_sent(inline) == {name: bytes_sent(joined[name].summary)[name] for name in joined}


@pytest.mark.parametrize("is_crowd", sweep([True, False], True))
def test_a_run_that_is_taken_further_is_as_on_threads(is_crowd, small_crowds):
    data, keys = patients(300), MIXES["scaffold"] | CLEAR
    summaries = []
    for backend in ("threads", "inline"):
        if is_crowd and backend == "inline":
            small_crowds()
        play(backend, data, keys)
        summaries.append(play(backend, data, keys | {"training.rounds": 7}, resume=True))
    assert_same_model()
    assert bytes_sent(summaries[1]) == bytes_sent(summaries[0])


@pytest.mark.parametrize("is_crowd", sweep([True, False], False))
def test_an_interrupted_run_resumes_to_the_same_model(is_crowd, small_crowds):
    def interrupt(event):
        if getattr(event, "step", 0) == 3:
            raise KeyboardInterrupt

    if is_crowd:
        small_crowds()
    data, keys = patients(300), MIXES["scaffold"]
    play("inline", data, keys, "whole")
    with pytest.raises(KeyboardInterrupt):
        play("inline", data, keys, listener=interrupt)
    resumed = play(None, data, keys, "inline", resume=True)
    assert "simulated" in resumed
    assert_same_model("whole")
